/* Data for models that read tokens. */
#pragma once

#include "runtime/data/dataset.h"

bool pt_tokens_are_in(const char *path); /* rather than text, to go by its name */
/* Takes over a text, or a .bin file as nanoGPT, llm.c and Megatron write them, as flat inputs. */
pt_status pt_tokens_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set);
/* Cuts flat inputs into windows that don't overlap. The labels borrow the same tokens from one place on.
 * Without labels no token is left out: the last window is filled up. */
pt_status pt_tokens_cut(const pt_data_options *options, pt_sample_set *set);

/* Refuses any element that isn't a whole number below `count`. `limit` completes "but ... has only". */
pt_status pt_tokens_check(const pt_array *tokens, int64_t count, const char *limit);
int64_t pt_tokens_find_unsound(const pt_array *tokens, int64_t count); /* the first such, or -1 */
pt_status pt_refuse_token(int64_t index, double token, int64_t count, const char *limit);
pt_status pt_tokens_check_width(const pt_sample_set *set, int64_t vocabulary);
