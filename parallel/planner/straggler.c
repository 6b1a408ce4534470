#include "parallel/planner/straggler.h"

#include "runtime/base/math/statistics.h"

#include <math.h>
#include <stddef.h>

/* Less than these is noise, or not worth a word. */
#define LEAST_SHARE 0.04 /* of the run's time */
#define LEAST_SECONDS 0.1
#define SPIKE 1.5 /* times a worker's usual compute, beyond which a step holds a pause */
#define LOWER_CLOCK 0.97
#define SAME_KIND_OF_WORK 0.8 /* of two stages' time is in layers that both have */

enum { FEWEST_STEPS = 5 };

const char *const pt_straggler_cause_names[] = {NULL, "device", "share", "pauses", "data", "throttled"};

/* Times are in seconds, but for the estimated ones, which only compare with each other. */
typedef struct pt_suspect {
    double fixed_estimate, sample_estimate; /* of a step's compute */
    double usual_pace;                      /* a running median of compute over its estimate */
    double work, estimate, samples, data, pauses;
    pt_gpu_tally gpu;
} suspect;

static double estimate_node(const pt_graph *graph, bool is_cpu, int node, double samples) {
    pt_speeds usual = {.flops = is_cpu ? 8 : 200, .bandwidth = 1}; /* only their ratio matters */
    double estimate = 0;
    for (pt_work work = 0; work < PT_WORK_KINDS; work++)
        estimate += pt_work_estimate(graph, is_cpu, usual, node, work, samples);
    return estimate;
}

static double estimate_step(const pt_layout *layout, bool is_cpu, int rank, double samples) {
    const double bytes_of_update = 32;
    const pt_graph *graph = layout->graph;
    pt_portion portion = pt_layout_portion_of(layout, rank);
    double each = samples / layout->micro_batches, estimate = 0;
    for (int node = 0; node < graph->node_count; node++)
        estimate += pt_portion_holds(&portion, node) ? estimate_node(graph, is_cpu, node, each) : 0;
    if (pt_portion_holds(&portion, graph->node_count - 1))
        estimate += estimate_node(graph, is_cpu, graph->node_count,
                                  !pt_layout_has_primary(layout) ? each
                                  : rank == 0                    ? (double)layout->batch_size
                                                                 : 0);
    return estimate * layout->micro_batches +
           bytes_of_update * (double)pt_portion_count_parameters(&portion, graph, true) / portion.shard_count;
}

pt_status pt_straggler_search_open(pt_straggler_search *search, const pt_layout *layout, bool is_cpu) {
    *search = (pt_straggler_search){pt_mesh_size(layout->mesh), is_cpu};
    PT_NEW(search->workers, search->worker_count);
    PT_NEW(search->scratch, search->worker_count);
    for (int rank = 0; rank < search->worker_count; rank++) {
        double fixed = estimate_step(layout, is_cpu, rank, 0);
        search->workers[rank] = (suspect){1 + fixed, estimate_step(layout, is_cpu, rank, 1) - fixed};
    }
    return PT_OK;
}

void pt_straggler_search_close(pt_straggler_search *search) {
    free(search->workers);
    free(search->scratch);
    *search = (pt_straggler_search){0};
}

/* Splits a record's time into work and pauses. It would have waited `slack` for its replicas anyway. */
static void add_record(suspect *worker, const pt_step_record *record, bool is_cpu, double slack,
                       double seconds) {
    const double adaptation = 1.0625;
    double estimate = worker->fixed_estimate + worker->sample_estimate * (double)record->samples,
           compute = record->compute_seconds, pace = compute / estimate;
    worker->usual_pace = worker->usual_pace == 0     ? pace
                         : pace > worker->usual_pace ? worker->usual_pace * adaptation
                                                     : fmax(worker->usual_pace / adaptation, pace);
    double usual = worker->usual_pace * estimate,
           paused = fmax(record->paused_seconds - (is_cpu ? 0 : usual), 0); /* a GPU has a step queued */
    /* A pause that fell into the compute is no work. */
    double within = compute > SPIKE * usual && !record->gpu.throttle_reasons
                        ? compute - usual
                        : fmin(paused, fmax(compute - usual, 0));
    double data = record->batch_wait_seconds, work = compute - within;
    paused = fmin(fmax(paused, within), fmax(seconds - work - data, within));
    double felt = data + paused > slack ? 1 - slack / (data + paused) : 0;
    worker->work += work;
    worker->estimate += estimate;
    worker->samples += (double)record->samples;
    worker->data += felt * data;
    worker->pauses += felt * paused;
    pt_gpu_tally_add(&worker->gpu, &record->gpu);
}

static double usual_compute(const suspect *worker, const pt_step_record *record) {
    return fmin(record->compute_seconds,
                worker->usual_pace *
                    (worker->fixed_estimate + worker->sample_estimate * (double)record->samples));
}

void pt_straggler_search_add(pt_straggler_search *search, pt_mesh mesh, const pt_step_record *records,
                             double seconds) {
    search->steps++;
    search->seconds += seconds;
    for (int stage = 0; stage < mesh.stages; stage++) {
        double longest = 0;
        for (int member = 0; member < pt_mesh_stage_size(mesh); member++) {
            int rank = pt_mesh_member(mesh, stage, member);
            longest = fmax(longest, usual_compute(&search->workers[rank], &records[rank]));
        }
        for (int member = 0; member < pt_mesh_stage_size(mesh); member++) {
            int rank = pt_mesh_member(mesh, stage, member);
            add_record(&search->workers[rank], &records[rank], search->is_cpu,
                       longest - usual_compute(&search->workers[rank], &records[rank]), seconds);
        }
    }
}

static double median_field(const pt_straggler_search *search, size_t offset) {
    for (int rank = 0; rank < search->worker_count; rank++)
        search->scratch[rank] = *(const double *)((const char *)&search->workers[rank] + offset);
    return pt_lower_median(search->scratch, search->worker_count);
}

#define MEDIAN(search, field) median_field(search, offsetof(suspect, field))

static bool are_alike(const pt_node *a, const pt_node *b) {
    return a->type == b->type && pt_shape_equal(a->shape, b->shape) &&
           pt_shape_equal(a->input_shape, b->input_shape);
}

/* The estimate of a stage's nodes that are like `like`, or of all of them. */
static double estimate_alike(const pt_graph *graph, bool is_cpu, const pt_portion *portion,
                             const pt_node *like, double samples) {
    double estimate = 0;
    for (const pt_range *chunk = portion->chunks; chunk < portion->chunks + portion->chunk_count; chunk++)
        for (int node = (int)chunk->first; node < chunk->first + chunk->count; node++)
            if (!like || are_alike(like, &graph->nodes[node]))
                estimate += estimate_node(graph, is_cpu, node, samples);
    return estimate;
}

/* Estimates are off by much more between kinds of layer than devices differ. */
static bool do_same_kind_of_work(const pt_straggler_search *search, const pt_layout *layout, int stage,
                                 int other) {
    const pt_graph *graph = layout->graph;
    pt_portion own = pt_layout_portion(layout, stage, 0), theirs = pt_layout_portion(layout, other, 0);
    double samples = (double)layout->batch_size / layout->mesh.replicas / layout->micro_batches, common = 0,
           own_total = estimate_alike(graph, search->is_cpu, &own, NULL, samples),
           their_total = estimate_alike(graph, search->is_cpu, &theirs, NULL, samples);
    for (int node = 0; node < graph->node_count; node++) {
        double estimate =
            pt_portion_holds(&own, node) ? estimate_node(graph, search->is_cpu, node, samples) : 0;
        if (estimate > 0)
            common += estimate / own_total *
                      fmin(1, estimate_alike(graph, search->is_cpu, &theirs, &graph->nodes[node], samples) /
                                  their_total /
                                  (estimate_alike(graph, search->is_cpu, &own, &graph->nodes[node], samples) /
                                   own_total));
    }
    return common >= SAME_KIND_OF_WORK;
}

static double pace_of(const suspect *worker) {
    return worker->work / worker->estimate;
}

/* Its time for some work over the median's, among those that do the same kind; NaN where none does. */
static double slowness_of(const pt_straggler_search *search, const pt_layout *layout, int rank,
                          const pt_worker_speed *measured) {
    pt_mesh mesh = layout->mesh;
    int own = pt_mesh_stage(mesh, rank), count = 0;
    for (int stage = 0; stage < mesh.stages && !(pt_layout_has_primary(layout) && rank == 0); stage++) {
        if (stage != own &&
            (pt_mesh_stage_size(mesh) > 1 || !do_same_kind_of_work(search, layout, own, stage)))
            continue;
        for (int member = pt_layout_has_primary(layout); member < pt_mesh_stage_size(mesh); member++) {
            const suspect *other = &search->workers[pt_mesh_member(mesh, stage, member)];
            if (other != &search->workers[rank] && other->samples > 0)
                search->scratch[count++] = pace_of(other);
        }
    }
    if (count > 0 || !measured)
        return pace_of(&search->workers[rank]) / pt_lower_median(search->scratch, count);
    for (; count < search->worker_count; count++)
        search->scratch[count] = measured[count].slowness;
    return measured[rank].slowness / pt_lower_median(search->scratch, count);
}

static double median_clock(const pt_straggler_search *search) {
    int count = 0;
    for (const suspect *worker = search->workers; worker < search->workers + search->worker_count; worker++)
        if (worker->gpu.counts[PT_SM_CLOCK] > 0)
            search->scratch[count++] = -pt_gpu_tally_mean(&worker->gpu, PT_SM_CLOCK); /* for the higher one */
    return -pt_lower_median(search->scratch, count);
}

/* Every busy GPU reports its power cap, so a reason counts only with a clock below the others'. */
static bool explain_throttling(const pt_straggler_search *search, pt_straggler *found) {
    const pt_gpu_tally *gpu = &search->workers[found->rank].gpu;
    double clock = pt_gpu_tally_mean(gpu, PT_SM_CLOCK), usual = median_clock(search);
    if (gpu->throttled_count == 0 || !(clock < LOWER_CLOCK * usual))
        return false;
    found->cause = PT_THROTTLED;
    found->reason = pt_phrase_of(
        "its GPU was throttled (%s) in %.0f%% of the steps, to a mean of %s MHz against the median's %s. "
        "Check its cooling and its power limit",
        pt_throttle_reasons_text(gpu->throttle_reasons).text,
        100.0 * (double)gpu->throttled_count / (double)search->steps, pt_text_rate(clock).text,
        pt_text_rate(usual).text);
    return true;
}

static void explain_work(const pt_straggler_search *search, const pt_layout *layout,
                         const pt_worker_speed *measured, pt_straggler *found) {
    const suspect *worker = &search->workers[found->rank];
    double longer = worker->work / MEDIAN(search, work),
           slowness = slowness_of(search, layout, found->rank, measured);
    bool is_pipeline = layout->mesh.stages > 1,
         is_device = slowness * slowness > longer; /* it explains most of that */
    if ((is_device || isnan(slowness)) && explain_throttling(search, found))
        return;
    found->cause = is_device ? PT_SLOW_DEVICE : PT_LARGER_SHARE;
    double samples = worker->samples / (double)search->steps,
           usual_samples = MEDIAN(search, samples) / (double)search->steps;
    if (is_device)
        found->reason = pt_phrase_of(
            "its device takes %.2f times as long as the median one for the same work. %s", slowness,
            layout->mesh.replicas > 1 ? "parallel.shares = auto gives it less"
            : is_pipeline             ? "parallel.split = auto gives it less"
                                      : "Slices are equal, and another parallel.mode could give it less");
    else if (pt_layout_has_primary(layout) && found->rank == 0)
        found->reason = pt_phrase_of(
            "it takes the whole batch's loss, and computes %.2f times as long as the median worker. "
            "parallel.loss = parallel shares that out",
            longer);
    else if (!is_pipeline && layout->mesh.replicas == 1)
        found->reason = pt_phrase_of("its slices take %.2f times as long as the median worker's. Choose a "
                                     "parallel.tensor that divides the model's heads and widths",
                                     longer);
    else if (!is_pipeline || samples > PT_EQUAL_SPEEDS * usual_samples)
        found->reason = pt_phrase_of("its share is larger: %s samples of a batch against the median's "
                                     "%s, which take it %.2f times as long. Change parallel.shares",
                                     pt_text_rate(samples).text, pt_text_rate(usual_samples).text, longer);
    else
        found->reason =
            pt_phrase_of("its stage takes %.2f times as long as the median one. %s", longer,
                         isnan(slowness) ? "No other worker runs such layers, so its device may be slow too: "
                                           "ptrain bench tells, and parallel.split = auto evens out both"
                                         : "parallel.split = auto evens them out");
}

/* The cost takes in every trouble of the worker's, so the lesser ones are named too. */
static void explain_the_rest(const double costs[PT_CAUSES], pt_straggler_cause chief, pt_phrase *reason) {
    static const char *const troubles[PT_CAUSES] = {[PT_SLOW_DEVICE] = "longer compute",
                                                    [PT_PAUSES] = "pauses",
                                                    [PT_SLOW_DATA] = "waits for its batches"};
    const char *link = ". That cost includes";
    for (pt_straggler_cause cause = 0; cause < PT_CAUSES; cause++)
        if (troubles[cause] && cause != chief && costs[cause] > 0) {
            pt_phrase_append(reason, "%s %s s of %s", link, pt_text_rate(costs[cause]).text, troubles[cause]);
            link = " and";
        }
}

/* Fills in the seconds that each trouble of a worker's costs, and returns their sum. Until it is explained,
 * any longer work is put down to the device. */
static double count_costs(const suspect *worker, const suspect *median, double least,
                          double costs[PT_CAUSES]) {
    const double excess[PT_CAUSES] = {
        [PT_SLOW_DEVICE] = worker->work > PT_EQUAL_SPEEDS * median->work ? worker->work - median->work : 0,
        [PT_PAUSES] = worker->pauses - median->pauses,
        [PT_SLOW_DATA] = worker->data - median->data};
    double sum = 0;
    for (pt_straggler_cause cause = 0; cause < PT_CAUSES; cause++) {
        costs[cause] = excess[cause] >= least ? excess[cause] : 0;
        sum += costs[cause];
    }
    return sum;
}

pt_straggler pt_straggler_find(const pt_straggler_search *search, const pt_layout *layout,
                               const pt_worker_speed *measured) {
    pt_straggler found = {0};
    if (search->steps < FEWEST_STEPS || search->worker_count == 1)
        return found;
    suspect median = {
        .work = MEDIAN(search, work), .data = MEDIAN(search, data), .pauses = MEDIAN(search, pauses)};
    double least = fmax(LEAST_SHARE * search->seconds, LEAST_SECONDS), costs[PT_CAUSES];
    for (int rank = 0; rank < search->worker_count; rank++) {
        double seconds = count_costs(&search->workers[rank], &median, least, costs);
        if (seconds > found.seconds)
            found = (pt_straggler){.rank = rank, .seconds = seconds};
    }
    const suspect *worker = &search->workers[found.rank];
    found.seconds = fmin(count_costs(worker, &median, least, costs), search->seconds);
    pt_straggler_cause chief = PT_NO_STRAGGLER;
    for (pt_straggler_cause cause = 0; cause < PT_CAUSES; cause++)
        chief = costs[cause] > costs[chief] ? cause : chief;
    found.cause = chief;
    if (chief == PT_SLOW_DEVICE)
        explain_work(search, layout, measured, &found);
    else if (chief == PT_SLOW_DATA)
        found.reason = pt_phrase_of("it waited for its batches for %.0f%% of the time. Check its disk, and "
                                    "give its loader more cores",
                                    100 * worker->data / search->seconds);
    else if (chief == PT_PAUSES)
        found.reason = pt_phrase_of("it was paused for %.0f%% of the time. Look for other programs on its "
                                    "host or device, and for swapping",
                                    100 * worker->pauses / search->seconds);
    explain_the_rest(costs, chief, &found.reason);
    return found;
}
