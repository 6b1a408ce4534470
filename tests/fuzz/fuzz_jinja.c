/* Any bytes, as a template over a short conversation. */
#include "runtime/io/jinja/jinja.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    json_t *variables = json_pack("{s:[{s:s, s:s}, {s:s, s:n, s:[i, f, b]}]}", "messages", "role", "user",
                                  "content", " é\n", "role", "assistant", "content", "calls", 1, 0.5, true),
           *text = NULL;
    pt_range spans[2] = {0};
    pt_jinja *template = NULL;
    if (pt_jinja_parse((const char *)bytes, (int64_t)size, &template) == PT_OK &&
        pt_jinja_render(
            template,
            &(pt_jinja_input){variables, {.tm_mday = 1}, json_object_get(variables, "messages"), spans},
            &text) == PT_OK)
        for (int i = 0; i < PT_LENGTH(spans); i++)
            if (spans[i].first + spans[i].count > (int64_t)json_string_length(text))
                abort();
    pt_jinja_free(template);
    json_decref(variables);
    json_decref(text);
    return 0;
}
