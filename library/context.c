/* A program's place among the workers, and the errors that it is told of. */
#include "library/handles.h"

#include "parallel/placement/placement.h"
#include "runtime/io/file.h"

#include <stdarg.h>
#include <string.h>

const char *ptrain_version(void) {
    return PTRAIN_VERSION;
}

const char *ptrain_error(void) {
    return pt_error_message();
}

ptrain_status ptrain_fail(const char *format, ...) {
    char message[PT_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format ? format : "no reason was given", arguments);
    va_end(arguments);
    return PT_FAIL("%s", message);
}

static pt_status open_context(ptrain_context *context) {
    pt_cores cores;
    pt_descriptors_fill_standard();
    PT_TRY(pt_world_open(&context->world));
    pt_world_keep_mpi(&context->world);
    PT_TRY(pt_cores_divide(&context->world, &cores));
    context->threads = pt_placement_threads(&(pt_device_options){0}, cores.share);
    context->world.shares_cores = context->threads > cores.share;
    pt_handle_describe_cpu(context);
    context->default_device = &context->cpu;
    return PT_OK;
}

ptrain_status ptrain_open(ptrain_context **context) {
    PT_NEED_OUTPUT(context);
    ptrain_context *opened;
    PT_NEW(opened, 1);
    return PT_HAND_OUT(open_context(pt_context_hold(opened)), opened, context, ptrain_close);
}

ptrain_context *pt_context_hold(ptrain_context *context) {
    context->users++;
    return context;
}

/* A stranded context stays, since closing it would wait for workers that wait for this one. */
void ptrain_close(ptrain_context *context) {
    if (!context || --context->users > 0 || context->is_stranded)
        return;
    pt_communicator_close(&context->communicator);
    pt_handle_close_devices(context);
    pt_world_close(&context->world);
    pt_words_destroy(&context->names);
    free(context);
}

pt_status pt_context_judge(ptrain_context *context, const pt_world *world, pt_status status) {
    if (status == PT_OK || (!world->has_stalled && (world->failed_together || world->size == 1)))
        return status;
    context->is_stranded = true;
    pt_world_strand();
    if (world->size > 1)
        pt_error_prefix("worker %d on %s", world->rank, world->host);
    return status;
}

pt_status pt_context_check_company(const ptrain_context *context) {
    return context->is_stranded
               ? PT_FAIL("this worker has lost step with the others, so the program must end")
               : PT_OK;
}

int ptrain_worker(const ptrain_context *context) {
    return context ? context->world.rank : -1;
}

int ptrain_worker_count(const ptrain_context *context) {
    return context ? context->world.size : 0;
}

void ptrain_listen(ptrain_context *context, void (*hear)(void *user, const char *line), void *user) {
    if (context)
        context->listener = (pt_listener){hear, user};
}

pt_status pt_context_keep_name(ptrain_context *context, const char *name, const char **kept) {
    pt_words *names = &context->names;
    int index = 0;
    while (index < names->count && strcmp(names->items[index], name) != 0)
        index++;
    if (index == names->count)
        PT_TRY(pt_words_append(names, name));
    *kept = names->items[index];
    return PT_OK;
}
