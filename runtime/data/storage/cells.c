#include "runtime/data/storage/cells.h"

#include "runtime/io/spill.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

enum { TILE = 4096 };

typedef struct {
    const pt_array *cells;
    pt_cell_recipe recipe;
} derivation;

static void write_tile(const double *values, size_t count, bool narrows, FILE *stream) {
    float narrow[TILE];
    for (size_t i = 0; i < count && narrows; i++)
        narrow[i] = (float)values[i];
    fwrite_unlocked(narrows ? (const void *)narrow : values, narrows ? sizeof(float) : sizeof(double), count,
                    stream);
}

static pt_status write_cells(void *context, FILE *stream) {
    const pt_array *cells = ((const derivation *)context)->cells;
    const pt_cell_recipe *recipe = &((const derivation *)context)->recipe;
    double values[TILE];
    size_t count = 0;
    for (int64_t row = 0, evicted = 0; row < recipe->row_count && !ferror_unlocked(stream); row++) {
        const double *from = pt_element(PT_F64, cells->data,
                                        (recipe->rows ? recipe->rows[row] : row) * cells->shape.size[1] +
                                            recipe->columns.first);
        for (int64_t i = 0; i < recipe->columns.count; i++) {
            const int *numbers = recipe->renumberings ? recipe->renumberings[i].numbers : NULL;
            values[count++] = numbers && !isnan(from[i]) ? numbers[(int)from[i]] : from[i];
            if (count == TILE)
                write_tile(values, count, recipe->narrows, stream);
            count %= TILE;
        }
        if (!recipe->rows)
            pt_file_pass(&cells->storage, from, &evicted);
    }
    write_tile(values, count, recipe->narrows, stream);
    pt_file_evict(&cells->storage);
    return PT_OK;
}

static uint64_t stamp_of(const pt_cell_recipe *recipe) {
    int64_t facts[] = {recipe->columns.first, recipe->columns.count, recipe->narrows};
    uint64_t stamp = XXH3_64bits(facts, sizeof facts);
    for (int64_t i = 0; i < recipe->columns.count && recipe->renumberings; i++)
        stamp = XXH3_64bits_withSeed(recipe->renumberings[i].numbers,
                                     (size_t)recipe->renumberings[i].count * sizeof(int), stamp);
    return XXH3_64bits_withSeed(recipe->rows, recipe->rows ? (size_t)recipe->row_count * sizeof(int64_t) : 0,
                                stamp);
}

pt_status pt_cells_derive(const pt_array *cells, pt_cell_recipe recipe, pt_array *result) {
    recipe.columns = recipe.columns.count > 0 ? recipe.columns : (pt_range){0, cells->shape.size[1]};
    recipe.row_count = recipe.rows ? recipe.row_count : cells->shape.size[0];
    *result =
        (pt_array){NULL, recipe.narrows ? PT_F32 : PT_F64, PT_SHAPE(recipe.row_count, recipe.columns.count)};
    pt_status status = pt_spill_if(pt_array_bytes(result) > PT_SMALL_FILE,
                                   pt_spill_key(cells->storage.stamp, "cells", stamp_of(&recipe)),
                                   write_cells, &(derivation){cells, recipe}, &result->storage);
    result->data = result->storage.bytes;
    return status;
}

pt_status pt_cells_replace(pt_array *cells, pt_cell_recipe recipe) {
    pt_array old = *cells;
    pt_status status = pt_cells_derive(&old, recipe, cells);
    pt_array_close(&old);
    return status;
}

pt_status pt_cells_renumber(pt_array *cells, const pt_renumbering *renumbering) {
    pt_renumbering *all;
    PT_NEW(all, cells->shape.size[1]);
    for (int64_t i = 0; i < cells->shape.size[1]; i++)
        all[i] = *renumbering;
    pt_status status = pt_cells_replace(cells, (pt_cell_recipe){.renumberings = all});
    free(all);
    return status;
}
