#include "launch/selftest/selftest.h"

enum { BUFFERS = 4 };

/* Element i of a buffer is `offset + slope * (i % PERIOD)`: small whole numbers, whose sums are exact. */
typedef struct {
    double offset, slope;
} pattern;

enum { PERIOD = 251 };

typedef struct {
    pt_communicator *communicator;
    int64_t count;
    pt_mirror buffers[BUFFERS];
    pt_status verdict; /* a wrong value doesn't stop a check, since the other workers go on with it */
} rig;

static double value_at(pattern pattern, int64_t index) {
    return pattern.offset + pattern.slope * (double)(index % PERIOD);
}

static pt_status fill(rig *rig, int index, pt_type type, pt_range elements, pattern pattern) {
    pt_mirror *mirror = &rig->buffers[index];
    pt_device *device = rig->communicator->device;
    PT_TRY(pt_mirror_open(mirror, device, type, PT_SHAPE(elements.count),
                          (pt_label){PT_FOR_COMMUNICATION, "trial"}));
    for (int64_t i = 0; i < elements.count; i++)
        if (type == PT_F64)
            ((double *)mirror->host)[i] = value_at(pattern, elements.first + i);
        else
            ((float *)mirror->host)[i] = (float)value_at(pattern, elements.first + i);
    return pt_mirror_copy(mirror, device, PT_STREAM_COMPUTE, PT_TO_DEVICE, (pt_range){0, elements.count});
}

static pt_status expect(rig *rig, int index, int64_t first, pattern pattern) {
    const pt_mirror *mirror = &rig->buffers[index];
    pt_communicator *communicator = rig->communicator;
    int64_t count = pt_tensor_count(&mirror->tensor);
    PT_TRY(pt_mirror_copy(mirror, communicator->device, PT_STREAM_COMPUTE, PT_TO_HOST, (pt_range){0, count}));
    PT_TRY(pt_host_await_compute(communicator->world, communicator->device, "a transfer"));
    for (int64_t i = 0; i < count && rig->verdict == PT_OK; i++) {
        double found =
            mirror->tensor.type == PT_F64 ? ((double *)mirror->host)[i] : ((float *)mirror->host)[i];
        if (found != value_at(pattern, first + i))
            rig->verdict = PT_FAIL("element %s of %s arrived as %g, not %g", pt_text_number(i).text,
                                   pt_text_number(count).text, found, value_at(pattern, first + i));
    }
    return PT_OK;
}

static pt_transfer transfer_of(const rig *rig, int index, pt_transfer_kind kind, int peer) {
    return pt_transfer_of(kind, peer, &rig->buffers[index].tensor);
}

static pattern pattern_of(int rank) {
    return (pattern){1000 * (rank + 1), 1};
}

static const pattern blank = {-1, 0};

static pattern total_of(pt_process_group members) {
    pattern total = {0, members.size};
    for (int member = 0; member < members.size; member++)
        total.offset += pattern_of(pt_process_group_rank(members, member)).offset;
    return total;
}

/* Several sums are under way at once, as buckets are. */
static pt_status check_sums(rig *rig) {
    pt_communicator *communicator = rig->communicator;
    pt_group *groups[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) {
        PT_TRY(fill(rig, i, i < PT_MESH_DIMS ? PT_F32 : PT_F64, (pt_range){i, rig->count},
                    pattern_of(communicator->world->rank)));
        pt_transfer sum = transfer_of(rig, i, PT_TRANSFER_ALL_REDUCE, 0);
        sum.dim = (pt_mesh_dim)(i % PT_MESH_DIMS);
        PT_TRY(pt_communicator_post(communicator, &sum, 1, &groups[i]));
    }
    for (int i = 0; i < BUFFERS; i++) {
        pt_process_group members = pt_communicator_group(communicator, (pt_mesh_dim)(i % PT_MESH_DIMS));
        PT_TRY(pt_communicator_wait(communicator, groups[i], "an all-reduce"));
        PT_TRY(expect(rig, i, i, total_of(members)));
    }
    return PT_OK;
}

/* The two halves of a sum, as sharding uses them. */
static pt_status check_parts(rig *rig) {
    pt_communicator *communicator = rig->communicator;
    for (int kind = 0; kind < PT_MESH_DIMS; kind++) {
        pt_process_group members = pt_communicator_group(communicator, (pt_mesh_dim)kind);
        PT_TRY(fill(rig, kind, PT_F32, (pt_range){0, pt_round_up(rig->count, members.size)},
                    pattern_of(communicator->world->rank)));
        pt_transfer transfer = transfer_of(rig, kind, PT_TRANSFER_REDUCE_SCATTER, 0);
        transfer.dim = (pt_mesh_dim)kind;
        PT_TRY(pt_communicator_run(communicator, &transfer, 1, "a reduce-scatter"));
        transfer.kind = PT_TRANSFER_ALL_GATHER;
        PT_TRY(pt_communicator_run(communicator, &transfer, 1, "an all-gather"));
        PT_TRY(expect(rig, kind, 0, total_of(members)));
    }
    return PT_OK;
}

/* Every worker sends before it receives, so this finishes only if groups work. */
static pt_status check_exchange(rig *rig) {
    const pt_world *world = rig->communicator->world;
    if (world->size == 1)
        return PT_OK;
    int next = (world->rank + 1) % world->size, previous = (world->rank + world->size - 1) % world->size;
    pt_range elements = {0, rig->count};
    PT_TRY(fill(rig, 0, PT_F32, elements, pattern_of(world->rank)));
    PT_TRY(fill(rig, 1, PT_F32, elements, pattern_of(world->size + world->rank)));
    PT_TRY(fill(rig, 2, PT_F32, elements, blank));
    PT_TRY(fill(rig, 3, PT_F32, elements, blank));
    pt_transfer transfers[] = {
        transfer_of(rig, 0, PT_TRANSFER_SEND, next), transfer_of(rig, 1, PT_TRANSFER_SEND, previous),
        transfer_of(rig, 2, PT_TRANSFER_RECEIVE, previous), transfer_of(rig, 3, PT_TRANSFER_RECEIVE, next)};
    PT_TRY(pt_communicator_run(rig->communicator, transfers, PT_LENGTH(transfers),
                               "an exchange with the neighbours"));
    PT_TRY(expect(rig, 2, 0, pattern_of(previous)));
    return expect(rig, 3, 0, pattern_of(world->size + next));
}

static pt_status scatter_and_gather(rig *rig, pt_process_group members, pt_shares shares) {
    pt_range all = {0, members.own == 0 ? rig->count : 0}, own = pt_share_of(shares, rig->count, members.own);
    PT_TRY(fill(rig, 0, PT_F32, all, pattern_of(pt_process_group_rank(members, 0))));
    PT_TRY(fill(rig, 1, PT_F32, own, blank));
    PT_TRY(fill(rig, 2, PT_F32, all, blank));
    pt_group *group;
    PT_TRY(pt_scatter(rig->communicator, shares, rig->count, &rig->buffers[0].tensor, &rig->buffers[1].tensor,
                      &group));
    PT_TRY(pt_communicator_wait(rig->communicator, group, "a scatter"));
    PT_TRY(pt_gather(rig->communicator, shares, rig->count, &rig->buffers[1].tensor, &rig->buffers[2].tensor,
                     &group));
    PT_TRY(pt_communicator_wait(rig->communicator, group, "a gather"));
    PT_TRY(expect(rig, 1, own.first, pattern_of(pt_process_group_rank(members, 0))));
    return expect(rig, 2, 0, pattern_of(pt_process_group_rank(members, 0)));
}

static pt_status check_equal_shares(rig *rig) {
    pt_process_group members = pt_communicator_group(rig->communicator, PT_MESH_DATA);
    return scatter_and_gather(rig, members, (pt_shares){members.size, NULL});
}

static pt_status check_uneven_shares(rig *rig) {
    pt_process_group members = pt_communicator_group(rig->communicator, PT_MESH_DATA);
    double *weights;
    PT_NEW(weights, members.size);
    for (int member = 0; member < members.size; member++)
        weights[member] = (members.size - member) % 3; /* some have none */
    pt_status status = scatter_and_gather(rig, members, (pt_shares){members.size, weights});
    free(weights);
    return status;
}

static pt_status check_replicate(rig *rig) {
    pt_process_group members = pt_communicator_group(rig->communicator, PT_MESH_DATA);
    PT_TRY(fill(rig, 0, PT_F32, (pt_range){0, rig->count}, pattern_of(rig->communicator->world->rank)));
    PT_TRY(pt_replicate(rig->communicator, PT_MESH_DATA, &rig->buffers[0].tensor));
    return expect(rig, 0, 0, pattern_of(pt_process_group_rank(members, 0)));
}

static const struct {
    const char *name;
    pt_status (*function)(rig *rig);
} checks[] = {
    {"sum", check_sums},
    {"reduce-scatter and all-gather", check_parts},
    {"send and receive", check_exchange},
    {"scatter and gather", check_equal_shares},
    {"uneven scatter and gather", check_uneven_shares},
    {"replicate", check_replicate},
};

int pt_transfer_check_count(void) {
    return PT_LENGTH(checks);
}

const char *pt_transfer_check_name(int index) {
    return checks[index].name;
}

pt_status pt_transfer_check_run(int index, pt_communicator *communicator) {
    static const int64_t counts[] = {0, 1, 5, 1021, 900001}; /* the last takes several chunks */
    rig rig = {.communicator = communicator};
    for (int i = 0; i < PT_LENGTH(counts); i++) {
        rig.count = counts[i];
        /* After an error the buffers stay: the transport may still be using them. */
        PT_TRY_AT(checks[index].function(&rig), "%s over %s", checks[index].name,
                  communicator->transport->name);
        for (int j = 0; j < BUFFERS; j++)
            pt_mirror_close(&rig.buffers[j], communicator->device);
    }
    return PT_AT(pt_world_agree(communicator->world, rig.verdict), "%s over %s", checks[index].name,
                 communicator->transport->name);
}
