#include "launch/cli/console.h"

#include "launch/cli/launcher/link.h"
#include "runtime/base/clock.h"
#include "runtime/base/linux.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"
enum { LOG_SECONDS = 10 }; /* between lines of progress */

static bool parent_is_mpirun(void) {
    char path[PATH_MAX];
    if (!pt_world_is_launched() || !realpath(pt_linux_process_link(getppid(), "exe").text, path))
        return false;
    const char *name = strrchr(path, '/') + 1;
    return strcmp(name, "orterun") == 0 || strcmp(name, "prterun") == 0 || strcmp(name, "prte") == 0 ||
           strncmp(name, "mpirun", strlen("mpirun")) == 0;
}

/* Under mpirun standard error is a pipe, and what the user watches is mpirun's own, or that of ptrain's
 * launcher. If that is a terminal, this writes to it directly. */
static FILE *open_mpirun_terminal(void) {
    pt_phrase path = pt_linux_process_link(link_launcher() > 0 ? link_launcher() : getppid(), "fd/2");
    struct stat own, theirs;
    if (!parent_is_mpirun() || fstat(STDERR_FILENO, &own) != 0 || !S_ISFIFO(own.st_mode) ||
        stat(path.text, &theirs) != 0 || !S_ISCHR(theirs.st_mode))
        return NULL;
    int descriptor = open(path.text, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    FILE *terminal = descriptor >= 0 && isatty(descriptor) ? fdopen(descriptor, "w") : NULL;
    if (!terminal && descriptor >= 0)
        close(descriptor);
    return terminal;
}

void console_open(console *console) {
    FILE *terminal = open_mpirun_terminal();
    const char *kind = getenv("TERM");
    console->stream = terminal ? terminal : stderr;
    console->is_terminal = isatty(fileno(console->stream)) && (!kind || strcmp(kind, "dumb") != 0);
}

void console_erase_bar(console *console) {
    if (console->shows_bar)
        fputs(ERASE_LINE, console->stream);
    console->shows_bar = false;
    fflush(console->stream);
}

void console_close(console *console) {
    console_erase_bar(console);
    if (console->stream != stderr)
        fclose(console->stream);
}

void console_say(console *console, const char *format, ...) {
    char line[2 * PT_MESSAGE_SIZE]; /* written in one piece, so that workers' lines don't mix */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *next = line; *next; next++) /* a name from a user's file mustn't steer the terminal */
        if ((unsigned char)*next < ' ')
            *next = '?';
    fprintf(console->stream, "%s%s\n", console->shows_bar ? ERASE_LINE : "", line);
    console->shows_bar = false;
    fflush(console->stream);
}

static void hear(void *context, const char *line) {
    console_say(context, "ptrain: %s", line);
}

void console_begin_training(console *console, const pt_session *session, int64_t first_step) {
    console->first_step = first_step;
    console->total_steps = session->job.total_steps;
    console->total_epochs = pt_sampler_batch(&session->job.train, session->job.total_steps - 1).epoch + 1;
    console->start = console->last_shown = pt_clock_wall();
}

pt_phrase console_describe_duration(double seconds) {
    long whole = lround(fmin(seconds, 1e9));
    return whole < 3600 ? pt_phrase_of("%ld:%02ld", whole / 60, whole % 60)
                        : pt_phrase_of("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
}

static pt_phrase place_text(const console *console, int64_t step, int64_t epoch) {
    return pt_phrase_of("epoch %s/%s  step %s/%s", pt_text_number(epoch).text,
                        pt_text_number(console->total_epochs).text, pt_text_number(step).text,
                        pt_text_number(console->total_steps).text);
}

static void draw_bar(console *console, double done, const char *place, const char *figures) {
    enum { WIDEST_BAR = 30, NARROWEST_BAR = 10, TRIMMINGS = 12 };
    struct winsize window = {0};
    int columns =
        ioctl(fileno(console->stream), TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
    int room = columns - TRIMMINGS - (int)strlen(figures);
    bool has_place = room - (int)strlen(place) >= NARROWEST_BAR;
    int width = (int)pt_min(pt_max(room - (has_place ? (int)strlen(place) : 0), NARROWEST_BAR), WIDEST_BAR);
    pt_phrase line = pt_phrase_of("%3d%% [", (int)(100 * done));
    for (int i = 0; i < width; i++)
        pt_phrase_append(&line, "%c", i < done * width ? '#' : '.');
    pt_phrase_append(&line, "] %s%s%s", has_place ? place : "", has_place ? "  " : "", figures);
    fprintf(console->stream, "\r%.*s\033[K", columns - 1, line.text);
    fflush(console->stream);
    console->shows_bar = true;
}

static void advance(void *context, const char *task, double done) {
    console *console = context;
    if (done >= 1) {
        console_erase_bar(console);
    } else if (console->is_terminal) {
        draw_bar(console, done, "", task);
    } else if (pt_clock_wall() - console->last_shown >= LOG_SECONDS) {
        console_say(console, "ptrain: %s: %d%%", task, (int)(100 * done));
        console->last_shown = pt_clock_wall();
    }
}

pt_listener console_listener(console *console) {
    return (pt_listener){hear, console, advance};
}

static void show_progress(console *console, const pt_train_metrics *step) {
    double now = pt_clock_wall(), done = (double)step->step / (double)console->total_steps;
    pt_phrase place = place_text(console, step->step, step->epoch);
    pt_phrase figures = pt_phrase_of("loss %.4f  %s samples/s",
                                     console->losses > 0 ? console->loss_sum / (double)console->losses : NAN,
                                     pt_text_rate((double)console->samples / console->seconds).text);
    if (step->step > console->first_step + 1) /* the first step warms everything up, and predicts nothing */
        pt_phrase_append(
            &figures, "  %s left",
            console_describe_duration((now - console->start) * (double)(console->total_steps - step->step) /
                                      (double)(step->step - console->first_step))
                .text);
    if (console->is_terminal)
        draw_bar(console, done, place.text, figures.text);
    else
        console_say(
            console, "%s  %s%s", place.text, figures.text,
            console->losses > 1
                ? pt_phrase_of("  (the mean of %s)", pt_text_counted(console->losses, "step").text).text
                : "");
    console->last_shown = now;
    console->samples = console->losses = 0;
    console->loss_sum = console->seconds = 0;
}

void console_show_step(console *console, const pt_train_metrics *step) {
    const double interval = console->is_terminal ? 0.1 : LOG_SECONDS;
    if (isfinite(step->loss)) {
        console->losses++;
        console->loss_sum += step->loss;
    }
    console->samples += step->samples;
    console->seconds += (double)step->samples / step->samples_per_second;
    if (step->step < console->total_steps &&
        (pt_clock_wall() - console->last_shown >= interval || step->step == console->first_step + 1))
        show_progress(console, step);
}

void console_show_logged(console *console, const pt_train_metrics *steps) {
    if (steps->step < console->total_steps)
        return;
    console->losses = 1;
    console->loss_sum = steps->loss;
    show_progress(console, steps);
}

pt_phrase console_describe_test(const pt_test_metrics *test) {
    pt_phrase phrase = pt_phrase_of("test loss %.4f", test->loss);
    if (!isnan(test->accuracy))
        pt_phrase_append(&phrase, "  accuracy %.4f", test->accuracy);
    if (test->has_iou)
        pt_phrase_append(&phrase, "  mean IoU %.4f", test->mean_iou);
    if (!isnan(test->rmse))
        pt_phrase_append(&phrase, "  rmse %.5g  mae %.5g", test->rmse, test->mae);
    return phrase;
}

void console_show_test(console *console, const pt_test_metrics *test) {
    console_say(console, "%s  %s%s", place_text(console, test->step, test->epoch).text,
                console_describe_test(test).text,
                test->has_average ? pt_phrase_of("  ema loss %.4f", test->ema_loss).text : "");
}
