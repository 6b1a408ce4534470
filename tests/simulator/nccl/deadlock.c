#include "nccl/deadlock.h"

enum { MAX_NODES = 64 };

/* A node is one process's use of one GPU. */
struct graph {
    int count;
    int64_t names[MAX_NODES];
    uint64_t needs[MAX_NODES];
};

static int node_of(struct graph *graph, const struct member *member) {
    int64_t name = (int64_t)member->process * MAX_GPUS + member->gpu;
    for (int node = 0; node < graph->count; node++)
        if (graph->names[node] == name)
            return node;
    if (graph->count == MAX_NODES)
        return -1;
    graph->names[graph->count] = name;
    return graph->count++;
}

static bool needs(const struct meeting *meeting, int rank, int peer) {
    for (int lane = 0; lane < LANES; lane++) {
        const struct channel *out = &meeting->channels[lane][rank][peer],
                             *in = &meeting->channels[lane][peer][rank];
        if (out->sends_started > out->receives_started || in->receives_started > in->sends_started)
            return true;
    }
    return false;
}

static void add_needs(struct graph *graph, ncclComm_t communicator) {
    const struct meeting *meeting = communicator->meeting;
    for (int rank = 0; rank < communicator->size; rank++) {
        for (int peer = 0; peer < communicator->size; peer++) {
            if (!needs(meeting, rank, peer) || meeting->members[rank].left || meeting->members[peer].left)
                continue;
            int from = node_of(graph, &meeting->members[rank]), to = node_of(graph, &meeting->members[peer]);
            if (from >= 0 && to >= 0)
                graph->needs[from] |= UINT64_C(1) << to;
        }
    }
}

static bool first_node_needs_itself(const struct graph *graph) {
    uint64_t reached = graph->needs[0];
    for (uint64_t before = 0; reached != before;) {
        before = reached;
        for (int node = 0; node < graph->count; node++)
            if (reached >> node & 1)
                reached |= graph->needs[node];
    }
    return reached & 1;
}

static ncclComm_t next_on_gpu(ncclComm_t communicator, int gpu) {
    while (communicator && (!communicator->meeting || communicator->gpu != gpu))
        communicator = communicator->next;
    return communicator;
}

void deadlock_check(ncclComm_t blocked) {
    struct graph graph = {0};
    node_of(&graph, &blocked->meeting->members[blocked->rank]);
    ncclComm_t first = next_on_gpu(communicators, blocked->gpu);

    /* The counts are one moment's only if no launch was starting while they were read. */
    uint64_t ended = 0, begun = 0;
    for (ncclComm_t each = first; each; each = next_on_gpu(each->next, blocked->gpu))
        ended += each->meeting->starts_ended;
    for (ncclComm_t each = first; each; each = next_on_gpu(each->next, blocked->gpu))
        add_needs(&graph, each);
    for (ncclComm_t each = first; each; each = next_on_gpu(each->next, blocked->gpu))
        begun += each->meeting->starts_begun;
    if (begun != ended || !first_node_needs_itself(&graph))
        return;

    simulated_report(
        "NCCL deadlock: rank %d and its peers each wait for a call that another has yet to run; put "
        "an exchange in one group, and keep one order of calls across communicators",
        blocked->rank);
    for (ncclComm_t each = first; each; each = next_on_gpu(each->next, blocked->gpu))
        communicator_misuse(each);
}
