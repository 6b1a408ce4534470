#include "launch/selftest/selftest.h"

#include "launch/train/trainer.h"

#include <math.h>

enum { STEPS = 12, LOSSES = STEPS + 1 }; /* the test loss comes last */

static pt_status note_loss(void *context, const pt_train_metrics *step) {
    ((double *)context)[step->step - 1] = step->loss;
    return PT_OK;
}

static pt_status add_setting(pt_words *settings, pt_phrase setting) {
    return pt_words_split(settings, setting.text, ";");
}

/* Shuffling, dropout, clipping and a short batch, in a model with a linear layer for every worker. */
static pt_status describe_run(pt_words *settings, int workers, pt_mode mode) {
    PT_TRY(add_setting(
        settings,
        pt_phrase_of(
            "data.dataset=synthetic; data.shape=20; data.samples=250; data.validation=0.2; train.steps=%d;"
            "train.batch_size=48; train.lr=0.01; train.eps=1e-3; train.clip_norm=1; output.eval_every=%d;"
            "parallel.mode=%s; layers.drop=dropout 0.1",
            STEPS, STEPS, pt_mode_names[mode])));
    for (int layer = 0; layer < pt_max(workers, 2); layer++)
        PT_TRY(add_setting(settings, pt_phrase_of("layers.fc%d=linear 24; layers.act%d=%s", layer, layer,
                                                  layer % 2 ? "relu" : "gelu")));
    return add_setting(settings, (pt_phrase){"layers.out=linear 5"});
}

static pt_status run(pt_world *world, const pt_config *loaded, const pt_device_options *device,
                     double losses[LOSSES]) {
    pt_config config = *loaded;
    config.device = *device;
    pt_session session;
    pt_outcome outcome = {0};
    pt_status status = pt_session_open(&session, world, &config, NULL);
    if (status == PT_OK)
        status = pt_train(&session, &(pt_observer){losses, .stepped = note_loss}, &outcome);
    losses[STEPS] = outcome.test.loss;
    if (status == PT_OK || world->failed_together)
        pt_session_close(&session);
    return status;
}

static pt_status compare_runs(pt_world *world, const pt_config *config, const pt_device_options *device,
                              double *difference) {
    const double tolerance = 1e-4;
    double found[LOSSES] = {0}, expected[LOSSES] = {0};
    PT_TRY(run(world, config, device, found));
    pt_world alone = pt_world_alone(world);
    PT_TRY(run(&alone, config,
               &(pt_device_options){.type = PT_DEVICE_CPU, .threads = 1, .timeout = device->timeout},
               expected));
    *difference = 0;
    for (int i = 0; i < LOSSES; i++)
        *difference = fmax(*difference, fabs(found[i] - expected[i]));
    return pt_world_agree(world, *difference <= tolerance
                                     ? PT_OK
                                     : PT_FAIL("a loss differs by %.2g from one CPU worker's", *difference));
}

static pt_status load(pt_config *config, int workers, pt_mode mode, const char *more) {
    pt_words settings = {0};
    pt_status status = describe_run(&settings, workers, mode);
    if (status == PT_OK)
        status = pt_words_split(&settings, more, ";");
    if (status == PT_OK)
        status = pt_config_load(config, NULL, (const char *const *)settings.items, settings.count);
    pt_words_destroy(&settings);
    return status;
}

pt_status pt_layout_check(pt_world *world, const pt_device_options *device, pt_mode mode,
                          double *difference) {
    pt_config config = {0};
    pt_status status = load(&config, world->size, mode, "");
    if (status == PT_OK)
        status = compare_runs(world, &config, device, difference);
    pt_config_destroy(&config);
    return status;
}

static pt_status run_in_pieces(pt_world *world, const pt_device_options *device, pt_mode mode,
                               pt_phrase settings, double losses[LOSSES]) {
    pt_config config = {0};
    pt_device_options untuned = *device;
    untuned.autotune = false;
    pt_phrase_append(&settings, "; train.pieces=3");
    pt_status status = load(&config, world->size, mode, settings.text);
    if (status == PT_OK)
        status = run(world, &config, &untuned, losses);
    pt_config_destroy(&config);
    return status;
}

/* Against plain replicas. */
static pt_status compare_bits(pt_world *world, const pt_device_options *device, pt_phrase model, pt_mode mode,
                              const char *layout) {
    double expected[LOSSES] = {0}, found[LOSSES] = {0};
    PT_TRY(run_in_pieces(world, device, PT_MODE_DATA, model, expected));
    PT_TRY(run_in_pieces(world, device, mode, pt_phrase_of("%s; %s", model.text, layout), found));
    pt_status status = PT_OK;
    for (int step = 0; step < LOSSES && status == PT_OK; step++)
        if (found[step] != expected[step])
            status = PT_FAIL("a loss is %a in %s mode, and %a as plain replicas", found[step],
                             pt_mode_names[mode], expected[step]);
    return pt_world_agree(world, status);
}

pt_status pt_pieces_check(pt_world *world, const pt_device_options *device) {
    PT_TRY(compare_bits(world, device, (pt_phrase){"train.precision=fp32"}, PT_MODE_MODEL,
                        "parallel.micro_batches=3; parallel.recompute=true"));
    int slices = world->size % 2 == 0 ? 2 : 1;
    return compare_bits(
        world, device,
        (pt_phrase){"data.shape=4; data.samples=30; train.batch_size=6; train.steps=3; train.precision=fp16; "
                    "train.slices=2;"
                    "layers.drop=embedding 5 16; layers.fc0=attention 2; layers.act0=layernorm"},
        PT_MODE_DATA, pt_phrase_of("parallel.tensor=%d; parallel.shard=weights", slices).text);
}
