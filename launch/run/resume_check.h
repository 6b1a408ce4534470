/* What makes a run the one that it is: its model, its data and its batch, apart from where it is done. */
#pragma once

#include "launch/train/session.h"

#include "launch/run/saving/manifest.h"
#include <jansson.h>

/* An object of texts, by "section.key". Values are as parsed, and a file stands as its content's hash. */
json_t *pt_identity_of(const pt_job *job);
/* These refuse what isn't the run's continuation, naming the key. The first tells of the changes that it may
 * make, and needs no data yet. */
pt_status pt_resume_check_keys(json_t *of_run, const pt_config *config, bool is_branch,
                               const pt_listener *listener);
pt_status pt_resume_check_data(json_t *of_run, const pt_job *job);
pt_status pt_resume_check_content(const pt_content *of_run, const pt_content *found);

/* Under train.pieces, tells of a change of what the bits depend on. */
void pt_resume_check_arithmetic(const pt_phrase *of_run, const pt_session *session,
                                const pt_listener *listener);

/* Refuses a schedule whose next rate is far from the one that the checkpoint's would have had. */
pt_status pt_resume_check_rate(const pt_manifest *manifest, const pt_job *job);

/* Where the job is to go on in its data. */
pt_data_position pt_resume_position(const pt_manifest *manifest, const pt_job *job);
