/* A fused kernel rounds where the separate ones do, so neither fusing nor a cut between stages changes a bit.
 */
#include "tests/support/runs.h"

#define TRAINING                                                                                             \
    "[train]\nsteps = 3\nbatch_size = 6\nlr = 0.01\n[parallel]\nmicro_batches = 2\n[output]\nlog_every = "   \
    "1\n"

/* A dropout of 0 does nothing, but keeps its neighbours from fusing. */
static void write_models(const char *gap) {
    write_text(
        "images.ini",
        "[data]\ndataset = synthetic\nshape = 3,5,5\nsamples = 12\n[layers]\nstem = conv2d 8 padding=1\n"
        "conv = conv2d 8 padding=1 bias=false\nnorm = batchnorm\n%s%s\nsum = add with=stem\n%s%s\nact = "
        "relu\n"
        "again = batchnorm\n%s%s\nact2 = relu\npool = global_avgpool\nout = linear 4\n" TRAINING,
        *gap ? "gap1" : "", gap, *gap ? "gap2" : "", gap, *gap ? "gap3" : "", gap);
    write_text("text.ini",
               "[data]\ndataset = synthetic\nshape = 19\nsamples = 12\n[layers]\ntokens = embedding 11 32\n"
               "mix = attention 4 kv_heads=2 dropout=0.2\nsum = add with=tokens\n%s%s\nnorm = "
               "layernorm\nwide = linear 32\n"
               "sum2 = add with=sum\n%s%s\nnorm2 = layernorm\nout = linear 11\n" TRAINING,
               *gap ? "gap1" : "", gap, *gap ? "gap2" : "", gap);
}

static void assert_same_bits(const char *arguments, int workers) {
    train("run", workers, "%s", arguments);
    if (shell("cmp run/model.safetensors fused/model.safetensors").status != 0)
        stop_test("%s has other bits", arguments);
}

static void compare(const char *config, const char *const *cuts) {
    static const char *const precisions[] = {"fp32", "bf16"};
    for (int i = 0; i < PT_LENGTH(precisions); i++) {
        pt_phrase arguments = pt_phrase_of("%s device.threads=1 train.precision=%s", config, precisions[i]);
        write_models("");
        train("fused", 1, "%s", arguments.text);
        for (const char *const *cut = cuts; *cut; cut++)
            assert_same_bits(
                pt_phrase_of("%s parallel.mode=model parallel.split=%s", arguments.text, *cut).text, 2);
        write_models(" = dropout 0");
        assert_same_bits(arguments.text, 1);
    }
}

static void batch_norm_with_add_and_relu(void **state) {
    compare("images.ini", (const char *[]){"sum", "act", "act2", NULL});
}

static void add_with_layer_norm(void **state) {
    compare("text.ini", (const char *[]){"norm", "norm2", NULL});
}

static void attention_drops_the_same_probabilities_under_any_layout(void **state) {
    write_models("");
    train_reference("reference", "text.ini train.eps=1e-3");
    train("run", 4,
          "text.ini train.eps=1e-3 parallel.mode=hybrid parallel.recompute=true parallel.shares=2,1");
    assert_runs_match("run", "reference", 1e-5);
    train("run", 1, "text.ini train.eps=1e-3 'layers.mix=attention 4 kv_heads=2'");
    assert_true(fabs(summary_number("run", "train_loss") - summary_number("reference", "train_loss")) > 1e-4);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batch_norm_with_add_and_relu),
        cmocka_unit_test(add_with_layer_norm),
        cmocka_unit_test(attention_drops_the_same_probabilities_under_any_layout),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
