#include "parallel/planner/planner.h"

#include "models/tensor_parallel/slicer.h"

#include <math.h>

#define WORTH_REFINING 1.35 /* times the best score */

enum {
    /* Work is counted in visits of a micro-batch to a node, and their like. As it mounts up, the search stops
       looking at */
    NEAR_MISSES_BUDGET = 600000,  /* layouts a little slower than the best, */
    REPAIRS_BUDGET = 1200000,     /* moving work off a worker over its budget, */
    BUDGET = 2500000,             /* new layouts and refinements, */
    JUDGING_BUDGET = 3750000,     /* the memory of those that it has simulated, */
    LAST_RESORT_BUDGET = 6000000, /* and repairs of the leanest, where nothing else fits. */
    VISITS_FOR_ANY_LAYOUT = 100,
    MOST_VISITS = 1 << 17, /* of one program */
    MOST_REPAIRS = 20,
    MOST_SLICES = 8,
    MOST_REPLICAS_TO_REFINE = 8,
};

typedef struct {
    pt_candidate candidate; /* its `seconds` is a bound until it is simulated */
    bool is_simulated, is_judged, fits;
} entry;

typedef struct {
    const pt_planner *planner;
    const pt_cost_model *costs;
    bool is_free, splits, shares, trains; /* the first: the mode is auto */
    bool is_uneven;                       /* so a replica may get nearly all of a batch */
    int64_t repairs_budget;
    double *slowness; /* by rank */
    pt_graph *sliced; /* by the workers that share a layer, once it is needed */
    entry *entries;
    int count, simulated;
    int64_t spent;
    pt_candidate fastest_oom;
} search;

bool pt_planner_is_needed(const pt_layout_options *options) {
    return options->mode == PT_MODE_AUTO || options->times_split;
}

double pt_candidate_score(const pt_candidate *candidate) {
    const pt_layout_options *options = &candidate->options;
    int oddities = (options->mode != PT_MODE_DATA) + (options->sharding != PT_SHARD_NONE) +
                   (options->schedule != PT_SCHEDULE_1F1B) + options->recompute +
                   (options->shares.count > 0) + (options->tensor > 1) +
                   (options->mode == PT_MODE_DATA && options->micro_batches > 1);
    return candidate->seconds * (1 + 0.01 * oddities);
}

static pt_mesh mesh_of(const search *search, const pt_layout_options *options) {
    return pt_layout_mesh(options, search->costs->worker_count);
}

/* Above 0, and in the order in which meshes are listed. */
static int mesh_number(const search *search, const pt_layout_options *options) {
    pt_mesh mesh = mesh_of(search, options);
    return mesh.slices * search->costs->worker_count + mesh.stages;
}

static pt_status find_graph(search *search, int workers, const pt_graph **graph) {
    const pt_layout_options *given = search->planner->given;
    int slices = given->pieces > 0 ? (int)pt_max(given->slices, 1) : workers;
    *graph = slices == 1 ? search->costs->graph : &search->sliced[workers];
    return (*graph)->nodes ? PT_OK
                           : pt_graph_slice(&search->sliced[workers], search->costs->graph, slices, 0);
}

static void charge(search *search, const pt_layout_options *options) {
    pt_mesh mesh = mesh_of(search, options);
    int64_t count = options->micro_batch_size > 0
                        ? pt_divide_up(search->planner->planning.batch_size,
                                       pt_min(options->micro_batch_size, INT32_MAX) * mesh.replicas)
                        : pt_max(options->micro_batches, 1);
    search->spent += VISITS_FOR_ANY_LAYOUT + pt_mesh_size(mesh) +
                     count * search->costs->graph->node_count * (mesh.slices > 1 ? 2 : 1) +
                     count * mesh.stages * mesh.stages / 16;
}

static void simulate(search *search, pt_candidate *candidate) {
    charge(search, &candidate->options);
    search->simulated++;
    pt_candidate_predict(candidate, &search->planner->planning);
}

static int find_oom_rank(search *search, const pt_candidate *candidate) {
    int oom_rank = pt_candidate_find_overflow(candidate, &search->planner->planning);
    if (oom_rank >= 0)
        return oom_rank;
    oom_rank = search->planner->find_oom_rank(search->planner->context, &candidate->options);
    for (int runs = oom_rank >= 0 ? 1 : 6; runs > 0; runs--) /* counting every worker takes about as long */
        charge(search, &candidate->options);
    return oom_rank;
}

static pt_status balance(search *search, pt_candidate *candidate) {
    search->spent +=
        (int64_t)search->costs->graph->node_count * mesh_of(search, &candidate->options).stages / 2;
    return pt_candidate_balance(candidate, &search->planner->planning, search->slowness, search->splits,
                                search->shares);
}

static void forget_handicaps(search *search) {
    for (int rank = 0; rank < search->costs->worker_count; rank++)
        search->slowness[rank] = search->costs->workers[rank].slowness;
}

static pt_status add(search *search, const pt_layout_options *options, double bound) {
    pt_layout_options own = *options; /* which may be an entry's, and move */
    PT_GROW(search->entries, search->count);
    search->entries[search->count] = (entry){0};
    pt_candidate *candidate = &search->entries[search->count++].candidate;
    PT_TRY(pt_candidate_copy(candidate, &own));
    const pt_graph *graph = NULL;
    if (search->is_free)
        PT_TRY(find_graph(search, mesh_of(search, &own).slices, &graph));
    candidate->seconds =
        graph ? fmax(bound, pt_candidate_bound(candidate, &search->planner->planning, graph)) : 0;
    return PT_OK;
}

/* As the user or batch norm has fixed them, if they have. */
static int64_t most_micro_batches(const search *search, int replicas) {
    const pt_graph *graph = search->costs->graph;
    if (search->planner->given->micro_batches > 0 || search->planner->given->micro_batch_size > 0 ||
        pt_graph_takes_sums(graph))
        return search->planner->given->micro_batches;
    int64_t pieces = search->planner->given->pieces,
            units = pieces > 0 ? pieces : search->planner->planning.batch_size;
    return pt_min(pt_divide_up(units, search->is_uneven ? 1 : replicas),
                  pt_min(pt_max(MOST_VISITS / graph->node_count, 1), PT_MAX_MICRO_BATCHES));
}

static pt_status add_micro_batches(search *search, pt_layout_options options, pt_mesh mesh) {
    int64_t most = most_micro_batches(search, mesh.replicas);
    for (int64_t count = 1; count < most && search->planner->given->micro_batches == 0; count *= 2) {
        options.micro_batches = count;
        PT_TRY(add(search, &options, 0));
    }
    options.micro_batches = most;
    return add(search, &options, 0);
}

static bool may_shard(const search *search, const pt_layout_options *options) {
    return !search->planner->given->is_set.sharding && mesh_of(search, options).replicas > 1 &&
           search->trains;
}

static pt_status add_mesh(search *search, pt_mesh mesh) {
    const pt_layout_options *given = search->planner->given;
    pt_layout_options options = *given;
    options.mode = mesh.stages == 1 ? PT_MODE_DATA : mesh.replicas == 1 ? PT_MODE_MODEL : PT_MODE_HYBRID;
    options.stages = options.mode == PT_MODE_HYBRID ? mesh.stages : 0;
    options.tensor = mesh.slices > 1 ? mesh.slices : 0;
    int schedule_count =
        given->is_set.schedule || mesh.stages == 1 || !search->trains ? 1 : PT_SCHEDULE_COUNT;
    bool chooses_shards = may_shard(search, &options);
    for (int i = 0; i < schedule_count; i++)
        for (int shards = 0;
             shards <= (chooses_shards ? PT_SHARD_WEIGHTS : 0) && !pt_schedules[i].runs_forwards_first;
             shards++) {
            options.schedule = given->is_set.schedule ? given->schedule : (pt_schedule)i;
            options.sharding = chooses_shards ? (pt_sharding)shards : given->sharding;
            if (given->split.count == 0 ||
                given->split.count == mesh.stages * pt_layout_chunks(&options, mesh.stages) - 1)
                PT_TRY(add_micro_batches(search, options, mesh));
        }
    return PT_OK;
}

/* Left to itself, it keeps a layer within a host, and splits only a model that can mostly be split. */
static pt_status is_worth_slicing(search *search, int slices, bool *is_worth) {
    const pt_cost_model *costs = search->costs;
    const pt_layout_options *given = search->planner->given;
    *is_worth = costs->worker_count % slices == 0 && (given->tensor == 0 || given->tensor == slices);
    if (!*is_worth || given->tensor > 0 || slices == 1)
        return PT_OK;
    for (int rank = 0; rank < costs->worker_count && *is_worth; rank++) {
        int neighbours = 0;
        for (int other = 0; other < costs->worker_count; other++)
            neighbours += costs->workers[other].host == costs->workers[rank].host;
        *is_worth = neighbours % slices == 0 && slices <= MOST_SLICES;
    }
    const pt_graph *graph = NULL;
    if (*is_worth)
        PT_TRY(find_graph(search, slices, &graph));
    *is_worth =
        graph && given->loss == PT_PARALLEL_LOSS &&
        (given->pieces > 0 ? pt_max(given->slices, 1) % slices == 0 : pt_graph_is_mostly_sliced(graph));
    return PT_OK;
}

static pt_status add_all(search *search) {
    const pt_layout_options *given = search->planner->given;
    int workers = search->costs->worker_count;
    if (!search->is_free)
        return add(search, given, 0);
    for (pt_mesh mesh = {.slices = 1}; mesh.slices <= workers; mesh.slices++) {
        bool is_worth;
        PT_TRY(is_worth_slicing(search, mesh.slices, &is_worth));
        for (mesh.stages = 1; is_worth && mesh.stages <= pt_min(workers, search->costs->graph->layer_count);
             mesh.stages++) {
            mesh.replicas = workers / mesh.slices / mesh.stages;
            if (pt_mesh_size(mesh) == workers && (given->stages == 0 || given->stages == mesh.stages) &&
                (given->shares.count == 0 || given->shares.count == mesh.replicas))
                PT_TRY(add_mesh(search, mesh));
        }
    }
    return PT_OK;
}

static bool may_offload(const search *search) {
    return search->planner->planning.can_offload && !search->planner->given->is_set.offload &&
           search->planner->given->pieces == 0 && search->trains;
}

/* Recomputing and offloading are never faster, so they start from the time of the one that didn't fit. */
static pt_status add_leaner(search *search, pt_candidate too_large) {
    pt_layout_options *options = &too_large.options;
    if (!search->is_free || !search->trains)
        return PT_OK;
    if (!search->planner->given->is_set.recompute && !options->recompute)
        options->recompute = true;
    else if (may_offload(search) && options->offload == PT_OFFLOAD_NONE &&
             (!may_shard(search, options) || options->sharding == PT_SHARD_WEIGHTS))
        options->offload = PT_OFFLOAD_OPTIMIZER;
    else
        return PT_OK;
    return add(search, options, too_large.seconds);
}

static const entry *best_entry(const search *search, int other_than_mesh) {
    const entry *best = NULL;
    for (const entry *next = search->entries; next < search->entries + search->count; next++)
        if (next->fits && mesh_number(search, &next->candidate.options) != other_than_mesh &&
            (!best || pt_candidate_score(&next->candidate) < pt_candidate_score(&best->candidate)))
            best = next;
    return best;
}

static double cutoff(const search *search) {
    const entry *best = best_entry(search, 0);
    return !best ? INFINITY
                 : pt_candidate_score(&best->candidate) *
                       (search->spent < NEAR_MISSES_BUDGET ? WORTH_REFINING : 1);
}

/* A worker over its budget is taken to be slower and slower, so that it gets fewer layers or rows. */
static pt_status repair(search *search, entry *entry, int oom_rank) {
    double handicap = 1.4;
    int before = -1, before_that = -1;
    pt_candidate *candidate = &entry->candidate;
    pt_mesh mesh = mesh_of(search, &candidate->options);
    if (!(search->splits && mesh.stages > 1) && !(search->shares && mesh.replicas > 1))
        return PT_OK;
    forget_handicaps(search);
    for (int repairs = 0; repairs < MOST_REPAIRS && search->spent < search->repairs_budget && !entry->fits;
         repairs++) {
        if (oom_rank == before_that && oom_rank != before) /* it has overshot */
            handicap = sqrt(handicap);
        before_that = oom_rank != before ? before : before_that;
        before = oom_rank;
        search->slowness[oom_rank] *= handicap;
        PT_TRY(balance(search, candidate));
        oom_rank = pt_candidate_find_overflow(candidate, &search->planner->planning);
        if (oom_rank >= 0)
            continue;
        simulate(search, candidate);
        if (candidate->seconds >= cutoff(search))
            break;
        oom_rank = find_oom_rank(search, candidate);
        entry->fits = oom_rank < 0;
    }
    return PT_OK;
}

/* Its memory is counted later, if it is then still worth that. */
static pt_status simulate_entry(search *search, int index) {
    entry *entry = &search->entries[index];
    entry->is_simulated = entry->is_judged = true;
    forget_handicaps(search);
    if (balance(search, &entry->candidate) != PT_OK) /* it can't be */
        return PT_OK;
    int oom_rank = pt_candidate_find_overflow(&entry->candidate, &search->planner->planning);
    if (oom_rank >= 0 && isfinite(search->fastest_oom.seconds)) {
        PT_TRY(add_leaner(search, entry->candidate));
        return repair(search, &search->entries[index], oom_rank);
    }
    simulate(search, &entry->candidate);
    entry->is_judged = !isfinite(entry->candidate.seconds);
    return PT_OK;
}

static pt_status judge_entry(search *search, int index) {
    entry *entry = &search->entries[index];
    int oom_rank = find_oom_rank(search, &entry->candidate);
    entry->is_judged = true;
    entry->fits = oom_rank < 0;
    if (entry->fits)
        return PT_OK;
    if (entry->candidate.seconds < search->fastest_oom.seconds) {
        pt_candidate_destroy(&search->fastest_oom);
        PT_TRY(pt_candidate_copy(&search->fastest_oom, &entry->candidate.options));
        search->fastest_oom.seconds = entry->candidate.seconds;
    }
    PT_TRY(add_leaner(search, entry->candidate));
    return repair(search, &search->entries[index], oom_rank);
}

/* Takes over `moved`, and keeps it in the candidate's place if it is faster and fits. */
static bool adopt(search *search, pt_candidate *candidate, pt_candidate moved) {
    simulate(search, &moved);
    bool is_better = pt_candidate_score(&moved) < pt_candidate_score(candidate) * 0.999 &&
                     find_oom_rank(search, &moved) < 0;
    pt_candidate_destroy(is_better ? candidate : &moved);
    if (is_better)
        *candidate = moved;
    return is_better;
}

/* Moves a cut by one layer, with the neighbours that it runs into. Returns false at the model's ends. */
static bool push_cut(const pt_graph *graph, int *cuts, int count, int index, int direction) {
    int node = direction > 0 ? pt_graph_layer_end(graph, cuts[index]) : cuts[index] - 1;
    while (node < graph->node_count && graph->nodes[node].continues)
        node--;
    cuts[index] = node;
    int next = index + direction;
    return next >= 0 && next < count && cuts[next] == node ? push_cut(graph, cuts, count, next, direction)
                                                           : node > 0 && node < graph->node_count;
}

static pt_status try_cut(search *search, pt_candidate *candidate, int *cuts, int index, int direction,
                         bool *has_moved) {
    const pt_graph *graph = search->costs->graph;
    int count = candidate->options.split.count;
    for (int i = 0; i < count; i++)
        cuts[i] = pt_graph_find(graph, candidate->options.split.items[i]);
    if (!push_cut(graph, cuts, count, index, direction))
        return PT_OK;
    pt_candidate moved;
    PT_TRY(pt_candidate_copy(&moved, &candidate->options));
    for (int i = 0; i < count; i++)
        PT_TRY(pt_text_set(&moved.options.split.items[i], "%s", graph->nodes[cuts[i]].name));
    *has_moved |= adopt(search, candidate, moved);
    return PT_OK;
}

static pt_status move_cuts(search *search, pt_candidate *candidate, bool *has_moved) {
    int *cuts;
    PT_NEW(cuts, candidate->options.split.count);
    pt_status status = PT_OK;
    for (int i = 0; i < 2 * candidate->options.split.count && search->spent < BUDGET && status == PT_OK; i++)
        status = try_cut(search, candidate, cuts, i / 2, i % 2 ? 1 : -1, has_moved);
    free(cuts);
    return status;
}

static pt_status move_rows(search *search, pt_candidate *candidate, bool *has_moved) {
    int replicas = candidate->options.shares.count;
    for (int64_t rows = pt_divide_up(search->planner->planning.batch_size, 8);
         rows > 0 && replicas <= MOST_REPLICAS_TO_REFINE; rows /= 2)
        for (int pair = 0; pair < replicas * replicas && search->spent < BUDGET; pair++) {
            int from = pair / replicas, to = pair % replicas;
            if (from == to || candidate->options.shares.items[from] <= (double)rows)
                continue;
            pt_candidate moved;
            PT_TRY(pt_candidate_copy(&moved, &candidate->options));
            moved.options.shares.items[from] -= (double)rows;
            moved.options.shares.items[to] += (double)rows;
            *has_moved |= adopt(search, candidate, moved);
        }
    return PT_OK;
}

static pt_status refine(search *search, pt_candidate *candidate) {
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        if (search->splits)
            PT_TRY(move_cuts(search, candidate, &has_moved));
        if (search->shares)
            PT_TRY(move_rows(search, candidate, &has_moved));
    }
    return PT_OK;
}

static int compare_entries(const void *first, const void *second) {
    double a = pt_candidate_score(&((const entry *)first)->candidate),
           b = pt_candidate_score(&((const entry *)second)->candidate);
    return (a > b) - (a < b);
}

typedef enum { SHARDED, RECOMPUTED, OFFLOADED } leanness; /* each adds to the one before */

/* Where the budget has run out, or nothing has fitted: each mesh with the smallest micro-batches and shards.
 */
static pt_status try_leanest(search *search, leanness leanness) {
    const pt_layout_options *given = search->planner->given;
    search->repairs_budget = LAST_RESORT_BUDGET;
    for (int i = 0, count = search->count, last_mesh = 0; i < count; i++) {
        pt_layout_options options = search->entries[i].candidate.options;
        if (mesh_number(search, &options) <= last_mesh)
            continue;
        last_mesh = mesh_number(search, &options);
        options.micro_batches = most_micro_batches(search, mesh_of(search, &options).replicas);
        options.recompute |= leanness >= RECOMPUTED && !given->is_set.recompute && search->trains;
        options.sharding = may_shard(search, &options) ? PT_SHARD_WEIGHTS : options.sharding;
        options.offload = leanness == OFFLOADED ? PT_OFFLOAD_OPTIMIZER : options.offload;
        PT_TRY(add(search, &options, 0));
        if (search->entries[search->count - 1].candidate.seconds >= cutoff(search))
            continue;
        pt_candidate before = search->fastest_oom; /* a refusal should show the least that is needed */
        search->fastest_oom = (pt_candidate){.seconds = INFINITY};
        int index = search->count - 1;
        pt_status status = simulate_entry(search, index);
        if (status == PT_OK && !search->entries[index].is_judged)
            status = judge_entry(search, index);
        bool replaces = isfinite(search->fastest_oom.seconds) && !best_entry(search, 0);
        pt_candidate_destroy(replaces ? &before : &search->fastest_oom);
        if (!replaces)
            search->fastest_oom = before;
        PT_TRY(status);
    }
    return PT_OK;
}

static bool are_workers_unlike(const search *search) {
    const int64_t *budgets = search->planner->planning.budgets;
    const pt_worker_speed *workers = search->costs->workers;
    bool are_unlike = search->planner->given->shares.count > 0;
    for (int rank = 1; rank < search->costs->worker_count; rank++)
        are_unlike |=
            fabs(log(workers[rank].slowness / workers[0].slowness)) > log(PT_EQUAL_SPEEDS) ||
            (budgets && fabs(log((double)budgets[rank] / (double)budgets[0])) > log(PT_EQUAL_SPEEDS));
    return are_unlike;
}

static pt_status run_search(search *search) {
    PT_NEW(search->slowness, search->costs->worker_count);
    PT_NEW(search->sliced, search->costs->worker_count + 1);
    search->is_uneven = are_workers_unlike(search);
    search->repairs_budget = REPAIRS_BUDGET;
    PT_TRY(add_all(search));
    while (search->spent < JUDGING_BUDGET) {
        int next = -1;
        for (int i = 0; i < search->count; i++) {
            const entry *entry = &search->entries[i];
            if (!entry->is_judged && (entry->is_simulated || search->spent < BUDGET) &&
                (next < 0 || compare_entries(entry, &search->entries[next]) < 0))
                next = i;
        }
        if (next < 0 || search->entries[next].candidate.seconds >= cutoff(search))
            break;
        PT_TRY((search->entries[next].is_simulated ? judge_entry : simulate_entry)(search, next));
    }
    if (search->is_free && search->spent >= REPAIRS_BUDGET)
        PT_TRY(try_leanest(search, SHARDED));
    if (search->is_free && !best_entry(search, 0))
        PT_TRY(try_leanest(search, RECOMPUTED));
    if (search->is_free && !best_entry(search, 0) && may_offload(search))
        PT_TRY(try_leanest(search, OFFLOADED));
    if (search->count > 0)
        qsort(search->entries, (size_t)search->count, sizeof(entry), compare_entries);
    for (entry *next = search->entries; next < search->entries + search->count; next++)
        if (next->fits && next->candidate.seconds <= cutoff(search))
            PT_TRY(refine(search, &next->candidate));
    return PT_OK;
}

static pt_status keep(pt_candidate *kept, const pt_candidate *candidate) {
    PT_TRY(pt_candidate_copy(kept, &candidate->options));
    kept->seconds = candidate->seconds;
    return PT_OK;
}

static pt_status refuse_keys(const search *search) {
    const pt_layout_options *given = search->planner->given;
    int workers = search->costs->worker_count;
    pt_phrase all = pt_text_counted(workers, "worker");
    if (given->stages > 0 && workers % given->stages != 0)
        return PT_REFUSE("parallel.stages is %d, which doesn't divide %s", (int)given->stages, all.text);
    if (given->tensor > 0 && workers % given->tensor != 0)
        return PT_REFUSE("parallel.tensor is %d, which doesn't divide %s", (int)given->tensor, all.text);
    if (given->shares.count > 0 && workers % given->shares.count != 0)
        return PT_REFUSE("parallel.shares lists %d replicas, which don't divide %s", given->shares.count,
                         all.text);
    if (search->count > 0)
        return PT_REFUSED; /* the last layout has said why it can't be */
    return PT_REFUSE(
        "no mesh of %s suits parallel.stages, tensor, split and shares as they are set; leave them to auto",
        all.text);
}

static pt_status conclude(const search *search, pt_choice *choice) {
    const entry *best = best_entry(search, 0);
    choice->fits = best != NULL;
    choice->simulated = search->simulated;
    if (!best && !isfinite(search->fastest_oom.seconds))
        return refuse_keys(search);
    PT_TRY(keep(&choice->best, best ? &best->candidate : &search->fastest_oom));
    const entry *next_best = best ? best_entry(search, mesh_number(search, &best->candidate.options)) : NULL;
    if (next_best)
        PT_TRY(keep(&choice->next_best, &next_best->candidate));
    return best && pt_candidate_score(&search->fastest_oom) < pt_candidate_score(&best->candidate)
               ? keep(&choice->too_large, &search->fastest_oom)
               : PT_OK;
}

pt_status pt_planner_choose(const pt_planner *planner, pt_choice *choice) {
    const pt_layout_options *given = planner->given;
    const pt_candidate none = {.seconds = INFINITY};
    bool is_free = given->mode == PT_MODE_AUTO;
    search search = {planner,
                     planner->planning.costs,
                     is_free,
                     .splits = given->split.count == 0,
                     .shares = is_free ? !given->is_set.shares : given->follows_speed,
                     .trains = planner->planning.kind == PT_TRAIN,
                     .fastest_oom = none};
    *choice = (pt_choice){none, false, none, none};
    pt_status status = run_search(&search);
    if (status == PT_OK)
        status = conclude(&search, choice);
    for (int i = 0; i < search.count; i++)
        pt_candidate_destroy(&search.entries[i].candidate);
    pt_candidate_destroy(&search.fastest_oom);
    for (int slices = 0; search.sliced && slices <= search.costs->worker_count; slices++)
        pt_graph_destroy(&search.sliced[slices]);
    free(search.sliced);
    free(search.entries);
    free(search.slowness);
    return status;
}

void pt_choice_destroy(pt_choice *choice) {
    pt_candidate_destroy(&choice->best);
    pt_candidate_destroy(&choice->next_best);
    pt_candidate_destroy(&choice->too_large);
}
