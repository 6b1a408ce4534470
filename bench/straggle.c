/* A run in which one worker has a trouble, for stragglers.py.
 *
 * usage: straggle none|device|pauses|data RANK [section.key=value ...]
 * Worker 0 prints the seconds from the start of training to the end of its last step. */
#include <ptrain.h>

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 128, CLASSES = 128 };

static void check(ptrain_status status) {
    if (status != PTRAIN_OK) {
        fprintf(stderr, "%s\n", ptrain_error());
        exit(1);
    }
}

static double seconds_of(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* On each tick the thread spins for a fifth of the time that it has run since the last. */
static void spin(int signal) {
    static double last;
    double now = seconds_of(CLOCK_THREAD_CPUTIME_ID), end = now + (last > 0 ? 0.2 * (now - last) : 0);
    while ((last = seconds_of(CLOCK_THREAD_CPUTIME_ID)) < end)
        continue;
}

static void slow_down(void) {
    timer_t timer;
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN, ._sigev_un._tid = gettid()};
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = spin, .sa_flags = SA_RESTART}, NULL);
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL);
}

/* A child stops this process for 50 ms of every 500. */
static pid_t begin_pauses(void) {
    pid_t parent = getpid(), child = fork();
    while (child == 0 && usleep(450000) == 0 && getppid() == parent) {
        kill(parent, SIGSTOP);
        usleep(50000);
        kill(parent, SIGCONT);
    }
    if (child == 0)
        _exit(0);
    return child;
}

static ptrain_status read_input(const ptrain_sample_call *call, void *input) {
    for (int i = 0; i < WIDTH; i++)
        ((float *)input)[i] = (float)((call->index * 31 + i) % 17) / 17;
    if (*(const bool *)call->user && call->index % 16 == 0)
        usleep(500);
    return PTRAIN_OK;
}

static ptrain_status read_label(const ptrain_sample_call *call, void *label) {
    *(int64_t *)label = call->index % CLASSES;
    return PTRAIN_OK;
}

static ptrain_status note_time(ptrain_run *run, void *end) {
    *(double *)end = seconds_of(CLOCK_MONOTONIC);
    return PTRAIN_OK;
}

int main(int count, char **arguments) {
    ptrain_context *context;
    ptrain_config *config;
    ptrain_run *run;
    if (count < 3)
        return 2;
    check(ptrain_open(&context));
    const char *trouble = ptrain_worker(context) == strtol(arguments[2], NULL, 10) ? arguments[1] : "none";
    bool has_slow_loader = strcmp(trouble, "data") == 0;
    check(ptrain_config_open(NULL, &config));
    check(ptrain_config_set_source(config, &(ptrain_source){sizeof(ptrain_source), &has_slow_loader,
                                                            .train_count = 1 << 20, .input_rank = 1,
                                                            .input_sizes = (int64_t[]){WIDTH}, read_input,
                                                            read_label}));
    for (int i = 3; i < count; i++)
        check(ptrain_config_set(config, "%s", arguments[i]));
    check(ptrain_run_open(context, config, PTRAIN_OVERWRITE, &run));
    if (strcmp(trouble, "device") == 0)
        slow_down();
    pid_t pauser = strcmp(trouble, "pauses") == 0 ? begin_pauses() : 0;
    double start = seconds_of(CLOCK_MONOTONIC), end = start;
    check(ptrain_run_train(run, note_time, &end));
    if (pauser > 0 && kill(pauser, SIGKILL) == 0)
        waitpid(pauser, NULL, 0);
    if (ptrain_worker(context) == 0)
        printf("%.6f\n", end - start);
    ptrain_run_free(run);
    ptrain_config_free(config);
    ptrain_close(context);
    return 0;
}
