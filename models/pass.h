/* One micro-batch, or one piece of it, on its way through a chunk of a stage, forward and back. It owns the
 * values, what backward needs of them, and their gradients, and releases each after its last reader. */
#pragma once

#include "models/stage.h"

typedef struct {
    pt_tensor value, gradient; /* of the value with this number */
    /* Kept by the node with this number. */
    pt_saved saved;                                         /* until its backward_input */
    pt_tensor inputs[PT_MAX_LAYER_INPUTS], output_gradient; /* until its backward_weight */
    pt_tensor addends[2];                                   /* of its input, until its forward */
    pt_tensor aux, sums;                                    /* until the later of the two */
    pt_tensor kept[PT_MAX_LAYER_INPUTS]; /* its inputs from before its segment, until that is recomputed */
} pt_pass_slot;

typedef struct pt_pass {
    const pt_stage *stage;
    pt_range values;     /* those that the chunk makes, reads or hands on lie among these */
    pt_pass_slot *slots; /* one for each of them */
    pt_range rows;       /* of the whole batch; there may be none */
    int64_t summed_rows; /* of the micro-batch, on all replicas */
    uint64_t step;
    bool training;
    pt_documents documents;
    int64_t first_position; /* where the model generates */
    pt_tensor labels;
    /* Where a batch is computed in pieces, those of one micro-batch go through each node together. */
    int piece;                    /* of the batch; -1 for a replica's one pass without any */
    pt_range summed_pieces;       /* of the micro-batch, on all replicas */
    const struct pt_pass *leader; /* the first of this worker's, unless this is that */
    pt_gradient
        *gradients; /* where the node at hand writes its parameters', in place of the stage; or NULL */
} pt_pass;

pt_status pt_pass_open(pt_pass *pass, const pt_stage *stage, pt_range nodes);
void pt_pass_close(pt_pass *pass);
/* A second owner of all that forward has saved, for a backward that leaves the original as it is. */
pt_status pt_pass_share(const pt_pass *original, pt_pass *pass);

PT_INLINE pt_pass_slot *pt_pass_at(const pt_pass *pass, int number) {
    return &pass->slots[number - pass->values.first];
}

/* A tensor for this micro-batch's rows of a value, or of its gradient. */
pt_status pt_pass_take(const pt_pass *pass, int value, bool is_gradient, pt_tensor *tensor);

pt_layer_call pt_pass_call(const pt_pass *pass, int node);

/* Where the node's gradients are to be written now. */
void pt_pass_claim_gradients(const pt_pass *pass, int node, pt_gradient gradients[PT_MAX_LAYER_PARAMETERS]);

/* For a node that takes sums, before its forward and again before its backward_input. The caller then adds
 * the other replicas' to `*sums`. */
pt_status pt_pass_take_sums(pt_pass *pass, int index, bool goes_back, pt_tensor *sums);

/* For a node that exchanges: the value or gradient that its collective works on in place, in equal shares. It
 * is copied first if anything else sees it. */
pt_status pt_pass_prepare_exchange(pt_pass *pass, int index, bool goes_back, pt_tensor *whole);

/* How a forward is to run. */
enum {
    PT_MAKES_OUTPUT = 1,
    PT_SAVES = 2,   /* what backward needs; without the output, that may spare the node's work */
    PT_REPEATS = 4, /* it has run before */
    PT_NEXT_FOLLOWS =
        8 /* at once, so that it may be left the work, and nobody looks at the output until then */
};

/* Needs the node's inputs among the slots' values. */
pt_status pt_pass_forward(pt_pass *pass, int index, unsigned manner);
/* Needs the gradient of the node's output, and adds to those of its inputs. It runs for every node whose
 * output needs a gradient. */
pt_status pt_pass_backward_input(pt_pass *pass, int node);
/* Runs for every trainable node, at any time after its backward_input. */
pt_status pt_pass_backward_weight(pt_pass *pass, int node);

/* Leaves only the last row of every value, for the nodes that are still to run. */
void pt_pass_keep_last_row(pt_pass *pass);

/* To recompute a segment of nodes: keep its inputs before a forward that saves nothing. Later, restore them
 * for a forward that saves, and drop what that leaves for later nodes, which have run already. */
void pt_pass_keep_inputs(pt_pass *pass, int first_node, int end_node);
void pt_pass_restore_inputs(pt_pass *pass, int first_node, int end_node);
void pt_pass_drop_values(pt_pass *pass, int end_node);
