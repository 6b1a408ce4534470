/* Data for models that read tokens. */
#pragma once

#include "runtime/data/dataset.h"

/* Whether a file that has no labels beside it is one sequence, rather than an array of samples. */
bool pt_tokens_are_in(const char *path, const pt_file *file);
/* Cuts a text, whose bytes are its tokens, or a .bin file of uint16 tokens into windows that don't overlap.
 * It is in the inputs' storage. The labels, if any are wanted, borrow the same tokens from one place on. */
pt_status pt_tokens_cut(const char *path, int64_t context, pt_array *inputs, pt_array *labels);

/* Refuses any element that isn't a whole number below `count`. `limit` completes "but ... has only". */
pt_status pt_tokens_check(const pt_array *tokens, int64_t count, const char *limit);
