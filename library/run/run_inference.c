/* Predicting and generating from a run. A step that trains keeps no outputs and no cache of keys, so a second
 * session does this, as the program's commands would, on the weights in a temporary file. */
#include "library/run/run.h"

#include "launch/train/generate.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/io/atomic_file.h"

#include "launch/train/predict.h"
#include "runtime/io/formats/weights_source.h"
#include <errno.h>
#include <string.h>
#include <unistd.h>

/* It must stay where it is. */
typedef struct {
    ptrain_run *run;
    pt_path folder; /* this worker's own */
    pt_path weights, inputs;
    pt_world world;
    pt_config config;
    pt_host_copier copier; /* for a program's layers, on the second session's device */
} inference;

static pt_status make_folder(inference *inference) {
    const char *temporary = getenv("TMPDIR");
    pt_path folder = pt_path_in(temporary && *temporary ? temporary : "/tmp", "ptrain-XXXXXX");
    if (!mkdtemp(folder.text))
        return PT_FAIL("can't create %s: %s; set TMPDIR to a folder with room", folder.text, strerror(errno));
    inference->folder = folder;
    inference->weights = pt_path_in(folder.text, PT_WEIGHTS_NAME);
    inference->inputs = pt_path_in(folder.text, "inputs.npy");
    return PT_OK;
}

/* Each stage reads its own layers, so every worker gets the file: a link to worker 0's where it sees that,
 * and else a copy. */
static pt_status share_weights(inference *inference, pt_file *source, pt_atomic_file *copy) {
    unsigned char piece[64 << 10];
    pt_world *world = &inference->run->world;
    struct {
        pt_path path;
        int64_t size;
    } first = {inference->weights};
    PT_TRY(pt_world_agree(world, world->rank == 0 ? pt_file_read(first.path.text, source) : PT_OK));
    first.size = source->size;
    PT_TRY(pt_world_broadcast(world, &first, sizeof first, 0));
    bool needs_copy = world->rank > 0 && (!pt_file_exists(first.path.text) ||
                                          symlink(first.path.text, inference->weights.text) != 0);
    bool any_needs_copy = false;
    for (int rank = 1; rank < world->size && !any_needs_copy; rank++) {
        any_needs_copy = needs_copy;
        PT_TRY(pt_world_broadcast(world, &any_needs_copy, sizeof any_needs_copy, rank));
    }
    PT_TRY(pt_world_agree(world, needs_copy ? pt_atomic_file_open(copy, inference->weights.text) : PT_OK));
    for (int64_t done = 0; any_needs_copy && done < first.size; done += sizeof piece) {
        int64_t some = pt_min(sizeof piece, first.size - done);
        PT_TRY(pt_world_broadcast(world, world->rank == 0 ? (void *)(source->bytes + done) : piece, some, 0));
        if (needs_copy)
            fwrite(piece, 1, (size_t)some, copy->stream);
    }
    return pt_world_agree(world, needs_copy ? pt_atomic_file_commit(copy) : PT_OK);
}

static pt_status open_inference(inference *inference) {
    ptrain_run *run = inference->run;
    pt_session *training = &run->run.session;
    PT_TRY(pt_world_agree(&run->world, make_folder(inference)));
    PT_TRY(pt_session_complete_metadata(training));
    PT_TRY(pt_weights_save(&training->executor, PT_WEIGHT_VALUES, inference->weights.text, &(pt_digest){0}));
    pt_file source = {0};
    pt_atomic_file copy = {0};
    pt_status status = share_weights(inference, &source, &copy);
    pt_file_close(&source);
    pt_atomic_file_close(&copy);
    PT_TRY(status);
    pt_config *config = &inference->config;
    *config = *training->job.config;
    config->train.init = inference->weights.text;
    config->train.init_skip = (pt_words){0};
    config->origin.adapter = training->job.documents.adapter;
    config->data.supplier = NULL;
    inference->copier.world = &inference->world;
    run->snapshot.copier = &inference->copier;
    return pt_world_open(&inference->world);
}

/* The copier goes before its session. */
static pt_status judge(inference *inference, pt_status status) {
    ptrain_run *run = inference->run;
    pt_context_judge(run->context, inference->copier.world ? &inference->world : &run->world, status);
    run->has_failed |= run->fault.status != PT_OK;
    run->snapshot.copier = &run->device->copier;
    if (!run->context->is_stranded)
        pt_host_copier_close(&inference->copier);
    return status;
}

static void close_inference(inference *inference) {
    if (inference->copier.world && !inference->run->context->is_stranded)
        pt_world_close(&inference->world);
    unlink(inference->weights.text);
    unlink(inference->inputs.text);
    rmdir(inference->folder.text);
}

static pt_status check_inputs(const ptrain_run *run, const ptrain_tensor *inputs) {
    if (!inputs)
        return PT_REFUSE("ptrain_run_predict: 'inputs' is NULL");
    PT_TRY(pt_run_check_inputs(&run->run.session.job.dataset, &inputs->elements));
    return inputs->elements.shape.size[0] > 0 ? PT_OK : PT_REFUSE("the inputs have no rows");
}

typedef struct prediction {
    inference inference;
    pt_session session;
    pt_view inputs;
    pt_atomic_file file;
    float *outputs;
    int64_t done; /* of them */
} prediction;

static pt_status write_inputs(prediction *prediction, const ptrain_tensor *inputs) {
    const pt_tensor *elements = &inputs->elements;
    pt_type type = elements->type == PT_I64 ? PT_I64 : PT_F32;
    PT_TRY(pt_view_open(&prediction->inputs, &inputs->device->copier, inputs->device->open, *elements, type,
                        PT_VIEW_CONTENT));
    PT_TRY(pt_atomic_file_open(&prediction->file, prediction->inference.inputs.text));
    pt_npy_write_header(prediction->file.stream, type, elements->shape);
    fwrite(prediction->inputs.data, (size_t)pt_type_size(type), (size_t)pt_tensor_count(elements),
           prediction->file.stream);
    return pt_atomic_file_commit(&prediction->file);
}

static pt_status share_rows(void *context, int owner, pt_range rows, const float *outputs) {
    prediction *prediction = context;
    const pt_dataset *dataset = &prediction->session.job.dataset;
    int64_t width = pt_shape_count(dataset->form.output), count = rows.count * width;
    float *place = prediction->outputs + prediction->done;
    prediction->done += count;
    for (int64_t row = 0; outputs && row < rows.count; row++)
        pt_predictions_show(dataset, outputs + row * width, width, place + row * width);
    const int64_t most = 64 * PT_MIB; /* MPI counts in an int */
    for (int64_t done = 0; done < count; done += most)
        PT_TRY(pt_world_broadcast(prediction->session.world, place + done,
                                  (int)(pt_min(most, count - done) * (int64_t)sizeof *place), owner));
    return PT_OK;
}

static pt_status share_batch(void *prediction, const pt_step_result *result) {
    return pt_session_visit_outputs(&((struct prediction *)prediction)->session, result, share_rows,
                                    prediction);
}

static pt_status predict(prediction *prediction, const ptrain_tensor *inputs, pt_shape *shape) {
    inference *inference = &prediction->inference;
    pt_session *session = &prediction->session;
    PT_TRY(open_inference(inference));
    PT_TRY(pt_world_agree(&inference->world, write_inputs(prediction, inputs)));
    PT_TRY(pt_session_open_to_infer(session, &inference->world, &inference->config, inference->inputs.text,
                                    NULL));
    session->executor.fault = &inference->run->fault;
    *shape =
        pt_shape_of_batch(inputs->elements.shape.size[0], pt_label_form_shown(&session->job.dataset.form));
    PT_NEW(prediction->outputs, pt_shape_count(*shape));
    return pt_session_infer(session, share_batch, prediction);
}

ptrain_status ptrain_run_predict(ptrain_run *run, const ptrain_tensor *inputs, ptrain_tensor **outputs) {
    PT_NEED_OUTPUT(outputs);
    PT_NEED(run);
    PT_TRY(pt_run_enter(run, check_inputs(run, inputs)));
    prediction prediction = {{run}};
    pt_shape shape = {0};
    pt_status status = judge(&prediction.inference, predict(&prediction, inputs, &shape));
    if (!run->context->is_stranded)
        pt_session_close(&prediction.session);
    close_inference(&prediction.inference);
    pt_atomic_file_close(&prediction.file);
    pt_view_close(&prediction.inputs);
    if (status == PT_OK)
        status = ptrain_tensor_from_host(inputs->device, PTRAIN_FP32, shape.rank, shape.size,
                                         prediction.outputs, outputs);
    free(prediction.outputs);
    return status;
}

static pt_status read_options(const ptrain_generation *given, pt_generation_options *options) {
    enum { USUAL_TOKENS = 100 };
    ptrain_generation own = {0};
    if (!given)
        return PT_REFUSE("ptrain_run_generate: 'generation' is NULL");
    PT_TRY(pt_struct_adopt(&own, sizeof own, given, PT_END_OF(ptrain_generation, user), "ptrain_generation"));
    if (!own.prompt || !own.write)
        return PT_REFUSE("a ptrain_generation needs its 'prompt' and its 'write'");
    if (own.tokens < 0 || own.tokens > INT32_MAX || own.top_k < 0 ||
        !(own.temperature >= 0 && own.temperature <= 100) || !(own.top_p >= 0 && own.top_p <= 1))
        return PT_REFUSE("a ptrain_generation has no negative numbers, a temperature of at most 100, and a "
                         "top_p of at most 1");
    *options = (pt_generation_options){own.prompt,
                                       own.is_chat,
                                       own.tokens > 0 ? own.tokens : USUAL_TOKENS,
                                       {own.temperature, own.top_k, own.top_p > 0 ? own.top_p : 1},
                                       .write = own.write,
                                       own.user};
    return PT_OK;
}

static pt_status generate(inference *inference, const pt_generation_options *options,
                          pt_generation *generation) {
    PT_TRY(open_inference(inference));
    PT_TRY(pt_generation_open(generation, &inference->world, &inference->config, options, NULL));
    generation->session.executor.fault = &inference->run->fault;
    return pt_generation_run(generation);
}

ptrain_status ptrain_run_generate(ptrain_run *run, const ptrain_generation *generation) {
    PT_NEED(run);
    pt_generation_options options = {.prompt = ""};
    PT_TRY(pt_run_enter(run, read_options(generation, &options)));
    PT_TRY(pt_context_judge(run->context, &run->world,
                            pt_run_compare(run, options.prompt, strlen(options.prompt), "its prompt")));
    inference inference = {run};
    pt_generation state = {0};
    pt_status status = judge(&inference, generate(&inference, &options, &state));
    if (!run->context->is_stranded)
        pt_generation_close(&state);
    close_inference(&inference);
    return status;
}
