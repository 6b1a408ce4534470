/* ptrain eval and ptrain predict. */
#include "launch/cli/commands/commands.h"

#include "launch/cli/overview.h"
#include "launch/report/json_output.h"
#include "launch/train/class_metrics.h"
#include "launch/train/predict.h"

#include <string.h>

static pt_status report_test(const invocation *invocation, const pt_session *session,
                             const pt_test_metrics *test) {
    if (invocation->line->json) {
        json_t *document = pt_document_test(test, invocation->config->loss.kind);
        if (overview_has_names(session))
            pt_class_metrics_describe(session, document);
        return pt_document_write(document, stdout, false);
    }
    printf("%s  on %s\n", console_describe_test(test).text, pt_text_counted(test->samples, "sample").text);
    overview_print_class_metrics(stdout, session);
    return PT_OK;
}

static pt_status evaluate(const invocation *invocation, pt_session *session, pt_memory_log *memory,
                          const pt_listener *listener) {
    pt_world *world = invocation->world;
    pt_test_metrics test = {0};
    PT_TRY(pt_session_open_to_infer(session, world, invocation->config, NULL, listener));
    PT_TRY(pt_memory_log_open(memory, session));
    PT_TRY(pt_evaluate(session, &test));
    PT_TRY(show_memory_if_asked(invocation, memory));
    return pt_world_agree(world, world->rank == 0 ? report_test(invocation, session, &test) : PT_OK);
}

static pt_status report_predictions(const invocation *invocation, const pt_samples *samples) {
    if (invocation->line->json)
        return pt_document_write(json_pack("{s:I}", "samples", (json_int_t)samples->count), stdout, false);
    printf("the predictions for %s are in %s\n",
           samples->set->tokens > 0 ? pt_text_counted(samples->set->tokens, "token").text
                                    : pt_text_counted(samples->count, "sample").text,
           invocation->line->output);
    return PT_OK;
}

static pt_status predict(const invocation *invocation, pt_session *session, pt_memory_log *memory,
                         const pt_listener *listener) {
    pt_world *world = invocation->world;
    const command_line *line = invocation->line;
    PT_TRY(pt_world_agree(
        world,
        world->rank == 0 ? pt_predictions_check_path(line->output, line->input, invocation->config) : PT_OK));
    PT_TRY(pt_session_open_to_infer(session, world, invocation->config, line->input, listener));
    PT_TRY(pt_memory_log_open(memory, session));
    PT_TRY(pt_predict(session, line->output));
    PT_TRY(show_memory_if_asked(invocation, memory));
    return pt_world_agree(world, world->rank == 0 ? report_predictions(invocation, session->job.test.samples)
                                                  : PT_OK);
}

/* A fine-tuned run's config names the weights that it started from, which are rarely the ones meant. */
static pt_status check_weights(const invocation *invocation, const pt_listener *listener) {
    const pt_train_options *train = &invocation->config->train;
    const char *path = invocation->config->path ? invocation->config->path : "",
               *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (invocation->config->output.memory_log && !invocation->line->memory)
        pt_notify(listener, "output.memory_log has no folder to write to here; --memory prints it");
    if (!train->init || invocation->line->weights_override)
        return PT_OK;
    if (train->init_skip.count > 0 || strcmp(name, "config.ini") == 0)
        return PT_REFUSE(
            "train.init is where training starts from; name the weights to use, as in --weights runs/NAME");
    pt_notify(listener, "using the weights of train.init: %s",
              pt_config_text(invocation->config, "train", "init"));
    return PT_OK;
}

pt_status check_weights_are_named(const invocation *invocation) {
    pt_listener listener = console_listener(invocation->console);
    return pt_world_agree(invocation->world,
                          check_weights(invocation, invocation->world->rank == 0 ? &listener : NULL));
}

pt_status command_infer(const invocation *invocation) {
    pt_session session = {0};
    pt_memory_log memory = {0};
    pt_listener listener = console_listener(invocation->console);
    pt_status status = check_weights_are_named(invocation);
    if (status == PT_OK)
        status = (invocation->line->command == COMMAND_EVAL ? evaluate : predict)(invocation, &session,
                                                                                  &memory, &listener);
    abort_if_alone(invocation, status);
    pt_memory_log_close(&memory);
    pt_session_close(&session);
    return status;
}
