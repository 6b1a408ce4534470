#include "runtime/io/formats/parquet.h"

#include "runtime/base/linux.h"
#include "runtime/io/bytes.h"
#include "runtime/io/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELPER "ptrain-parquet"
#define MARK "PAR1"

typedef struct {
    const char *path;
    const pt_parquet_request *request;
    pt_words command;
} conversion;

bool pt_parquet_recognise(const pt_file *file) {
    return pt_bytes_match(file, 0, MARK, 4) && memchr(file->bytes, 0, (size_t)pt_min(file->size, 4 * PT_KIB));
}

/* From the program or the library, in a build's folder or installed. */
static pt_path find_helper(void) {
    static const char *const folders[] = {".", "..", "../bin", "../../bin", "../.."};
    char *own = realpath(pt_linux_own_file(), NULL), *folder = own ? dirname(own) : NULL;
    pt_path path = {HELPER};
    for (int i = PT_LENGTH(folders) - 1; i >= 0 && folder; i--) {
        pt_path candidate = pt_path_in(folder, pt_phrase_of("%s/" HELPER, folders[i]).text);
        path = access(candidate.text, X_OK) == 0 ? candidate : path;
    }
    free(own);
    return path;
}

static pt_status start(const conversion *conversion, int output, int messages, pid_t *helper) {
    char **arguments;
    PT_NEW(arguments, conversion->command.count + 1); /* NOLINT(bugprone-sizeof-expression): pointers */
    memcpy(arguments, conversion->command.items, (size_t)conversion->command.count * sizeof *arguments);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, conversion->path, O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    int error = posix_spawnp(helper, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    free(arguments);
    return error == 0
               ? PT_OK
               : PT_REFUSE("can't start " HELPER ", which belongs beside the program: %s", strerror(error));
}

/* The messages are so few that their pipe holds them all. */
static void hear(FILE *messages, pt_task_progress *progress) {
    char line[PT_MESSAGE_SIZE], *end;
    for (clearerr(messages); fgets(line, sizeof line, messages);) {
        double done = strtod(line, &end);
        if (*end == '\n' && end > line)
            pt_task_progress_tell(progress, fmin(fmax(done, 0), 0.99));
        else
            pt_error_set("%.*s", (int)strcspn(line, "\n"), line);
    }
}

static pt_status follow(const conversion *conversion, pid_t helper, int rows, FILE *messages, FILE *stream) {
    pt_task_progress progress = {conversion->request->listener, "reading Parquet"};
    char piece[64 << 10];
    pt_error_set("its Parquet data can't be read: they have made DuckDB crash");
    for (ssize_t count; !ferror(stream) && (count = TEMP_FAILURE_RETRY(read(rows, piece, sizeof piece))) > 0;
         hear(messages, &progress))
        fwrite(piece, 1, (size_t)count, stream);
    if (ferror(stream))
        kill(helper, SIGKILL);
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(helper, &status, 0));
    hear(messages, &progress);
    pt_task_progress_tell(&progress, 1);
    return status == 0 ? PT_OK : PT_REFUSED;
}

static pt_status write_rows(void *context, FILE *stream) {
    int rows[2] = {-1, -1}, notes[2] = {-1, -1};
    FILE *messages = pipe2(rows, O_CLOEXEC) == 0 && pipe2(notes, O_CLOEXEC | O_NONBLOCK) == 0
                         ? fdopen(notes[0], "r")
                         : NULL;
    pid_t helper;
    pt_status status = messages ? start(context, rows[1], notes[1], &helper)
                                : PT_FAIL("can't make a pipe: %s", strerror(errno));
    close(rows[1]);
    close(notes[1]);
    if (status == PT_OK)
        status = follow(context, helper, rows[0], messages, stream);
    close(rows[0]);
    if (messages)
        fclose(messages);
    return status;
}

static pt_status convert(conversion *conversion, pt_file *file) {
    const pt_parquet_request *request = conversion->request;
    const char *format = request->as_json ? "json" : "csv";
    uint64_t key = pt_spill_key(file->stamp, format, 0);
    PT_TRY(pt_words_append(&conversion->command, find_helper().text));
    PT_TRY(pt_words_append(&conversion->command, format));
    for (int i = 0; i < request->ignored.count; i++) {
        key = pt_spill_key(key, request->ignored.items[i], 0);
        PT_TRY(pt_words_append(&conversion->command, request->ignored.items[i]));
    }
    pt_file_close(file);
    PT_TRY(pt_spill(key, write_rows, conversion, file));
    file->has_known_header = true;
    return PT_OK;
}

pt_status pt_parquet_convert(const char *path, const pt_parquet_request *request, pt_file *file) {
    if (file->stamp == 0)
        return PT_REFUSE("Parquet can't be read from a pipe");
    if (!pt_bytes_match(file, file->size - 4, MARK, 4))
        return PT_REFUSE("the file is cut off: its Parquet data end early; copy or download it again");
    conversion conversion = {path, request};
    pt_status status = convert(&conversion, file);
    pt_words_destroy(&conversion.command);
    return status;
}
