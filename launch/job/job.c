#include "launch/job/job.h"

#include "models/fused_linear_loss.h"

const char *const pt_data_keys[PT_DATA_ARRAYS] = {"train", "train_labels", "test", "test_labels"};

/* So that the host can score an evaluation class by class, or label by label. */
static bool has_few_outputs(pt_label_form form) {
    enum { MOST_CLASSES = 1024 };
    int64_t most = form.kind == PT_REAL_LABELS    ? PT_MAX_COLUMNS
                   : form.kind == PT_CLASS_LABELS ? MOST_CLASSES
                                                  : 1;
    return form.output.rank == 1 && form.output.size[0] <= most;
}

pt_label_form pt_job_label_form(const pt_job *job, const pt_graph *graph) {
    pt_label_form form = pt_loss_label_form(&job->config->loss, pt_graph_output(graph));
    form.has_pixel_classes = graph->has_pixel_classes;
    form.is_bounded = pt_graph_last_computation(graph)->type->is_activation;
    return form;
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
    int64_t last = (samples - 1) % batch + 1;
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

void pt_job_close(pt_job *job) {
    pt_graph_destroy(&job->graph);
    pt_dataset_close(&job->dataset);
    pt_pretrained_close(&job->pretrained);
    pt_model_documents_destroy(&job->documents);
    free(job->metadata);
    *job = (pt_job){0};
}
