/* A conversation is rendered once, whole, since a template may treat a message otherwise once later ones
 * follow. The renderer says which output each message gave. */
#include "runtime/data/text/chat.h"

#include "runtime/io/unicode.h"

#include "runtime/io/formats/json.h"
#include <string.h>

static pt_status render(const pt_chat *chat, json_t *record, json_t *messages, bool asks, pt_range *spans,
                        json_t **text) {
    json_t *variables = json_pack("{s:O, s:b, s:O?, s:n}", "messages", messages, "add_generation_prompt",
                                  asks, "tools", json_object_get(record, "tools"), "documents"),
           *value;
    PT_TRY_ALLOCATION(variables);
    json_object_update_missing(variables, json_object_get(record, "chat_template_kwargs"));
    const char *key;
    json_object_foreach (pt_bpe_settings(chat->bpe), key, value)
        if (json_is_string(value) && pt_path_has_suffix(key, "_token") && !json_object_get(variables, key))
            json_object_set(variables, key, value);
    pt_status status = pt_jinja_render(
        chat->template, &(pt_jinja_input){variables, chat->now, spans ? messages : NULL, spans}, text);
    json_decref(variables);
    return PT_AT(status, "the chat template");
}

static int64_t common_start(const char *a, int64_t a_size, const json_t *b) {
    int64_t size = 0;
    while (size < pt_min(a_size, (int64_t)json_string_length(b)) && a[size] == json_string_value(b)[size])
        size++;
    while (size > 0 && size < a_size && (a[size] & 0xC0) == 0x80)
        size--;
    return size;
}

/* A conversation on its way to tokens. */
typedef struct {
    const pt_chat *chat;
    json_t *record, *messages, *text;
    pt_range *spans; /* by message */
    int64_t *marks;  /* the start and the end of each answer */
    int64_t mark_count;
    int32_t turn_end; /* of the last answer, or -1 */
} conversation;

/* How much of the whole the first messages give by themselves; -1 unless it starts with all of that. */
static int64_t measure_start(const conversation *conversation, size_t count) {
    json_t *some = json_array(), *text = NULL;
    for (size_t i = 0; i < count; i++)
        json_array_append(some, json_array_get(conversation->messages, i));
    int64_t size = count == 0 ? 0
                   : render(conversation->chat, conversation->record, some, false, NULL, &text) == PT_OK
                       ? (int64_t)json_string_length(text)
                       : -1;
    if (common_start(json_string_value(conversation->text), (int64_t)json_string_length(conversation->text),
                     text) < size)
        size = -1;
    json_decref(some);
    json_decref(text);
    return size;
}

/* For a template that has no loop over the messages themselves. */
static pt_status find_span(const conversation *conversation, size_t index, pt_range *span) {
    int64_t start = measure_start(conversation, index), end = measure_start(conversation, index + 1);
    *span = (pt_range){start, end - start};
    return start >= 0 && end > start
               ? PT_OK
               : PT_REFUSE("the chat template leaves it out, or doesn't show where it stands");
}

static bool is_within(const char *text, int64_t size, const char *part, size_t length) {
    return memmem(text, (size_t)size, part, length) != NULL;
}

/* Whether the conversation reads the same without a message's tool calls. */
static bool drops_calls(const conversation *conversation, size_t index) {
    json_t *messages = json_copy(conversation->messages),
           *message = json_copy(json_array_get(messages, index)), *text = NULL;
    json_object_del(message, "tool_calls");
    json_array_set_new(messages, index, message);
    bool is_same = render(conversation->chat, conversation->record, messages, false, NULL, &text) == PT_OK &&
                   json_equal(text, conversation->text);
    json_decref(messages);
    json_decref(text);
    return is_same;
}

static pt_status check_tool_calls(const conversation *conversation, size_t index, const char *text,
                                  int64_t size) {
    const json_t *calls = json_object_get(json_array_get(conversation->messages, index), "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i),
                     *function = json_object_get(call, "function") ? json_object_get(call, "function") : call;
        const char *name = pt_json_text(function, "name"), *arguments = pt_json_text(function, "arguments");
        if (!is_within(text, size, name, strlen(name)) || (i == 0 && drops_calls(conversation, index)))
            return PT_REFUSE(
                "the chat template leaves out its tool_calls; name one that has them as data.chat_template");
        if (strchr(arguments, '"') && !is_within(text, size, arguments, strlen(arguments)))
            return PT_REFUSE("the chat template would escape the arguments of its tool_calls a second time; "
                             "write them as an object, not as a string");
    }
    return PT_OK;
}

/* An answer starts after the header with which a model is asked for it. */
static pt_status mark_answer(conversation *conversation, size_t index) {
    const json_t *header = conversation->chat->header;
    pt_range span = conversation->spans[index];
    if (span.count == 0)
        PT_TRY(find_span(conversation, index, &span));
    const char *text = json_string_value(conversation->text) + span.first,
               *found =
                   memmem(text, (size_t)span.count, json_string_value(header), json_string_length(header));
    PT_TRY(check_tool_calls(conversation, index, text, span.count));
    int64_t *marks = conversation->marks + conversation->mark_count;
    marks[0] = span.first + (found ? found - text + (int64_t)json_string_length(header)
                                   : common_start(text, span.count, header));
    marks[1] = span.first + span.count;
    if (conversation->mark_count > 0 && marks[0] < marks[-1])
        return PT_REFUSE("the chat template puts it before an earlier message");
    conversation->mark_count += 2;
    return PT_OK;
}

static pt_status check_message(const json_t *message) {
    const char *role = pt_json_text(message, "role");
    const json_t *content = json_object_get(message, "content");
    if (!*role)
        return PT_REFUSE("a message is an object with a role and a content%s",
                         json_object_get(message, "from") ? ", not ShareGPT's from and value" : "");
    if (!pt_word_is_among(role, "system developer user assistant tool ipython"))
        return PT_REFUSE(
            "it has the role '%.40s'; the roles are system, developer, user, assistant, tool and ipython",
            role);
    const json_t *calls = pt_json_field(message, "tool_calls"), *weight = pt_json_field(message, "weight");
    if ((calls && !json_is_array(calls)) || pt_json_field(message, "function_call"))
        return PT_REFUSE("its calls are to stand in a list, as tool_calls");
    if (weight && !json_is_boolean(weight) &&
        !(json_is_number(weight) && (json_number_value(weight) == 0 || json_number_value(weight) == 1)))
        return PT_REFUSE("its weight is neither 0 nor 1");
    bool is_result = strstr("tool ipython", role), is_call = json_array_size(calls) > 0;
    if (json_is_string(content) || (is_result && content) || (is_call && (!content || json_is_null(content))))
        return PT_OK;
    return PT_REFUSE("its content %s", json_is_array(content)
                                           ? "is a list of parts; join their texts into one string"
                                       : content ? "isn't a string"
                                                 : "is missing");
}

static bool is_answer(const json_t *message) {
    const json_t *weight = json_object_get(message, "weight"); /* as OpenAI's files have it */
    return strcmp(pt_json_text(message, "role"), "assistant") == 0 && !json_is_false(weight) &&
           !(json_is_number(weight) && json_number_value(weight) == 0);
}

/* An answer is learned up to the special token that ends it, which may also be the first after it. White
 * space that follows is the template's. */
static void learn(conversation *conversation, pt_token_list *tokens, int64_t first, int64_t end) {
    const pt_bpe *bpe = conversation->chat->bpe;
    int64_t last = end - 1;
    while (last > first && pt_bpe_is_blank(bpe, tokens->items[last]))
        last--;
    if (last < first || !pt_bpe_is_special(bpe, tokens->items[last]))
        last = end < tokens->count && tokens->items[end] == pt_bpe_end_of_text(bpe) ? end : -1;
    conversation->turn_end = last >= 0 ? tokens->items[last] : -1;
    int64_t own_end = last - 1;
    while (own_end > first && pt_bpe_is_blank(bpe, tokens->items[own_end]))
        own_end--;
    if (own_end >= first && tokens->items[own_end] == tokens->items[last]) /* its content had it already */
        while (last > own_end)
            tokens->items[last--] = -1;
    for (int64_t i = first; i < (last >= 0 ? last + 1 : end); i++)
        tokens->items[i] |= PT_LEARNED;
}

static pt_status label(conversation *conversation, pt_token_list *tokens) {
    const int64_t *marks = conversation->marks;
    for (int64_t i = 0; i < conversation->mark_count; i += 2)
        learn(conversation, tokens, marks[i], marks[i + 1]);
    int32_t end = pt_bpe_end_of_text(conversation->chat->bpe);
    bool is_open = conversation->turn_end < 0 && marks[conversation->mark_count - 1] == tokens->count;
    int64_t kept = 0;
    for (int64_t i = 0; i < tokens->count; i++)
        if (tokens->items[i] >= 0)
            tokens->items[kept++] = tokens->items[i];
    tokens->count = kept;
    return is_open && end >= 0 ? pt_token_list_append(tokens, &(int32_t){end | PT_LEARNED}, 1) : PT_OK;
}

static pt_status encode(conversation *conversation, size_t first_learned, pt_token_list *tokens) {
    json_t *messages = conversation->messages;
    size_t count = json_array_size(messages);
    bool has_calls = false;
    for (size_t i = 0; i < count; i++) {
        PT_TRY_AT(check_message(json_array_get(messages, i)), "message %zu", i + 1);
        has_calls |= json_array_size(json_object_get(json_array_get(messages, i), "tool_calls")) > 0;
    }
    if (*pt_json_text(conversation->record, "system") &&
        !pt_word_is_among(pt_json_text(json_array_get(messages, 0), "role"), "system developer"))
        return PT_REFUSE(
            "its system prompt stands beside its messages; make it the first of them, with the role system");
    PT_NEW(conversation->spans, count);
    PT_NEW(conversation->marks, 2 * count);
    if (render(conversation->chat, conversation->record, messages, false, conversation->spans,
               &conversation->text) != PT_OK)
        return PT_REFUSE(
            "%s%s", pt_error_message(),
            has_calls ? "; does it take tool_calls, and a message that has those without a content?" : "");
    for (size_t i = first_learned; i < count; i++)
        if (is_answer(json_array_get(messages, i)))
            PT_TRY_AT(mark_answer(conversation, i), "message %zu", i + 1);
    if (conversation->mark_count == 0)
        return PT_REFUSE("no message is the assistant's, so there is nothing to learn");
    PT_TRY(pt_bpe_encode_marked(conversation->chat->bpe, json_string_value(conversation->text),
                                (int64_t)json_string_length(conversation->text), conversation->marks,
                                conversation->mark_count, tokens));
    return label(conversation, tokens);
}

static pt_status encode_and_free(conversation *conversation, size_t first_learned, pt_token_list *tokens) {
    pt_status status = encode(conversation, first_learned, tokens);
    json_decref(conversation->text);
    free(conversation->spans);
    free(conversation->marks);
    return status;
}

static pt_status check_template(const pt_chat *chat) {
    if (!chat->bpe)
        return PT_REFUSE("messages need a tokenizer: %s",
                         chat->refusal.text[0] ? chat->refusal.text : "set data.tokenizer");
    return chat->template
               ? PT_OK
               : PT_REFUSE("messages need a chat template, and %s; name a file as data.chat_template",
                           chat->source ? chat->refusal.text : "the tokenizer has none");
}

pt_status pt_chat_encode(const pt_chat *chat, json_t *record, json_t *messages, size_t first_learned,
                         pt_token_list *tokens) {
    PT_TRY(check_template(chat));
    return encode_and_free(&(conversation){chat, record, messages}, first_learned, tokens);
}

pt_status pt_chat_encode_prompt(const pt_chat *chat, const char *prompt, pt_token_list *tokens) {
    PT_TRY(check_template(chat));
    json_t *messages = json_pack("[{s:s, s:s}]", "role", "user", "content", prompt), *text = NULL;
    pt_status status = render(chat, NULL, messages, true, NULL, &text);
    if (status == PT_OK)
        status = pt_bpe_encode(chat->bpe, json_string_value(text), (int64_t)json_string_length(text),
                               pt_token_list_append, tokens);
    json_decref(messages);
    json_decref(text);
    return status;
}

/* A made-up exchange shows the header and the end of a turn. A template that refuses it has neither. */
static pt_status probe(pt_chat *chat) {
    json_t *messages = json_pack("[{s:s, s:s}]", "role", "user", "content", "Hello"), *plain = NULL,
           *asking = NULL;
    bool renders = render(chat, NULL, messages, false, NULL, &plain) == PT_OK &&
                   render(chat, NULL, messages, true, NULL, &asking) == PT_OK;
    const char *text = renders ? json_string_value(asking) : "";
    chat->header = json_string(text + common_start(text, (int64_t)strlen(text), plain));
    json_array_append_new(messages, json_pack("{s:s, s:s}", "role", "assistant", "content", "Hi"));
    conversation exchange = {chat, NULL, messages};
    pt_token_list tokens = {0};
    if (chat->header && encode_and_free(&exchange, 0, &tokens) == PT_OK)
        chat->turn_end = exchange.turn_end;
    free(tokens.items);
    json_decref(messages);
    json_decref(plain);
    json_decref(asking);
    return chat->header ? PT_OK : PT_FAIL("out of host memory");
}

static pt_status read_source(const char *path, pt_file *file, json_t **source) {
    PT_TRY(pt_file_read_up_to(path, PT_JINJA_MOST_SOURCE, file));
    PT_TRY(pt_unicode_decode(file, NULL));
    int mark = pt_unicode_mark_bytes(file);
    *source = file->size > mark ? json_stringn((const char *)file->bytes + mark, (size_t)(file->size - mark))
                                : NULL;
    return *source ? PT_OK : PT_REFUSE("the file is empty");
}

pt_status pt_chat_open(pt_chat *chat, pt_bpe *bpe, const char *path, time_t now) {
    *chat = (pt_chat){bpe, .turn_end = -1};
    gmtime_r(&now, &chat->now);
    if (!bpe)
        return PT_OK;
    json_t *own = json_object_get(pt_bpe_settings(bpe), "chat_template");
    pt_file file = {0};
    pt_status status = path ? read_source(path, &file, &chat->source) : PT_OK;
    pt_file_close(&file);
    PT_TRY_AT(status, "data.chat_template: %s", path);
    chat->source = path ? chat->source : json_is_string(own) ? json_incref(own) : NULL;
    if (!chat->source)
        return PT_OK;
    status = pt_jinja_parse(json_string_value(chat->source), (int64_t)json_string_length(chat->source),
                            &chat->template);
    if (status == PT_REFUSED && !path) {
        chat->refusal = pt_phrase_of("the tokenizer's can't be used: %.400s", pt_error_message());
        pt_jinja_free(chat->template);
        chat->template = NULL;
        return PT_OK;
    }
    PT_TRY_AT(status, "data.chat_template: %s", path);
    chat->tells_date = strstr(json_string_value(chat->source), "strftime_now") != NULL;
    return probe(chat);
}

void pt_chat_close(pt_chat *chat) {
    pt_jinja_free(chat->template);
    json_decref(chat->source);
    json_decref(chat->header);
    *chat = (pt_chat){0};
}
