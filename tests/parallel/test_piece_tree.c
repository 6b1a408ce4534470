/* The tree in which pieces are added, the rounds in which replicas finish it, and sums in any order. */
#include "parallel/executor/piece_sums.h"
#include "runtime/cpu/cpu.h"
#include "tests/support/testing.h"

static void every_run_of_pieces_joins_into_its_subtrees(void **state) {
    for (pt_layout layout = {.pieces = 1}; layout.pieces <= 40; layout.pieces++)
        for (int first = 0; first < layout.pieces; first++) {
            pt_range stack[PT_MAX_SUBTREES];
            int depth = 0;
            for (int piece = first; piece < layout.pieces; piece++) {
                for (stack[depth++] = (pt_range){piece, 1};
                     depth > 1 && pt_layout_joins(&layout, stack[depth - 2], stack[depth - 1]); depth--)
                    stack[depth - 2].count += stack[depth - 1].count;
                pt_range run = {first, piece + 1 - first};
                for (int i = 0; i < depth; i++)
                    assert_int_equal(pt_layout_take_subtree(&layout, &run).count, stack[i].count);
                assert_int_equal(run.count, 0);
            }
            assert_true(first > 0 || depth == 1);
        }
}

static void the_longest_run_has_room(void **state) {
    pt_layout layout = {.pieces = PT_MAX_PIECES};
    assert_true(pt_layout_count_subtrees(&layout, (pt_range){1, PT_MAX_PIECES - 2}) < PT_MAX_SUBTREES);
}

/* For one bucket. */
static int count_messages_sent(int replicas, int rank) {
    pt_graph graph;
    pt_layout layout;
    pt_device device;
    pt_stage stage;
    pt_piece_sums sums;
    assert_ok(build_graph(&graph, PT_SHAPE(8), "a linear 8", NULL));
    assert_ok(
        pt_layout_plan(&layout, &(pt_layout_options){.pieces = replicas}, &graph, replicas, replicas, NULL));
    assert_ok(pt_device_open(&device, &pt_cpu_backend, (pt_device_request){0}));
    pt_portion portion = pt_layout_portion_of(&layout, rank);
    assert_ok(pt_stage_open(&stage, &device, &graph, &portion, 0));
    assert_ok(pt_piece_sums_open(&sums, &stage, &layout, rank));
    assert_ok(pt_piece_sums_open_bucket(&sums, &(pt_instruction){PT_OPEN_BUCKET}));
    int messages = 0;
    for (int round = 0; round < pt_layout_count_rounds(&layout); round++) {
        pt_piece_transfers list = {0};
        assert_ok(pt_piece_sums_exchange(&sums, &(pt_instruction){PT_REDUCE_GRADS, .round = round}, &list));
        for (int i = 0; i < list.count; i++) {
            messages += list.transfers[i].kind == PT_TRANSFER_SEND;
            assert_true(round > 0 || list.transfers[i].peer / 8 == rank / 8); /* within a host */
        }
        while (list.sent_count > 0)
            pt_tensor_release(&list.sent[--list.sent_count]);
        free(list.transfers);
        free(list.sent);
    }
    pt_piece_sums_close(&sums);
    pt_stage_close(&stage);
    pt_device_close(&device);
    pt_layout_destroy(&layout);
    pt_graph_destroy(&graph);
    return messages;
}

static void one_of_256_replicas_sends_18_messages(void **state) {
    assert_int_equal(count_messages_sent(8, 3), 7);
    assert_int_equal(count_messages_sent(256, 77), 7 + 7 + 3 + 1);
}

static void every_shard_reaches_its_owner(void **state) {
    for (int replicas = 1; replicas <= 300; replicas++) {
        pt_layout layout = {.mesh = pt_mesh_of_replicas(replicas), .most_peers = 8};
        for (int replica = 0; replica < replicas; replica++) {
            pt_range part = {0, replicas};
            for (int number = 0; pt_layout_round(&layout, number).size > 1; number++) {
                pt_round round = pt_layout_round(&layout, number);
                pt_range own = pt_range_piece(part.count, round.size, replica / round.stride % round.size);
                part = (pt_range){part.first + own.first, own.count};
            }
            assert_int_equal(part.count, 1);
            assert_int_equal(pt_layout_shard_owner(&layout, replica), part.first);
            assert_int_equal(pt_layout_shard_holder(&layout, (int)part.first), replica);
        }
    }
}

static double add_exactly(const double *terms, int count, int step) {
    double digits[PT_DIGITS] = {0};
    for (int i = 0; i < count; i++)
        for (int place = 0; place < PT_DIGITS; place++)
            digits[place] += pt_digit_of(terms[i * step % count], place, pt_digit_scale(place));
    return pt_digits_total(digits, 1);
}

static void exact_sums_depend_on_no_order(void **state) {
    double terms[1001] = {0x1p53};
    for (int i = 1; i < PT_LENGTH(terms); i++)
        terms[i] = 0.5; /* which a plain sum would lose after the first, and keep before it */
    for (int step = 1; step <= 1000; step += 333)
        assert_true(add_exactly(terms, PT_LENGTH(terms), step) == 0x1p53 + 500);
    assert_false(isfinite(add_exactly((double[]){1, INFINITY}, 2, 1)));
    assert_false(isfinite(add_exactly((double[]){NAN, 1}, 2, 1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_run_of_pieces_joins_into_its_subtrees),
        cmocka_unit_test(the_longest_run_has_room),
        cmocka_unit_test(one_of_256_replicas_sends_18_messages),
        cmocka_unit_test(every_shard_reaches_its_owner),
        cmocka_unit_test(exact_sums_depend_on_no_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
