#include "parallel/placement.h"

#include "runtime/cpu/cpu.h"

static int choose_threads(const pt_device_options *options, pt_cores cores) {
    const char *setting = getenv("OMP_NUM_THREADS");
    int64_t asked = options->threads > 0 ? options->threads : setting ? strtol(setting, NULL, 10) : 0;
    return (int)(asked > 0 ? pt_min(asked, INT16_MAX) : pt_max((int64_t)cores.share, 1));
}

pt_status pt_placement_choose(pt_placement *placement, pt_world *world, const pt_device_options *options,
                              const pt_listener *listener) {
    world->timeout = options->timeout;
    pt_cores cores;
    PT_TRY(pt_cores_divide(world, &cores));
    int threads = choose_threads(options, cores);
    world->shares_cores = threads > cores.share;
    *placement = (pt_placement){
        &pt_cpu_backend, {.threads = threads, .shares_cores = world->shares_cores}, &pt_mpi_transport};
    if (world->shares_cores && world->local_size > 1)
        pt_notify(listener, "%d workers share %s, so they take turns: this shows the layout, not its speed",
                  world->local_size, pt_text_counted(cores.host_cores, "core").text);
    return PT_OK;
}

int pt_placement_default_workers(const pt_device_options *options) {
    return 1;
}
