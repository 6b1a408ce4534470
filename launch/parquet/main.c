/* ptrain-parquet csv|json [IGNORED COLUMN...]: writes the rows of the Parquet file that is its standard input
 * to its standard output. Standard error gets how far it has come, from 0 to 1, or why it
 * stops.
 *
 * It is a process by itself because DuckDB needs a newer C++ library than oneDNN may have loaded. And DuckDB
 * gets descriptors, so that no name is taken for a glob, a URL or SQL. */
#include "runtime/base/shared_library.h"
#include "runtime/base/text.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libduckdb.so"
#define INPUT "'/proc/self/fd/0'"
#define SOURCE "read_parquet(" INPUT ")"

/* The part of duckdb.h that is needed, which has been stable since DuckDB 1.0. Its handles are pointers, and
 * its functions return 0 for success. */
typedef struct {
    void *private_words[6];
} result;
typedef struct {
    double percentage;
    uint64_t rows, all_rows;
} query_progress;
enum { PENDING_NOT_READY = 1, PENDING_ERROR };

int duckdb_open(const char *path, void **database);
int duckdb_connect(void *database, void **connection);
int duckdb_query(void *connection, const char *sql, result *result);
int duckdb_prepare(void *connection, const char *sql, void **statement);
const char *duckdb_prepare_error(void *statement);
int duckdb_pending_prepared(void *statement, void **pending);
int duckdb_pending_execute_task(void *pending);
int duckdb_execute_pending(void *pending, result *result);
const char *duckdb_pending_error(void *pending);
query_progress duckdb_query_progress(void *connection);
const char *duckdb_result_error(result *result);
uint64_t duckdb_row_count(result *result);
char *duckdb_value_varchar(result *result, uint64_t column, uint64_t row);
void duckdb_free(void *memory);
void duckdb_destroy_result(result *result);

/* clang-format off */
#define FOR_EACH_FUNCTION(X) \
    X(duckdb_open) X(duckdb_connect) X(duckdb_query) X(duckdb_prepare) X(duckdb_prepare_error) \
    X(duckdb_pending_prepared) X(duckdb_pending_execute_task) X(duckdb_execute_pending) X(duckdb_pending_error) \
    X(duckdb_query_progress) X(duckdb_result_error) X(duckdb_row_count) X(duckdb_value_varchar) X(duckdb_free) \
    X(duckdb_destroy_result)
/* clang-format on */

typedef struct {
    FOR_EACH_FUNCTION(PT_FUNCTION)
    bool as_json;
    pt_words ignored;
    void *database, *connection, *statement, *pending;
    result result;
} converter;

/* scripts/setup leaves a link beside the program. It is followed, as the library has its own beside it. */
static pt_status load(converter *api) {
    const pt_symbol symbols[] = {FOR_EACH_FUNCTION(PT_SYMBOL)};
    char *own = realpath("/proc/self/exe", NULL), *link = NULL;
    pt_status status = pt_text_set(&link, "%s/" LIBRARY, own ? dirname(own) : "");
    char *beside = status == PT_OK ? realpath(link, NULL) : NULL;
    status = pt_shared_library_load(beside ? beside : LIBRARY, symbols, PT_LENGTH(symbols));
    free(own);
    free(link);
    free(beside);
    return status == PT_OK
               ? PT_OK
               : PT_REFUSE("Parquet is read through DuckDB's library (%s). Install conda, mamba or "
                           "micromamba and run scripts/setup again; or put " LIBRARY
                           ", from conda-forge's libduckdb or from duckdb.org, on LD_LIBRARY_PATH",
                           pt_error_message());
}

static pt_status refuse(const char *cause) {
    cause = cause ? cause : "";
    return PT_REFUSE("its Parquet data can't be read: %.*s", (int)pt_min((int64_t)strcspn(cause, "\n"), 300),
                     cause);
}

static pt_status ask(converter *api, const char *sql) {
    api->duckdb_destroy_result(&api->result);
    return api->duckdb_query(api->connection, sql, &api->result) == 0
               ? PT_OK
               : refuse(api->duckdb_result_error(&api->result));
}

static void write_quoted(FILE *sql, char quote, const char *text) {
    fputc(quote, sql);
    for (; *text; text++)
        fprintf(sql, "%c%.*s", *text, *text == quote, &quote);
    fputc(quote, sql);
}

/* A column goes by its place, from 1. `classes` is a JSON list of the names that its numbers stand for. */
static pt_status write_column(const converter *api, int place, const char *name, const char *type,
                              const char *classes, FILE *sql) {
    bool has_bytes = strstr(type, "BLOB"),
         is_nested = has_bytes || strchr(type, '[') || strstr(type, "STRUCT") || strstr(type, "MAP");
    if (is_nested && !api->as_json && !pt_words_match(&api->ignored, name))
        return PT_REFUSE(
            "its column '%.60s' holds %.60s, and a table's cells are numbers and names; save such data as "
            "an array or as files, or if it isn't wanted, list it in data.ignore",
            name, type);
    if (api->as_json ? has_bytes : is_nested) {
        fputs(api->as_json ? "NULL" : "0", sql);
    } else if (classes && *classes == '[' && !is_nested && strstr(type, "INT")) {
        fprintf(sql, "CASE WHEN #%d >= 0 THEN from_json(", place);
        write_quoted(sql, '\'', classes);
        fprintf(sql, ", '[\"VARCHAR\"]')[#%d::BIGINT + 1] END", place);
    } else if (api->as_json && pt_word_is_among(type, "FLOAT DOUBLE")) { /* JSON has no NaN */
        fprintf(sql, "CASE WHEN isfinite(#%d) THEN #%d END", place, place);
    } else {
        fprintf(sql, "#%d", place);
    }
    fputs(" AS ", sql);
    write_quoted(sql, '"', name);
    return PT_OK;
}

/* pandas saves a shuffled frame's row numbers as a column, and the hub's data sets their classes' names in
 * the metadata. */
static pt_status choose_columns(converter *api, FILE *sql) {
    PT_TRY(ask(api, "SELECT column_name, column_type, json_extract((SELECT first(decode(value)) FROM "
                    "parquet_kv_metadata(" INPUT
                    ") WHERE key = 'huggingface'), '/info/features/' || column_name || "
                    "'/names')::VARCHAR FROM (DESCRIBE FROM " SOURCE ")"));
    pt_status status = PT_OK;
    for (uint64_t i = 0, written = 0; i < api->duckdb_row_count(&api->result) && status == PT_OK; i++) {
        char *facts[3];
        for (int fact = 0; fact < PT_LENGTH(facts); fact++)
            facts[fact] = api->duckdb_value_varchar(&api->result, (uint64_t)fact, i);
        if (fnmatch("__index_level_*__", facts[0], 0) != 0) {
            fputs(written++ > 0 ? ", " : "", sql);
            status = write_column(api, (int)i + 1, facts[0], facts[1], facts[2], sql);
        }
        for (int fact = 0; fact < PT_LENGTH(facts); fact++)
            api->duckdb_free(facts[fact]);
    }
    return status;
}

static pt_status run(converter *api, const char *sql) {
    if (api->duckdb_prepare(api->connection, sql, &api->statement) != 0)
        return refuse(api->duckdb_prepare_error(api->statement));
    if (api->duckdb_pending_prepared(api->statement, &api->pending) != 0)
        return refuse(api->duckdb_pending_error(api->pending));
    int state;
    for (int told = 0; (state = api->duckdb_pending_execute_task(api->pending)) == PENDING_NOT_READY;) {
        int percent = (int)api->duckdb_query_progress(api->connection).percentage;
        if (percent > told)
            fprintf(stderr, "%.2f\n", (told = percent) / 100.0);
    }
    if (state == PENDING_ERROR)
        return refuse(api->duckdb_pending_error(api->pending));
    api->duckdb_destroy_result(&api->result);
    return api->duckdb_execute_pending(api->pending, &api->result) == 0
               ? PT_OK
               : refuse(api->duckdb_result_error(&api->result));
}

/* One thread keeps the rows' order without holding them. */
static pt_status convert(converter *api) {
    PT_TRY(load(api));
    if (api->duckdb_open(NULL, &api->database) != 0 ||
        api->duckdb_connect(api->database, &api->connection) != 0)
        return PT_FAIL("DuckDB can't start");
    PT_TRY(ask(api, "SET threads = 1; SET autoinstall_known_extensions = false; SET temp_directory = ''; "
                    "SET enable_progress_bar = true; SET enable_progress_bar_print = false"));
    char *sql = NULL;
    size_t size;
    FILE *text = open_memstream(&sql, &size);
    PT_TRY_ALLOCATION(text);
    fputs("COPY (SELECT ", text);
    pt_status status = choose_columns(api, text);
    fprintf(text, " FROM " SOURCE ") TO '/proc/self/fd/1' (FORMAT %s, USE_TMP_FILE false)",
            api->as_json ? "json" : "csv, HEADER");
    if (fclose(text) != 0)
        status = PT_FAIL("out of host memory");
    if (status == PT_OK)
        status = run(api, sql);
    free(sql);
    return status;
}

/* The process ends with all that DuckDB holds. */
int main(int count, char **arguments) {
    pt_status status =
        count < 2
            ? PT_REFUSE("this is ptrain's helper, which it starts by itself")
            : convert(&(converter){.as_json = strcmp(arguments[1], "json") == 0, {arguments + 2, count - 2}});
    if (status != PT_OK)
        fprintf(stderr, "%s\n", pt_error_message());
    _Exit((int)status);
}
