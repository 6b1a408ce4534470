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
            for (pt_state_kind kind = PT_FIRST_MOMENT; kind < PT_STATE_KINDS; kind++)
                if (pt_optimizer_keeps(spec->optimizer, &spec->graph->nodes[node].parameters[i], kind)) {
                    PT_GROW(list->items, list->count);
                    list->items[list->count++] = (moment){node, i, kind};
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
    static const char *const suffixes[] = {[PT_FIRST_MOMENT] = "first_moment",
                                           [PT_SECOND_MOMENT] = "second_moment",
                                           [PT_AVERAGE_VALUES] = "average"};
    return pt_phrase_of("%s.%s", parameter_of(spec, moment)->name, suffixes[moment.kind]);
}

/* A convolution's are channels-last, as they are in memory. */
static pt_shape shape_of(const pt_executor_spec *spec, moment moment) {
    pt_shape shape = pt_parameter_whole_shape(parameter_of(spec, moment));
    return shape.rank == 4 ? PT_SHAPE(shape.size[0], shape.size[2], shape.size[3], shape.size[1]) : shape;
}

static pt_status add_tensor(pt_state_tensors *tensors, pt_streamed_tensor tensor, const char *name,
                            pt_shape shape) {
    int index = tensors->names.count;
    PT_GROW(tensors->items, index);
    PT_GROW(tensors->headers, index);
    PT_TRY(pt_words_append(&tensors->names, name));
    tensors->items[index] = tensor;
    tensors->headers[index] = (pt_named_array){tensors->names.items[index], {.type = PT_F32, .shape = shape}};
    return PT_OK;
}

pt_status pt_state_tensors_list(const pt_executor_spec *spec, int file, pt_state_tensors *tensors) {
    pt_saved_tensors weights = {0};
    moments moments = {0};
    pt_status status =
        file == PT_WEIGHTS_FILE ? pt_saved_tensors_list(spec->graph, &weights) : list_moments(spec, &moments);
    for (int i = 0; i < weights.names.count && status == PT_OK; i++)
        status = add_tensor(tensors, (pt_streamed_tensor){weights.items[i].node, weights.items[i].index},
                            weights.names.items[i], weights.headers[i].array.shape);
    for (int i = 0; i < moments.count && status == PT_OK; i++)
        if (!is_borrowed(spec, moments.items[i]))
            status = add_tensor(tensors, moments.items[i], name_of(spec, moments.items[i]).text,
                                shape_of(spec, moments.items[i]));
    pt_saved_tensors_destroy(&weights);
    free(moments.items);
    return status;
}

void pt_state_tensors_destroy(pt_state_tensors *tensors) {
    free(tensors->items);
    free(tensors->headers);
    pt_words_destroy(&tensors->names);
    *tensors = (pt_state_tensors){0};
}

/* What saving and loading hold for a while. */
typedef struct {
    pt_tensor_stream stream;
    moments moments;
    pt_state_tensors listed; /* of the optimizer's file */
    pt_safetensors files[PT_STATE_FILES];
    bool lacks_average; /* which then starts from the weights */
} context;

static pt_status open_context(context *context, pt_executor *executor) {
    PT_TRY(pt_tensor_stream_open(&context->stream, executor));
    PT_TRY(list_moments(&executor->spec, &context->moments));
    return pt_state_tensors_list(&executor->spec, PT_OPTIMIZER_FILE, &context->listed);
}

static void close_context(context *context) {
    for (int file = 0; file < PT_STATE_FILES; file++)
        pt_safetensors_close(&context->files[file]);
    pt_state_tensors_destroy(&context->listed);
    free(context->moments.items);
    pt_tensor_stream_close(&context->stream);
}

static pt_status save(context *context, pt_executor *executor, const char *folder, pt_digest *digests) {
    pt_tensor_stream *stream = &context->stream;
    const pt_state_tensors *listed = &context->listed;
    PT_TRY(pt_world_agree(executor->world, open_context(context, executor)));
    PT_TRY(pt_weights_write(stream, PT_WEIGHT_VALUES,
                            pt_path_in(folder, pt_state_file_names[PT_WEIGHTS_FILE]).text,
                            &digests[PT_WEIGHTS_FILE]));
    PT_TRY(pt_tensor_stream_begin_file(stream,
                                       pt_path_in(folder, pt_state_file_names[PT_OPTIMIZER_FILE]).text,
                                       listed->headers, listed->names.count, NULL));
    for (int i = 0; i < listed->names.count; i++) {
        const pt_parameter *parameter = parameter_of(&executor->spec, listed->items[i]);
        PT_FOR_EACH_CHUNK (elements, stream, pt_parameter_whole_count(parameter)) {
            PT_TRY(pt_tensor_stream_collect(stream, listed->items[i], elements));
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
    for (int i = 0; i < context->listed.names.count; i++) {
        const pt_named_array *wanted = &context->listed.headers[i];
        const pt_array *found = pt_safetensors_find(&context->files[PT_OPTIMIZER_FILE], wanted->name);
        if (!found && context->listed.items[i].kind == PT_AVERAGE_VALUES)
            context->lacks_average = true;
        else if (!found || !pt_shape_equal(found->shape, wanted->array.shape))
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
        if (next->kind == PT_AVERAGE_VALUES && context->lacks_average)
            continue;
        const pt_array *array =
            pt_safetensors_find(&context->files[PT_OPTIMIZER_FILE], name_of(&executor->spec, *next).text);
        PT_FOR_EACH_CHUNK (elements, stream, pt_parameter_whole_count(parameter_of(&executor->spec, *next))) {
            if (array)
                pt_array_read(array, elements, stream->chunk);
            PT_TRY(pt_tensor_stream_deal(stream, *next, elements, 0));
        }
    }
    pt_optimizer *optimizer = &executor->optimizer;
    pt_tensor *all[] = {&optimizer->first_moments, &optimizer->second_moments, &optimizer->average};
    for (int i = 0; i < PT_LENGTH(all) && executor->spec.layout->sharding == PT_SHARD_NONE; i++)
        if (all[i]->data)
            PT_TRY(pt_replicate(executor->spec.communicator, PT_MESH_DATA, all[i]));
    return PT_OK;
}

static pt_status load(context *context, pt_executor *executor, const char *folder, pt_update_state update) {
    pt_world *world = executor->world;
    PT_TRY(pt_world_agree(world, open_context(context, executor)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? open_files(context, folder) : PT_OK));
    PT_TRY(pt_weights_deal(&context->stream, &context->files[PT_WEIGHTS_FILE]));
    PT_TRY(pt_world_broadcast(world, &context->lacks_average, sizeof context->lacks_average, 0));
    PT_FOR_EACH_SLICE (own, executor)
        PT_TRY(pt_optimizer_average(&own->optimizer, (pt_range){0, own->stage.flat.trained_count}, true));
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
            int copies = file == PT_WEIGHTS_FILE && !parameter->is_of_base;
            for (pt_state_kind kind = PT_FIRST_MOMENT; kind < PT_STATE_KINDS && file != PT_WEIGHTS_FILE;
                 kind++)
                copies += pt_optimizer_keeps(spec->optimizer, parameter, kind);
            count += copies * pt_parameter_whole_count(parameter);
        }
    return count * (int64_t)sizeof(float);
}
