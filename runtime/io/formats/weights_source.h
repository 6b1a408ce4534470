/* The tensors of a safetensors file, or of a Hugging Face model folder, which may have them in several. */
#pragma once

#include "runtime/io/formats/safetensors.h"

#define PT_WEIGHTS_NAME "model.safetensors"
#define PT_WEIGHTS_INDEX_NAME "model.safetensors.index.json"
#define PT_ADAPTER_NAME "adapter_model.safetensors"

typedef struct {
    pt_safetensors *files;
    int file_count;
    /* Borrows every file's tensors. They also go by their names without what torch.compile and DataParallel
     * put into them. */
    pt_safetensors all;
    pt_words plain_names;
} pt_weights_source;

pt_status pt_weights_source_open(pt_weights_source *source, const char *path);
void pt_weights_source_close(pt_weights_source *source);
/* Takes a tensor that has been read out of this process's resident memory. It may be read again. */
void pt_weights_source_evict(const pt_weights_source *source, const pt_array *array);

bool pt_weights_are_at(const char *path); /* a file, or a folder with a model's or an adapter's */
