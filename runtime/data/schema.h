/* All that training has learned about its data and that later use of the model needs: how a table's columns
 * become inputs, what the classes are called, and how values were scaled. It is saved with the weights. */
#pragma once

#include "runtime/base/shape.h"
#include "runtime/data/lexicon.h"
#include "runtime/data/row_record.h"
#include "runtime/io/images/image.h"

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

/* How an image of any size becomes a sample. By default it is scaled to cover that, and cut at its centre. */
typedef struct {
    bool stretches, is_bicubic;
    double scale; /* above 0, it is scaled to cover so many times the sample, and cut as transformers does */
} pt_framing;

enum { PT_LARGEST_CROP_SCALE = 4 };

/* What 255 is in a mask. */
typedef enum { PT_NO_MASKS, PT_WHITE_IS_IGNORED, PT_WHITE_IS_ONE } pt_mask_rule;

typedef struct {
    /* Weights of format 1 get their inputs as they always did: see format_1.h. */
    bool is_format_1;
    pt_shape shape; /* of one input */
    pt_input_range range;
    pt_label_kind label_kind;
    double validation; /* the share that was held out, */
    int64_t seed;      /* and what drew it */
    pt_row_record trained_rows;
    pt_case_rule case_rule;
    pt_background background;
    pt_framing framing;
    pt_mask_rule mask_rule;
    pt_columns columns, label_columns; /* the latter, where the labels have a table of their own */
    pt_words classes;                  /* sorted; none where they are only numbers */
    bool are_classes_numbered;         /* in their data set's own order, so labels may be names or numbers */
    bool has_pixel_classes;            /* the channels of an output (C, H, W) are the classes */
    pt_scaling inputs, labels;
    bool hides_label_scaling; /* no key asked for it, so even raw outputs get the labels' own units */
    int64_t text_tokens;      /* in all of the text, if that is what trained */
    int64_t longest_context;  /* that this run or an earlier one has trained; 0 if it is unknown */
    char *tokenizer;          /* PT_BYTE_TOKENS, a BPE's fingerprint, or NULL */
} pt_schema;

#define PT_BYTE_TOKENS "bytes"

json_t *pt_schema_document(const pt_schema *schema);
pt_status pt_schema_read(pt_schema *schema, const json_t *document);
void pt_schema_destroy(pt_schema *schema);
/* Leaves what concerns the inputs, for a model that is given another last layer. */
void pt_schema_forget_labels(pt_schema *schema);

/* The name of the first label from column `*place` on, which then is the next; or NULL. Start at 0. */
const char *pt_schema_next_label(const pt_schema *schema, int *place);

bool pt_column_is_input(const pt_column *column);
void pt_columns_destroy(pt_columns *columns);
void pt_scaling_destroy(pt_scaling *scaling);
void pt_scaling_apply(const pt_scaling *scaling, int64_t count, float *sample);
/* Goes through a sample's elements. Set its first field. */
typedef struct {
    const pt_scaling *scaling;
    int entry;
    int64_t done; /* of its run */
} pt_scaler;

/* Scales a value in 64 bits, and only then rounds it. */
PT_INLINE float pt_scaler_next(pt_scaler *scaler, double value) {
    const pt_scaling *scaling = scaler->scaling;
    if (scaling->means.count == 0)
        return (float)value;
    value = (value - scaling->means.items[scaler->entry]) * (1 / scaling->deviations.items[scaler->entry]);
    if (++scaler->done == scaling->run)
        *scaler = (pt_scaler){scaling, scaler->entry + 1 < scaling->means.count ? scaler->entry + 1 : 0};
    return (float)value;
}

double pt_scaling_undo(const pt_scaling *scaling, int64_t element, double value);
