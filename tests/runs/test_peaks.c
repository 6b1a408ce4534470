/* What each layout saves, in peak allocated bytes, which don't depend on timing. */
#include "tests/support/runs.h"

static void write_config(const char *path, int width, int layers, int classes, int batch_size) {
    write_text(path,
               "[data]\ndataset = synthetic\nshape = %d\nsamples = %d\n[train]\nsteps = 2\nbatch_size = "
               "%d\n[layers]\n",
               width, batch_size, batch_size);
    shell("for i in $(seq %d); do echo \"l$i = linear %d\"; done >>%s; echo 'last = linear %d' >>%s",
          layers - 1, width, path, classes, path);
}

static double peak_of(int rank) {
    return summary_number("run", pt_phrase_of("workers/%d/peak_allocated_bytes", rank).text);
}

static double largest_peak(int workers, const char *arguments) {
    train("run", workers, "%s device.threads=1", arguments);
    double largest = 0;
    for (int rank = 0; rank < workers; rank++)
        largest = fmax(largest, peak_of(rank));
    return largest;
}

static void assert_share_at_most(double limit, double whole, int workers, const char *arguments) {
    double share = largest_peak(workers, arguments) / whole;
    print_message("%s: %.3f\n", arguments, share);
    assert_true(share <= limit);
}

static void the_parallel_loss_spares_the_primary(void **state) {
    write_config("classes.ini", 16, 2, 50000, 256);
    double largest = largest_peak(4, "classes.ini");
    for (int rank = 0; rank < 4; rank++)
        assert_true(peak_of(rank) >= 0.95 * largest);
    train("run", 4, "classes.ini parallel.loss=primary");
    for (int rank = 1; rank < 4; rank++)
        assert_true(peak_of(0) > 2 * peak_of(rank));
}

static void stages_and_shards_divide_a_model_that_is_mostly_state(void **state) {
    write_config("state.ini", 1024, 8, 1024, 16);
    double whole = largest_peak(1, "state.ini");
    assert_share_at_most(0.36, whole, 4, "state.ini parallel.mode=model");
    assert_share_at_most(0.70, whole, 4, "state.ini parallel.shard=optimizer");
    assert_share_at_most(0.58, whole, 4, "state.ini parallel.shard=gradients");
    assert_share_at_most(0.58, whole, 4, "state.ini parallel.shard=gradients parallel.micro_batches=4");
}

static void sharded_weights_and_slices_divide_all_of_it(void **state) {
    write_config("large.ini", 2048, 16, 2048, 16);
    double whole = largest_peak(1, "large.ini train.steps=1");
    assert_share_at_most(0.34, whole, 4, "large.ini train.steps=1 parallel.shard=weights");
    assert_share_at_most(0.30, whole, 4, "large.ini train.steps=1 parallel.tensor=4");
}

static void recomputing_and_1f1b_shrink_a_model_that_is_mostly_activations(void **state) {
    write_config("deep.ini", 32, 64, 32, 8192);
    assert_share_at_most(0.4, largest_peak(1, "deep.ini"), 1, "deep.ini parallel.recompute=true");
    shell("printf '[parallel]\\nmode = model\\nmicro_batches = 16\\n' >>deep.ini");
    double gpipe = largest_peak(2, "deep.ini parallel.schedule=gpipe");
    assert_share_at_most(0.3, gpipe, 2, "deep.ini");
    assert_share_at_most(0.3, gpipe, 2, "deep.ini parallel.schedule=gpipe parallel.recompute=true");
}

static void frozen_layers_keep_only_their_weights(void **state) {
    write_config("state.ini", 512, 8, 2, 64);
    double weight_bytes = 4.0 * 7 * 512 * 513;
    assert_share_at_most(1.25, weight_bytes, 1, "state.ini train.freeze='l[1-7].*'");
}

static void memory_grows_neither_with_the_scores_nor_with_all_the_logits(void **state) {
    write_text("long.ini", "[data]\ndataset = synthetic\nshape = 2048\nsamples = 1\n[layers]\na = embedding "
                           "4 8\nb = attention 2\n");
    assert_share_at_most(0.25, 4.0 * 2048 * 2048, 1, "long.ini"); /* of one head's scores */
    assert_share_at_most(0.15, 4.0 * 2048 * 50257, 1, "long.ini layers.c='linear 50257' train.optimizer=sgd");
}

/* What a process holds with next to no model is its context and libraries. */
static void little_is_reserved_beyond_the_peak_and_the_system_sees_that(void **state) {
    static const char *const workloads[] = {"wide", "gpt"};
    write_config("tiny.ini", 64, 2, 2, 64);
    train("run", 1, "tiny.ini device.threads=1");
    double bare = summary_number("run", "workers/0/peak_resident_bytes");
    for (int i = 0; i < 2; i++) {
        train("run", 1, "%s/../bench/workloads/%s.ini device.threads=1 train.steps=2 data.samples=512",
              getenv("PTRAIN_CONFIGS"), workloads[i]);
        double reserved = summary_number("run", "workers/0/peak_reserved_bytes");
        assert_true(reserved <= 1.1 * peak_of(0));
        assert_near((summary_number("run", "workers/0/peak_resident_bytes") - bare) / reserved, 1, 0.3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parallel_loss_spares_the_primary),
        cmocka_unit_test(stages_and_shards_divide_a_model_that_is_mostly_state),
        cmocka_unit_test(little_is_reserved_beyond_the_peak_and_the_system_sees_that),
        cmocka_unit_test(sharded_weights_and_slices_divide_all_of_it),
        cmocka_unit_test(frozen_layers_keep_only_their_weights),
        cmocka_unit_test(memory_grows_neither_with_the_scores_nor_with_all_the_logits),
        cmocka_unit_test(recomputing_and_1f1b_shrink_a_model_that_is_mostly_activations),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
