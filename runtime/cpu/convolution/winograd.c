/* 3 × 3 convolutions by Winograd's F(2 × 2, 3 × 3), after Lavin and Gray, "Fast Algorithms for Convolutional
 * Neural Networks". A tile of 2 × 2 outputs takes 16 multiplications for each pair of channels, in place of
 * 36:
 *
 *     outputs = Aᵀ [(G filter Gᵀ) ⊙ (Bᵀ inputs B)] A
 *
 * Summed over channels, each of the 16 points is a matrix product. Larger tiles would save more, but only
 * this one rounds no worse than a direct convolution. Tiles go through in blocks that stay in L2. */
#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/microkernel/microkernel.h"

#include <math.h>
#include <string.h>

enum { SIDE = 4, POINTS = SIDE * SIDE, TAPS = 9, BLOCK_TILES = 48, PANEL = 4 * PT_LANES /* channels */ };

/* Takes a square x to M x Mᵀ. */
typedef struct {
    int from, to; /* the squares' sides */
    float matrix[SIDE][SIDE];
} transform;

static const transform b_transposed = {4, 4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
                       matrix_g = {3, 4, {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}}},
                       g_transposed = {4, 3, {{1, 0.5F, 0.5F, 0}, {0, 0.5F, -0.5F, 0}, {0, 0.5F, 0.5F, 1}}},
                       matrix_a = {2, 4, {{1, 0}, {1, 1}, {1, -1}, {0, -1}}},
                       a_transposed = {4, 2, {{1, 1, 1, 0}, {0, 1, -1, -1}}};

/* For each of its places, row by row, where a panel of channels lies. */
typedef struct {
    float *at[POINTS];
} square;

/* The matrix is a constant, so only its additions are left of this, and of the places beyond its size
 * nothing. */
PT_INLINE float combine(const transform *how, int row, const float *values) {
    float sum = -0.0F;
    PT_UNROLL
    for (int i = 0; i < SIDE; i++)
        if (how->matrix[row][i] != 0)
            sum += how->matrix[row][i] * values[i];
    return sum;
}

PT_INLINE void transform_channel(const transform *how, const square *from, const square *to, int64_t channel,
                                 float bias, float least) {
    float half[SIDE][SIDE], column[SIDE];
    PT_UNROLL
    for (int x = 0; x < SIDE; x++) {
        PT_UNROLL
        for (int y = 0; y < SIDE; y++)
            column[y] = x < how->from && y < how->from ? from->at[y * how->from + x][channel] : 0;
        PT_UNROLL
        for (int y = 0; y < SIDE; y++)
            half[y][x] = combine(how, y, column);
    }
    PT_UNROLL
    for (int place = 0; place < POINTS; place++) {
        int y = place / SIDE, x = place % SIDE;
        float value = combine(how, x, half[y]) + bias;
        if (x < how->to && y < how->to)
            to->at[y * how->to + x][channel] = value < least ? least : value;
    }
}

/* Shows the compiler that no loop needs a tail. */
PT_INLINE int64_t whole_lanes(int64_t channels) {
    return channels & -PT_LANES;
}

PT_INLINE void apply(const transform *how, square from, square to, int64_t channels) {
#pragma omp simd
    for (int64_t i = 0; i < whole_lanes(channels); i++)
        transform_channel(how, &from, &to, i, -0.0F, -INFINITY);
}

PT_INLINE square square_of(int places, float *first, int64_t stride) {
    square square;
    PT_UNROLL
    for (int place = 0; place < places; place++)
        square.at[place] = first + place * stride;
    return square;
}

typedef struct {
    float *data;
    int64_t height, width, channels, padding;
} images;

/* The inputs' gradient is a forward pass from the outputs' gradient, with the filters turned round. */
typedef struct {
    const pt_convolution *call;
    pt_microkernel *multiply;
    images from, to;
    int64_t down, across, tiles; /* the first two of one image */
    int64_t shares;              /* of the tiles, each with a weights' gradient of its own */
    /* Floats from one point's matrix to the next's. */
    int64_t filter_plane, from_plane, to_plane;
    /* In the scratch: what the threads share, and then a room for each. */
    float *shared;
    int64_t shared_floats, room_floats;
} winograd;

static int64_t panels_of(const images *images) {
    return pt_divide_up(images->channels, PANEL);
}

static pt_range panel_at(const images *images, int64_t panel) {
    return (pt_range){panel * PANEL, pt_min(PANEL, images->channels - panel * PANEL)};
}

static winograd winograd_of(const pt_device *device, const pt_convolution *call, void *scratch) {
    enum { ITEMS_A_THREAD = 4 };
    const pt_window *window = &call->window;
    images inputs = {call->input, window->height, window->width, window->channels, window->padding},
           outputs = {call->output, window->out_height, window->out_width, call->out_channels,
                      2 - window->padding};
    bool is_turned = call->task == PT_PASS_BACKWARD_DATA, learns = call->task == PT_PASS_BACKWARD_WEIGHTS;
    winograd plan = {call, pt_microkernel_find(), is_turned ? outputs : inputs, is_turned ? inputs : outputs};
    plan.to.padding = 0;
    plan.down = pt_divide_up(plan.to.height, 2);
    plan.across = pt_divide_up(plan.to.width, 2);
    plan.tiles = window->samples * plan.down * plan.across;
    int64_t threads = device->request.threads, width = panel_at(&plan.to, 0).count,
            depth = learns ? panel_at(&plan.from, 0).count : plan.from.channels;
    plan.shares =
        threads == 1 ? 1 : pt_divide_up(ITEMS_A_THREAD * threads, panels_of(&inputs) * panels_of(&outputs));
    plan.filter_plane = pt_cpu_spaced(depth * width);
    plan.from_plane = pt_cpu_spaced(BLOCK_TILES * depth);
    plan.to_plane = pt_cpu_spaced(BLOCK_TILES * width);
    plan.shared = scratch;
    plan.shared_floats = learns ? (plan.shares - 1) * pt_convolution_weights(call)
                                : panels_of(&plan.to) * POINTS * plan.filter_plane;
    plan.room_floats = POINTS * (plan.from_plane + plan.to_plane + learns * plan.filter_plane);
    return plan;
}

typedef struct {
    int64_t sample, row, column;
} tile;

PT_INLINE tile tile_at(const winograd *plan, int64_t index) {
    return (tile){index / plan->across / plan->down, index / plan->across % plan->down, index % plan->across};
}

PT_INLINE tile tile_after(const winograd *plan, tile last) {
    return last.column + 1 < plan->across ? (tile){last.sample, last.row, last.column + 1}
           : last.row + 1 < plan->down    ? (tile){last.sample, last.row + 1, 0}
                                          : (tile){last.sample + 1, 0, 0};
}

/* Places beyond the image's edge get `outside`. */
PT_INLINE square pixels_of(const images *images, tile tile, int side, int64_t channel, float *outside) {
    square square;
    PT_UNROLL
    for (int place = 0; place < side * side; place++) {
        int64_t y = 2 * tile.row - images->padding + place / side,
                x = 2 * tile.column - images->padding + place % side;
        square.at[place] =
            (uint64_t)y < (uint64_t)images->height && (uint64_t)x < (uint64_t)images->width
                ? images->data + ((tile.sample * images->height + y) * images->width + x) * images->channels +
                      channel
                : outside;
    }
    return square;
}

/* A tile's inputs reach into the corners of the tiles in the next row. */
PT_INLINE int64_t unread_after(const winograd *plan, pt_range block) {
    return block.first + block.count + plan->across + 1;
}

/* Asks for the pixels of a block's tiles, a few before each point's product, which hides the wait. */
PT_INLINE void prefetch_tiles(const winograd *plan, images images, int64_t first, pt_range channels,
                              int point) {
    enum { EACH = BLOCK_TILES / POINTS };
    first += (int64_t)point * EACH;
    images.padding = 0;
    tile tile = tile_at(plan, first);
    for (int i = 0; i < EACH && first + i < plan->tiles; i++, tile = tile_after(plan, tile)) {
        square pixels = pixels_of(&images, tile, 2, channels.first, images.data);
        for (int64_t channel = 0; channel < channels.count; channel += PT_CACHE_LINE_FLOATS)
            for (int place = 0; place < 4; place++)
                __builtin_prefetch(pixels.at[place] + channel, 0, 2);
    }
}

/* To a matrix for each point, with a row for each tile. */
PT_INLINE void read_tiles(const transform *how, const winograd *plan, const images *images, pt_range tiles,
                          pt_range channels, float *points, int64_t plane) {
    _Alignas(64) float zeros[PANEL] = {0};
    tile tile = tile_at(plan, tiles.first);
    for (int64_t row = 0; row < tiles.count; row++, tile = tile_after(plan, tile))
        for (int64_t done = 0; done < channels.count; done += PANEL)
            apply(how, pixels_of(images, tile, how->from, channels.first + done, zeros),
                  square_of(POINTS, points + row * channels.count + done, plane),
                  pt_min(PANEL, channels.count - done));
}

PT_INLINE void write_tiles(const winograd *plan, pt_range tiles, pt_range channels, float *points) {
    _Alignas(64) float unwanted[PANEL], bias[PANEL] = {0};
    if (plan->call->bias)
        memcpy(bias, (const float *)plan->call->bias + channels.first,
               (size_t)channels.count * sizeof(float));
    float least = plan->call->relu ? 0 : -INFINITY;
    tile tile = tile_at(plan, tiles.first);
    for (int64_t row = 0; row < tiles.count; row++, tile = tile_after(plan, tile)) {
        square from = square_of(POINTS, points + row * channels.count, plan->to_plane),
               to = pixels_of(&plan->to, tile, 2, channels.first, unwanted);
#pragma omp simd
        for (int64_t i = 0; i < whole_lanes(channels.count); i++)
            transform_channel(&a_transposed, &from, &to, i, bias[i], least);
    }
}

enum { TAP_FLOATS = PT_LANES * PANEL };

/* `filters` gets (taps, PT_LANES channels that are read, a panel of those that are written). */
PT_INLINE void read_filters(const pt_convolution *call, int64_t first, pt_range written, float *filters) {
    const float *weights = call->weights;
    int64_t inputs = call->window.channels;
    for (int64_t tap = 0; tap < TAPS; tap++)
        if (call->task == PT_PASS_FORWARD)
            pt_transpose_floats(written.count, PT_LANES,
                                weights + (written.first * TAPS + tap) * inputs + first, TAPS * inputs,
                                filters + tap * TAP_FLOATS, PANEL);
        else
            for (int64_t row = 0; row < PT_LANES; row++)
                memcpy(filters + (TAPS - 1 - tap) * TAP_FLOATS + row * PANEL,
                       weights + ((first + row) * TAPS + tap) * inputs + written.first,
                       (size_t)written.count * sizeof(float));
}

/* To a matrix for each panel and point, with a row for each channel that is read. */
PT_VECTORISED static void transform_filters_work(const void *job, pt_range rows, int part) {
    const winograd *plan = job;
    _Alignas(64) float filters[TAPS * TAP_FLOATS];
    for (int64_t panel = 0; panel < panels_of(&plan->to); panel++) {
        pt_range written = panel_at(&plan->to, panel);
        float *points = plan->shared + panel * POINTS * plan->filter_plane;
        for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
            if (row % PT_LANES == 0)
                read_filters(plan->call, row, written, filters);
            apply(&matrix_g, square_of(TAPS, filters + row % PT_LANES * PANEL, TAP_FLOATS),
                  square_of(POINTS, points + row * written.count, plan->filter_plane), written.count);
        }
    }
}

static float *room_of(const winograd *plan, int thread) {
    return plan->shared + plan->shared_floats + thread * plan->room_floats;
}

PT_VECTORISED static void convolve_tiles_work(const void *job, pt_range tiles, int part) {
    const winograd plan = *(const winograd *)job;
    float *from = room_of(&plan, part), *to = from + POINTS * plan.from_plane;
    int64_t depth = plan.from.channels;
    for (int64_t done = 0; done < tiles.count; done += BLOCK_TILES) {
        pt_range block = {tiles.first + done, pt_min(BLOCK_TILES, tiles.count - done)};
        read_tiles(&b_transposed, &plan, &plan.from, block, (pt_range){0, depth}, from, plan.from_plane);
        for (int64_t panel = 0; panel < panels_of(&plan.to); panel++) {
            pt_range channels = panel_at(&plan.to, panel);
            for (int point = 0; point < POINTS; point++) {
                prefetch_tiles(&plan, plan.to, block.first, channels, point);
                if (panel + 1 == panels_of(&plan.to))
                    prefetch_tiles(&plan, plan.from, unread_after(&plan, block), (pt_range){0, depth}, point);
                plan.multiply(
                    &(pt_small_product){block.count, channels.count, depth, from + point * plan.from_plane,
                                        depth, 1, plan.shared + (panel * POINTS + point) * plan.filter_plane,
                                        channels.count, to + point * plan.to_plane, channels.count});
            }
            write_tiles(&plan, block, channels, to);
        }
    }
}

static float *gradient_of(const winograd *plan, int64_t share) {
    return share == 0 ? plan->call->weights : plan->shared + (share - 1) * pt_convolution_weights(plan->call);
}

PT_INLINE void write_filters(const winograd *plan, int64_t share, pt_range outputs, pt_range inputs,
                             float *sums) {
    _Alignas(64) float taps[TAPS * PANEL];
    bool accumulate = share == 0 && plan->call->accumulate;
    for (int64_t row = 0; row < outputs.count; row++) {
        apply(&g_transposed, square_of(POINTS, sums + row * inputs.count, plan->filter_plane),
              square_of(TAPS, taps, PANEL), inputs.count);
        for (int64_t tap = 0; tap < TAPS; tap++) {
            float *to = gradient_of(plan, share) +
                        ((outputs.first + row) * TAPS + tap) * plan->from.channels + inputs.first;
            for (int64_t i = 0; i < inputs.count; i++)
                to[i] = accumulate ? to[i] + taps[tap * PANEL + i] : taps[tap * PANEL + i];
        }
    }
}

/* The filters' gradient is Gᵀ [(A gradient Aᵀ) ⊙ (Bᵀ inputs B)] G, summed over the tiles. An item is a panel
 * of inputs, one of outputs, and a share of the tiles. */
PT_VECTORISED static void filter_gradient_work(const void *job, pt_range items, int part) {
    const winograd plan = *(const winograd *)job;
    float *from = room_of(&plan, part), *to = from + POINTS * plan.from_plane,
          *sums = to + POINTS * plan.to_plane;
    for (int64_t item = items.first; item < items.first + items.count; item++) {
        int64_t panels = item / panels_of(&plan.from), share = panels / panels_of(&plan.to);
        pt_range inputs = panel_at(&plan.from, item % panels_of(&plan.from)),
                 outputs = panel_at(&plan.to, panels % panels_of(&plan.to)),
                 tiles = pt_range_piece(plan.tiles, plan.shares, share);
        memset(sums, 0, (size_t)(POINTS * plan.filter_plane) * sizeof(float));
        for (int64_t done = 0; done < tiles.count; done += BLOCK_TILES) {
            pt_range block = {tiles.first + done, pt_min(BLOCK_TILES, tiles.count - done)};
            read_tiles(&b_transposed, &plan, &plan.from, block, inputs, from, plan.from_plane);
            read_tiles(&matrix_a, &plan, &plan.to, block, outputs, to, plan.to_plane);
            for (int point = 0; point < POINTS; point++) {
                prefetch_tiles(&plan, plan.from, unread_after(&plan, block), inputs, point);
                prefetch_tiles(&plan, plan.to, block.first + block.count, outputs, point);
                plan.multiply(&(pt_small_product){outputs.count, inputs.count, block.count,
                                                  to + point * plan.to_plane, 1, outputs.count,
                                                  from + point * plan.from_plane, inputs.count,
                                                  sums + point * plan.filter_plane, inputs.count, true});
            }
        }
        write_filters(&plan, share, outputs, inputs, sums);
    }
}

/* There must be tiles enough to repay transforming the filters, and not mostly beyond the edge. */
static bool suits(const pt_convolution *call) {
    enum { SHORTEST_SIDE = 4, FEWEST_PIXELS = 128 };
    const pt_window *window = &call->window;
    return call->type == PT_F32 && window->kernel == 3 && window->stride == 1 && window->gap == 0 &&
           !window->is_line && window->padding <= 2 && call->groups == 1 &&
           window->channels % PT_LANES == 0 && call->out_channels % PT_LANES == 0 &&
           pt_min(window->out_height, window->out_width) >= SHORTEST_SIDE &&
           window->samples * window->out_height * window->out_width >=
               pt_max(FEWEST_PIXELS, pt_min(window->channels, call->out_channels)) &&
           pt_microkernel_find();
}

static int64_t scratch_bytes(const pt_device *device, const pt_convolution *call) {
    winograd plan = winograd_of(device, call, NULL);
    return (plan.shared_floats + device->request.threads * plan.room_floats) * (int64_t)sizeof(float);
}

static pt_status run(pt_device *device, const pt_convolution *call, void *scratch) {
    enum { FEWEST_TO_SHARE = 6 }; /* tiles, which fill the microkernel's rows */
    winograd plan = winograd_of(device, call, scratch);
    if (call->task != PT_PASS_BACKWARD_WEIGHTS) {
        pt_cpu_parallel(device, plan.from.channels, PT_LANES, transform_filters_work, &plan);
        pt_cpu_parallel(device, plan.tiles, FEWEST_TO_SHARE, convolve_tiles_work, &plan);
        return PT_OK;
    }
    pt_cpu_parallel(device, plan.shares * panels_of(&plan.from) * panels_of(&plan.to), 1,
                    filter_gradient_work, &plan);
    for (int64_t share = 1; share < plan.shares; share++)
        PT_TRY(pt_cpu_add(device, PT_F32, pt_convolution_weights(call), call->weights,
                          gradient_of(&plan, share), call->weights));
    return PT_OK;
}

const pt_convolution_method pt_winograd_convolution = {suits, scratch_bytes, run};
