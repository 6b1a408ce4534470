#include "launch/job/reader.h"

#include "launch/job/metadata.h"
#include "launch/job/untrained_tokens.h"
#include "launch/job/validation.h"
#include "runtime/data/builder.h"
#include "runtime/data/labels.h"

#include "launch/job/head.h"
#include "runtime/data/storage/paging.h"
#include "runtime/io/path_list.h"
#include <math.h>
#include <string.h>

/* Evaluation needs no training files where the weights know their encoding, and prediction has only its
 * input. Those then stand as the training data. */
static void choose_files(const pt_job *job, pt_data_options *data) {
    bool predicts = job->purpose == PT_TO_PREDICT;
    data->lacks_training_data =
        predicts || (job->purpose == PT_TO_EVALUATE && data->source == PT_OWN_FILES && data->test &&
                     (data->inherited || !data->train || !pt_path_list_exists(data->train)));
    if (!data->lacks_training_data)
        return;
    data->shape = job->window > 0        ? PT_SHAPE(1)
                  : data->shape.rank > 0 ? data->shape
                                         : pt_data_source_shape(data->source);
    data->source = job->window > 0 ? PT_SYNTHETIC : PT_OWN_FILES;
    data->train = predicts ? (char *)job->input : data->test;
    data->train_labels = predicts ? NULL : data->test_labels;
    data->test = data->test_labels = NULL;
    data->validation = 0;
    data->samples = job->chunk;
    data->lacks_labels = predicts;
}

/* Of the first or the last layer that has a matrix. The graph can't say, since it is built from the data. */
static bool skips_end(const pt_config *config, bool is_last) {
    const pt_model_options *model = &config->model;
    for (int i = 0; i < model->layer_count; i++) {
        const pt_layer_spec *layer = &model->layers[is_last ? model->layer_count - 1 - i : i];
        const char *type = layer->words.count > 0 ? layer->words.items[0] : "";
        if (strcasecmp(type, "linear") == 0 || strncasecmp(type, "conv", 4) == 0)
            return pt_words_match(&config->train.init_skip, pt_phrase_of("%s.weight", layer->name).text);
    }
    const char *classifier = model->preset.type && is_last ? model->preset.type->classifier : NULL;
    return classifier ? pt_words_match(&config->train.init_skip, classifier)
                      : config->train.init_skip.count > 0;
}

/* A pretrained Llama's positions are far more than a text is usually cut into. */
static int64_t choose_text_context(const pt_job *job) {
    enum { USUAL_CONTEXT = 1024 };
    const pt_config *config = job->config;
    const pt_preset_options *preset = &config->model.preset;
    if (!preset->type || !preset->type->reads_tokens)
        return 0;
    if (preset->type->classifier)
        return config->data.train ? 0 : preset->context;
    if (preset->type == &pt_gpt2_preset || !config->train.init)
        return preset->context;
    const json_t *trained = json_object_get(job->data.inherited, "shape");
    return pt_data_are_settled(&job->data) && json_array_size(trained) == 1
               ? json_integer_value(json_array_get(trained, 0))
               : pt_min(preset->context, USUAL_CONTEXT);
}

/* A preset says enough of its data for a plan. */
static void assume_data(const pt_preset_options *preset, pt_data_options *data) {
    enum { SAMPLES = 1 << 16, IMAGENET_CLASSES = 1000 };
    if (data->source != PT_OWN_FILES || data->train || data->train_labels || data->test || data->supplier)
        return;
    data->source = PT_SYNTHETIC;
    data->samples = data->samples > 0 ? data->samples : SAMPLES;
    if (!preset->type->classifier)
        return;
    data->shape = data->shape.rank > 0 ? data->shape : data->photo_shape;
    data->classes = data->classes > 0 || preset->classes > 0 ? data->classes : IMAGENET_CLASSES;
}

/* Of an embedding's line. */
static int32_t padding_of(const pt_words *words) {
    static const char option[] = "padding_idx=";
    for (int i = 0; i < words->count; i++)
        if (strncasecmp(words->items[i], option, strlen(option)) == 0)
            return (int32_t)strtol(words->items[i] + strlen(option), NULL, 10);
    return -1;
}

static void choose_data(pt_job *job, const pt_listener *listener, const pt_listener *once) {
    const pt_config *config = job->config;
    static char *imagenet[] = {"imagenet"};
    const pt_pretrained *pretrained = &job->pretrained;
    const pt_preset_options *preset = &config->model.preset;
    bool is_for_photos = preset->type && preset->type->classifier && !preset->type->reads_tokens;
    const pt_image_processor *processor = &pretrained->processor;
    pt_data_options *data = &job->data;
    *data = config->data;
    data->label_kind = pt_loss_label_form(&config->loss, PT_SHAPE(1)).kind;
    data->has_tokens = pt_model_reads_tokens(&config->model);
    data->bpe = job->pretrained.bpe;
    data->takes_any_bytes = config->data.tokenizer && strcmp(config->data.tokenizer, PT_BYTE_TOKENS) == 0;
    data->has_init = config->train.init != NULL;
    data->photo_shape =
        processor->shape.rank > 0 || !is_for_photos ? processor->shape : PT_SHAPE(3, 224, 224);
    data->photo_scaling = processor->scaling.count > 0
                              ? processor->scaling
                              : (pt_words){imagenet, is_for_photos && data->has_init};
    data->framing = processor->framing;
    data->classifies_text = pt_model_pools_tokens(&config->model);
    data->needs_texts = data->classifies_text && pt_preset_behind(&config->model);

    data->padding_token = !data->needs_texts ? -1
                          : preset->type     ? preset->classifier.padding
                                             : padding_of(&config->model.layers[0].words);
    data->known_classes = pretrained->classes;
    data->inherited = json_object_get(job->pretrained.metadata, "data");
    data->is_trained = job->purpose != PT_TO_TRAIN;
    data->is_resumed = job->is_resumed && data->inherited;
    data->is_branch = job->is_branch;
    data->has_new_stem = !pt_data_are_settled(data) && skips_end(config, false);
    data->has_new_head =
        !pt_data_are_settled(data) &&
        (skips_end(config, true) || (pt_pretrained_classifier(config) && !config->origin.adapter));
    data->only_shapes = job->is_dry_run;
    data->worker = job->rank;
    data->workers = job->workers;
    data->once = once;
    data->listener = listener;
    data->chat = &pretrained->chat;
    data->end_token = pt_metadata_end_token(pretrained, config);
    data->positions = pt_model_positions(&config->model);
    data->text_context = choose_text_context(job);
    if (job->is_dry_run && preset->type)
        assume_data(preset, data);
    choose_files(job, data);
}

/* Trained weights know their classes better than some inputs do. */
static pt_status count_classes(pt_job *job, const char *classifier) {
    int64_t *classes = &job->model.preset.classes;
    if (job->purpose != PT_TO_TRAIN)
        PT_TRY(pt_pretrained_count_classes(job->config, classifier, classes));
    if (*classes == 0 && job->purpose != PT_TO_TRAIN && job->config->model.preset.type->head[0])
        return PT_REFUSE("these weights have no classifier yet; fine-tune them first, as train.init");
    if (*classes == 0)
        *classes = pt_labels_count_outputs(&job->dataset);
    return *classes > 0 ? PT_OK
                        : PT_REFUSE("the data don't say how many classes there are: set model.classes");
}

static pt_status build_graph(pt_job *job, const pt_listener *once) {
    const pt_config *config = job->config;
    pt_graph *graph = &job->graph;
    job->model = config->model;
    job->model.is_for_inference = job->purpose != PT_TO_TRAIN;
    if (job->model.is_for_inference && !config->origin.adapter) /* as where they have been merged */
        job->model.lora.rank = 0;
    job->model.takes_channels_as_classes =
        config->loss.kind == PT_CROSS_ENTROPY && !config->loss.own.run &&
        (!job->data.inherited || !pt_data_are_settled(&job->data) || job->dataset.schema.has_pixel_classes);
    const pt_preset_options *preset = &config->model.preset;
    if (preset->type && preset->classes == 0 && preset->type->classifier)
        PT_TRY(count_classes(job, preset->type->classifier));
    PT_TRY(pt_job_choose_head(job, once));
    PT_TRY(pt_job_build_graph(job, &job->model, graph));
    if (job->purpose != PT_TO_TRAIN || graph->values[graph->node_count].needs_gradient)
        return PT_OK;
    return PT_REFUSE("there is nothing to train: %s", config->model.freeze.count > 0
                                                          ? "train.freeze matches every tensor"
                                                          : "no layer has weights");
}

/* A model that came with more positions than this run trains still has them. */
static int64_t longest_context(const pt_job *job) {
    const pt_config *config = job->config;
    const pt_dataset *dataset = &job->dataset;
    int64_t own = dataset->has_tokens && dataset->shape.rank == 1 ? dataset->shape.size[0] : 0;
    bool has_loaded = config->train.init || job->is_branch;
    for (const pt_node *node = job->graph.nodes; node < job->graph.nodes + job->graph.node_count; node++)
        has_loaded &= node->type != &pt_positions_layer ||
                      !pt_words_match(&config->train.init_skip, node->parameters[PT_WEIGHT].name);
    if (!has_loaded || own == 0)
        return own;
    return pt_max(own, !job->data.inherited
                           ? pt_model_positions(&config->model)
                           : pt_max(dataset->schema.longest_context, pt_shape_last(dataset->schema.shape)));
}

static pt_status fit_together(pt_job *job, const pt_listener *listener, const pt_listener *once) {
    const pt_config *config = job->config;
    pt_dataset *dataset = &job->dataset;
    choose_data(job, listener, once);
    if (pt_data_are_settled(&job->data))
        PT_TRY(pt_metadata_check_own_code(&job->pretrained, config, job->purpose != PT_TO_PREDICT));
    PT_TRY(pt_dataset_open(dataset, &job->data, (uint64_t)config->train.seed, listener));
    PT_TRY(build_graph(job, once));
    PT_TRY(pt_pretrained_check(&job->pretrained, config, &job->graph, dataset));
    if (!pt_data_are_settled(&job->data) || job->is_branch)
        dataset->schema.longest_context = longest_context(job);
    PT_TRY(pt_dataset_fit(dataset, pt_job_label_form(job, &job->graph), pt_graph_vocabulary(&job->graph)));
    job->data.once = job->data.listener = NULL;
    if (job->purpose == PT_TO_TRAIN) {
        job->documents = pt_metadata_describe(&job->pretrained, config, &job->graph,
                                              dataset->train_set.kind == PT_RECORD_ROWS, &dataset->schema);
        PT_TRY(
            pt_metadata_write(&job->pretrained, config, &job->documents, &dataset->schema, &job->metadata));
    }
    PT_TRY(pt_job_validate(job, once));
    return job->purpose == PT_TO_TRAIN && job->rank == 0 && !job->is_resumed
               ? pt_job_check_untrained_tokens(job)
               : PT_OK;
}

/* Or the data would get the blame for suiting no model. */
static pt_status check_model_is_named(const pt_config *config) {
    const char *init = config->train.init;
    if (!init || config->model.preset.type || config->model.layer_count > 0)
        return PT_OK;
    return PT_REFUSE(
        pt_file_exists(init)
            ? "train.init: no config.json says which model %s holds; describe it in [model] or [layers]"
            : "train.init: %s: no such file; a model on the hub is named as hf:OWNER/NAME",
        init);
}

pt_status pt_job_read_text(pt_job *job, const pt_listener *listener) {
    PT_TRY(pt_pretrained_open(&job->pretrained, job->config, NULL, job->purpose, NULL));
    if (job->pretrained.unusable_cause)
        return PT_REFUSE("%s", job->pretrained.unusable_cause);
    choose_data(job, listener, listener);
    pt_data_options *data = &job->data;
    data->has_tokens = true;
    data->inherited = NULL;
    data->source = PT_OWN_FILES;
    data->train = job->input ? (char *)job->input : data->train;
    data->train_labels = data->test = data->test_labels = NULL;
    data->validation = 0;
    return pt_dataset_open(&job->dataset, data, 0, listener);
}

pt_status pt_job_read_data(pt_job *job, const pt_listener *listener) {
    PT_TRY(pt_pretrained_open(&job->pretrained, job->config, NULL, job->purpose, NULL));
    choose_data(job, listener, NULL);
    return pt_dataset_open(&job->dataset, &job->data, 0, listener);
}

/* Several sources each keep their share. */
static void limit_test(pt_job *job, int64_t most) {
    pt_samples *tested = &job->tested, *sources = job->dataset.source_samples[1];
    int64_t all = tested->count, before = 0, kept = 0;
    if (most >= all)
        return;
    for (int i = 0; i < tested->source_count && tested->sources == sources; i++) {
        before += sources[i].count;
        sources[i].count = llround((double)most * (double)before / (double)all) - kept;
        kept += sources[i].count;
    }
    tested->count = most;
    if (tested->sources == sources)
        job->dataset.test.count = most;
}

pt_status pt_job_read(pt_job *job, const pt_listener *listener, const pt_listener *once) {
    const pt_config *config = job->config;
    pt_dataset *dataset = &job->dataset;
    PT_TRY(
        pt_config_review(config, job->purpose == PT_TO_TRAIN && (!job->is_resumed || job->is_branch), once));
    if (job->purpose != PT_TO_TRAIN && !config->train.init)
        return PT_REFUSE("name the trained weights, as in --weights runs/NAME/model.safetensors");
    if (job->purpose != PT_TO_TRAIN && job->rank == 0 && !pt_file_exists(config->train.init))
        return PT_REFUSE("the weights: %s: no such file", config->train.init);
    PT_TRY(check_model_is_named(config));
    PT_TRY(pt_pretrained_open(&job->pretrained, config, NULL, job->purpose, NULL));
    PT_TRY(fit_together(job, listener, once));
    for (int i = 0; i < PT_DATA_ARRAYS && job->data.source != PT_SYNTHETIC && !job->is_dry_run; i++) {
        const pt_sample_set *set = i < 2 ? &dataset->train_set : &dataset->test_set;
        job->data_prints[i] = pt_paging_fingerprint(set, i % 2 ? &set->labels : &set->inputs);
    }
    if (job->purpose == PT_TO_TRAIN && config->train.patience > 0 && dataset->test.count == 0)
        return PT_REFUSE("train.patience goes by the test loss, and there are no test data: set data.test, "
                         "or data.validation");

    int64_t batch_size = pt_min(config->train.batch_size, pt_max(dataset->train.count, dataset->test.count));
    if (job->window > 0)
        batch_size = job->chunk;
    else if (job->purpose ==
             PT_TO_PREDICT) /* a language model's outputs are vast, and no row's depend on its batch */
        batch_size = pt_min(batch_size,
                            pt_divide_up(16 * PT_MIB, pt_shape_count(dataset->form.output)) * job->workers);
    bool mixes =
        dataset->train.sources && config->data.probabilities.count > 0 && job->purpose == PT_TO_TRAIN;
    job->train = (pt_sampler){dataset,
                              &dataset->train,
                              batch_size,
                              config->train.shuffle,
                              true,
                              .drops_last = config->train.drops_last && !mixes,
                              mixes ? config->data.probabilities.items : NULL};
    job->tested = job->data.lacks_training_data ? dataset->train : dataset->test;
    if (config->output.eval_samples > 0 && job->purpose != PT_TO_PREDICT)
        limit_test(job, config->output.eval_samples);
    job->test = (pt_sampler){dataset, &job->tested, batch_size};
    pt_job_go_on_from(job, &(pt_data_position){0});
    if (job->purpose == PT_TO_TRAIN && !job->is_branch &&
        config->rate.decay_steps > pt_max(job->total_steps - config->rate.warmup_steps, 0))
        return PT_REFUSE(
            "train.decay_steps is %s, but only %s follow the warm-up",
            pt_text_number(config->rate.decay_steps).text,
            pt_text_counted(pt_max(job->total_steps - config->rate.warmup_steps, 0), "step").text);
    if (job->purpose == PT_TO_EVALUATE && job->test.samples->count == 0)
        return PT_REFUSE("there are no test data to evaluate on: set data.test, or data.validation");
    return PT_OK;
}
