#include "launch/job/validation.h"

#include "models/layers/attention/attention.h"
#include "runtime/data/sample.h"
#include "runtime/data/text/tokens.h"
#include "runtime/io/formats/safetensors.h"

#include <string.h>

/* With made-up or public data in place of their own, users mean a config's other keys to lie idle. */
static pt_status review_keys(const pt_job *job, const pt_listener *once) {
    const pt_dataset *dataset = &job->dataset;
    const pt_sample_set *set = &dataset->train_set;
    const pt_data_options *data = &job->config->data;
    bool has_table = set->kind == PT_TABLE_ROWS || pt_set_has_lines(set),
         has_records = set->kind == PT_RECORD_ROWS, has_passages = set->kind == PT_PASSAGE_ROWS,
         has_text = set->kind == PT_TEXT_ROWS || has_records || has_passages;
    bool has_context = dataset->has_tokens && pt_shape_equal(dataset->shape, PT_SHAPE(data->context));
    const struct {
        bool is_idle;
        const char *key, *use;
        bool asks_for_another_model;
    } keys[] = {
        {!has_text && !has_context && data->context > 0, "context",
         "a text, records or a .bin file of tokens", dataset->has_tokens},
        {!dataset->has_tokens && data->tokenizer, "tokenizer", "a model that starts with an embedding"},
        {!(has_text && pt_tokens_are_in(set->path)) && data->token_type != PT_GUESS_TOKEN_TYPE, "token_type",
         "a .bin file of tokens"},
        {!has_records && data->chat_template && !job->pretrained.bpe, "chat_template",
         "a model with a tokenizer"},
        {!has_records && !has_passages && data->text, "text", "records in JSONL, or texts to classify", true},
        {!has_records && data->packs, "pack", "records in JSONL"},
        {!has_records && data->truncates, "truncate", "records in JSONL"},
        {!has_table && !has_text && data->encoding, "encoding", "a table or a text"},
        {!has_table && data->label.count > 0, "label", "a table", true},
        {!has_table && data->ignore.count > 0, "ignore", "a table", true},
        {!has_table && data->keep.count > 0, "keep", "a table"},
        {!has_table && data->categorical.count > 0, "categorical", "a table", true},
        {!has_table && set->kind != PT_PHOTO_ROWS && data->case_rule != PT_FOLD_PLAIN_CASE, "case",
         "a table or a folder of images"},
        {!has_table && data->missing != PT_REFUSE_MISSING, "missing", "a table"},
        {!has_table && data->header != PT_GUESS_HEADER, "header", "a table"},
        {!has_table && data->decimal != PT_GUESS_MARK, "decimal", "a table"},
        {set->kind != PT_PHOTO_ROWS && data->background != PT_ON_WHITE, "background", "a folder of images"},
    };
    for (int i = 0; i < PT_LENGTH(keys); i++) {
        if (keys[i].is_idle && keys[i].asks_for_another_model && data->train &&
            (!job->is_resumed || job->is_branch))
            return PT_REFUSE("data.%s has no effect: it is for %s; remove it", keys[i].key, keys[i].use);
        if (keys[i].is_idle)
            pt_notify(once, "data.%s has no effect: it is for %s", keys[i].key, keys[i].use);
    }
    return PT_OK;
}

/* Layers that are drawn anew can learn other inputs, up to the first that mixes them. */
static pt_status check_inputs(const pt_job *job) {
    const char *change = job->dataset.input_change;
    for (const pt_node *node = job->graph.nodes; change && node < job->graph.nodes + job->graph.node_count;
         node++) {
        if (node->parameter_count == 0)
            continue;
        const pt_parameter *weight = &node->parameters[PT_WEIGHT];
        if (pt_data_are_settled(&job->data) || !pt_words_match(&job->config->train.init_skip, weight->name))
            return PT_REFUSE(
                "these weights were trained on other inputs: %s. Their run's config.ini has the keys of "
                "[data] that they need%s",
                change,
                job->purpose == PT_TO_TRAIN
                    ? pt_phrase_of(
                          "; or draw the layer that reads the inputs anew, with %s.* in train.init_skip",
                          node->name)
                          .text
                    : "");
        if (weight->shape.rank > 1)
            break;
    }
    return PT_OK;
}

static pt_status check_logits(const pt_job *job) {
    const pt_loss_options *loss = &job->config->loss;
    const pt_node *last = pt_graph_last_computation(&job->graph);
    bool hides_a_class = loss->kind == PT_BCE && last->type == &pt_relu_layer;
    if (loss->kind == PT_MSE || loss->own.run || (strcmp(last->type->name, "sigmoid") != 0 && !hides_a_class))
        return PT_OK;
    return PT_REFUSE("layer %s: %s takes logits and turns them into probabilities itself, so remove this %s",
                     last->name, pt_loss_names[loss->kind], last->type->name);
}

static bool has_label_that_counts(const pt_job *job, const pt_samples *samples) {
    const pt_reals *weights = &job->config->loss.class_weights;
    for (int64_t place = 0; place < samples->count; place++) {
        pt_array labels = pt_sample_labels(&job->dataset, samples->set, pt_samples_row(samples, place));
        for (int64_t i = 0; i < labels.shape.size[0]; i++) {
            int64_t label = (int64_t)pt_array_at(&labels, i);
            if (label != PT_IGNORED_LABEL && (label >= weights->count || weights->items[label] > 0))
                return true;
        }
    }
    return false;
}

static pt_status check_labels(const pt_job *job, const pt_samples *samples, const char *which) {
    if (samples->count == 0 || !samples->set->labels.data || job->is_dry_run ||
        job->dataset.form.kind != PT_CLASS_LABELS || has_label_that_counts(job, samples))
        return PT_OK;
    return PT_REFUSE(
        "%s: no label of the %s counts: each is -100, which is ignored%s",
        samples->set->labels_path ? samples->set->labels_path : "the data", which,
        job->config->loss.class_weights.count > 0 ? ", or has a weight of 0 in train.class_weights" : "");
}

/* The metadata stands in it as one string, and gets the record of the rows later. */
static pt_status check_header(const pt_job *job) {
    enum { BYTES_A_ROW = 11, BYTES_A_TENSOR = 256 + PT_NAME_SIZE };
    int64_t bytes = BYTES_A_ROW * pt_min(job->dataset.train.count, PT_MOST_RECORDED_ROWS);
    for (const char *next = job->metadata; *next; next++)
        bytes += 1 + (*next == '"' || *next == '\\');
    for (int node = 0; node < job->graph.node_count; node++)
        bytes += (int64_t)job->graph.nodes[node].parameter_count * BYTES_A_TENSOR;
    if (bytes <= PT_LARGEST_SAFETENSORS_HEADER)
        return PT_OK;
    return PT_REFUSE(
        "the weights would keep %s of columns, categories and scaling, and a safetensors header has at most "
        "100 MB; "
        "leave columns out with data.ignore, shorten their names and values, or save the table as an array",
        pt_text_bytes(bytes).text);
}

pt_status pt_graph_check_causal(const pt_graph *graph) {
    pt_attention form;
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (pt_node_attends(node, &form) && !form.mask.causal)
            return PT_REFUSE("layer %s isn't causal, so the model looks ahead", node->name);
    return PT_OK;
}

/* It has been filled up, which no output that is written may depend on. */
static pt_status check_last_window(const pt_job *job) {
    const pt_dataset *dataset = &job->dataset;
    int64_t context = pt_shape_count(dataset->shape), left = dataset->train_set.tokens % context;
    pt_shape output = dataset->form.output;
    if (left == 0 ||
        (output.rank == 2 && output.size[0] == context && pt_graph_check_causal(&job->graph) == PT_OK))
        return PT_OK;
    return PT_REFUSE("%s: its last %s make no whole window of %s, and this model reads only whole ones; add "
                     "or remove some",
                     dataset->train_set.path, pt_text_counted(left, "token").text,
                     pt_text_number(context).text);
}

/* A table of positions refuses a longer sample itself, but rotary ones have none. */
static pt_status check_sequences(const pt_job *job) {
    const pt_dataset *dataset = &job->dataset;
    int64_t positions = pt_model_positions(&job->model);
    if (positions > 0 && dataset->shape.rank == 1 && dataset->shape.size[0] > positions)
        return PT_REFUSE(
            "a sample has %s, and the model %s; lower data.context, or raise model.context to train more",
            pt_text_counted(dataset->shape.size[0], "token").text,
            pt_text_counted(positions, "position").text);
    if (dataset->train_set.kind != PT_RECORD_ROWS && !pt_dataset_is_padded(dataset))
        return PT_OK;
    if (pt_graph_takes_sums(&job->graph))
        return PT_REFUSE("batch norm would count the padding of texts; use layernorm or rmsnorm");
    if (pt_dataset_is_padded(dataset))
        return PT_OK;
    return PT_AT(pt_graph_check_causal(&job->graph), "records teach the next token");
}

static pt_status check_samples_of_text(const pt_job *job) {
    const pt_dataset *dataset = &job->dataset;
    const pt_output_options *output = &job->config->output;
    if (output->sample_every == 0)
        return output->sample_prompt ? PT_REFUSE("output.sample_prompt needs output.sample_every") : PT_OK;
    if (!pt_job_writes_text(job) || pt_graph_check_causal(&job->graph) != PT_OK)
        return PT_REFUSE("output.sample_every is for a causal language model");
    return dataset->schema.tokenizer || job->is_dry_run
               ? PT_OK
               : PT_REFUSE("output.sample_every can't turn these tokens into text; set data.tokenizer to its "
                           "folder, to hf:OWNER/NAME or to bytes");
}

pt_status pt_job_validate(const pt_job *job, const pt_listener *once) {
    PT_TRY(check_sequences(job));
    const pt_dataset *dataset = &job->dataset;
    PT_TRY(check_inputs(job));
    if (job->purpose == PT_TO_PREDICT)
        return check_last_window(job);
    if (job->purpose == PT_TO_EVALUATE)
        return check_labels(job, job->data.lacks_training_data ? &dataset->train : &dataset->test,
                            "test data");
    PT_TRY(review_keys(job, once));
    PT_TRY(check_samples_of_text(job));
    if (job->is_resumed && !job->is_branch)
        return PT_OK;
    PT_TRY(check_logits(job));
    PT_TRY(check_labels(job, &dataset->train, "training data"));
    PT_TRY(check_labels(job, &dataset->test, "test data"));
    return check_header(job);
}
