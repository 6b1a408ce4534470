#include "launch/cli/launcher/probe.h"

#include "launch/cli/launcher/link.h"

#include <stdlib.h>

enum { TRIES = 2 }; /* mpiruns that start together may race for their session folder */

typedef struct host_probe {
    probe *probe;
    int host, tries;
    bool is_open, has_started;
    mpirun job;
} host_probe;

static int count_hosts(const probe *probe) {
    return (int)pt_max(probe->setup->roster.hosts.count, 1);
}

static bool is_due_on(const slot *slot, int host) {
    return slot->is_due && slot->host == host;
}

static void hear(void *context, int event, int rank, int64_t value, const char *text) {
    host_probe *own = context;
    const roster *roster = &own->probe->setup->roster;
    own->has_started = true;
    for (int i = 0; i < roster->count && event == LINK_ANSWERS; i++)
        if (is_due_on(&roster->slots[i], own->host) && rank-- == 0)
            own->probe->answers[i] = true;
}

static void start(host_probe *own) {
    const mpirun_setup *setup = own->probe->setup;
    json_t *start = json_pack("{s:b, s:i}", "probe", true, "slots", setup->roster.count);
    own->tries++;
    own->is_open = mpirun_start(&own->job, setup, is_due_on, own->host, start,
                                (relay_listener){hear, own, true}) == PT_OK;
    json_decref(start);
}

pt_status probe_begin(probe *probe, const mpirun_setup *setup, double seconds) {
    probe_close(probe);
    probe->setup = setup;
    probe->seconds_left = seconds;
    PT_NEW(probe->answers, setup->roster.count);
    PT_NEW(probe->hosts, count_hosts(probe));
    for (const slot *next = setup->roster.slots; next < setup->roster.slots + setup->roster.count; next++) {
        host_probe *own = &probe->hosts[next->host];
        if (!next->is_due || own->probe)
            continue;
        own->probe = probe;
        own->host = next->host;
        start(own);
    }
    return PT_OK;
}

static void end(probe *probe) {
    for (int host = 0; probe->hosts && host < count_hosts(probe); host++)
        if (probe->hosts[host].is_open)
            mpirun_close(&probe->hosts[host].job);
    free(probe->hosts);
    probe->hosts = NULL;
}

bool probe_advance(probe *probe, double seconds) {
    if (!probe->hosts)
        return false;
    bool is_under_way = false;
    for (host_probe *own = probe->hosts; own < probe->hosts + count_hosts(probe); own++) {
        if (own->is_open)
            relay_pass_on(&own->job.relay);
        if (own->is_open && mpirun_has_ended(&own->job)) {
            mpirun_close(&own->job);
            own->is_open = false;
            if (!own->has_started && own->tries < TRIES)
                start(own);
        }
        is_under_way |= own->is_open;
    }
    probe->seconds_left -= seconds;
    if (is_under_way && probe->seconds_left > 0)
        return false;
    end(probe);
    return true;
}

void probe_close(probe *probe) {
    end(probe);
    free(probe->answers);
    probe->answers = NULL;
}
