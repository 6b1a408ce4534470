/* The parallel step, for a program that writes its own loop. */
#include "library/run/run.h"

#include "runtime/data/labels.h"

#include <math.h>
#include <strings.h>

static pt_status check_step(const ptrain_run *run, double learning_rate) {
    if (run->has_folder)
        return PT_REFUSE("a run with a folder takes its own steps; open it with PTRAIN_NO_FOLDER");
    return pt_handle_check_rate(learning_rate);
}

static pt_status take_step(ptrain_run *run, const pt_batch *batch, double learning_rate) {
    pt_session *session = &run->run.session;
    pt_outcome *outcome = &run->run.outcome;
    pt_step_result result;
    PT_TRY(pt_session_explain(session, pt_executor_queue_training(&session->executor, batch, learning_rate)));
    PT_TRY(pt_executor_collect(&session->executor, &result));
    if (result.update.has_failed || !(isfinite(result.totals.loss) || result.update.skips))
        return pt_world_agree(
            &run->world, PT_FAIL("the loss or its gradients aren't finite at step %s; lower the learning "
                                 "rate, set train.clip_norm, or scale the data down",
                                 pt_text_number(batch->step + 1).text));
    outcome->steps++;
    outcome->update = result.update;
    pt_run_note_step(run,
                     result.label_totals.weight > 0 ? result.totals.loss / result.label_totals.weight : 0,
                     learning_rate);
    return PT_OK;
}

ptrain_status ptrain_run_step(ptrain_run *run, double learning_rate) {
    PT_NEED(run);
    PT_TRY(pt_run_enter(run, check_step(run, learning_rate)));
    PT_TRY(pt_context_judge(run->context, &run->world,
                            pt_run_compare(run, &learning_rate, sizeof learning_rate, "its learning rate")));
    pt_batch batch = pt_sampler_batch(&run->run.session.job.train, run->run.outcome.steps);
    return pt_run_leave(run, take_step(run, &batch, learning_rate));
}

/* A program's batch, dressed as a data set of one batch, so that it is checked, scaled and shared out as any
 * other. It must stay where it is. */
typedef struct {
    pt_view inputs, labels;
    pt_data_options options;
    pt_dataset dataset;
    pt_sampler sampler;
} given_batch;

pt_status pt_run_check_inputs(const pt_dataset *dataset, const pt_tensor *inputs) {
    if (inputs->shape.rank == 0 || !pt_shape_equal(pt_shape_of_sample(inputs->shape), dataset->shape))
        return PT_REFUSE("the model takes rows of the shape %s, but the inputs have the shape %s",
                         pt_shape_text(dataset->shape).text, pt_shape_text(inputs->shape).text);
    if (dataset->has_tokens ? inputs->type != PT_I64 : !pt_type_is_real(inputs->type))
        return PT_REFUSE("the model takes %s, but the inputs are %s",
                         dataset->has_tokens ? "int64 tokens" : "floating-point numbers",
                         pt_handle_type_name(inputs->type));
    return PT_OK;
}

static pt_status check_shapes(const pt_session *session, const pt_tensor *inputs, const pt_tensor *labels) {
    PT_TRY(pt_run_check_inputs(&session->job.dataset, inputs));
    int64_t rows = inputs->shape.size[0];
    if (rows < 1 || rows > session->job.train.batch_size)
        return PT_REFUSE("the batch has %s, and the run has room for 1 to %s: train.batch_size, or all the "
                         "config's samples if they are fewer",
                         pt_text_counted(rows, "row").text,
                         pt_text_number(session->job.train.batch_size).text);
    if (labels->shape.rank == 0 || labels->shape.size[0] != rows)
        return PT_REFUSE("the inputs have %s, but the labels have the shape %s",
                         pt_text_counted(rows, "row").text, pt_shape_text(labels->shape).text);
    return PT_OK;
}

static pt_status view_as_array(const ptrain_tensor *tensor, pt_view *view, pt_array *array) {
    const pt_tensor *elements = &tensor->elements;
    PT_TRY(pt_view_open(view, &tensor->device->copier, tensor->device->open, *elements, elements->type,
                        PT_VIEW_CONTENT));
    *array = (pt_array){view->data, elements->type, elements->shape};
    return PT_OK;
}

static pt_status open_batch(given_batch *batch, const pt_session *session, const ptrain_tensor *inputs,
                            const ptrain_tensor *labels) {
    if (!inputs || !labels)
        return PT_REFUSE("ptrain_run_step_on: '%s' is NULL", inputs ? "labels" : "inputs");
    PT_TRY(check_shapes(session, &inputs->elements, &labels->elements));
    const pt_dataset *own = &session->job.dataset;
    const pt_words *rule = &own->options->normalize;
    if (own->options->source == PT_SYNTHETIC && !own->options->inherited && rule->count == 1 &&
        strcasecmp(rule->items[0], "standard") == 0)
        return PT_REFUSE(
            "data.normalize = standard would scale your batches by synthetic data; give it as MEAN/STD");
    pt_dataset *dataset = &batch->dataset;
    int64_t rows = inputs->elements.shape.size[0];
    *dataset = (pt_dataset){.options = &batch->options,
                            .shape = own->shape,
                            .has_tokens = own->has_tokens,
                            .schema = {.inputs = own->schema.inputs, .labels = own->schema.labels},
                            .form = own->form,
                            .classes = pt_shape_last(own->form.output),
                            .vocabulary = own->vocabulary,
                            .train = {&dataset->train_set, rows},
                            .train_set = {.path = "the inputs", .labels_path = "the labels"}};
    batch->sampler = (pt_sampler){dataset, &dataset->train, rows, .is_one_batch = true};
    PT_TRY(view_as_array(inputs, &batch->inputs, &dataset->train_set.inputs));
    PT_TRY(view_as_array(labels, &batch->labels, &dataset->train_set.labels));
    return pt_labels_check(dataset);
}

static pt_status step_on(ptrain_run *run, given_batch *given, const ptrain_tensor *inputs,
                         const ptrain_tensor *labels, double learning_rate) {
    pt_status status = check_step(run, learning_rate);
    PT_TRY(
        pt_run_enter(run, status == PT_OK ? open_batch(given, &run->run.session, inputs, labels) : status));
    const pt_sample_set *set = &given->dataset.train_set;
    struct {
        uint64_t inputs, labels;
        double learning_rate;
    } marks = {pt_array_fingerprint(&set->inputs), pt_array_fingerprint(&set->labels), learning_rate};
    PT_TRY(pt_context_judge(run->context, &run->world,
                            pt_run_compare(run, &marks, sizeof marks, "its batch or its learning rate")));
    pt_batch batch = pt_sampler_batch(&given->sampler, run->run.outcome.steps);
    return pt_run_leave(run, take_step(run, &batch, learning_rate));
}

ptrain_status ptrain_run_step_on(ptrain_run *run, const ptrain_tensor *inputs, const ptrain_tensor *labels,
                                 double learning_rate) {
    PT_NEED(run);
    given_batch given = {0};
    pt_status status = step_on(run, &given, inputs, labels, learning_rate);
    pt_view_close(&given.inputs);
    pt_view_close(&given.labels);
    return status;
}
