/* fetch_model hf:OWNER/NAME prints the snapshot's folder, for tests/python/test_hub.py. */
#include "runtime/io/net/hub.h"

static void show(void *context, const char *line) {
    fprintf(stderr, "%s\n", line);
}

int main(int count, char **arguments) {
    char *folder = NULL;
    pt_listener listener = {.hear = show};
    pt_phrase commit;
    pt_status status = count == 2 ? pt_hub_find_commit(arguments[1], &(pt_hub_request){&listener}, &commit)
                                  : PT_REFUSE("usage: fetch_model hf:OWNER/NAME");
    if (status == PT_OK)
        status = pt_hub_fetch(arguments[1], commit.text, &(pt_hub_request){&listener}, &folder);
    if (status == PT_OK)
        printf("%s\n", folder);
    else
        show(NULL, pt_error_message());
    free(folder);
    return (int)status;
}
