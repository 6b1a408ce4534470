#include "launch/cli/launcher/relay.h"

#include "runtime/io/file.h"

#include "launch/cli/launcher/link.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { READING, WRITING };

pt_status relay_open(relay *relay, relay_listener listener) {
    memset(relay, 0, sizeof *relay);
    relay->listener = listener;
    memset(relay->pipes, -1, sizeof relay->pipes);
    for (int i = 0; i < 2; i++)
        if (pipe2(relay->pipes[i], O_CLOEXEC) != 0 ||
            fcntl(relay->pipes[i][READING], F_SETFL, O_NONBLOCK) != 0)
            return PT_FAIL("can't make a pipe for the workers' output: %s", strerror(errno));
    return PT_OK;
}

void relay_attach(const relay *relay) {
    dup2(relay->pipes[0][WRITING], STDOUT_FILENO);
    dup2(relay->pipes[1][WRITING], STDERR_FILENO);
}

void relay_watch(const relay *relay, struct pollfd ends[2]) {
    for (int i = 0; i < 2; i++)
        ends[i] = (struct pollfd){relay->pipes[i][READING], POLLIN};
}

/* The workers or the launcher say these things better. They are Open MPI 4's words, and 5's. */
static bool is_routine(const char *text, size_t length) {
    static const char *const phrases[] = {
        "non-zero exit code",        "exited with non-zero status", "MPI_ABORT was invoked",
        "noticed that process rank", ": Forwarding signal ",        "sent help message",
        "base_help_aggregate",       "Abort is in progress",        "abort is already in progress"};
    for (int i = 0; i < PT_LENGTH(phrases); i++)
        if (memmem(text, length, phrases[i], strlen(phrases[i])))
            return true;
    return false;
}

static void say(relay *relay, const char *text, size_t length) {
    bool is_a_workers = length > strlen("ptrain:") && memcmp(text, "ptrain:", strlen("ptrain:")) == 0;
    if (length == 0 || relay->listener.is_mute || (!is_a_workers && is_routine(text, length)))
        return;
    relay->has_spoken = true;
    pt_write_all(STDERR_FILENO, text, length);
}

static void end_banner(relay *relay) {
    say(relay, relay->banner, relay->banner_length);
    relay->banner_length = 0;
}

static void hear_event(const relay *relay, char *line) {
    long long fields[3];
    for (int i = 0; i < PT_LENGTH(fields); i++)
        fields[i] = strtoll(line, &line, 10);
    relay->listener.hear(relay->listener.context, (int)fields[0], (int)fields[1], fields[2],
                         pt_text_trim(line));
}

/* Nothing else tells which worker a signal has ended. */
static void hear_of_death(const relay *relay, const char *line) {
    static const char phrase[] = "noticed that process rank ";
    const char *found = strstr(line, phrase);
    if (found)
        relay->listener.hear(relay->listener.context, LINK_DIED,
                             (int)strtol(found + strlen(phrase), NULL, 10), 0, "");
}

/* A banner stands between two lines of dashes. */
static void end_line(relay *relay) {
    enum { RULE = 60 };
    size_t length = relay->line_length;
    relay->line[length] = '\0';
    relay->line_length = 0;
    bool is_rule = strspn(relay->line, "-") >= RULE, was_in_banner = relay->banner_length > 0;
    if (strncmp(relay->line, LINK_PREFIX, strlen(LINK_PREFIX)) == 0) {
        hear_event(relay, relay->line + strlen(LINK_PREFIX));
    } else if (strncmp(relay->line, "ptrain:", strlen("ptrain:")) == 0 || (!is_rule && !was_in_banner)) {
        say(relay, relay->line, length);
    } else {
        hear_of_death(relay, relay->line);
        if (relay->banner_length + length > sizeof relay->banner)
            end_banner(relay);
        memcpy(relay->banner + relay->banner_length, relay->line, length);
        relay->banner_length += length;
        if (is_rule && was_in_banner)
            end_banner(relay);
    }
}

void relay_pass_on(relay *relay) {
    char piece[64 << 10];
    for (ssize_t size; (size = read(relay->pipes[1][READING], piece, sizeof piece)) > 0;)
        for (ssize_t i = 0; i < size; i++) {
            relay->line[relay->line_length++] = piece[i];
            if (piece[i] == '\n' || relay->line_length == sizeof relay->line - 1)
                end_line(relay);
        }
    for (ssize_t size; (size = read(relay->pipes[0][READING], piece, sizeof piece)) > 0;)
        if (relay->output_error == 0 && !relay->listener.is_mute)
            relay->output_error = pt_write_all(STDOUT_FILENO, piece, (size_t)size);
}

void relay_close(relay *relay) {
    relay_pass_on(relay);
    end_line(relay);
    end_banner(relay);
    for (int i = 0; i < 2; i++)
        for (int end = READING; end <= WRITING; end++)
            if (relay->pipes[i][end] >= 0)
                close(relay->pipes[i][end]);
}
