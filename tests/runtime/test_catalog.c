/* Made-up data sets go through the code that finds and downloads the real ones. */
#include "runtime/data/builtin/catalog.h"
#include "runtime/io/net/cache.h"
#include "runtime/io/net/checksum.h"
#include "tests/support/file_server.h"

#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RECORD = 3073, RECORDS = 8, BATCHES = 3, WORKERS = 4 };

static file_server server;
static pt_catalog_entry pictures, digits, letters; /* an archive, and two namesakes of four arrays */
static pt_words checksums;

#define shell(...) assert_int_equal(system(pt_phrase_of(__VA_ARGS__).text), 0)

/* By a program that isn't ours. */
static const char *checksum_of(const char *folder, const char *name) {
    shell("sha256sum %s/%s > checksum", folder, name);
    char *line = read_text("checksum");
    assert_ok(pt_words_add(&checksums, line, PT_SHA256_DIGITS));
    free(line);
    return checksums.items[checksums.count - 1];
}

static void publish_pictures(void) {
    static const char *const names[BATCHES] = {"data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"};
    pictures = (pt_catalog_entry){.format = PT_CIFAR_BATCHES,
                                  .class_names = "cat, dog",
                                  .publication = {.name = "pictures", .folders = {"batches"}}};
    assert_ok(pt_folder_create("batches"));
    uint64_t state = 0;
    for (int batch = 0; batch < BATCHES; batch++) {
        unsigned char bytes[RECORDS * RECORD];
        for (int i = 0; i < PT_LENGTH(bytes); i++)
            bytes[i] = (unsigned char)(i % RECORD < 2 ? batch + i % RECORD : draw(&state, 256));
        write_bytes(pt_path_in("batches", names[batch]).text, bytes, sizeof bytes);
        pictures.publication.files[batch] =
            (pt_published_file){names[batch], checksum_of("batches", names[batch])};
    }
    shell("mkdir pictures && tar -czf pictures/all.tar.gz batches");
    pictures.publication.archive = (pt_published_file){"all.tar.gz", checksum_of("pictures", "all.tar.gz")};
}

static void publish_arrays(pt_catalog_entry *entry, const char *name, unsigned char mark,
                           const pt_catalog_entry *namesake) {
    static const char *const names[] = {"train-images", "train-labels", "test-images", "test-labels"};
    *entry = (pt_catalog_entry){
        .publication = {.name = name, .folders = {"Tool/raw"}, .namesake = &namesake->publication}};
    assert_ok(pt_folder_create(name));
    for (int i = 0; i < PT_LENGTH(names); i++) {
        const unsigned char idx[] = {0, 0, 8, 1, 0, 0, 0, 2, mark, (unsigned char)i};
        write_bytes(pt_path_in(name, names[i]).text, idx, sizeof idx);
        entry->publication.files[i] = (pt_published_file){names[i], checksum_of(name, names[i])};
    }
    shell("gzip %s/*", name);
}

static int set_up(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    setenv("no_proxy", "127.0.0.1", 1);
    setenv("PTRAIN_DATA", "own", 1);
    setenv("XDG_DATA_DIRS", "nowhere:system", 1);
    setenv("XDG_CACHE_HOME", "cache", 1);
    publish_pictures();
    publish_arrays(&digits, "digits", 'd', &letters);
    publish_arrays(&letters, "letters", 'l', &digits);
    start_file_server(&server);
    return 0;
}

static int tear_down(void **state) {
    stop_file_server(&server);
    pt_words_destroy(&checksums);
    return leave_scratch_folder(state);
}

static void use_mirror(int port, const char *manner) {
    setenv("PTRAIN_MIRROR", pt_phrase_of("http://127.0.0.1:%d/%s", port, manner).text, 1);
}

static int start_afresh(void **state) {
    shell("rm -rf own system cache other && mkdir own");
    use_mirror(server.port, "whole");
    pictures.publication.sources[0] = digits.publication.sources[0] = "https://makers.invalid";
    count_new_requests(&server);
    return 0;
}

static bool are_right(const pt_catalog_entry *entry, const pt_labelled_arrays *arrays) {
    if (entry->format == PT_FOUR_ARRAYS)
        return arrays->train_inputs.data[0] == (unsigned char)entry->publication.name[0] &&
               arrays->test_labels.data[1] == 3 && arrays->class_names.count == 0;
    return pt_shape_equal(arrays->train_inputs.shape, PT_SHAPE(2 * RECORDS, 3, 32, 32)) &&
           arrays->train_labels.data[RECORDS] == 1 &&
           arrays->train_inputs.data[RECORDS * (RECORD - 1)] == 2 && arrays->test_labels.data[0] == 2 &&
           strcmp(arrays->class_names.items[1], "dog") == 0;
}

static pt_status load(const pt_catalog_entry *entry) {
    pt_labelled_arrays arrays = {0};
    pt_status status = pt_catalog_load_entry(entry, NULL, &arrays);
    if (status == PT_OK && !are_right(entry, &arrays))
        status = PT_FAIL("the data are wrong");
    pt_labelled_arrays_close(&arrays);
    return status;
}

static int count_cached(const char *name) {
    pt_words names = {0};
    assert_ok(pt_folder_list(pt_path_in("cache/ptrain", name).text, &names));
    int count = names.count;
    pt_words_destroy(&names);
    return count;
}

static pid_t start_worker(pt_cache_lock *inherited) {
    pid_t worker = fork();
    assert_true(worker >= 0);
    if (worker > 0)
        return worker;
    pt_cache_lock_release(inherited);
    pt_status status = load(&pictures);
    write_text("message", "%s", pt_error_message());
    _exit((int)status);
}

static int status_of(pid_t worker) {
    int status;
    assert_int_equal(waitpid(worker, &status, 0), worker);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* The lock is the first thing that a worker sleeps for. */
static void wait_until_asleep(pid_t worker) {
    for (bool is_asleep = false; !is_asleep; sched_yield()) {
        char *facts = read_text(pt_phrase_of("/proc/%d/stat", (int)worker).text);
        is_asleep = strstr(facts, ") S ") || strstr(facts, ") Z ");
        free(facts);
    }
}

static void line_up_workers(pt_cache_lock *lock, pid_t *workers, int count) {
    assert_ok(pt_folder_create("cache/ptrain"));
    pt_cache_lock_take(lock, "cache/ptrain/pictures.lock");
    for (int i = 0; i < count; i++) {
        workers[i] = start_worker(lock);
        wait_until_asleep(workers[i]);
    }
}

static void files_are_downloaded_once_and_mended(void **state) {
    for (int run = 0; run < 2; run++) {
        assert_ok(load(&pictures));
        assert_ok(load(&digits));
    }
    assert_int_equal(count_new_requests(&server), 1 + 4);
    write_text("cache/ptrain/pictures/test_batch.bin", "damaged");
    write_text("cache/ptrain/digits/test-images.gz", "damaged");
    assert_ok(load(&pictures));
    assert_ok(load(&digits));
    assert_int_equal(count_new_requests(&server), 2);
    assert_int_equal(count_cached("pictures"), BATCHES);
    assert_int_equal(count_cached("digits"), 4);
}

static void workers_share_one_download(void **state) {
    pt_cache_lock lock = {0};
    pid_t workers[WORKERS];
    line_up_workers(&lock, workers, WORKERS);
    pt_cache_lock_release(&lock);
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(status_of(workers[i]), PT_OK);
    assert_int_equal(count_new_requests(&server), 1);
}

static void workers_share_one_failure_but_a_later_run_tries_again(void **state) {
    pt_cache_lock lock = {0};
    pid_t workers[WORKERS];
    use_mirror(server.port, "whole/nowhere");
    line_up_workers(&lock, workers, WORKERS);
    pt_cache_lock_release(&lock);
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(status_of(workers[i]), PT_REFUSED);
    assert_int_equal(count_new_requests(&server), 1);
    shell("grep -q 'status 404' message");
    use_mirror(server.port, "whole");
    assert_ok(load(&pictures));
}

static void what_has_the_wrong_checksum_is_not_kept(void **state) {
    shell(
        "mkdir -p other/pictures && tar -cf other/pictures/all.tar.gz batches && cp -r letters other/digits");
    use_mirror(server.port, "whole/other");
    assert_refused(load(&pictures), "all.tar.gz: it has the wrong checksum");
    assert_refused(load(&digits), "train-images.gz: it has the wrong checksum");
    assert_int_equal(count_cached("pictures") + count_cached("digits"), 0);
}

static void an_endless_answer_is_not_awaited(void **state) {
    pt_catalog_entry smaller = pictures;
    smaller.publication.most_bytes = PT_KIB;
    assert_refused(load(&smaller), "more than the 1.0 KiB expected");
    assert_int_equal(count_new_requests(&server), 1);
}

static void a_cut_connection_is_resumed_while_that_helps(void **state) {
    static const char *const manners[] = {"resumed", "restarted", "cut"};
    for (int i = 0; i < PT_LENGTH(manners); i++) {
        start_afresh(state);
        use_mirror(server.port, manners[i]);
        assert_int_equal(load(&pictures), i < 2 ? PT_OK : PT_REFUSED);
        assert_int_equal(count_new_requests(&server), 2);
        assert_int_equal(count_cached("pictures"), i < 2 ? BATCHES : 0);
    }
}

static void interruptions_leave_no_pile(void **state) {
    use_mirror(server.port, "stalled");
    for (int run = 0; run < 3; run++) {
        pid_t worker = start_worker(&(pt_cache_lock){0});
        char mark;
        assert_int_equal(read(server.stalls, &mark, 1), 1);
        kill(worker, SIGKILL);
        assert_int_equal(status_of(worker), -1);
        assert_int_equal(count_cached("pictures"), 1);
    }
    use_mirror(server.port, "whole");
    assert_ok(load(&pictures));
    assert_int_equal(count_cached("pictures"), BATCHES);
}

static void the_next_source_stands_in_for_one_that_is_down(void **state) {
    pt_phrase down = pt_phrase_of("http://127.0.0.1:%d", server.dead_port);
    pt_phrase up = pt_phrase_of("http://127.0.0.1:%d/whole/pictures", server.port);
    pt_catalog_entry entry = pictures;
    entry.publication.sources[0] = down.text;
    entry.publication.sources[1] = up.text;
    unsetenv("PTRAIN_MIRROR");
    assert_ok(load(&entry));
}

static void without_a_server_the_message_says_what_to_put_where(void **state) {
    use_mirror(server.dead_port, "whole");
    assert_refused(load(&digits), "`ptrain fetch CONFIG`");
    assert_contains(pt_error_message(),
                    "train-images.gz, train-labels.gz, test-images.gz, test-labels.gz from");
    assert_refused(load(&pictures), "to cache/ptrain/pictures unless they share it. Or put all.tar.gz from");
    shell("cp pictures/all.tar.gz cache/ptrain/pictures");
    assert_ok(load(&pictures));

    pt_labelled_arrays arrays = {0};
    assert_refused(pt_catalog_load(PT_MNIST, NULL, &arrays), "t10k-labels-idx1-ubyte.gz from https://");
    assert_refused(pt_catalog_load(PT_CIFAR10, NULL, &arrays), "cifar-10-binary.tar.gz from https://");
    pt_labelled_arrays_close(&arrays);
}

static void files_are_found_as_users_have_them(void **state) {
    static const char *const ways[] = {
        "cp digits/* batches/* own",
        "cp -r digits batches own && gunzip own/digits/*",
        "mkdir own/Tool && cp -r digits own/Tool/raw && cp pictures/* own",
        "mkdir -p system/datasets && cp -r digits pictures system/datasets",
        "cp letters/* batches/* own && mkdir -p cache/ptrain && cp -r digits cache/ptrain",
        "cp digits/* own && tar --format=pax -cf own/all.tar.gz ./batches",
    };
    for (int i = 0; i < PT_LENGTH(ways); i++) {
        start_afresh(state);
        shell("%s", ways[i]);
        assert_ok(load(&pictures));
        assert_ok(load(&digits));
        assert_int_equal(count_new_requests(&server), 0);
    }
}

static void a_users_damaged_copy_is_named(void **state) {
    shell("cp -r batches own && echo >> own/batches/data_batch_2.bin");
    assert_refused(load(&pictures), "own/batches/data_batch_2.bin: it has the wrong checksum");
    shell("tar -C own --remove-files -czf own/all.tar.gz batches");
    assert_refused(load(&pictures), "own/all.tar.gz: its data_batch_2.bin has the wrong checksum");
    shell("tar -czf own/all.tar.gz batches/data_batch_1.bin");
    assert_refused(load(&pictures), "the archive has no data_batch_2.bin");
    shell("tar -c batches/*.bin | head -c 30000 > own/all.tar.gz");
    assert_refused(load(&pictures), "the archive is cut off");
    shell("{ tar -c batches/data_batch_1.bin | head -c 25600; seq 1000; } > own/all.tar.gz");
    assert_refused(load(&pictures), "the archive is damaged at byte 25,600");
    write_text("own/all.tar.gz", "<html>");
    assert_refused(load(&pictures), "not a tar archive");
}

static void a_cache_that_cant_be_made_is_explained(void **state) {
    write_text("cache", "a file");
    assert_refused(load(&digits), "set XDG_CACHE_HOME");
}

#define fresh_test(test) cmocka_unit_test_setup(test, start_afresh)

int main(void) {
    const struct CMUnitTest tests[] = {
        fresh_test(files_are_downloaded_once_and_mended),
        fresh_test(workers_share_one_download),
        fresh_test(workers_share_one_failure_but_a_later_run_tries_again),
        fresh_test(what_has_the_wrong_checksum_is_not_kept),
        fresh_test(an_endless_answer_is_not_awaited),
        fresh_test(a_cut_connection_is_resumed_while_that_helps),
        fresh_test(interruptions_leave_no_pile),
        fresh_test(the_next_source_stands_in_for_one_that_is_down),
        fresh_test(without_a_server_the_message_says_what_to_put_where),
        fresh_test(files_are_found_as_users_have_them),
        fresh_test(a_users_damaged_copy_is_named),
        fresh_test(a_cache_that_cant_be_made_is_explained),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
