/* All that training changes, in two safetensors files that know no layout: the weights as in any weights
 * file, and each trainable tensor's moments. Only worker 0 sees the folder. Every worker calls these, and all
 * get the same status. */
#pragma once

#include "parallel/checkpoint/tensor_stream.h"

enum { PT_WEIGHTS_FILE, PT_OPTIMIZER_FILE, PT_STATE_FILES };
extern const char *const pt_state_file_names[PT_STATE_FILES];

pt_status pt_state_save(pt_executor *executor, const char *folder, pt_digest digests[PT_STATE_FILES]);
/* Of `update`, the counts and the loss scale matter. */
pt_status pt_state_load(pt_executor *executor, const char *folder, pt_update_state update);

/* Any worker may call it. Of the tensors in one of the files. */
int64_t pt_state_file_bytes(const pt_executor_spec *spec, int file);
