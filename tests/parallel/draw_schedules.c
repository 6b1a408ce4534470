/* Draws each schedule's real program, played with equal unit costs, for the page on layouts.
 *
 * usage: draw_schedules FOLDER */
#include "launch/config/config.h"
#include "tests/support/plans.h"

enum { STAGES = 4, MICRO_BATCHES = 8, LONGEST_STEP = 3 * (MICRO_BATCHES + STAGES - 1) };
enum { UNIT = 26, ROW = 28, LEFT = 64, TOP = 30, MARGIN = 8 }; /* pixels */

/* Neighbouring instructions of one kind, micro-batch and chunk. */
typedef struct {
    pt_task task;
    pt_span span;
} box;

static const char *const colours[PT_TASK_KINDS][2] = {
    {"#9cc7f0", "#d6e8fa"}, {"#f5b971", "#fbe3c4"}, {"#a5d6a0", "#dcefd9"}};

static void draw_box(FILE *file, const pt_layout *layout, int stage, box box) {
    double scale = (double)UNIT / layout->chunks, x = LEFT + box.span.start * scale,
           width = (box.span.end - box.span.start) * scale;
    int y = TOP + stage * ROW;
    if (width > 0)
        fprintf(file,
                "<rect x='%g' y='%d' width='%g' height='%d' fill='%s' stroke='#fff'/><text x='%g' y='%d' "
                "text-anchor='middle'>%d</text>\n",
                x, y, width, ROW, colours[box.task.kind][box.task.chunk], x + width / 2, y + ROW / 2 + 4,
                box.task.micro_batch + 1);
}

static void draw_stage(FILE *file, const plan *plan, const pt_timeline *timeline, int stage) {
    const pt_program *program = &plan->step.stages[stage];
    fprintf(file, "<text x='%d' y='%d'>stage %d</text>\n", MARGIN, TOP + stage * ROW + ROW / 2 + 4, stage);
    box open = {0};
    for (int i = 0; i < program->count; i++) {
        const pt_instruction *instruction = &program->instructions[i];
        pt_span span = timeline->spans[stage][i];
        if (unit_cost(NULL, 0, instruction) == 0)
            continue;
        bool is_late = instruction->operation == PT_BACKWARD_WEIGHT &&
                       pt_schedules[plan->layout.schedule].defers_weights;
        pt_task task = {instruction->operation == PT_FORWARD ? PT_TASK_FORWARD
                        : is_late                            ? PT_TASK_WEIGHTS
                                                             : PT_TASK_BACKWARD,
                        instruction->micro_batch, instruction->chunk};
        if (memcmp(&task, &open.task, sizeof task) != 0 || span.start != open.span.end) {
            draw_box(file, &plan->layout, stage, open);
            open = (box){task, span};
        }
        open.span.end = span.end;
    }
    draw_box(file, &plan->layout, stage, open);
}

static void draw_schedule(const char *folder, pt_schedule schedule) {
    plan *plan =
        make_plan((pt_layout_options){.stages = STAGES, .micro_batches = MICRO_BATCHES, .schedule = schedule},
                  1, PT_TRAIN, NULL);
    pt_timeline timeline;
    assert_ok(pt_simulate(&timeline, &plan->step, (pt_simulated_costs){unit_cost}));
    double length = timeline.length / plan->layout.chunks;
    FILE *file = fopen(pt_phrase_of("%s/%s.svg", folder, pt_schedule_names[schedule]).text, "we");
    assert_non_null(file);
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
            "font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='#fff'/>\n",
            LEFT + LONGEST_STEP * UNIT + MARGIN, TOP + STAGES * ROW + MARGIN);
    fprintf(file, "<text x='%d' y='19'>%s: a step takes %g units, of which each stage works %d</text>\n",
            LEFT, pt_schedule_names[schedule], length, 3 * MICRO_BATCHES);
    fprintf(file, "<rect x='%d' y='%d' width='%g' height='%d' fill='#e4e4e4'/>\n", LEFT, TOP, length * UNIT,
            STAGES * ROW);
    for (int stage = 0; stage < STAGES; stage++)
        draw_stage(file, plan, &timeline, stage);
    fputs("</svg>\n", file);
    assert_int_equal(fclose(file), 0);
    pt_timeline_destroy(&timeline);
    destroy_plan(plan);
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: draw_schedules FOLDER\n", stderr);
        return 2;
    }
    for (pt_schedule schedule = 0; pt_schedule_names[schedule]; schedule++)
        draw_schedule(arguments[1], schedule);
    return 0;
}
