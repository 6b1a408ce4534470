#include "launch/run/saving/rescue.h"

#include "launch/report/run_paths.h"
#include "runtime/base/linux.h"
#include "runtime/base/thread.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_NANOSECONDS = 10000000, NANOSECONDS = 1000000000 };

/* Worker 0's child keeps the folder's lock, so that a resume can't begin before it has ended. */
static _Noreturn void write_as_child(const pt_rescue *rescue) {
    const pt_save_context *context = rescue->context;
    bool is_first = context->session->world->rank == 0;
    setsid(); /* mpirun kills a worker's whole process group */
    pt_save save;
    pt_save_open(&save, context, PT_RESCUED, &rescue->outcome);
    save.source = rescue->source;
    pt_status status =
        is_first ? pt_save_create_files(
                       &save, pt_linux_process_link(getpid(), pt_phrase_of("fd/%d", rescue->best).text).text)
                 : PT_OK;
    if (status == PT_OK)
        status = pt_save_write(&save);
    if (status != PT_OK && is_first)
        pt_checkpoint_discard(save.partial.text);
    _exit((int)status);
}

/* The workers go on as long as they live, and one that was ahead has forked at a later step, so each step
 * that is reached after the signal gets a child. SIGUSR1 is followed by no kill. */
static void fork_if_signalled(pt_rescue *rescue) {
    int number = *rescue->signal;
    if (number == 0 || number == SIGUSR1 || !rescue->is_offered ||
        rescue->outcome.steps == rescue->forked_at || rescue->child_count == PT_MOST_RESCUES)
        return;
    rescue->forked_at = rescue->outcome.steps;
    pid_t child = fork();
    if (child == 0)
        write_as_child(rescue);
    if (child > 0)
        rescue->children[rescue->child_count++] = child;
}

/* The thread that trains may be within one kernel for longer than the worker has left. */
static void *watch(void *context) {
    pt_rescue *rescue = context;
    pthread_mutex_lock(&rescue->lock);
    while (!rescue->is_closing) {
        fork_if_signalled(rescue);
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + POLL_NANOSECONDS) / NANOSECONDS;
        until.tv_nsec = (until.tv_nsec + POLL_NANOSECONDS) % NANOSECONDS;
        pthread_cond_timedwait(&rescue->wake, &rescue->lock, &until);
    }
    pthread_mutex_unlock(&rescue->lock);
    return NULL;
}

pt_status pt_rescue_open(pt_rescue *rescue, const pt_save_context *context,
                         const volatile sig_atomic_t *signal) {
    *rescue = (pt_rescue){context, signal, .lock = PTHREAD_MUTEX_INITIALIZER,
                          .wake = PTHREAD_COND_INITIALIZER, .best = -1};
    int error = pt_thread_start(&rescue->thread, watch, rescue);
    if (error != 0)
        rescue->context = NULL;
    return error == 0 ? PT_OK : PT_FAIL("can't start a thread to save at a signal: %s", strerror(error));
}

void pt_rescue_offer(pt_rescue *rescue, pt_snapshot_source source, const pt_outcome *outcome) {
    if (!rescue->context || !pt_session_try_metadata(rescue->context->session))
        return;
    pthread_mutex_lock(&rescue->lock);
    if (rescue->context->session->world->rank == 0 && outcome->best.step != rescue->outcome.best.step) {
        if (rescue->best >= 0)
            close(rescue->best);
        rescue->best = open(pt_path_in(rescue->context->run, PT_BEST_NAME).text, O_RDONLY | O_CLOEXEC);
    }
    rescue->source = source;
    rescue->outcome = *outcome;
    rescue->is_offered = true;
    fork_if_signalled(rescue);
    pthread_mutex_unlock(&rescue->lock);
}

void pt_rescue_withdraw(pt_rescue *rescue) {
    if (!rescue->context)
        return;
    pthread_mutex_lock(&rescue->lock);
    fork_if_signalled(rescue);
    rescue->is_offered = false;
    pthread_mutex_unlock(&rescue->lock);
}

void pt_rescue_close(pt_rescue *rescue, bool is_saved) {
    if (!rescue->context)
        return;
    pthread_mutex_lock(&rescue->lock);
    rescue->is_closing = true;
    pthread_cond_signal(&rescue->wake);
    pthread_mutex_unlock(&rescue->lock);
    pthread_join(rescue->thread, NULL);
    for (int i = 0; i < rescue->child_count && is_saved; i++) {
        kill(rescue->children[i], SIGKILL);
        waitpid(rescue->children[i], NULL, 0);
    }
    if (rescue->best >= 0)
        close(rescue->best);
    *rescue = (pt_rescue){0};
}
