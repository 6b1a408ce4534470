#include "launch/train/generate.h"

#include "launch/job/validation.h"
#include "runtime/io/unicode.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static pt_status append(void *context, const int32_t *tokens, int64_t count) {
    pt_generation *generation = context;
    for (int64_t i = 0; i < count; i++) {
        PT_GROW(generation->tokens, generation->count);
        generation->tokens[generation->count++] = tokens[i];
    }
    return PT_OK;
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
    if (!bpe && !pt_pretrained_reads_bytes(&generation->session.job.pretrained, config))
        return PT_REFUSE("%s: no tokenizer lies beside these weights; set data.tokenizer to its folder or to "
                         "hf:OWNER/NAME, or to bytes if they were trained on those",
                         config->train.init);
    if (bpe)
        PT_TRY(pt_bpe_encode(bpe, prompt, (int64_t)strlen(prompt), append, generation));
    for (; !bpe && *prompt; prompt++)
        PT_TRY(append(generation, &(int32_t){(unsigned char)*prompt}, 1));
    int32_t start = bpe ? pt_bpe_end_of_text(bpe) : '\n';
    if (generation->count == 0)
        PT_TRY(start >= 0 ? append(generation, &start, 1)
                          : PT_REFUSE("this tokenizer can't begin a text; give a --prompt"));
    generation->prompt_count = generation->count;
    return PT_OK;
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
    if (generation->count <= session->job.window)
        return PT_OK;
    if (session->job.window < positions && trained_window(generation, "longest_context") == 0)
        return PT_REFUSE("the prompt has %s, and these weights were last trained on windows of %s; shorten "
                         "it, or if they were pretrained on all "
                         "of their %s positions, set data.context to that",
                         pt_text_counted(generation->count, "token").text,
                         pt_text_number(session->job.window).text, pt_text_number(positions).text);
    pt_notify(listener, "the prompt has %s, and the model reads only the last %s",
              pt_text_counted(generation->count, "token").text, pt_text_number(session->job.window).text);
    return PT_OK;
}

static pt_status check_model(const pt_generation *generation) {
    const pt_graph *graph = &generation->session.job.graph;
    pt_shape output = pt_graph_output(graph);
    if (output.rank != 2 || output.size[0] != generation->session.job.window)
        return PT_REFUSE(
            "the model's output has the shape %s; to write, it must score the next token at each place",
            pt_shape_text(output).text);
    if (pt_graph_check_causal(graph) != PT_OK)
        return PT_REFUSE("%s and can't write", pt_error_message());
    for (int64_t i = 0; i < generation->count; i++)
        if (generation->tokens[i] >= pt_graph_vocabulary(graph))
            return PT_REFUSE("the prompt has the token %d, but the model's vocabulary has only %s",
                             generation->tokens[i], pt_text_number(pt_graph_vocabulary(graph)).text);
    return PT_OK;
}

pt_status pt_generation_open(pt_generation *generation, pt_world *world, const pt_config *config,
                             const pt_generation_options *options, const pt_listener *listener) {
    *generation = (pt_generation){options, *config};
    pt_session *session = &generation->session;
    if (world->size == 1) /* the config's may be for the many that trained */
        generation->config.layout = (pt_layout_options){0};
    *session = (pt_session){world, {&generation->config, PT_TO_PREDICT}};
    PT_TRY(pt_pretrained_open(&session->job.pretrained, config, NULL, world));
    PT_TRY(pt_world_agree(world, read_prompt(generation)));
    session->job.window = pt_min(generation->count + options->tokens - 1, longest_window(generation));
    PT_TRY(pt_world_agree(world, check_window(generation, world->rank == 0 ? listener : NULL)));
    PT_TRY(pt_session_open_as_set(session, listener));
    return pt_world_agree(world, check_model(generation));
}

/* With Gumbel noise added, the largest score is a draw from their softmax. It is -1 if one isn't finite. */
static int32_t choose(const pt_generation *generation, const float *scores) {
    const pt_session *session = &generation->session;
    const pt_bpe *bpe = session->job.pretrained.bpe;
    pt_random random = pt_random_for(session->job.dataset.seed, "generate", "", (uint64_t)generation->count);
    int64_t count = pt_min(
        pt_min(pt_shape_last(session->job.dataset.form.output), pt_graph_vocabulary(&session->job.graph)),
        bpe ? pt_bpe_size(bpe) : UINT8_MAX + 1);
    int32_t choice = 0;
    double highest = -INFINITY;
    for (int32_t token = 0; token < count; token++) {
        if (!isfinite(scores[token]))
            return -1;
        double uniform = (pt_philox(random, (uint64_t)token).word[0] + 0.5) * 0x1p-32;
        double score = scores[token] - generation->options->temperature * log(-log(uniform));
        choice = score > highest ? token : choice;
        highest = fmax(highest, score);
    }
    return choice;
}

static pt_status share_choice(void *context, int owner, pt_range rows, const float *outputs) {
    pt_generation *generation = context;
    pt_session *session = &generation->session;
    int64_t place = pt_min(generation->count, session->job.window) - 1;
    if (outputs)
        generation->choice =
            choose(generation, outputs + place * pt_shape_last(session->job.dataset.form.output));
    return pt_world_broadcast(session->world, &generation->choice, sizeof generation->choice, owner);
}

static pt_status take_scores(void *context, const pt_step_result *result) {
    return pt_session_visit_outputs(&((pt_generation *)context)->session, result, share_choice, context);
}

static void write_character(pt_generation *generation) {
    const char *bytes = generation->unfinished;
    int count = generation->unfinished_count;
    unsigned char first = (unsigned char)bytes[0];
    bool is_control = (iscntrl(first) && first != '\n' && first != '\t') ||
                      (first == 0xC2 && (unsigned char)bytes[1] < 0xA0);
    bool is_sound = pt_unicode_valid_bytes(bytes, count) == count && !is_control;
    if (count > 0)
        generation->options->write(generation->options->context,
                                   is_sound ? pt_phrase_of("%.*s", count, bytes).text : "\uFFFD");
    generation->unfinished_count = 0;
}

static void write_token(pt_generation *generation, int32_t token) {
    const pt_bpe *bpe = generation->session.job.pretrained.bpe;
    int size = 1;
    char byte = (char)token;
    const char *bytes = bpe ? pt_bpe_token_bytes(bpe, token, &size) : &byte;
    for (int i = 0; bytes && i < size; i++) {
        if ((unsigned char)bytes[i] >> 6 != 2)
            write_character(generation);
        generation->unfinished[generation->unfinished_count++] = bytes[i];
        unsigned char lead = (unsigned char)generation->unfinished[0];
        if (generation->unfinished_count == 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0))
            write_character(generation);
    }
}

pt_status pt_generation_run(pt_generation *generation) {
    pt_session *session = &generation->session;
    const pt_bpe *bpe = session->job.pretrained.bpe;
    int32_t *window =
        (int32_t *)session->job.dataset.train_set.inputs.data; /* no output depends on what follows */
    while (generation->count < generation->prompt_count + generation->options->tokens) {
        int64_t count = pt_min(generation->count, session->job.window);
        memcpy(window, generation->tokens + generation->count - count, (size_t)count * sizeof *window);
        PT_TRY(pt_session_infer(session, take_scores, generation));
        if (generation->choice < 0)
            return pt_world_agree(session->world, PT_REFUSE("the scores of token %s aren't finite; %s",
                                                            pt_text_number(generation->count + 1).text,
                                                            pt_session_overflow_advice(session)));
        if (bpe && generation->choice == pt_bpe_end_of_text(bpe))
            break;
        PT_TRY(append(generation, &generation->choice, 1));
        if (session->world->rank == 0)
            write_token(generation, generation->choice);
    }
    write_character(generation);
    return PT_OK;
}

void pt_generation_close(pt_generation *generation) {
    pt_session_close(&generation->session);
    free(generation->tokens);
}
