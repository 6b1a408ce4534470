/* As in Pillow 12, the width is scaled first, the result is rounded to bytes, and weights have 22 bits.
 * Mixing whole lines vectorises, and mixing neighbours within a line doesn't. So for the first pass, strips
 * of rows are transposed. */
#include "runtime/data/image/resample.h"

#include "runtime/base/vectorised.h"

#include <math.h>
#include <string.h>

enum { WEIGHT_BITS = 22, LANES = 16, TILE = LANES * LANES, MOST_CHANNELS = 3, BLOCK = MOST_CHANNELS * LANES };

/* How the wanted lines along one axis are mixed from the source's. */
typedef struct {
    int64_t count, most_taps;
    pt_range used;    /* all the source's lines that matter */
    pt_range *taps;   /* for each wanted line, counted from the first that is used */
    int32_t *weights; /* most_taps for each */
} filter;

typedef struct {
    filter across, down;
    int64_t pitch, plane;    /* the bytes in a row and in a plane of `narrowed`, which has whole tiles */
    unsigned char *strip;    /* (used columns, channels, LANES) */
    unsigned char *mixed;    /* (wanted columns, channels, LANES) */
    unsigned char *narrowed; /* (channels, used rows, wanted columns) */
} workspace;

/* A triangle, or Keys' cubic with a = -0.5. */
static double weigh(bool is_bicubic, int64_t line, double centre, double stretch) {
    double x = fabs(((double)line - centre + 0.5) * (1.0 / stretch));
    if (!is_bicubic)
        return x < 1.0 ? 1.0 - x : 0.0;
    return x < 1.0 ? (1.5 * x - 2.5) * x * x + 1 : x < 2.0 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0.0;
}

static pt_range weigh_taps(bool is_bicubic, double centre, double stretch, int64_t size, int32_t *weights) {
    double reach = stretch * (1 + is_bicubic), total = 0.0;
    int64_t first = pt_max((int64_t)floor(centre - reach + 0.5), 0);
    int64_t end = pt_min((int64_t)floor(centre + reach + 0.5), size);
    for (int64_t line = first; line < end; line++)
        total += weigh(is_bicubic, line, centre, stretch);
    for (int64_t line = first; line < end; line++)
        *weights++ = (int32_t)lround(weigh(is_bicubic, line, centre, stretch) / total * (1 << WEIGHT_BITS));
    return (pt_range){first, end - first};
}

static pt_status make_filter(pt_range from, int size, bool is_bicubic, pt_range wanted, filter *filter) {
    double scale = (double)from.count / size, stretch = fmax(scale, 1.0);
    filter->count = wanted.count;
    filter->most_taps = 2 * (int64_t)ceil(stretch * (1 + is_bicubic)) + 1;
    PT_NEW(filter->taps, filter->count);
    PT_NEW(filter->weights, filter->count * filter->most_taps);
    for (int64_t i = 0; i < wanted.count; i++)
        filter->taps[i] = weigh_taps(is_bicubic, ((double)(wanted.first + i) + 0.5) * scale, stretch,
                                     from.count, filter->weights + i * filter->most_taps);
    int64_t first = filter->taps[0].first;
    for (int64_t i = 0; i < wanted.count; i++)
        filter->taps[i].first -= first;
    pt_range last = filter->taps[wanted.count - 1];
    filter->used = (pt_range){from.first + first, last.first + last.count};
    return PT_OK;
}

/* `count` bytes of the wanted line `index`. It is a constant, so that the sums stay in registers. */
PT_INLINE void mix(const filter *filter, int64_t index, const unsigned char *lines, int64_t pitch, int count,
                   unsigned char *restrict result) {
    const int32_t *weights = filter->weights + index * filter->most_taps;
    pt_range taps = filter->taps[index];
    int32_t sums[BLOCK];
    for (int i = 0; i < count; i++)
        sums[i] = 1 << (WEIGHT_BITS - 1);
    for (int64_t tap = 0; tap < taps.count; tap++) {
        const unsigned char *line = lines + (taps.first + tap) * pitch;
#pragma omp simd
        for (int i = 0; i < count; i++)
            sums[i] += line[i] * weights[tap];
    }
#pragma omp simd
    for (int i = 0; i < count; i++)
        result[i] = (unsigned char)(sums[i] < 0                    ? 0
                                    : sums[i] >> WEIGHT_BITS < 255 ? sums[i] >> WEIGHT_BITS
                                                                   : 255);
}

PT_INLINE void riffle(const unsigned char *restrict from, unsigned char *restrict to) {
    for (int i = 0; i < TILE / 2; i++) {
        to[2 * i] = from[i];
        to[2 * i + 1] = from[TILE / 2 + i];
    }
}

/* A riffle rotates the eight bits of a byte's place by one, so four exchange its row and its column. */
PT_INLINE void transpose(unsigned char *tile) {
    unsigned char other[TILE];
    riffle(tile, other);
    riffle(other, tile);
    riffle(tile, other);
    riffle(other, tile);
}

PT_INLINE void load_strip(const pt_image *image, int64_t top, const workspace *work) {
    int64_t pitch = (int64_t)image->width * image->channels,
            bytes = work->across.used.count * image->channels;
    int64_t rows = pt_min(LANES, work->down.used.count - top);
    const unsigned char *corner =
        image->pixels + (work->down.used.first + top) * pitch + work->across.used.first * image->channels;
    for (int64_t left = 0; left < bytes; left += LANES) {
        unsigned char *tile = work->strip + left * LANES;
        for (int64_t row = 0; row < rows; row++)
            if (left + LANES <= bytes)
                memcpy(tile + row * LANES, corner + row * pitch + left, LANES);
            else
                memcpy(tile + row * LANES, corner + row * pitch + left, (size_t)(bytes - left));
        transpose(tile);
    }
}

PT_INLINE void store_strip(int channels, int64_t top, const workspace *work) {
    for (int channel = 0; channel < channels; channel++)
        for (int64_t left = 0; left < work->across.count; left += LANES) {
            unsigned char tile[TILE],
                *corner = work->narrowed + channel * work->plane + top * work->pitch + left;
            for (int64_t x = 0; x < LANES; x++)
                memcpy(tile + x * LANES, work->mixed + ((left + x) * channels + channel) * LANES, LANES);
            transpose(tile);
            for (int64_t row = 0; row < LANES; row++)
                memcpy(corner + row * work->pitch, tile + row * LANES, LANES);
        }
}

PT_VECTORISED static void scale_across(const pt_image *image, const workspace *work) {
    for (int64_t top = 0; top < work->down.used.count; top += LANES) {
        load_strip(image, top, work);
        for (int64_t x = 0; x < work->across.count; x++)
            if (image->channels == 1)
                mix(&work->across, x, work->strip, LANES, LANES, work->mixed + x * LANES);
            else
                mix(&work->across, x, work->strip, BLOCK, BLOCK, work->mixed + x * BLOCK);
        store_strip(image->channels, top, work);
    }
}

PT_VECTORISED static void scale_down(int channels, const workspace *work, unsigned char *planes) {
    int64_t width = work->across.count;
    for (int channel = 0; channel < channels; channel++)
        for (int64_t y = 0; y < work->down.count; y++, planes += width) {
            for (int64_t left = 0; left < width; left += BLOCK)
                mix(&work->down, y, work->narrowed + channel * work->plane + left, work->pitch, BLOCK,
                    work->mixed + left);
            memcpy(planes, work->mixed, (size_t)width);
        }
}

PT_VECTORISED static void copy_planes(const pt_image *image, pt_box part, unsigned char *restrict planes) {
    int64_t plane = (int64_t)part.height * part.width;
    for (int64_t y = part.top; y < part.top + part.height; y++, planes += part.width) {
        const unsigned char *row = image->pixels + (y * image->width + part.left) * image->channels;
        if (image->channels == 1)
            memcpy(planes, row, (size_t)part.width);
        else
            for (int64_t x = 0; x < part.width; x++)
                for (int channel = 0; channel < MOST_CHANNELS; channel++)
                    planes[channel * plane + x] = row[x * MOST_CHANNELS + channel];
    }
}

static pt_status make_filters(pt_box from, pt_resizing size, pt_box wanted, workspace *work) {
    PT_TRY(make_filter((pt_range){from.left, from.width}, size.width, size.is_bicubic,
                       (pt_range){wanted.left, wanted.width}, &work->across));
    return make_filter((pt_range){from.top, from.height}, size.height, size.is_bicubic,
                       (pt_range){wanted.top, wanted.height}, &work->down);
}

static pt_status prepare(int channels, pt_box from, pt_resizing size, pt_box wanted, workspace *work) {
    PT_TRY(make_filters(from, size, wanted, work));
    work->pitch = pt_round_up(wanted.width, BLOCK);
    work->plane = pt_round_up(work->down.used.count, LANES) * work->pitch;
    PT_NEW(work->strip, pt_round_up(work->across.used.count * channels, LANES) * LANES);
    PT_NEW(work->mixed, work->pitch * channels * LANES);
    PT_NEW(work->narrowed, channels * work->plane);
    return PT_OK;
}

static void release(workspace *work) {
    free(work->across.taps);
    free(work->across.weights);
    free(work->down.taps);
    free(work->down.weights);
    free(work->strip);
    free(work->mixed);
    free(work->narrowed);
}

static pt_status check_box(pt_box box, int height, int width) {
    if (box.top < 0 || box.left < 0 || box.height < 1 || box.width < 1 || box.height > height - box.top ||
        box.width > width - box.left)
        return PT_FAIL("an image of %d x %d has no part of %d x %d at row %d and column %d", height, width,
                       box.height, box.width, box.top, box.left);
    return PT_OK;
}

pt_status pt_image_resample(const pt_image *image, pt_box from, pt_resizing size, pt_box wanted,
                            unsigned char *planes) {
    PT_TRY(check_box(from, image->height, image->width));
    PT_TRY(check_box(wanted, size.height, size.width));
    if (size.height == from.height && size.width == from.width) {
        copy_planes(image,
                    (pt_box){from.top + wanted.top, from.left + wanted.left, wanted.height, wanted.width},
                    planes);
        return PT_OK;
    }
    workspace work = {0};
    pt_status status = prepare(image->channels, from, size, wanted, &work);
    if (status == PT_OK) {
        scale_across(image, &work);
        scale_down(image->channels, &work, planes);
    }
    release(&work);
    return status;
}

static double mix_deep(const pt_image *image, const workspace *work, int channel, int64_t y, int64_t x) {
    pt_range rows = work->down.taps[y], columns = work->across.taps[x];
    const int32_t *down = work->down.weights + y * work->down.most_taps,
                  *across = work->across.weights + x * work->across.most_taps;
    double sum = 0, total = 0;
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t first = (work->down.used.first + rows.first + row) * image->width + work->across.used.first +
                        columns.first;
        int64_t line = 0, weight = 0;
        for (int64_t column = 0; column < columns.count; column++) {
            line +=
                (int64_t)across[column] * pt_image_value(image, (first + column) * image->channels + channel);
            weight += across[column];
        }
        sum += (double)line * down[row];
        total += (double)weight * down[row];
    }
    return fmin(fmax(sum / total, 0), UINT16_MAX);
}

pt_status pt_image_resample_deep(const pt_image *image, pt_box from, pt_resizing size, pt_box wanted,
                                 float *planes) {
    PT_TRY(check_box(from, image->height, image->width));
    PT_TRY(check_box(wanted, size.height, size.width));
    workspace work = {0};
    pt_status status = make_filters(from, size, wanted, &work);
    for (int channel = 0; channel < image->channels && status == PT_OK; channel++)
        for (int64_t y = 0; y < wanted.height; y++)
            for (int64_t x = 0; x < wanted.width; x++)
                *planes++ = (float)(mix_deep(image, &work, channel, y, x) / UINT16_MAX);
    release(&work);
    return status;
}
