#include "launch/program/launcher.h"

#include "runtime/text.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_NO_MPIRUN = 127 };

/* The launcher must come from the same Open MPI as the library, so the one found at build time is preferred
 * to the one on PATH. A bundle has its own, beside the program. */
static const char *find_mpirun(const char *program, char beside[PATH_MAX]) {
    snprintf(beside, PATH_MAX, "%.*s/mpirun", (int)(strrchr(program, '/') - program), program);
    return access(beside, X_OK) == 0 ? beside : access(PTRAIN_MPIRUN, X_OK) == 0 ? PTRAIN_MPIRUN : "mpirun";
}

static _Noreturn void become_mpirun(char **command, const sigset_t *mask) {
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* no workers are left behind if the launcher is killed */
    sigprocmask(SIG_SETMASK, mask, NULL);
    /* The workers say what went wrong; mpirun's banners would bury it. Open MPI 4, then 5. */
    setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
    setenv("PRTE_MCA_prte_execute_quiet", "1", 0);
    setenv("OMPI_MCA_plm_rsh_agent", "ssh : rsh : false",
           0); /* 4 won't start without one, even on one host */
    execvp(command[0], command);
    fprintf(stderr, "ptrain: error: can't start %s: %s; install Open MPI (Debian: openmpi-bin)\n", command[0],
            strerror(errno));
    _exit(EXIT_NO_MPIRUN);
}

/* Returns the exit status. The watched signals are blocked. */
static int supervise(pid_t child, const sigset_t *watched) {
    int stop_signal = 0, status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t details;
        if (sigwaitinfo(watched, &details) <= 0 || details.si_signo == SIGCHLD)
            continue;
        stop_signal = details.si_signo;
        if (details.si_code != SI_KERNEL) /* a terminal's Ctrl-C has reached mpirun already */
            kill(child, stop_signal);
    }
    int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (stop_signal != 0)
        return 128 + stop_signal;
    if (code > 128 && code < 128 + NSIG)
        fprintf(stderr, "ptrain: error: a worker was ended by signal %d (%s)%s\n", code - 128,
                strsignal(code - 128),
                code - 128 == SIGKILL ? "; the system does that when memory runs out" : "");
    return code == EXIT_NO_MPIRUN ? PT_FAILED : code;
}

pt_status launcher_run(int workers, int count, char **arguments, int *exit_status) {
    char program[PATH_MAX], beside[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return PT_FAIL("can't find this program's own file to start workers from: %s", strerror(errno));
    pt_phrase ranks = pt_phrase_of("%d", workers);
    const char *start[] = {find_mpirun(program, beside),
                           "--allow-run-as-root",
                           "--oversubscribe",
                           "--bind-to",
                           "none",
                           "--stdin",
                           "none",
                           "-np",
                           ranks.text,
                           program};
    size_t start_count = sizeof start / sizeof(char *);
    char **command;
    PT_NEW(command, start_count + (size_t)count);
    memcpy(command, start, sizeof start);
    memcpy(command + start_count, arguments + 1, (size_t)(count - 1) * sizeof(char *));

    sigset_t watched, before;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGINT);
    sigaddset(&watched, SIGTERM);
    signal(SIGCHLD, SIG_DFL); /* were it ignored, there would be no exit status to collect */
    sigprocmask(SIG_BLOCK, &watched, &before);
    pid_t child = fork();
    if (child == 0)
        become_mpirun(command, &before);
    free(command);
    if (child < 0)
        return PT_FAIL("can't start mpirun: %s", strerror(errno));
    *exit_status = supervise(child, &watched);
    return PT_OK;
}
