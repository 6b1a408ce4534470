/* Logs the tensors that came (+) and went (-) between one mark and the next, grouped by shape. */
#pragma once

#include "runtime/memory/inventory.h"

#include <stdio.h>

/* Set the first two. The first mark lists all that there is. */
typedef struct {
    const pt_device *device;
    FILE *log;
    pt_inventory last;
} pt_tracker;

/* `place` heads the entry. Without one, nothing is logged, and the next mark still counts from here. */
pt_status pt_tracker_mark(pt_tracker *tracker, const char *place);
#define PT_MARK(tracker) pt_tracker_mark(tracker, pt_phrase_of("%s:%d", __FILE__, __LINE__).text)

/* Whether a mark would list anything. It is quick. */
bool pt_tracker_has_news(const pt_tracker *tracker);
void pt_tracker_destroy(pt_tracker *tracker);
