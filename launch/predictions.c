#include "launch/predictions.h"

#include "runtime/io/draft.h"

#include <math.h>

typedef struct {
    pt_session *session;
    bool is_table;
    int64_t width, most_rows; /* floats in a row, and rows in the buffer */
    float *buffer;
    pt_draft draft;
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

static void write_heading(FILE *stream, const pt_label_form *form) {
    int64_t count = pt_label_form_count(form);
    for (int64_t i = 0; i < count; i++) {
        pt_phrase number = count > 1 ? pt_phrase_of("_%lld", (long long)i) : (pt_phrase){""};
        if (form->kind == PT_REAL_LABELS)
            fprintf(stream, "label%s_predicted", number.text);
        else
            fprintf(stream, "prediction%s,probability%s", number.text, number.text);
        fputc(i + 1 < count ? ',' : '\n', stream);
    }
}

static void write_class(FILE *stream, const float *logits, int64_t classes) {
    int64_t best = 0;
    double sum = 0;
    for (int64_t i = 0; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    for (int64_t i = 0; i < classes; i++)
        sum += exp((double)logits[i] - logits[best]);
    fprintf(stream, "%lld,%.7g", (long long)best, 1 / sum);
}

static void write_table_row(FILE *stream, const pt_label_form *form, const float *outputs) {
    int64_t count = pt_label_form_count(form), classes = pt_shape_last(form->output);
    for (int64_t i = 0; i < count; i++) {
        if (form->kind == PT_CLASS_LABELS)
            write_class(stream, outputs + i * classes, classes);
        else if (form->kind == PT_PROBABILITY_LABELS)
            write_class(stream, (float[]){0, outputs[i]}, 2);
        else
            fprintf(stream, "%.9g", outputs[i]);
        fputc(i + 1 < count ? ',' : '\n', stream);
    }
}

/* A failed write shows when the file is committed. */
static void write_rows(const writer *writer, const float *rows, int64_t count) {
    for (int64_t row = 0; row < count && writer->is_table; row++)
        write_table_row(writer->draft.stream, &writer->session->dataset.form, rows + row * writer->width);
    if (!writer->is_table)
        fwrite(rows, sizeof(float), (size_t)(count * writer->width), writer->draft.stream);
}

/* From the worker `owner`, which has them at `rows`, to worker 0's file. */
static pt_status deliver(const writer *writer, int owner, const float *rows, int64_t count) {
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
    const writer *writer = context;
    const pt_layout *layout = &writer->session->layout;
    const float *rows = result->outputs;
    if (pt_layout_has_primary(layout))
        return deliver(writer, 0, rows, result->batch.places.count);
    for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
        for (int replica = 0; replica < layout->grid.replicas; replica++) {
            int owner = pt_grid_rank(layout->grid, layout->grid.stages - 1, replica);
            int64_t count = pt_layout_rows(layout, result->batch.places.count, micro_batch, replica).count;
            PT_TRY(deliver(writer, owner, rows, count));
            if (owner == writer->session->world->rank)
                rows += count * writer->width;
        }
    return PT_OK;
}

static pt_status begin_file(writer *writer, const char *path) {
    const pt_dataset *dataset = &writer->session->dataset;
    PT_NEW(writer->buffer, writer->most_rows * writer->width);
    PT_TRY(pt_draft_open(&writer->draft, path) == PT_OK ? PT_OK : PT_REFUSED);
    if (writer->is_table)
        write_heading(writer->draft.stream, &dataset->form);
    else
        pt_npy_write_header(writer->draft.stream,
                            pt_shape_of_batch(dataset->train.count, dataset->form.output));
    return PT_OK;
}

static pt_status predict(writer *writer, const char *path) {
    pt_world *world = writer->session->world;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? begin_file(writer, path) : PT_OK));
    PT_TRY(pt_session_infer(writer->session, write_batch, writer));
    return pt_world_agree(world, world->rank == 0 ? pt_draft_commit(&writer->draft) : PT_OK);
}

pt_status pt_predict(pt_session *session, const char *path) {
    int64_t width = pt_shape_count(session->dataset.form.output);
    writer writer = {session, pt_path_has_suffix(path, ".csv"), width, pt_divide_up(PT_MIB, width)};
    pt_status status = predict(&writer, path);
    pt_draft_close(&writer.draft);
    free(writer.buffer);
    return status;
}
