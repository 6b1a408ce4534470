#include "models/optim/optimizer.h"

int pt_optimizer_moment_count(const pt_optimizer_options *options) {
    return options->rule == PT_MUON ? 1 : options->rule != PT_SGD ? 2 : options->momentum > 0;
}

bool pt_optimizer_keeps(const pt_optimizer_options *options, const pt_parameter *parameter,
                        pt_state_kind kind) {
    if (parameter->frozen)
        return false;
    return kind == PT_AVERAGE_VALUES  ? options->ema_decay > 0
           : kind == PT_SECOND_MOMENT ? options->rule != PT_SGD && !parameter->is_orthogonalised
                                      : pt_optimizer_moment_count(options) > 0;
}

static pt_weight_array masters_of(const pt_stage *stage) {
    return stage->flat.portion.offloads ? PT_HOST_FLOATS : PT_FLOATS;
}

static pt_device *device_of_masters(const pt_stage *stage) {
    return stage->flat.portion.offloads ? stage->flat.portion.host : stage->device;
}

static pt_range all_buckets(const pt_optimizer *optimizer) {
    return (pt_range){0, optimizer->stage->flat.trained_count};
}

pt_range pt_optimizer_updated_tables(const pt_optimizer *optimizer) {
    return optimizer->stage->graph->orthogonalises ? (pt_range){PT_TABLE_OTHERS, 2}
                                                   : (pt_range){PT_TABLE_ALL, 1};
}

static pt_status open_tables(pt_optimizer *optimizer) {
    static const pt_parameter_choice choices[] = {PT_ALL_PARAMETERS, PT_OTHER_PARAMETERS, PT_MUON_MATRICES,
                                                  PT_MUON_MATRICES};
    const pt_stage *stage = optimizer->stage;
    for (int i = 0; i < (stage->graph->orthogonalises ? PT_UPDATE_TABLES : 1); i++)
        PT_TRY(pt_update_table_open(&optimizer->tables[i], stage, choices[i],
                                    i == PT_TABLE_DIRECTIONS ? PT_WEIGHT_ARRAYS : masters_of(stage),
                                    optimizer->options->weight_decay));
    return PT_OK;
}

/* Zeros for each element of a table. */
static pt_status take_state(pt_optimizer *optimizer, int table, const char *role, pt_tensor *state) {
    const pt_stage *stage = optimizer->stage;
    int64_t count = pt_update_table_rows(&optimizer->tables[table], all_buckets(optimizer)).elements.count;
    pt_label label = {PT_FOR_OPTIMIZER, "this shard's", role, PT_LASTING,
                      stage->flat.portion.shard_count > 1 || table != PT_TABLE_ALL ? NULL : &stage->trained};
    return count > 0 ? pt_tensor_zeros(table == PT_TABLE_MATRICES ? stage->device : device_of_masters(stage),
                                       PT_F32, PT_SHAPE(count), label, state)
                     : PT_OK;
}

static pt_status take_states(pt_optimizer *optimizer) {
    const pt_optimizer_options *options = optimizer->options;
    int table = (int)pt_optimizer_updated_tables(optimizer).first;
    if (pt_optimizer_moment_count(options) > 0)
        PT_TRY(take_state(optimizer, table, options->rule == PT_SGD ? "momentum" : "first moment",
                          &optimizer->first_moments));
    if (options->rule != PT_SGD)
        PT_TRY(take_state(optimizer, table, "second moment", &optimizer->second_moments));
    PT_TRY(take_state(optimizer, PT_TABLE_MATRICES, "momentum", &optimizer->momentum));
    return options->ema_decay > 0 ? take_state(optimizer, PT_TABLE_ALL, "average", &optimizer->average)
                                  : PT_OK;
}

pt_status pt_optimizer_open(pt_optimizer *optimizer, const pt_stage *stage,
                            const pt_optimizer_options *options) {
    *optimizer = (pt_optimizer){.stage = stage, .options = options};
    if (options->rule == PT_SGD && options->nesterov && options->momentum == 0)
        return PT_REFUSE("train.nesterov needs a train.momentum above 0");
    if (options->rule == PT_MUON && options->momentum >= 1)
        return PT_REFUSE("under Muon, train.momentum must be below 1");
    PT_TRY(open_tables(optimizer));
    PT_TRY_AT(take_states(optimizer), "optimizer state");
    PT_TRY(pt_tensor_zeros(stage->device, PT_U8, PT_SHAPE(sizeof(pt_update_state)),
                           (pt_label){PT_FOR_OPTIMIZER, "step count and scales", .lifetime = PT_LASTING},
                           &optimizer->state));

    float *loss_scale = pt_optimizer_loss_scale(optimizer);
    return loss_scale ? stage->device->kernels->fill(
                            stage->device, &(pt_fill){PT_CONSTANT, PT_FIRST_LOSS_SCALE}, 1, loss_scale)
                      : PT_OK;
}

float *pt_optimizer_loss_scale(const pt_optimizer *optimizer) {
    return optimizer->stage->graph->type == PT_F16 ? &((pt_update_state *)optimizer->state.data)->loss_scale
                                                   : NULL;
}

void pt_optimizer_close(pt_optimizer *optimizer) {
    pt_tensor_release(&optimizer->first_moments);
    pt_tensor_release(&optimizer->second_moments);
    pt_tensor_release(&optimizer->state);

    pt_tensor_release(&optimizer->average);
    pt_tensor_release(&optimizer->momentum);
    for (int i = 0; i < PT_UPDATE_TABLES && optimizer->stage; i++)
        pt_update_table_close(&optimizer->tables[i], optimizer->stage->device);
}

float *pt_optimizer_find(const pt_optimizer *optimizer, int node, int parameter, pt_state_kind kind,
                         int64_t element, bool *is_offloaded) {
    const pt_stage *stage = optimizer->stage;
    const pt_parameter *own = &stage->graph->nodes[node].parameters[parameter];
    int bucket = stage->flat.places[node].buckets[parameter];
    if (kind == PT_WEIGHT_VALUES || own->frozen) {
        *is_offloaded = stage->flat.buckets[bucket].arrays[PT_HOST_FLOATS].count > 0;
        return pt_stage_elements(stage, bucket, *is_offloaded ? PT_HOST_FLOATS : PT_FLOATS,
                                 (pt_range){element, 0})
            .data;
    }
    int64_t table = kind == PT_AVERAGE_VALUES ? PT_TABLE_ALL
                    : own->is_orthogonalised  ? PT_TABLE_MATRICES
                                              : pt_optimizer_updated_tables(optimizer).first;
    const pt_tensor *all = kind == PT_AVERAGE_VALUES ? &optimizer->average
                           : own->is_orthogonalised  ? &optimizer->momentum
                           : kind == PT_FIRST_MOMENT ? &optimizer->first_moments
                                                     : &optimizer->second_moments;
    *is_offloaded = stage->flat.portion.offloads && table != PT_TABLE_MATRICES;
    return (float *)all->data + pt_update_table_number(&optimizer->tables[table], stage, bucket, element);
}

pt_tensor pt_optimizer_squared_norm(const pt_optimizer *optimizer) {
    return optimizer->digits.data
               ? optimizer->digits
               : (pt_tensor){&((pt_update_state *)optimizer->state.data)->squared_norm, PT_SHAPE(1), PT_F64};
}

static pt_update_start start_of(const pt_optimizer *optimizer) {
    const pt_optimizer_options *options = optimizer->options;
    return (pt_update_start){options->clip_norm,     options->betas[0],
                             options->betas[1],      optimizer->state.data,
                             optimizer->digits.data, (int)optimizer->digits.shape.size[0]};
}

pt_status pt_optimizer_measure(pt_optimizer *optimizer, bool begins_step) {
    const pt_stage *stage = optimizer->stage;
    pt_squares squares = {
        pt_update_table_rows(&optimizer->tables[PT_TABLE_ALL], all_buckets(optimizer)), stage->gradients.data,
        (double *)pt_optimizer_squared_norm(optimizer).data + (ptrdiff_t)optimizer->own_digits * PT_DIGITS,
        begins_step ? start_of(optimizer) : (pt_update_start){0}, optimizer->digits.data != NULL};
    return stage->device->kernels->sum_squares(stage->device, &squares);
}

pt_status pt_optimizer_begin_step(pt_optimizer *optimizer) {
    pt_device *device = optimizer->stage->device;
    pt_update_start start = start_of(optimizer);
    return device->kernels->begin_update(device, &start);
}

pt_status pt_optimizer_find_directions(pt_optimizer *optimizer) {
    pt_device *device = optimizer->stage->device;
    pt_update update = {
        .rule = PT_MUON,
        .table = pt_update_table_rows(&optimizer->tables[PT_TABLE_DIRECTIONS], all_buckets(optimizer)),
        .weights = optimizer->stage->gradients.data,
        .first_moments = optimizer->momentum.data,
        .state = optimizer->state.data,
        .momentum = (float)optimizer->options->momentum,
        .nesterov = optimizer->options->nesterov,
        .first_rate = (float)(1.0 - optimizer->options->momentum)};
    return device->kernels->update(device, &update);
}

/* Plain SGD along Muon's direction decays the weights as AdamW does. */
pt_update pt_optimizer_describe_update(const pt_optimizer *optimizer, int table, pt_range buckets,
                                       double learning_rate) {
    const pt_stage *stage = optimizer->stage;
    const pt_optimizer_options *options = optimizer->options;
    bool is_muon = table == PT_TABLE_MATRICES;
    return (pt_update){
        .rule = is_muon                    ? PT_SGD
                : options->rule == PT_MUON ? PT_ADAMW
                                           : options->rule,
        .table = pt_update_table_rows(&optimizer->tables[table], buckets),
        .weights = stage->weights[masters_of(stage)].data,
        .gradients = stage->gradients.data,
        .first_moments = is_muon ? NULL : optimizer->first_moments.data,
        .second_moments = is_muon ? NULL : optimizer->second_moments.data,
        .copy_type = stage->graph->type,
        .copy = stage->weights[PT_SHORTS].data,
        .state = optimizer->state.data,
        .learning_rate = (float)learning_rate,
        .epsilon = (float)options->epsilon,
        .momentum = is_muon ? 0 : (float)options->momentum,
        .nesterov = options->nesterov,
        .first_rate = (float)(1.0 - options->betas[0]),
        .second_rate = (float)(1.0 - options->betas[1]),
        .is_scaled = is_muon,
    };
}

pt_status pt_optimizer_update(pt_optimizer *optimizer, pt_range buckets, double learning_rate) {
    pt_device *device = optimizer->stage->device;
    pt_range tables = pt_optimizer_updated_tables(optimizer);
    for (int64_t table = tables.first; table < tables.first + tables.count; table++) {
        pt_update update = pt_optimizer_describe_update(optimizer, (int)table, buckets, learning_rate);
        PT_TRY(device->kernels->update(device, &update));
    }
    return PT_OK;
}

pt_status pt_optimizer_average(pt_optimizer *optimizer, pt_range buckets, bool starts) {
    const pt_stage *stage = optimizer->stage;
    pt_device *device = device_of_masters(stage);
    float kept = starts ? 0 : (float)optimizer->options->ema_decay;
    for (int bucket = (int)buckets.first; bucket < buckets.first + buckets.count && optimizer->average.data;
         bucket++) {
        pt_range shard = pt_flat_params_shard(&stage->flat, bucket);
        float *average = (float *)optimizer->average.data + optimizer->tables[PT_TABLE_ALL].starts[bucket];
        /* The factors add up to exactly 1, or a slow average would drift. */
        PT_TRY(device->kernels->combine(
            device, &(pt_combination){PT_F32, PT_F32, shard.count, 1 - kept,
                                      pt_stage_elements(stage, bucket, masters_of(stage), shard).data, kept,
                                      average, average}));
    }
    return PT_OK;
}
