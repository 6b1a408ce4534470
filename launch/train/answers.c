#include "launch/train/answers.h"

#include "runtime/data/storage/record_index.h"
#include <math.h>
#include <stdlib.h>

/* A JSON object can't have one key twice, so a tag yields its name to an answer. */
static pt_status add_tag_headings(pt_answers *answers, char **name) {
    pt_words of_answers = answers->headings;
    const pt_words *tags = &answers->dataset->train_set.headings;
    json_t *taken = json_object();
    pt_status status = PT_OK;
    answers->headings = (pt_words){0};
    for (int i = 0; i < of_answers.count && answers->is_json; i++)
        json_object_set_new_nocheck(taken, of_answers.items[i], json_true());
    for (int i = 0; i < tags->count + of_answers.count && status == PT_OK; i++) {
        status =
            pt_text_set(name, "%s", i < tags->count ? tags->items[i] : of_answers.items[i - tags->count]);
        while (status == PT_OK && answers->is_json && i < tags->count && json_object_get(taken, *name))
            status = pt_text_set(name, "%s_", *name);
        if (status == PT_OK && json_object_set_new_nocheck(taken, *name, json_true()) == 0)
            status = pt_words_append(&answers->headings, *name);
    }
    json_decref(taken);
    pt_words_destroy(&of_answers);
    return status;
}

static pt_status name_columns(pt_answers *answers, char **heading) {
    const pt_dataset *dataset = answers->dataset;
    int64_t count = pt_label_form_count(&dataset->form);
    bool is_real = dataset->form.kind == PT_REAL_LABELS;
    int place = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *name = pt_schema_next_label(&dataset->schema, &place);
        pt_phrase number = count > 1 ? pt_phrase_of("_%lld", (long long)i) : (pt_phrase){""};
        for (int column = 0; column < 2 - is_real; column++) {
            PT_TRY(
                is_real
                    ? pt_text_set(heading, "%s%s_predicted", name ? name : "label", name ? "" : number.text)
                    : pt_text_set(heading, "%s%s%s", column == 0 ? "prediction" : "probability",
                                  name && count > 1 ? "_" : number.text, name && count > 1 ? name : ""));
            PT_TRY(pt_words_append(&answers->headings, *heading));
        }
    }
    return add_tag_headings(answers, heading);
}

static pt_status write_text(const pt_answers *answers, const char *text) {
    if (!answers->is_json) {
        pt_csv_write_cell(answers->stream, text);
        return PT_OK;
    }
    json_t *string = json_string(text);
    if (!string)
        return PT_REFUSE("'%s' isn't UTF-8, which JSON needs; rename it, or write a .csv", text);
    json_dumpf(string, answers->stream, JSON_ENCODE_ANY);
    json_decref(string);
    return PT_OK;
}

pt_status pt_answers_begin(pt_answers *answers, const pt_dataset *dataset, FILE *stream, bool is_json) {
    *answers = (pt_answers){dataset, stream, is_json};
    char *heading = NULL;
    pt_status status = name_columns(answers, &heading);
    free(heading);
    for (int i = 0; i < answers->headings.count && !is_json; i++) {
        pt_csv_write_cell(stream, answers->headings.items[i]);
        fputc(i + 1 < answers->headings.count ? ',' : '\n', stream);
    }
    return status;
}

static pt_status begin_cell(pt_answers *answers) {
    int column = answers->column++;
    fputs(column > 0 ? "," : answers->is_json ? "{" : "", answers->stream);
    if (!answers->is_json)
        return PT_OK;
    PT_TRY(write_text(answers, answers->headings.items[column]));
    fputc(':', answers->stream);
    return PT_OK;
}

static pt_status write_number(pt_answers *answers, double value, int digits) {
    PT_TRY(begin_cell(answers));
    fprintf(answers->stream, "%.*g", digits, value);
    return PT_OK;
}

static pt_status write_class(pt_answers *answers, const float *logits, int64_t classes) {
    const pt_words *names = &answers->dataset->schema.classes;
    int64_t best = 0;
    double sum = 0;
    for (int64_t i = 0; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    for (int64_t i = 0; i < classes; i++)
        sum += exp((double)logits[i] - logits[best]);
    if (best < names->count) {
        PT_TRY(begin_cell(answers));
        PT_TRY(write_text(answers, names->items[best]));
    } else {
        PT_TRY(write_number(answers, (double)best, 17));
    }
    return write_number(answers, 1 / sum, 7);
}

/* With a float's nine digits of its distance from the labels' mean. */
static pt_status write_value(pt_answers *answers, int64_t index, float output) {
    const pt_scaling *scaling = &answers->dataset->schema.labels;
    double mean = pt_scaling_undo(scaling, index, 0), deviation = pt_scaling_undo(scaling, index, 1) - mean;
    return write_number(answers, pt_scaling_undo(scaling, index, output),
                        9 + (int)fmin(log10(fmax(fabs(mean) / deviation, 1)), 8));
}

pt_status pt_answers_write(pt_answers *answers, int64_t row, const float *outputs, int64_t labels) {
    const pt_label_form *form = &answers->dataset->form;
    const pt_sample_set *set = &answers->dataset->train_set;
    answers->column = 0;
    for (int i = 0; i < set->headings.count; i++) {
        PT_TRY(begin_cell(answers));
        PT_TRY(write_text(answers, set->kind == PT_PHOTO_ROWS ? set->tags.items[row]
                                                              : pt_record_note(pt_set_pass_to(set, row), i)));
    }
    for (int64_t i = 0, classes = pt_shape_last(form->output); i < labels; i++)
        PT_TRY(form->kind == PT_CLASS_LABELS         ? write_class(answers, outputs + i * classes, classes)
               : form->kind == PT_PROBABILITY_LABELS ? write_class(answers, (float[]){0, outputs[i]}, 2)
                                                     : write_value(answers, i, outputs[i]));
    while (!answers->is_json && answers->column < answers->headings.count)
        PT_TRY(begin_cell(answers));
    fputs(answers->is_json ? "}\n" : "\n", answers->stream);
    return PT_OK;
}

void pt_answers_close(pt_answers *answers) {
    pt_words_destroy(&answers->headings);
}
