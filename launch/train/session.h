/* One worker's part of a run, built from a config and ready to step. All that can be checked before the
 * first step is checked here. */
#pragma once

#include "launch/job/pretrained.h"
#include "parallel/executor/executor.h"
#include "parallel/planner/balancer.h"
#include "parallel/planner/candidate.h"
#include "runtime/data/content.h"

/* What the others know of a worker. */
typedef struct {
    char host[PT_HOST_NAME_SIZE];
    char device[16], device_model[256];
    int threads;
    int sharers; /* of its device, itself included */
    pt_memory_budget budget;
    int64_t workspace_bytes; /* that its device keeps */
    pt_time_breakdown times;
    pt_memory_counters memory;
    int64_t peak_resident_bytes; /* of the whole process, data and libraries included */
} pt_worker_report;

uint64_t pt_worker_host_id(const pt_worker_report *worker); /* equal for those on one host */

extern const char *const pt_data_keys[PT_DATA_ARRAYS];

/* It must stay where it is. */
typedef struct {
    pt_world *world;
    const pt_config *config;
    pt_purpose purpose;
    bool is_dry_run;   /* see plan.h */
    bool is_resumed;   /* from a checkpoint, whose metadata `pretrained` then has */
    bool suggests;     /* settings that would fit, where memory is short */
    const char *input; /* of a prediction */
    int64_t window;    /* or in its place, the tokens that a language model reads to write the next */
    pt_pretrained pretrained;
    char *metadata;         /* for the weights that it saves */
    pt_data_options data;   /* the config's, as the purpose and the model change them */
    pt_model_options model; /* likewise */
    pt_dataset dataset;
    uint64_t data_prints[PT_DATA_ARRAYS]; /* the files' fingerprints, in the order of pt_data_keys */
    pt_content_reader content;            /* on worker 0 */
    bool has_whole_metadata;
    pt_graph graph;
    pt_cost_model costs; /* once it has been surveyed */
    pt_candidate chosen; /* the layout's options, with every `auto` settled */
    pt_words reasons;    /* for that, on worker 0 */
    double *largest_shares;
    pt_balancer balancer; /* where shares follow speed */
    pt_layout layout;
    pt_programs programs;
    pt_sampler train, test; /* `test` is what evaluation or prediction goes through */
    int64_t total_steps;
    pt_reals class_metrics; /* of the last evaluation; see class metrics.h */
    pt_placement placement;
    pt_device device;
    pt_memory_budget budget;
    pt_communicator communicator;
    pt_executor executor;
    pt_worker_report *workers; /* by rank */
} pt_session;

/* Every worker calls it, and all get the same status. Only worker 0's listener hears what holds for all. */
pt_status pt_session_open(pt_session *session, pt_world *world, const pt_config *config,
                          const pt_listener *listener);
/* The same, to evaluate train.init, or with an `input`, to predict with it. Nothing is kept for backward. */
pt_status pt_session_open_to_infer(pt_session *session, pt_world *world, const pt_config *config,
                                   const char *input, const pt_listener *listener);
pt_status pt_session_open_as_set(pt_session *session, const pt_listener *listener); /* in its first fields */
/* After an error that the other workers don't know of, abort the world instead: transfers may be under way.
 */
void pt_session_close(pt_session *session);

/* The steps of opening, for those who try several layouts on one problem: prepare it once, then start and
 * stop under each. Starting draws the initial weights, and leaves train.init alone. */
pt_status pt_session_prepare(pt_session *session, pt_world *world, const pt_config *config,
                             const pt_listener *listener);
/* The same, to go on from a checkpoint, which worker 0 alone need see. */
pt_status pt_session_prepare_to_resume(pt_session *session, pt_world *world, const pt_config *config,
                                       const char *checkpoint, const pt_listener *listener);
pt_status pt_session_start(pt_session *session, const pt_layout_options *options,
                           const pt_listener *listener);
void pt_session_stop(pt_session *session);
/* The rest of opening, after preparing: it starts under the config's layout. */
pt_status pt_session_launch(pt_session *session, bool loads_init, const pt_listener *listener);

/* Worker 0 begins to hash all of the data, unless it has begun; `earlier` may be NULL. */
void pt_session_begin_hashing(pt_session *session, const pt_content *earlier);
/* Every worker calls it before weights are saved: it waits for those hashes, and puts them into the metadata.
 */
pt_status pt_session_complete_metadata(pt_session *session);

/* The first part of starting: every worker opens its device, and learns of the others'. */
pt_status pt_session_meet(pt_session *session, const pt_listener *listener);
/* By the placement. It refuses a precision that the device lacks. */
pt_status pt_session_open_device(pt_session *session, const pt_listener *listener);
/* Of a room that is measured before the workers connect. */
pt_memory_budget pt_session_leave_buffers(const pt_session *session, pt_memory_budget budget);
/* Plans a layout for the session's workers, and mesh coordinates them. */
pt_status pt_session_lay_out(const pt_session *session, const pt_layout_options *options,
                             const pt_graph *graph, int64_t batch_size, const pt_listener *listener,
                             pt_layout *layout);
/* Makes the layout and the programs of the chosen options. */
pt_status pt_session_arrange(pt_session *session, const pt_listener *listener);
pt_executor_spec pt_session_spec(const pt_session *session, pt_communicator *communicator,
                                 const pt_programs *programs);

/* Runs the model on each batch of `test`, and hands on the results in their order. */
pt_status pt_session_infer(pt_session *session,
                           pt_status (*take)(void *context, const pt_step_result *result), void *context);

/* For outputs that aren't finite, though the inputs and the weights are. */
const char *pt_session_overflow_advice(const pt_session *session);

/* Goes through a result's rows in their order. `outputs` is NULL on all workers but their owner. */
typedef pt_status pt_output_visitor(void *context, int owner, pt_range rows, const float *outputs);
pt_status pt_session_visit_outputs(const pt_session *session, const pt_step_result *result,
                                   pt_output_visitor *visit, void *context);

/* Every worker calls it, to bring `workers` up to date. */
pt_status pt_session_gather_reports(pt_session *session);
