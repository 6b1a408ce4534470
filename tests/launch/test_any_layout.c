/* Runs under mpirun: seeded draws of a model, data and a layout, each against one CPU worker.
 * Every third has train.pieces, and must have the very bits of one worker of its own kind.
 *
 * usage: test_any_layout [CASES [FIRST_SEED [pieces]]], where the last word gives them to all */
#include "launch/planning/memory_estimate.h"
#include "launch/train/trainer.h"
#include "parallel/checkpoint/replica_check.h"
#include "parallel/checkpoint/train_state.h"
#include "parallel/checkpoint/weights_file.h"
#include "tests/support/devices.h"

#include <unistd.h>
#include <xxhash.h>

#define TOLERANCE 2e-5 /* of the size; the worst of these draws differ by a fifth of that */

enum { MOST_LAYERS = 32, MOST_FIGURES = 256, MOST_NODES = 512, MOST_WORKERS = 16 };

typedef struct {
    uint64_t random;
    int workers;
    bool has_pieces;
    pt_words settings;
} dealer;

static int below(dealer *dealer, int count) {
    return draw(&dealer->random, count);
}

/* `text` is overrides with semicolons between them. */
static void set(dealer *dealer, pt_phrase text) {
    assert_ok(pt_words_split(&dealer->settings, text.text, ";"));
}

static void set_one_of(dealer *dealer, const char *choices) {
    pt_words words = {0};
    assert_ok(pt_words_split(&words, choices, "|"));
    set(dealer, pt_phrase_of("%s", words.items[below(dealer, words.count)]));
    pt_words_destroy(&words);
}

typedef enum { TABLES, IMAGES, TEXTS } family;

typedef struct {
    family family;
    int usual; /* width: most are equal, so that skips and ties of any length have somewhere to come from */
    int widths[MOST_LAYERS + 1];
    int square;     /* a linear layer from and to the usual width, or 0 */
    int multiplies; /* once at most, since powers would magnify rounding */
    bool has_attention, has_ties, freezes;
    pt_phrase frozen, linear; /* names */
} sketch;

static pt_phrase name_of(int layer) {
    return layer > 0 ? pt_phrase_of("l%d", layer) : (pt_phrase){"input"};
}

static pt_phrase draw_attention(dealer *dealer, int width, int layer) {
    static const char *const kinds[] = {"causal=false", "causal=true", "head_size=4 rope=10 window=2",
                                        "head_size=2 rope=10 split=true qk_norm=0.1"};
    int kind = below(dealer, PT_LENGTH(kinds)), heads = kind >= 2   ? 2 + 2 * below(dealer, 3)
                                                        : width % 2 ? 1
                                                                    : 2;
    return pt_phrase_of("attention %d %s %s", heads, kinds[kind],
                        layer % 2 ? pt_phrase_of("kv_heads=%d dropout=0.2", heads > 2 ? 2 : 1).text : "");
}

static pt_phrase draw_weighted_layer(dealer *dealer, sketch *sketch, int layer) {
    int before = sketch->widths[layer - 1], kind = below(dealer, 6);
    bool has_bias = kind < 4 || below(dealer, 2),
         is_tied = kind == 5 && sketch->square > 0 && before == sketch->usual;
    if (sketch->freezes && !is_tied && below(dealer, 3))
        pt_phrase_append(&sketch->frozen, "l%d.%s,", layer,
                         below(dealer, 3)               ? "*"
                         : has_bias && below(dealer, 2) ? "*bias"
                                                        : "*weight");
    if (kind == 0)
        return pt_phrase_of("%s eps=0.1",
                            layer % 2 && !sketch->freezes && sketch->square > 0 ? "rmsnorm" : "layernorm");
    sketch->has_attention |= kind == 1 && sketch->family == TEXTS;
    if (kind == 1) /* a large epsilon, since a batch of two rows would magnify any rounding */
        return sketch->family == TEXTS ? draw_attention(dealer, before, layer)
                                       : (pt_phrase){"batchnorm eps=0.1"};
    int width = sketch->widths[layer] =
        is_tied || below(dealer, 4) ? sketch->usual : 1 + below(dealer, sketch->family == TABLES ? 70 : 12);
    if (sketch->family == IMAGES) {
        int reach = below(dealer, 2);
        return pt_phrase_of("conv2d %d kernel=%d padding=%d groups=%d bias=%d", width, 1 + 2 * reach, reach,
                            before % 2 || width % 2 ? 1 : 1 + below(dealer, 2), has_bias);
    }
    sketch->has_ties |= is_tied;
    pt_phrase_append(&sketch->linear, ",l%d", layer);
    if (is_tied)
        return pt_phrase_of("linear %d bias=%d tie=l%d", width, has_bias, sketch->square);
    sketch->square = before == sketch->usual && width == before ? layer : sketch->square;
    return pt_phrase_of("linear %d bias=%d", width, has_bias);
}

static pt_phrase draw_layer(dealer *dealer, sketch *sketch, int layer) {
    static const char *const plain[] = {"relu", "tanh", "gelu", "silu", "sigmoid", "dropout 0.25"};
    static const char *const own[][2] = {
        [TABLES] = {"flatten", "relu"},
        [IMAGES] = {"maxpool2d 3 stride=1 padding=1", "avgpool2d 3 stride=1 padding=1"},
        [TEXTS] = {"positions 5", "dropout 0.1"}};
    int kind = below(dealer, 10), other = below(dealer, layer);
    sketch->widths[layer] = sketch->widths[layer - 1];
    if (kind < 5)
        return draw_weighted_layer(dealer, sketch, layer);
    if (kind < 7 && sketch->widths[other] == sketch->widths[layer])
        return kind == 5 ? pt_phrase_of("%s with=%s", layer % 3 || sketch->multiplies++ ? "add" : "mul",
                                        name_of(other).text)
                         : pt_phrase_of("add from=%s with=%s", name_of(other).text, name_of(layer - 1).text);
    return pt_phrase_of("%s", kind == 7 ? own[sketch->family][below(dealer, 2)]
                                        : plain[below(dealer, sizeof plain / sizeof(char *))]);
}

/* Returns whether the head is tied to the embedding. */
static bool draw_model(dealer *dealer, int layers) {
    sketch sketch = {.family = layers < 3 ? TABLES : (family)below(dealer, 3), .frozen = {"train.freeze="}};
    sketch.usual = sketch.widths[0] = 2 + below(dealer, sketch.family == IMAGES ? 4 : 12);
    if (sketch.family == TABLES && below(dealer, 8) == 0) /* so that NF4's blocks can be sliced */
        sketch.usual = sketch.widths[0] = 2 * PT_NF4_BLOCK;
    sketch.freezes = below(dealer, 3) == 0;
    int classes = 2 + below(dealer, 8), layer = 1;
    set(dealer, pt_phrase_of("data.shape=%d%s", sketch.family == TEXTS ? 1 + below(dealer, 5) : sketch.usual,
                             sketch.family == IMAGES ? ",4,3" : ""));
    if (sketch.family != TEXTS)
        set_one_of(dealer, "data.normalize=none | data.normalize=standard");
    if (sketch.family == IMAGES)
        set_one_of(dealer, "data.augment=none | data.augment=flip,crop:1");
    if (sketch.family == TEXTS) {
        set(dealer, pt_phrase_of("layers.l1=embedding %d %d", classes, sketch.usual));
        sketch.widths[layer++] = sketch.usual;
        sketch.widths[0] = 0;
    }
    for (; layer < layers - (sketch.family == IMAGES); layer++)
        set(dealer, pt_phrase_of("layers.l%d=%s", layer, draw_layer(dealer, &sketch, layer).text));
    if (sketch.family == IMAGES)
        set(dealer, pt_phrase_of("layers.l%d=%s", layer, below(dealer, 2) ? "flatten" : "global_avgpool"));
    bool is_tied = sketch.family == TEXTS && sketch.widths[layers - 1] == sketch.usual && below(dealer, 2);
    set(dealer, pt_phrase_of("layers.l%d=linear %d %s", layers, classes, is_tied ? "tie=l1" : ""));
    set(dealer, sketch.frozen);
    if (sketch.freezes || is_tied || below(dealer, 3) > 0)
        return is_tied;
    set(dealer,
        pt_phrase_of(
            "lora.rank=2; lora.alpha=%d; lora.dropout=0.%d; lora.targets=l%d%s%s; lora.modules_to_save=%s",
            2 + below(dealer, 2), below(dealer, 2), layers, sketch.has_attention ? ", *proj" : "",
            sketch.has_ties ? "" : sketch.linear.text,
            sketch.family == TEXTS && below(dealer, 2) ? "l1" : ""));
    set_one_of(dealer, "lora.quantize=none | lora.quantize=nf4");
    return false;
}

static void draw_training(dealer *dealer, bool has_tied_head) {
    int samples = 5 + below(dealer, 36);
    set(dealer, pt_phrase_of("data.dataset=synthetic; data.validation=0.3; data.samples=%d", samples));
    set(dealer,
        pt_phrase_of("train.steps=5; train.batch_size=%d; train.eps=1e-3", 1 + below(dealer, samples)));
    set_one_of(dealer,
               "train.loss=cross_entropy | train.label_smoothing=0.1 | train.loss=mse | train.loss=bce");
    set_one_of(
        dealer,
        "train.optimizer=sgd; train.lr=0.01 | train.optimizer=sgd; train.lr=0.004; train.momentum=0.9 |"
        "train.optimizer=adam; train.lr=0.01 | train.optimizer=adamw; train.lr=0.01");
    set_one_of(
        dealer,
        "train.weight_decay=0 | train.weight_decay=0.3 | train.weight_decay=0.3; train.no_decay=*.bias");
    /* A tied head starts with large weights, from which unclipped SGD may diverge and magnify rounding. */
    set_one_of(dealer, pt_phrase_of("train.clip_norm=%d | train.clip_norm=0.2", has_tied_head ? 5 : 0).text);
}

static void draw_split(dealer *dealer, int layers, int parts) {
    pt_phrase split = {"parallel.split="};
    for (int layer = 2, left = parts - 1; layer <= layers; layer++)
        if (below(dealer, layers + 1 - layer) < left) {
            pt_phrase_append(&split, "l%d,", layer);
            left--;
        }
    set(dealer, split);
}

static void draw_shares(dealer *dealer, int replicas) {
    pt_phrase shares = {"parallel.shares="};
    for (int replica = 0, sure = below(dealer, replicas); replica < replicas; replica++)
        pt_phrase_append(&shares, "%d,", below(dealer, 4) + (replica == sure));
    set(dealer, shares);
}

static int draw_divisor(dealer *dealer, int count) {
    int divisor = 1 + below(dealer, count);
    while (count % divisor != 0)
        divisor--;
    return divisor;
}

/* Returns how many layers the model needs. */
static int draw_layout(dealer *dealer) {
    int slices = below(dealer, 2) ? 1 : draw_divisor(dealer, dealer->workers),
        groups = dealer->workers / slices, stages = draw_divisor(dealer, groups);
    int schedule = below(dealer, PT_SCHEDULE_COUNT);
    int chunks = pt_schedules[schedule].chunks > 0 ? pt_schedules[schedule].chunks : 2 + below(dealer, 2);
    int layers = stages * chunks + below(dealer, 12);
    set(dealer, pt_phrase_of("parallel.mode=%s; parallel.stages=%d; parallel.schedule=%s; parallel.chunks=%d",
                             stages == 1        ? "data"
                             : stages == groups ? "model"
                                                : "hybrid",
                             stages, pt_schedule_names[schedule], chunks));
    set(dealer, pt_phrase_of("parallel.tensor=%d", slices));
    set_one_of(dealer, "parallel.recompute=false | parallel.recompute=true");
    if (stages == 1 && slices == 1 && !dealer->has_pieces && below(dealer, 3) == 0) {
        set(dealer, (pt_phrase){"parallel.loss=primary"});
    } else {
        set_one_of(dealer, "parallel.shard=none | parallel.shard=optimizer | parallel.shard=gradients | "
                           "parallel.shard=weights | parallel.shard=weights");
        if (below(dealer, 4) == 0 && (!dealer->has_pieces || tested_device_options().type == PT_DEVICE_CPU))
            set(dealer, (pt_phrase){"parallel.offload=optimizer"});
        if (below(dealer, 4))
            set(dealer, pt_phrase_of("parallel.micro_batches=%d", 1 + below(dealer, 2 * stages + 2)));
    }
    if (below(dealer, 2))
        draw_split(dealer, layers, stages * chunks);
    int shares = below(dealer, 6);
    if (shares < 3)
        draw_shares(dealer, groups / stages);
    else if (shares == 3)
        set(dealer, (pt_phrase){"parallel.shares=auto"});
    return layers;
}

typedef struct {
    pt_session session;
    double figures[MOST_FIGURES];
    int count;
} run;

/* In place of a clock, the replicas take turns at being slow. */
static void slow_down(pt_balancer *balancer, int turn) {
    double seconds[64];
    for (int replica = 0; replica < balancer->replicas; replica++)
        seconds[replica] = balancer->rows[replica] * (replica == turn % balancer->replicas ? 9 : 1);
    for (int window = 0; window < 3; window++)
        if (pt_balancer_observe(balancer, seconds))
            pt_balancer_apply(balancer);
}

static bool is_close(double found, double expected, double least_size) {
    return fabs(found - expected) <= TOLERANCE * fmax(fabs(expected), least_size);
}

static pt_status note_step(void *context, const pt_train_metrics *step) {
    run *run = context;
    run->figures[run->count++] = step->loss;
    run->figures[run->count++] = log1p(step->gradient_norm);
    if (run->session.plan.balancer.rows && pt_executor_is_empty(&run->session.executor))
        slow_down(&run->session.plan.balancer, (int)step->step);
    return PT_OK;
}

static pt_status note_test(void *context, const pt_test_metrics *test) {
    run *run = context;
    run->figures[run->count++] = test->loss;
    if (run->session.plan.layout.pieces > 0)
        run->figures[run->count++] = isnan(test->accuracy) ? test->rmse + test->mae : test->accuracy;
    return PT_OK;
}

/* A head this small is chunked only because the test asks for it. */
static pt_status train(run *run, pt_world *world, const pt_config *config) {
    PT_TRY(pt_session_prepare(&run->session, world, config, NULL));
    run->session.job.graph.has_fused_loss =
        config->loss.chunk_rows > 0 && config->loss.kind == PT_CROSS_ENTROPY && config->model.lora.rank == 0;
    PT_TRY(pt_session_start(&run->session, &config->layout, NULL));
    return pt_train(&run->session, &(pt_observer){run, .stepped = note_step, .evaluated = note_test},
                    &(pt_outcome){0});
}

/* Of what this worker holds of a parameter, in the form that layers read. */
static pt_status hash_held(pt_session *session, int node, int parameter, void *pinned, uint64_t *hash) {
    const pt_stage *stage = &session->executor.stage;
    const pt_node_place *place = &stage->flat.places[node];
    int bucket = place->buckets[parameter];
    pt_weight_array source = stage->flat.buckets[bucket].source;
    pt_range all = {place->offsets[parameter],
                    pt_shape_count(stage->graph->nodes[node].parameters[parameter].shape)},
             own = pt_range_overlap(all, pt_flat_params_held(&stage->flat, bucket, source));
    if (own.count == 0)
        return PT_OK;
    pt_tensor held = pt_stage_elements(stage, bucket, source, own);
    PT_TRY(stage->device->backend->copy(stage->device, PT_STREAM_COMPUTE, PT_TO_HOST, pinned, held.data,
                                        pt_tensor_bytes(&held)));
    PT_TRY(pt_host_await_compute(session->world, stage->device, "the weights"));
    *hash = XXH64(pinned, (size_t)pt_tensor_bytes(&held), 0);
    return PT_OK;
}

/* A file has one copy of each weight, and the others must have its bits: on other stages, slices and
 * replicas. */
static pt_status compare_copies(pt_session *session) {
    static uint64_t all[MOST_WORKERS][MOST_NODES][PT_MAX_LAYER_PARAMETERS];
    uint64_t own[MOST_NODES][PT_MAX_LAYER_PARAMETERS] = {{0}};
    const pt_stage *stage = &session->executor.stage;
    const pt_layout *layout = &session->plan.layout;
    const pt_graph *graph = stage->graph;
    assert_true(graph->node_count <= MOST_NODES && session->world->size <= MOST_WORKERS);
    void *pinned;
    PT_TRY(stage->device->backend->pin(stage->device, PT_MIB, &pinned));
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0;
             i < graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node); i++)
            PT_TRY(hash_held(session, node, i, pinned, &own[node][i]));
    pt_device_unpin(stage->device, &pinned);
    PT_TRY(pt_world_all_gather(session->world, own, sizeof own, all));
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0;
             i < graph->nodes[node].parameter_count && pt_portion_holds(&stage->flat.portion, node); i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            int first = i == PT_WEIGHT && graph->nodes[node].tie >= 0 ? graph->nodes[node].tie : node;
            int holder = pt_mesh_rank(layout->mesh, pt_layout_stage_of(layout, first),
                                      layout->sharding == PT_SHARD_WEIGHTS ? session->executor.replica : 0,
                                      parameter->slicing.kind == PT_UNSLICED
                                          ? 0
                                          : pt_mesh_slice(layout->mesh, session->world->rank));
            if (own[node][i] != all[holder][first][i])
                return PT_FAIL("its copy of %s has other bits than worker %d's", parameter->name, holder);
        }
    return PT_OK;
}

static pt_phrase scratch_folder; /* worker 0's */

static pt_status compare_with_plan(pt_session *session) {
    PT_TRY(pt_state_save(&session->executor, scratch_folder.text, (pt_digest[PT_STATE_FILES]){0}));
    pt_memory_counters *all;
    PT_NEW(all, session->world->size);
    pt_status status = pt_estimate_all_memory(&session->plan, &session->plan.programs, all);
    pt_memory_counters planned = all[session->world->rank],
                       *found = &session->cluster.device.allocator.counters;
    free(all);
    PT_TRY(status);
    if (session->plan.balancer.rows ? found->peak_allocated <= planned.peak_allocated
                                    : memcmp(&planned, found, sizeof planned) == 0)
        return PT_OK;
    return PT_FAIL("the peaks are %ld and %ld bytes, but %ld and %ld were planned", found->peak_allocated,
                   found->peak_reserved, planned.peak_allocated, planned.peak_reserved);
}

static pt_status read_state(pt_session *session, pt_safetensors files[PT_STATE_FILES]) {
    PT_TRY(pt_state_save(&session->executor, scratch_folder.text, (pt_digest[PT_STATE_FILES]){0}));
    for (int file = 0; file < PT_STATE_FILES && session->world->rank == 0; file++)
        PT_TRY(pt_safetensors_open(&files[file],
                                   pt_path_in(scratch_folder.text, pt_state_file_names[file]).text));
    return PT_OK;
}

/* A moment is in the gradients' unit, whatever its order. */
static double element_at(const pt_safetensors *file, int tensor, int64_t index) {
    double moment = pt_array_at(&file->tensors[tensor].array, index);
    return strstr(file->tensors[tensor].name, "second_moment") ? sqrt(moment) : moment;
}

/* Moments go against the largest, not against 1: squares of small gradients would pass as zeros. */
static pt_status compare_files(const pt_safetensors *ours, const pt_safetensors *theirs, bool has_moments) {
    double largest = !has_moments;
    assert_int_equal(ours->count, theirs->count);
    for (int i = 0; i < theirs->count && has_moments; i++)
        for (int64_t j = 0; j < pt_shape_count(theirs->tensors[i].array.shape); j++)
            largest = fmax(largest, fabs(element_at(theirs, i, j)));
    for (int i = 0; i < theirs->count; i++) {
        assert_string_equal(ours->tensors[i].name, theirs->tensors[i].name);
        assert_true(pt_shape_equal(ours->tensors[i].array.shape, theirs->tensors[i].array.shape));
        for (int64_t j = 0; j < pt_shape_count(theirs->tensors[i].array.shape); j++)
            if (!is_close(element_at(ours, i, j), element_at(theirs, i, j), largest))
                return PT_FAIL("%s[%d] is %.9g, not %.9g", theirs->tensors[i].name, (int)j,
                               element_at(ours, i, j), element_at(theirs, i, j));
    }
    return PT_OK;
}

static pt_status compare_state(pt_session *found, pt_session *expected) {
    pt_safetensors ours[PT_STATE_FILES] = {0}, theirs[PT_STATE_FILES] = {0};
    PT_TRY(read_state(found, ours));
    if (found->world->rank == 0)
        PT_TRY(read_state(expected, theirs));
    for (int file = 0; file < PT_STATE_FILES; file++) {
        PT_TRY(compare_files(&ours[file], &theirs[file], file == PT_OPTIMIZER_FILE));
        pt_safetensors_close(&ours[file]);
        pt_safetensors_close(&theirs[file]);
    }
    return compare_copies(found);
}

/* What one worker has saved, the layout must load, and save again as the same files. */
static pt_status pass_state(pt_session *from, pt_session *to, bool has_the_folder) {
    pt_digest saved[PT_STATE_FILES], again[PT_STATE_FILES];
    if (has_the_folder)
        PT_TRY(pt_state_save(&from->executor, scratch_folder.text, saved));

    PT_TRY(pt_state_load(&to->executor, scratch_folder.text, (pt_update_state){0}));
    PT_TRY(pt_state_save(&to->executor, scratch_folder.text, again));
    return !has_the_folder || from->world->rank > 0 || memcmp(saved, again, sizeof saved) == 0
               ? PT_OK
               : PT_FAIL("a checkpoint changed on its way");
}

/* In a weight that its replicas have too, or else its slices. */
static pt_status nudge_last_worker(pt_session *session, pt_mesh_dim dim) {
    pt_device *device = &session->cluster.device;
    const pt_stage *stage = &session->executor.stage;
    if (session->world->rank < session->world->size - 1)
        return PT_OK;
    pt_tensor shared = pt_stage_elements(stage, 0, PT_FLOATS, pt_weights_shared_along(&stage->flat, 0, dim));
    return device->kernels->fill(device, &(pt_fill){PT_CONSTANT, 7}, 1, shared.data);
}

static pt_status check_replicas(pt_session *session) {
    pt_executor *executor = &session->executor;
    PT_TRY(pt_replica_check(executor, NULL));
    pt_mesh_dim dim = session->plan.layout.mesh.replicas > 1 ? PT_MESH_DATA : PT_MESH_TENSOR;
    if (session->world->size == 1 || session->plan.layout.mesh.stages > 1 ||
        !pt_flat_params_has_whole(&executor->stage.flat, 0, PT_FLOATS) ||
        pt_weights_shared_along(&executor->stage.flat, 0, dim).count == 0)
        return PT_OK;
    PT_TRY(nudge_last_worker(session, dim));
    pt_status status = pt_replica_check(executor, NULL);
    session->world->failed_together = false;
    return status == PT_FAILED &&
                   strstr(pt_error_message(),
                          pt_phrase_of("the weights of worker %d on", session->world->size - 1).text)
               ? PT_OK
               : PT_FAIL("a drift went unnoticed");
}

/* Sixteen bits round differently under each layout, so only their memory and their copies are compared. */
static pt_status try_half_precision(pt_world *world, pt_config config, pt_precision precision) {
    run found = {0};
    config.model.precision = precision;
    config.train.steps = 2;
    config.layout.reduce = (pt_reduce_type)(precision == PT_PRECISION_BF16);
    PT_TRY(train(&found, world, &config));
    PT_TRY(compare_with_plan(&found.session));
    PT_TRY(compare_copies(&found.session));
    PT_TRY(pass_state(&found.session, &found.session, true));
    pt_session_close(&found.session);
    return PT_OK;
}

static pt_status check_micro_batch_size(const pt_layout *layout, int64_t size) {
    for (int replica = 0; replica < layout->mesh.replicas && size > 0; replica++)
        for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
            if (pt_layout_rows(layout, layout->batch_size, micro_batch, replica).count > size)
                return PT_FAIL("replica %d takes more than micro_batch_size = %d at once", replica,
                               (int)size);
    return PT_OK;
}

static pt_status compare_bits(run *found, run *expected) {
    for (int i = 0; i < MOST_FIGURES; i++)
        if (found->figures[i] != expected->figures[i] &&
            !(isnan(found->figures[i]) && isnan(expected->figures[i])))
            return PT_FAIL("figure %d is %a, not %a", i, found->figures[i], expected->figures[i]);
    pt_digest ours[PT_STATE_FILES], theirs[PT_STATE_FILES];
    PT_TRY(pt_state_save(&found->session.executor, scratch_folder.text, ours));
    if (found->session.world->rank > 0)
        return PT_OK;
    PT_TRY(pt_state_save(&expected->session.executor, scratch_folder.text, theirs));
    return memcmp(ours, theirs, sizeof ours) == 0 ? PT_OK : PT_FAIL("its checkpoint has other bits");
}

static pt_status try_pieces(pt_world *world, dealer *dealer, pt_config config) {
    static const pt_precision precisions[] = {PT_PRECISION_FP32, PT_PRECISION_FP32, PT_PRECISION_BF16,
                                              PT_PRECISION_FP16};
    pt_layout_options *layout = &config.layout;
    layout->pieces = 1 + below(dealer, below(dealer, 2) ? 8 : 20);
    layout->slices = layout->tensor * (below(dealer, 2) ? 1 : 1 + below(dealer, 3));
    layout->most_peers = 2 * below(dealer, 2);
    layout->micro_batch_size *= pt_divide_up(config.train.batch_size, layout->pieces);
    config.model.precision = precisions[below(dealer, PT_LENGTH(precisions))];
    pt_config plain = config;
    config.device.threads = 1 + (below(dealer, 8) + world->rank) % 8;
    run found = {0}, expected = {0};
    PT_TRY(train(&found, world, &config));
    PT_TRY(compare_with_plan(&found.session));
    PT_TRY(check_micro_batch_size(&found.session.plan.layout, layout->micro_batch_size));
    plain.layout = (pt_layout_options){
        .pieces = layout->pieces,
        .slices = layout->slices,
        .micro_batches = pt_graph_takes_sums(&found.session.job.graph) ? layout->micro_batches : 0};
    pt_world alone = pt_world_alone(world);
    if (world->rank == 0)
        PT_TRY(train(&expected, &alone, &plain));
    PT_TRY(pt_world_broadcast(world, expected.figures, sizeof expected.figures, 0));
    PT_TRY(compare_bits(&found, &expected));
    PT_TRY(pass_state(&expected.session, &found.session, world->rank == 0));
    PT_TRY(compare_copies(&found.session));
    pt_session_close(&found.session);
    pt_session_close(&expected.session);
    return PT_OK;
}

static pt_status try_case(pt_world *world, dealer *dealer) {
    bool has_tied_head = draw_model(dealer, draw_layout(dealer));
    draw_training(dealer, has_tied_head);
    pt_config config = {0};
    PT_TRY(
        pt_config_load(&config, NULL, (const char *const *)dealer->settings.items, dealer->settings.count));
    pt_config plain = config;
    plain.layout = (pt_layout_options){0};
    plain.device = (pt_device_options){.type = PT_DEVICE_CPU, .threads = 1, .timeout = 60};
    config.device = tested_device_options();
    config.loss.chunk_rows = (int64_t)3 * below(dealer, 3);
    config.layout.chunk_logits = 4 * config.loss.chunk_rows;
    config.layout.bucket_bytes =
        (int64_t)256 * below(dealer, 8); /* so that small models have several buckets */

    bool has_batch_norm = false; /* which refuses micro_batch_size */
    for (int i = 0; i < dealer->settings.count; i++)
        has_batch_norm |= strstr(dealer->settings.items[i], "batchnorm") != NULL;
    if (!has_batch_norm && config.layout.micro_batches == 0 && config.layout.loss == PT_PARALLEL_LOSS)
        config.layout.micro_batch_size = (int64_t)2 * below(dealer, 4);

    if (dealer->has_pieces) {
        PT_TRY(try_pieces(world, dealer, config));
        pt_config_destroy(&config);
        return PT_OK;
    }
    run found = {0}, expected = {0};
    pt_world alone = pt_world_alone(world);
    PT_TRY(train(&found, world, &config));
    PT_TRY(compare_with_plan(&found.session));
    PT_TRY(check_micro_batch_size(&found.session.plan.layout, config.layout.micro_batch_size));
    if (pt_graph_takes_sums(&found.session.job.graph)) /* the one key that batch norm's result depends on */
        plain.layout.micro_batches = config.layout.micro_batches;
    PT_TRY(train(&expected, &alone, &plain));
    for (int i = 0; i < MOST_FIGURES; i++)
        if (!is_close(found.figures[i], expected.figures[i], 1))
            return PT_FAIL("figure %d is %.9g, not %.9g", i, found.figures[i], expected.figures[i]);
    PT_TRY(compare_state(&found.session, &expected.session));
    PT_TRY(pass_state(&expected.session, &found.session, world->rank == 0));
    PT_TRY(compare_copies(&found.session));
    PT_TRY(check_replicas(&found.session));
    pt_session_close(&found.session);
    pt_session_close(&expected.session);
    int precision = PT_PRECISION_BF16 + below(dealer, 6);
    if (precision < PT_PRECISION_COUNT)
        PT_TRY(try_half_precision(world, config, (pt_precision)precision));
    pt_config_destroy(&config);
    return PT_OK;
}

int main(int count, char **arguments) {
    long cases = count > 1 ? strtol(arguments[1], NULL, 10) : 40,
         first = count > 2 ? strtol(arguments[2], NULL, 10) : 1;
    pt_world world;
    require_tested_device();
    assert_ok(pt_world_open(&world));
    scratch_folder =
        pt_phrase_of("%s/ptrain-XXXXXX",
                     access("/dev/shm", W_OK) == 0 ? "/dev/shm" : P_tmpdir); /* where syncing is free */
    assert_non_null(mkdtemp(scratch_folder.text));
    for (long seed = first; seed < first + cases; seed++) {
        dealer dealer = {.random = (uint64_t)(seed * 64 + world.size) << 32,
                         .workers = world.size,
                         .has_pieces = count > 3 || seed % 3 == 0};
        if (try_case(&world, &dealer) != PT_OK) {
            printf("seed %ld, worker %d of %d: %s\n", seed, world.rank, world.size, pt_error_message());
            for (int i = 0; i < dealer.settings.count; i++)
                printf("'%s' ", dealer.settings.items[i]);
            pt_world_abort(&world, 1);
        }
        pt_words_destroy(&dealer.settings);
    }
    for (int file = 0; file < PT_STATE_FILES; file++)
        unlink(pt_path_in(scratch_folder.text, pt_state_file_names[file]).text);
    rmdir(scratch_folder.text);
    pt_world_close(&world);
    return 0;
}
