/* Data for models that read tokens. */
#pragma once

#include "runtime/data/dataset.h"

/* Cuts a text, whose bytes are its tokens, or a .bin file of uint16 tokens into windows that don't overlap.
 * The labels, if any are wanted, borrow the same tokens from one place on. */
pt_status pt_tokens_load(const char *path, int64_t context, pt_array *inputs, pt_array *labels);

/* Refuses any element that isn't a whole number below `count`. `limit` completes "but ... has only". */
pt_status pt_tokens_check(const pt_array *tokens, int64_t count, const char *limit);
