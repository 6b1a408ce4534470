/* Lets the Python tests call the decoders. Each line of input is a request:
 *
 *   check PATH
 *   decode PATH CHANNELS LEAST_SIDE   gives height, width and channels as int32, then the pixels
 *   resample PATH CHANNELS LEAST_SIDE FROM HEIGHT WIDTH WANTED   where a box is four numbers
 *   render PATH      of a JSON object of variables, one of which is the template
 *   open FOLDER      gives the tokenizer's size, end of text and fingerprint as int64, and keeps it
 *   encode PATH      gives ids as int32
 *   spell PATH       gives the bytes of such ids
 *
 * Each answer is a line with a status and a length, and then so many bytes: the result, or the message. */
#include "runtime/data/image/resample.h"
#include "runtime/data/text/bpe.h"
#include "runtime/io/jinja/jinja.h"

#include <string.h>

enum { MOST_NUMBERS = 12 };

typedef struct {
    const char *verb, *path;
    int numbers[MOST_NUMBERS];
    pt_file file;
    pt_image image;
    FILE *answer;
} request;

static pt_status resample(const request *request) {
    const int *numbers = request->numbers;
    pt_box from = {numbers[2], numbers[3], numbers[4], numbers[5]};
    pt_box wanted = {numbers[8], numbers[9], numbers[10], numbers[11]};
    size_t size = (size_t)request->image.channels * (size_t)wanted.height * (size_t)wanted.width;
    unsigned char *planes;
    PT_NEW(planes, size);
    pt_status status =
        pt_image_resample(&request->image, from, (pt_resizing){numbers[6], numbers[7]}, wanted, planes);
    fwrite(planes, 1, size, request->answer);
    free(planes);
    return status;
}

static pt_status serve_image(request *request) {
    pt_image *image = &request->image;
    if (strcmp(request->verb, "check") == 0)
        return pt_image_check(&request->file);
    PT_TRY(pt_image_decode(&request->file, request->numbers[0], request->numbers[1], PT_ON_WHITE, image));
    if (strcmp(request->verb, "resample") == 0)
        return resample(request);
    fwrite((int32_t[]){image->height, image->width, image->channels}, sizeof(int32_t), 3, request->answer);
    fwrite(image->pixels, (size_t)image->width * (size_t)image->channels << image->is_deep,
           (size_t)image->height, request->answer);
    return PT_OK;
}

static pt_status open_tokenizer(const request *request, pt_bpe **bpe) {
    pt_bpe_close(*bpe);
    PT_TRY(pt_bpe_open(request->path, bpe));
    int64_t facts[] = {pt_bpe_size(*bpe), pt_bpe_end_of_text(*bpe), (int64_t)pt_bpe_fingerprint(*bpe)};
    fwrite(facts, sizeof facts, 1, request->answer);
    return PT_OK;
}

static pt_status write_tokens(void *stream, const int32_t *tokens, int64_t count) {
    fwrite(tokens, sizeof *tokens, (size_t)count, stream);
    return PT_OK;
}

static pt_status spell(const request *request, const pt_bpe *bpe) {
    const int32_t *tokens = (const int32_t *)request->file.bytes;
    for (int64_t i = 0; i < request->file.size / (int64_t)sizeof *tokens; i++) {
        int size;
        const char *bytes = pt_bpe_token_bytes(bpe, tokens[i], &size);
        if (!bytes)
            return PT_REFUSE("no token %d", tokens[i]);
        fwrite(bytes, 1, (size_t)size, request->answer);
    }
    return PT_OK;
}

static pt_status render(const request *request) {
    json_t *variables = json_loadb((const char *)request->file.bytes, (size_t)request->file.size,
                                   JSON_ALLOW_NUL, NULL),
           *text = NULL;
    const json_t *source = json_object_get(variables, "template");
    pt_jinja *template = NULL;
    pt_status status =
        pt_jinja_parse(json_string_value(source), (int64_t)json_string_length(source), &template);
    if (status == PT_OK)
        status = pt_jinja_render(
            template, &(pt_jinja_input){variables, {.tm_year = 124, .tm_mon = 6, .tm_mday = 5}}, &text);
    if (status == PT_OK)
        fwrite(json_string_value(text), 1, json_string_length(text), request->answer);
    pt_jinja_free(template);
    json_decref(variables);
    json_decref(text);
    return status;
}

static pt_status serve(request *request, pt_bpe **bpe) {
    if (strcmp(request->verb, "open") == 0)
        return open_tokenizer(request, bpe);
    PT_TRY(pt_file_read(request->path, &request->file));
    if (strcmp(request->verb, "render") == 0)
        return render(request);
    if (strcmp(request->verb, "encode") == 0)
        return pt_bpe_encode(*bpe, (const char *)request->file.bytes, request->file.size, write_tokens,
                             request->answer);
    return strcmp(request->verb, "spell") == 0 ? spell(request, *bpe) : serve_image(request);
}

static void answer(char *line, pt_bpe **bpe) {
    request request = {.verb = strsep(&line, " ")};
    request.path = strsep(&line, " \n");
    for (int i = 0; i < MOST_NUMBERS && line; i++)
        request.numbers[i] = (int)strtol(line, &line, 10);
    char *result;
    size_t size;
    request.answer = open_memstream(&result, &size);
    pt_status status = serve(&request, bpe);
    fclose(request.answer);
    if (status != PT_OK)
        size = strlen(pt_error_message());
    printf("%d %zu\n", status, size);
    fwrite(status == PT_OK ? result : pt_error_message(), 1, size, stdout);
    fflush(stdout);
    free(result);
    pt_image_destroy(&request.image);
    pt_file_close(&request.file);
}

int main(void) {
    pt_bpe *bpe = NULL;
    for (char line[1024]; fgets(line, sizeof line, stdin);)
        answer(line, &bpe);
    pt_bpe_close(bpe);
    return 0;
}
