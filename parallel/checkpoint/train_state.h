/* All that training changes, in two safetensors files that know no layout: the weights as in any weights
 * file, and each trainable tensor's moments and average. */
#pragma once

#include "parallel/checkpoint/tensor_stream.h"

enum { PT_WEIGHTS_FILE, PT_OPTIMIZER_FILE, PT_STATE_FILES };
extern const char *const pt_state_file_names[PT_STATE_FILES];

/* One file's tensors, in their order. */
typedef struct {
    pt_streamed_tensor *items;
    pt_named_array *headers;
    pt_words names;
} pt_state_tensors;

pt_status pt_state_tensors_list(const pt_executor_spec *spec, int file, pt_state_tensors *tensors);
void pt_state_tensors_destroy(pt_state_tensors *tensors);
int64_t pt_state_file_bytes(const pt_executor_spec *spec, int file); /* of those */

/* These go through worker 0, which alone sees the folder. Every worker calls them, and all get the same
 * status. */
pt_status pt_state_save(pt_executor *executor, const char *folder, pt_digest digests[PT_STATE_FILES]);
/* Of `update`, the counts and the loss scale matter. */
pt_status pt_state_load(pt_executor *executor, const char *folder, pt_update_state update);
