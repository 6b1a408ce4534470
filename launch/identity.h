/* What makes a run the one that it is: its model, its data and its batch, apart from where it is done. */
#pragma once

#include "launch/session.h"

#include <jansson.h>

/* An object of texts, by "section.key". Values are as parsed, and a file stands as its content's fingerprint.
 */
json_t *pt_identity_of(const pt_session *session);
/* Refuses a session that isn't the run's continuation, naming the key, and tells of the changes that it may
 * make. */
pt_status pt_identity_compare(json_t *of_run, const pt_session *session, const pt_listener *listener);
