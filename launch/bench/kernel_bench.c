#include "launch/bench/kernel_bench.h"

#include "launch/bench/turn.h"
#include "launch/planning/data_sheets.h"
#include "parallel/placement/contention.h"
#include "parallel/planner/probes.h"

enum { WARM_STEPS = 2, MOST_STEPS = 10 };

static pt_status find_roofline(pt_kernel_bench *bench) {
    pt_session *session = &bench->session;
    const pt_data_sheet *sheet = pt_data_sheet_of(session->cluster.device.model);
    pt_speeds speeds = {0};
    pt_status status = PT_OK;
    if (sheet) {
        speeds = (pt_speeds){1e12 * sheet->teraflops[session->job.model.precision],
                             1e12 * sheet->memory_terabytes};
    } else {
        pt_stopwatch watch;
        status = pt_stopwatch_open(&watch, session->world, &session->cluster.device);
        if (status == PT_OK)
            status = pt_probe_speeds(&watch, session->job.graph.type, &speeds);
        pt_stopwatch_close(&watch);
        pt_allocator_empty_cache(&session->cluster.device);
    }
    bench->is_by_data_sheet = sheet != NULL;
    bench->meter = (pt_meter){{speeds.flops, speeds.flops, speeds.bandwidth}, .is_timed = true};
    return status;
}

pt_status pt_kernel_bench_run(pt_kernel_bench *bench, pt_world *world, const pt_config *config,
                              const pt_listener *listener) {
    pt_session *session = &bench->session;
    PT_TRY(pt_session_prepare(session, world, config, listener));
    session->suggests = true;
    PT_TRY(pt_session_start(session, &config->layout, listener));
    pt_core_use start = pt_core_use_now(world);
    PT_TRY(pt_world_agree(world, find_roofline(bench)));
    bench->steps = (int)pt_min(session->job.total_steps, MOST_STEPS);
    PT_TRY(pt_time_steps_alone(session, WARM_STEPS, &bench->outcome));
    PT_TRY(pt_time_steps_alone(session, bench->steps, &bench->outcome));
    pt_meter_attach(&bench->meter, &session->cluster.device);
    PT_TRY(pt_time_steps_alone(session, bench->steps, &(pt_outcome){0}));
    pt_phrase busy;
    PT_TRY(pt_contention_measure(world, &start, &busy));
    if (busy.text[0] && world->rank == 0)
        pt_notify(listener, "the %s, so the times and the measured rates may be far off", busy.text);
    return pt_meter_detach(&bench->meter, &session->cluster.device);
}

void pt_kernel_bench_close(pt_kernel_bench *bench) {
    pt_session_close(&bench->session);
    pt_meter_destroy(&bench->meter);
}
