/* Seeded draws of a layout, a model that suits it, and its data and training, as a config's overrides. */
#pragma once

#include "tests/support/testing.h"

typedef struct {
    uint64_t random;
    int workers;
    bool has_pieces;
    pt_words settings;
} dealer;

static inline int below(dealer *dealer, int count) {
    return draw(&dealer->random, count);
}

/* `text` is overrides with semicolons between them. */
void draw_config(dealer *dealer);
