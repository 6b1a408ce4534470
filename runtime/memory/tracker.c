#include "runtime/memory/tracker.h"

#include "runtime/memory/memory_report.h"

/* Tensors of one shape and type. */
typedef struct {
    const pt_item *first;
    int count;
} group;

typedef struct {
    group *items;
    int count;
} groups;

static pt_status add_to_group(groups *groups, const pt_item *item) {
    for (group *next = groups->items; next < groups->items + groups->count; next++)
        if (next->first->type == item->type && pt_shape_equal(next->first->shape, item->shape)) {
            next->count++;
            return PT_OK;
        }
    PT_GROW(groups->items, groups->count);
    groups->items[groups->count++] = (group){item, 1};
    return PT_OK;
}

/* Both are in the order of their serials. */
static pt_status group_those_missing(const pt_inventory *listed, const pt_inventory *other, groups *groups) {
    for (int i = 0, j = 0; i < listed->count; i++) {
        while (j < other->count && other->items[j].serial < listed->items[i].serial)
            j++;
        if (j == other->count || other->items[j].serial != listed->items[i].serial)
            PT_TRY(add_to_group(groups, &listed->items[i]));
    }
    return PT_OK;
}

/* Returns their bytes. */
static int64_t write_groups(FILE *log, char sign, const groups *groups) {
    int64_t total = 0;
    for (const group *next = groups->items; next < groups->items + groups->count; next++) {
        const pt_item *item = next->first;
        total += next->count * item->bytes;
        fprintf(log, "  %c %4d x %-4s %-22s %13s  %s%s\n", sign, next->count, pt_type_name(item->type),
                pt_shape_text(item->shape).text, pt_text_megabytes(next->count * item->bytes).text,
                item->name, next->count > 1 ? ", ..." : "");
    }
    return total;
}

static pt_status write_entry(const pt_tracker *tracker, const pt_inventory *now, const char *place) {
    groups came = {0}, went = {0};
    pt_status status = group_those_missing(now, &tracker->last, &came);
    if (status == PT_OK)
        status = group_those_missing(&tracker->last, now, &went);
    if (status == PT_OK) {
        fprintf(tracker->log, "%s\n", place);
        int64_t came_bytes = write_groups(tracker->log, '+', &came),
                went_bytes = write_groups(tracker->log, '-', &went);
        fprintf(tracker->log, "  = +%s, -%s; %s allocated, %s reserved\n", pt_text_megabytes(came_bytes).text,
                pt_text_megabytes(went_bytes).text, pt_text_megabytes(now->allocated).text,
                pt_text_megabytes(now->reserved).text);
    }
    free(came.items);
    free(went.items);
    return status;
}

pt_status pt_tracker_mark(pt_tracker *tracker, const char *place) {
    pt_inventory now;
    pt_status status = pt_inventory_take(&now, tracker->device, PT_NOW);
    if (status == PT_OK && place)
        status = write_entry(tracker, &now, place);
    pt_inventory_destroy(&tracker->last);
    tracker->last = now;
    return status;
}

bool pt_tracker_has_news(const pt_tracker *tracker) {
    const pt_allocator *allocator = &tracker->device->allocator;
    const pt_inventory *last = &tracker->last;
    const pt_holding *newest = allocator->ledger.live;
    while (newest && newest->label.parts && newest->label.parts->count == 0)
        newest = newest->next;
    return allocator->counters.allocated != last->allocated ||
           (newest && (last->count == 0 || newest->serial > last->items[last->count - 1].serial));
}

void pt_tracker_destroy(pt_tracker *tracker) {
    pt_inventory_destroy(&tracker->last);
}
