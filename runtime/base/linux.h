/* All that ptrain asks of Linux beyond POSIX. */
#pragma once

#include "runtime/base/text.h"

#include <signal.h>

enum { PT_MAX_CORES = 1024 };

pt_memory_usage pt_linux_memory(void); /* within the limits of control groups and ulimit -v */
int64_t pt_linux_peak_resident_bytes(void);
int64_t pt_linux_resident_bytes_at(const void *address);                /* of the mapping that starts there */
void pt_linux_advise_pages(void *data, int64_t bytes, bool are_wanted); /* as huge ones, or not at all */

char *pt_linux_cpu_field(const char *name); /* of /proc/cpuinfo, on the heap; or NULL */
void pt_linux_affinity(bool cores[PT_MAX_CORES]);
/* Seconds since the boot, summed over those cores; time that a hypervisor has taken counts as busy. */
void pt_linux_core_times(const bool cores[PT_MAX_CORES], double *busy, double *total);
double pt_linux_run_queue_seconds(void); /* that this thread has waited for a core; or NaN */
double pt_linux_core_quota(void);        /* infinite without one */

/* In ticks since the boot, which tells a process from a later one with its id; 0 once it has ended. */
int64_t pt_linux_process_start(int64_t process);
double pt_linux_process_age(void); /* this one's, in seconds */
/* Equal for processes that see each other's ids: a host's name isn't, in containers. Empty if unknown. */
pt_phrase pt_linux_system_id(void);
pt_phrase pt_linux_process_link(int process, const char *name); /* a path to its "exe" or "fd/2" */
const char *pt_linux_own_file(void); /* the shared library that this code is in, or else the program */
bool pt_linux_shares_memory(void);   /* processes may read each other's; containers often forbid it */

void pt_linux_end_with_parent(void);
void pt_linux_adopt_orphans(void);
int pt_linux_watch_signals(const sigset_t *blocked); /* a descriptor to poll, or -1 */
int pt_linux_next_signal(int descriptor);            /* or 0 */

/* Locks a byte for this open file, whichever thread or process holds it. */
bool pt_linux_lock_byte(int descriptor, short type, int byte, bool waits);

/* Takes part of a mapped file out of this process's resident memory. It may be read again. */
void pt_linux_evict_pages(const void *start, int64_t bytes);
/* Starts to read just that part, where a fault would wait, and read megabytes around it. */
void pt_linux_prefetch_pages(const void *start, int64_t bytes);
