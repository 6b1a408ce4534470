#include "nccl/meeting.h"

#include <stdlib.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <unistd.h>

/* A meeting that this process made and keeps alive for those who have yet to join. */
struct hosted {
    struct hosted *next;
    struct meeting *meeting;
};

static struct hosted *hosted_meetings;

static struct meeting *attach(int segment) {
    void *memory = shmat(segment, NULL, 0);
    return (intptr_t)memory == -1 ? NULL : memory;
}

bool meeting_create(struct address *address) {
    static uint64_t created;
    int segment = shmget(IPC_PRIVATE, sizeof(struct meeting), IPC_CREAT | SHM_NORESERVE | 0600);
    if (segment < 0)
        return false;
    struct meeting *meeting = attach(segment);
    shmctl(segment, IPC_RMID, NULL);
    if (!meeting)
        return false;
    meeting->token = mix(getpid(), created++) | 1;
    if (getentropy(&meeting->chance, sizeof meeting->chance) != 0)
        meeting->chance = meeting->token;
    *address = (struct address){segment, meeting->token};
    struct hosted *hosted = simulated_allocate(sizeof *hosted);
    *hosted = (struct hosted){hosted_meetings, meeting};
    hosted_meetings = hosted;
    return true;
}

void meeting_withdraw(struct address address) {
    for (struct hosted **link = &hosted_meetings; *link; link = &(*link)->next) {
        struct hosted *hosted = *link;
        if (hosted->meeting->token == address.token) {
            *link = hosted->next;
            meeting_detach(hosted->meeting);
            free(hosted);
            return;
        }
    }
}

struct meeting *meeting_attach(struct address address) {
    struct shmid_ds status;
    if (!address.token || shmctl(address.segment, IPC_STAT, &status) != 0 ||
        status.shm_segsz != sizeof(struct meeting))
        return NULL;
    struct meeting *meeting = attach(address.segment);
    if (meeting && meeting->token != address.token) {
        meeting_detach(meeting);
        return NULL;
    }
    meeting_withdraw(address);
    return meeting;
}

void meeting_detach(struct meeting *meeting) {
    shmdt(meeting);
}
