/* Attention with a block of queries at a time, from its scores to its outputs or gradients, so that the
 * scores never leave the cache.
 *
 * Scores have a row for each key and a lane for each query, so the softmax needs no sum across a vector. */
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/microkernel/microkernel.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

enum { BLOCK = 2 * PT_LANES }; /* queries */

/* A thread's floats. A head's rows are copied here, since in the layer's tensors they lie so far apart that
 * they fight over a few cache sets. They are filled with zeros up to whole lanes. */
enum { KEYS, VALUES, KEY_SUMS, VALUE_SUMS };                          /* (keys, width) */
enum { SCORES = VALUE_SUMS + 1, SCORE_GRADIENT, KEPT };               /* (keys, BLOCK) */
enum { QUERIES = KEPT + 1, OUTPUT_GRADIENT, TURNED, RESULTS, ROOMS }; /* (BLOCK, width), or its transpose */

typedef struct {
    const pt_attention *call;
    pt_microkernel *multiply;
    int64_t width; /* of a copied row */
    float *rooms[ROOMS];
    int64_t sample, kv_head, head;
    pt_range queries, keys;             /* the latter are those that any of the former sees */
    int32_t firsts[BLOCK], ends[BLOCK]; /* of each query's keys, among those */
} block;

static int64_t width_of(const pt_attention *call) {
    return pt_round_up(call->head_size, PT_LANES);
}

static int64_t room_floats(const pt_attention *call, int room) {
    bool is_for_backward =
        room == KEY_SUMS || room == VALUE_SUMS || room == SCORE_GRADIENT || room == OUTPUT_GRADIENT;
    if ((is_for_backward && call->task == PT_PASS_FORWARD) || (room == KEPT && call->mask.dropout == 0))
        return 0;
    return room < SCORES    ? call->mask.keys * width_of(call)
           : room < QUERIES ? call->mask.keys * BLOCK
                            : BLOCK * width_of(call);
}

static int64_t floats_before(const pt_attention *call, int end) {
    int64_t floats = 0;
    for (int room = 0; room < end; room++)
        floats += room_floats(call, room);
    return floats;
}

PT_INLINE pt_range row_of(const block *block, const pt_heads *heads, int64_t head, int64_t position) {
    int64_t size = block->call->head_size;
    return (pt_range){block->sample * heads->strides.batch + position * heads->strides.row + head * size,
                      size};
}

PT_INLINE void copy_floats(const float *restrict from, int64_t count, float *restrict to) {
    PT_FOR_LANES(count, i, lane, to[i] = from[i]);
}

PT_INLINE void read_rows(const block *block, const pt_heads *heads, const void *tensor, int64_t head,
                         pt_range positions, float *to) {
    for (int64_t row = 0; row < positions.count; row++, to += block->width) {
        pt_range elements = row_of(block, heads, head, positions.first + row);
        const float *from = pt_cpu_read(block->call->type, tensor, elements, to);
        if (from != to)
            copy_floats(from, elements.count, to);
        for (int64_t i = elements.count; i < block->width; i++)
            to[i] = 0;
    }
}

PT_INLINE void write_rows(const block *block, const pt_heads *heads, void *tensor, int64_t head,
                          pt_range positions, const float *from) {
    for (int64_t row = 0; row < positions.count; row++, from += block->width) {
        pt_range elements = row_of(block, heads, head, positions.first + row);
        if (block->call->type == PT_F32)
            copy_floats(from, elements.count, (float *)tensor + elements.first);
        pt_cpu_commit(block->call->type, tensor, elements, from);
    }
}

PT_INLINE void find_keys(block *block) {
    pt_range seen[BLOCK] = {0};
    int64_t first = block->call->mask.keys, end = 0;
    for (int64_t lane = 0; lane < block->queries.count; lane++) {
        seen[lane] = pt_attention_keys_of(&block->call->mask, block->sample, block->queries.first + lane);
        if (seen[lane].count == 0)
            continue;
        first = pt_min(first, seen[lane].first);
        end = pt_max(end, seen[lane].first + seen[lane].count);
    }
    block->keys = (pt_range){pt_min(first, end), pt_max(end - first, 0)};
    for (int lane = 0; lane < BLOCK; lane++) {
        block->firsts[lane] = (int32_t)(seen[lane].first - block->keys.first);
        block->ends[lane] = block->firsts[lane] + (int32_t)seen[lane].count;
    }
}

PT_INLINE float *seen_rows(const block *block, int room) {
    return block->rooms[room] + block->keys.first * block->width;
}

/* scores (keys, queries) = by_key · by_queryᵀ */
PT_INLINE void compare(const block *block, int by_key, int by_query, int scores) {
    int64_t size = block->call->head_size;
    float *turned = block->rooms[TURNED];
    if (block->queries.count < BLOCK)
        memset(turned, 0, (size_t)(size * BLOCK) * sizeof(float));
    pt_transpose_floats(block->queries.count, size, block->rooms[by_query], block->width, turned, BLOCK);
    block->multiply(&(pt_small_product){block->keys.count, BLOCK, size, seen_rows(block, by_key),
                                        block->width, 1, turned, BLOCK, block->rooms[scores], BLOCK});
}

/* results (queries, head size) = scoresᵀ · by_key */
PT_INLINE void mix_for_queries(const block *block, int scores, int by_key) {
    block->multiply(&(pt_small_product){block->queries.count, block->width, block->keys.count,
                                        block->rooms[scores], 1, BLOCK, seen_rows(block, by_key),
                                        block->width, block->rooms[RESULTS], block->width});
}

/* sums (keys, head size) += scores · by_query */
PT_INLINE void mix_for_keys(const block *block, int scores, int by_query, int sums) {
    block->multiply(&(pt_small_product){block->keys.count, block->width, block->queries.count,
                                        block->rooms[scores], BLOCK, 1, block->rooms[by_query], block->width,
                                        seen_rows(block, sums), block->width, true});
}

#define FOR_EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < PT_LANES; lane++)

/* A draw serves two queries and two keys, each so far apart. */
enum { APART = 8 };

/* Counts through the numbers that draws start at: 0 to 7, 16 to 23, and so on. */
PT_INLINE int64_t start_of_draw(int64_t index) {
    return index + (index & -APART);
}

PT_INLINE void draw_for_lane(const pt_attention_mask *mask, const block *block, int64_t key, int lane,
                             float (*factors)[PT_LANES]) {
    pt_random_block drawn =
        pt_attention_draw(mask, block->sample, block->head, block->queries.first + start_of_draw(lane), key);
    PT_UNROLL
    for (int word = 0; word < 4; word++)
        factors[word][lane] =
            pt_random_unit(drawn.word[word]) < mask->dropout ? 0 : pt_dropout_scale(mask->dropout);
}

/* What dropout multiplies each probability by. */
PT_INLINE void draw_dropout(const block *block) {
    pt_attention_mask mask = block->call->mask;
    mask.scalars = NULL; /* which lets the draws vectorise */
    pt_range keys = block->keys;
    for (int64_t draw = keys.first / APART / 2 * APART; start_of_draw(draw) < keys.first + keys.count;
         draw++) {
        float factors[4][PT_LANES];
        FOR_EACH_LANE draw_for_lane(&mask, block, start_of_draw(draw), lane, factors);
        for (int64_t word = 0; word < 4; word++) {
            int64_t row = start_of_draw(draw) + word % 2 * APART - keys.first;
            for (int64_t lane = 0; lane < PT_LANES && row >= 0 && row < keys.count; lane += APART)
                memcpy(block->rooms[KEPT] + row * BLOCK + start_of_draw(lane) + word / 2 * APART,
                       &factors[word][lane], APART * sizeof(float));
        }
    }
}

/* Turns the scores of PT_LANES queries into probabilities, after dropout. Going back, it also turns the
 * gradient of those into that of the scores. */
PT_INLINE void soften(const block *block, int64_t query, bool goes_back, bool drops) {
    const float scale = block->call->scale, *kept = block->rooms[KEPT] + query;
    const int32_t keys = (int32_t)block->keys.count, *firsts = block->firsts + query,
                  *ends = block->ends + query;
    float *scores = block->rooms[SCORES] + query, *gradients = block->rooms[SCORE_GRADIENT] + query;
    float largest[PT_LANES], totals[PT_LANES] = {0}, means[PT_LANES] = {0};
    FOR_EACH_LANE largest[lane] = -INFINITY;
    for (int32_t key = 0; key < keys; key++)
        FOR_EACH_LANE {
            float score = scores[(int64_t)key * BLOCK + lane];
            bool wins = (key >= firsts[lane]) & (key < ends[lane]) & (score > largest[lane]);
            largest[lane] = wins ? score : largest[lane];
        }
    for (int32_t key = 0; key < keys; key++)
        FOR_EACH_LANE {
            int64_t i = (int64_t)key * BLOCK + lane;
            float share = pt_flush_tiny(pt_exp(scale * (scores[i] - largest[lane])));
            scores[i] = ((key >= firsts[lane]) & (key < ends[lane])) ? share : 0;
            totals[lane] += scores[i];
            if (goes_back && drops)
                gradients[i] *= kept[i];
            if (goes_back)
                means[lane] += scores[i] * gradients[i];
        }
    float inverses[PT_LANES];
    FOR_EACH_LANE {
        inverses[lane] = totals[lane] == 0 ? 0 : 1 / totals[lane];
        means[lane] *= inverses[lane];
    }
    for (int32_t key = 0; key < keys; key++)
        FOR_EACH_LANE {
            int64_t i = (int64_t)key * BLOCK + lane;
            float share = scores[i] * inverses[lane];
            scores[i] = drops ? share * kept[i] : share;
            if (goes_back)
                gradients[i] = pt_flush_tiny(scale * share * (gradients[i] - means[lane]));
        }
}

PT_INLINE void run_block(block *block, bool goes_back) {
    const pt_attention *call = block->call;
    find_keys(block);
    read_rows(block, &call->q, call->q.data, block->head, block->queries, block->rooms[QUERIES]);
    compare(block, KEYS, QUERIES, SCORES);
    if (goes_back) {
        read_rows(block, &call->output, call->output.gradient, block->head, block->queries,
                  block->rooms[OUTPUT_GRADIENT]);
        compare(block, VALUES, OUTPUT_GRADIENT, SCORE_GRADIENT);
    }
    if (call->mask.dropout > 0)
        draw_dropout(block);
    for (int64_t query = 0; query < block->queries.count; query += PT_LANES)
        if (call->mask.dropout > 0)
            soften(block, query, goes_back, true);
        else
            soften(block, query, goes_back, false);
    if (!goes_back) {
        mix_for_queries(block, SCORES, VALUES);
        write_rows(block, &call->output, call->output.data, block->head, block->queries,
                   block->rooms[RESULTS]);
        return;
    }
    mix_for_keys(block, SCORES, OUTPUT_GRADIENT, VALUE_SUMS);
    mix_for_keys(block, SCORE_GRADIENT, QUERIES, KEY_SUMS);
    mix_for_queries(block, SCORE_GRADIENT, KEYS);
    write_rows(block, &call->q, call->q.gradient, block->head, block->queries, block->rooms[RESULTS]);
}

/* Where the key heads are fewer than the threads, each is shared by several, which take its blocks in turns.
 */
typedef struct {
    const pt_attention *call;
    int64_t shares;
    float *scratch;
} attention_job;

PT_INLINE block begin_key_head(const attention_job *job, int64_t index, int64_t thread) {
    const pt_attention *call = job->call;
    block block = {call, pt_microkernel_find(), width_of(call), .sample = index / call->kv_heads,
                   .kv_head = index % call->kv_heads};
    for (int room = 0; room < ROOMS; room++)
        block.rooms[room] = job->scratch + thread * floats_before(call, ROOMS) + floats_before(call, room);
    return block;
}

PT_INLINE void run_share(block *block, int64_t share, int64_t shares, bool goes_back) {
    const pt_attention *call = block->call;
    pt_range keys = {0, call->mask.keys};
    read_rows(block, &call->k, call->k.data, block->kv_head, keys, block->rooms[KEYS]);
    read_rows(block, &call->v, call->v.data, block->kv_head, keys, block->rooms[VALUES]);
    for (int room = KEY_SUMS; room <= VALUE_SUMS; room++)
        memset(block->rooms[room], 0, (size_t)room_floats(call, room) * sizeof(float));
    int64_t group = call->heads / call->kv_heads, blocks = pt_divide_up(call->mask.queries, BLOCK);
    for (int64_t index = share; index < group * blocks; index += shares) {
        int64_t top = index / group * BLOCK;
        block->head = block->kv_head * group + index % group;
        block->queries = (pt_range){top, pt_min(BLOCK, call->mask.queries - top)};
        run_block(block, goes_back);
    }
}

/* The other shares' sums are in the next threads' rooms. */
PT_INLINE void write_sums(const block *block, int64_t shares) {
    const pt_attention *call = block->call;
    int64_t stride = floats_before(call, ROOMS), count = room_floats(call, KEY_SUMS);
    for (int room = KEY_SUMS; room <= VALUE_SUMS; room++) {
        const pt_heads *heads = room == KEY_SUMS ? &call->k : &call->v;
        float *sums = block->rooms[room];
        for (int64_t share = 1; share < shares; share++)
            PT_FOR_LANES(count, i, lane, sums[i] += sums[share * stride + i]);
        write_rows(block, heads, heads->gradient, block->kv_head, (pt_range){0, call->mask.keys}, sums);
    }
}

PT_VECTORISED static void key_heads_work(const void *context, pt_range items, int part) {
    const attention_job *job = context;
    for (int64_t item = items.first; item < items.first + items.count; item++) {
        block block = begin_key_head(job, item / job->shares, part);
        if (job->call->task == PT_PASS_FORWARD) {
            run_share(&block, item % job->shares, job->shares, false);
            continue;
        }
        run_share(&block, item % job->shares, job->shares, true);
        if (job->shares == 1)
            write_sums(&block, 1);
    }
}

PT_VECTORISED static void shared_heads_work(const void *context, pt_range heads, int part) {
    const attention_job *job = context;
    for (int64_t index = heads.first; index < heads.first + heads.count; index++) {
        block block = begin_key_head(job, index, index * job->shares);
        write_sums(&block, job->shares);
    }
}

/* Sharing changes the order of backward's sums, which fixed tiles forbid. */
static int64_t count_shares(const pt_device *device, const pt_attention *call) {
    int64_t blocks = call->heads / call->kv_heads * pt_divide_up(call->mask.queries, BLOCK);
    if (call->samples == 0 || (device->request.fixes_tiles && call->task != PT_PASS_FORWARD))
        return 1;
    return pt_max(pt_min(device->request.threads / (call->samples * call->kv_heads), blocks), 1);
}

int64_t pt_fused_attention_scratch_bytes(const pt_device *device, const pt_attention *call) {
    int64_t items = call->samples * call->kv_heads * count_shares(device, call);
    return pt_min(items, device->request.threads) * floats_before(call, ROOMS) * (int64_t)sizeof(float);
}

pt_status pt_cpu_attend_fused(pt_device *device, const pt_attention *call) {
    attention_job job = {call, count_shares(device, call), device->scratch.data};
    int64_t heads = call->samples * call->kv_heads;
    pt_cpu_parallel(device, heads * job.shares, 1, key_heads_work, &job);
    if (job.shares > 1 && call->task != PT_PASS_FORWARD)
        pt_cpu_parallel(device, heads, 1, shared_heads_work, &job);
    return PT_OK;
}
