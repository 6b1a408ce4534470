#include "launch/cli/launcher.h"

#include "launch/cli/relay.h"
#include "launch/cli/signals.h"
#include "launch/run/run_folder.h"
#include "runtime/base/clock.h"
#include "runtime/base/linux.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define RESTARTS_VARIABLE "PTRAIN_LAUNCHER_RESTARTS"
#define LAUNCHER_VARIABLE "PTRAIN_LAUNCHER" /* PID@HOST */

enum { EXIT_NO_MPIRUN = 127 };
enum { USUAL_START_SECONDS = 45, LEAST_START_SECONDS = 10, SECONDS_TO_END = 3 };

static pt_phrase name_process(long process) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    return pt_phrase_of("%ld@%s", process, host);
}

pid_t launcher_process(void) {
    const char *name = getenv(LAUNCHER_VARIABLE);
    pid_t process = name ? (pid_t)strtol(name, NULL, 10) : 0;
    return name && strcmp(name, name_process(process).text) == 0 ? process : 0;
}

void launcher_tell_of_start(void) {
    if (getenv(LAUNCHER_VARIABLE))
        fputs(RELAY_START_LINE, stderr);
}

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

/* A shell that srun started has those of its own task, and mpirun would take itself for that. */
static void forget_process_manager(void) {
    for (char **entry = environ; *entry;)
        if (strncmp(*entry, "PMI_", strlen("PMI_")) == 0 ||
            (strncmp(*entry, "PMIX_", strlen("PMIX_")) == 0 && !strstr(*entry, "_MCA_") &&
             !strstr(*entry, "DIR=") && !strstr(*entry, "PREFIX="))) {
            unsetenv(pt_phrase_of("%.*s", (int)strcspn(*entry, "="), *entry).text);
            entry = environ;
        } else {
            entry++;
        }
}

static _Noreturn void become_mpirun(char **command, const sigset_t *mask, const relay *relay) {
    relay_attach(relay);
    if (getenv("PMIX_RANK") || getenv("PMI_RANK"))
        forget_process_manager();
    pt_linux_end_with_parent(); /* no workers are left behind if the launcher is killed */
    setpgid(0, 0); /* a terminal's Ctrl-C would have mpirun kill the workers before they have saved */
    signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, mask, NULL);
    setenv("OMPI_MCA_plm_rsh_agent", "ssh : rsh : false", 0); /* 4 needs one, even on one host */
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
    int signals; /* a descriptor for the watched ones */
    relay relay;
    double start_seconds; /* that the workers have to meet */
    bool is_overdue;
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

/* Returns a signal; 0 after a second without any event; or SIGCHLD, which asks for nothing. */
static int await_event(launcher *launcher) {
    struct pollfd ends[3] = {[2] = {launcher->signals, POLLIN}};
    relay_watch(&launcher->relay, ends);
    if (poll(ends, PT_LENGTH(ends), 1000) == 0)
        return 0;
    relay_pass_on(&launcher->relay);
    int signal = ends[2].revents ? pt_linux_next_signal(launcher->signals) : 0;
    return signal > 0 ? signal : SIGCHLD;
}

/* It counts quiet seconds, not the clock's time, so that a job that was suspended isn't late. */
static void enforce_start(launcher *launcher, pid_t child, int seconds) {
    if (seconds < launcher->start_seconds || (launcher->relay.has_started && !launcher->is_overdue))
        return;
    launcher->is_overdue = true;
    kill(child, seconds < launcher->start_seconds + SECONDS_TO_END ? SIGTERM : SIGKILL);
}

/* Returns mpirun's exit status. SIGUSR1 is repeated, as workers that are still starting miss it. */
static int supervise(launcher *launcher, pid_t child) {
    int status = 0;
    double last_sent = 0;
    for (int sent = 0, seconds = 0; waitpid(child, &status, WNOHANG) == 0;) {
        int number = await_event(launcher);
        if (launcher->relay.output_error != 0 && launcher->line->command == COMMAND_GENERATE && sent == 0)
            kill(child, sent = SIGTERM); /* nobody reads on */
        if (number == 0)
            enforce_start(launcher, child, ++seconds);
        bool is_request = number != 0 && number != SIGCHLD;
        if (number == SIGTSTP) {
            kill(child, SIGTSTP);
            raise(SIGSTOP);
            kill(child, SIGCONT);
        } else if (sent != SIGTERM && (is_request || (sent == SIGUSR1 && pt_clock_wall() - last_sent >= 1))) {
            sent = is_request ? answer_signal(launcher, number) : sent;
            last_sent = pt_clock_wall();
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

static pt_status start_and_supervise(launcher *launcher, int *code) {
    char **command;
    PT_NEW(command, launcher->command.count + 1);
    memcpy(command, launcher->command.items, (size_t)launcher->command.count * sizeof(char *));
    pid_t child = fork();
    if (child == 0)
        become_mpirun(command, &launcher->unwatched, &launcher->relay);
    free(command);
    if (child < 0)
        return PT_FAIL("can't start mpirun: %s", strerror(errno));
    *code = supervise(launcher, child);
    if (*code != 0)
        await_orphans();
    return PT_OK;
}

static pt_status run_once(launcher *launcher, int *code) {
    relay *relay = &launcher->relay;
    pt_status status = relay_open(relay);
    if (status == PT_OK)
        status = start_and_supervise(launcher, code);
    relay_close(relay);
    PT_TRY(status);
    if (launcher->is_overdue)
        return PT_FAIL("mpirun hasn't started the workers in %g s; try 'mpirun -np 2 hostname', and check "
                       "that /dev/shm and TMPDIR have room. "
                       "If it really takes that long, set a longer device.timeout",
                       launcher->start_seconds);
    if (relay->output_error != 0 && !launcher->stop_signal && (*code == 0 || launcher->has_insisted))
        return PT_FAIL("can't write to standard output: %s", strerror(relay->output_error));
    if (!relay->has_started && !relay->has_spoken && *code != 0 && *code <= 128 && !launcher->stop_signal)
        return PT_FAIL("mpirun ended with status %d before the workers had started", *code);
    return PT_OK;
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
        status = pt_words_append(&launcher->command, path);
    free(path);
    return status;
}

/* mpirun would take a value such as ":" or "--mca" for its own, wherever it stands. */
static pt_status add_arguments(launcher *launcher, char **arguments) {
    while (*++arguments) {
        const usage *option = option_usages;
        while (option->name && strcmp(option->name, *arguments) != 0)
            option++;
        PT_TRY(pt_words_append(&launcher->command, strcmp(*arguments, ":") == 0 ? "./:" : *arguments));
        char **added = &launcher->command.items[launcher->command.count - 1];
        if (option->name && *option->arguments && option->name[1] == '-')
            PT_TRY(pt_text_set(added, "%s=%s", option->name, *++arguments));
    }
    return PT_OK;
}

/* Open MPI's shared memory is files of over 4 MiB, and it hangs or dies silently where they can't be. */
static pt_status check_file_size_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= 4 * PT_MIB + 4 * PT_KIB)
        return PT_OK;
    return PT_REFUSE(
        "Open MPI needs files of over 4 MiB, but this process may write only %s to one; raise ulimit -f",
        pt_text_bytes((int64_t)limit.rlim_cur).text);
}

static pt_status write_command(launcher *launcher, int workers, const pt_config *config, char **arguments) {
    char program[PATH_MAX];
    if (!realpath(pt_linux_process_link(getpid(), "exe").text, program))
        return PT_FAIL("can't find this program's own file to start workers from: %s", strerror(errno));
    PT_TRY(pt_words_append(&launcher->command, find_mpirun(&(pt_path){0})));
    PT_TRY(pt_words_split(
        &launcher->command,
        pt_phrase_of("--allow-run-as-root --oversubscribe --bind-to none --stdin none -x " LAUNCHER_VARIABLE
                     " -np %d",
                     workers)
            .text,
        " "));
    PT_TRY(pt_words_append(&launcher->command, program));
    PT_TRY(add_arguments(launcher, arguments));
    setenv(LAUNCHER_VARIABLE, name_process(getpid()).text, 1);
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
    return pt_words_append(&launcher->command, "--resume");
}

static bool is_death(int code) {
    return code > 128 && code < 128 + NSIG;
}

static bool is_orderly_stop(int code) {
    return code == 128 + SIGUSR1 || code == 128 + SIGTERM || code == 128 + SIGINT || code == 128 + SIGHUP;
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
        fprintf(stderr, "ptrain: restart %d of %d\n", restarts + 1, (int)launcher->line->restarts);
        if (identify_config_copy(launcher) !=
            old_copy) /* else whatever is in the folder is not yet this run's */
            PT_TRY(switch_to_resuming(launcher));
    }
}

pt_status launcher_run(int workers, const command_line *line, const pt_config *config, char **arguments,
                       int *exit_status) {
    static const int watched[] = {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGTSTP};
    launcher launcher = {line, .start_seconds = pt_config_text(config, "device", "timeout")
                                                    ? fmax(config->device.timeout, LEAST_START_SECONDS)
                                                    : USUAL_START_SECONDS};
    PT_TRY(check_file_size_limit());
    sigemptyset(&launcher.watched);
    for (int i = 0; i < PT_LENGTH(watched); i++)
        sigaddset(&launcher.watched, watched[i]);
    if (signals_heed_hangups())
        sigaddset(&launcher.watched, SIGHUP);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* were it ignored, there would be no exit status to collect */
    pt_linux_adopt_orphans(); /* workers that outlive mpirun become our children */
    sigprocmask(SIG_BLOCK, &launcher.watched, &launcher.unwatched);
    if (signals_stop)
        raise(signals_stop);
    launcher.signals = pt_linux_watch_signals(&launcher.watched);
    if (launcher.signals < 0)
        return PT_FAIL("can't watch for signals: %s", strerror(errno));
    pt_status status = write_command(&launcher, workers, config, arguments);
    if (status == PT_OK)
        status = launch(&launcher, exit_status);
    close(launcher.signals);
    pt_words_destroy(&launcher.command);
    return status;
}
