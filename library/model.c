/* Building a model, and placing its layers on devices. */
#include "library/model.h"

#include "launch/planning/attention_path.h"

#include "launch/job/adapter_config.h"
#include "launch/run/model_source.h"

#include <string.h>

/* The ledgers keep the labels of blocks that have gone since the peak, and of outputs that the program still
 * holds. Some point into a model, so they get names that last. */
static void keep_label(ptrain_context *context, pt_label *label, bool is_live) {
    if (label->parts && is_live)
        return;
    if (label->parts)
        *label = (pt_label){label->kind, "parameters that have gone", label->role, label->lifetime};
    else if (pt_context_keep_name(context, label->name, &label->name) != PT_OK)
        label->name = "tensor";
}

static void keep_labels(ptrain_context *context) {
    for (int index = 0; index < (context->gpus ? ptrain_device_count(context) : 1); index++) {
        const pt_ledger *ledger = &ptrain_device_at(context, index)->own.allocator.ledger;
        for (pt_holding *holding = ledger->live; holding; holding = holding->next)
            keep_label(context, &holding->label, true);
        for (pt_holding *holding = ledger->gone_since_peak; holding; holding = holding->next)
            keep_label(context, &holding->label, false);
    }
}

static void close_arrangement(ptrain_context *context, pt_arrangement *arrangement) {
    for (int i = 0; i < arrangement->part_count; i++) {
        pt_optimizer_close(&arrangement->parts[i].optimizer);
        pt_stage_close(&arrangement->parts[i].stage);
    }
    keep_labels(context);
    free(arrangement->parts);
    free(arrangement->part_of);
    *arrangement = (pt_arrangement){0};
}

static pt_status find_portion(const pt_graph *graph, const pt_arrangement *arrangement,
                              const pt_model_part *part, pt_portion *portion) {
    *portion = (pt_portion){.bucket_bytes = INT64_MAX, .shard_count = 1};
    for (int node = 0; node < graph->node_count; node++) {
        int tie = graph->nodes[node].tie;
        if (arrangement->part_of[node] != part)
            continue;
        if (tie >= 0 && arrangement->part_of[tie] != part)
            return PT_REFUSE("layer %s would be on %s, and %s, whose weight it shares, on %s",
                             graph->nodes[node].name, part->device->name, graph->nodes[tie].name,
                             arrangement->part_of[tie]->device->name);
        bool begins_chunk = node == 0 || arrangement->part_of[node - 1] != part;
        if (begins_chunk && portion->chunk_count == PT_MAX_CHUNKS)
            return PT_REFUSE("a device holds at most %d separate runs of layers", PT_MAX_CHUNKS);
        if (begins_chunk)
            portion->chunks[portion->chunk_count++] = (pt_range){node, 0};
        portion->chunks[portion->chunk_count - 1].count++;
    }
    return PT_OK;
}

static pt_status open_part(const ptrain_model *model, const pt_arrangement *arrangement,
                           pt_model_part *part) {
    const pt_graph *graph = &model->graph;
    pt_device *device = part->device->open;
    if (graph->type == PT_BF16 && !device->backend->is_cpu && !device->multiplies_natively[PT_PRECISION_BF16])
        return PT_REFUSE("train.precision is bf16, which %s, the %s, doesn't have; set it to fp16",
                         device->name, device->model);
    pt_portion portion;
    PT_TRY(find_portion(graph, arrangement, part, &portion));
    PT_TRY(pt_stage_open(&part->stage, device, graph, &portion, (uint64_t)model->snapshot.config.train.seed));
    PT_TRY(pt_stage_draw_weights(&part->stage));
    /* The gradients start as zeros, and every backward adds to them. */
    memset(part->stage.is_written, true, (size_t)graph->node_count * sizeof *part->stage.is_written);
    return PT_OK;
}

static pt_model_part *part_on(pt_arrangement *arrangement, ptrain_device *device) {
    pt_model_part *part = arrangement->parts;
    while (part < arrangement->parts + arrangement->part_count && part->device != device)
        part++;
    if (part == arrangement->parts + arrangement->part_count)
        arrangement->part_count++;
    part->device = device;
    return part;
}

/* Attention is fused if every GPU that has some of the model can do that. Without a GPU, the CPU decides. */
static pt_status choose_attention(ptrain_model *model, const pt_arrangement *arrangement) {
    ptrain_context *context = model->context;
    pt_graph graph = model->graph;
    pt_world alone = pt_world_alone(&context->world);
    bool has_gpu = false;
    for (int i = 0; i < arrangement->part_count; i++)
        has_gpu |= !arrangement->parts[i].device->open->backend->is_cpu;
    graph.fuses_attention = true;
    for (int i = 0; i < arrangement->part_count && graph.fuses_attention; i++) {
        pt_device *device = arrangement->parts[i].device->open;
        if (!has_gpu || !device->backend->is_cpu)
            PT_TRY(pt_attention_path_choose(&graph, &alone, device, model->snapshot.config.device.attention,
                                            &context->listener));
    }
    model->graph.fuses_attention = graph.fuses_attention;
    return PT_OK;
}

/* As the model's present one, but with some nodes on `device`. Its weights are the initial ones. */
static pt_status arrange(const ptrain_model *model, pt_range nodes, ptrain_device *device,
                         pt_arrangement *arrangement) {
    const pt_arrangement *present = &model->arrangement;
    *arrangement = (pt_arrangement){0};
    PT_NEW(arrangement->parts, present->part_count + 1);
    PT_NEW(arrangement->part_of, model->graph.node_count); /* NOLINT(bugprone-sizeof-expression): pointers */
    for (int node = 0; node < model->graph.node_count; node++) {
        bool moves = node >= nodes.first && node < nodes.first + nodes.count;
        arrangement->part_of[node] = part_on(arrangement, moves ? device : present->part_of[node]->device);
    }
    for (int i = 0; i < arrangement->part_count; i++)
        PT_TRY(open_part(model, arrangement, &arrangement->parts[i]));
    return PT_OK;
}

pt_tensor pt_model_array_of(const pt_model_part *part, const pt_model_entry *entry, pt_model_array array) {
    const pt_stage *stage = &part->stage;
    const pt_optimizer *optimizer = &part->optimizer;
    int64_t count = pt_shape_count(entry->parameter->shape);
    if (array == PT_VALUES)
        return pt_elements_at(pt_stage_weight(stage, entry->node, entry->index), PT_F32, count);
    if (array == PT_GRADIENT)
        return entry->parameter->frozen
                   ? (pt_tensor){0}
                   : pt_elements_at(pt_stage_gradient(stage, entry->node, entry->index), PT_F32, count);
    pt_state_kind kind = array == PT_FIRST_MOMENTS ? PT_FIRST_MOMENT : PT_SECOND_MOMENT;
    if (!optimizer->state.data || !pt_optimizer_keeps(optimizer->options, entry->parameter, kind))
        return (pt_tensor){0};
    return pt_elements_at(pt_optimizer_find(optimizer, entry->node, entry->index, kind,
                                            stage->flat.places[entry->node].offsets[entry->index],
                                            &(bool){false}),
                          PT_F32, count);
}

/* The program gives the gradients, so there is no loss scale, even in fp16. */
pt_status pt_model_open_optimizers(const ptrain_model *model, const pt_arrangement *arrangement) {
    if (model->snapshot.config.optimizer.ema_decay > 0)
        return PT_REFUSE(
            "train.ema_decay is for a run, which scores and saves the average; a model by itself keeps none");
    for (pt_model_part *part = arrangement->parts; part < arrangement->parts + arrangement->part_count;
         part++) {
        pt_optimizer *optimizer = &part->optimizer;
        pt_device *device = part->stage.device;
        if (optimizer->state.data)
            continue;
        pt_status status = pt_optimizer_open(optimizer, &part->stage, &model->snapshot.config.optimizer);
        if (status == PT_OK)
            status = device->backend->zero(device, optimizer->state.data, pt_tensor_bytes(&optimizer->state));
        if (status != PT_OK)
            pt_optimizer_close(optimizer);
        PT_TRY(status);
    }
    return PT_OK;
}

static pt_status carry(ptrain_device *source, pt_tensor from, ptrain_device *target, pt_tensor to) {
    if (!from.data || !to.data)
        return PT_OK;
    if (source == target)
        return source->open->backend->copy(source->open, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, to.data,
                                           from.data, pt_tensor_bytes(&from));
    pt_view view;
    pt_status status = pt_view_open(&view, &source->copier, source->open, from, from.type, PT_VIEW_CONTENT);
    if (status == PT_OK)
        status = pt_copy_to_device(&target->copier, target->open, from.type, view.data, &to);
    pt_view_close(&view);
    return status;
}

static pt_status carry_state(const ptrain_model *model, const pt_arrangement *arrangement) {
    const pt_model_part *first = model->arrangement.parts;
    if (first->optimizer.state.data)
        PT_TRY(pt_model_open_optimizers(model, arrangement));
    for (const pt_model_part *to = arrangement->parts; to < arrangement->parts + arrangement->part_count;
         to++)
        PT_TRY(carry(first->device, first->optimizer.state, to->device, to->optimizer.state));
    for (const pt_model_entry *entry = model->entries; entry < model->entries + model->entry_count; entry++) {
        const pt_model_part *from = model->arrangement.part_of[entry->node],
                            *to = arrangement->part_of[entry->node];
        for (pt_model_array array = 0; array < PT_MODEL_ARRAYS; array++)
            PT_TRY(carry(from->device, pt_model_array_of(from, entry, array), to->device,
                         pt_model_array_of(to, entry, array)));
    }
    return PT_OK;
}

/* The old arrangement goes only once the new one is whole, so a failure leaves the model as it was. */
static pt_status move_nodes(ptrain_model *model, pt_range nodes, ptrain_device *device) {
    PT_TRY(pt_handle_use_device(device, model->context));
    bool is_there = true;
    for (int64_t node = nodes.first; node < nodes.first + nodes.count; node++)
        is_there &= model->arrangement.part_of[node]->device == device;
    if (is_there)
        return PT_OK;
    pt_arrangement fresh = {0};
    pt_status status = arrange(model, nodes, device, &fresh);
    if (status == PT_OK)
        status = carry_state(model, &fresh);
    if (status == PT_OK)
        status = choose_attention(model, &fresh);
    close_arrangement(model->context, status == PT_OK ? &model->arrangement : &fresh);
    PT_TRY(status);
    model->arrangement = fresh;
    return pt_model_refresh(model);
}

pt_status pt_model_refresh(ptrain_model *model) {
    pt_pass_close(&model->kept);
    for (int i = 0; i < model->arrangement.part_count; i++) {
        const pt_stage *stage = &model->arrangement.parts[i].stage;
        for (int bucket = 0; bucket < stage->flat.bucket_count; bucket++)
            PT_TRY(pt_stage_cast_weights(stage, bucket));
    }
    return PT_OK;
}

ptrain_status ptrain_model_move(ptrain_model *model, ptrain_device *device) {
    PT_NEED(model, device);
    return move_nodes(model, (pt_range){0, model->graph.node_count}, device);
}

static pt_status find_layer(const pt_graph *graph, const char *name, int *node) {
    *node = pt_graph_find(graph, name);
    return *node >= 0 ? PT_OK
                      : PT_REFUSE("no layer is named '%s'%s", name, pt_graph_suggest(graph, name).text);
}

ptrain_status ptrain_model_place(ptrain_model *model, const char *first, const char *last,
                                 ptrain_device *device) {
    PT_NEED(model, first, last, device);
    int start, end;
    PT_TRY(find_layer(&model->graph, first, &start));
    PT_TRY(find_layer(&model->graph, last, &end));
    if (end < start)
        return PT_REFUSE("layer %s comes after %s", first, last);
    return move_nodes(model, (pt_range){start, pt_graph_layer_end(&model->graph, end) - start}, device);
}

ptrain_device *ptrain_model_device(const ptrain_model *model, const char *layer) {
    int node = !model ? -1 : layer ? pt_graph_find(&model->graph, layer) : 0;
    return node >= 0 ? model->arrangement.part_of[node]->device : NULL;
}

/* As far as it is known without reading any data. */
static pt_status shape_in_config(const pt_config *config, pt_shape *shape) {
    const pt_data_options *data = &config->data;
    const pt_preset_options *preset = &config->model.preset;
    int64_t context = data->context > 0 ? data->context : preset->type ? preset->context : 0;
    *shape = data->shape.rank > 0                                   ? data->shape
             : data->supplier                                       ? data->supplier->shape
             : pt_model_reads_tokens(&config->model) && context > 0 ? PT_SHAPE(context)
                                                                    : pt_data_source_shape(data->source);
    return shape->rank > 0 ? PT_OK
                           : PT_REFUSE("the config doesn't say what shape a sample has: pass one, or set "
                                       "data.shape");
}

static pt_status list_entries(ptrain_model *model) {
    const pt_graph *graph = &model->graph;
    PT_NEW(model->entries, graph->node_count * PT_MAX_LAYER_PARAMETERS);
    for (int node = 0; node < graph->node_count; node++)
        for (int i = pt_graph_borrows_weight(graph, node); i < graph->nodes[node].parameter_count; i++)
            model->entries[model->entry_count++] =
                (pt_model_entry){&graph->nodes[node].parameters[i], node, i};
    return PT_OK;
}

/* So that the adapters' file, once saved, names their base and scale. */
static pt_status note_adapters(ptrain_model *model) {
    json_t *metadata = model->metadata ? json_loads(model->metadata, 0, NULL) : json_object();
    json_object_set_new(metadata, "adapter",
                        pt_adapter_config_describe(&model->snapshot.config, &model->graph));
    free(model->metadata);
    model->metadata = json_dumps(metadata, JSON_COMPACT | JSON_REAL_PRECISION(17));
    json_decref(metadata);
    return model->metadata ? PT_OK : PT_FAIL("out of host memory");
}

static pt_status open_model(ptrain_model *model, const ptrain_config *given, int rank, const int64_t *sizes) {
    ptrain_context *context = model->context;
    PT_TRY(pt_config_snapshot_open(&model->snapshot, given));
    pt_config *config = &model->snapshot.config;
    pt_world alone = pt_world_alone(&context->world);
    PT_TRY(pt_model_source_settle(config, &alone, PT_TO_LOAD, &context->listener));
    pt_preset_options *preset = &config->model.preset;
    if (preset->classes == 0)
        preset->classes = config->data.classes;
    if (preset->type && preset->classes == 0 && preset->type->classifier)
        return PT_REFUSE("there are no data to say how many classes there are: set model.classes");
    if (config->model.lora.quantisation != PT_UNQUANTISED)
        return PT_REFUSE("lora.quantize is for runs, and a model that is driven by hand keeps fp32 weights; "
                         "open a ptrain_run, or export the adapters");
    pt_shape shape;
    PT_TRY(rank == 0 ? shape_in_config(config, &shape) : pt_handle_sample_shape(rank, sizes, &shape));
    PT_TRY(pt_graph_build(&model->graph, &config->model, shape));
    PT_TRY(list_entries(model));
    PT_TRY(pt_handle_use_device(context->default_device, context));
    PT_TRY(
        arrange(model, (pt_range){0, model->graph.node_count}, context->default_device, &model->arrangement));
    PT_TRY(choose_attention(model, &model->arrangement));
    const pt_train_options *train = &config->train;
    pt_skipping skipping = {train->init_skip, train->init_skip, config->origin.adapter != NULL};
    if (config->origin.adapter && train->base)
        PT_TRY_AT(pt_model_load(model, train->base, &skipping), "the adapter's base");
    if (train->init)
        PT_TRY_AT(pt_model_load(model, train->init, &skipping), "train.init");
    return model->graph.has_adapters ? note_adapters(model) : PT_OK;
}

ptrain_status ptrain_model_open(ptrain_context *context, const ptrain_config *config, int rank,
                                const int64_t *sizes, ptrain_model **model) {
    PT_NEED_OUTPUT(model);
    PT_NEED(context, config);
    ptrain_model *opened;
    PT_NEW(opened, 1);
    opened->context = pt_context_hold(context);
    return PT_HAND_OUT(open_model(opened, config, rank, sizes), opened, model, ptrain_model_free);
}

void ptrain_model_free(ptrain_model *model) {
    if (!model)
        return;
    pt_pass_close(&model->kept);
    close_arrangement(model->context, &model->arrangement);
    pt_graph_destroy(&model->graph);
    pt_config_snapshot_close(&model->snapshot);
    ptrain_close(model->context);
    free(model->entries);
    free(model->metadata);
    free(model);
}
