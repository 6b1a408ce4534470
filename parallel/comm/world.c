#include "parallel/comm/world.h"

#include "runtime/base/linux.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT 600.0

struct pt_mpi {
    MPI_Comm all;
    bool started_here;
    bool synchronous_sends; /* for tests: buffering hides deadlocks */
};

_Static_assert(sizeof(MPI_Request) <= sizeof(uintptr_t),
               "a pt_request holds an MPI_Request"); /* NOLINT(bugprone-sizeof-expression) */

static pt_status check(int code) {
    if (code == MPI_SUCCESS)
        return PT_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(code, text, &(int){0});
    return PT_FAIL("MPI failed: %s", text);
}

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* A shell that srun started as its one task passes its variables on, and its user may start workers. */
static bool has_process_manager(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") ||
           ((getenv("PMIX_RANK") || getenv("PMI_RANK")) && number_in("SLURM_STEP_NUM_TASKS") != 1);
}

bool pt_world_is_launched(void) {
    long tasks = number_in("SLURM_STEP_NUM_TASKS");
    return has_process_manager() || tasks > 1 || (tasks == 1 && number_in("SLURM_TASK_PID") == getpid());
}

pt_phrase pt_world_library_folder(void) {
    Dl_info found;
    const char *file = dladdr(dlsym(RTLD_DEFAULT, "PMPI_Init"), &found) ? found.dli_fname : "",
               *slash = strrchr(file, '/');
    return pt_phrase_of("%.*s", slash ? (int)(slash - file) : 0, file);
}

pt_phrase pt_world_library_version(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_Get_library_version(text, &(int){0});
    return pt_phrase_of("%.*s", (int)strcspn(text, ",\n"), text);
}

/* Defaults for Open MPI; what the user has set stays. */
static void choose_settings(void) {
    long size = number_in("OMPI_COMM_WORLD_SIZE");
    bool is_one_host = size > 0 && size == number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (is_one_host && !getenv("OMPI_MCA_pml") && !getenv("OMPI_MCA_btl")) { /* no network need be probed */
        setenv("OMPI_MCA_pml", "ob1", 0);
        setenv("OMPI_MCA_btl", "self,vader", 0);
    }
    setenv("OMPI_MCA_osc", "sm", 0); /* the one kind of window that we ask for */
    if (!pt_linux_shares_memory()) {
        setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
        setenv("OMPI_MCA_smsc", "^cma", 0);
    }
}

static pt_status meet(pt_world *world) {
    PT_TRY(check(MPI_Comm_set_errhandler(world->mpi->all, MPI_ERRORS_RETURN)));
    MPI_Comm_rank(world->mpi->all, &world->rank);
    MPI_Comm_size(world->mpi->all, &world->size);
    PT_NEW(world->hosts, world->size);
    PT_TRY(check(MPI_Allgather(world->host, sizeof world->host, MPI_BYTE, world->hosts, sizeof world->host,
                               MPI_BYTE, world->mpi->all)));
    MPI_Comm local;
    PT_TRY(check(
        MPI_Comm_split_type(world->mpi->all, MPI_COMM_TYPE_SHARED, world->rank, MPI_INFO_NULL, &local)));
    MPI_Comm_rank(local, &world->local_rank);
    MPI_Comm_size(local, &world->local_size);
    return check(MPI_Comm_free(&local));
}

static pt_status join(pt_world *world, bool is_started) {
    PT_NEW(world->mpi, 1);
    *world->mpi = (struct pt_mpi){.all = MPI_COMM_NULL,
                                  .synchronous_sends = number_in("PTRAIN_SYNCHRONOUS_SENDS") != 0};
    if (!is_started) {
        choose_settings();
        PT_TRY(check(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0})));
        world->mpi->started_here = true;
    }
    PT_TRY(check(MPI_Comm_dup(MPI_COMM_WORLD, &world->mpi->all)));
    return meet(world);
}

/* A program that uses the library may have ended it. */
static bool has_mpi_ended(void) {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    return has_ended;
}

pt_status pt_world_open(pt_world *world) {
    /* Until the workers have compared their cores, it is safer to assume that they share them. */
    *world = (pt_world){.size = 1,
                        .local_size = 1,
                        .timeout = DEFAULT_TIMEOUT,
                        .lost_status = PT_FAILED,
                        .shares_cores = true};
    gethostname(world->host, sizeof world->host - 1);
    if (has_mpi_ended())
        return PT_REFUSE("MPI has ended in this process, and can't start again");
    int is_started = 0;
    MPI_Initialized(&is_started);
    if (is_started || (has_process_manager() && number_in("OMPI_COMM_WORLD_SIZE") != 1))
        PT_TRY(join(world, is_started));
    long tasks = number_in("SLURM_STEP_NUM_TASKS");
    if (world->size == 1 && tasks > 1 && !getenv("OMPI_COMM_WORLD_SIZE")) {
        world->rank = (int)number_in("SLURM_PROCID"); /* so that only one of them says it */
        world->failed_together = true;
        return PT_REFUSE(
            "Slurm started %ld tasks, but MPI sees only one, so each would train a copy of its own; "
            "start them with 'srun --mpi=pmix', or with mpirun",
            tasks);
    }
    return PT_OK;
}

static bool is_stranded;

/* Ending MPI waits for all workers, so one that has failed just goes, and the launcher ends the others. */
static void end_mpi(int exit_status, void *unused) {
    if (exit_status == 0 && !is_stranded && !has_mpi_ended())
        MPI_Finalize();
}

void pt_world_keep_mpi(pt_world *world) {
    if (world->mpi && world->mpi->started_here && on_exit(end_mpi, NULL) == 0)
        world->mpi->started_here = false;
}

void pt_world_strand(void) {
    is_stranded = true;
}

void pt_world_close(pt_world *world) {
    if (world->mpi && world->mpi->all != MPI_COMM_NULL && !has_mpi_ended())
        MPI_Comm_free(&world->mpi->all);
    if (world->mpi && world->mpi->started_here && !has_mpi_ended())
        MPI_Finalize();
    free(world->hosts);
    world->hosts = NULL;
    free(world->mpi);
    world->mpi = NULL;
}

pt_status pt_world_split(pt_world *world, int colour, pt_world *part) {
    *part = pt_world_alone(world);
    if (world->size == 1)
        return PT_OK;
    PT_TRY(pt_world_all_reduce(world, &(double){0}, 1)); /* within the deadline: the next calls have none */
    PT_NEW(part->mpi, 1);
    *part->mpi = (struct pt_mpi){.all = MPI_COMM_NULL, .synchronous_sends = world->mpi->synchronous_sends};
    PT_TRY(check(MPI_Comm_split(world->mpi->all, colour, world->rank, &part->mpi->all)));
    return meet(part);
}

pt_world pt_world_alone(const pt_world *world) {
    pt_world alone = {.size = 1,
                      .local_size = 1,
                      .timeout = world->timeout,
                      .lost_status = world->lost_status,
                      .shares_cores = world->shares_cores};
    memcpy(alone.host, world->host, sizeof alone.host);
    return alone;
}

/* Open MPI 5 can drop what a worker has written and it has yet to pass on: here, why it aborts. */
static void let_last_words_out(void) {
    enum { PAUSE_MICROSECONDS = 100000, MOST_PAUSES = 20 };
    struct stat facts;
    int unread = fstat(STDERR_FILENO, &facts) == 0 && S_ISFIFO(facts.st_mode);
    for (int pauses = 0; unread > 0 && pauses < MOST_PAUSES; pauses++) {
        if (ioctl(STDERR_FILENO, FIONREAD, &unread) != 0)
            unread = 0;
        usleep(PAUSE_MICROSECONDS); /* after the last look too: read is not yet printed */
    }
}

void pt_world_abort(pt_world *world, int exit_status) {
    fflush(NULL);
    if (world->mpi) {
        let_last_words_out();
        MPI_Abort(MPI_COMM_WORLD, exit_status);
    }
    _exit(exit_status);
}

/* Open MPI leaves the others waiting if its first worker finds no room for the file. */
static bool has_room_to_share(MPI_Comm local, int64_t bytes) {
    struct statvfs facts;
    const char *moved = getenv("OMPI_MCA_osc_sm_backing_directory"), *folder = moved ? moved : "/dev/shm";
    int has_room = access(folder, W_OK) == 0 && statvfs(folder, &facts) == 0 &&
                   (double)facts.f_bavail * (double)facts.f_frsize > 2 * (double)bytes;
    return MPI_Allreduce(MPI_IN_PLACE, &has_room, 1, MPI_INT, MPI_MIN, local) == MPI_SUCCESS && has_room;
}

static pt_status allocate_window(pt_world *world, MPI_Comm local, int64_t bytes, pt_shared_window *window) {
    MPI_Win handle;
    void *own;
    if (world->local_size == 1 || !has_room_to_share(local, bytes * world->local_size) ||
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, local, &own, &handle) != MPI_SUCCESS)
        return PT_OK;
    *window = (pt_shared_window){.index = world->local_rank, .count = world->local_size, .host = world->rank};
    PT_TRY(check(MPI_Win_shared_query(handle, 0, &(MPI_Aint){0}, &(int){0}, &window->parts)));
    memset(own, 0, (size_t)bytes);
    return check(MPI_Allreduce(MPI_IN_PLACE, &window->host, 1, MPI_INT, MPI_MIN, local));
}

/* Freeing a window waits for all workers, and a program may close its worlds in any order. So there is one,
 * which lasts until MPI ends. */
pt_status pt_world_share_memory(pt_world *world, int64_t bytes, pt_shared_window *shared) {
    static pt_shared_window window;
    static bool was_asked;
    int all = 0;
    if (world->size > 1 && !was_asked)
        MPI_Comm_size(MPI_COMM_WORLD, &all);
    if (all == world->size) {
        MPI_Comm local;
        double forbids = world->mpi->synchronous_sends;
        was_asked = true;
        PT_TRY(pt_world_all_reduce(world, &forbids, 1)); /* within the deadline: the next calls have none */
        PT_TRY(check(
            MPI_Comm_split_type(world->mpi->all, MPI_COMM_TYPE_SHARED, world->rank, MPI_INFO_NULL, &local)));
        pt_status status = forbids > 0 ? PT_OK : allocate_window(world, local, bytes, &window);
        MPI_Comm_free(&local);
        PT_TRY(status);
    }
    *shared = window;
    return PT_OK;
}

static MPI_Request *native(pt_request *request) {
    request->pending = true;
    return (MPI_Request *)&request->handle;
}

pt_status pt_request_test(pt_request *request) {
    int done = 1;
    if (request->pending)
        PT_TRY(check(MPI_Test(native(request), &done, MPI_STATUS_IGNORE)));
    request->pending = !done;
    return PT_OK;
}

pt_status pt_world_send(pt_world *world, pt_channel channel, int peer, const void *data, int64_t bytes,
                        pt_request *request) {
    return check((world->mpi->synchronous_sends ? MPI_Issend : MPI_Isend)(
        data, (int)bytes, MPI_BYTE, peer, (int)channel, world->mpi->all, native(request)));
}

pt_status pt_world_receive(pt_world *world, pt_channel channel, int peer, void *data, int64_t bytes,
                           pt_request *request) {
    return check(MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, (int)channel, world->mpi->all, native(request)));
}

int pt_world_probe(pt_world *world, pt_channel channel) {
    int has_come = 0;
    MPI_Status facts;
    return world->size > 1 &&
                   MPI_Iprobe(MPI_ANY_SOURCE, (int)channel, world->mpi->all, &has_come, &facts) ==
                       MPI_SUCCESS &&
                   has_come
               ? facts.MPI_SOURCE
               : -1;
}

pt_status pt_world_all_reduce(pt_world *world, double *values, int count) {
    pt_request request = {0};
    if (world->size > 1)
        PT_TRY(check(MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, world->mpi->all,
                                    native(&request))));
    return pt_world_finish(world, &request, "the other workers");
}

pt_status pt_world_all_gather(pt_world *world, const void *mine, int bytes, void *all) {
    pt_request request = {0};
    if (world->size > 1)
        PT_TRY(check(
            MPI_Iallgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, world->mpi->all, native(&request))));
    else
        memcpy(all, mine, (size_t)bytes);
    return pt_world_finish(world, &request, "the other workers");
}

pt_status pt_world_broadcast(pt_world *world, void *data, int bytes, int root) {
    pt_request request = {0};
    if (world->size > 1)
        PT_TRY(check(MPI_Ibcast(data, bytes, MPI_BYTE, root, world->mpi->all, native(&request))));
    return pt_world_finish(world, &request, pt_phrase_of("worker %d", root).text);
}
