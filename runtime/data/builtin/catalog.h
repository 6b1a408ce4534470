/* Public data sets, found on this machine or downloaded from their makers. */
#pragma once

#include "runtime/data/builtin/publication.h"
#include "runtime/io/formats/array.h"

typedef enum { PT_FASHION_MNIST, PT_MNIST, PT_CIFAR10, PT_SYNTHETIC, PT_OWN_FILES } pt_data_source;

typedef struct {
    pt_array train_inputs, train_labels, test_inputs, test_labels;
    pt_words class_names; /* may be empty */
} pt_labelled_arrays;

/* The caller closes them, also after a failure. */
pt_status pt_catalog_load(pt_data_source source, const pt_listener *listener, pt_labelled_arrays *arrays);
pt_shape pt_data_source_shape(pt_data_source source); /* of a public data set's samples; else of rank 0 */
void pt_labelled_arrays_close(pt_labelled_arrays *arrays);

typedef enum {
    PT_FOUR_ARRAYS,   /* the training inputs and labels, then the test's */
    PT_CIFAR_BATCHES, /* of which the last is the test's */
} pt_catalog_format;

typedef struct {
    pt_publication publication;
    pt_catalog_format format;
    int64_t channels, side;
    const char *class_names; /* with commas between them, or NULL */
} pt_catalog_entry;

pt_status pt_catalog_load_entry(const pt_catalog_entry *entry, const pt_listener *listener,
                                pt_labelled_arrays *arrays);
