/* A context's devices. The driver is first asked when a GPU is, and each device opens at its first use. */
#include "library/handles.h"

#include "runtime/cpu/cpu.h"

#include <string.h>
#include <strings.h>

static void describe(ptrain_device *device, ptrain_context *context, int gpu, const char *description) {
    *device = (ptrain_device){.context = context, .gpu = gpu, .copier = {&context->world}};
    snprintf(device->name, sizeof device->name, gpu < 0 ? "%s" : "%s:%d",
             gpu < 0 ? "cpu" : context->list->platform->name, gpu);
    snprintf(device->description, sizeof device->description, "%.255s", description);
}

void pt_handle_describe_cpu(ptrain_context *context) {
    describe(&context->cpu, context, -1, pt_cpu_model().text);
}

static pt_status find_gpus(ptrain_context *context) {
    if (context->gpus)
        return PT_OK;
    if (!context->list)
        PT_NEW(context->list, 1);
    pt_gpus_find(PT_DEVICE_AUTO, context->list);
    PT_NEW(context->gpus, context->list->count);
    for (int gpu = 0; gpu < context->list->count; gpu++)
        describe(&context->gpus[gpu], context, gpu, context->list->gpus[gpu].name);
    return PT_OK;
}

int ptrain_device_count(ptrain_context *context) {
    return !context ? 0 : find_gpus(context) == PT_OK ? 1 + context->list->count : 1;
}

ptrain_device *ptrain_device_at(ptrain_context *context, int index) {
    if (index == 0)
        return context ? &context->cpu : NULL;
    return index > 0 && index < ptrain_device_count(context) ? &context->gpus[index - 1] : NULL;
}

static int64_t compare_gpus(const pt_gpu *a, const pt_gpu *b) {
    return a->major != b->major   ? a->major - b->major
           : a->minor != b->minor ? a->minor - b->minor
                                  : a->total_bytes - b->total_bytes;
}

ptrain_device *ptrain_device_best(ptrain_context *context) {
    int best[PT_MAX_GPUS], count = 0;
    for (int gpu = 0; gpu < ptrain_device_count(context) - 1; gpu++) {
        const pt_gpu *gpus = context->list->gpus;
        int64_t lead = count > 0 ? compare_gpus(&gpus[gpu], &gpus[best[0]]) : 0;
        count = lead > 0 ? 0 : count;
        if (lead >= 0)
            best[count++] = gpu;
    }
    return ptrain_device_at(context, count > 0 ? 1 + best[context->world.local_rank % count] : 0);
}

static pt_status find_gpu(ptrain_context *context, const char *name, ptrain_device **device) {
    PT_TRY(find_gpus(context));
    const char *platform = context->list->platform->name,
               *number = name + pt_min((int64_t)strlen(name), (int64_t)strlen(platform));
    int64_t gpu = 0;
    if (strncasecmp(name, platform, strlen(platform)) != 0 ||
        (*number && (*number != ':' || pt_parse_integer(number + 1, (pt_bounds){0, INT32_MAX}, &gpu))))
        return PT_REFUSE("'%s' names no device: write cpu, %s, %s:1 or auto", name, platform, platform);
    int count = context->list->count;
    if (count == 0)
        return PT_REFUSE("there is no %s: %s", name, context->list->absence.text);
    if (gpu >= count)
        return PT_REFUSE("there is no %s: this process sees %s, numbered from 0", name,
                         pt_text_counted(count, "GPU").text);
    *device = &context->gpus[gpu];
    return PT_OK;
}

ptrain_status ptrain_device_find(ptrain_context *context, const char *name, ptrain_device **device) {
    PT_NEED_OUTPUT(device);
    PT_NEED(context, name);
    *device = strcasecmp(name, "cpu") == 0    ? &context->cpu
              : strcasecmp(name, "auto") == 0 ? ptrain_device_best(context)
                                              : NULL;
    if (*device)
        return PT_OK;
    return find_gpu(context, name, device);
}

ptrain_device *ptrain_device_default(ptrain_context *context) {
    return context ? context->default_device : NULL;
}

ptrain_status ptrain_device_set_default(ptrain_device *device) {
    PT_NEED(device);
    PT_TRY(pt_handle_use_device(device, device->context));
    device->context->default_device = device;
    return PT_OK;
}

const char *ptrain_device_name(const ptrain_device *device) {
    return device ? device->name : NULL;
}

const char *ptrain_device_description(const ptrain_device *device) {
    return device ? device->description : NULL;
}

ptrain_status ptrain_device_wait(ptrain_device *device) {
    PT_NEED(device);
    if (!device->open)
        return PT_OK;
    return pt_host_await_compute(device->copier.world, device->open, device->name);
}

pt_status pt_handle_open_device(ptrain_device *device) {
    if (device->open)
        return PT_OK;
    if (device->is_for_run)
        return PT_REFUSE("this %s was a run's, and the run is over", device->name);
    bool is_gpu = device->gpu >= 0;
    pt_device_request request = {.index = is_gpu ? device->gpu : 0,
                                 .threads = is_gpu ? 1 : device->context->threads,
                                 .deadline = pt_world_watchdog_deadline(&device->context->world)};
    pt_status status = pt_device_open(
        &device->own, is_gpu ? device->context->list->platform->backend() : &pt_cpu_backend, request);
    if (status == PT_OK)
        device->open = &device->own;
    else
        pt_device_close(&device->own);
    return status;
}

pt_status pt_handle_use_device(ptrain_device *device, const ptrain_context *context) {
    if (device->context != context)
        return PT_REFUSE("this %s belongs to another context", device->name);
    if (device->is_for_run)
        return PT_REFUSE("this %s is a run's, whose memory is planned to the byte; ptrain_device_find gives "
                         "one for tensors and models",
                         device->name);
    return pt_handle_open_device(device);
}

pt_status pt_handle_check_device(const ptrain_tensor *tensor, const ptrain_device *device,
                                 const char *other) {
    if (tensor->device == device)
        return PT_OK;
    return PT_REFUSE("'%s' is on %s, but %s is on %s%s", tensor->name, tensor->device->name, other,
                     device->name,
                     tensor->device->context == device->context ? "; ptrain_tensor_move moves a tensor"
                                                                : " of another context");
}

static void close_device(ptrain_device *device) {
    if (device->open && !device->open->is_lost) { /* kernels may still be using its memory */
        char message[PT_MESSAGE_SIZE];
        snprintf(message, sizeof message, "%s", pt_error_message());
        ptrain_device_wait(device);
        pt_error_set("%s", message);
    }
    pt_host_copier_close(&device->copier);
    pt_device_close(&device->own);
}

void pt_handle_close_devices(ptrain_context *context) {
    close_device(&context->cpu);
    for (int gpu = 0; context->gpus && gpu < context->list->count; gpu++)
        close_device(&context->gpus[gpu]);
    for (ptrain_device *device = context->run_devices, *next; device; device = next) {
        next = device->next;
        free(device);
    }
    free(context->gpus);
    free(context->list);
}
