#include "runtime/data/image/augment.h"

#include "runtime/data/format_1.h"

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

static bool is_idle(const pt_augmentation *augmentation) {
    return !augmentation->flips && !augmentation->crops_and_resizes && augmentation->padding == 0;
}

pt_status pt_augmentation_choose(pt_dataset *dataset) {
    pt_augmentation *augmentation = &dataset->augmentation;
    const pt_sample_set *set = &dataset->train_set;
    pt_shape shape = dataset->shape;
    PT_TRY(parse(&dataset->options->augment, augmentation));
    if (is_idle(augmentation))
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

pt_status pt_augmentation_fit_labels(pt_dataset *dataset) {
    pt_augmentation *augmentation = &dataset->augmentation;
    const pt_label_form *form = &dataset->form;
    int64_t count = pt_label_form_count(form);
    if (is_idle(augmentation) || count == 1)
        return PT_OK;
    pt_shape image = dataset->shape, labels = form->output;
    labels.rank -= form->kind == PT_CLASS_LABELS;
    int64_t height = image.size[image.rank - 2], width = pt_shape_last(image);
    bool is_flat = labels.rank == 1 || count == labels.size[0];
    augmentation->moves_labels =
        is_flat ? count == height * width || count == pt_shape_count(image)
                : labels.size[labels.rank - 2] == height && pt_shape_last(labels) == width;
    dataset->ignores_labels |=
        augmentation->moves_labels && augmentation->padding > 0 && form->kind == PT_CLASS_LABELS;
    if (augmentation->moves_labels || (is_flat && form->kind != PT_CLASS_LABELS) ||
        pt_format_1_is_resumed(dataset))
        return PT_OK;
    return PT_REFUSE("it would move samples of shape %s and not their labels, of shape %s; labels move only "
                     "if they have the samples' height and width",
                     pt_shape_text(image).text, pt_shape_text(labels).text);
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

static pt_motion draw_shift(const pt_augmentation *augmentation, pt_random random, int64_t row,
                            pt_shape shape) {
    int64_t padding = augmentation->padding;
    pt_random_block block = pt_philox(random, (uint64_t)(row * BLOCKS_A_ROW));
    return (pt_motion){shape.size[shape.rank - 2], pt_shape_last(shape),
                       draw_below(block.word[0], 2 * padding + 1) - padding,
                       draw_below(block.word[1], 2 * padding + 1) - padding,
                       augmentation->flips && draw_below(block.word[2], 2)};
}

void pt_augment_move(const pt_augmentation *augmentation, pt_random random, int64_t row, pt_shape shape,
                     float *sample) {
    if (!augmentation->flips && augmentation->padding == 0)
        return;
    pt_motion motion = draw_shift(augmentation, random, row, shape);
    int64_t plane = motion.height * motion.width, count = pt_shape_count(shape);
    for (int64_t first = 0; first < count && motion.down != 0; first += plane)
        shift(sample + first, plane, motion.down * motion.width);
    for (int64_t first = 0; first < count; first += motion.width) {
        if (motion.right != 0)
            shift(sample + first, motion.width, motion.right);
        if (motion.flips)
            flip(sample + first, motion.width);
    }
}

pt_motion pt_motion_of(const pt_augmentation *augmentation, pt_random random, int64_t row, pt_shape shape) {
    pt_motion motion = draw_shift(augmentation, random, row, shape);
    motion.box = augmentation->crops_and_resizes
                     ? pt_augment_choose_box(random, row, (int)motion.height, (int)motion.width)
                     : (pt_box){0, 0, (int)motion.height, (int)motion.width};
    return motion;
}

int64_t pt_motion_source(const pt_motion *motion, int64_t index) {
    int64_t height = motion->height, width = motion->width, within = index % (height * width),
            column = within % width;
    int64_t y = within / width + motion->down,
            x = (motion->flips ? width - 1 - column : column) + motion->right;
    if (y < 0 || y >= height || x < 0 || x >= width)
        return -1;
    return index - within + (motion->box.top + (2 * y + 1) * motion->box.height / (2 * height)) * width +
           motion->box.left + (2 * x + 1) * motion->box.width / (2 * width);
}
