#include "launch/bench/bench.h"

#include "launch/bench/subgroup.h"
#include "launch/bench/turn.h"
#include "launch/planning/profile.h"
#include "launch/report/report.h"
#include "launch/run/run_folder.h"
#include "parallel/planner/probes.h"
#include "runtime/base/clock.h"
#include "runtime/cpu/cpu.h"

#include "parallel/placement/contention.h"
#include <math.h>
#include <string.h>

/* No round is begun that would end later. */
#define BUDGET_SECONDS 35.0
#define SCALING_BUDGET_SECONDS 120.0

static pt_status profile_anew(pt_session *session, pt_worker_report **workers) {
    PT_TRY(pt_session_meet(session, NULL));
    PT_TRY(pt_session_profile(session));
    if (workers) {
        free(*workers);
        *workers = session->cluster.workers;
        session->cluster.workers = NULL;
    }
    pt_session_stop(session);
    return PT_OK;
}

static pt_status take_turns(pt_session *session, pt_variants rivals) {
    for (pt_variant *variant = rivals.items; variant < rivals.items + rivals.count; variant++) {
        if (variant->timing.status == PT_OK && !session->cluster.costs.workers)
            PT_TRY(profile_anew(session, NULL));
        PT_TRY_AT(pt_turn_take(session, variant, rivals), "layout %s", variant->name);
    }
    return PT_OK;
}

/* Fewer workers slow each other less, and another batch has other costs, so these get a profile of their own.
 */
static pt_status take_turns_apart(pt_session *session, pt_variants rivals) {
    int place = session->world->rank - rivals.items->first_rank;
    int64_t batch_size = session->job.train.batch_size;
    pt_subgroup subgroup;
    PT_TRY(pt_subgroup_enter(&subgroup, session, place >= 0 && place < rivals.items->worker_count ? 0 : -1));
    session->job.train.batch_size = rivals.items->batch_size;
    pt_status status = subgroup.is_member ? take_turns(session, rivals) : PT_OK;
    session->job.train.batch_size = batch_size;
    return pt_subgroup_leave(&subgroup, status);
}

static pt_status run_round(pt_bench *bench) {
    pt_session *session = &bench->session;
    for (const pt_variant *next = bench->variants.items;
         next < bench->variants.items + bench->variants.count;) {
        pt_variants rivals = pt_variants_of(bench->variants, next->worker_count, next->batch_size);
        bool is_as_profiled =
            next->worker_count == session->world->size && next->batch_size == session->job.train.batch_size;
        PT_TRY((is_as_profiled ? take_turns : take_turns_apart)(session, rivals));
        next += rivals.count;
    }
    return PT_OK;
}

static void take_documents(void *context, int rank, const char *text) {
    pt_variant *variant = context;
    if (rank != variant->first_rank)
        return;
    json_t *parts = json_loads(text, 0, NULL);
    variant->document = json_incref(json_array_get(parts, 0));
    variant->timelines = json_incref(json_array_get(parts, 1));
    json_object_set_new(json_array_get(json_object_get(variant->document, "workers"), 0), "rank",
                        json_integer(rank));
    free(variant->section);
    variant->section =
        strdup(json_is_string(json_array_get(parts, 2)) ? json_string_value(json_array_get(parts, 2)) : "");
    json_decref(parts);
}

/* `single` may have run on another worker than 0. */
static pt_status fetch_figures(pt_world *world, pt_variant *variant) {
    if (variant->first_rank == 0)
        return PT_OK;
    PT_TRY(pt_world_broadcast(world, &variant->timing, sizeof variant->timing, variant->first_rank));
    PT_TRY(pt_world_broadcast(world, variant->workers, sizeof *variant->workers, variant->first_rank));
    json_t *parts = json_pack("[O?, O?, s]", variant->document, variant->timelines, variant->section);
    char *text = json_dumps(parts, JSON_COMPACT);
    pt_status status = pt_world_gather_text(world, text ? text : "", take_documents, variant);
    free(text);
    json_decref(parts);
    return status;
}

static pt_status check_any_ran(pt_variants variants) {
    for (int i = 0; i < variants.count; i++)
        if (pt_variant_was_timed(&variants.items[i]))
            return PT_OK;

    pt_error_set("no layout can run; under '%s': %s", variants.items->name,
                 variants.items->timing.skipped.text);
    return variants.items->timing.status;
}

/* Any host's sharing spoils the whole run's scaling. */
static pt_status learn_of_sharing(pt_bench *bench) {
    bench->sharing = bench->session.cluster.placement.sharing;
    return pt_world_share_first(bench->session.world, bench->sharing.text[0], &bench->sharing,
                                sizeof(pt_phrase));
}

static pt_status time_cpu(pt_bench *bench) {
    pt_world alone = pt_world_alone(bench->session.world);
    pt_cores cores;
    PT_TRY(pt_cores_divide(&alone, &cores));
    pt_device cpu;
    pt_stopwatch watch = {0};
    pt_speeds speeds = {0};
    pt_status status =
        pt_device_open(&cpu, &pt_cpu_backend,
                       (pt_device_request){.threads = bench->cpu_threads = (int)fmax(cores.share, 1)});
    if (status == PT_OK)
        status = pt_stopwatch_open(&watch, &alone, &cpu);
    if (status == PT_OK)
        status = pt_probe_speeds(&watch, PT_F32, &speeds);
    bench->cpu_flops = speeds.flops;
    pt_stopwatch_close(&watch);
    pt_device_close(&cpu);
    return status;
}

static pt_status profile_workers(pt_bench *bench) {
    pt_session *session = &bench->session;
    pt_world *world = session->world;
    PT_TRY(profile_anew(session, &bench->workers));
    if (bench->rounds > 0)
        return PT_OK;
    const pt_worker_speed *workers = session->cluster.costs.workers;
    int *fastest = &bench->main.items->first_rank;
    for (int rank = 1; rank < world->size && bench->main.items->worker_count == 1; rank++)
        if (workers[rank].slowness * (*fastest == 0 ? PT_EQUAL_SPEEDS : 1) < workers[*fastest].slowness)
            *fastest = rank;
    return pt_world_agree(world,
                          world->rank == 0 && !session->cluster.costs.is_cpu ? time_cpu(bench) : PT_OK);
}

/* Only an earlier benchmark's files are replaced. */
static bool is_taken(const char *folder) {
    int found = pt_file_exists(pt_path_in(folder, PT_REPORT_NAME).text) +
                pt_file_exists(pt_path_in(folder, PT_DETAILS_NAME).text) +
                pt_file_exists(pt_path_in(folder, PT_PROFILE_NAME).text);
    return pt_file_exists(pt_path_in(folder, "metrics.jsonl").text) || (found > 0 && found < 3);
}

/* It is output.dir, or bench/ in it if that holds other things. */
static pt_status find_folder(pt_bench *bench) {
    const char *wanted = bench->session.job.config->output.dir;
    if (!wanted)
        return PT_OK;
    PT_TRY(pt_run_folder_expand(wanted, &bench->folder));
    if (is_taken(bench->folder))
        PT_TRY(pt_text_set(&bench->folder, "%s/bench", bench->folder));
    return PT_AT(pt_folder_create(bench->folder), "output.dir");
}

static pt_status run_rounds(pt_bench *bench, const pt_listener *once) {
    double begun = pt_clock_wall(), budget = bench->options.scales ? SCALING_BUDGET_SECONDS : BUDGET_SECONDS;
    for (bool has_time = true;
         has_time && bench->rounds < pt_min(PT_MAX_ROUNDS, bench->session.job.total_steps); bench->rounds++) {
        pt_notify(once, "timing the layouts, round %d", bench->rounds + 1);
        PT_TRY(profile_workers(bench));
        PT_TRY(run_round(bench));
        has_time = (pt_clock_wall() - begun) * (bench->rounds + 2) / (bench->rounds + 1) < budget;
        PT_TRY(pt_world_broadcast(bench->session.world, &has_time, sizeof has_time, 0));
    }
    return PT_OK;
}

pt_status pt_bench_run(pt_bench *bench, pt_world *world, const pt_config *config, pt_bench_options options,
                       const pt_listener *listener) {
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    bench->options = options;
    PT_TRY(pt_session_prepare(&bench->session, world, config, listener));
    PT_TRY(pt_world_agree(
        world, pt_variants_list(&bench->variants, &bench->main.count, &bench->session, options, once)));
    bench->main.items = bench->variants.items;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? find_folder(bench) : PT_OK));
    PT_TRY(learn_of_sharing(bench));
    pt_core_use start = pt_core_use_now(world);
    PT_TRY(run_rounds(bench, once));
    PT_TRY(pt_contention_measure(world, &start, &bench->busy));
    PT_TRY(fetch_figures(world, bench->main.items));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? check_any_ran(bench->main) : PT_OK));
    if (!options.scales)
        return PT_OK;
    pt_notify(once, "timing the collectives and the links");
    return pt_network_measure(&bench->network, &bench->session);
}

void pt_bench_close(pt_bench *bench) {
    free(bench->workers);
    free(bench->folder);
    pt_network_destroy(&bench->network);
    pt_variants_destroy(&bench->variants);
    pt_session_close(&bench->session);
}
