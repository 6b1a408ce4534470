/* The nodes that change a value's form. Each only copies a worker's own part out of a whole, or into one; the
 * step program has the collectives. */
#include "models/layer.h"

static pt_status zero(const pt_layer_call *call, const pt_tensor *tensor) {
    return call->device->backend->zero(call->device, tensor->data, pt_tensor_bytes(tensor));
}

static pt_status move_rows(const pt_layer_call *call, const pt_tensor *whole, const pt_tensor *part,
                           bool to_whole) {
    void *place =
        pt_element(call->type, whole->data, pt_layer_call_own_rows(call).first * pt_shape_last(part->shape));
    return call->device->backend->copy(call->device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE,
                                       to_whole ? place : part->data, to_whole ? part->data : place,
                                       pt_tensor_bytes(part));
}

static pt_status put_rows(const pt_layer_call *call, const pt_tensor *part, pt_tensor *whole) {
    return move_rows(call, whole, part, true);
}

static pt_status take_rows(const pt_layer_call *call, const pt_tensor *whole, pt_tensor *part) {
    return move_rows(call, whole, part, false);
}

static pt_status take_gradient_rows(const pt_layer_call *call, const pt_saved *saved, const pt_tensor *whole,
                                    pt_tensor *part) {
    return take_rows(call, whole, part);
}

static pt_status put_gradient_rows(const pt_layer_call *call, const pt_saved *saved, const pt_tensor *part,
                                   pt_tensor *whole) {
    if (!pt_node_exchanges(call->node))
        PT_TRY(zero(call, whole));
    return put_rows(call, part, whole);
}

const pt_layer_type pt_gather_rows_layer = {
    .name = "all-gather", .forward = put_rows, .backward_input = take_gradient_rows};
const pt_layer_type pt_scatter_rows_layer = {
    .name = "reduce-scatter", .forward = take_rows, .backward_input = put_gradient_rows};
const pt_layer_type pt_take_rows_layer = {
    .name = "own rows", .forward = take_rows, .backward_input = put_gradient_rows};

bool pt_node_exchanges(const pt_node *node) {
    return node->type == &pt_gather_rows_layer || node->type == &pt_scatter_rows_layer;
}

bool pt_node_exchanges_first(const pt_node *node, bool goes_back) {
    return node->type == (goes_back ? &pt_gather_rows_layer : &pt_scatter_rows_layer);
}

static pt_status move_features(const pt_layer_call *call, const pt_tensor *whole, const pt_tensor *part,
                               bool to_whole) {
    pt_slice own = pt_slicing_slice(&call->node->slicing, call->slice);
    for (int64_t i = 0, done = 0; done < own.count; done += own.parts[i++].count) {
        void *places[] = {pt_element(call->type, whole->data, own.parts[i].first),
                          pt_element(call->type, part->data, done)};
        const pt_strides strides[] = {{call->node->slicing.size}, {own.count}};
        pt_row_copy copy = {1,
                            pt_tensor_count(part) / own.count,
                            own.parts[i].count,
                            call->type,
                            call->type,
                            places[to_whole],
                            places[!to_whole],
                            strides[to_whole],
                            strides[!to_whole]};
        PT_TRY(call->device->kernels->copy_rows(call->device, &copy));
    }
    return PT_OK;
}

static pt_status take_features(const pt_layer_call *call, const pt_tensor *whole, pt_tensor *part) {
    return move_features(call, whole, part, false);
}

static pt_status put_gradient_features(const pt_layer_call *call, const pt_saved *saved,
                                       const pt_tensor *part, pt_tensor *whole) {
    PT_TRY(zero(call, whole));
    return move_features(call, whole, part, true);
}

const pt_layer_type pt_take_features_layer = {
    .name = "own features", .forward = take_features, .backward_input = put_gradient_features};
