#include "launch/cli/launcher/roster.h"

#include "runtime/io/file.h"
#include "runtime/io/unicode.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A host may stand on several lines, as PBS lists it. Its capacity is 0 where no line gives one. */
static pt_status add_host(roster *roster, int64_t **capacities, const char *name, int64_t slots) {
    int index = 0;
    while (index < roster->hosts.count && strcmp(roster->hosts.items[index], name) != 0)
        index++;
    if (*capacities && index < roster->hosts.count) {
        (*capacities)[index] = pt_max((*capacities)[index], 1) + pt_max(slots, 1);
        return PT_OK;
    }
    if (name[0] == '-' || strpbrk(name, ",:="))
        return PT_REFUSE("'%s' is no host's name; a line is such as 'node1 slots=4'", name);
    PT_GROW(*capacities, index);
    PT_TRY_ALLOCATION(*capacities);
    (*capacities)[index] = slots;
    return pt_words_append(&roster->hosts, name);
}

static pt_status read_line(roster *roster, int64_t **capacities, const pt_words *words) {
    int64_t slots = 0;
    for (int i = 1; i < words->count; i += 2) {
        const char *key = words->items[i];
        if (!pt_word_is_among(key, "slots max_slots max-slots cpu count") || i + 1 == words->count)
            return PT_REFUSE("'%s' isn't known; a line is such as 'node1 slots=4'", key);
        if (slots == 0 || strncmp(key, "max", strlen("max")) != 0)
            PT_TRY_AT(pt_parse_integer(words->items[i + 1], (pt_bounds){1, 65536}, &slots), "%s", key);
    }
    return words->count > 0 ? add_host(roster, capacities, words->items[0], slots) : PT_OK;
}

static pt_status read_hosts(roster *roster, int64_t **capacities, char *text) {
    for (int number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        line[strcspn(line, "#")] = '\0';
        pt_words words = {0};
        pt_status status = pt_words_split(&words, line, " \t\r=");
        if (status == PT_OK)
            status = read_line(roster, capacities, &words);
        pt_words_destroy(&words);
        PT_TRY_AT(status, "line %d", number);
    }
    return roster->hosts.count > 0 ? PT_OK : PT_REFUSE("it names no host");
}

static pt_status ask_slurm(char **text) {
    FILE *output = popen("scontrol show hostnames", "re"); /* NOLINT(cert-env33-c): it holds no user's text */
    bool has_read = output && getdelim(text, &(size_t){0}, '\0', output) > 0;
    return output && pclose(output) == 0 && has_read
               ? PT_OK
               : PT_REFUSE("it has failed; name the nodes with --hostfile");
}

/* Worker 0 has the folder, and the launcher's host is the one that can't be lost. */
static void put_own_host_first(roster *roster, int64_t *capacities) {
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    for (int i = 1; i < roster->hosts.count; i++) {
        char *name = roster->hosts.items[i];
        int64_t capacity = capacities[i];
        if (strcspn(name, ".") != strcspn(own, ".") || strncmp(name, own, strcspn(own, ".")) != 0)
            continue;
        roster->hosts.items[i] = roster->hosts.items[0];
        capacities[i] = capacities[0];
        roster->hosts.items[0] = name;
        capacities[0] = capacity;
        return;
    }
}

/* Hosts fill up in their order, as under mpirun. The rest are dealt evenly, to those that state no slots if
 * there are any. */
static void deal(roster *roster, const int64_t *capacities) {
    int64_t rest = roster->count, takers = 0;
    for (int host = 0; host < roster->hosts.count; host++) {
        rest = pt_max(rest - capacities[host], 0);
        takers += capacities[host] == 0;
    }
    for (int host = 0, number = 0, taker = 0; host < roster->hosts.count; host++) {
        int64_t count = capacities[host];
        if (takers == 0 || count == 0)
            count += pt_range_piece(rest, takers > 0 ? takers : roster->hosts.count, taker++).count;
        for (int local = 0; local < count && number < roster->count; local++, number++)
            roster->slots[number] = (slot){host, {roster->count, number, local}};
    }
}

pt_status roster_open(roster *roster, int count, const char *hostfile, bool is_elastic) {
    PT_NEW(roster->slots, count);
    for (roster->count = 0; roster->count < count; roster->count++)
        roster->slots[roster->count].place = (pt_slot){count, roster->count, roster->count};
    const char *const defaults[] = {"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"},
                      *nodes = getenv("SLURM_JOB_NUM_NODES");
    for (int i = 0; i < PT_LENGTH(defaults) && is_elastic && !hostfile; i++)
        hostfile = getenv(defaults[i]);
    if (!hostfile && !(is_elastic && nodes && strtol(nodes, NULL, 10) > 1))
        return PT_OK;
    char *text = NULL;
    int64_t *capacities = NULL;
    pt_status status = hostfile ? pt_text_file_read(hostfile, &text) : ask_slurm(&text);
    if (status == PT_OK)
        status = read_hosts(roster, &capacities, text);
    if (status == PT_OK && capacities) {
        put_own_host_first(roster, capacities);
        deal(roster, capacities);
    }
    free(text);
    free(capacities);
    return PT_AT(status, "%s", hostfile ? hostfile : "scontrol show hostnames");
}

void roster_close(roster *roster) {
    pt_words_destroy(&roster->hosts);
    free(roster->slots);
}

int roster_count_active(const roster *roster) {
    int count = 0;
    for (int i = 0; i < roster->count; i++)
        count += !roster->slots[i].is_out;
    return count;
}

slot *roster_at_rank(const roster *roster, int rank) {
    for (int i = 0; i < roster->count; i++)
        if (!roster->slots[i].is_out && rank-- == 0)
            return &roster->slots[i];
    return NULL;
}

void roster_leave_out(slot *slot) {
    enum { MOST_DOUBLINGS = 10 };
    slot->is_out = true;
    slot->checkpoints_to_wait = (int64_t)1 << pt_min(slot->failures++, MOST_DOUBLINGS);
}
