/* ptrain generate. */
#include "launch/cli/commands/commands.h"

#include "launch/report/json_output.h"
#include "launch/train/generate.h"

static void write_text(void *stream, const char *text) {
    fputs(text, stream);
    fflush(stream);
}

static pt_status write_document(const pt_generation *generation, const char *text) {
    json_t *tokens = json_array();
    for (int64_t i = generation->prompt_count; i < generation->count; i++)
        json_array_append_new(tokens, json_integer(generation->tokens[i]));
    return pt_document_write(
        json_pack("{s:s, s:s, s:o}", "prompt", generation->options->prompt, "text", text, "tokens", tokens),
        stdout, false);
}

static pt_status generate(const invocation *invocation, pt_generation *generation,
                          const pt_generation_options *options, char *const *text) {
    pt_world *world = invocation->world;
    pt_listener listener = console_listener(invocation->console);
    PT_TRY(check_weights_are_named(invocation));
    PT_TRY(pt_generation_open(generation, world, invocation->config, options, &listener));
    if (world->rank == 0 && !invocation->line->json)
        write_text(stdout, options->prompt);
    PT_TRY(pt_generation_run(generation));
    if (world->rank == 0 && !invocation->line->json)
        putchar('\n');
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
    pt_generation_options options = {line->prompt, line->tokens, line->temperature, write_text,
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
