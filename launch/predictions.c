#include "launch/predictions.h"

#include "runtime/io/csv.h"
#include "runtime/io/draft.h"

#include <math.h>

typedef struct {
    pt_session *session;
    bool is_table;
    int64_t width, most_rows; /* floats in a row, and rows in the buffer */
    float *buffer;
    pt_draft draft;
    int64_t written;     /* rows */
    int64_t first_fault; /* the first of them, counted from 1, with a value that isn't finite; or 0 */
} writer;

pt_status pt_predictions_check_path(const char *path, const char *input, const pt_config *config) {
    if (!pt_path_has_suffix(path, ".npy") && !pt_path_has_suffix(path, ".csv"))
        return PT_REFUSE("--output %s: end its name in .npy for the raw outputs, or in .csv for a table",
                         path);
    const char *inputs[] = {input,
                            config->train.init,
                            config->data.train,
                            config->data.train_labels,
                            config->data.test,
                            config->data.test_labels};
    for (size_t i = 0; i < sizeof inputs / sizeof(char *); i++)
        if (inputs[i] && pt_is_same_file(path, inputs[i]))
            return PT_REFUSE("--output %s: that is an input of this run; choose another name", path);
    return PT_OK;
}

static void write_tags(FILE *stream, char *const *tags, int count) {
    for (int i = 0; i < count; i++) {
        pt_csv_write_cell(stream, tags[i]);
        fputc(',', stream);
    }
}

static pt_status write_heading(FILE *stream, const pt_dataset *dataset, char **heading) {
    const pt_words *headings = &dataset->train_set.headings;
    write_tags(stream, headings->items, headings->count);
    int64_t count = pt_label_form_count(&dataset->form);
    for (int64_t i = 0; i < count; i++) {
        const char *name = pt_schema_label_name(&dataset->schema, i);
        pt_phrase number = count > 1 ? pt_phrase_of("_%lld", (long long)i) : (pt_phrase){""};
        for (int column = 0; column < 2 && dataset->form.kind != PT_REAL_LABELS; column++) {
            PT_TRY(pt_text_set(heading, "%s%s%s", column == 0 ? "prediction" : "probability",
                               name && count > 1 ? "_" : number.text, name && count > 1 ? name : ""));
            pt_csv_write_cell(stream, *heading);
            fputs(column == 0 ? "," : "", stream);
        }
        if (dataset->form.kind == PT_REAL_LABELS) {
            PT_TRY(pt_text_set(heading, "%s%s_predicted", name ? name : "label", name ? "" : number.text));
            pt_csv_write_cell(stream, *heading);
        }
        fputc(i + 1 < count ? ',' : '\n', stream);
    }
    return PT_OK;
}

static void write_class(FILE *stream, const pt_words *names, const float *logits, int64_t classes) {
    int64_t best = 0;
    double sum = 0;
    for (int64_t i = 0; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    for (int64_t i = 0; i < classes; i++)
        sum += exp((double)logits[i] - logits[best]);
    if (best < names->count)
        pt_csv_write_cell(stream, names->items[best]);
    else
        fprintf(stream, "%lld", (long long)best);
    fprintf(stream, ",%.7g", 1 / sum);
}

static void write_table_row(FILE *stream, const pt_dataset *dataset, int64_t row, const float *outputs) {
    const pt_label_form *form = &dataset->form;
    const pt_sample_set *set = &dataset->train_set;
    if (set->headings.count > 0)
        write_tags(stream, set->tags.items + row * set->headings.count, set->headings.count);
    int64_t count = pt_label_form_count(form), classes = pt_shape_last(form->output);
    for (int64_t i = 0; i < count; i++) {
        if (form->kind == PT_CLASS_LABELS)
            write_class(stream, &dataset->schema.classes, outputs + i * classes, classes);
        else if (form->kind == PT_PROBABILITY_LABELS)
            write_class(stream, &dataset->schema.classes, (float[]){0, outputs[i]}, 2);
        else
            fprintf(stream, "%.9g", pt_scaling_undo(&dataset->schema.labels, i, outputs[i]));
        fputc(i + 1 < count ? ',' : '\n', stream);
    }
}

/* A failed write shows when the file is committed. */
static void write_rows(writer *writer, const float *rows, int64_t count) {
    for (int64_t i = 0; i < count * writer->width && writer->first_fault == 0; i++)
        if (!isfinite(rows[i]))
            writer->first_fault = writer->written + i / writer->width + 1;
    for (int64_t row = 0; row < count && writer->is_table; row++)
        write_table_row(writer->draft.stream, &writer->session->dataset, writer->written + row,
                        rows + row * writer->width);
    writer->written += count;
    if (!writer->is_table)
        fwrite(rows, sizeof(float), (size_t)(count * writer->width), writer->draft.stream);
}

/* From their owner to worker 0's file. */
static pt_status deliver(void *context, int owner, pt_range places, const float *rows) {
    writer *writer = context;
    int64_t count = places.count;
    pt_world *world = writer->session->world;
    for (int64_t first = 0; first < count && (world->rank == 0 || world->rank == owner);
         first += writer->most_rows) {
        int64_t some = pt_min(writer->most_rows, count - first),
                bytes = some * writer->width * (int64_t)sizeof(float);
        const float *own = world->rank == owner ? rows + first * writer->width : NULL;
        pt_request request = {0};
        if (owner != 0)
            PT_TRY(own ? pt_world_send(world, PT_CHANNEL_FILES, 0, own, bytes, &request)
                       : pt_world_receive(world, PT_CHANNEL_FILES, owner, writer->buffer, bytes, &request));
        PT_TRY(pt_world_finish(world, &request, "predictions"));
        if (world->rank == 0)
            write_rows(writer, own ? own : writer->buffer, some);
    }
    return PT_OK;
}

static pt_status write_batch(void *context, const pt_step_result *result) {
    return pt_session_visit_outputs(((const writer *)context)->session, result, deliver, context);
}

static pt_status begin_file(writer *writer, const char *path) {
    const pt_dataset *dataset = &writer->session->dataset;
    PT_NEW(writer->buffer, writer->most_rows * writer->width);
    PT_TRY(pt_draft_open(&writer->draft, path) == PT_OK ? PT_OK : PT_REFUSED);
    if (!writer->is_table) {
        pt_npy_write_header(writer->draft.stream,
                            pt_shape_of_batch(dataset->train.count, dataset->form.output));
        return PT_OK;
    }
    char *heading = NULL;
    pt_status status = write_heading(writer->draft.stream, dataset, &heading);
    free(heading);
    return status;
}

static pt_status end_file(writer *writer) {
    if (writer->first_fault > 0)
        return PT_REFUSE("the outputs for sample %s aren't finite, so nothing is written; %s",
                         pt_text_number(writer->first_fault).text,
                         pt_session_overflow_advice(writer->session));
    return pt_draft_commit(&writer->draft);
}

static pt_status predict(writer *writer, const char *path) {
    pt_world *world = writer->session->world;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? begin_file(writer, path) : PT_OK));
    PT_TRY(pt_session_infer(writer->session, write_batch, writer));
    return pt_world_agree(world, world->rank == 0 ? end_file(writer) : PT_OK);
}

pt_status pt_predict(pt_session *session, const char *path) {
    int64_t width = pt_shape_count(session->dataset.form.output);
    writer writer = {session, pt_path_has_suffix(path, ".csv"), width, pt_divide_up(PT_MIB, width)};
    pt_status status = predict(&writer, path);
    pt_draft_close(&writer.draft);
    free(writer.buffer);
    return status;
}
