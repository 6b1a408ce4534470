/* What stands behind the public handles that all parts of the library use. */
#pragma once

#include "parallel/comm/host_copy.h"
#include "runtime/base/notice.h"
#include "runtime/device/platform.h"

#include <ptrain.h>

_Static_assert((int)PTRAIN_FAILED == PT_FAILED && (int)PTRAIN_REFUSED == PT_REFUSED,
               "a status crosses the border as it is");

/* Returns from a public function that was given NULL for one of up to four arguments. */
#define PT_NEED(...) PT_NEED_FOUR(__VA_ARGS__, true, true, true, true)
#define PT_NEED_FOUR(a, b, c, d, ...)                                                                        \
    do {                                                                                                     \
        int missing = !(a) ? 0 : !(b) ? 1 : !(c) ? 2 : !(d) ? 3 : -1;                                        \
        if (missing >= 0)                                                                                    \
            return PT_REFUSE("%s: '%s' is NULL", __func__, ((const char *[]){#a, #b, #c, #d})[missing]);     \
    } while (0)

/* The same for where a new handle goes, which is NULL from then on unless all goes well. */
#define PT_NEED_OUTPUT(argument)                                                                             \
    do {                                                                                                     \
        PT_NEED(argument);                                                                                   \
        *(argument) = NULL;                                                                                  \
    } while (0)

/* Returns the status of opening a handle, which the caller then gets, or which is freed. */
#define PT_HAND_OUT(call, opened, output, release)                                                           \
    __extension__({                                                                                          \
        pt_status outcome = (call);                                                                          \
        outcome == PT_OK ? (void)(*(output) = (opened)) : (release)(opened);                                 \
        outcome;                                                                                             \
    })

struct ptrain_device {
    ptrain_context *context;
    char name[16], description[256];
    int gpu;         /* its index, or -1 */
    bool is_for_run; /* so `open` is the run's, and NULL after its end */
    pt_device *open; /* NULL before its first use */
    pt_device own;
    pt_host_copier copier;
    ptrain_device *next; /* among those for runs */
};

struct ptrain_context {
    int users; /* the program, and each handle that was made from it */
    pt_world world;
    bool is_stranded; /* this worker has failed alone, so nothing that needs the others can be closed */
    pt_listener listener;
    int threads;
    ptrain_device cpu, *default_device, *run_devices;
    pt_gpu_list *list; /* once a GPU has been asked for */
    ptrain_device *gpus;
    pt_communicator communicator; /* between the CPUs, once a tensor has needed it */
    pt_words names;               /* that the devices' ledgers may point to */
};

struct ptrain_tensor {
    ptrain_device *device;
    pt_tensor elements;
    const char *name;
};

ptrain_context *pt_context_hold(ptrain_context *context);
/* A copy of the name that lasts as long as the context. */
pt_status pt_context_keep_name(ptrain_context *context, const char *name, const char **kept);
/* Takes the status of a call that all workers make, and notes whether this one has failed alone. */
pt_status pt_context_judge(ptrain_context *context, const pt_world *world, pt_status status);
pt_status pt_context_check_company(const ptrain_context *context); /* refuses a stranded worker */

void pt_handle_describe_cpu(ptrain_context *context);
pt_status pt_handle_open_device(ptrain_device *device);
/* The same, for tensors of `context` to be put on it. */
pt_status pt_handle_use_device(ptrain_device *device, const ptrain_context *context);
void pt_handle_close_devices(ptrain_context *context);
/* Refuses a tensor that is elsewhere, and names both devices. `other` is what lies on `device`. */
pt_status pt_handle_check_device(const ptrain_tensor *tensor, const ptrain_device *device, const char *other);

/* These check what a caller has passed. */
pt_status pt_handle_type(ptrain_type given, pt_type *type);
pt_status pt_handle_shape(int rank, const int64_t *sizes, pt_shape *shape);
pt_status pt_handle_sample_shape(int rank, const int64_t *sizes, pt_shape *shape);
pt_status pt_handle_check_rate(double learning_rate);
ptrain_type pt_handle_public_type(pt_type type);
const char *pt_handle_type_name(pt_type type); /* "fp32" */

pt_status pt_handle_take(ptrain_device *device, pt_type type, pt_shape shape, pt_tensor *elements);
/* Makes a handle for `elements` if `status` is PT_OK, and otherwise releases them. */
pt_status pt_handle_wrap(pt_status status, ptrain_device *device, pt_tensor *elements, const char *name,
                         ptrain_tensor **tensor);
/* Shares the elements where they have the type already. */
pt_status pt_handle_convert(ptrain_device *device, const pt_tensor *from, pt_type type, pt_tensor *to);
