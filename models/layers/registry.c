#include "models/layer.h"

extern const pt_layer_type pt_tanh_layer, pt_sigmoid_layer, pt_gelu_layer, pt_avgpool2d_layer,
    pt_global_avgpool_layer, pt_adaptive_avgpool2d_layer, pt_batchnorm_layer, pt_layernorm_layer,
    pt_attention_layer, pt_conv2d_layer, pt_conv1d_layer, pt_conv_transpose2d_layer, pt_upsample_layer,
    pt_groupnorm_layer, pt_concat_layer, pt_transpose_layer, pt_pool_layer, pt_class_token_layer,
    pt_token_types_layer;

static const pt_layer_type *const types[] = {
    &pt_linear_layer,
    &pt_relu_layer,
    &pt_silu_layer,
    &pt_tanh_layer,
    &pt_sigmoid_layer,
    &pt_gelu_layer,
    &pt_dropout_layer,
    &pt_flatten_layer,
    &pt_add_layer,
    &pt_mul_layer,
    &pt_conv2d_layer,
    &pt_maxpool2d_layer,
    &pt_avgpool2d_layer,
    &pt_global_avgpool_layer,
    &pt_adaptive_avgpool2d_layer,
    &pt_batchnorm_layer,
    &pt_layernorm_layer,
    &pt_rmsnorm_layer,
    &pt_embedding_layer,
    &pt_positions_layer,
    &pt_attention_layer,
    &pt_conv1d_layer,
    &pt_conv_transpose2d_layer,
    &pt_upsample_layer,
    &pt_groupnorm_layer,
    &pt_concat_layer,
    &pt_reshape_layer,
    &pt_transpose_layer,
    &pt_pool_layer,
    &pt_class_token_layer,
    &pt_token_types_layer,
};

int pt_layer_type_count(void) {
    return PT_LENGTH(types); /* NOLINT(bugprone-sizeof-expression): an array of pointers */
}

const pt_layer_type *pt_layer_type_at(int index) {
    return types[index];
}

pt_status pt_layer_type_find(const char *name, const pt_layer_type **type) {
    const char *names[sizeof types / sizeof(void *) + 1] = {0};
    for (int i = 0; i < pt_layer_type_count(); i++)
        names[i] = types[i]->name;
    int index;
    PT_TRY(pt_parse_choice(name, names, &index));
    *type = types[index];
    return PT_OK;
}
