/* What [device] asks for, and what a worker is given. */
#pragma once

#include "parallel/comm/communicator.h"
#include "runtime/base/notice.h"
#include "runtime/device/platform.h"

typedef enum { PT_TRANSPORT_AUTO, PT_TRANSPORT_NCCL, PT_TRANSPORT_MPI } pt_transport_choice;

typedef enum { PT_ATTENTION_AUTO, PT_ATTENTION_FUSED, PT_ATTENTION_PLAIN } pt_attention_choice;

/* A worker's place among those of an elastic run, which stays as others leave. */
typedef struct {
    int count;              /* of the slots, in use or not; 0 where the run isn't elastic */
    int number, local;      /* its rank and its local rank, were they all in use */
    char gpu[PT_UUID_SIZE]; /* that it has had, or nothing: when one is lost, the others' indices may shift */
} pt_slot;

typedef struct {
    pt_device_type type;
    pt_reals ids;           /* GPUs by local rank; whole numbers */
    int64_t threads;        /* 0: the worker's share of the cores */
    pt_reals memory_limits; /* bytes: one for all, or by rank, or by local rank */
    bool autotune;
    enum { PT_GRAPHS_AUTO, PT_GRAPHS_ON, PT_GRAPHS_OFF } graphs;
    double timeout;
    pt_transport_choice transport;
    pt_attention_choice attention;
    pt_slot slot; /* no key */
} pt_device_options;

typedef struct {
    const pt_backend *backend;
    const pt_platform *platform; /* NULL on the CPU */
    pt_gpu gpu;                  /* its own, of that */
    pt_device_request request;
    const pt_transport *transport;
    const pt_transport *fallback; /* should that fail to connect; or NULL */
    pt_listener listener;         /* that hears of it */
    int sharers;                  /* of its device's memory, itself included */
    double crowding;              /* how many workers take turns on its cores or its GPU; 1 if none do */
    int64_t memory_limit;         /* 0: none */
    int cores;                    /* its share of them, and at least 1 */
    pt_phrase sharing;            /* "4 workers share 2 cores", or nothing */
} pt_placement;
