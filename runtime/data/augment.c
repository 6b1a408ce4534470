#include "runtime/data/augment.h"

#include <math.h>
#include <string.h>

enum { BOX_TRIES = 10, BLOCKS_A_ROW = BOX_TRIES + 1 }; /* of random words */

static pt_status parse(const pt_words *words, pt_augmentation *augmentation) {
    static const char *const choices[] = {"none", "flip", "resized_crop", "crop:PAD", NULL};
    for (int i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        int index = 0;
        if (strncasecmp(word, "crop:", 5) == 0)
            PT_TRY_AT(pt_parse_integer(word + 5, (pt_bounds){1, INT16_MAX}, &augmentation->padding),
                      "crop's padding");
        else
            PT_TRY(pt_parse_choice(word, choices, &index));
        augmentation->flips |= index == 1;
        augmentation->crops_and_resizes |= index == 2;
    }
    return PT_OK;
}

pt_status pt_augmentation_check(const pt_words *words) {
    return parse(words, &(pt_augmentation){0});
}

pt_status pt_augmentation_choose(pt_dataset *dataset) {
    pt_augmentation *augmentation = &dataset->augmentation;
    const pt_sample_set *set = &dataset->train_set;
    pt_shape shape = dataset->shape;
    PT_TRY(parse(&dataset->options->augment, augmentation));
    if (!augmentation->flips && !augmentation->crops_and_resizes && augmentation->padding == 0)
        return PT_OK;
    if (dataset->has_tokens || shape.rank < 2 || shape.rank > 3 ||
        pt_max(shape.size[shape.rank - 2], pt_shape_last(shape)) > INT16_MAX)
        return PT_REFUSE(
            "it is for images, and these samples have the shape %s; data.shape gives one to flat rows",
            pt_shape_text(shape).text);
    if (augmentation->crops_and_resizes && set->kind != PT_PHOTO_ROWS &&
        (set->inputs.type != PT_U8 || !set->inputs.data))
        return PT_REFUSE("resized_crop is for image files and arrays of bytes (uint8)");
    return PT_OK;
}

static int draw_below(uint32_t word, int64_t count) {
    return (int)(word * (uint64_t)count >> 32);
}

pt_box pt_augment_choose_box(pt_random random, int64_t row, int height, int width) {
    const double least_area = 0.08, widest = 4.0 / 3;
    for (int try = 1; try <= BOX_TRIES; try++) {
        pt_random_block block = pt_philox(random, (uint64_t)(row * BLOCKS_A_ROW + try));
        double area =
            (double)height * width * (least_area + (1 - least_area) * pt_random_unit(block.word[0]));
        double ratio = pow(widest, pt_random_signed(block.word[1]));
        int high = (int)lround(sqrt(area / ratio)), wide = (int)lround(sqrt(area * ratio));
        if (high > 0 && high <= height && wide > 0 && wide <= width)
            return (pt_box){draw_below(block.word[2], height - high + 1),
                            draw_below(block.word[3], width - wide + 1), high, wide};
    }
    int high = (int)pt_min(height, lround(width * widest)),
        wide = (int)pt_min(width, lround(height * widest));
    return (pt_box){(height - high) / 2, (width - wide) / 2, high, wide};
}

/* Element i becomes what element i + offset was, or 0. */
static void shift(float *values, int64_t count, int64_t offset) {
    int64_t lost = pt_min(llabs(offset), count), kept = count - lost;
    memmove(values + (offset < 0 ? lost : 0), values + (offset < 0 ? 0 : lost), (size_t)kept * sizeof(float));
    memset(values + (offset < 0 ? 0 : kept), 0, (size_t)lost * sizeof(float));
}

static void flip(float *values, int64_t count) {
    for (int64_t left = 0, right = count - 1; left < right; left++, right--) {
        float value = values[left];
        values[left] = values[right];
        values[right] = value;
    }
}

void pt_augment_move(const pt_augmentation *augmentation, pt_random random, int64_t row, pt_shape shape,
                     float *sample) {
    int64_t padding = augmentation->padding;
    if (!augmentation->flips && padding == 0)
        return;
    pt_random_block block = pt_philox(random, (uint64_t)(row * BLOCKS_A_ROW));
    int64_t down = draw_below(block.word[0], 2 * padding + 1) - padding,
            right = draw_below(block.word[1], 2 * padding + 1) - padding;
    int64_t width = pt_shape_last(shape), plane = width * shape.size[shape.rank - 2],
            count = pt_shape_count(shape);
    for (int64_t first = 0; first < count && down != 0; first += plane)
        shift(sample + first, plane, down * width);
    for (int64_t first = 0; first < count; first += width) {
        if (right != 0)
            shift(sample + first, width, right);
        if (augmentation->flips && draw_below(block.word[2], 2))
            flip(sample + first, width);
    }
}
