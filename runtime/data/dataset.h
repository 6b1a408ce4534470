/* The samples of a run. Every worker opens all of them, and reads only its own share of each batch. */
#pragma once

#include "runtime/data/catalog.h"
#include "runtime/random.h"

typedef enum { PT_BYTE_TOKENS } pt_tokenizer;

/* A zero or NULL means "not set". */
typedef struct {
    pt_data_source source;
    char *train, *train_labels, *test, *test_labels;
    double validation;
    pt_shape shape;
    int64_t classes, samples;
    int64_t context;
    pt_tokenizer tokenizer;
    bool has_tokens; /* the inputs are for an embedding */
    bool lacks_labels;
    bool only_shapes; /* for a plan: no sample is made up, checked or read */
    const char *key;  /* that named `train`, for messages, if another did */
} pt_data_options;

typedef enum { PT_CLASS_LABELS, PT_REAL_LABELS, PT_PROBABILITY_LABELS } pt_label_kind;

/* The labels that a model and its loss ask for. */
typedef struct {
    pt_label_kind kind;
    pt_shape
        output; /* of the model, for one sample; under PT_CLASS_LABELS its last size counts the classes */
} pt_label_form;

/* Rows of a pair of arrays: all of them, or some of a shuffled order. */
typedef struct {
    const pt_array *inputs, *labels;
    int64_t count;
    int64_t first;        /* place in `order` */
    pt_permutation order; /* with a count of 0, the arrays' own */
} pt_samples;

/* It must stay where it is: `train` and `test` point into it. */
typedef struct {
    const pt_data_options *options;
    uint64_t seed;
    pt_shape shape; /* of one input */
    bool has_tokens;
    bool is_text; /* its samples are windows of one sequence */
    pt_label_form form;
    bool ignores_labels;    /* some class label is PT_IGNORED_LABEL */
    bool ignores_all;       /* every training label is */
    pt_samples train, test; /* `test` may be empty */
    pt_array train_inputs, train_labels, test_inputs, test_labels;
} pt_dataset;

/* Opening takes two steps, because the model is built from `shape` and the labels must suit the model. */
pt_status pt_dataset_open(pt_dataset *dataset, const pt_data_options *options, uint64_t seed,
                          const pt_listener *listener);
/* How many outputs the labels ask for, as class numbers or as they are; 0 if they don't say. */
int64_t pt_dataset_count_classes(const pt_dataset *dataset, bool are_class_numbers);
pt_status pt_dataset_fit(pt_dataset *dataset, pt_label_form form, int64_t vocabulary);
void pt_dataset_close(pt_dataset *dataset);
int64_t pt_dataset_resident_bytes(const pt_dataset *dataset); /* in the host's memory now */

int64_t pt_label_form_count(const pt_label_form *form); /* labels for each sample */
