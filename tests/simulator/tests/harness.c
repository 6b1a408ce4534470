#include "harness.h"

#include "device/short_floats.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_VALUES = 4096 };

static pid_t fork_child(void) {
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static bool succeeded(pid_t child) {
    int status;
    return waitpid(child, &status, 0) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static void set_environment(const char *pairs) {
    for (char **entry = environ; *entry;) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        bool matters = strstr(name, "SIMULATED_") == name || strstr(name, "CUDA_") == name ||
                       strstr(name, "NCCL_") == name;
        if (matters && strcmp(name, "SIMULATED_SEED") != 0)
            unsetenv(name);
        else
            entry++;
    }
    static char text[512];
    snprintf(text, sizeof text, "CMOCKA_TEST_ABORT=1 %s", pairs ? pairs : "");
    for (char *pair = strtok(text, " "); pair; pair = strtok(NULL, " "))
        putenv(pair);
}

static bool holds_all(const char *output, const char *phrases) {
    while (*phrases) {
        size_t length = strcspn(phrases, "|");
        if (!memmem(output, strlen(output), phrases, length))
            return false;
        phrases += length + (phrases[length] == '|');
    }
    return true;
}

void run_scenario(void **state) {
    const struct scenario *scenario = *state;
    FILE *errors = tmpfile();
    assert_non_null(errors);
    pid_t child = fork_child();
    if (child == 0) {
        dup2(fileno(errors), STDERR_FILENO);
        dup2(fileno(errors), STDOUT_FILENO);
        /* cmocka's handlers would carry on with the next case in this process. */
        static const int caught[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
        for (size_t index = 0; index < sizeof caught / sizeof *caught; index++)
            signal(caught[index], SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        set_environment(scenario->environment);
        scenario->body();
        exit(0);
    }
    bool as_expected = succeeded(child) != scenario->crashes;
    static char output[1 << 14];
    rewind(errors);
    output[fread(output, 1, sizeof output - 1, errors)] = '\0';
    fclose(errors);
    if (!as_expected || (scenario->reports ? !holds_all(output, scenario->reports) : *output != '\0')) {
        fputs(output, stderr);
        fail_msg("%s",
                 as_expected ? "the reports are not those expected" : "the process did not end as expected");
    }
}

void in_processes(int count, void (*body)(int index)) {
    for (int index = 0; index < count; index++) {
        if (fork_child() == 0) {
            body(index);
            exit(0);
        }
    }
    /* In the order they end: the first failure ends this process, and so those that wait for the failed one.
     */
    for (int index = 0; index < count; index++)
        assert_true(succeeded(-1));
}

static void (*blocking_body)(void);
static _Atomic pid_t blocking_thread;

static void *block(void *unused) {
    blocking_thread = gettid();
    blocking_body();
    fail_msg("%s", "the thread was not blocked");
    return unused;
}

/* A thread that spins or yields is only ever switched out against its will. */
static long sleeps_of(pid_t thread) {
    static const char label[] = "\nvoluntary_ctxt_switches:";
    char path[64], text[1 << 14] = "";
    snprintf(path, sizeof path, "/proc/self/task/%ld/status", (long)thread);
    FILE *file = fopen(path, "r");
    assert_true(file && fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    const char *line = strstr(text, label);
    assert_non_null(line);
    return line ? strtol(line + strlen(label), NULL, 10) : 0;
}

void run_until_blocked(void (*body)(void), const _Atomic int *progress) {
    pthread_t thread;
    blocking_body = body;
    OK(pthread_create(&thread, NULL, block, NULL));
    OK(pthread_detach(thread));
    while (!blocking_thread)
        sched_yield();
    int seen;
    do {
        seen = *progress;
        for (long before = sleeps_of(blocking_thread); sleeps_of(blocking_thread) < before + 100;)
            sched_yield();
    } while (seen != *progress);
}

uint64_t counted(enum counter counter) {
    static uint64_t readings[COUNTERS];
    return simulated_count(counter) - ++readings[counter];
}

cudaStream_t new_stream(void) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaEvent_t mark(cudaStream_t stream) {
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    OK(cudaEventRecord(event, stream));
    return event;
}

float elapsed(cudaEvent_t start, cudaEvent_t end) {
    float milliseconds;
    OK(cudaEventSynchronize(start));
    OK(cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    return milliseconds;
}

void *upload(const void *values, size_t bytes) {
    void *device;
    OK(cudaMalloc(&device, bytes));
    if (values) {
        OK(cudaMemcpy(device, values, bytes, cudaMemcpyHostToDevice));
        OK(cudaStreamSynchronize(NULL));
    }
    return device;
}

void download(void *values, const void *device, size_t bytes) {
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(values, device, bytes, cudaMemcpyDeviceToHost));
}

void *upload_as(cudaDataType type, const float *values, size_t count) {
    static uint16_t bits[MOST_VALUES];
    assert_true(count >= 1 && count <= MOST_VALUES);
    if (type == CUDA_R_32F || !values)
        return upload(values, count * (type == CUDA_R_32F ? 4 : 2));
    for (size_t index = 0; index < count; index++)
        bits[index] = type == CUDA_R_16F ? float_to_half(values[index]) : float_to_bfloat(values[index]);
    return upload(bits, count * 2);
}

void download_as(cudaDataType type, float *values, const void *device, size_t count) {
    static uint16_t bits[MOST_VALUES];
    assert_true(count >= 1 && count <= MOST_VALUES);
    if (type == CUDA_R_32F) {
        download(values, device, count * 4);
        return;
    }
    download(bits, device, count * 2);
    for (size_t index = 0; index < count; index++)
        values[index] = type == CUDA_R_16F ? half_to_float(bits[index]) : bfloat_to_float(bits[index]);
}

void expect_values(cudaDataType type, const void *device, const float *expected, size_t count) {
    static float values[MOST_VALUES];
    download_as(type, values, device, count);
    for (size_t index = 0; index < count; index++)
        if (values[index] != expected[index])
            fail_msg("element %zu is %.9g, not %.9g", index, values[index], expected[index]);
}
