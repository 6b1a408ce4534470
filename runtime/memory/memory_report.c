#include "runtime/memory/memory_report.h"

#include "runtime/base/linux.h"

#include <string.h>

pt_status pt_memory_report_take(pt_memory_report *report, pt_device *device, pt_moment moment) {
    *report = (pt_memory_report){.has_host_memory = device->backend->has_host_memory, .usage = {-1, -1, -1}};
    memcpy(report->device, device->name, sizeof report->device);
    if (!device->backend->is_meta)
        PT_TRY(device->backend->measure(device, &report->usage));
    /* A driver keeps no peak, but what it sees beside our segments doesn't shrink. */
    const pt_memory_counters *counters = &device->allocator.counters;
    if (moment == PT_AT_PEAK && report->usage.own_bytes >= 0)
        report->usage.own_bytes =
            report->has_host_memory ? pt_linux_peak_resident_bytes()
                                    : report->usage.own_bytes + counters->peak_reserved - counters->reserved;
    PT_TRY(pt_inventory_take(&report->inventory, device, moment));
    pt_inventory_sort(&report->inventory);
    return PT_OK;
}

void pt_memory_report_destroy(pt_memory_report *report) {
    pt_inventory_destroy(&report->inventory);
}

pt_phrase pt_text_megabytes(int64_t bytes) {
    return pt_phrase_of("%.2f MB", (double)bytes / 1e6);
}

static bool was_measured(const pt_memory_report *report) {
    return report->usage.total_bytes >= 0;
}

/* Where the driver doesn't tell processes apart, as in many containers, all that is in use on the device. */
static int64_t seen_bytes(const pt_memory_report *report) {
    const pt_memory_usage *usage = &report->usage;
    return usage->own_bytes >= 0 ? usage->own_bytes : usage->total_bytes - usage->free_bytes;
}

/* Below 0 where more reserved pages were never touched than the libraries take. */
static int64_t other_bytes(const pt_memory_report *report) {
    return seen_bytes(report) - report->inventory.reserved - report->data_bytes;
}

static void write_figure(FILE *stream, int64_t bytes, const char *what) {
    fprintf(stream, "%18s %13s  %s\n", pt_text_number(bytes).text, pt_text_megabytes(bytes).text, what);
}

static void write_totals(const pt_memory_report *report, FILE *stream) {
    const pt_inventory *inventory = &report->inventory;
    fprintf(stream, "%18s\n", "bytes");
    for (int kind = 0; kind < PT_MEMORY_KINDS; kind++)
        write_figure(stream, inventory->by_kind[kind], pt_phrase_of("  %s", pt_memory_kind_names[kind]).text);
    write_figure(stream, inventory->allocated, "= allocated");
    write_figure(stream, inventory->reserved - inventory->allocated, "+ cached");
    write_figure(stream, inventory->reserved, "= reserved");
    if (!was_measured(report))
        return;
    bool is_own = report->usage.own_bytes >= 0;
    if (report->has_host_memory)
        write_figure(stream, report->data_bytes, "+ the data set");
    write_figure(stream, other_bytes(report),
                 other_bytes(report) < 0
                     ? "+ context and libraries, less the reserved pages that nothing has touched"
                 : is_own ? "+ context and libraries"
                          : "+ context and libraries, and any other process");
    write_figure(stream, seen_bytes(report),
                 report->has_host_memory ? "= resident, as the system sees this worker"
                 : is_own                ? "= what the driver sees of this worker"
                                         : "= what the driver sees in use");
    write_figure(stream, report->usage.free_bytes,
                 pt_phrase_of("free on %s now, of %s", report->device,
                              pt_text_megabytes(report->usage.total_bytes).text)
                     .text);
}

static void write_tensors(const pt_inventory *inventory, pt_memory_kind kind, FILE *stream) {
    int64_t padding = inventory->by_kind[kind];
    fprintf(stream, "\n%s\n", pt_memory_kind_names[kind]);
    for (const pt_item *item = inventory->items; item < inventory->items + inventory->count; item++)
        if (item->kind == kind) {
            write_figure(stream, item->bytes,
                         pt_phrase_of("%-4s %-22s %s", pt_type_name(item->type),
                                      pt_shape_text(item->shape).text, item->name)
                             .text);
            padding -= item->bytes;
        }
    if (padding > 0)
        write_figure(stream, padding, "padding, for alignment and equal shards");
}

void pt_memory_report_write(const pt_memory_report *report, FILE *stream) {
    write_totals(report, stream);
    for (int kind = 0; kind < PT_MEMORY_KINDS; kind++)
        if (report->inventory.by_kind[kind] > 0)
            write_tensors(&report->inventory, (pt_memory_kind)kind, stream);
}

json_t *pt_memory_kinds_document(const int64_t bytes[PT_MEMORY_KINDS]) {
    json_t *kinds = json_object();
    for (int kind = 0; kind < PT_MEMORY_KINDS; kind++)
        json_object_set_new(kinds, pt_memory_kind_names[kind], json_integer(bytes[kind]));
    return kinds;
}

json_t *pt_shape_document(pt_shape shape) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        json_array_append_new(sizes, json_integer(shape.size[axis]));
    return sizes;
}

static json_t *item_document(const pt_item *item) {
    return json_pack("{s:s, s:s, s:s, s:o, s:I}", "name", item->name, "kind",
                     pt_memory_kind_names[item->kind], "type", pt_type_name(item->type), "shape",
                     pt_shape_document(item->shape), "bytes", (json_int_t)item->bytes);
}

json_t *pt_memory_report_document(const pt_memory_report *report) {
    const pt_inventory *inventory = &report->inventory;
    const struct {
        const char *name;
        int64_t bytes;
        bool is_known;
    } figures[] = {
        {"allocated_bytes", inventory->allocated, true},
        {"cached_bytes", inventory->reserved - inventory->allocated, true},
        {"reserved_bytes", inventory->reserved, true},
        {"data_bytes", report->data_bytes, was_measured(report)},
        {"context_and_libraries_bytes", other_bytes(report), was_measured(report)},
        {"seen_bytes", seen_bytes(report), was_measured(report)},
        {"free_bytes", report->usage.free_bytes, was_measured(report)},
        {"total_bytes", report->usage.total_bytes, was_measured(report)},
    };
    json_t *document = json_object(), *tensors = json_array();
    for (int i = 0; i < PT_LENGTH(figures); i++)
        if (figures[i].is_known)
            json_object_set_new(document, figures[i].name, json_integer(figures[i].bytes));
    for (int i = 0; i < inventory->count; i++)
        json_array_append_new(tensors, item_document(&inventory->items[i]));
    json_object_set_new(document, "kinds", pt_memory_kinds_document(inventory->by_kind));
    json_object_set_new(document, "tensors", tensors);
    return document;
}
