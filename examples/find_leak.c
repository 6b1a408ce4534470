/* Finding a leak with the tracker. Each round should end as it began, but the log shows a '+' that no '-'
 * ever matches, with the tensor's name and the line of the mark after it. */
#include <ptrain.h>

#include <stdlib.h>

enum { ROUNDS = 3 };

static void check(ptrain_status status) {
    if (status == PTRAIN_OK)
        return;
    fprintf(stderr, "error: %s\n", ptrain_error());
    exit(status);
}

int main(void) {
    ptrain_context *context;
    ptrain_tracker *tracker;
    ptrain_tensor *weights, *forgotten[ROUNDS];
    check(ptrain_open(&context));
    ptrain_device *device = ptrain_device_best(context);
    check(ptrain_tensor_normal(device, PTRAIN_FP32, PTRAIN_SHAPE(32, 512), 0, 1, 0, &weights));
    check(ptrain_tensor_set_name(weights, "weights"));
    check(ptrain_tracker_open(device, stdout, &tracker));

    for (int round = 0; round < ROUNDS; round++) {
        ptrain_tensor *batch, *scores;
        check(ptrain_tensor_uniform(device, PTRAIN_FP32, PTRAIN_SHAPE(256, 32), -1, 1, round, &batch));
        check(ptrain_tensor_multiply(batch, weights, &scores));
        check(ptrain_tensor_set_name(scores, "scores"));
        ptrain_tensor_free(batch);
        forgotten[round] = scores; /* the leak */
        check(PTRAIN_MARK(tracker));
    }

    for (int round = 0; round < ROUNDS; round++)
        ptrain_tensor_free(forgotten[round]);
    check(PTRAIN_MARK(tracker));
    check(ptrain_memory_report(device, PTRAIN_AT_PEAK, stdout));
    ptrain_tracker_free(tracker);
    ptrain_tensor_free(weights);
    ptrain_close(context);
    return 0;
}
