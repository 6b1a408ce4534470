/* The samples of a run. Every worker opens all of them, and reads only its own share of each batch. */
#pragma once

#include "runtime/base/math/random.h"
#include "runtime/data/builtin/catalog.h"
#include "runtime/data/schema.h"
#include "runtime/data/text/chat.h"
#include "runtime/io/formats/sheet.h"

typedef enum { PT_REFUSE_MISSING, PT_FILL_WITH_MEAN } pt_missing_rule;

typedef enum { PT_GUESS_TOKEN_TYPE, PT_UINT16_TOKENS, PT_UINT32_TOKENS, PT_INT64_TOKENS } pt_token_type;

typedef struct pt_dataset pt_dataset;

/* Samples that a program makes when they are asked for. The test samples' indices follow the others'. It
 * writes valid values whatever happens, and keeps its errors to itself. */
typedef struct {
    int64_t train_count, test_count;
    pt_shape shape;
    int threads; /* that may read inputs ahead */
    /* The epoch is -1 where no augmentation is wanted. */
    void (*read_input)(void *context, const pt_dataset *dataset, int64_t index, int64_t epoch, void *input);
    void (*read_labels)(void *context, const pt_dataset *dataset, int64_t index, void *labels);
    void *context;
} pt_supplier;

/* A zero or NULL means "not set". */
typedef struct {
    pt_data_source source;
    char *train, *train_labels, *test, *test_labels;
    pt_reals probabilities; /* of the sources that `train` lists */
    double validation;
    pt_shape shape;
    int64_t classes, samples;
    int64_t context;
    char *tokenizer;
    char *chat_template, *text;
    bool packs, truncates;
    pt_token_type token_type;
    char *encoding;
    pt_words label, ignore, keep, categorical; /* columns */
    pt_case_rule case_rule;
    pt_background background;
    pt_missing_rule missing;
    pt_header_choice header;
    pt_decimal_mark decimal;
    pt_words normalize, augment;
    const pt_supplier *supplier; /* in place of a source or files */

    /* The rest follow from the model, its weights and the command. */
    pt_label_kind label_kind;
    bool has_tokens;          /* the inputs are for an embedding */
    pt_bpe *bpe;              /* for a text; without one, its bytes are its tokens */
    const pt_chat *chat;      /* for records, as is the next */
    int32_t end_token;        /* or -1 */
    int64_t positions;        /* that the model has, or 0 */
    int64_t text_context;     /* for a text, where no key gives one */
    pt_shape photo_shape;     /* where nothing else gives one */
    pt_framing framing;       /* that weights without a schema expect */
    bool classifies_text;     /* the model pools a sequence, */
    bool needs_texts;         /* and is a preset, so that no table holds its tokens */
    int64_t padding_token;    /* with which that preset's arrays of tokens are filled up, or -1 */
    pt_words known_classes;   /* of a pretrained classifier, in the order of its outputs */
    bool has_init;            /* weights are loaded */
    pt_words photo_scaling;   /* that those expect, as data.normalize has it, where nothing else gives one */
    const json_t *inherited;  /* the schema of the weights that are loaded */
    bool has_new_stem;        /* the first layer with a matrix is drawn anew, so other inputs are in order */
    bool has_new_head;        /* the last one is, and so are other labels */
    bool is_trained;          /* they are used as they are */
    bool is_resumed;          /* they are a checkpoint's, of this very run */
    bool is_branch;           /* or of its parent, which may have had other rows */
    bool lacks_training_data; /* `train` names the data to evaluate or to predict */
    bool lacks_labels;
    bool takes_any_bytes;        /* as a text's tokens, since data.tokenizer says so */
    bool only_shapes;            /* for a plan: no sample is made up, checked or read */
    int worker, workers;         /* among whom the checking of images is shared */
    const pt_listener *once;     /* hears what holds for every worker, */
    const pt_listener *listener; /* and this how far this one has come in preparing a file */
} pt_data_options;

/* Whether the inherited schema is final, and nothing is learned from the data. */
PT_INLINE bool pt_data_are_settled(const pt_data_options *options) {
    return options->is_trained || options->is_resumed;
}

/* The labels that a model and its loss ask for. */
typedef struct {
    pt_label_kind kind;
    pt_shape
        output; /* of the model, for one sample; under PT_CLASS_LABELS its last size counts the classes */
    bool has_pixel_classes; /* `output` is (H, W, C), as memory has it, for what users know as (C, H, W) */
    bool is_bounded;        /* by a last activation, so it could not reach labels that were centred */
} pt_label_form;

/* What a row of `inputs` is: the sample itself, or a window of one long text; a number or a category's index
 * for each input column; a stamp of an image's file; the hash of a record, or of a passage, which is a text
 * to classify; or nothing but a shape, for a supplier or for records to fill. */
typedef enum {
    PT_ARRAY_ROWS,
    PT_TEXT_ROWS,
    PT_TABLE_ROWS,
    PT_PHOTO_ROWS,
    PT_RECORD_ROWS,
    PT_PASSAGE_ROWS,
    PT_SUPPLIED_ROWS,
    PT_WINDOW_ROWS
} pt_row_kind;

typedef enum { PT_TEXT_RECORD, PT_COMPLETION_RECORD, PT_CHAT_RECORD } pt_record_kind;

typedef struct {
    int32_t count, line;
    pt_record_kind kind;
    int32_t note_bytes; /* after its tokens, for a passage's id and labels, or a table's ids */
    int32_t tokens[];   /* with PT_LEARNED */
} pt_record;

/* See storage/record_index.h. A set in shards has only the count. */
typedef struct {
    pt_file storage, index;
    int64_t count;
    int64_t first; /* a shard's first row in its set */
} pt_records;

void pt_records_close(pt_records *records);

typedef struct {
    const struct pt_sample_set *source; /* of the records */
    pt_file pieces;                     /* of them, window by window */
    pt_file firsts;                     /* each window's first piece, and then the count */
} pt_windows;

/* Where the rows of tables that were joined came from: each file's first line there, and in the file. */
typedef struct {
    struct pt_joined_table {
        const char *path;
        int64_t line, own_line;
        bool has_known_header;
    } * items;
    int count;
} pt_joined_tables;

enum { PT_MOST_SOURCES = 64 };

/* One entry of a list in data.train. */
typedef struct {
    const char *path;
    pt_range rows;
    uint64_t print; /* of its inputs */
} pt_set_source;

/* The content of data.train or data.test, with its labels. */
typedef struct pt_sample_set {
    pt_row_kind kind;
    const char *path, *labels_path; /* for messages */
    pt_array inputs, labels;
    pt_array lines; /* on which each row's labels stand, if that is in a table */
    /* What tells the rows apart in a table of predictions: some headings, and as many cells for each row.
     * Those are the photos' `tags`, or else the notes of `records`. */
    pt_words headings, tags;
    pt_words photos;         /* their paths */
    uint64_t photo_stamp;    /* of all their files */
    int64_t tokens;          /* of a text: its last window may lack some, or leave some out */
    bool has_untyped_tokens; /* nothing said that they are uint16 */
    bool had_channels_last;
    pt_records records;
    pt_windows windows;
    bool has_large_inputs, has_large_labels; /* which are checked only as they are read */
    bool is_paged;                           /* see storage/paging.h */

    /* Where it is in several files: see shards.h. */
    pt_words source_paths, files, label_files;
    struct pt_sample_set *shards; /* of the inputs, and then of labels apart */
    int shard_count;
    const pt_file **mapped_files; /* of the shards, by their addresses; or NULL */
    int mapped_file_count;
    pt_joined_tables tables, label_tables;
    pt_set_source *sources; /* NULL unless there are several */
    int source_count;
} pt_sample_set;

/* Rows of a set: all of them, or some of a shuffled order. */
typedef struct pt_samples {
    const pt_sample_set *set;
    int64_t count;
    int64_t first;                    /* place in `order` */
    pt_permutation order;             /* with a count of 0, the set's own */
    const int64_t *rows;              /* or NULL; in place of `order` */
    int64_t first_row;                /* from which `order` counts */
    const struct pt_samples *sources; /* or NULL; in place of all that, those of each source in turn */
    int source_count;
} pt_samples;

typedef struct {
    bool flips, crops_and_resizes;
    int64_t padding;   /* round a crop of the sample's own size */
    bool moves_labels; /* they are an image too */
} pt_augmentation;

/* It must stay where it is: `train` and `test` point into it. */
struct pt_dataset {
    const pt_data_options *options;
    uint64_t seed;
    pt_shape shape; /* of one input */
    bool has_tokens;
    pt_schema schema;
    bool learns_columns, learns_classes; /* the schema's are still open */
    bool rescales_labels;                /* the weights' were scaled, and these may be others */
    const char *input_change; /* how the inputs differ from those that the weights were trained on; or NULL */
    pt_augmentation augmentation;
    pt_label_form form;
    int64_t classes, vocabulary; /* that labels and tokens stay below */
    bool ignores_labels;         /* some class label is PT_IGNORED_LABEL, or may be */
    pt_samples train, test;      /* `test` may be empty */
    pt_sample_set train_set, test_set;
    pt_samples train_records;                      /* where those are records, */
    pt_sample_set window_sets[2];                  /* and `train` and `test` the windows that hold them */
    pt_samples source_samples[3][PT_MOST_SOURCES]; /* for `train`, `test`, and the windows that train */
    int64_t *redrawn_rows;                         /* for both, where the seed alone doesn't divide them */
    void *label_room;                              /* for one sample's, of 8 bytes each */
};

void pt_dataset_close(pt_dataset *dataset);
int64_t pt_dataset_resident_bytes(const pt_dataset *dataset); /* in the host's memory now */

bool pt_dataset_is_packed(const pt_dataset *dataset);
bool pt_dataset_is_padded(const pt_dataset *dataset); /* for a classifier, which must pass over that */

/* In the spelling that data.case, or else the weights, ask for. */
pt_case_rule pt_dataset_case_rule(const pt_dataset *dataset);

int64_t pt_samples_row(const pt_samples *samples, int64_t place); /* of their set */
/* On the heap: a bit for each row of their set, for those who read them in the file's order. */
pt_status pt_samples_mark(const pt_samples *samples, uint8_t **marks);

PT_INLINE bool pt_row_is_marked(const uint8_t *marks, int64_t row) {
    return marks[row / 8] >> row % 8 & 1;
}

uint64_t pt_samples_stamp(const pt_samples *samples,
                          uint64_t seed); /* of which rows they are, in one source */

int64_t pt_set_count_record_bytes(const pt_sample_set *set);
bool pt_set_has_lines(const pt_sample_set *set); /* its labels were read from text */

int64_t pt_label_form_count(const pt_label_form *form);   /* labels for each sample */
bool pt_label_form_is_mask(const pt_label_form *form);    /* it has a class for each pixel */
int64_t pt_label_form_classes(const pt_label_form *form); /* 2 under bce */
int64_t pt_label_form_guess(const pt_label_form *form, const float *outputs,
                            int64_t label);              /* of a sample's */
pt_shape pt_label_form_shown(const pt_label_form *form); /* its output, as users know it */
