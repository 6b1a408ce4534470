#include "parallel/checkpoint/train_state.h"

#include "parallel/checkpoint/weights_file.h"
#include "runtime/io/formats/weights_source.h"

#include <string.h>

const char *const pt_state_file_names[PT_STATE_FILES] = {PT_WEIGHTS_NAME, "optimizer.safetensors"};

/* One tensor of the optimizer's file. */
typedef pt_streamed_tensor moment;

/* Those of a tied weight stand once for each of its users. */
typedef struct {
    moment *items;
    int count;
} moments;

static pt_status list_moments(const pt_executor_spec *spec, moments *list) {
    for (int node = 0; node < spec->graph->node_count; node++)
        for (int i = 0; i < spec->graph->nodes[node].parameter_count; i++)
            for (int which = 0; which < pt_optimizer_moment_count(spec->optimizer) &&
                                !spec->graph->nodes[node].parameters[i].frozen;
                 which++) {
                PT_GROW(list->items, list->count);
                list->items[list->count++] =
                    (moment){node, i, which == 0 ? PT_FIRST_MOMENT : PT_SECOND_MOMENT};
            }
    return PT_OK;
}

static const pt_parameter *parameter_of(const pt_executor_spec *spec, moment moment) {
    return &spec->graph->nodes[moment.node].parameters[moment.parameter];
}

static bool is_borrowed(const pt_executor_spec *spec, moment moment) {
    return moment.parameter == PT_WEIGHT && pt_graph_borrows_weight(spec->graph, moment.node);
}

static pt_phrase name_of(const pt_executor_spec *spec, moment moment) {
    return pt_phrase_of("%s.%s_moment", parameter_of(spec, moment)->name,
                        moment.kind == PT_SECOND_MOMENT ? "second" : "first");
}

/* A convolution's are channels-last, as they are in memory. */
static pt_shape shape_of(const pt_executor_spec *spec, moment moment) {
    pt_shape shape = pt_parameter_whole_shape(parameter_of(spec, moment));
    return shape.rank == 4 ? PT_SHAPE(shape.size[0], shape.size[2], shape.size[3], shape.size[1]) : shape;
}

/* What saving and loading hold for a while. */
typedef struct {
    pt_tensor_stream stream;
    moments moments;
    pt_words names;
    pt_named_array *listed;
    pt_safetensors files[PT_STATE_FILES];
} context;

static pt_status open_context(context *context, pt_executor *executor) {
    PT_TRY(pt_tensor_stream_open(&context->stream, executor));
    PT_TRY(list_moments(&executor->spec, &context->moments));
    PT_NEW(context->listed, context->moments.count);
    for (const moment *next = context->moments.items; next < context->moments.items + context->moments.count;
         next++) {
        if (is_borrowed(&executor->spec, *next))
            continue;
        PT_TRY(pt_words_append(&context->names, name_of(&executor->spec, *next).text));
        int index = context->names.count - 1;
        context->listed[index] = (pt_named_array){
            context->names.items[index], {.type = PT_F32, .shape = shape_of(&executor->spec, *next)}};
    }
    return PT_OK;
}

static void close_context(context *context) {
    for (int file = 0; file < PT_STATE_FILES; file++)
        pt_safetensors_close(&context->files[file]);
    free(context->listed);
    pt_words_destroy(&context->names);
    free(context->moments.items);
    pt_tensor_stream_close(&context->stream);
}

static pt_status save(context *context, pt_executor *executor, const char *folder, pt_digest *digests) {
    pt_tensor_stream *stream = &context->stream;
    PT_TRY(pt_world_agree(executor->world, open_context(context, executor)));
    PT_TRY(pt_weights_write(stream, pt_path_in(folder, pt_state_file_names[PT_WEIGHTS_FILE]).text,
                            &digests[PT_WEIGHTS_FILE]));
    PT_TRY(pt_tensor_stream_begin_file(stream,
                                       pt_path_in(folder, pt_state_file_names[PT_OPTIMIZER_FILE]).text,
                                       context->listed, context->names.count, NULL));
    for (const moment *next = context->moments.items; next < context->moments.items + context->moments.count;
         next++) {
        const pt_parameter *parameter = parameter_of(&executor->spec, *next);
        PT_FOR_EACH_CHUNK (elements, stream,
                           is_borrowed(&executor->spec, *next) ? 0 : pt_parameter_whole_count(parameter)) {
            PT_TRY(pt_tensor_stream_collect(stream, *next, elements));
            pt_tensor_stream_write(stream, parameter->name, elements.count);
        }
    }
    return pt_tensor_stream_end_file(stream, &digests[PT_OPTIMIZER_FILE]);
}

pt_status pt_state_save(pt_executor *executor, const char *folder, pt_digest digests[PT_STATE_FILES]) {
    context context = {0};
    pt_status status = save(&context, executor, folder, digests);
    close_context(&context);
    return status;
}

static pt_status open_files(context *context, const char *folder) {
    for (int file = 0; file < PT_STATE_FILES; file++)
        PT_TRY(
            pt_safetensors_open(&context->files[file], pt_path_in(folder, pt_state_file_names[file]).text));
    PT_TRY_AT(pt_graph_check_file(context->stream.executor->spec.graph, &context->files[PT_WEIGHTS_FILE],
                                  &(pt_skipping){0}),
              "%s", folder);
    for (const pt_named_array *wanted = context->listed; wanted < context->listed + context->names.count;
         wanted++) {
        const pt_array *found = pt_safetensors_find(&context->files[PT_OPTIMIZER_FILE], wanted->name);
        if (!found || !pt_shape_equal(found->shape, wanted->array.shape))
            return PT_REFUSE("%s has no %s of the shape %s", folder, wanted->name,
                             pt_shape_text(wanted->array.shape).text);
    }
    return PT_OK;
}

static pt_status deal_moments(context *context) {
    const pt_tensor_stream *stream = &context->stream;
    pt_executor *executor = stream->executor;
    for (const moment *next = context->moments.items; next < context->moments.items + context->moments.count;
         next++) {
        const pt_array *array =
            pt_safetensors_find(&context->files[PT_OPTIMIZER_FILE], name_of(&executor->spec, *next).text);
        PT_FOR_EACH_CHUNK (elements, stream, pt_parameter_whole_count(parameter_of(&executor->spec, *next))) {
            if (array)
                pt_array_read(array, elements, stream->chunk);
            PT_TRY(pt_tensor_stream_deal(stream, *next, elements, 0));
        }
    }
    pt_tensor *both[] = {&executor->optimizer.first_moments, &executor->optimizer.second_moments};
    for (int i = 0; i < 2 && executor->spec.layout->sharding == PT_SHARD_NONE; i++)
        if (both[i]->data)
            PT_TRY(pt_replicate(executor->spec.communicator, PT_MESH_DATA, both[i]));
    return PT_OK;
}

static pt_status load(context *context, pt_executor *executor, const char *folder, pt_update_state update) {
    pt_world *world = executor->world;
    PT_TRY(pt_world_agree(world, open_context(context, executor)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? open_files(context, folder) : PT_OK));
    PT_TRY(pt_weights_deal(&context->stream, &context->files[PT_WEIGHTS_FILE]));
    PT_TRY(deal_moments(context));
    if (!pt_optimizer_loss_scale(&executor->optimizer))
        update.loss_scale = 0;
    else if (update.loss_scale == 0)
        update.loss_scale = PT_FIRST_LOSS_SCALE;
    memcpy(context->stream.piece, &update, sizeof update);
    PT_FOR_EACH_SLICE (own, executor)
        PT_TRY(pt_tensor_stream_copy(&context->stream, PT_TO_DEVICE, own->optimizer.state.data,
                                     sizeof update / sizeof(float)));
    return PT_OK;
}

pt_status pt_state_load(pt_executor *executor, const char *folder, pt_update_state update) {
    context context = {0};
    pt_status status = load(&context, executor, folder, update);
    close_context(&context);
    pt_allocator_empty_cache(executor->device);
    return status;
}

int64_t pt_state_file_bytes(const pt_executor_spec *spec, int file) {
    int64_t count = 0;
    for (int node = 0; node < spec->graph->node_count; node++)
        for (int i = pt_graph_borrows_weight(spec->graph, node); i < spec->graph->nodes[node].parameter_count;
             i++) {
            const pt_parameter *parameter = &spec->graph->nodes[node].parameters[i];
            int copies = file == PT_WEIGHTS_FILE ? !parameter->is_of_base
                         : parameter->frozen     ? 0
                                                 : pt_optimizer_moment_count(spec->optimizer);
            count += copies * pt_parameter_whole_count(parameter);
        }
    return count * (int64_t)sizeof(float);
}
