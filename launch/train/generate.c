#include "launch/train/generate.h"

#include "launch/job/metadata.h"
#include "launch/job/validation.h"
#include "runtime/io/unicode.h"

#include <string.h>

/* It starts as the tokenizer starts a text, unless it does so itself. */
static pt_status encode_text(pt_bpe *bpe, const char *prompt, pt_token_list *tokens) {
    for (const char *byte = prompt; !bpe && *byte; byte++)
        PT_TRY(pt_token_list_append(tokens, &(int32_t){(unsigned char)*byte}, 1));
    if (bpe) {
        const pt_token_list *start = pt_bpe_affix(bpe, false);
        PT_TRY(pt_token_list_append(tokens, start->items, start->count));
        PT_TRY(pt_bpe_encode(bpe, prompt, (int64_t)strlen(prompt), pt_token_list_append, tokens));
        pt_token_list_drop_repeat(tokens, start->count);
    }
    int32_t start = bpe ? pt_bpe_end_of_text(bpe) : '\n';
    return tokens->count > 0 ? PT_OK
           : start >= 0      ? pt_token_list_append(tokens, &start, 1)
                             : PT_REFUSE("this tokenizer can't begin a text; give a --prompt");
}

static pt_status read_prompt(pt_generation *generation) {
    const pt_config *config = &generation->config;
    const char *prompt = generation->options->prompt;
    pt_bpe *bpe = generation->session.job.pretrained.bpe;
    if (!pt_model_reads_tokens(&config->model))
        return PT_REFUSE("ptrain generate is for a language model, which starts with an embedding");
    if (!config->train.init)
        return PT_REFUSE("name the trained weights, as in --weights runs/NAME");
    if (!pt_file_exists(config->train.init) && generation->session.world->rank == 0)
        return PT_REFUSE("the weights: %s: no such file", config->train.init);
    if (!pt_unicode_is_utf8(prompt))
        return PT_REFUSE("--prompt isn't UTF-8");
    if (generation->session.job.pretrained.unusable_cause)
        return PT_REFUSE("%s", generation->session.job.pretrained.unusable_cause);
    if (!bpe && !pt_pretrained_reads_bytes(&generation->session.job.pretrained, config))
        return PT_REFUSE("%s: no tokenizer lies beside these weights; set data.tokenizer to its folder or to "
                         "hf:OWNER/NAME, or to bytes if they were trained on those",
                         config->train.init);
    PT_TRY(generation->options->is_chat
               ? PT_AT(pt_chat_encode_prompt(&generation->session.job.pretrained.chat, prompt,
                                             &generation->tokens),
                       "--chat")
               : encode_text(bpe, prompt, &generation->tokens));
    generation->prompt_count = generation->tokens.count;
    return generation->prompt_count > 0 ? PT_OK
                                        : PT_REFUSE("--chat: the chat template makes nothing of the prompt");
}

static int64_t trained_window(const pt_generation *generation, const char *key) {
    const json_t *found =
        json_object_get(json_object_get(generation->session.job.pretrained.metadata, "data"), key);
    return json_integer_value(json_array_size(found) == 1 ? json_array_get(found, 0) : found);
}

/* All the positions that were ever trained, also before a fine-tuning on shorter windows. */
static int64_t longest_window(const pt_generation *generation) {
    const pt_config *config = &generation->config;
    int64_t positions = pt_model_positions(&config->model);
    int64_t trained =
        generation->session.job.pretrained.metadata
            ? pt_max(trained_window(generation, "longest_context"), trained_window(generation, "shape"))
            : positions;
    int64_t window = pt_max(config->data.context, trained);
    if (window == 0 && config->data.shape.rank == 1)
        window = config->data.shape.size[0];
    return positions > 0 && (window == 0 || window > positions) ? positions : window;
}

/* Weights of format 1 don't say whether their other positions were trained. */
static pt_status check_window(const pt_generation *generation, const pt_listener *listener) {
    const pt_session *session = &generation->session;
    int64_t positions = pt_model_positions(&generation->config.model);
    if (session->job.window == 0)
        return PT_REFUSE("set data.context, the number of tokens that the model reads");
    if (generation->tokens.count <= session->job.window)
        return PT_OK;
    if (session->job.window < positions && trained_window(generation, "longest_context") == 0)
        return PT_REFUSE("the prompt has %s, and these weights were last trained on windows of %s; shorten "
                         "it, or if they were pretrained on all "
                         "of their %s positions, set data.context to that",
                         pt_text_counted(generation->tokens.count, "token").text,
                         pt_text_number(session->job.window).text, pt_text_number(positions).text);
    pt_notify(listener, "the prompt has %s, and the model reads only the last %s",
              pt_text_counted(generation->tokens.count, "token").text,
              pt_text_number(session->job.window).text);
    return PT_OK;
}

static pt_status check_model(const pt_generation *generation) {
    const pt_graph *graph = &generation->session.job.graph;
    pt_shape output = pt_graph_output(graph);
    if (output.rank != 2 || output.size[0] != 1)
        return PT_REFUSE("the model's output for one token has the shape %s; to write, it must score the "
                         "next token at each place",
                         pt_shape_text(output).text);
    if (pt_graph_check_causal(graph) != PT_OK)
        return PT_REFUSE("%s and can't write", pt_error_message());
    for (int64_t i = 0; i < generation->tokens.count; i++)
        if (generation->tokens.items[i] >= pt_graph_vocabulary(graph))
            return PT_REFUSE("the prompt has the token %d, but the model's vocabulary has only %s",
                             generation->tokens.items[i], pt_text_number(pt_graph_vocabulary(graph)).text);
    return PT_OK;
}

/* One text can't be shared among replicas. Of the config's layout, which may be for the many that trained,
 * only a split that fits is kept. */
static pt_layout_options pipeline_of(const pt_layout_options *wanted, int workers) {
    if (workers == 1)
        return (pt_layout_options){0};
    return (pt_layout_options){PT_MODE_MODEL, .micro_batches = 1,
                               .split = wanted->split.count == workers - 1 ? wanted->split : (pt_words){0}};
}

pt_status pt_generation_open(pt_generation *generation, pt_world *world, const pt_config *config,
                             const pt_generation_options *options, const pt_listener *listener) {
    enum { LONGEST_CHUNK = 512 }; /* of a prompt: it bounds the activations */
    *generation = (pt_generation){
        options, *config,
        .text = {&options->stops, world->rank == 0 ? options->write : NULL, options->context}};
    generation->config.layout = pipeline_of(&config->layout, world->size);
    pt_session *session = &generation->session;
    *session = (pt_session){world, {&generation->config, PT_TO_PREDICT}};
    pt_job *job = &session->job;
    PT_TRY(pt_pretrained_open(&job->pretrained, config, NULL, job->purpose, world));
    PT_TRY(pt_world_agree(world, read_prompt(generation)));
    generation->end_tokens = pt_metadata_end_tokens(&job->pretrained, config);
    int64_t longest_text = generation->prompt_count + options->tokens - 1;
    job->window = pt_min(longest_text, longest_window(generation));
    job->chunk = pt_min(longest_text > job->window ? job->window : generation->prompt_count, LONGEST_CHUNK);
    PT_TRY(pt_world_agree(world, check_window(generation, world->rank == 0 ? listener : NULL)));
    PT_TRY(pt_session_open_as_set(session, listener));
    job->test.is_one_batch = true;
    return pt_world_agree(world, check_model(generation));
}

/* Passes the tokens that aren't cached through the model. Once the text outgrows the window, that is all of
 * the last window, since every position has moved. */
static pt_status read_on(pt_generation *generation, pt_step_result *result) {
    pt_session *session = &generation->session;
    pt_range *cached = &generation->cached;
    const pt_token_list *tokens = &generation->tokens;
    if (tokens->count - cached->first > session->job.window)
        *cached = (pt_range){tokens->count - session->job.window, 0};
    do {
        int64_t next = cached->first + cached->count;
        pt_batch batch = {&session->job.test, generation->steps++,
                          .places = {0, pt_min(tokens->count - next, session->job.chunk)},
                          .first_position = cached->count};
        memcpy((void *)session->job.dataset.train_set.inputs.data, tokens->items + next,
               (size_t)batch.places.count * sizeof *tokens->items);
        PT_TRY(pt_session_explain(session, pt_executor_queue_inference(&session->executor, &batch)));
        PT_TRY(pt_executor_collect(&session->executor, result));
        cached->count += batch.places.count;
    } while (cached->first + cached->count < tokens->count);
    return PT_OK;
}

static pt_status draw(const pt_generation *generation, const float *scores, int32_t *token) {
    const pt_session *session = &generation->session;
    const pt_bpe *bpe = session->job.pretrained.bpe;
    int64_t count = pt_min(
        pt_min(pt_shape_last(session->job.dataset.form.output), pt_graph_vocabulary(&session->job.graph)),
        bpe ? pt_bpe_size(bpe) : UINT8_MAX + 1);
    if (pt_floats_find_unsound(scores, count) >= 0)
        return PT_REFUSE("the scores of token %s aren't finite; %s",
                         pt_text_number(generation->tokens.count + 1).text,
                         pt_session_overflow_advice(session));
    pt_random random =
        pt_random_for(session->job.dataset.seed, "generate", "", (uint64_t)generation->tokens.count);
    return pt_sampling_draw(&generation->options->sampling, random, scores, (int32_t)count, token);
}

static pt_status choose(pt_generation *generation, int32_t *token) {
    pt_world *world = generation->session.world;
    const pt_layout *layout = &generation->session.plan.layout;
    int owner = pt_mesh_rank(layout->mesh, pt_layout_output_stage(layout), 0, 0);
    pt_step_result result;
    PT_TRY(read_on(generation, &result));
    PT_TRY(pt_world_agree(world, world->rank == owner ? draw(generation, result.outputs, token) : PT_OK));
    return pt_world_broadcast(world, token, sizeof *token, owner);
}

static bool is_end(const pt_generation *generation, int32_t token) {
    for (size_t i = 0; i < json_array_size(generation->end_tokens); i++)
        if (json_integer_value(json_array_get(generation->end_tokens, i)) == token)
            return true;
    return false;
}

static pt_status write_token(pt_generation *generation, int32_t token) {
    const pt_bpe *bpe = generation->session.job.pretrained.bpe;
    int size = 1;
    char byte = (char)token;
    const char *bytes = bpe ? pt_bpe_token_bytes(bpe, token, &size) : &byte;
    /* SentencePiece puts a space before a text's first word, which isn't part of it. */
    bool starts_text = generation->tokens.count == generation->prompt_count + 1 &&
                       (generation->options->is_chat || !*generation->options->prompt);
    int skipped = starts_text && bpe && !pt_bpe_is_byte_level(bpe) && size > 0 && bytes[0] == ' ';
    return bytes ? pt_text_stream_add(&generation->text, bytes + skipped, size - skipped) : PT_OK;
}

pt_status pt_generation_run(pt_generation *generation) {
    const atomic_bool *is_cancelled = generation->options->is_cancelled;
    while (generation->end == PT_AT_LENGTH && !(is_cancelled && *is_cancelled) &&
           generation->tokens.count < generation->prompt_count + generation->options->tokens) {
        int32_t token = 0;
        PT_TRY(choose(generation, &token));
        if (is_end(generation, token)) {
            generation->end = PT_AT_END_TOKEN;
            break;
        }
        PT_TRY(pt_token_list_append(&generation->tokens, &token, 1));
        PT_TRY(write_token(generation, token));
        generation->end = generation->text.has_stopped ? PT_AT_STOP_TEXT : PT_AT_LENGTH;
    }
    pt_text_stream_end(&generation->text);
    return PT_OK;
}

void pt_generation_close(pt_generation *generation) {
    pt_session_close(&generation->session);
    json_decref(generation->end_tokens);
    free(generation->text.held);
    free(generation->tokens.items);
}
