/* ptrain export. */
#include "launch/run/export.h"

#include "launch/cli/commands/commands.h"
#include "launch/report/json_output.h"

#include <math.h>

static pt_status read_options(const invocation *invocation, pt_export_options *options) {
    static const char *const names[] = {"fp32", "bf16", "fp16", "float32", "bfloat16", "float16", NULL};
    static const pt_type types[] = {PT_F32, PT_BF16, PT_F16};
    const command_line *line = invocation->line;
    *options =
        (pt_export_options){line->output, pt_precision_type(invocation->config->model.precision), 5000000000};
    int choice;
    if (line->dtype) {
        PT_TRY_AT(pt_parse_choice(line->dtype, names, &choice), "--dtype");
        options->type = types[choice % PT_LENGTH(types)];
    }
    return line->shard_size ? PT_AT(pt_parse_size(line->shard_size, &options->shard_bytes), "--shard-size")
                            : PT_OK;
}

static pt_status export(const invocation *invocation) {
    pt_listener listener = console_listener(invocation->console);
    pt_export_options options;
    int files;
    PT_TRY(read_options(invocation, &options));
    PT_TRY(pt_export(invocation->config, &options, &listener, &files));
    if (invocation->line->json)
        return pt_document_write(
            json_pack("{s:o?, s:i}", "folder", json_string(options.folder), "shards", files), stdout, false);
    printf("the model is in %s, in %s\n", options.folder, pt_text_counted(files, "file").text);
    return PT_OK;
}

pt_status command_export(const invocation *invocation) {
    invocation->world->timeout = INFINITY; /* any others wait for the disk */
    return pt_world_agree(invocation->world, invocation->world->rank == 0 ? export(invocation) : PT_OK);
}
