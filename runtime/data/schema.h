/* All that training has learned about its data and that later use of the model needs: how a table's columns
 * become inputs, what the classes are called, and how values were scaled. It is saved with the weights. */
#pragma once

#include "runtime/shape.h"

#include <jansson.h>

typedef enum { PT_CLASS_LABELS, PT_REAL_LABELS, PT_PROBABILITY_LABELS } pt_label_kind;

/* Bytes are divided by 255, so other numbers stand for the same only if they are small. */
typedef enum { PT_SMALL_NUMBERS, PT_LARGE_NUMBERS, PT_BYTES } pt_input_range;

typedef enum { PT_NUMBERS, PT_CATEGORIES, PT_LABELS, PT_IGNORED } pt_column_role;

typedef struct {
    char *name;
    pt_column_role role;
    pt_words categories; /* sorted */
    pt_reals means;      /* of the inputs that it becomes: what an empty cell gets */
} pt_column;

typedef struct {
    pt_column *items; /* in the order of the training file */
    int count;
    bool are_named, has_decimal_commas;
} pt_columns;

/* Element i of a sample is scaled by entry i / run % count. With a count of 0, nothing is. */
typedef struct {
    pt_reals means, deviations;
    int64_t run;
} pt_scaling;

typedef struct {
    pt_shape shape; /* of one input */
    pt_input_range range;
    pt_label_kind label_kind;
    double validation;                 /* the share that was held out, */
    int64_t seed;                      /* and what drew it */
    pt_columns columns, label_columns; /* the latter, where the labels have a table of their own */
    pt_words classes;                  /* sorted; none where they are only numbers */
    pt_scaling inputs, labels;
    char *tokenizer; /* PT_BYTE_TOKENS, a BPE's fingerprint, or NULL */
} pt_schema;

#define PT_BYTE_TOKENS "bytes"

json_t *pt_schema_document(const pt_schema *schema);
pt_status pt_schema_read(pt_schema *schema, const json_t *document);
void pt_schema_destroy(pt_schema *schema);
/* Leaves what concerns the inputs, for a model that is given another last layer. */
void pt_schema_forget_labels(pt_schema *schema);

const char *pt_schema_label_name(const pt_schema *schema, int64_t index); /* or NULL */

bool pt_column_is_input(const pt_column *column);
void pt_columns_destroy(pt_columns *columns);
void pt_scaling_destroy(pt_scaling *scaling);
void pt_scaling_apply(const pt_scaling *scaling, int64_t count, float *sample);
double pt_scaling_undo(const pt_scaling *scaling, int64_t element, double value);
