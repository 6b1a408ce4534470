#include "parallel/executor/piece_sums.h"

#include "parallel/program/gradient_sync.h"

#include <math.h>
#include <string.h>

pt_status pt_piece_sums_open(pt_piece_sums *sums, pt_stage *stage, const pt_layout *layout, int rank) {
    *sums = (pt_piece_sums){stage, layout, pt_mesh_stage(layout->mesh, rank),
                            pt_mesh_replica(layout->mesh, rank), pt_mesh_slice(layout->mesh, rank)};
    PT_NEW(sums->sums, stage->flat.trained_count + stage->graph->node_count);
    return PT_OK;
}

static void clear(pt_subtrees *list) {
    while (list->count > 0)
        pt_tensor_release(&list->items[--list->count].values);
    free(list->items);
    list->items = NULL;
}

void pt_piece_sums_close(pt_piece_sums *sums) {
    for (int i = 0; sums->sums && i < sums->stage->flat.trained_count + sums->stage->graph->node_count; i++) {
        clear(&sums->sums[i].open);
        clear(&sums->sums[i].closed);
    }
    for (int i = 0; i < PT_MAX_SUBTREES; i++)
        pt_tensor_release(&sums->spare[i]);
    free(sums->sums);
    *sums = (pt_piece_sums){0};
}

static pt_piece_sum *sum_of(const pt_piece_sums *sums, int bucket, int node) {
    const pt_flat_params *flat = &sums->stage->flat;
    return &sums->sums[flat->buckets[bucket].tie < 0 ? bucket : flat->trained_count + node];
}

static pt_range own_pieces(const pt_piece_sums *sums, int micro_batch) {
    return pt_layout_pieces(sums->layout, micro_batch, (pt_range){sums->replica, 1});
}

static pt_label label_of(const pt_piece_sums *sums, int node) {
    return (pt_label){PT_FOR_GRADIENTS, sums->stage->graph->nodes[node].name, "sum of some pieces"};
}

static pt_status append(pt_subtrees *list, pt_subtree subtree) {
    PT_GROW(list->items, list->count);
    list->items[list->count++] = subtree;
    return PT_OK;
}

/* Of 1 / `parts` of a bucket. */
static pt_status append_new(const pt_piece_sums *sums, pt_subtrees *list, pt_range pieces, int index,
                            int parts) {
    const pt_bucket *bucket = &sums->stage->flat.buckets[index];
    PT_TRY(append(list, (pt_subtree){pieces, .is_shard = parts == sums->layout->mesh.replicas}));
    return pt_tensor_take(sums->stage->device, PT_F32, PT_SHAPE(bucket->count / parts),
                          label_of(sums, bucket->first_node), &list->items[list->count - 1].values);
}

/* The first subtree is where the stage has the bucket. Backward won't write the others' padding. */
pt_status pt_piece_sums_open_bucket(pt_piece_sums *sums, const pt_instruction *opening) {
    pt_stage *stage = sums->stage;
    pt_subtrees *open = &sum_of(sums, opening->bucket, opening->first_node)->open;
    if (pt_flat_params_is_transient(&stage->flat, opening->bucket))
        PT_TRY(pt_stage_open_bucket(stage, opening->bucket));
    pt_range rest = own_pieces(sums, opening->micro_batch),
             all = {0, stage->flat.buckets[opening->bucket].count};
    if (rest.count > 0)
        PT_TRY(append(open, (pt_subtree){pt_layout_take_subtree(sums->layout, &rest),
                                         pt_tensor_rows(&stage->bucket_gradients[opening->bucket], all)}));
    while (rest.count > 0) {
        PT_TRY(append_new(sums, open, pt_layout_take_subtree(sums->layout, &rest), opening->bucket, 1));
        PT_TRY(stage->device->backend->zero(stage->device, open->items[open->count - 1].values.data,
                                            all.count * (int64_t)sizeof(float)));
    }
    return PT_OK;
}

static int64_t trained_count(const pt_graph *graph, int node, int parameter) {
    const pt_node *owner = &graph->nodes[node];
    return parameter < owner->parameter_count && !owner->parameters[parameter].frozen
               ? pt_shape_count(owner->parameters[parameter].shape)
               : 0;
}

/* In a spare tensor, the node's parameters follow each other. */
static int64_t spare_offset(const pt_graph *graph, int node, int parameter) {
    int64_t offset = 0;
    for (int i = 0; i < parameter; i++)
        if (trained_count(graph, node, i) > 0)
            offset += pt_round_up(pt_graph_stored_count(graph, node, i), PT_ALIGNMENT / sizeof(float));
    return offset;
}

/* A worker's subtrees form a stack, as the digits of a counter do. */
static float *gradient_at(const pt_piece_sums *sums, int node, int parameter, int depth) {
    const pt_node_place *place = &sums->stage->flat.places[node];
    if (sums->spare[depth].data)
        return (float *)sums->spare[depth].data + spare_offset(sums->stage->graph, node, parameter);
    if (depth == 0)
        return pt_stage_gradient(sums->stage, node, parameter);
    return (float *)sum_of(sums, place->buckets[parameter], node)->open.items[depth].values.data +
           place->offsets[parameter];
}

static int count_subtrees_before(const pt_piece_sums *sums, int micro_batch, int piece) {
    int64_t first = own_pieces(sums, micro_batch).first;
    return pt_layout_count_subtrees(sums->layout, (pt_range){first, piece - first});
}

pt_status pt_piece_sums_begin_piece(pt_piece_sums *sums, int micro_batch, pt_pass *pass, int node) {
    const pt_graph *graph = sums->stage->graph;
    int depth = count_subtrees_before(sums, micro_batch, pass->piece);
    int64_t count = spare_offset(graph, node, PT_MAX_LAYER_PARAMETERS);
    if (count > 0 && depth > 0 &&
        depth >= pt_layout_count_subtrees(sums->layout, own_pieces(sums, micro_batch)))
        PT_TRY(pt_tensor_take(sums->stage->device, PT_F32, PT_SHAPE(count), label_of(sums, node),
                              &sums->spare[depth]));
    for (int i = 0; i < PT_MAX_LAYER_PARAMETERS; i++)
        sums->gradients[i] =
            (pt_gradient){trained_count(graph, node, i) > 0 ? gradient_at(sums, node, i, depth) : NULL};
    pass->gradients = sums->gradients;
    return PT_OK;
}

pt_status pt_piece_sums_end_piece(pt_piece_sums *sums, int micro_batch, pt_pass *pass, int node) {
    pt_device *device = sums->stage->device;
    int left = (int)pt_max(count_subtrees_before(sums, micro_batch, pass->piece + 1), 1);
    pass->gradients = NULL;
    for (int depth = count_subtrees_before(sums, micro_batch, pass->piece); depth >= left; depth--) {
        for (int i = 0; i < PT_MAX_LAYER_PARAMETERS; i++) {
            int64_t count = trained_count(sums->stage->graph, node, i);
            if (count == 0)
                continue;
            float *below = gradient_at(sums, node, i, depth - 1);
            PT_TRY(
                device->kernels->add(device, PT_F32, count, below, gradient_at(sums, node, i, depth), below));
        }
        pt_tensor_release(&sums->spare[depth]);
    }
    return PT_OK;
}

/* Adds all that the tree allows. The sum of all pieces goes to `root`, if there is one, and leaves the list.
 */
static pt_status join(const pt_piece_sums *sums, pt_subtrees *list, float *root) {
    pt_device *device = sums->stage->device;
    for (int next = 1; next < list->count;) {
        pt_subtree *left = &list->items[next - 1], *right = left + 1;
        if (!pt_layout_joins(sums->layout, left->pieces, right->pieces)) {
            next++;
            continue;
        }
        left->pieces.count += right->pieces.count;
        bool is_root = root && left->pieces.count == sums->layout->pieces;
        PT_TRY(device->kernels->add(device, PT_F32, pt_tensor_count(&left->values), left->values.data,
                                    right->values.data, is_root ? root : left->values.data));
        pt_tensor_release(&right->values);
        memmove(right, right + 1, (size_t)(--list->count - next) * sizeof *right);
        next = (int)pt_max(next - 1, 1);
        if (is_root)
            clear(list);
    }
    return PT_OK;
}

/* So that the bucket can be filled again, or freed. */
static pt_status detach(const pt_piece_sums *sums, pt_subtree *subtree, int node) {
    pt_tensor shard;
    PT_TRY(pt_tensor_take(sums->stage->device, PT_F32, subtree->values.shape, label_of(sums, node), &shard));
    pt_status status = pt_tensor_copy(sums->stage->device, shard.data, &subtree->values);
    pt_tensor_release(&subtree->values);
    *subtree = (pt_subtree){subtree->pieces, shard, true};
    return status;
}

pt_status pt_piece_sums_close_bucket(pt_piece_sums *sums, const pt_instruction *closing) {
    pt_stage *stage = sums->stage;
    const pt_bucket *bucket = &stage->flat.buckets[closing->bucket];
    pt_piece_sum *sum = sum_of(sums, closing->bucket, closing->first_node);
    pt_subtrees *closed = &sum->closed;
    for (pt_subtree *next = sum->open.items; next && next < sum->open.items + sum->open.count; next++)
        PT_TRY(append(closed, (pt_subtree){next->pieces, pt_tensor_move(&next->values), next->is_shard}));
    clear(&sum->open);
    bool is_transient = pt_flat_params_is_transient(&stage->flat, closing->bucket);
    float *root = bucket->tie < 0 && closing->micro_batch + 1 == sums->layout->micro_batches
                      ? pt_stage_shard_gradients(stage, closing->bucket)
                      : NULL;
    PT_TRY(join(sums, closed, root));
    if (root && closed->items &&
        (is_transient || closed->items->values.block)) /* one replica had all pieces */
        PT_TRY(pt_tensor_copy(stage->device, root, &closed->items->values));
    if (root)
        clear(closed);
    for (int i = 0; i < closed->count; i++)
        if (!closed->items[i].is_shard)
            PT_TRY(detach(sums, &closed->items[i], bucket->first_node));
    if (is_transient)
        pt_tensor_release(&stage->bucket_gradients[closing->bucket]);
    return PT_OK;
}

pt_status pt_piece_sums_add_tied(pt_piece_sums *sums, int bucket) {
    const pt_graph *graph = sums->stage->graph;
    pt_device *device = sums->stage->device;
    float *total = pt_stage_shard_gradients(sums->stage, bucket);
    int tie = sums->stage->flat.buckets[bucket].tie;
    for (int node = tie; node < graph->node_count; node++) {
        if (graph->nodes[node].tie != tie)
            continue;
        pt_subtrees *closed = &sum_of(sums, bucket, node)->closed;
        if (!closed->items)
            return PT_FAIL("the sum of layer %s's tied gradient is missing", graph->nodes[node].name);
        const pt_tensor *values = &closed->items->values;
        PT_TRY(node == tie ? pt_tensor_copy(device, total, values)
                           : device->kernels->add(device, PT_F32, pt_tensor_count(values), total,
                                                  values->data, total));
        clear(closed);
    }
    return PT_OK;
}

static pt_status add_transfer(pt_piece_transfers *list, pt_transfer_kind kind, int peer,
                              const pt_tensor *tensor) {
    PT_GROW(list->transfers, list->count);
    list->transfers[list->count++] = pt_transfer_of(kind, peer, tensor);
    return PT_OK;
}

static pt_status give_away(pt_piece_transfers *list, int peer, pt_subtrees *subtrees) {
    for (int i = 0; i < subtrees->count; i++) {
        PT_TRY(add_transfer(list, PT_TRANSFER_SEND, peer, &subtrees->items[i].values));
        PT_GROW(list->sent, list->sent_count);
        list->sent[list->sent_count++] = pt_tensor_move(&subtrees->items[i].values);
    }
    clear(subtrees);
    return PT_OK;
}

static int rank_of(const pt_piece_sums *sums, int replica) {
    return pt_mesh_rank(sums->layout->mesh, sums->stage_index, replica, sums->slice);
}

static pt_status take_to_owner(pt_piece_sums *sums, const pt_instruction *reduction, pt_subtrees *open,
                               pt_piece_transfers *list) {
    const pt_layout *layout = sums->layout;
    int owner = pt_layout_shard_owner(layout, sums->replica),
        holder = pt_layout_shard_holder(layout, sums->replica), replicas = layout->mesh.replicas;
    if (owner == sums->replica)
        return PT_OK;
    PT_TRY(give_away(list, rank_of(sums, owner), open));
    for (pt_range rest = pt_layout_pieces(layout, reduction->micro_batch, (pt_range){0, replicas});
         rest.count > 0;) {
        PT_TRY(append_new(sums, open, pt_layout_take_subtree(layout, &rest), reduction->bucket, replicas));
        PT_TRY(add_transfer(list, PT_TRANSFER_RECEIVE, rank_of(sums, holder),
                            &open->items[open->count - 1].values));
    }
    return PT_OK;
}

/* What a member of the round brings to it. */
static pt_range pieces_of_member(const pt_piece_sums *sums, const pt_instruction *reduction, pt_round round,
                                 int member) {
    int first = pt_round_member(round, sums->replica, member) / round.stride * round.stride;
    return pt_layout_pieces(sums->layout, reduction->micro_batch, (pt_range){first, round.stride});
}

/* Narrows the own subtrees to this member's part, and puts room for the others' round them. */
static pt_status make_room(pt_piece_sums *sums, const pt_instruction *reduction, pt_round round,
                           pt_subtrees *own, pt_subtrees *all) {
    for (int member = 0; member < round.size; member++) {
        bool is_own = pt_round_member(round, sums->replica, member) == sums->replica;
        for (int i = 0; is_own && i < own->count; i++) {
            pt_tensor *whole = &own->items[i].values,
                      part =
                          pt_tensor_rows(whole, pt_range_piece(pt_tensor_count(whole), round.size, member));
            part.block = pt_tensor_share(whole).block;
            PT_TRY(append(all, (pt_subtree){own->items[i].pieces, part}));
        }
        for (pt_range rest = pieces_of_member(sums, reduction, round, member); !is_own && rest.count > 0;)
            PT_TRY(append_new(sums, all, pt_layout_take_subtree(sums->layout, &rest), reduction->bucket,
                              round.stride * round.size));
    }
    return PT_OK;
}

/* A step of the ring at a time, so that a transport which moves only a few at once finds its peers ready. */
static pt_status list_round(const pt_piece_sums *sums, const pt_instruction *reduction, pt_round round,
                            const pt_subtrees *own, const pt_subtrees *all, pt_piece_transfers *list) {
    int place = sums->replica / round.stride % round.size;
    for (int step = 1; step < round.size; step++) {
        int from = (place + round.size - step) % round.size, to = (place + step) % round.size;
        pt_range theirs = pieces_of_member(sums, reduction, round, from);
        for (int i = 0; i < all->count; i++)
            if (pt_range_overlap(all->items[i].pieces, theirs).count > 0)
                PT_TRY(add_transfer(list, PT_TRANSFER_RECEIVE,
                                    rank_of(sums, pt_round_member(round, sums->replica, from)),
                                    &all->items[i].values));
        for (int i = 0; i < own->count; i++) {
            const pt_tensor *whole = &own->items[i].values;
            pt_tensor part = pt_tensor_rows(whole, pt_range_piece(pt_tensor_count(whole), round.size, to));
            PT_TRY(add_transfer(list, PT_TRANSFER_SEND,
                                rank_of(sums, pt_round_member(round, sums->replica, to)), &part));
        }
    }
    return PT_OK;
}

pt_status pt_piece_sums_exchange(pt_piece_sums *sums, const pt_instruction *reduction,
                                 pt_piece_transfers *list) {
    pt_subtrees *open = &sum_of(sums, reduction->bucket, reduction->first_node)->open;
    pt_round round = pt_layout_round(sums->layout, reduction->round);
    PT_TRY(join(sums, open, NULL)); /* what the round before has brought */
    if (round.size == 1)
        return take_to_owner(sums, reduction, open, list);
    pt_subtrees own = *open;
    *open = (pt_subtrees){0};
    pt_status status = make_room(sums, reduction, round, &own, open);
    if (status == PT_OK)
        status = list_round(sums, reduction, round, &own, open, list);
    clear(&own);
    return status;
}

pt_status pt_piece_sums_move_tied(pt_piece_sums *sums, const pt_instruction *transfer,
                                  pt_piece_transfers *list) {
    const pt_layout *layout = sums->layout;
    const pt_graph *graph = sums->stage->graph;
    bool sends = transfer->operation == PT_SEND;
    int peer = pt_mesh_rank(layout->mesh, transfer->peer, sums->replica, sums->slice);
    for (int node = 0; node < graph->node_count; node++) {
        if (graph->nodes[node].tie != sums->stage->flat.buckets[transfer->bucket].tie ||
            pt_layout_stage_of(layout, node) != (sends ? sums->stage_index : transfer->peer))
            continue;
        pt_subtrees *closed = &sum_of(sums, transfer->bucket, node)->closed;
        if (sends) {
            PT_TRY(give_away(list, peer, closed));
            continue;
        }
        PT_TRY(
            append_new(sums, closed, (pt_range){0, layout->pieces}, transfer->bucket, layout->mesh.replicas));
        PT_TRY(add_transfer(list, PT_TRANSFER_RECEIVE, peer, &closed->items->values));
    }
    return PT_OK;
}

/* A run of pieces has at most two subtrees of each height. A bucket has its own and those of a round, and a
 * node has spares. Beside the buckets that await closing, one of norms and a tied one may be open. */
int64_t pt_piece_sums_most_bytes(const pt_piece_sums *sums) {
    const pt_flat_params *flat = &sums->stage->flat;
    int64_t pieces = pt_divide_up(sums->layout->pieces, sums->layout->micro_batches), largest[3] = {0};
    for (const pt_bucket *bucket = flat->buckets; bucket < flat->buckets + flat->trained_count; bucket++) {
        int kind = bucket->tie >= 0 ? 2 : bucket->kind == PT_TRAINED_OTHERS;
        largest[kind] = pt_max(largest[kind], bucket->count);
    }
    int64_t copies = pt_min(pieces + 1, 5 * (int64_t)ceil(log2((double)pieces + 1)));
    return (PT_MAX_OPEN_BUCKETS * largest[0] + largest[1] + largest[2]) * copies *
           pt_layout_own_slices(sums->layout) * (int64_t)sizeof(float);
}
