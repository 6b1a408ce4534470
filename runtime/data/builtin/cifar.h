/* The binary version of CIFAR-10: records of a label and the red, green and blue planes of an image. */
#pragma once

#include "runtime/io/formats/array.h"

/* Whole 3,073-byte records whose labels are below 10. There is no header, so try other formats first. */
bool pt_cifar_recognise(const pt_file *file);
/* Both are true of the Python version, so that pt_cifar_load gets to refuse it by name. */
bool pt_cifar_is_pickled(const pt_file *file);
bool pt_cifar_is_folder(const char *path);

/* Loads a file, or a folder's data_batch_*.bin or test_batch.bin. The inputs are uint8 of shape
 * (N, 3, 32, 32). Names are from batches.meta.txt beside them, if it is there and `class_names` is an empty
 * list. The caller closes all three, also after a failure. */
pt_status pt_cifar_load(const char *path, bool is_test, pt_array *inputs, pt_array *labels,
                        pt_words *class_names);
/* The same of files that are read and recognised already. */
pt_status pt_cifar_join(const pt_file *batches, int count, pt_array *inputs, pt_array *labels);
