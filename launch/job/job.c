#include "launch/job/job.h"

#include "launch/job/validation.h"
#include "launch/train/class_metrics.h"
#include "models/fused_linear_loss.h"
#include "models/presets/presets.h"
#include "runtime/data/labels.h"
#include "runtime/io/formats/weights_source.h"

#include <string.h>

/* Evaluation needs no training files where the weights know their encoding, and prediction has only its
 * input. Those then stand as the training data. */
static void choose_files(const pt_session *session, pt_data_options *data) {
    bool predicts = session->purpose == PT_TO_PREDICT;
    data->lacks_training_data =
        predicts || (session->purpose == PT_TO_EVALUATE && data->source == PT_OWN_FILES && data->test &&
                     (data->inherited || !data->train || !pt_file_exists(data->train)));
    if (!data->lacks_training_data)
        return;
    data->shape = session->window > 0    ? PT_SHAPE(session->window)
                  : data->shape.rank > 0 ? data->shape
                                         : pt_data_source_shape(data->source);
    data->source = session->window > 0 ? PT_SYNTHETIC : PT_OWN_FILES;
    data->train = predicts ? (char *)session->input : data->test;
    data->train_labels = predicts ? NULL : data->test_labels;
    data->test = data->test_labels = NULL;
    data->validation = 0;
    data->samples = session->window > 0;
    data->lacks_labels = predicts;
}

/* Of the first or the last layer that has a matrix. The graph can't say, since it is built from the data. */
static bool skips_end(const pt_config *config, bool is_last) {
    const pt_model_options *model = &config->model;
    for (int i = 0; i < model->layer_count; i++) {
        const pt_layer_spec *layer = &model->layers[is_last ? model->layer_count - 1 - i : i];
        const char *type = layer->words.count > 0 ? layer->words.items[0] : "";
        if (strcasecmp(type, "linear") == 0 || strcasecmp(type, "conv2d") == 0)
            return pt_words_match(&config->train.init_skip, pt_phrase_of("%s.weight", layer->name).text);
    }
    const char *classifier =
        model->preset.is_set && is_last ? pt_preset_classifier(model->preset.kind) : NULL;
    return classifier ? pt_words_match(&config->train.init_skip, classifier)
                      : config->train.init_skip.count > 0;
}

static void choose_data(pt_session *session, const pt_listener *once) {
    const pt_config *config = session->config;
    static char *imagenet[] = {"imagenet"};
    const pt_pretrained *pretrained = &session->pretrained;
    const pt_preset_options *preset = &config->model.preset;
    bool is_for_photos = preset->is_set && pt_preset_classifier(preset->kind);
    pt_data_options *data = &session->data;
    *data = config->data;
    data->label_kind = pt_loss_label_form(&config->loss, PT_SHAPE(1)).kind;
    data->has_tokens = pt_model_reads_tokens(&config->model);
    data->bpe = session->pretrained.bpe;
    data->takes_any_bytes = config->data.tokenizer && strcmp(config->data.tokenizer, PT_BYTE_TOKENS) == 0;
    data->has_init = config->train.init != NULL;
    data->photo_shape =
        pretrained->photo_shape.rank > 0 || !is_for_photos ? pretrained->photo_shape : PT_SHAPE(3, 224, 224);
    data->photo_scaling = pretrained->photo_scaling.count > 0
                              ? pretrained->photo_scaling
                              : (pt_words){imagenet, is_for_photos && data->has_init};
    data->inherited = json_object_get(session->pretrained.metadata, "data");
    data->is_trained = session->purpose != PT_TO_TRAIN;
    data->is_resumed = session->is_resumed && data->inherited;
    data->has_new_stem = !pt_data_are_settled(data) && skips_end(config, false);
    data->has_new_head = !pt_data_are_settled(data) && skips_end(config, true);
    data->only_shapes = session->is_dry_run;
    data->worker = session->world->rank;
    data->workers = session->world->size;
    data->once = once;
    if (data->context == 0 && data->has_tokens && preset->is_set)
        data->context = preset->context;
    choose_files(session, data);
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
        *classes = pt_labels_count_outputs(&session->dataset);
    return *classes > 0 ? PT_OK
                        : PT_REFUSE("the data don't say how many classes there are: set model.classes");
}

static pt_label_form form_of(const pt_session *session, const pt_graph *graph) {
    pt_label_form form = pt_loss_label_form(&session->config->loss, pt_graph_output(graph));
    form.has_pixel_classes = graph->has_pixel_classes;
    form.is_bounded = pt_graph_last_computation(graph)->type->is_activation;
    return form;
}

pt_status pt_job_build_graph(const pt_session *session, const pt_model_options *model, pt_graph *graph) {
    PT_TRY(pt_graph_build(graph, model, session->dataset.shape));
    graph->has_fused_loss = pt_linear_loss_is_worthwhile(graph, &session->config->loss);
    graph->shows_outputs = (session->purpose == PT_TO_EVALUATE || session->dataset.test.count > 0) &&
                           pt_class_metrics_is_possible(form_of(session, graph));
    return PT_OK;
}

static pt_status build_graph(pt_session *session) {
    const pt_config *config = session->config;
    pt_graph *graph = &session->graph;
    session->model = config->model;
    session->model.is_for_inference = session->purpose != PT_TO_TRAIN;
    session->model.takes_channels_as_classes =
        config->loss.kind == PT_CROSS_ENTROPY && !config->loss.own.run &&
        (!session->data.inherited || !pt_data_are_settled(&session->data) ||
         session->dataset.schema.has_pixel_classes);
    const pt_preset_options *preset = &config->model.preset;
    if (preset->is_set && preset->classes == 0 && pt_preset_classifier(preset->kind))
        PT_TRY(count_classes(session, pt_preset_classifier(preset->kind)));
    PT_TRY(pt_job_build_graph(session, &session->model, graph));
    if (session->purpose != PT_TO_TRAIN || graph->values[graph->node_count].needs_gradient)
        return PT_OK;
    return PT_REFUSE("there is nothing to train: %s", config->model.freeze.count > 0
                                                          ? "train.freeze matches every tensor"
                                                          : "no layer has weights");
}

/* A model that came with more positions than this run trains still has them. */
static int64_t longest_context(const pt_session *session) {
    const pt_config *config = session->config;
    const pt_dataset *dataset = &session->dataset;
    int64_t own = dataset->has_tokens && dataset->shape.rank == 1 ? dataset->shape.size[0] : 0;
    bool has_loaded = config->train.init != NULL;
    for (const pt_node *node = session->graph.nodes; node < session->graph.nodes + session->graph.node_count;
         node++)
        has_loaded &= node->type != &pt_positions_layer ||
                      !pt_words_match(&config->train.init_skip, node->parameters[PT_WEIGHT].name);
    if (!has_loaded || own == 0)
        return own;
    return pt_max(own, !session->data.inherited
                           ? pt_model_positions(&config->model)
                           : pt_max(dataset->schema.longest_context, pt_shape_last(dataset->schema.shape)));
}

static pt_status fit_together(pt_session *session, const pt_listener *listener, const pt_listener *once) {
    const pt_config *config = session->config;
    pt_dataset *dataset = &session->dataset;
    choose_data(session, once);
    if (pt_data_are_settled(&session->data))
        PT_TRY(pt_pretrained_check_own_code(&session->pretrained, config, session->purpose != PT_TO_PREDICT));
    PT_TRY(pt_dataset_open(dataset, &session->data, (uint64_t)config->train.seed, listener));
    PT_TRY(build_graph(session));
    PT_TRY(pt_pretrained_check(&session->pretrained, config, &session->graph, dataset));
    if (!pt_data_are_settled(&session->data))
        dataset->schema.longest_context = longest_context(session);
    PT_TRY(pt_dataset_fit(dataset, form_of(session, &session->graph), pt_graph_vocabulary(&session->graph)));
    session->data.once = NULL;
    if (session->purpose == PT_TO_TRAIN)
        PT_TRY(pt_pretrained_write_metadata(config, &dataset->schema, &session->metadata));
    return pt_job_validate(session, once);
}

pt_status pt_job_read(pt_session *session, const pt_listener *listener, const pt_listener *once) {
    const pt_config *config = session->config;
    pt_dataset *dataset = &session->dataset;
    PT_TRY(pt_config_review(config, session->purpose == PT_TO_TRAIN && !session->is_resumed, once));
    if (session->purpose != PT_TO_TRAIN && !config->train.init)
        return PT_REFUSE("name the trained weights, as in --weights runs/NAME/model.safetensors");
    if (session->purpose != PT_TO_TRAIN && session->world->rank == 0 && !pt_file_exists(config->train.init))
        return PT_REFUSE("the weights: %s: no such file", config->train.init);
    PT_TRY(pt_pretrained_open(&session->pretrained, config, NULL, NULL));
    PT_TRY(fit_together(session, listener, once));
    if (session->purpose == PT_TO_TRAIN && config->train.patience > 0 && dataset->test.count == 0)
        return PT_REFUSE("train.patience goes by the test loss, and there are no test data: set data.test, "
                         "or data.validation");

    int64_t batch_size = pt_min(config->train.batch_size, pt_max(dataset->train.count, dataset->test.count));
    if (session->purpose ==
        PT_TO_PREDICT) /* a language model's outputs are vast, and no row's depend on its batch */
        batch_size = pt_min(batch_size, pt_divide_up(16 * PT_MIB, pt_shape_count(dataset->form.output)) *
                                            session->world->size);
    session->train = (pt_sampler){dataset, &dataset->train, batch_size, config->train.shuffle, true};
    session->test = (pt_sampler){
        dataset, session->data.lacks_training_data ? &dataset->train : &dataset->test, batch_size};
    session->total_steps = config->train.steps > 0
                               ? config->train.steps
                               : config->train.epochs * pt_sampler_steps_per_epoch(&session->train);
    if (session->purpose == PT_TO_EVALUATE && session->test.samples->count == 0)
        return PT_REFUSE("there are no test data to evaluate on: set data.test, or data.validation");
    return PT_OK;
}

/* One value has no variance, so batch norm turns it into its bias and passes no gradient back. */
pt_status pt_job_check_batch(const pt_session *session, int64_t batch_size, int64_t pieces,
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
