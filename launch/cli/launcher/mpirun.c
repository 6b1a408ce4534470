#include "launch/cli/launcher/mpirun.h"

#include "launch/cli/command_line.h"
#include "launch/cli/launcher/link.h"
#include "runtime/base/linux.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The launcher must come from the same Open MPI as the library: the one in its prefix, or else the one found
 * at build time, before the one on PATH. One that has moved, as a bundle's has, is named by its own variable.
 */
static const char *find_mpirun(pt_path *moved) {
    const char *folder = getenv("OPAL_BINDIR");
    if (folder) {
        *moved = pt_path_in(folder, "mpirun");
        return moved->text;
    }
    pt_phrase libraries = pt_world_library_folder();
    *moved = pt_path_in(libraries.text, "../bin/mpirun");
    if (access(moved->text, X_OK) == 0)
        return moved->text;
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

/* mpirun would take a value such as ":" or "--mca" for its own, wherever it stands. */
pt_status mpirun_describe_worker(mpirun_setup *setup, char **arguments) {
    char program[PATH_MAX];
    if (!realpath(pt_linux_process_link(getpid(), "exe").text, program))
        return PT_FAIL("can't find this program's own file to start workers from: %s", strerror(errno));
    PT_TRY(pt_words_append(&setup->worker, program));
    while (*++arguments) {
        const usage *option = option_usages;
        while (option->name && strcmp(option->name, *arguments) != 0)
            option++;
        PT_TRY(pt_words_append(&setup->worker, strcmp(*arguments, ":") == 0 ? "./:" : *arguments));
        if (option->name && *option->arguments && option->name[1] == '-')
            PT_TRY(pt_text_set(&setup->worker.items[setup->worker.count - 1], "%s=%s", option->name,
                               *++arguments));
    }
    return PT_OK;
}

static pt_status pass_variable(pt_words *command, const char *name, const char *value) {
    PT_TRY(pt_words_append(command, "-x"));
    PT_TRY(pt_words_append(command, ""));
    return pt_text_set(&command->items[command->count - 1], "%s=%s", name, value);
}

/* Each host has an application context of its own, which fixes its ranks. */
static pt_status add_host(pt_words *command, const mpirun_setup *setup, int host, int workers,
                          const char *slots, const char *start) {
    const pt_words *hosts = &setup->roster.hosts;
    if (hosts->count > 0) {
        PT_TRY(pt_words_append(command, "--host"));
        PT_TRY(pt_words_append(command, pt_phrase_of("%.300s:%d", hosts->items[host], workers).text));
    }
    PT_TRY(pt_words_split(command, pt_phrase_of("-np %d", workers).text, " "));
    PT_TRY(pass_variable(command, LINK_LAUNCHER_VARIABLE, link_name_process(getpid()).text));
    if (start)
        PT_TRY(pass_variable(command, LINK_START_VARIABLE, start));
    if (setup->is_elastic)
        PT_TRY(pass_variable(command, LINK_SLOTS_VARIABLE, slots));
    for (int i = 0; i < setup->worker.count; i++)
        PT_TRY(pt_words_append(command, setup->worker.items[i]));
    return pt_words_append(command, ":");
}

/* It ends in a ":", where the NULL is to go. `slots` is a heap string to work in. */
static pt_status write_command(pt_words *command, const mpirun_setup *setup, slot_filter *takes, int argument,
                               const char *start, char **slots) {
    const roster *roster = &setup->roster;
    PT_TRY(pt_words_append(command, find_mpirun(&(pt_path){0})));
    PT_TRY(pt_words_split(command, "--allow-run-as-root --oversubscribe --bind-to none --stdin none", " "));
    for (int i = 0, workers = 0; i < roster->count; i++) {
        const slot *next = &roster->slots[i];
        if (takes(next, argument)) {
            PT_TRY(pt_text_set(slots, "%s%s%d:%d:%s", workers > 0 ? *slots : "", workers > 0 ? "," : "",
                               next->place.number, next->place.local, next->place.gpu));
            workers++;
        }
        if (workers > 0 && (i + 1 == roster->count || next[1].host != next->host)) {
            PT_TRY(add_host(command, setup, next->host, workers, *slots, start));
            workers = 0;
        }
    }
    return PT_OK;
}

static pt_status spawn(mpirun *job, pt_words *command, const sigset_t *mask, bool may_restart) {
    job->process = fork();
    if (job->process == 0) {
        command->items[command->count - 1] = NULL;
        if (may_restart) /* it would wait seconds before it kills those left */
            setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 0);
        become_mpirun(command->items, mask, &job->relay);
    }
    return job->process > 0 ? PT_OK : PT_FAIL("can't start mpirun: %s", strerror(errno));
}

static char *describe_start(const mpirun_setup *setup, json_t *start) {
    json_object_set_new(start, "config", json_string(setup->config));
    return json_dumps(start, JSON_COMPACT | JSON_ENSURE_ASCII);
}

pt_status mpirun_start(mpirun *job, const mpirun_setup *setup, slot_filter *takes, int argument,
                       json_t *start, relay_listener listener) {
    pt_words command = {0};
    char *slots = NULL, *text = start ? describe_start(setup, start) : NULL;
    job->process = job->status = 0;
    pt_status status = relay_open(&job->relay, listener);
    if (status == PT_OK)
        status = write_command(&command, setup, takes, argument, text, &slots);
    if (status == PT_OK)
        status = spawn(job, &command, &setup->mask, start);
    pt_words_destroy(&command);
    free(slots);
    free(text);
    if (status != PT_OK)
        mpirun_close(job);
    return status;
}

bool mpirun_has_ended(mpirun *job) {
    int status = 0;
    if (job->process > 0 && waitpid(job->process, &status, WNOHANG) != 0) {
        job->process = 0;
        job->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    return job->process <= 0;
}

void mpirun_signal(const mpirun *job, int number) {
    if (job->process > 0)
        kill(job->process, number);
}

void mpirun_close(mpirun *job) {
    if (job->process > 0) {
        kill(job->process, SIGKILL);
        waitpid(job->process, NULL, 0);
    }
    job->process = 0;
    relay_close(&job->relay);
}
