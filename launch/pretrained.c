#include "launch/pretrained.h"

#include <jansson.h>
#include <string.h>

static pt_status point_beside(const char *weights, const char *name, char **path) {
    if (pt_is_folder(weights))
        return pt_text_set(path, "%s/%s", weights, name);
    return pt_text_set(path, "%.*s/%s", (int)(strrchr(weights, '/') - weights), weights,
                       name); /* it is absolute */
}

static pt_status compare_gpt2(json_t *theirs, const pt_config *config) {
    const pt_preset_options *ours = &config->model.preset;
    bool is_whole = config->train.init_skip.count == 0; /* else the user may mean another size */
    const struct {
        const char *theirs, *ours;
        int64_t value;
    } sizes[] = {{"n_head", "heads", ours->heads},
                 {"n_layer", "layers", ours->layers},
                 {"n_embd", "width", ours->width},
                 {"n_positions", "context", ours->context},
                 {"vocab_size", "vocab", ours->vocab}};
    for (int i = 0; i < (is_whole ? PT_LENGTH(sizes) : 1); i++) {
        json_t *size = json_object_get(theirs, sizes[i].theirs);
        if (json_is_integer(size) && json_integer_value(size) != sizes[i].value)
            return PT_REFUSE("its %s is %lld, but the model has %lld; set model.%s", sizes[i].theirs,
                             (long long)json_integer_value(size), (long long)sizes[i].value, sizes[i].ours);
    }
    const char *activation = json_string_value(json_object_get(theirs, "activation_function"));
    json_t *epsilon = json_object_get(theirs, "layer_norm_epsilon");
    if (activation && strcmp(activation, "gelu_new") != 0 && strcmp(activation, "gelu_pytorch_tanh") != 0)
        return PT_REFUSE("its activation_function is %s, and the preset has only gelu_new", activation);
    if (json_is_number(epsilon) && (float)json_number_value(epsilon) != 1e-5F)
        return PT_REFUSE("its layer_norm_epsilon is %g, and the preset has only 1e-5",
                         json_number_value(epsilon));
    if (json_is_true(json_object_get(theirs, "scale_attn_by_inverse_layer_idx")) ||
        json_is_false(json_object_get(theirs, "scale_attn_weights")))
        return PT_REFUSE("it scales attention otherwise than the preset does");
    return PT_OK;
}

static pt_status check(const pt_session *session, char **path) {
    const pt_config *config = session->config;
    const pt_dataset *dataset = &session->dataset;
    bool reads_bytes = dataset->is_text && dataset->train_inputs.type == PT_U8 &&
                       !pt_config_text(config, "data", "tokenizer");
    for (int i = 0; i < 2 && reads_bytes; i++) {
        PT_TRY(point_beside(config->train.init, i == 0 ? "merges.txt" : "tokenizer.json", path));
        if (pt_file_exists(*path))
            return PT_REFUSE("%s: these weights have a tokenizer of their own, and ptrain reads a text as "
                             "bytes; give it a .bin "
                             "file of that tokenizer's tokens, or set data.tokenizer = bytes",
                             *path);
    }
    if (session->graph.preset != PT_GPT2)
        return PT_OK;
    PT_TRY(point_beside(config->train.init, "config.json", path));
    json_t *theirs = json_load_file(*path, 0, NULL);
    const char *type = json_string_value(json_object_get(theirs, "model_type"));
    pt_status status = type && strcmp(type, "gpt2") == 0 ? compare_gpt2(theirs, config) : PT_OK;
    json_decref(theirs);
    PT_TRY_AT(status, "%s", *path);
    return PT_OK;
}

pt_status pt_pretrained_check(const pt_session *session) {
    char *path = NULL;
    pt_status status = session->config->train.init ? check(session, &path) : PT_OK;
    free(path);
    return status;
}
