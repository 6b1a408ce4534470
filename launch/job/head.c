#include "launch/job/head.h"

#include "models/presets/presets.h"

#include <stdlib.h>
#include <string.h>

static pt_status append_all(pt_words *words, const pt_words *more) {
    for (int i = 0; i < more->count; i++)
        PT_TRY(pt_words_append(words, more->items[i]));
    return PT_OK;
}

/* Of the module of that name, or 0 if the model's own layers lack it. */
static int64_t count_outputs(const pt_model_options *model, const char *name) {
    for (const pt_layer_spec *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        if (strcmp(layer->name, name) == 0 && layer->words.count > 1)
            return strtoll(layer->words.items[1], NULL, 10);
    return model->layer_count > 0 ? 0 : model->preset.classes;
}

/* As in PEFT, whatever is called a classifier trains whole beside adapters. */
pt_status pt_job_choose_head(pt_job *job, const pt_listener *once) {
    const pt_config *config = job->config;
    const pt_preset *preset = pt_pretrained_classifier(config);
    PT_TRY(append_all(&job->skipped, &config->train.init_skip));
    PT_TRY(append_all(&job->trained_whole, &config->model.lora.new_weights));
    bool fine_tunes = preset && job->purpose == PT_TO_TRAIN && config->train.init && !config->origin.adapter;
    for (int i = 0; fine_tunes && i < PT_LENGTH(preset->head) && preset->head[i]; i++) {
        pt_phrase pattern = pt_phrase_of("%s.*", preset->head[i]);
        int64_t rows = job->pretrained.head_rows[i], classes = count_outputs(&job->model, preset->head[i]);
        if (classes == 0)
            continue;
        bool is_last = strncmp(preset->head[i], preset->classifier, strlen(preset->head[i])) == 0,
             is_new = rows == 0 || (is_last && rows != classes);
        if (is_new)
            PT_TRY(pt_words_append(&job->skipped, pattern.text));
        if (is_new || strstr(preset->head[i], "classifier"))
            PT_TRY(pt_words_append(&job->trained_whole, pattern.text));
        if (is_new && is_last && !job->is_resumed)
            pt_notify(once, "a new head for %s: train.init has %s", pt_text_counted(classes, "output").text,
                      rows > 0 ? pt_phrase_of("one for %s", pt_text_number(rows).text).text : "none");
    }
    job->model.lora.new_weights = job->trained_whole;
    return PT_OK;
}
