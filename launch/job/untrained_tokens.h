/* A base model may never have learned its tokenizer's chat tokens. Their rows in its head are then zero, or
 * all alike, and while the head is frozen no training can make it write one. */
#pragma once

#include "launch/job/job.h"

/* Refuses records that teach such a token. It reads the weights' file. */
pt_status pt_job_check_untrained_tokens(const pt_job *job);
