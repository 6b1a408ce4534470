/* A pretrained classifier's last layers: which of them its file has, and which a run draws anew. */
#pragma once

#include "launch/job/job.h"

/* The tensors that train.init doesn't supply, and under LoRA those that train whole, once the classes are
 * counted. */
pt_status pt_job_choose_head(pt_job *job, const pt_listener *once);
