/* A fuzzer's input, for readers that take a path. */
#pragma once

#include "runtime/data/dataset.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

void write_input(const char *path, const uint8_t *bytes, size_t size);
/* Opens the data for a model with three outputs, and reads the first rows. */
void read_samples(const pt_data_options *options);
