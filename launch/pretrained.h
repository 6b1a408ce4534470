/* What a Hugging Face model folder says beside its weights, where no tensor's shape would show a mistake. */
#pragma once

#include "launch/session.h"

/* Refuses a model or a text that doesn't suit the folder of train.init, if that is in one. */
pt_status pt_pretrained_check(const pt_session *session);
