#include "launch/cli/scaling_tables.h"

#include "launch/cli/overview.h"
#include "launch/report/page.h"

enum { MOST_COLUMNS = 16 };

static void print_rows(const char *title, const json_t *rows) {
    printf("\n%s\n\n%7s %9s  %-13s %13s %10s %6s %10s %10s %8s %10s\n", title, "workers", "batch", "layout",
           "micro-batches", "samples/s", "spread", "median ms", "p95", "speed-up", "efficiency");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        pt_phrase start = pt_phrase_of("%7d %9s", (int)pt_json_count(row, "workers"),
                                       pt_text_number(pt_json_count(row, "batch_size")).text);
        if (json_object_get(row, "skipped"))
            overview_print_wrapped(
                pt_phrase_of("%.32s  skipped: %s", start.text, pt_json_text(row, "skipped")).text);
        else
            printf("%s  %-13s %13d %10s %6s %10.2f %10.2f %8.2f %10s\n", start.text,
                   pt_json_text(row, "name"), (int)pt_json_count(row, "micro_batches"),
                   pt_text_rate(pt_json_number(row, "samples_per_second")).text,
                   pt_page_percent(pt_json_number(row, "spread")).text, pt_json_number(row, "step_ms"),
                   pt_json_number(row, "step_ms_p95"), pt_json_number(row, "speedup"),
                   pt_page_percent(pt_json_number(row, "efficiency")).text);
    }
}

static void print_collectives(const json_t *collectives, const char *transport) {
    printf("\nCollectives over %s, in GB/s as nccl-tests defines them\n\n%7s  %-15s %10s %10s %8s %8s\n",
           transport, "workers", "collective", "size", "ms", "algbw", "busbw");
    for (size_t i = 0; i < json_array_size(collectives); i++) {
        const json_t *row = json_array_get(collectives, i);
        printf("%7d  %-15s %10s %10.3f %8.2f %8.2f\n", (int)pt_json_count(row, "workers"),
               pt_json_text(row, "name"), pt_text_bytes(pt_json_count(row, "bytes")).text,
               1e3 * pt_json_number(row, "seconds"), pt_json_number(row, "algorithm_bandwidth") / 1e9,
               pt_json_number(row, "bus_bandwidth") / 1e9);
    }
}

static void print_links(const json_t *links, int workers) {
    if (workers > MOST_COLUMNS) {
        puts("\nreport.html and --json have the link between each two workers.");
        return;
    }
    printf("\nLinks: GB/s one way above the diagonal, and latency in microseconds below it\n\n%7s", "worker");
    for (int column = 0; column < workers; column++)
        printf(" %6d", column);
    for (int row = 0; row < workers; row++) {
        printf("\n%7d", row);
        for (int column = 0; column < workers; column++)
            printf(" %6s",
                   row == column ? "-" : pt_text_rate(pt_page_link_figure(links, workers, row, column)).text);
    }
    putchar('\n');
}

void scaling_tables_print(const json_t *scaling, int workers) {
    print_rows("Strong scaling: the fastest layout at the config's batch",
               json_object_get(scaling, "strong"));
    print_rows("Weak scaling: the fastest layout at that batch for each worker",
               json_object_get(scaling, "weak"));
    if (workers == 1)
        return;
    print_collectives(json_object_get(scaling, "collectives"), pt_json_text(scaling, "transport"));
    print_links(json_object_get(scaling, "links"), workers);
}
