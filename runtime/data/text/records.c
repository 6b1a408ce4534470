#include "runtime/data/text/records.h"

#include "runtime/base/fault.h"
#include "runtime/base/thread.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/io/formats/json_lines.h"
#include "runtime/io/spill.h"
#include "runtime/io/unicode.h"

#include <string.h>
#include <xxhash.h>

/* One thread's part of the work. */
typedef struct {
    const pt_data_options *options;
    pt_chat chat; /* the options', with a tokenizer of its own */
    pt_token_list tokens;
    pt_record_kind kind;
    pt_json_lines lines; /* that it has been given, */
    char *output;        /* and their records */
    size_t output_size;
    pt_fault fault;
    pthread_t thread;
    bool has_thread;
} reader;

static pt_status add_affix(reader *reader, bool is_after) {
    const pt_token_list *affix =
        reader->chat.bpe ? pt_bpe_affix(reader->chat.bpe, is_after) : &(pt_token_list){0};
    for (int64_t i = 0; i < affix->count; i++)
        if (!is_after || affix->items[i] != reader->options->end_token)
            PT_TRY(pt_token_list_append(&reader->tokens, &affix->items[i], 1));
    return PT_OK;
}

/* Learns from where its tokens first differ from those of its first `given` bytes. A start or end token that
 * the text has itself isn't doubled. */
static pt_status encode_text(reader *reader, const char *text, int64_t size, int64_t given) {
    pt_token_list *tokens = &reader->tokens;
    int32_t end = reader->options->end_token;
    if (end < 0)
        return PT_REFUSE("a record needs an end token, and neither the tokenizer nor the model names one; "
                         "give tokenizer_config.json an eos_token");
    PT_TRY(add_affix(reader, false));
    int64_t start = tokens->count;
    if (reader->chat.bpe)
        PT_TRY(pt_bpe_encode_marked(reader->chat.bpe, text, size, &given, 1, tokens));
    for (int64_t i = 0; i < size && !reader->chat.bpe; i++)
        PT_TRY(pt_token_list_append(tokens, &(int32_t){(unsigned char)text[i]}, 1));
    given -= pt_token_list_drop_repeat(tokens, start);
    for (int64_t last = tokens->count - 1;
         last >= start &&
         (tokens->items[last] == end || pt_bpe_is_blank(reader->chat.bpe, tokens->items[last]));
         last--)
        tokens->count = tokens->items[last] == end ? last : tokens->count;
    PT_TRY(add_affix(reader, true));
    PT_TRY(pt_token_list_append(tokens, &end, 1));
    for (int64_t i = pt_min(given, tokens->count - 1); i < tokens->count; i++)
        tokens->items[i] |= PT_LEARNED;
    return PT_OK;
}

static pt_status encode_completion(reader *reader, json_t *record, json_t *prompt, json_t *completion) {
    if (json_is_array(prompt) && json_is_array(completion)) {
        size_t given = json_array_size(prompt);
        reader->kind = PT_CHAT_RECORD;
        PT_TRY_ALLOCATION(json_array_extend(prompt, completion) == 0);
        return pt_chat_encode(&reader->chat, record, prompt, given, &reader->tokens);
    }
    if (!json_is_string(prompt) || !json_is_string(completion))
        return PT_REFUSE("its prompt and its completion are both strings, or both lists of messages");
    size_t given = json_string_length(prompt), size = given + json_string_length(completion);
    char *text;
    PT_NEW(text, size);
    memcpy(text, json_string_value(prompt), given);
    memcpy(text + given, json_string_value(completion), size - given);
    reader->kind = PT_COMPLETION_RECORD;
    pt_status status = encode_text(reader, text, (int64_t)size, (int64_t)given);
    free(text);
    return status;
}

static pt_status refuse_fields(json_t *record, const char *wanted) {
    pt_phrase fields = pt_json_list_fields(record);
    bool has_null = strstr(fields.text, " (null)");
    if (wanted)
        return PT_REFUSE("it has no field '%.40s', which data.text names, but only: %s", wanted, fields.text);
    return PT_REFUSE("a record has messages, or a prompt and a completion, or a text, but its fields are: "
                     "%s. %s",
                     fields.text[0] ? fields.text : "none",
                     json_object_get(record, "conversations")
                         ? "Turn ShareGPT's conversations into messages, each with a role and a content"
                     : has_null ? "Fill in what is null, or leave the record out"
                                : "Rename them, or name a text's as data.text");
}

static pt_status encode_record(reader *reader, json_t *record) {
    const char *named = reader->options->text;
    json_t *messages = pt_json_field(record, "messages"), *prompt = pt_json_field(record, "prompt"),
           *completion = pt_json_field(record, "completion"),
           *text = pt_json_field(record, named ? named : "text");
    reader->kind = messages && !named ? PT_CHAT_RECORD : PT_TEXT_RECORD;
    if (messages && !named)
        return json_is_array(messages) ? pt_chat_encode(&reader->chat, record, messages, 0, &reader->tokens)
                                       : PT_REFUSE("its messages aren't a list");
    if (prompt && completion && !named)
        return encode_completion(reader, record, prompt, completion);
    if (!text)
        return refuse_fields(record, named);
    return json_is_string(text)
               ? encode_text(reader, json_string_value(text), (int64_t)json_string_length(text), 0)
               : PT_REFUSE("its %s isn't a string", named ? named : "text");
}

static pt_status write_record(reader *reader, const pt_json_lines *lines, FILE *stream) {
    json_t *record;
    reader->tokens.count = 0;
    pt_status status = pt_json_lines_parse(lines, &record);
    if (status == PT_OK)
        status = encode_record(reader, record);
    json_decref(record);
    PT_TRY(status);
    if (reader->tokens.count == 0)
        return PT_REFUSE("it has no tokens");
    reader->tokens.items[0] &= ~PT_LEARNED; /* nothing comes before it */
    pt_record head = {(int32_t)reader->tokens.count, (int32_t)lines->number, reader->kind};
    pt_record_write(stream, head, reader->tokens.items, NULL, 0);
    return PT_OK;
}

static void *read_lines(void *context) {
    reader *reader = context;
    FILE *stream = open_memstream(&reader->output, &reader->output_size);
    pt_status status = PT_OK;
    while (stream && status == PT_OK && pt_json_lines_next(&reader->lines))
        status = PT_AT(write_record(reader, &reader->lines, stream), "line %s",
                       pt_text_number(reader->lines.number).text);
    bool is_whole = stream && !ferror(stream);
    is_whole &= stream && fclose(stream) == 0;
    pt_fault_note(&reader->fault, is_whole ? status : PT_FAIL("out of host memory"));
    return NULL;
}

/* Splits off the next megabyte or so. */
static pt_json_lines take_lines(pt_json_lines *rest) {
    pt_json_lines some = *rest;
    while (rest->next - some.next < PT_MIB && pt_json_lines_next(rest))
        continue;
    some.end = rest->next;
    return some;
}

typedef struct {
    const pt_data_options *options;
    const pt_file *file;
    reader *readers;
    int count;
} team;

/* Each round gives every thread some lines. Their records, and so the first error, come out in the file's
 * order. */
static pt_status write_records(void *context, FILE *stream) {
    enum { MOST_THREADS = 32 };
    team *team = context;
    int count = (int)pt_min(pt_min(pt_thread_count_cores(), MOST_THREADS), 1 + team->file->size / PT_MIB);
    PT_NEW(team->readers, count);
    while (team->count < count) {
        reader *next = &team->readers[team->count++];
        next->options = team->options;
        next->chat = *team->options->chat;
        next->chat.bpe = NULL;
        if (team->options->bpe)
            PT_TRY(pt_bpe_fork(team->options->bpe, &next->chat.bpe));
    }
    reader *first = team->readers, *end = first + count;
    pt_task_progress progress = {team->options->listener, "tokenizing"};
    int64_t evicted = 0;
    for (pt_json_lines rest = pt_json_lines_of(team->file); rest.next < rest.end && !ferror(stream);) {
        for (reader *next = first; next < end; next++) {
            next->lines = take_lines(&rest);
            next->has_thread = next + 1 < end && pt_thread_start(&next->thread, read_lines, next) == 0;
            if (!next->has_thread)
                read_lines(next);
        }
        for (reader *next = first; next < end; next++) {
            if (next->has_thread)
                pthread_join(next->thread, NULL);
            if (next->output)
                fwrite(next->output, 1, next->output_size, stream);
            free(next->output);
            next->output = NULL;
        }
        for (reader *next = first; next < end; next++)
            PT_TRY(pt_fault_raise(&next->fault));
        pt_file_pass(team->file, rest.next, &evicted);
        pt_task_progress_tell(&progress, 1 - (double)(rest.end - rest.next) / (double)team->file->size);
    }
    return PT_OK;
}

/* Of all but the file that decides the tokens. */
static uint64_t stamp_of(const pt_data_options *options) {
    const pt_chat *chat = options->chat;
    uint64_t facts[] = {options->bpe ? pt_bpe_stamp(options->bpe) : 0, (uint64_t)options->end_token,
                        XXH3_64bits(json_string_value(chat->source), json_string_length(chat->source)),
                        chat->tells_date ? (uint64_t)timegm(&(struct tm[]){chat->now}[0]) : 0,
                        options->text ? XXH3_64bits(options->text, strlen(options->text)) : 0};
    return XXH3_64bits(facts, sizeof facts);
}

pt_status pt_records_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set) {
    const pt_data_options *options = dataset->options;
    if (options->lacks_labels)
        return PT_REFUSE("predict doesn't read records; 'ptrain generate' answers a prompt, and 'ptrain "
                         "eval' scores records");
    if (pt_unicode_decode(file, options->encoding) != PT_OK)
        return PT_REFUSE("%s; save it as UTF-8 or set data.encoding", pt_error_message());
    team team = {options, file};
    pt_status status = pt_spill(pt_spill_key(file->stamp, "records", stamp_of(options)), write_records, &team,
                                &set->records.storage);
    for (int i = 0; i < team.count; i++) {
        pt_bpe_close(team.readers[i].chat.bpe);
        free(team.readers[i].tokens.items);
    }
    free(team.readers);
    PT_TRY(status);
    set->kind = PT_RECORD_ROWS;
    return pt_records_list(set);
}

pt_status pt_record_fit(const pt_record *record, int64_t context, bool truncates, int64_t *count) {
    *count = record->kind == PT_TEXT_RECORD ? record->count : pt_min(record->count, context);
    if (*count == record->count || truncates)
        return PT_OK;
    return PT_REFUSE("line %s: the record has %s, and the context is %s; shorten it, raise data.context if "
                     "the model has more positions, or cut it with data.truncate = true",
                     pt_text_number(record->line).text, pt_text_counted(record->count, "token").text,
                     pt_text_number(context).text);
}

bool pt_record_learns(const pt_record *record, int64_t count) {
    while (--count > 0)
        if (record->tokens[count] & PT_LEARNED)
            return true;
    return false;
}
