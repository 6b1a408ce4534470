/* A last linear layer and its cross-entropy, run together a chunk of rows at a time, so that a large
 * vocabulary's logits never exist whole. Their rows, and the weight, are padded for the tensor cores. */
#pragma once

#include "models/loss.h"
#include "models/pass.h"

/* Whether the model ends in such a layer, and whether that gains by it. */
bool pt_linear_loss_is_possible(const pt_graph *graph, const pt_loss_options *loss);
bool pt_linear_loss_is_worthwhile(const pt_graph *graph, const pt_loss_options *loss);

/* Takes the place of the last node's forward and the loss, and in training of that node's backward too. */
pt_status pt_linear_loss_run(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input);

/* Where the classes are sliced, each of so many chunks takes these two calls. Between them, the caller
 * all-gathers the summaries. */
pt_status pt_linear_loss_summarise(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input, int chunk,
                                   int chunks);
pt_tensor pt_linear_loss_summaries(const pt_pass *pass);
pt_status pt_linear_loss_finish(pt_pass *pass, const pt_loss *loss, const pt_loss_input *input, int chunk,
                                int chunks);
