#include "runtime/memory/inventory.h"

#include <stdio.h>
#include <string.h>

static pt_status add_holding(pt_inventory *inventory, const pt_holding *holding) {
    const pt_label *label = &holding->label;
    for (int part = 0; part < (label->parts ? label->parts->count : 1); part++) {
        struct pt_part named =
            label->parts ? label->parts->items[part] : (struct pt_part){label->name, holding->shape};
        PT_GROW(inventory->items, inventory->count);
        pt_item *item = &inventory->items[inventory->count++];
        *item = (pt_item){.kind = label->kind,
                          .type = holding->type,
                          .shape = named.shape,
                          .bytes = pt_shape_count(named.shape) * pt_type_size(holding->type),
                          .serial = holding->serial,
                          .part = part};
        snprintf(item->name, sizeof item->name, "%s%s%s", named.name, label->role ? " " : "",
                 label->role ? label->role : "");
    }
    return PT_OK;
}

static int compare_ages(const void *first, const void *second) {
    const pt_item *a = first, *b = second;
    return a->serial != b->serial ? (a->serial < b->serial ? -1 : 1) : a->part - b->part;
}

static int compare_sizes(const void *first, const void *second) {
    const pt_item *a = first, *b = second;
    return a->bytes != b->bytes ? (a->bytes > b->bytes ? -1 : 1) : compare_ages(a, b);
}

pt_status pt_inventory_take(pt_inventory *inventory, const pt_device *device, pt_moment moment) {
    const pt_ledger *ledger = &device->allocator.ledger;
    const pt_memory_counters *counters = &device->allocator.counters;
    bool is_now = moment == PT_NOW;
    *inventory = (pt_inventory){.allocated = is_now ? counters->allocated : counters->peak_allocated,
                                .reserved = is_now ? counters->reserved : counters->peak_reserved};
    memcpy(inventory->by_kind, is_now ? counters->by_kind : counters->peak_by_kind,
           sizeof inventory->by_kind);
    for (const pt_holding *holding = ledger->live; holding; holding = holding->next)
        if (is_now || holding->serial <= ledger->peak_serial)
            PT_TRY(add_holding(inventory, holding));
    for (const pt_holding *holding = is_now ? NULL : ledger->gone_since_peak; holding;
         holding = holding->next)
        PT_TRY(add_holding(inventory, holding));
    if (inventory->items)
        qsort(inventory->items, (size_t)inventory->count, sizeof(pt_item), compare_ages);
    return PT_OK;
}

void pt_inventory_destroy(pt_inventory *inventory) {
    free(inventory->items);
    *inventory = (pt_inventory){0};
}

void pt_inventory_sort(pt_inventory *inventory) {
    if (inventory->items)
        qsort(inventory->items, (size_t)inventory->count, sizeof(pt_item), compare_sizes);
}

pt_phrase pt_inventory_largest_users(pt_inventory *inventory) {
    enum { MOST_KINDS = 4, MOST_TENSORS = 2, NEGLIGIBLE_PART = 50, NOTABLE_PART = 10 };
    pt_phrase phrase = {""};
    bool is_named[PT_MEMORY_KINDS] = {0};
    for (int place = 0; place < MOST_KINDS; place++) {
        int largest = -1;
        for (int kind = 0; kind < PT_MEMORY_KINDS; kind++)
            if (!is_named[kind] && (largest < 0 || inventory->by_kind[kind] > inventory->by_kind[largest]))
                largest = kind;
        is_named[largest] = true;
        if (place == 0 || inventory->by_kind[largest] > inventory->allocated / NEGLIGIBLE_PART)
            pt_phrase_append(&phrase, "%s%s %s", place > 0 ? ", " : "", pt_memory_kind_names[largest],
                             pt_text_bytes(inventory->by_kind[largest]).text);
    }
    if (inventory->reserved - inventory->allocated > inventory->allocated / NOTABLE_PART)
        pt_phrase_append(&phrase, ", gaps in the cache %s",
                         pt_text_bytes(inventory->reserved - inventory->allocated).text);
    pt_inventory_sort(inventory);
    for (int i = 0; i < pt_min(inventory->count, MOST_TENSORS); i++)
        pt_phrase_append(&phrase, "%s%s%s, %s", i > 0 ? ", and " : "; above all ", inventory->items[i].name,
                         inventory->items[i].shape.rank > 1
                             ? pt_phrase_of(" %s", pt_shape_text(inventory->items[i].shape).text).text
                             : "",
                         pt_text_bytes(inventory->items[i].bytes).text);
    return phrase;
}
