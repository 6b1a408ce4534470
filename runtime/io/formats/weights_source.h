/* The tensors of a safetensors file, or of a Hugging Face model folder, which may have them in several. */
#pragma once

#include "runtime/io/formats/safetensors.h"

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
