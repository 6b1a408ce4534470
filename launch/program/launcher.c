#include "launch/program/launcher.h"

#include "launch/program/signals.h"
#include "launch/run_folder.h"
#include "runtime/clock.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define RESTARTS_VARIABLE "PTRAIN_LAUNCHER_RESTARTS"

enum { EXIT_NO_MPIRUN = 127 };

bool launcher_may_restart(void) {
    return getenv(RESTARTS_VARIABLE) != NULL;
}

/* The launcher must come from the same Open MPI as the library, so the one found at build time is preferred
 * to the one on PATH. An Open MPI that has moved since, as a bundle's has, is named by its own variable. */
static const char *find_mpirun(pt_path *moved) {
    const char *folder = getenv("OPAL_BINDIR");
    if (folder) {
        *moved = pt_path_in(folder, "mpirun");
        return moved->text;
    }
    return access(PTRAIN_MPIRUN, X_OK) == 0 ? PTRAIN_MPIRUN : "mpirun";
}

static _Noreturn void become_mpirun(char **command, const sigset_t *mask) {
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* no workers are left behind if the launcher is killed */
    setpgid(0, 0); /* a terminal's Ctrl-C would have mpirun kill the workers before they have saved */
    signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, mask, NULL);
    /* The workers say what went wrong; mpirun's banners would bury it. Open MPI 4, then 5. */
    setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
    setenv("PRTE_MCA_prte_execute_quiet", "1", 0);
    setenv("OMPI_MCA_plm_rsh_agent", "ssh : rsh : false",
           0); /* 4 won't start without one, even on one host */
    /* A service may have no environment at all, and 4 needs a PATH, and 5 a HOME. */
    const struct passwd *user = getpwuid(getuid());
    setenv("PATH", "/usr/bin:/bin", 0);
    setenv("HOME", user ? user->pw_dir : "/", 0);
    execvp(command[0], command);
    fprintf(stderr, "ptrain: error: can't start %s: %s; install Open MPI (Debian: openmpi-bin)\n", command[0],
            strerror(errno));
    _exit(EXIT_NO_MPIRUN);
}

typedef struct {
    const command_line *line;
    pt_words command;
    sigset_t watched, unwatched;
    int stop_signal;
    bool has_insisted;   /* on stopping, without waiting for a checkpoint */
    pt_path config_copy; /* that the run writes as it takes over its folder */
} launcher;

/* mpirun passes SIGUSR1 on, and kills nobody for it. Returns what to send it from now on. */
static int answer_signal(launcher *launcher, int number) {
    bool is_again = launcher->stop_signal != 0;
    if (!is_again)
        launcher->stop_signal = number;
    if (launcher->line->command != COMMAND_TRAIN || (is_again && number == SIGINT))
        return SIGTERM;
    if (number == SIGINT)
        fputs("\nptrain: saving at the next step; press Ctrl-C again to stop without that\n", stderr);
    return SIGUSR1;
}

/* Returns mpirun's exit status. SIGUSR1 is sent again and again, as workers that are still starting miss it.
 */
static int supervise(launcher *launcher, pid_t child) {
    int status = 0;
    for (int sent = 0; waitpid(child, &status, WNOHANG) == 0;) {
        int number = sigtimedwait(&launcher->watched, NULL, &(struct timespec){.tv_sec = 1});
        if (number == SIGTSTP) {
            kill(child, SIGTSTP);
            raise(SIGSTOP);
            kill(child, SIGCONT);
        } else if (sent != SIGTERM && (number > 0 ? number != SIGCHLD : sent == SIGUSR1)) {
            sent = number > 0 ? answer_signal(launcher, number) : sent;
            kill(child, sent);
        }
        if (sent == SIGTERM)
            launcher->has_insisted = true;
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* mpirun kills the workers of a failed run, but exits before they have let go of their memory and the
 * folder's lock. The wait has an end, since a child may be no worker, such as a shell's `tee`. */
static void await_orphans(void) {
    const double longest_seconds = 5;
    for (double start = pt_clock_wall(); pt_clock_wall() - start < longest_seconds;) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);
        if (ended < 0)
            return;
        if (ended == 0)
            nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
}

static pt_status run_once(launcher *launcher, int *code) {
    char **command;
    PT_NEW(command, launcher->command.count + 1);
    memcpy(command, launcher->command.items, (size_t)launcher->command.count * sizeof(char *));
    pid_t child = fork();
    if (child == 0)
        become_mpirun(command, &launcher->unwatched);
    free(command);
    if (child < 0)
        return PT_FAIL("can't start mpirun: %s", strerror(errno));
    *code = supervise(launcher, child);
    if (*code != 0)
        await_orphans();
    return PT_OK;
}

static pt_status add_word(launcher *launcher, const char *word) {
    return pt_words_add(&launcher->command, word, strlen(word));
}

/* A restart must find the folder, so the launcher chooses it. */
static pt_status settle_folder(launcher *launcher, const pt_config *config) {
    char *path = NULL;
    pt_status status = config->output.dir ? pt_path_resolve(NULL, config->output.dir, &path)
                                          : pt_run_folder_create_new(config->path, "", &path);
    if (status == PT_OK)
        launcher->config_copy = pt_path_in(path, "config.ini");
    if (status == PT_OK && !config->output.dir)
        status = pt_text_set(&path, "output.dir=%s", path);
    if (status == PT_OK && !config->output.dir)
        status = add_word(launcher, path);
    free(path);
    return status;
}

static pt_status write_command(launcher *launcher, int workers, const pt_config *config, char **arguments) {
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return PT_FAIL("can't find this program's own file to start workers from: %s", strerror(errno));
    PT_TRY(add_word(launcher, find_mpirun(&(pt_path){0})));
    PT_TRY(pt_words_split(
        &launcher->command,
        pt_phrase_of("--allow-run-as-root --oversubscribe --bind-to none --stdin none -np %d", workers).text,
        " "));
    PT_TRY(add_word(launcher, program));
    while (*++arguments)
        PT_TRY(add_word(launcher, *arguments));
    if (launcher->line->restarts == 0)
        return PT_OK;
    setenv(RESTARTS_VARIABLE, "1", 1);
    return launcher->line->resume && !config->output.dir ? PT_OK : settle_folder(launcher, config);
}

static ino_t identify_config_copy(const launcher *launcher) {
    struct stat facts;
    return stat(launcher->config_copy.text, &facts) == 0 ? facts.st_ino ^ (ino_t)facts.st_mtim.tv_nsec : 0;
}

static pt_status switch_to_resuming(launcher *launcher) {
    for (int i = 0; i < launcher->command.count; i++)
        if (strcmp(launcher->command.items[i], "--overwrite") == 0)
            PT_TRY(pt_text_set(&launcher->command.items[i], "--resume"));
    return add_word(launcher, "--resume");
}

static bool is_death(int code) {
    return code > 128 && code < 128 + NSIG;
}

static bool is_orderly_stop(int code) {
    return code == 128 + SIGUSR1 || code == 128 + SIGTERM || code == 128 + SIGINT;
}

static pt_status launch(launcher *launcher, int *exit_status) {
    ino_t old_copy = identify_config_copy(launcher);
    for (int restarts = 0, code;; restarts++) {
        PT_TRY(run_once(launcher, &code));
        bool has_died = is_death(code) && !is_orderly_stop(code) && !launcher->has_insisted;
        if (has_died)
            fprintf(stderr, "ptrain: error: a worker was ended by signal %d (%s)%s\n", code - 128,
                    strsignal(code - 128),
                    code - 128 == SIGKILL ? "; the system does that when memory runs out" : "");
        if (is_orderly_stop(code)) /* workers that were still starting haven't said so */
            fprintf(stderr, "ptrain: the workers have stopped for a signal\n");
        *exit_status = launcher->stop_signal && (is_orderly_stop(code) || launcher->has_insisted)
                           ? 128 + launcher->stop_signal
                       : code == EXIT_NO_MPIRUN || code == EXIT_WORKER_LOST ? PT_FAILED
                                                                            : code;
        if (launcher->stop_signal || restarts == launcher->line->restarts ||
            !(has_died || code == EXIT_WORKER_LOST))
            return PT_OK;
        fprintf(stderr, "ptrain: restart %d of %d\n", restarts + 1, launcher->line->restarts);
        if (identify_config_copy(launcher) !=
            old_copy) /* else whatever is in the folder is not yet this run's */
            PT_TRY(switch_to_resuming(launcher));
    }
}

pt_status launcher_run(int workers, const command_line *line, const pt_config *config, char **arguments,
                       int *exit_status) {
    static const int watched[] = {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGTSTP};
    launcher launcher = {line};
    sigemptyset(&launcher.watched);
    for (int i = 0; i < PT_LENGTH(watched); i++)
        sigaddset(&launcher.watched, watched[i]);
    signal(SIGCHLD, SIG_DFL);         /* were it ignored, there would be no exit status to collect */
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* workers that outlive mpirun become our children */
    sigprocmask(SIG_BLOCK, &launcher.watched, &launcher.unwatched);
    if (signals_stop)
        raise(signals_stop);
    pt_status status = write_command(&launcher, workers, config, arguments);
    if (status == PT_OK)
        status = launch(&launcher, exit_status);
    pt_words_destroy(&launcher.command);
    return status;
}
