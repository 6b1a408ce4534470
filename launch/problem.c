#include "launch/problem.h"

#include "launch/pretrained.h"
#include "models/head.h"
#include "models/presets.h"
#include "runtime/io/weights_source.h"

/* Evaluation needs no training files, and prediction has only its input. Those then stand as the training
 * data, and this returns true. */
static bool choose_data(pt_session *session) {
    const pt_config *config = session->config;
    pt_data_options *data = &session->data;
    *data = config->data;
    bool has_own_test = session->purpose == PT_TO_EVALUATE && data->source == PT_OWN_FILES && data->test;
    if (session->purpose == PT_TO_PREDICT) {
        pt_shape shape = data->shape.rank > 0 ? data->shape : pt_data_source_shape(data->source);
        *data = (pt_data_options){PT_OWN_FILES, (char *)session->input, .shape = shape,
                                  .context = data->context, .lacks_labels = true};
    } else if (has_own_test) {
        *data = (pt_data_options){PT_OWN_FILES,
                                  data->test,
                                  data->test_labels,
                                  .shape = data->shape,
                                  .classes = data->classes,
                                  .key = "test",
                                  .context = data->context};
    }
    data->only_shapes = session->is_imagined;
    data->has_tokens = pt_model_reads_tokens(&config->model);
    if (data->context == 0 && data->has_tokens && config->model.preset.is_set)
        data->context = config->model.preset.context;
    return has_own_test || session->purpose == PT_TO_PREDICT;
}

static bool has_gaps(const pt_array *tokens) {
    int64_t count = pt_min(pt_shape_count(tokens->shape), 1024), zeros = 0;
    for (int64_t i = 1; i < count; i += 2)
        zeros += pt_array_at(tokens, i) == 0;
    return count >= 16 && zeros == count / 2;
}

static void remark_on_text(const pt_session *session, const pt_listener *listener) {
    const pt_array *tokens = &session->dataset.train_inputs;
    int64_t vocabulary = pt_graph_vocabulary(&session->graph), size = pt_type_size(tokens->type);
    int64_t tail = tokens->storage.size / size - pt_shape_count(tokens->shape);
    if (size == 1 && vocabulary > 2 * (UINT8_MAX + 1) &&
        !pt_config_text(session->config, "data", "tokenizer"))
        pt_notify(listener,
                  "the text is read as bytes, which use 256 of the model's %s; a file of tokens has a name "
                  "that ends in .bin",
                  pt_text_counted(vocabulary, "token").text);
    if (has_gaps(tokens))
        pt_notify(
            listener,
            "every second token of %s is 0, so it may hold wider numbers than the %s that it is read as",
            session->data.train, size == 1 ? "bytes" : "uint16");
    if (session->purpose == PT_TO_PREDICT && tail > 0)
        pt_notify(listener, "the last %s make no whole window, and get no prediction",
                  pt_text_counted(tail, "token").text);
}

/* Trained weights know their classes better than some inputs do. */
static pt_status count_classes(pt_session *session, const char *classifier) {
    int64_t *classes = &session->model.preset.classes;
    if (session->purpose != PT_TO_TRAIN) {
        pt_weights_source source = {0};
        pt_status status = pt_weights_source_open(&source, session->config->train.init);
        const pt_array *weight = status == PT_OK ? pt_safetensors_find(&source.all, classifier) : NULL;
        *classes = weight && weight->shape.rank == 2 ? weight->shape.size[0] : 0;
        pt_weights_source_close(&source);
        PT_TRY(status);
    }
    if (*classes == 0)
        *classes =
            pt_dataset_count_classes(&session->dataset, session->config->loss.kind == PT_CROSS_ENTROPY);
    return *classes > 0 ? PT_OK
                        : PT_REFUSE("the data don't say how many classes there are: set model.classes");
}

pt_status pt_problem_build_graph(const pt_session *session, const pt_model_options *model, pt_graph *graph) {
    PT_TRY(pt_graph_build(graph, model, session->dataset.shape));
    graph->has_chunked_head = pt_head_is_worthwhile(graph, &session->config->loss);
    return PT_OK;
}

static pt_status build_graph(pt_session *session) {
    const pt_config *config = session->config;
    pt_graph *graph = &session->graph;
    session->model = config->model;
    session->model.is_for_inference = session->purpose != PT_TO_TRAIN;
    const pt_preset_options *preset = &config->model.preset;
    if (preset->is_set && preset->classes == 0 && pt_preset_classifier(preset->kind))
        PT_TRY(count_classes(session, pt_preset_classifier(preset->kind)));
    PT_TRY(pt_problem_build_graph(session, &session->model, graph));
    if (session->purpose != PT_TO_TRAIN || graph->values[graph->node_count].needs_gradient)
        return PT_OK;
    return PT_REFUSE("there is nothing to train: %s", config->model.freeze.count > 0
                                                          ? "train.freeze matches every tensor"
                                                          : "no layer has weights");
}

pt_status pt_problem_read(pt_session *session, const pt_listener *listener, const pt_listener *once) {
    const pt_config *config = session->config;
    pt_dataset *dataset = &session->dataset;
    PT_TRY(pt_config_review(config, once));
    if (session->purpose != PT_TO_TRAIN && !config->train.init)
        return PT_REFUSE("name the trained weights, as in --weights runs/NAME/model.safetensors");
    bool tests_on_all = choose_data(session);
    PT_TRY(pt_dataset_open(dataset, &session->data, (uint64_t)config->train.seed, listener));
    PT_TRY(build_graph(session));
    PT_TRY(pt_pretrained_check(session));
    PT_TRY(pt_dataset_fit(dataset, pt_loss_label_form(&config->loss, pt_graph_output(&session->graph)),
                          pt_graph_vocabulary(&session->graph)));
    if (dataset->is_text)
        remark_on_text(session, once);
    if (dataset->ignores_all)
        pt_notify(once, "every training label is -100, which is ignored, so nothing will be learned");
    if (config->data.context > 0 && !dataset->is_text && session->purpose == PT_TO_TRAIN)
        pt_notify(once, "data.context has no effect: it is for a text or a .bin file of tokens");

    int64_t batch_size = pt_min(config->train.batch_size, pt_max(dataset->train.count, dataset->test.count));
    if (session->purpose ==
        PT_TO_PREDICT) /* a language model's outputs are vast, and no row's depend on its batch */
        batch_size = pt_min(batch_size, pt_divide_up(16 * PT_MIB, pt_shape_count(dataset->form.output)) *
                                            session->world->size);
    session->train = (pt_sampler){dataset, &dataset->train, batch_size, config->train.shuffle};
    session->test = (pt_sampler){dataset, tests_on_all ? &dataset->train : &dataset->test, batch_size};
    session->total_steps = config->train.steps > 0
                               ? config->train.steps
                               : config->train.epochs * pt_sampler_steps_per_epoch(&session->train);
    if (session->purpose == PT_TO_EVALUATE && session->test.samples->count == 0)
        return PT_REFUSE("there are no test data to evaluate on: set data.test, or data.validation");
    return PT_OK;
}

/* One value has no variance, so batch norm turns it into its bias and passes no gradient back. */
pt_status pt_problem_check_batch(const pt_session *session, int64_t batch_size, int64_t pieces,
                                 const pt_listener *listener) {
    int64_t samples = session->dataset.train.count, batch = pt_min(batch_size, samples);
    int64_t last = (samples - 1) % batch + 1;
    for (const pt_node *node = session->graph.nodes; node < session->graph.nodes + session->graph.node_count;
         node++) {
        if (node->sum_count == 0 || pt_shape_count(node->shape) > node->shape.size[0] || last >= 2 * pieces)
            continue;
        if (batch <= pieces)
            return PT_REFUSE(
                "layer %s: batch norm can't learn from one sample at a time; raise train.batch_size%s",
                node->name, pieces > 1 ? ", or lower parallel.micro_batches" : "");
        pt_notify(listener, "layer %s: %s a single sample, from which batch norm learns nothing", node->name,
                  batch < 2 * pieces ? "some micro-batches have" : "an epoch's last batch leaves it");
        break;
    }
    return PT_OK;
}
