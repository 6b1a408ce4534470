#include "parallel/checkpoint/replica_check.h"

#include "parallel/checkpoint/weights_file.h"

#include <math.h>
#include <xxhash.h>

#define ROUNDING 1e-4 /* of the weights' norm */

/* A sum under scrambled signs differs between two replicas by about the norm of their difference. */
typedef struct {
    uint64_t hash, count;
    double signed_sum, squared_norm;
} signature;

static pt_status sign_range(const pt_tensor_stream *stream, int bucket, pt_range range, bool with_sums,
                            signature *own) {
    const uint64_t scrambler = 0x9E3779B97F4A7C15;
    const pt_stage *stage = &stream->executor->stage;
    PT_FOR_EACH_CHUNK (elements, stream, range.count) {
        float *weights =
            pt_stage_elements(stage, bucket, PT_FLOATS, (pt_range){range.first + elements.first, 0}).data;
        if (!stage->device->backend->has_host_memory) {
            PT_TRY(pt_tensor_stream_copy(stream, PT_TO_HOST, weights, elements.count));
            weights = stream->piece;
        }
        own->hash = XXH3_64bits_withSeed(weights, (size_t)elements.count * sizeof(float), own->hash);
        for (int64_t i = 0; i < elements.count && with_sums; i++) {
            double weight = weights[i];
            own->signed_sum += (own->count++ * scrambler) >> 63 ? weight : -weight;
            own->squared_norm += weight * weight;
        }
    }
    return PT_OK;
}

/* A shard has one holder, and so nothing to drift from. */
static pt_status sign(pt_tensor_stream *stream, pt_executor *executor, pt_mesh_dim dim, bool with_sums,
                      signature *own) {
    const pt_flat_params *flat = &executor->stage.flat;
    PT_TRY(pt_tensor_stream_open(stream, executor));
    for (int bucket = 0; bucket < flat->bucket_count; bucket++)
        if (pt_flat_params_has_whole(flat, bucket, PT_FLOATS))
            PT_TRY(sign_range(stream, bucket, pt_weights_shared_along(flat, bucket, dim), with_sums, own));
    return PT_OK;
}

static int first_of(pt_mesh mesh, pt_mesh_dim dim, int rank) {
    return pt_process_group_rank(pt_mesh_group(mesh, rank, dim), 0);
}

static pt_status compare(pt_executor *executor, pt_mesh_dim dim, const signature *all,
                         const pt_listener *listener) {
    pt_world *world = executor->world;
    int rounder = -1;
    for (int rank = 0; rank < world->size; rank++) {
        int first = first_of(executor->spec.layout->mesh, dim, rank);
        if (all[rank].hash == all[first].hash)
            continue;
        rounder = rank;
        if (!(fabs(all[rank].signed_sum - all[first].signed_sum) <= ROUNDING * sqrt(all[first].squared_norm)))
            return pt_world_agree(
                world, PT_FAIL("the weights of worker %d on %s have drifted from those of worker %d on %s, "
                               "so nothing is saved; run 'ptrain doctor' there, then resume",
                               rank, world->hosts[rank], first, world->hosts[first]));
    }
    if (rounder < 0)
        return PT_OK;
    pt_notify(listener,
              "the weights of worker %d on %s have drifted by rounding, as on unlike processors; all "
              "%s take the first one's",
              rounder, world->hosts[rounder], dim == PT_MESH_DATA ? "replicas" : "slices");
    return pt_weights_replicate(executor, dim);
}

static pt_status gather_signatures(pt_executor *executor, pt_mesh_dim dim, bool with_sums, signature *all) {
    pt_tensor_stream stream;
    signature own = {0};
    pt_status status = sign(&stream, executor, dim, with_sums, &own);
    pt_tensor_stream_close(&stream);
    PT_TRY(status);
    return pt_world_all_gather(executor->world, &own, sizeof own, all);
}

/* Training waits for this, and the sums take many times as long as the hashes. */
static pt_status check_along(pt_executor *executor, pt_mesh_dim dim, const pt_listener *listener) {
    signature *all;
    PT_NEW(all, executor->world->size);
    pt_status status = gather_signatures(executor, dim, false, all);
    bool differs = false;
    for (int rank = 0; rank < executor->world->size && status == PT_OK; rank++)
        differs |= all[rank].hash != all[first_of(executor->spec.layout->mesh, dim, rank)].hash;
    if (differs)
        status = gather_signatures(executor, dim, true, all);
    if (differs && status == PT_OK)
        status = compare(executor, dim, all, listener);
    free(all);
    return status;
}

pt_status pt_replica_check(pt_executor *executor, const pt_listener *listener) {
    pt_mesh mesh = executor->spec.layout->mesh;
    PT_FOR_EACH_SLICE (own, mesh.replicas > 1 ? executor : NULL)
        PT_TRY(check_along(own, PT_MESH_DATA, listener));
    return mesh.slices > 1 ? check_along(executor, PT_MESH_TENSOR, listener) : PT_OK;
}
