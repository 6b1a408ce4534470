/* ptrain fetch. The weights have been got already, as they are for every command. */
#include "launch/cli/commands/commands.h"

#include "launch/report/json_output.h"
#include "runtime/io/net/hub.h"

static pt_status fetch_data(const invocation *invocation) {
    pt_listener listener = console_listener(invocation->console);
    pt_labelled_arrays arrays = {0};
    pt_status status = pt_catalog_load(invocation->config->data.source, &listener, &arrays);
    pt_labelled_arrays_close(&arrays);
    return status;
}

static void note_model(const pt_config *config, const char *section, const char *key, const char *folder,
                       json_t *models) {
    const char *name = pt_config_text(config, section, key);
    if (name && pt_hub_is_name(name))
        json_object_set_new(models, name, json_string(folder));
}

static pt_status report(const invocation *invocation, const char *dataset) {
    const pt_config *config = invocation->config;
    json_t *models = json_object(), *folder;
    note_model(config, "train", "init", config->train.init, models);
    note_model(config, "data", "tokenizer", config->data.tokenizer, models);
    if (invocation->line->json)
        return pt_document_write(json_pack("{s:s?, s:o}", "dataset", dataset, "models", models), stdout,
                                 false);
    const char *name;
    if (dataset)
        printf("%s is on this machine, and its checksums are right\n", dataset);
    json_object_foreach (models, name, folder)
        printf("%s is in %s\n", name, json_string_value(folder));
    if (!dataset && json_object_size(models) == 0)
        puts("this config names nothing to download");
    json_decref(models);
    return PT_OK;
}

pt_status command_fetch(const invocation *invocation) {
    pt_world *world = invocation->world;
    pt_data_source source = invocation->config->data.source;
    bool is_public = source != PT_SYNTHETIC && source != PT_OWN_FILES;
    PT_TRY(pt_world_agree(world, is_public ? fetch_data(invocation) : PT_OK));
    return pt_world_agree(
        world, world->rank == 0 ? report(invocation, is_public ? pt_dataset_names[source] : NULL) : PT_OK);
}
