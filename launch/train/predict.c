#include "launch/train/predict.h"

#include "launch/train/answers.h"
#include "runtime/io/atomic_file.h"

#include "launch/train/mask_files.h"
#include "runtime/io/path_list.h"
#include <math.h>

typedef struct {
    pt_session *session;
    bool is_table;
    const char *folder;       /* of masks, in place of a file */
    int64_t width, most_rows; /* floats in a row, and rows in the buffer */
    float *buffer, *shown;    /* the latter has one row */
    pt_atomic_file atomic;
    pt_answers answers;
    pt_fault fault;  /* the first; the other workers go on meanwhile */
    int64_t written; /* rows */
} writer;

static bool names_a_file(const char *path) {
    return pt_path_has_suffix(path, ".npy") || pt_path_has_suffix(path, ".csv") ||
           pt_path_has_suffix(path, ".jsonl");
}

static pt_status check_folder(const char *path) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (!pt_is_folder(path) && (strchr(name, '.') || pt_file_exists(path)))
        return PT_REFUSE("--output %s: end its name in .npy for the raw outputs, or in .csv or .jsonl for a "
                         "table; or name a folder for masks",
                         path);
    pt_words names = {0};
    pt_status status = pt_folder_list(path, &names);
    bool is_empty = names.count == 0;
    pt_words_destroy(&names);
    return is_empty ? status : PT_REFUSE("--output %s: the folder isn't empty; choose a new one", path);
}

pt_status pt_predictions_check_path(const char *path, const char *input, const pt_config *config) {
    if (!names_a_file(path))
        return check_folder(path);
    const char *inputs[] = {input,
                            config->train.init,
                            config->data.train,
                            config->data.train_labels,
                            config->data.test,
                            config->data.test_labels};
    for (size_t i = 0; i < sizeof inputs / sizeof(char *); i++)
        if (inputs[i] && (pt_is_same_file(path, inputs[i]) || pt_path_list_has(inputs[i], path)))
            return PT_REFUSE("--output %s: that is an input of this run; choose another name", path);
    return PT_OK;
}

/* The tokens in a text's last window, where that isn't whole; else 0. */
static int64_t count_last_tokens(const pt_dataset *dataset) {
    return dataset->train_set.tokens % pt_shape_count(dataset->shape);
}

void pt_predictions_show(const pt_dataset *dataset, const float *outputs, int64_t count, float *shown) {
    const pt_schema *schema = &dataset->schema;
    int64_t planes = dataset->form.has_pixel_classes ? pt_shape_last(dataset->form.output) : 1;
    for (int64_t plane = 0; plane < planes; plane++)
        for (int64_t i = plane; i < count; i += planes)
            *shown++ = schema->hides_label_scaling ? (float)pt_scaling_undo(&schema->labels, i, outputs[i])
                                                   : outputs[i];
}

/* A failed write shows when the file is committed. */
static pt_status write_row(writer *writer, const float *outputs) {
    const pt_dataset *dataset = &writer->session->job.dataset;
    int64_t row = writer->written++, count = writer->width;
    if (writer->written == dataset->train.count && count_last_tokens(dataset) > 0)
        count = count_last_tokens(dataset) * pt_shape_last(dataset->form.output);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(outputs[i]))
            return PT_REFUSE("the outputs for sample %s aren't finite, so nothing is written; %s",
                             pt_text_number(row + 1).text, pt_session_overflow_advice(writer->session));
    if (writer->folder)
        return pt_mask_files_write(dataset, writer->folder, row, outputs);
    if (writer->is_table)
        return pt_answers_write(&writer->answers, row, outputs,
                                count / (writer->width / pt_label_form_count(&dataset->form)));
    pt_predictions_show(dataset, outputs, count, writer->shown);
    fwrite(writer->shown, sizeof(float), (size_t)count, writer->atomic.stream);
    return PT_OK;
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
        for (int64_t row = 0; row < some && world->rank == 0 && writer->fault.status == PT_OK; row++)
            pt_fault_note(&writer->fault,
                          write_row(writer, (own ? own : writer->buffer) + row * writer->width));
    }
    return PT_OK;
}

static pt_status write_batch(void *context, const pt_step_result *result) {
    return pt_session_visit_outputs(((const writer *)context)->session, result, deliver, context);
}

static pt_status begin_file(writer *writer, const char *path) {
    const pt_dataset *dataset = &writer->session->job.dataset;
    PT_NEW(writer->buffer, writer->most_rows * writer->width);
    PT_NEW(writer->shown, writer->width);
    if (writer->folder)
        return pt_mask_files_begin(dataset, path);
    PT_TRY(pt_atomic_file_open(&writer->atomic, pt_path_behind_links(path).text) == PT_OK ? PT_OK
                                                                                          : PT_REFUSED);
    if (writer->is_table)
        return pt_answers_begin(&writer->answers, dataset, writer->atomic.stream,
                                pt_path_has_suffix(path, ".jsonl"));
    pt_npy_write_header(writer->atomic.stream, PT_F32,
                        count_last_tokens(dataset) > 0
                            ? PT_SHAPE(1, dataset->train_set.tokens, pt_shape_last(dataset->form.output))
                            : pt_shape_of_batch(dataset->train.count, pt_label_form_shown(&dataset->form)));
    return PT_OK;
}

static pt_status end_file(writer *writer) {
    PT_TRY(pt_fault_raise(&writer->fault));
    return writer->folder ? PT_OK : pt_atomic_file_commit(&writer->atomic);
}

static pt_status predict(writer *writer, const char *path) {
    pt_world *world = writer->session->world;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? begin_file(writer, path) : PT_OK));
    PT_TRY(pt_session_infer(writer->session, write_batch, writer));
    return pt_world_agree(world, world->rank == 0 ? end_file(writer) : PT_OK);
}

pt_status pt_predict(pt_session *session, const char *path) {
    int64_t width = pt_shape_count(session->job.dataset.form.output);
    writer writer = {session, !pt_path_has_suffix(path, ".npy"), names_a_file(path) ? NULL : path, width,
                     pt_divide_up(PT_MIB, width)};
    pt_status status = predict(&writer, path);
    pt_atomic_file_close(&writer.atomic);
    pt_answers_close(&writer.answers);
    free(writer.buffer);
    free(writer.shown);
    return status;
}
