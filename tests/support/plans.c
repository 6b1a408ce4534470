#include "tests/support/plans.h"

#include "parallel/program/builder.h"

plan *make_plan(pt_layout_options options, int replicas, pt_step_kind kind, const char *freeze) {
    int stages = (int)options.stages, parts = stages * pt_layout_chunks(&options, stages);
    char *layers = NULL;
    options.mode = stages > 1 ? PT_MODE_HYBRID : PT_MODE_DATA;
    options.bucket_bytes = 1;
    for (int i = 0; i < 2 * parts; i++) {
        assert_ok(pt_text_set(&layers, "%sl%d linear 4;", layers ? layers : "", i));
        if (i > 0 && i % 2 == 0)
            assert_ok(pt_words_split(&options.split, pt_phrase_of("l%d", i).text, ","));
    }
    plan *plan = calloc(1, sizeof *plan);
    assert_non_null(plan);
    assert_ok(build_graph(&plan->graph, PT_SHAPE(4), layers, freeze));
    plan->graph.can_fuse_loss = true;
    assert_ok(pt_layout_plan(&plan->layout, &options, &plan->graph,
                             stages * replicas * (int)pt_max(options.tensor, 1), 64, NULL));
    assert_ok(pt_step_program_build(&plan->step, &plan->layout, kind));
    pt_words_destroy(&options.split);
    free(layers);
    return plan;
}

void destroy_plan(plan *plan) {
    pt_step_program_destroy(&plan->step);
    pt_layout_destroy(&plan->layout);
    pt_graph_destroy(&plan->graph);
    free(plan);
}

double unit_cost(void *transfer_cost, int stage, const pt_instruction *instruction) {
    if (pt_instruction_is_transfer(instruction))
        return transfer_cost ? *(const double *)transfer_cost : 0;
    return instruction->end_node > instruction->first_node && instruction->end_node % 2 == 0;
}
