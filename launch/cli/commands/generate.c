/* ptrain generate. */
#include "launch/cli/commands/commands.h"

#include "launch/report/json_output.h"
#include "launch/train/generate.h"

static void write_text(void *stream, const char *text) {
    fputs(text, stream);
    fflush(stream);
}

static pt_status write_document(const pt_generation *generation, const char *text) {
    static const char *const ends[] = {
        [PT_AT_LENGTH] = "length", [PT_AT_END_TOKEN] = "end", [PT_AT_STOP_TEXT] = "stop"};
    json_t *tokens[] = {json_array(), json_array()};
    for (int64_t i = 0; i < generation->tokens.count; i++)
        json_array_append_new(tokens[i >= generation->prompt_count],
                              json_integer(generation->tokens.items[i]));
    return pt_document_write(json_pack("{s:s, s:s, s:o, s:o, s:s}", "prompt", generation->options->prompt,
                                       "text", text, "tokens", tokens[1], "prompt_tokens", tokens[0],
                                       "finish_reason", ends[generation->end]),
                             stdout, false);
}

static pt_status generate(const invocation *invocation, pt_generation *generation,
                          const pt_generation_options *options, char *const *text) {
    pt_world *world = invocation->world;
    pt_listener listener = console_listener(invocation->console);
    PT_TRY(check_weights_are_named(invocation));
    PT_TRY(pt_generation_open(generation, world, invocation->config, options, &listener));
    if (world->rank == 0 && !invocation->line->json && !options->is_chat)
        write_text(stdout, options->prompt);
    PT_TRY(pt_generation_run(generation));
    if (world->rank == 0 && !invocation->line->json)
        write_text(stdout, "\n");
    if (world->rank == 0 && options->is_chat && generation->end == PT_AT_LENGTH)
        pt_notify(&listener, "the answer is cut after %s; raise --tokens for more",
                  pt_text_counted(options->tokens, "token").text);
    return pt_world_agree(world, world->rank == 0 && invocation->line->json
                                     ? write_document(generation, *text ? *text : "")
                                     : PT_OK);
}

pt_status command_generate(const invocation *invocation) {
    const command_line *line = invocation->line;
    char *text = NULL;
    size_t size = 0;
    FILE *collected = open_memstream(&text, &size);
    pt_generation generation = {0};
    pt_generation_options options = {line->prompt,
                                     line->chat,
                                     line->tokens,
                                     {line->temperature, line->top_k, line->top_p},
                                     line->stops,
                                     write_text,
                                     line->json ? collected : stdout};
    pt_status status =
        collected ? generate(invocation, &generation, &options, &text) : PT_FAIL("out of host memory");
    abort_if_alone(invocation, status);
    pt_generation_close(&generation);
    if (collected)
        fclose(collected);
    free(text);
    return status;
}
