/* ptrain tokenize. */
#include "launch/cli/commands/commands.h"
#include "launch/job/reader.h"
#include "runtime/data/storage/paging.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/data/text/records.h"

#include <stdlib.h>
#include <string.h>

/* printf would take longer than the tokenizer does. It writes backwards, and returns the first character. */
static char *put_token(char *end, int32_t token, bool is_label) {
    if (is_label && !(token & PT_LEARNED))
        return memcpy(end - 4, (char[]){'-', '1', '0', '0'}, 4);
    uint32_t rest = (uint32_t)(token & ~PT_LEARNED);
    do
        *--end = (char)('0' + rest % 10);
    while (rest /= 10);
    return end;
}

static void print_list(const char *before, const int32_t *tokens, int64_t count, bool as_labels) {
    enum { AT_ONCE = 256, LONGEST = 11 };
    char text[AT_ONCE * LONGEST], *end = text + sizeof text;
    fputs(before, stdout);
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        char *start = end;
        for (int64_t i = pt_min(first + AT_ONCE, count) - 1; i >= first; i--) {
            start = put_token(start, tokens[i], as_labels);
            if (i > 0)
                *--start = ',';
        }
        fwrite(start, 1, (size_t)(end - start), stdout);
    }
}

static void print_line(const int32_t *tokens, int64_t count) {
    print_list("{\"tokens\":[", tokens, count, false);
    print_list("],\"labels\":[", tokens, count, true);
    puts("]}");
}

static pt_status print_records(const pt_dataset *dataset) {
    const pt_sample_set *set = &dataset->train_set;
    for (int64_t row = 0, count; row < set->records.count && !ferror(stdout); row++) {
        const pt_record *record = pt_set_pass_to(set, row);
        PT_TRY(pt_record_fit(record, dataset->shape.size[0], dataset->options->truncates, &count));
        print_line(record->tokens, count);
    }
    return PT_OK;
}

/* Each with the token after it, which its last place learns. */
static pt_status print_windows(const pt_dataset *dataset) {
    const pt_sample_set *set = &dataset->train_set;
    int64_t context = pt_shape_count(dataset->shape);
    int32_t *tokens;
    PT_NEW(tokens, context + 1);
    pt_scan inputs = {set, &set->inputs}, labels = {set, &set->labels};
    for (int64_t row = 0; row < dataset->train.count && !ferror(stdout); row++) {
        tokens[0] = (int32_t)pt_scan_at(&inputs, row * context);
        for (int64_t i = 0; i < context; i++)
            tokens[i + 1] = (int32_t)pt_scan_at(&labels, row * context + i) | PT_LEARNED;
        print_line(tokens, context + 1);
    }
    free(tokens);
    return PT_OK;
}

static pt_status tokenize(pt_job *job, const pt_listener *listener) {
    const pt_config *config = job->config;
    bool has_model = config->model.preset.type || config->model.layer_count > 0;
    if (has_model ? !pt_model_reads_tokens(&config->model) : !config->data.tokenizer && !config->train.init)
        return PT_REFUSE("ptrain tokenize is for a language model, or a config with data.tokenizer");
    PT_TRY(pt_job_read_text(job, listener));
    if (!job->pretrained.bpe && config->train.init && !pt_pretrained_reads_bytes(&job->pretrained, config))
        return PT_REFUSE("%s: no tokenizer that ptrain reads lies beside these weights; set data.tokenizer",
                         config->train.init);
    pt_row_kind kind = job->dataset.train_set.kind;
    if (kind != PT_RECORD_ROWS && kind != PT_PASSAGE_ROWS && kind != PT_TEXT_ROWS)
        return PT_REFUSE("%s holds neither records nor a text", job->data.train);
    return kind != PT_TEXT_ROWS ? print_records(&job->dataset) : print_windows(&job->dataset);
}

pt_status command_tokenize(const invocation *invocation) {
    pt_listener listener = console_listener(invocation->console);
    pt_job job = {invocation->config, .workers = 1, .input = invocation->line->input};
    pt_status status = invocation->world->rank == 0 ? tokenize(&job, &listener) : PT_OK;
    pt_job_close(&job);
    return pt_world_agree(invocation->world, status);
}
