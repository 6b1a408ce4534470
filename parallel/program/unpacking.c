#include "parallel/program/unpacking.h"

/* Buckets of different kinds are used by turns, as an adapter's and its base's are. So each kind is a lane,
 * and tied ones have their own. A bucket stays until its lane needs another. */
enum { TIED_LANE = PT_BUCKET_KINDS, LANES };

/* A bucket's time in memory. Uses are numbered through the program. */
typedef struct {
    int bucket, last_use;
    int next;  /* in its lane, or -1 */
    int group; /* that gathers it */
    bool has_begun;
} stay;

typedef struct {
    const pt_graph *graph;
    pt_program *program;
    pt_instruction *old; /* the program's, before this pass */
    int old_count;
    stay *stays;
    int stay_count, use_count;
    int firsts[LANES], current[LANES]; /* stays, or -1 */
} unpacker;

/* Returns how many packed buckets an instruction reads at a node. */
static int list_buckets(const unpacker *unpacker, const pt_instruction *instruction, int node,
                        int buckets[PT_MAX_LAYER_PARAMETERS]) {
    const pt_flat_params *flat = &unpacker->program->flat;
    int count = 0;
    for (int i = 0; i < unpacker->graph->nodes[node].parameter_count &&
                    pt_instruction_reads_weights(instruction, unpacker->graph, node);
         i++) {
        int bucket = flat->places[node].buckets[i];
        if (pt_flat_params_is_packed(flat, bucket) && (count == 0 || buckets[count - 1] != bucket))
            buckets[count++] = bucket;
    }
    return count;
}

static int lane_of(const unpacker *unpacker, int index) {
    const pt_bucket *bucket = &unpacker->program->flat.buckets[index];
    return bucket->tie >= 0 ? TIED_LANE : (int)bucket->kind;
}

static pt_status note_use(unpacker *unpacker, int bucket) {
    int lane = lane_of(unpacker, bucket), *current = &unpacker->current[lane];
    if (*current < 0 || unpacker->stays[*current].bucket != bucket) {
        PT_GROW(unpacker->stays, unpacker->stay_count);
        *(*current < 0 ? &unpacker->firsts[lane] : &unpacker->stays[*current].next) = unpacker->stay_count;
        unpacker->stays[ *current = unpacker->stay_count++] =
            (stay){bucket, .next = -1, .group = PT_NO_GROUP};
    }
    unpacker->stays[*current].last_use = unpacker->use_count++;
    return PT_OK;
}

static pt_status find_stays(unpacker *unpacker) {
    for (int lane = 0; lane < LANES; lane++)
        unpacker->firsts[lane] = unpacker->current[lane] = -1;
    for (const pt_instruction *next = unpacker->old; next < unpacker->old + unpacker->old_count; next++)
        for (int node = next->first_node, buckets[PT_MAX_LAYER_PARAMETERS]; node < next->end_node; node++)
            for (int i = 0, count = list_buckets(unpacker, next, node, buckets); i < count; i++)
                PT_TRY(note_use(unpacker, buckets[i]));
    return PT_OK;
}

static pt_status prefetch(const unpacker *unpacker, int index) {
    if (index < 0 || unpacker->program->flat.portion.sharding != PT_SHARD_WEIGHTS)
        return PT_OK;
    stay *stay = &unpacker->stays[index];
    return pt_program_post(unpacker->program, (pt_instruction){PT_UNSHARD, .bucket = stay->bucket},
                           &stay->group);
}

static pt_status begin(const unpacker *unpacker, stay *stay) {
    stay->has_begun = true;
    PT_TRY(pt_program_wait(unpacker->program, &stay->group));
    PT_TRY(prefetch(unpacker, stay->next));
    return unpacker->program->flat.buckets[stay->bucket].source == PT_NF4_BLOCKS
               ? pt_program_emit(unpacker->program, (pt_instruction){PT_DEQUANTISE, .bucket = stay->bucket})
               : PT_OK;
}

/* Writes what is left of an instruction up to a node. */
static pt_status emit_until(const unpacker *unpacker, pt_instruction *rest, int end) {
    pt_instruction part = *rest;
    part.end_node = rest->first_node = end;
    return part.end_node > part.first_node ? pt_program_emit(unpacker->program, part) : PT_OK;
}

static pt_status add_node(unpacker *unpacker, pt_instruction *rest, int node) {
    int buckets[PT_MAX_LAYER_PARAMETERS], count = list_buckets(unpacker, rest, node, buckets);
    for (int i = 0; i < count; i++) {
        stay *stay = &unpacker->stays[unpacker->current[lane_of(unpacker, buckets[i])]];
        if (stay->has_begun)
            continue;
        PT_TRY(emit_until(unpacker, rest, node));
        PT_TRY(begin(unpacker, stay));
    }
    for (int i = 0; i < count; i++) {
        int *current = &unpacker->current[lane_of(unpacker, buckets[i])];
        if (unpacker->stays[*current].last_use != unpacker->use_count++)
            continue;
        PT_TRY(emit_until(unpacker, rest, node + 1));
        PT_TRY(pt_program_emit(unpacker->program, (pt_instruction){PT_FREE_PARAMS, .bucket = buckets[i]}));
        *current = unpacker->stays[*current].next;
    }
    return PT_OK;
}

static pt_status rewrite(unpacker *unpacker) {
    PT_TRY(find_stays(unpacker));
    unpacker->use_count = 0;
    for (int index = 0; index < unpacker->stay_count; index++) {
        int lane = lane_of(unpacker, unpacker->stays[index].bucket);
        if (unpacker->firsts[lane] == index)
            PT_TRY(prefetch(unpacker, unpacker->current[lane] = index));
    }
    for (const pt_instruction *next = unpacker->old; next < unpacker->old + unpacker->old_count; next++) {
        pt_instruction rest = *next;
        for (int node = next->first_node; node < next->end_node; node++)
            PT_TRY(add_node(unpacker, &rest, node));
        PT_TRY(next->end_node > next->first_node ? emit_until(unpacker, &rest, next->end_node)
                                                 : pt_program_emit(unpacker->program, rest));
    }
    return PT_OK;
}

pt_status pt_program_add_unpacking(pt_program *program, const pt_graph *graph) {
    if (program->flat.portion.sharding != PT_SHARD_WEIGHTS && program->flat.counts[PT_NF4_BLOCKS] == 0)
        return PT_OK;
    unpacker unpacker = {graph, program, program->instructions, program->count};
    program->instructions = NULL;
    program->count = 0;
    pt_status status = rewrite(&unpacker);
    free(unpacker.old);
    free(unpacker.stays);
    return status;
}
