#include "runtime/data/builder.h"
#include "runtime/data/sampler.h"
#include "tests/support/testing.h"

/* The known answers of Random123, the generator's reference implementation. */
static void philox_gives_the_published_numbers(void **state) {
    pt_random_block zeros = pt_philox((pt_random){0}, 0),
                    ones = pt_philox((pt_random){UINT64_MAX, UINT64_MAX}, UINT64_MAX);
    assert_memory_equal(zeros.word, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}),
                        sizeof zeros.word);
    assert_memory_equal(ones.word, ((uint32_t[]){0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}),
                        sizeof ones.word);
}

static void shuffles_are_fair(void **state) {
    enum { COUNT = 10, TRIES = 20000 };
    int landings[COUNT][COUNT] = {{0}}, successors[COUNT][COUNT] = {{0}};
    for (uint64_t epoch = 0; epoch < TRIES; epoch++) {
        pt_permutation order = pt_permutation_of(pt_random_for(1, "test", "", epoch), COUNT);
        for (int place = 0; place < COUNT; place++)
            landings[place][pt_permutation_at(&order, place)]++;
        successors[pt_permutation_at(&order, 0)][pt_permutation_at(&order, 1)]++;
    }
    for (int i = 0; i < COUNT; i++)
        for (int j = 0; j < COUNT; j++) { /* five standard deviations */
            assert_near(landings[i][j], TRIES / 10.0, 212);
            assert_near(successors[i][j], i == j ? 0 : TRIES / 90.0, 74);
        }
}

static void open_synthetic(pt_dataset *dataset, pt_data_options *options, int64_t samples,
                           double validation) {
    *options = (pt_data_options){
        .source = PT_SYNTHETIC, .shape = PT_SHAPE(3), .samples = samples, .validation = validation};
    assert_ok(pt_dataset_open(dataset, options, 5, NULL));
    assert_ok(pt_dataset_fit(dataset, (pt_label_form){PT_CLASS_LABELS, PT_SHAPE(4)}, INT64_MAX));
}

static void tally_epoch(const pt_sampler *sampler, int64_t epoch, int *uses) {
    int64_t steps = pt_sampler_steps_per_epoch(sampler);
    for (int64_t step = epoch * steps; step < (epoch + 1) * steps; step++) {
        pt_batch batch = pt_sampler_batch(sampler, step);
        assert_int_equal(batch.epoch, epoch);
        for (int64_t i = 0; i < batch.places.count; i++)
            uses[pt_batch_row(&batch, i)]++;
    }
}

static void every_sample_either_trains_once_an_epoch_or_is_held_out(void **state) {
    for (int64_t samples = 2; samples < 300; samples += 13) {
        pt_dataset dataset;
        pt_data_options options;
        open_synthetic(&dataset, &options, samples, 0.25);
        assert_int_equal(dataset.test.count, llround(0.25 * (double)samples));
        for (int64_t epoch = 0; epoch < 3; epoch++) {
            int uses[300] = {0};
            tally_epoch(&(pt_sampler){&dataset, &dataset.train, 8, true}, epoch, uses);
            tally_epoch(&(pt_sampler){&dataset, &dataset.test, 5, false}, 0, uses);
            for (int64_t row = 0; row < samples; row++)
                assert_int_equal(uses[row], 1);
        }
        pt_dataset_close(&dataset);
    }
}

static void epochs_differ_only_when_shuffled(void **state) {
    pt_dataset dataset;
    pt_data_options options;
    open_synthetic(&dataset, &options, 200, 0);
    for (int shuffle = 0; shuffle < 2; shuffle++) {
        pt_sampler sampler = {&dataset, &dataset.train, 200, shuffle};
        pt_batch first = pt_sampler_batch(&sampler, 0), second = pt_sampler_batch(&sampler, 1);
        int unmoved = 0;
        for (int i = 0; i < 200; i++)
            unmoved += pt_batch_row(&first, i) == pt_batch_row(&second, i);
        assert_true(shuffle ? unmoved < 10 : unmoved == 200);
    }
    pt_dataset_close(&dataset);
}

static void bytes_are_scaled_and_ignored_labels_not_counted(void **state) {
    write_npy("x.npy", "|u1", "(3, 2)", (uint8_t[]){0, 255, 51, 102, 1, 2}, 6);
    write_npy("y.npy", "<f4", "(3, 1)", (float[]){1, -100, 0}, 12);
    pt_dataset dataset;
    pt_data_options options = {.source = PT_OWN_FILES, .train = "x.npy", .train_labels = "y.npy"};
    assert_ok(pt_dataset_open(&dataset, &options, 0, NULL));
    assert_ok(pt_dataset_fit(&dataset, (pt_label_form){PT_CLASS_LABELS, PT_SHAPE(2)}, INT64_MAX));
    pt_sampler sampler = {&dataset, &dataset.train, 3, false};
    pt_batch batch = pt_sampler_batch(&sampler, 0);
    float inputs[2];
    assert_ok(pt_batch_read_inputs(&batch, (pt_range){1, 1}, inputs));
    assert_memory_equal(inputs, ((float[]){0.2F, 0.4F}), sizeof inputs);
    pt_label_totals label_totals = pt_batch_count_labels(&batch, (double[]){0.5, 3});
    assert_int_equal(label_totals.count, 2);
    assert_near(label_totals.weight, 3.5, 0);
    pt_dataset_close(&dataset);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_published_numbers),
        cmocka_unit_test(shuffles_are_fair),
        cmocka_unit_test(every_sample_either_trains_once_an_epoch_or_is_held_out),
        cmocka_unit_test(epochs_differ_only_when_shuffled),
        cmocka_unit_test(bytes_are_scaled_and_ignored_labels_not_counted),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
