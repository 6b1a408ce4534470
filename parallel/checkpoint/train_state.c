#include "parallel/checkpoint/train_state.h"

#include "parallel/checkpoint/weights_file.h"

#include <string.h>

const char *const pt_state_file_names[PT_STATE_FILES] = {"model.safetensors", "optimizer.safetensors"};

/* One tensor of the optimizer's file. */
typedef struct {
    int node, parameter;
    bool is_second;
} moment;

/* Those of a tied weight stand once for each of its users. */
typedef struct {
    moment *items;
    int count;
} moments;

static pt_status list_moments(const pt_job *job, moments *list) {
    for (int node = 0; node < job->graph->node_count; node++)
        for (int i = 0; i < job->graph->nodes[node].parameter_count; i++)
            for (int which = 0; which < pt_optimizer_moment_count(job->optimizer) &&
                                !job->graph->nodes[node].parameters[i].frozen;
                 which++) {
                PT_GROW(list->items, list->count);
                list->items[list->count++] = (moment){node, i, which};
            }
    return PT_OK;
}

static const pt_parameter *parameter_of(const pt_job *job, moment moment) {
    return &job->graph->nodes[moment.node].parameters[moment.parameter];
}

static bool is_borrowed(const pt_job *job, moment moment) {
    return moment.parameter == PT_WEIGHT && pt_graph_borrows_weight(job->graph, moment.node);
}

static pt_phrase name_of(const pt_job *job, moment moment) {
    return pt_phrase_of("%s.%s_moment", parameter_of(job, moment)->name,
                        moment.is_second ? "second" : "first");
}

/* A convolution's are channels-last, as they are in memory. */
static pt_shape shape_of(const pt_job *job, moment moment) {
    pt_shape shape = parameter_of(job, moment)->shape;
    return shape.rank == 4 ? PT_SHAPE(shape.size[0], shape.size[2], shape.size[3], shape.size[1]) : shape;
}

/* Elements of a moment that lie together on one worker, and fit the chunk. */
typedef struct {
    pt_range elements;
    int owner;
    float *values; /* on the owner */
} piece;

static piece piece_from(const pt_courier *courier, moment moment, int64_t first) {
    const pt_executor *executor = courier->executor;
    const pt_layout *layout = executor->job.layout;
    int stage = pt_layout_stage_of(layout, moment.node);
    const pt_packing *packing = &executor->job.programs->training.stages[stage].packing;
    const pt_node_place *place = &packing->places[moment.node];
    int bucket = pt_node_place_bucket(place, moment.parameter);
    int64_t shard = pt_packing_shard(packing, bucket).count,
            within = place->offsets[moment.parameter] + first - packing->buckets[bucket].elements.first;
    piece piece = {
        pt_courier_next(courier, first, pt_shape_count(parameter_of(&executor->job, moment)->shape))};
    if (piece.elements.count == 0)
        return piece;
    piece.elements.count = pt_min(piece.elements.count, shard - within % shard);
    piece.owner = pt_grid_rank(layout->grid, stage, (int)(within / shard));
    const pt_tensor *flat =
        moment.is_second ? &executor->optimizer.second_moments : &executor->optimizer.first_moments;
    if (piece.owner == executor->world->rank)
        piece.values = (float *)flat->data + pt_packing_shard_offset(packing, bucket) + within % shard;
    return piece;
}

static piece piece_after(const pt_courier *courier, moment moment, piece before) {
    return piece_from(courier, moment, before.elements.first + before.elements.count);
}

/* What saving and loading hold for a while. */
typedef struct {
    pt_courier courier;
    moments moments;
    pt_words names;
    pt_named_array *listed;
    pt_safetensors files[PT_STATE_FILES];
} errand;

static pt_status open_errand(errand *errand, pt_executor *executor) {
    PT_TRY(pt_courier_open(&errand->courier, executor));
    PT_TRY(list_moments(&executor->job, &errand->moments));
    PT_NEW(errand->listed, errand->moments.count);
    for (const moment *next = errand->moments.items; next < errand->moments.items + errand->moments.count;
         next++) {
        if (is_borrowed(&executor->job, *next))
            continue;
        pt_phrase name = name_of(&executor->job, *next);
        PT_TRY(pt_words_add(&errand->names, name.text, strlen(name.text)));
        int index = errand->names.count - 1;
        errand->listed[index] = (pt_named_array){errand->names.items[index],
                                                 {.type = PT_F32, .shape = shape_of(&executor->job, *next)}};
    }
    return PT_OK;
}

static void close_errand(errand *errand) {
    for (int file = 0; file < PT_STATE_FILES; file++)
        pt_safetensors_close(&errand->files[file]);
    free(errand->listed);
    pt_words_destroy(&errand->names);
    free(errand->moments.items);
    pt_courier_close(&errand->courier);
}

static pt_status save(errand *errand, pt_executor *executor, const char *folder, pt_digest *digests) {
    pt_courier *courier = &errand->courier;
    PT_TRY(pt_world_agree(executor->world, open_errand(errand, executor)));
    PT_TRY(pt_weights_write(courier, pt_path_in(folder, pt_state_file_names[PT_WEIGHTS_FILE]).text,
                            &digests[PT_WEIGHTS_FILE]));
    PT_TRY(pt_courier_begin_file(courier, pt_path_in(folder, pt_state_file_names[PT_OPTIMIZER_FILE]).text,
                                 errand->listed, errand->names.count, NULL));
    for (const moment *next = errand->moments.items; next < errand->moments.items + errand->moments.count;
         next++)
        for (piece piece = piece_from(courier, *next, 0);
             piece.elements.count > 0 && !is_borrowed(&executor->job, *next);
             piece = piece_after(courier, *next, piece)) {
            if (piece.values)
                PT_TRY(pt_courier_copy(courier, PT_TO_HOST, piece.values, piece.elements.count));
            PT_TRY(pt_courier_write(courier, piece.owner, parameter_of(&executor->job, *next)->name,
                                    piece.elements.count));
        }
    return pt_courier_end_file(courier, &digests[PT_OPTIMIZER_FILE]);
}

pt_status pt_state_save(pt_executor *executor, const char *folder, pt_digest digests[PT_STATE_FILES]) {
    errand errand = {0};
    pt_status status = save(&errand, executor, folder, digests);
    close_errand(&errand);
    return status;
}

static pt_status open_files(errand *errand, const char *folder) {
    for (int file = 0; file < PT_STATE_FILES; file++)
        PT_TRY(pt_safetensors_open(&errand->files[file], pt_path_in(folder, pt_state_file_names[file]).text));
    PT_TRY_AT(pt_graph_check_file(errand->courier.executor->job.graph, &errand->files[PT_WEIGHTS_FILE],
                                  &(pt_skipping){0}),
              "%s", folder);
    for (const pt_named_array *wanted = errand->listed; wanted < errand->listed + errand->names.count;
         wanted++) {
        const pt_array *found = pt_safetensors_find(&errand->files[PT_OPTIMIZER_FILE], wanted->name);
        if (!found || !pt_shape_equal(found->shape, wanted->array.shape))
            return PT_REFUSE("%s has no %s of the shape %s", folder, wanted->name,
                             pt_shape_text(wanted->array.shape).text);
    }
    return PT_OK;
}

static pt_status deal_moments(errand *errand) {
    const pt_courier *courier = &errand->courier;
    pt_executor *executor = courier->executor;
    for (const moment *next = errand->moments.items; next < errand->moments.items + errand->moments.count;
         next++) {
        const pt_array *array =
            pt_safetensors_find(&errand->files[PT_OPTIMIZER_FILE], name_of(&executor->job, *next).text);
        for (piece piece = piece_from(courier, *next, 0); piece.elements.count > 0;
             piece = piece_after(courier, *next, piece)) {
            if (array)
                pt_array_read(array, piece.elements, courier->chunk);
            PT_TRY(pt_courier_pass(courier, 0, piece.owner, piece.elements.count));
            if (piece.values)
                PT_TRY(pt_courier_copy(courier, PT_TO_DEVICE, piece.values, piece.elements.count));
        }
    }
    pt_tensor *both[] = {&executor->optimizer.first_moments, &executor->optimizer.second_moments};
    for (int i = 0; i < 2 && executor->job.layout->sharding == PT_SHARD_NONE; i++)
        if (both[i]->data)
            PT_TRY(pt_replicate(executor->job.communicator, both[i]));
    return PT_OK;
}

static pt_status load(errand *errand, pt_executor *executor, const char *folder, pt_update_state update) {
    pt_world *world = executor->world;
    PT_TRY(pt_world_agree(world, open_errand(errand, executor)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? open_files(errand, folder) : PT_OK));
    PT_TRY(pt_weights_deal(&errand->courier, &errand->files[PT_WEIGHTS_FILE]));
    PT_TRY(deal_moments(errand));
    if (!pt_optimizer_loss_scale(&executor->optimizer))
        update.loss_scale = 0;
    else if (update.loss_scale == 0)
        update.loss_scale = PT_FIRST_LOSS_SCALE;
    memcpy(errand->courier.chunk, &update, sizeof update);
    return pt_courier_copy(&errand->courier, PT_TO_DEVICE, executor->optimizer.state.data,
                           sizeof update / sizeof(float));
}

pt_status pt_state_load(pt_executor *executor, const char *folder, pt_update_state update) {
    errand errand = {0};
    pt_status status = load(&errand, executor, folder, update);
    close_errand(&errand);
    pt_allocator_empty_cache(executor->device);
    return status;
}

int64_t pt_state_file_bytes(const pt_job *job, int file) {
    int64_t count = 0;
    for (int node = 0; node < job->graph->node_count; node++)
        for (int i = pt_graph_borrows_weight(job->graph, node); i < job->graph->nodes[node].parameter_count;
             i++) {
            const pt_parameter *parameter = &job->graph->nodes[node].parameters[i];
            int copies = file == PT_WEIGHTS_FILE ? 1
                         : parameter->frozen     ? 0
                                                 : pt_optimizer_moment_count(job->optimizer);
            count += copies * pt_shape_count(parameter->shape);
        }
    return count * (int64_t)sizeof(float);
}
