/* ptrain bench --kernels: worker 0's kernels, ranked by time against their rooflines. */
#include "launch/cli/commands/commands.h"

#include "launch/bench/kernel_bench.h"
#include "launch/cli/overview.h"
#include "launch/report/json_output.h"

static void print_row(const pt_meter_row *row, const pt_meter_row *total, int steps) {
    printf("%-28s %8s %10.3f %6.1f%% %11.3f %8.0f%% %9s %9s\n", row->work.name,
           pt_text_number(row->work.launches / steps).text, 1e3 * row->seconds / steps,
           100 * row->seconds / total->seconds, 1e3 * row->least_seconds / steps,
           row->seconds > 0 ? 100 * row->least_seconds / row->seconds : 0,
           overview_describe_flops(row->seconds > 0 ? row->work.flops / row->seconds : 0).text,
           overview_describe_flops(row->seconds > 0 ? row->work.bytes / row->seconds : 0).text);
}

static void print_report(const pt_kernel_bench *bench) {
    const pt_session *session = &bench->session;
    const pt_meter *meter = &bench->meter;
    printf("model   %s\n", overview_describe_model(&session->job.graph).text);
    printf("device  %s: %sFLOP/s and %sB/s, %s\n", session->cluster.device.model,
           overview_describe_flops(meter->roofline.flops).text,
           overview_describe_flops(meter->roofline.bytes).text,
           bench->is_by_data_sheet ? "by its data sheet" : "as measured");
    printf("speed   %s\n\n", overview_describe_speed(&session->plan, &bench->outcome).text);
    printf("%-28s %8s %10s %7s %11s %9s %9s %9s\n", "kernel", "launches", "ms a step", "share", "roofline ms",
           "reaches", "FLOP/s", "bytes/s");
    pt_meter_row total = pt_meter_total(meter);
    for (int row = 0; row < meter->row_count; row++)
        print_row(&meter->rows[row], &total, bench->steps);
    print_row(&total, &total, bench->steps);
    puts("\nA call's roofline is the longer of its arithmetic and its bytes, at the rates above.");
}

static pt_status report(const pt_kernel_bench *bench, bool as_json) {
    if (!as_json) {
        print_report(bench);
        return PT_OK;
    }
    json_t *document = pt_document_work(&bench->session.plan, &bench->outcome);
    json_object_set_new(document, "work", pt_document_meter(&bench->meter, bench->steps));
    return pt_document_write(document, stdout, false);
}

pt_status command_bench_kernels(const invocation *invocation) {
    pt_world *world = invocation->world;
    pt_listener listener = console_listener(invocation->console);
    pt_kernel_bench bench = {0};
    pt_status status = pt_kernel_bench_run(&bench, world, invocation->config, &listener);
    if (status == PT_OK)
        status = pt_world_agree(world, world->rank == 0 ? report(&bench, invocation->line->json) : PT_OK);
    abort_if_alone(invocation, status);
    pt_kernel_bench_close(&bench);
    return status;
}
