#include "parallel/comm/watchdog.h"

#include "runtime/base/clock.h"

#include <stdio.h>
#include <unistd.h>

#define ANSWER_SECONDS 1.5

enum { MOST_NAMED = 3, PAUSE_MICROSECONDS = 1000 };

typedef enum { SILENT, ASKING, WAITING, STUCK } state;

typedef struct {
    state state;
    char place[400];
} message;

static message describe(pt_world *world, const char *what) {
    pt_stall_location own = world->locate ? world->locate(world->locate_context) : (pt_stall_location){""};
    message message = {own.is_stuck ? STUCK : WAITING};
    if (!own.place[0])
        snprintf(message.place, sizeof message.place, "for %s", what);
    else
        snprintf(message.place, sizeof message.place, "at %s%s%s", own.place,
                 own.is_between_steps ? ", for " : "", own.is_between_steps ? what : "");
    return message;
}

static void finish_or_leave(pt_request *request) {
    for (double start = pt_clock_wall();
         pt_request_test(request) == PT_OK && request->pending && pt_clock_wall() - start < ANSWER_SECONDS;)
        usleep(PAUSE_MICROSECONDS);
}

/* Takes one message if there is one, and answers a question. Its buffers outlive a transfer that is left. */
static int take_message(pt_world *world, const char *what, message *taken) {
    static _Thread_local message incoming, answer;
    pt_request request = {0};
    int peer = pt_world_probe(world, PT_CHANNEL_WATCHDOG);
    if (peer < 0 ||
        pt_world_receive(world, PT_CHANNEL_WATCHDOG, peer, &incoming, sizeof incoming, &request) != PT_OK)
        return -1;
    finish_or_leave(&request);
    *taken = incoming;
    if (incoming.state == ASKING) {
        answer = describe(world, what);
        if (pt_world_send(world, PT_CHANNEL_WATCHDOG, peer, &answer, sizeof answer, &request) == PT_OK)
            pt_request_test(&request);
    }
    return peer;
}

bool pt_watchdog_answer_ranks(pt_world *world, const char *what) {
    return take_message(world, what, &(message){0}) >= 0;
}

static void collect_answers(pt_world *world, const char *what, message *answers) {
    static const message question = {ASKING};
    answers[world->rank] = describe(world, what);
    for (int rank = 0; rank < world->size; rank++)
        if (rank != world->rank)
            pt_world_send(world, PT_CHANNEL_WATCHDOG, rank, &question, sizeof question, &(pt_request){0});
    int missing = world->size - 1;
    for (double start = pt_clock_wall(); missing > 0 && pt_clock_wall() - start < ANSWER_SECONDS;) {
        message taken;
        int peer = take_message(world, what, &taken);
        if (peer < 0) {
            usleep(PAUSE_MICROSECONDS);
        } else if (taken.state != ASKING) {
            answers[peer] = taken;
            missing--;
        }
    }
}

static pt_phrase name_culprits(const pt_world *world, const message *answers) {
    pt_phrase text = {""};
    int count = 0;
    for (int rank = 0; rank < world->size; rank++) {
        if (answers[rank].state == WAITING || count++ >= MOST_NAMED)
            continue;
        pt_phrase_append(&text, "%sworker %d on %s", count > 1 ? "; " : "", rank,
                         world->hosts ? world->hosts[rank] : world->host);
        if (answers[rank].state == STUCK)
            pt_phrase_append(&text, " has a device that is stuck %s", answers[rank].place);
        else
            pt_phrase_append(&text, " has stalled, and doesn't answer");
    }
    if (count > MOST_NAMED)
        pt_phrase_append(&text, "; and so have %d more", count - MOST_NAMED);
    return count > 0 ? text : (pt_phrase){"every worker is waiting, so a link or a device may have failed"};
}

void pt_watchdog_query_ranks(pt_world *world, const char *what, char *findings, size_t size) {
    message *answers = calloc((size_t)world->size, sizeof *answers);
    FILE *stream = fmemopen(findings, size, "w");
    world->stalled_rank = -1;
    if (answers && stream) {
        collect_answers(world, what, answers);
        for (int rank = world->size - 1; rank >= 0; rank--)
            world->stalled_rank = answers[rank].state == WAITING ? world->stalled_rank : rank;
        fputs(name_culprits(world, answers).text, stream);
        for (int rank = 0, named = 0; rank < world->size && named < MOST_NAMED; rank++)
            if (answers[rank].state == WAITING)
                fprintf(stream, "%s %d waits %s", named++ > 0 ? "; worker" : ". Worker", rank,
                        answers[rank].place);
    }
    if (stream)
        fclose(stream);
    free(answers);
}
