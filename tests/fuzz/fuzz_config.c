/* Any bytes, as a config and the model that it describes. */
#include "launch/config/config.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    write_input("input.ini", bytes, size);
    pt_config config = {0};
    pt_graph graph = {0};
    if (pt_config_load(&config, "input.ini", NULL, 0) == PT_OK &&
        pt_config_review(&config, true, NULL) == PT_OK && config.model.preset.layers <= 12)
        pt_graph_build(&graph, &config.model,
                       config.data.shape.rank > 0 ? config.data.shape : PT_SHAPE(1, 28, 28));
    pt_graph_destroy(&graph);
    pt_config_destroy(&config);
    return 0;
}
