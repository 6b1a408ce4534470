#include "launch/cli/launcher/link.h"

#include "parallel/placement/placement.h"
#include "runtime/base/ticker.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    json_t *start;
    pt_restart restart;
    char gpu[PT_UUID_SIZE];
    pt_ticker *ticker;
    int ticks, ticks_a_beat;
} worker;

static pt_phrase own_host(void) {
    pt_phrase host = {""};
    gethostname(host.text, HOST_NAME_MAX);
    return host;
}

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

pt_phrase link_name_process(long process) {
    return pt_phrase_of("%ld@%.200s", process, own_host().text);
}

pid_t link_launcher(void) {
    const char *name = getenv(LINK_LAUNCHER_VARIABLE);
    pid_t process = (pid_t)number_in(LINK_LAUNCHER_VARIABLE);
    return name && strcmp(name, link_name_process(process).text) == 0 ? process : 0;
}

/* In one write, so that threads' and workers' lines don't mix. */
void link_tell(int event, int64_t value, const char *text) {
    if (event == PT_RUN_PLACED)
        snprintf(worker.gpu, sizeof worker.gpu, "%s", text);
    if (!getenv(LINK_LAUNCHER_VARIABLE))
        return;
    pt_phrase line = pt_phrase_of(LINK_PREFIX "%d %ld %" PRId64 " %.400s", event,
                                  number_in("OMPI_COMM_WORLD_RANK"), value, text);
    for (char *next = line.text; *next; next++)
        if ((unsigned char)*next < ' ')
            *next = '?';
    pt_phrase_append(&line, "\n");
    pt_write_all(STDERR_FILENO, line.text, strlen(line.text));
}

static void beat(void *context) {
    if (worker.ticks++ % worker.ticks_a_beat == 0)
        link_tell(LINK_ALIVE, getpid(), own_host().text);
}

static void read_slot(pt_slot *slot) {
    const char *entry = getenv(LINK_SLOTS_VARIABLE);
    for (long before = number_in("OMPI_COMM_WORLD_LOCAL_RANK"); entry && before > 0; before--)
        entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL;
    if (!entry)
        return;
    char *rest;
    slot->count = link_slot_count();
    slot->number = (int)strtol(entry, &rest, 10);
    slot->local = (int)strtol(rest + (*rest == ':'), &rest, 10);
    rest += *rest == ':';
    snprintf(slot->gpu, sizeof slot->gpu, "%.*s", (int)strcspn(rest, ","), rest);
    memcpy(worker.gpu, slot->gpu, sizeof worker.gpu);
}

pt_status link_open(pt_config *config) {
    const char *start = getenv(LINK_START_VARIABLE);
    worker.start = start ? json_loads(start, 0, NULL) : NULL;
    const char *text = json_string_value(json_object_get(worker.start, "config"));
    return text ? pt_text_set(&config->text, "%s", text) : PT_OK;
}

pt_status link_join(pt_config *config) {
    enum { MOST_TICKS_A_BEAT = 20 };
    worker.ticks_a_beat = (int)fmin(fmax(config->device.timeout / 8 / PT_TICK_SECONDS, 1), MOST_TICKS_A_BEAT);
    beat(NULL);
    if (!worker.start)
        return PT_OK;
    worker.restart = (pt_restart){json_string_value(json_object_get(worker.start, "cause")),
                                  json_number_value(json_object_get(worker.start, "failed")),
                                  json_is_true(json_object_get(worker.start, "begun")),
                                  json_integer_value(json_object_get(worker.start, "saved"))};
    read_slot(&config->device.slot);
    config->layout.yields = number_in("OMPI_COMM_WORLD_SIZE") < link_slot_count();
    return pt_ticker_start(&worker.ticker, beat, NULL);
}

void link_close(void) {
    pt_ticker_stop(&worker.ticker);
    json_decref(worker.start);
    worker.start = NULL;
}

bool link_may_restart(void) {
    return worker.start != NULL;
}

int link_slot_count(void) {
    return (int)json_integer_value(json_object_get(worker.start, "slots"));
}

bool link_is_probe(void) {
    return json_is_true(json_object_get(worker.start, "probe"));
}

static void tell_of_run(pt_run_event event, int64_t step, const char *text) {
    link_tell((int)event, step, text);
}

/* Our own launcher asks by SIGUSR1, and srun's SIGKILL comes half a minute later. */
pt_supervisor link_supervisor(const volatile sig_atomic_t *stop_signal) {
    bool is_under_bare_mpirun = getenv("OMPI_COMM_WORLD_SIZE") && !getenv(LINK_LAUNCHER_VARIABLE);
    return (pt_supervisor){json_number_value(json_object_get(worker.start, "launched")),
                           worker.start ? &worker.restart : NULL, is_under_bare_mpirun ? stop_signal : NULL,
                           worker.start ? tell_of_run : NULL};
}

/* As every error of a device, or of NCCL on it, does. */
static bool names_a_gpu(const char *message) {
    return strstr(message, pt_phrase_of(" %s:", pt_platform_of(PT_DEVICE_AUTO)->name).text) ||
           strstr(message, pt_platform_of(PT_DEVICE_AUTO)->name) == message;
}

int link_tell_of_failure(const pt_world *world, pt_status status) {
    if (!link_may_restart() || status == PT_REFUSED)
        return (int)status;
    if (world->has_stalled)
        link_tell(LINK_STALLED, world->stalled_rank, pt_error_message());
    else
        link_tell(LINK_FAILED, worker.gpu[0] && names_a_gpu(pt_error_message()), pt_error_message());
    return EXIT_WORKER_LOST;
}

void link_check_device(const pt_config *config) {
    if (!worker.gpu[0] || !link_may_restart())
        return;
    pt_fault cause = {0};
    pt_fault_note(&cause, PT_FAILED);
    pt_device_options options = config->device;
    memcpy(options.slot.gpu, worker.gpu, sizeof worker.gpu);
    if (pt_placement_probe(&options) != PT_OK)
        link_tell(LINK_FAILED, true, cause.message);
    pt_fault_raise(&cause);
}
