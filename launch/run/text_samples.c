#include "launch/run/text_samples.h"

#include "launch/report/json_output.h"
#include "launch/report/run_paths.h"
#include "launch/run/saving/saver.h"
#include "launch/train/generate.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/base/thread.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { TOKENS = 100 };
#define TEMPERATURE 0.8 /* as `ptrain generate` has it */

static pt_path weights_of(const pt_text_sampler *sampler) {
    return pt_path_in(sampler->folder->path ? sampler->folder->path : "", PT_SAMPLED_WEIGHTS_NAME);
}

static void write_text(void *stream, const char *text) {
    fputs(text, stream);
}

static pt_status generate(pt_text_sampler *sampler, const char *prompt, FILE *text) {
    const pt_job *job = &sampler->session->job;
    pt_path weights = weights_of(sampler);
    pt_world alone = pt_world_alone(sampler->session->world);
    pt_config config = *job->config;
    config.train.init = weights.text;
    config.origin.adapter = job->documents.adapter;
    config.model.precision = PT_PRECISION_FP32;
    config.device = (pt_device_options){PT_DEVICE_CPU, .threads = 1, .timeout = config.device.timeout};
    pt_generation_options options = {prompt, .tokens = TOKENS,      {TEMPERATURE, 0, 1}, .write = write_text,
                                     text,   &sampler->is_cancelled};
    pt_generation generation = {0};
    pt_status status = pt_generation_open(&generation, &alone, &config, &options, NULL);
    if (status == PT_OK)
        status = pt_generation_run(&generation);
    pt_generation_close(&generation);
    return status;
}

static pt_status append(const pt_text_sampler *sampler, const char *prompt, const char *text) {
    pt_path path = pt_path_in(sampler->folder->path, PT_SAMPLES_NAME);
    FILE *stream = fopen(path.text, "ae");
    pt_status status = stream
                           ? pt_document_write(json_pack("{s:I, s:s, s:s}", "step", (json_int_t)sampler->step,
                                                         "prompt", prompt, "text", text),
                                               stream, true)
                           : PT_OK;
    return stream && fclose(stream) == 0 ? status : PT_FAIL("can't write %s: %s", path.text, strerror(errno));
}

static void *write_sample(void *context) {
    pt_text_sampler *sampler = context;
    const char *asked = sampler->session->job.config->output.sample_prompt, *prompt = asked ? asked : "";
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    pt_status status = stream ? generate(sampler, prompt, stream) : PT_FAIL("out of host memory");
    if (stream && fclose(stream) == 0 && status == PT_OK && !sampler->is_cancelled)
        status = append(sampler, prompt, text);
    pt_fault_note(&sampler->fault, status);
    free(text);
    unlink(weights_of(sampler).text);
    sampler->has_ended = true;
    return NULL;
}

static void join(pt_text_sampler *sampler) {
    if (sampler->has_thread)
        pthread_join(sampler->thread, NULL);
    sampler->has_thread = false;
}

/* The others hear from worker 0 again and again, so that they don't take it for stalled. */
pt_status pt_text_sampler_finish(pt_text_sampler *sampler) {
    for (bool has_ended = sampler->step == 0; !has_ended;) {
        has_ended = !sampler->has_thread || sampler->has_ended;
        PT_TRY(pt_world_broadcast(sampler->session->world, &has_ended, sizeof has_ended, 0));
        usleep(has_ended ? 0 : 2000);
    }
    join(sampler);
    if (pt_fault_raise(&sampler->fault) != PT_OK)
        pt_notify(sampler->listener, "there is no sample of text for step %s: %s",
                  pt_text_number(sampler->step).text, pt_error_message());
    sampler->fault = (pt_fault){0};
    sampler->step = 0;
    return PT_OK;
}

pt_status pt_text_sampler_begin(pt_text_sampler *sampler, int64_t step) {
    pt_session *session = sampler->session;
    PT_TRY(pt_text_sampler_finish(sampler));
    pt_allow_for_the_disk(session, true);
    PT_TRY(pt_weights_save(&session->executor, PT_WEIGHT_VALUES, weights_of(sampler).text, &(pt_digest){0}));
    pt_allow_for_the_disk(session, false);
    sampler->step = step;
    sampler->has_ended = false;
    if (session->world->rank > 0)
        return PT_OK;
    sampler->has_thread = pt_thread_start(&sampler->thread, write_sample, sampler) == 0;
    if (!sampler->has_thread)
        write_sample(sampler);
    return PT_OK;
}

void pt_text_sampler_close(pt_text_sampler *sampler) {
    sampler->is_cancelled = true;
    join(sampler);
}
