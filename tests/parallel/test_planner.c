/* The planner against trying everything, on made-up models and GPUs of unequal speed and memory. */
#include "parallel/planner/planner.h"
#include "tests/support/testing.h"

enum { LAYERS = 5, BATCH = 8, MOST_WORKERS = 4 };

typedef struct problem {
    pt_graph graph;
    pt_cost_model costs;
    pt_planning planning;
    double budgets[MOST_WORKERS], best;
} problem;

/* A made-up account of memory, which grows with all that the real one does. */
static double need_of(const problem *problem, const pt_layout *layout, int rank) {
    int stage = pt_mesh_stage(layout->mesh, rank);
    pt_portion portion = pt_layout_portion_of(layout, rank);
    double layers = 0, shards = portion.shard_count;
    for (int node = 0; node < layout->graph->node_count; node++)
        if (pt_portion_holds(&portion, node))
            layers += layout->graph->whole
                          ? layout->graph->nodes[node].share * layout->graph->nodes[node].parameter_count / 2
                          : 1;
    double rows =
        pt_layout_mean_rows(layout, pt_mesh_replica(layout->mesh, rank), pt_shares_total(layout->shares));
    double alive = (double)pt_min(layout->micro_batches,
                                  layout->mesh.stages - (layout->schedule == PT_SCHEDULE_1F1B ? stage : 0));
    return layers * ((layout->sharding == PT_SHARD_WEIGHTS ? 1 / shards : 1) + 2 / shards +
                     (layout->sharding >= PT_SHARD_GRADIENTS ? 1 / shards : 1)) +
           ceil(rows) * alive * (layout->recompute ? sqrt(layers) : layers);
}

static int find_oom_rank(void *context, const pt_layout_options *options) {
    const problem *problem = context;
    pt_layout layout;
    assert_ok(pt_candidate_lay_out(&(pt_candidate){*options}, &problem->planning, &layout));
    int oom_rank = -1;
    for (int rank = 0; rank < problem->costs.worker_count && oom_rank < 0; rank++)
        oom_rank = need_of(problem, &layout, rank) > problem->budgets[rank] ? rank : -1;
    pt_layout_destroy(&layout);
    return oom_rank;
}

static void make_problem(problem *problem, uint64_t seed, int workers) {
    pt_phrase layers = {""};
    for (int i = 0; i < LAYERS; i++)
        pt_phrase_append(&layers, "l%d linear %d;", i, 100 * (2 + draw(&seed, 6)));
    *problem = (struct problem){.best = INFINITY};
    assert_ok(build_graph(&problem->graph, PT_SHAPE(300), layers.text, NULL));
    pt_cost_model *costs = &problem->costs;
    assert_ok(pt_cost_model_open(costs, &problem->graph, workers, BATCH));
    bool is_tight = draw(&seed, 3) > 0;
    for (int rank = 0; rank < workers; rank++) {
        double speed = 1 + draw(&seed, 3);
        costs->workers[rank].speeds = (pt_speeds){speed * 1e8, speed * 3e9, 2e-5};
        problem->budgets[rank] = is_tight ? 12.0 + draw(&seed, 30) : INFINITY;
    }
    double bandwidth = 2e7 * (1 << 2 * draw(&seed, 4));
    costs->within_host = (pt_link){1e-5, bandwidth, bandwidth};
    pt_cost_model_estimate(costs, 2);
    problem->planning = (pt_planning){costs, BATCH, PT_TRAIN};
}

static void close_problem(problem *problem) {
    pt_cost_model_close(&problem->costs);
    pt_graph_destroy(&problem->graph);
}

static void try_shares(problem *problem, pt_layout_options options, int replica, int rows_left) {
    if (replica + 1 < options.shares.count) {
        for (int rows = 1; rows < rows_left; rows++) {
            options.shares.items[replica] = rows;
            try_shares(problem, options, replica + 1, rows_left - rows);
        }
        return;
    }
    options.shares.items[replica] = rows_left;
    pt_candidate candidate = {options};
    if (find_oom_rank(problem, &options) >= 0)
        return;
    pt_candidate_predict(&candidate, &problem->planning);
    candidate.options.mode = options.stages == 1 ? PT_MODE_DATA : PT_MODE_HYBRID;
    candidate.options.shares.count *= options.shares.count > 1;
    problem->best = fmin(problem->best, pt_candidate_score(&candidate));
}

static void try_splits(problem *problem, pt_layout_options options) {
    char *names[LAYERS];
    options.split.items = names;
    for (unsigned cuts = 0; cuts < 1U << (LAYERS - 1); cuts++) {
        options.split.count = 0;
        for (int layer = 1; layer < LAYERS; layer++)
            if (cuts >> (layer - 1) & 1)
                names[options.split.count++] = problem->graph.nodes[layer].name;
        if (options.split.count == options.stages * pt_layout_chunks(&options, (int)options.stages) - 1)
            try_shares(problem, options, 0, BATCH);
    }
}

static void try_mesh(problem *problem, pt_mesh mesh) {
    double shares[MOST_WORKERS];
    for (int micro_batches = 1; micro_batches * (mesh.stages > 1 ? mesh.replicas : 1) <= BATCH;
         micro_batches *= 2)
        for (pt_schedule schedule = 0; schedule <= (mesh.stages > 1 ? PT_SCHEDULE_COUNT - 1 : 0); schedule++)
            for (pt_sharding sharding = 0; sharding <= (mesh.replicas > 1 ? PT_SHARD_WEIGHTS : 0); sharding++)
                for (int recompute = 0; recompute < 2; recompute++)
                    try_splits(problem,
                               (pt_layout_options){PT_MODE_HYBRID, mesh.stages,
                                                   .micro_batches = micro_batches, .schedule = schedule,
                                                   .sharding = sharding, .recompute = recompute,
                                                   .shares = {shares, mesh.replicas}, .tensor = mesh.slices});
}

static void try_everything(problem *problem) {
    int workers = problem->costs.worker_count;
    for (int stages = 1; stages <= workers; stages++)
        for (int slices = 1; slices <= workers; slices++)
            if (workers % (stages * slices) == 0)
                try_mesh(problem, (pt_mesh){stages, workers / stages / slices, slices});
}

static pt_choice choose(problem *problem, pt_layout_options given) {
    pt_choice choice;
    assert_ok(pt_planner_choose(&(pt_planner){problem->planning, &given, find_oom_rank, problem}, &choice));
    return choice;
}

static void it_finds_the_fastest_that_fits(void **state) {
    double total = 0;
    int solved = 0, pipelines = 0, sliced = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        problem problem;
        make_problem(&problem, seed << 32, 2 + (int)seed % 3);
        try_everything(&problem);
        pt_choice choice = choose(&problem, (pt_layout_options){PT_MODE_AUTO});
        assert_int_equal(choice.fits, isfinite(problem.best) != 0);
        if (choice.fits) {
            assert_int_equal(find_oom_rank(&problem, &choice.best.options), -1);
            double ratio = pt_candidate_score(&choice.best) / problem.best;
            if (ratio > 1.05)
                stop_test("seed %d: %.3f times the best", (int)seed, ratio);
            total += ratio;
            solved++;
            sliced += choice.best.options.tensor > 1;
            pipelines += choice.best.options.mode != PT_MODE_DATA;
        }
        pt_choice_destroy(&choice);
        close_problem(&problem);
    }
    print_message("%d problems, %d of them pipelines: %.4f times the best on average\n", solved, pipelines,
                  total / solved);
    assert_true(total / solved < 1.01);
    assert_in_range(pipelines, 10, solved - 10);
    assert_in_range(sliced, 10, solved - 10);
}

static void make_pair(problem *problem, double first_slowness) {
    make_problem(problem, 0, 2);
    problem->budgets[0] = problem->budgets[1] = INFINITY;
    problem->costs.workers[0].slowness = first_slowness;
    problem->costs.workers[1].slowness = 1;
}

static void keys_that_are_set_stay(void **state) {
    problem problem;
    make_pair(&problem, 3);
    pt_choice choice = choose(&problem, (pt_layout_options){PT_MODE_AUTO, .stages = 1, .tensor = 1,
                                                            .micro_batches = 2, .recompute = true,
                                                            .is_set = {.recompute = true, .sharding = true}});
    const pt_layout_options *options = &choice.best.options;
    assert_true(options->mode == PT_MODE_DATA && options->micro_batches == 2 && options->recompute &&
                options->sharding == PT_SHARD_NONE);
    assert_true(options->shares.items[0] < options->shares.items[1]);
    pt_choice_destroy(&choice);
    pt_planner planner = {problem.planning, &(pt_layout_options){PT_MODE_AUTO, .stages = 3}, find_oom_rank,
                          &problem};
    assert_refused(pt_planner_choose(&planner, &choice),
                   "parallel.stages is 3, which doesn't divide 2 workers");
    close_problem(&problem);
}

static int cut_for(double first_slowness) {
    problem problem;
    make_pair(&problem, first_slowness);
    pt_choice choice =
        choose(&problem, (pt_layout_options){PT_MODE_MODEL, .micro_batches = 8, .times_split = true});
    int cut = pt_graph_find(&problem.graph, choice.best.options.split.items[0]);
    pt_choice_destroy(&choice);
    close_problem(&problem);
    return cut;
}

static void a_slower_stage_gets_fewer_layers(void **state) {
    assert_int_equal(cut_for(30), 1);
    assert_in_range(cut_for(1), 2, 3);
    assert_int_equal(cut_for(1.0 / 30), LAYERS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_the_fastest_that_fits),
                                       cmocka_unit_test(keys_that_are_set_stay),
                                       cmocka_unit_test(a_slower_stage_gets_fewer_layers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
