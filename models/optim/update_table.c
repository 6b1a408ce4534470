#include "models/optim/update_table.h"

#include <string.h>

typedef struct {
    pt_update_table *table;
    const pt_stage *stage;
    pt_parameter_choice choice;
    pt_weight_array target;
    float weight_decay;
    int64_t number; /* of the next element */
} builder;

static int64_t index_in(const pt_stage *stage, int bucket, pt_weight_array array, int64_t element) {
    const pt_flat_params *flat = &stage->flat;
    if (array == PT_WEIGHT_ARRAYS)
        return pt_stage_shard_gradients(stage, bucket) - (float *)stage->gradients.data + element -
               pt_flat_params_shard(flat, bucket).first;
    return flat->buckets[bucket].arrays[array].first + element -
           pt_flat_params_held(flat, bucket, array).first;
}

static bool are_alike(const pt_parameter *a, const pt_parameter *b) {
    return a->decays == b->decays && a->rate_factor == b->rate_factor &&
           a->is_orthogonalised == b->is_orthogonalised &&
           (a->slicing.kind == PT_UNSLICED) == (b->slicing.kind == PT_UNSLICED);
}

/* It may be empty, so that all replicas' tables have one size. */
static pt_status add_segment(builder *builder, int bucket, const pt_parameter *like, pt_range elements) {
    const pt_stage *stage = builder->stage;
    pt_update_table *table = builder->table;
    if (builder->choice == (like->is_orthogonalised ? PT_OTHER_PARAMETERS : PT_MUON_MATRICES))
        return PT_OK;
    pt_range own = pt_range_overlap(pt_flat_params_shard(&stage->flat, bucket), elements);
    int64_t origin = own.first - builder->number;
    builder->number += own.count;
    PT_GROW(table->segments, table->count);
    table->segments[table->count++] =
        (pt_update_segment){.end = builder->number,
                            .weight_shift = index_in(stage, bucket, builder->target, origin),
                            .gradient_shift = index_in(stage, bucket, PT_WEIGHT_ARRAYS, origin),
                            .weight_decay = like->decays ? builder->weight_decay : 0,
                            .rate_factor = like->rate_factor,
                            .is_duplicate = pt_flat_params_is_copy(&stage->flat, bucket) ||
                                            (like->slicing.kind == PT_UNSLICED && stage->graph->slice > 0),
                            .copy_shift = index_in(stage, bucket, PT_SHORTS, origin)};
    return PT_OK;
}

/* The padding goes with the parameter before it. */
static pt_status add_bucket(builder *builder, int index) {
    const pt_flat_params *flat = &builder->stage->flat;
    const pt_bucket *bucket = &flat->buckets[index];
    const pt_parameter *like = NULL;
    int64_t first = 0;
    for (int group = 0; group < PT_BUCKET_SEGMENTS; group++)
        for (int node = bucket->first_node; node <= bucket->last_node; node++)
            for (int i = 0; i < PT_MAX_LAYER_PARAMETERS; i++) {
                const pt_parameter *next = &builder->stage->graph->nodes[node].parameters[i];
                int64_t offset = flat->places[node].offsets[i];
                if (flat->places[node].buckets[i] != index ||
                    offset < (group > 0 ? bucket->ends[group - 1] : 0) || offset >= bucket->ends[group] ||
                    (like && are_alike(like, next)))
                    continue;
                if (like)
                    PT_TRY(add_segment(builder, index, like, (pt_range){first, offset - first}));
                like = next;
                first = offset;
            }
    return like ? add_segment(builder, index, like, (pt_range){first, bucket->count - first}) : PT_OK;
}

pt_status pt_update_table_open(pt_update_table *table, const pt_stage *stage, pt_parameter_choice choice,
                               pt_weight_array target, double weight_decay) {
    int buckets = stage->flat.trained_count;
    builder builder = {table, stage, choice, target, (float)weight_decay};
    PT_NEW(table->firsts, buckets + 1);
    PT_NEW(table->starts, buckets + 1);
    for (int bucket = 0; bucket < buckets; bucket++) {
        PT_TRY(add_bucket(&builder, bucket));
        table->firsts[bucket + 1] = table->count;
        table->starts[bucket + 1] = builder.number;
    }
    if (table->count == 0)
        return PT_OK;
    PT_TRY(pt_mirror_open(&table->mirror, stage->device, PT_U8,
                          PT_SHAPE(table->count, sizeof *table->segments),
                          (pt_label){PT_FOR_OPTIMIZER, "segments"}));
    if (!stage->device->backend->is_meta)
        memcpy(table->mirror.host, table->segments, (size_t)table->count * sizeof *table->segments);
    return pt_mirror_copy(&table->mirror, stage->device, PT_STREAM_COMPUTE, PT_TO_DEVICE,
                          (pt_range){0, table->count});
}

void pt_update_table_close(pt_update_table *table, pt_device *device) {
    pt_mirror_close(&table->mirror, device);
    free(table->segments);
    free(table->firsts);
    free(table->starts);
    *table = (pt_update_table){0};
}

pt_segment_table pt_update_table_rows(const pt_update_table *table, pt_range buckets) {
    if (table->count == 0)
        return (pt_segment_table){0};
    int64_t first = table->starts[buckets.first];
    return (pt_segment_table){{first, table->starts[buckets.first + buckets.count] - first},
                              (const pt_update_segment *)table->mirror.tensor.data +
                                  table->firsts[buckets.first]};
}

int64_t pt_update_table_number(const pt_update_table *table, const pt_stage *stage, int bucket,
                               int64_t element) {
    int64_t index = index_in(stage, bucket, PT_WEIGHT_ARRAYS, element);
    const pt_update_segment *segment = &table->segments[table->firsts[bucket]];
    for (int64_t first = table->starts[bucket];
         segment->end == first || segment->end + segment->gradient_shift <= index; segment++)
        first = segment->end;
    return index - segment->gradient_shift;
}
