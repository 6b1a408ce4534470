/* Random changes to a training image, as torchvision's RandomResizedCrop, RandomCrop and RandomHorizontalFlip
 * make them, and in that order. */
#pragma once

#include "runtime/data/dataset.h"
#include "runtime/data/image/resample.h"

pt_status pt_augmentation_check(const pt_words *words); /* of data.augment */
pt_status pt_augmentation_choose(pt_dataset *dataset);
/* Labels that are an image move with the input. It refuses others that have places in it. */
pt_status pt_augmentation_fit_labels(pt_dataset *dataset);

/* Each draw depends on `random` and the row alone. */
pt_box pt_augment_choose_box(pt_random random, int64_t row, int height, int width);
/* Shifts and flips a sample whose last two sizes are its height and width. */
void pt_augment_move(const pt_augmentation *augmentation, pt_random random, int64_t row, pt_shape shape,
                     float *sample);

/* All that is done to one array's image. */
typedef struct {
    int64_t height, width, down, right;
    bool flips;
    pt_box box;
} pt_motion;

pt_motion pt_motion_of(const pt_augmentation *augmentation, pt_random random, int64_t row, pt_shape shape);
/* The element of some planes that is nearest to where element `index` comes from; -1 in the padding. */
int64_t pt_motion_source(const pt_motion *motion, int64_t index);
