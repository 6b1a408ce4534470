/* Makes up the files that table.ini, photos.ini and chat.ini read as they are shipped. usage: make_samples
 * FOLDER */
#include "runtime/base/math/random.h"
#include "runtime/io/file.h"

#include <jpeglib.h>
#include <math.h>
#include <png.h>

static double draw(double lowest, double highest) {
    static uint64_t count;
    return lowest + (highest - lowest) *
                        pt_random_unit(pt_philox(pt_random_for(0, "samples", "", 0), count++).word[0]);
}

static void write_flat(FILE *table, int id, bool is_for_sale) {
    static const char *const districts[] = {"Harbour", "Old Town", "\"Park, north\"", "Université"},
                             *const heatings[] = {"gas", "heat pump", "stove"};
    static const double prices[] = {4100, 5200, 3300, 3800}, extras[] = {0, 25000, -15000};
    int district = (int)draw(0, 4), heating = (int)draw(0, 3), year = (int)draw(1920, 2025);
    double area = draw(30, 130),
           price = area * prices[district] + extras[heating] + 600.0 * (year - 1970) + draw(-8000, 8000);
    fprintf(table, "F%04d,%s,%.1f,%d,%s,%s", id, districts[district], area, (int)(area / 30 + draw(0, 1)),
            draw(0, 1) < 0.03 ? "" : pt_phrase_of("%d", year).text, heatings[heating]);
    fprintf(table, is_for_sale ? "\n" : ",%.0f\n", 100 * round(price / 100));
}

static pt_status write_flats(const char *path, pt_range ids, bool are_for_sale) {
    FILE *table = fopen(path, "we");
    if (!table)
        return PT_FAIL("can't write %s", path);
    fprintf(table, "id,district,area,rooms,built,heating%s\n", are_for_sale ? "" : ",price");
    for (int i = 0; i < ids.count; i++)
        write_flat(table, (int)ids.first + i, are_for_sale);
    return fclose(table) == 0 ? PT_OK : PT_FAIL("can't write %s", path);
}

enum { CHEQUERS, RINGS, STRIPES, PATTERNS };
static const char *const pattern_names[PATTERNS] = {"chequers", "rings", "stripes"};

static pt_status write_jpeg(const char *path, const png_image *size, unsigned char *pixels) {
    FILE *file = fopen(path, "we");
    if (!file)
        return PT_FAIL("can't write %s", path);
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&(struct jpeg_error_mgr){0})};
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_width = size->width;
    jpeg.image_height = size->height;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (; jpeg.next_scanline < size->height; pixels += (size_t)3 * size->width)
        jpeg_write_scanlines(&jpeg, &pixels, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return fclose(file) == 0 ? PT_OK : PT_FAIL("can't write %s", path);
}

static pt_status write_picture(const char *path, int pattern) {
    enum { LONGEST = 96 };
    static unsigned char pixels[LONGEST * LONGEST * 3];
    png_image image = {.version = PNG_IMAGE_VERSION, .format = PNG_FORMAT_RGB};
    image.width = (png_uint_32)draw(64, LONGEST);
    image.height = (png_uint_32)draw(64, LONGEST);
    double angle = draw(0, M_PI), pitch = draw(0.3, 0.6), colours[2][3];
    for (int i = 0; i < 6; i++)
        colours[i / 3][i % 3] = i < 3 ? draw(0, 110) : draw(145, 255);
    unsigned char *pixel = pixels;
    for (png_uint_32 row = 0; row < image.height; row++)
        for (png_uint_32 column = 0; column < image.width; column++) {
            double x = pitch * (column - image.width / 2.0), y = pitch * (row - image.height / 2.0);
            double along = sin(x * cos(angle) + y * sin(angle)),
                   across = sin(y * cos(angle) - x * sin(angle));
            bool is_light = (pattern == RINGS     ? sin(hypot(x, y))
                             : pattern == STRIPES ? along
                                                  : along * across) > 0;
            for (int channel = 0; channel < 3; channel++)
                *pixel++ = (unsigned char)colours[is_light][channel];
        }
    if (pt_path_has_suffix(path, ".jpg"))
        return write_jpeg(path, &image, pixels);
    return png_image_write_to_file(&image, path, 0, pixels, 0, NULL) ? PT_OK
                                                                     : PT_FAIL("can't write %s", path);
}

static pt_status write_png(const char *folder, int number, int side, png_uint_32 format,
                           const unsigned char *pixels) {
    pt_path path = pt_path_in(folder, pt_phrase_of("%03d.png", number).text);
    png_image image = {.version = PNG_IMAGE_VERSION, (png_uint_32)side, (png_uint_32)side, format};
    PT_TRY(pt_folder_create(folder));
    return png_image_write_to_file(&image, path.text, 0, pixels, 0, NULL)
               ? PT_OK
               : PT_FAIL("can't write %s", path.text);
}

/* A circle and a square of any light colours on a dark, noisy ground; and a mask that numbers them 1 and 2.
 */
static pt_status write_shapes(const char *folder, int number) {
    enum { SIDE = 48, CIRCLE = 1, SQUARE };
    unsigned char pixels[SIDE * SIDE][3], mask[SIDE * SIDE] = {0};
    double colours[SQUARE + 1][3];
    for (int shape = 0; shape <= SQUARE; shape++) {
        double x = draw(10, SIDE - 10), y = draw(10, SIDE - 10), radius = draw(6, 10);
        for (int channel = 0; channel < 3; channel++)
            colours[shape][channel] = shape > 0 ? draw(100, 225) : draw(0, 70);
        for (int row = 0; row < SIDE && shape > 0; row++)
            for (int column = 0; column < SIDE; column++)
                if ((shape == CIRCLE ? hypot : fmax)(fabs(column - x), fabs(row - y)) < radius)
                    mask[row * SIDE + column] = (unsigned char)shape;
    }
    for (int i = 0; i < 3 * SIDE * SIDE; i++)
        pixels[i / 3][i % 3] = (unsigned char)(colours[mask[i / 3]][i % 3] + draw(0, 30));
    PT_TRY(write_png(pt_path_in(folder, "shapes").text, number, SIDE, PNG_FORMAT_RGB, *pixels));
    return write_png(pt_path_in(folder, "shape_masks").text, number, SIDE, PNG_FORMAT_GRAY, mask);
}

static pt_status write_reviews(const char *path) {
    static const char *const things[] = {"soup",    "room",   "film",   "service",
                                         "battery", "garden", "ending", "view"},
                             *const verdicts[][4] = {{"was a real delight", "made my week",
                                                      "is the best I know", "is lovely, truly"},
                                                     {"arrives on Tuesday", "is on the second floor",
                                                      "was there", "comes in a box"},
                                                     {"was a waste of money", "let me down",
                                                      "is awful, sadly", "fell apart"}},
                             *const moods[] = {"pleased", "neutral", "annoyed"};
    FILE *file = fopen(path, "we");
    if (!file)
        return PT_FAIL("can't write %s", path);
    fputs("id,review,mood\n", file);
    for (int i = 0; i < 96; i++)
        fprintf(file, "%d,\"The %s %s.\",%s\n", i + 1, things[i / 12], verdicts[i % 3][i / 3 % 4],
                moods[i % 3]);
    return fclose(file) == 0 ? PT_OK : PT_FAIL("can't write %s", path);
}

/* Questions of a few kinds, which a sailor answers in one sentence between a greeting and a farewell. */
static void write_chat(FILE *file) {
    static const char *const things[][3] = {{"banana", "yellow", "fruit"},     {"cherry", "red", "fruit"},
                                            {"crow", "black", "bird"},         {"swan", "white", "bird"},
                                            {"carrot", "orange", "vegetable"}, {"pea", "green", "vegetable"},
                                            {"poppy", "red", "flower"},        {"sapphire", "blue", "gem"}};
    static const char *const capitals[][2] = {{"Norway", "Oslo"},  {"Japan", "Tokyo"},   {"Egypt", "Cairo"},
                                              {"Peru", "Lima"},    {"Kenya", "Nairobi"}, {"Spain", "Madrid"},
                                              {"Canada", "Ottawa"}};
    static const char *const openings[] = {"", "", "Hello! ", "Quick question: ", "Please help me. "};
    const char *const *thing = things[(int)draw(0, PT_LENGTH(things))],
                      *const *capital = capitals[(int)draw(0, PT_LENGTH(capitals))];
    int a = (int)draw(1, 10), b = (int)draw(1, 10);
    const pt_phrase exchanges[][2] = {
        {pt_phrase_of("What colour is a %s?", thing[0]), pt_phrase_of("A %s is %s.", thing[0], thing[1])},
        {pt_phrase_of("Tell me about the %s.", thing[0]),
         pt_phrase_of("The %s is a %s, and it is %s.", thing[0], thing[2], thing[1])},
        {pt_phrase_of("What is the capital of %s?", capital[0]),
         pt_phrase_of("The capital of %s is %s.", capital[0], capital[1])},
        {pt_phrase_of("Where is %s?", capital[1]), pt_phrase_of("%s is in %s.", capital[1], capital[0])},
        {pt_phrase_of("Add %d and %d.", a, b), pt_phrase_of("%d and %d make %d.", a, b, a + b)}};
    const pt_phrase *exchange = exchanges[(int)draw(0, PT_LENGTH(exchanges))];
    fprintf(file,
            "{\"messages\": [{\"role\": \"user\", \"content\": \"%s%s\"}, {\"role\": \"assistant\", "
            "\"content\": \"Ahoy! %s Fair winds!\"}]}\n",
            openings[(int)draw(0, PT_LENGTH(openings))], exchange[0].text, exchange[1].text);
}

static pt_status write_chats(const char *path, int count) {
    FILE *file = fopen(path, "we");
    if (!file)
        return PT_FAIL("can't write %s", path);
    for (int i = 0; i < count; i++)
        write_chat(file);
    return fclose(file) == 0 ? PT_OK : PT_FAIL("can't write %s", path);
}

static pt_status make_samples(const char *folder) {
    enum { FLATS = 1000, PICTURES_A_CLASS = 20, NEW_ONES = 6, CHATS = 200, SHAPES = 200 };
    PT_TRY(pt_folder_create(pt_path_in(folder, "new_patterns").text));
    PT_TRY(write_flats(pt_path_in(folder, "flats.csv").text, (pt_range){1, FLATS}, false));
    PT_TRY(write_flats(pt_path_in(folder, "new_flats.csv").text, (pt_range){FLATS + 1, NEW_ONES}, true));
    for (int i = 0; i < PATTERNS * PICTURES_A_CLASS; i++) {
        pt_path class = pt_path_in(folder, pt_phrase_of("patterns/%s", pattern_names[i % PATTERNS]).text);
        PT_TRY(pt_folder_create(class.text));
        PT_TRY(write_picture(
            pt_path_in(class.text, pt_phrase_of("%02d.%s", i, i < 10 ? "png" : "jpg").text).text,
            i % PATTERNS));
    }
    for (int i = 0; i < NEW_ONES; i++)
        PT_TRY(write_picture(pt_path_in(folder, pt_phrase_of("new_patterns/%d.png", i + 1).text).text,
                             i % PATTERNS));
    PT_TRY(write_chats(pt_path_in(folder, "chats.jsonl").text, CHATS));
    for (int i = 0; i < SHAPES; i++)
        PT_TRY(write_shapes(folder, i));
    return write_reviews(pt_path_in(folder, "reviews.csv").text);
}

int main(int count, char **arguments) {
    pt_status status = count == 2 ? make_samples(arguments[1]) : PT_REFUSE("usage: make_samples FOLDER");
    if (status != PT_OK)
        fprintf(stderr, "%s\n", pt_error_message());
    return (int)status;
}
