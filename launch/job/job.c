#include "launch/job/job.h"

#include "models/fused_linear_loss.h"

const char *const pt_data_keys[PT_DATA_ARRAYS] = {"train", "train_labels", "test", "test_labels"};

/* So that the host can score an evaluation class by class, or label by label. */
static bool has_few_outputs(pt_label_form form) {
    enum { MOST_CLASSES = 1024 };
    int64_t most = form.kind == PT_REAL_LABELS    ? PT_MAX_COLUMNS
                   : form.kind == PT_CLASS_LABELS ? MOST_CLASSES
                                                  : 1;
    if (pt_label_form_is_mask(&form))
        return pt_label_form_classes(&form) <= MOST_CLASSES;
    return form.output.rank == 1 && form.output.size[0] <= most;
}

pt_label_form pt_job_label_form(const pt_job *job, const pt_graph *graph) {
    pt_label_form form = pt_loss_label_form(&job->config->loss, pt_graph_output(graph));
    form.has_pixel_classes = graph->has_pixel_classes;
    form.is_bounded = pt_graph_last_computation(graph)->type->is_activation;
    return form;
}

bool pt_job_writes_text(const pt_job *job) {
    const pt_dataset *dataset = &job->dataset;
    return dataset->has_tokens && dataset->form.kind == PT_CLASS_LABELS && dataset->form.output.rank == 2 &&
           !job->config->loss.own.run;
}

pt_status pt_job_build_graph(const pt_job *job, const pt_model_options *model, pt_graph *graph) {
    PT_TRY(pt_graph_build(graph, model, job->dataset.shape));
    graph->drops_master_weights = graph->has_adapters || job->purpose != PT_TO_TRAIN;
    graph->cached_positions = job->window;
    graph->can_fuse_loss = pt_linear_loss_is_possible(graph, &job->config->loss);
    graph->has_fused_loss = pt_linear_loss_is_worthwhile(graph, &job->config->loss);
    graph->shows_outputs = (job->purpose == PT_TO_EVALUATE || job->dataset.test.count > 0) &&
                           has_few_outputs(pt_job_label_form(job, graph));
    return PT_OK;
}

/* One value has no variance, so batch norm turns it into its bias and passes no gradient back. */
pt_status pt_job_check_batch(const pt_job *job, int64_t batch_size, int64_t pieces,
                             const pt_listener *listener) {
    int64_t samples = job->dataset.train.count, batch = pt_min(batch_size, samples);
    int64_t last = job->train.drops_last || job->train.probabilities ? batch : (samples - 1) % batch + 1;
    for (const pt_node *node = job->graph.nodes; node < job->graph.nodes + job->graph.node_count; node++) {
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

void pt_job_go_on_from(pt_job *job, const pt_data_position *position) {
    const pt_samples *train = &job->dataset.train;
    const pt_train_options *options = &job->config->train;
    pt_data_position *origin = &job->origin;
    *origin = (pt_data_position){position->step,
                                 .source_count = job->train.probabilities ? train->source_count : 1};
    bool has_any = false;
    for (int i = 0; i < origin->source_count; i++) {
        origin->sources[i].print =
            job->train.probabilities ? job->dataset.train_set.sources[i].print : job->data_prints[0];
        origin->sources[i].samples = job->train.probabilities ? train->sources[i].count : train->count;
        for (int j = 0; j < position->source_count; j++) {
            int earlier =
                (i + j) % position->source_count; /* its own place first, in case one is listed twice */
            if (position->sources[earlier].print != origin->sources[i].print ||
                position->sources[earlier].samples != origin->sources[i].samples)
                continue;
            origin->sources[i].draws = position->sources[earlier].draws;
            has_any = true;
            break;
        }
    }
    origin->drawn = !job->train.probabilities ? origin->sources[0].draws : has_any ? position->drawn : 0;
    job->train.origin = origin;
    job->total_steps =
        options->steps > 0 ? options->steps : pt_sampler_steps_for(&job->train, options->epochs);
}

void pt_job_close(pt_job *job) {
    pt_graph_destroy(&job->graph);
    pt_dataset_close(&job->dataset);
    pt_pretrained_close(&job->pretrained);
    pt_model_documents_destroy(&job->documents);
    pt_words_destroy(&job->skipped);
    pt_words_destroy(&job->trained_whole);
    free(job->metadata);
    *job = (pt_job){0};
}
