/* Reads, checks and writes a config: an INI file and overrides. */
#pragma once

#include "launch/config/options.h"

/* Each override is "section.key=value"; an empty value restores the default. `path` may be NULL. */
pt_status pt_config_load(pt_config *config, const char *path, const char *const *overrides,
                         int override_count);
/* Sets a key as an override would. */
pt_status pt_config_set(pt_config *config, const char *section, const char *name, const char *value);
pt_status pt_config_set_preset(pt_config *config, const char *name);
/* The same, as a default: a key that is set stays so. */
pt_status pt_config_choose(pt_config *config, const char *section, const char *name, const char *value);
/* Drops the file's keys that are for another number of workers. Overrides stay. */
pt_status pt_config_fit_mesh(pt_config *config, bool suits_workers);
void pt_config_destroy(pt_config *config);
/* What the user wrote for a key, or NULL. */
const char *pt_config_text(const pt_config *config, const char *section, const char *name);

/* Refuses keys that contradict each other, and tells of those that the others leave without effect. Where a
 * new model is made, and it would be another than such a key asks for, that is refused too. */
pt_status pt_config_review(const pt_config *config, bool makes_model, const pt_listener *listener);
/* What the config.ini in a run's folder has for a key: `*value` stays as it is where that has none. */
pt_status pt_config_recall(const char *folder, const char *section, const char *name, char **value);

#define PT_CONFIG_SIGNATURE "; Written by ptrain "

/* The whole config, in a form that runs again from any folder and on any number of workers. */
void pt_config_write(const pt_config *config, FILE *stream);
void pt_config_write_layers(const pt_model_options *model, FILE *stream);
/* Equal on two workers unless they would train different things. Paths and devices may differ. */
uint64_t pt_config_fingerprint(const pt_config *config);
