#include "launch/job/untrained_tokens.h"

#include "models/state_dict.h"
#include "runtime/io/formats/weights_source.h"

#include "runtime/data/storage/record_index.h"
#include <math.h>
#include <stdlib.h>

/* Of squared lengths. Rows that were drawn or trained apart lie further from each other than from zero. */
static const double ALIKE = 1e-2, VANISHING = 1e-6;

typedef struct {
    const pt_job *job;
    pt_weights_source source;
    const pt_array *head;
    bool *is_learned; /* by token */
    float *row;
} search;

/* The squared distance of a row from `from`, or from zero. It stops once that is above `enough`. */
static double distance(const pt_array *head, int64_t row, const float *from, double enough) {
    float values[32];
    int64_t width = head->shape.size[1];
    double sum = 0;
    for (int64_t first = 0; first < width && sum <= enough; first += PT_LENGTH(values)) {
        int64_t count = pt_min(width - first, PT_LENGTH(values));
        pt_array_read(head, (pt_range){row * width + first, count}, values);
        for (int64_t i = 0; i < count; i++) {
            double difference = values[i] - (from ? from[first + i] : 0);
            sum += difference * difference;
        }
    }
    return sum;
}

static bool is_untrained(const search *search, int32_t token) {
    enum { SAMPLES = 64 };
    const pt_array *head = search->head;
    int64_t rows = head->shape.size[0], width = head->shape.size[1];
    double length = distance(head, token, NULL, INFINITY), usual = 0;
    for (int i = 0; i < SAMPLES; i++)
        usual += distance(head, rows * i / SAMPLES, NULL, INFINITY) / SAMPLES;
    pt_array_read(head, (pt_range){token * width, width}, search->row);
    for (int64_t other = 0; other < rows; other++)
        if (other != token && distance(head, other, search->row, ALIKE * length) <= ALIKE * length)
            return true;
    return length <= VANISHING * usual;
}

static pt_status check(search *search, const char *weights) {
    const pt_graph *graph = &search->job->graph;
    const pt_bpe *bpe = search->job->pretrained.bpe;
    const pt_parameter *weight = &graph->nodes[graph->node_count - 1].parameters[PT_WEIGHT];
    PT_TRY(pt_weights_source_open(&search->source, weights));
    search->head = pt_graph_find_in_file(graph, &search->source.all, weight->name);
    if (!search->head || !pt_shape_equal(search->head->shape, weight->shape))
        return PT_OK; /* loading will say so */
    PT_NEW(search->row, weight->shape.size[1]);
    PT_NEW(search->is_learned, pt_bpe_size(bpe));
    const pt_sample_set *set = &search->job->dataset.train_set;
    for (int64_t row = 0; row < set->records.count; row++) {
        const pt_record *record = pt_set_pass_to(set, row);
        for (const int32_t *token = record->tokens; token < record->tokens + record->count; token++)
            search->is_learned[*token & ~PT_LEARNED] |= (*token & PT_LEARNED) != 0;
    }
    for (int32_t index = 0, token, size; (token = pt_bpe_added_token_at(bpe, index)) >= 0; index++) {
        if (!search->is_learned[token] || token >= weight->shape.size[0] || !is_untrained(search, token))
            continue;
        const char *name = pt_bpe_token_bytes(bpe, token, &size);
        return PT_REFUSE("the records teach the token %.*s, which these weights never learned: its row in %s "
                         "is zero, or all but equal to another. While that is frozen, the model can't learn "
                         "to write it. Start from the model's instruct version, or %s",
                         (int)pt_min(size, 100), name, weight->name,
                         graph->has_adapters
                             ? pt_phrase_of("train those rows too, with lora.modules_to_save = %s, %s",
                                            pt_graph_module_name(graph, 0).text,
                                            pt_graph_module_name(graph, graph->node_count - 1).text)
                                   .text
                             : "take it out of train.freeze");
    }
    return PT_OK;
}

pt_status pt_job_check_untrained_tokens(const pt_job *job) {
    const pt_train_options *train = &job->config->train;
    const pt_node *head = &job->graph.nodes[job->graph.node_count - 1];
    const char *weights = job->graph.has_adapters ? train->base : train->init;
    if (!weights || !job->pretrained.bpe || job->dataset.train_set.kind != PT_RECORD_ROWS ||
        head->type != &pt_linear_layer || pt_node_is_trainable(head))
        return PT_OK;
    search search = {job};
    pt_status status = check(&search, weights);
    pt_weights_source_close(&search.source);
    free(search.is_learned);
    free(search.row);
    return status;
}
