/* Where a config's weights and tokenizer come from: the hub, or for a run that goes on, its own folder. */
#pragma once

#include "launch/config/config.h"

typedef enum {
    PT_TO_LOAD,
    PT_TO_RESUME,      /* the run in output.dir, if there is one */
    PT_TO_FETCH_AHEAD, /* so nothing may be missing */
    PT_TO_TOKENIZE,    /* so no weights are needed */
} pt_source_need;

/* Turns hf: names into folders, downloading what is missing, and sets what the config leaves open: the model,
 * its adapters and their base, and the defaults that suit them. Every worker calls it, and all get the commit
 * that worker 0 finds. */
pt_status pt_model_source_settle(pt_config *config, pt_world *world, pt_source_need need,
                                 const pt_listener *listener);
