/* Settles the `auto` values of [parallel] for a session. */
#pragma once

#include "launch/train/session.h"

/* Fills in the session's `chosen` and `reasons`. Unless the session is a dry run, every worker calls it:
 * worker 0 decides, and all get the same. */
pt_status pt_choose_layout(pt_session *session, const pt_layout_options *given, const pt_listener *listener);

/* As overrides, "mode=hybrid stages=2", or with `as_section` as a config's lines. Replaces `*text`. */
pt_status pt_layout_options_text(const pt_layout_options *options, bool as_section, char **text);
