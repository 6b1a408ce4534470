/* Data that had to be unpacked, rearranged or tokenized. They go to a temporary file that the workers of a
 * host map together, so there is one copy, and it may be larger than memory. Its last reader removes it. */
#pragma once

#include "runtime/io/file.h"

/* Up to which a file needs no cache: one of a set's few, and one that may be packed, or one of thousands. */
#define PT_SMALL_FILE PT_MIB
#define PT_TINY_FILE (16 * PT_KIB)

/* It needn't check its writes, but should give up once ferror says so. */
typedef pt_status pt_spill_writer(void *context, FILE *stream);

/* Names what `recipe` makes of the file with this stamp (see pt_file), or of two such. 0 stays 0. */
uint64_t pt_spill_key(uint64_t stamp, const char *recipe, uint64_t other_stamp);
/* The first to ask for a key writes, and the others wait. With a key of 0, as for a pipe or a small file, the
 * data go to the heap. Close the file even if it fails. */
pt_status pt_spill(uint64_t key, pt_spill_writer *write, void *context, pt_file *file);
/* Unless it `is_large`, each worker keeps its own on the heap. */
pt_status pt_spill_if(bool is_large, uint64_t key, pt_spill_writer *write, void *context, pt_file *file);
/* Replaces a file with what `write` makes of it. Without a context, that gets the old file. */
pt_status pt_spill_replace(pt_file *file, const char *recipe, pt_spill_writer *write, void *context);

/* A writer may end with notes of what it found, for the workers that only map its file. Taking them cuts them
 * off the file. They aren't aligned. */
void pt_spill_write_notes(FILE *stream, const void *notes, int64_t bytes);
const void *pt_spill_take_notes(pt_file *file);
