/* PEFT's adapter_config.json. */
#pragma once

#include "launch/config/options.h"
#include "runtime/io/formats/safetensors.h"

/* A key of ours. PEFT has none for it, so only the copy in the weights' metadata keeps it. */
#define PT_ADAPTER_QUANTISATION "quantize"

#define PT_ADAPTER_CONFIG_NAME "adapter_config.json"

/* Replaces its patterns, which may be regular expressions, with the modules that the adapter's file has. */
pt_status pt_adapter_config_resolve(json_t *document, const pt_safetensors *file);
/* Of a resolved one: sets the keys of [lora] that are open. Refuses any that it contradicts, and what would
 * be computed wrongly. */
pt_status pt_adapter_config_adopt(const json_t *document, pt_config *config);
/* Replaces `*name` with the base's path or name on the hub, if it names one. */
pt_status pt_adapter_config_find_base(const json_t *document, char **name);
/* NULL unless the graph has adapters. */
json_t *pt_adapter_config_describe(const pt_config *config, const pt_graph *graph);
