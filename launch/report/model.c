/* The layer table, and heat maps of the weights. */
#include "launch/report/page.h"

#include "runtime/io/formats/safetensors.h"

#include <math.h>
#include <openssl/evp.h>
#include <png.h>

void pt_page_layers(FILE *page, const json_t *layers) {
    fputs("<section id=layers><h2>Layers</h2><p>Shape, output and FLOPs are one sample's; FLOPs count "
          "forward's matrix products and convolutions.</p>\n",
          page);
    pt_page_table(page, (const char *[]){"layer", "type", "shape", ">parameters", ">trainable", ">FLOPs",
                                         ">weights", ">output", NULL});
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_json_text(layer, "name"));
        pt_page_cell(page, false, pt_json_text(layer, "type"));
        pt_page_cell(page, false, pt_json_shape(layer).text);
        for (const char *const *key = (const char *[]){"parameters", "trainable_parameters", "flops", NULL};
             *key; key++)
            pt_page_cell(page, true,
                         pt_json_number(layer, *key) > 0 ? pt_page_figure(pt_json_number(layer, *key)).text
                                                         : "-");
        for (const char *const *key = (const char *[]){"weight_bytes", "output_bytes", NULL}; *key; key++)
            pt_page_cell(page, true,
                         pt_json_count(layer, *key) > 0 ? pt_text_bytes(pt_json_count(layer, *key)).text
                                                        : "-");
    }
    pt_page_end_table(page);
    fputs("</section>\n", page);
}

enum { SIDE = 64, MOST_MAPS = 48, COLOURS = 255, MIDDLE = COLOURS / 2 };

/* A PNG, in base 64. Colours run from blue through white to red. */
static pt_status write_picture(FILE *page, const unsigned char *pixels, int width, int height) {
    static const int ends[2][3] = {{33, 102, 172}, {178, 24, 43}};
    unsigned char palette[3 * COLOURS], file[2 * SIDE * SIDE], text[2 * sizeof file];
    for (int i = 0; i < PT_LENGTH(palette); i++)
        palette[i] =
            (unsigned char)(255 - (255 - ends[i / 3 > MIDDLE][i % 3]) * abs(i / 3 - MIDDLE) / MIDDLE);
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (unsigned)width,
                       .height = (unsigned)height,
                       .format = PNG_FORMAT_RGB_COLORMAP,
                       .colormap_entries = COLOURS};
    png_alloc_size_t size = sizeof file;
    if (!png_image_write_to_memory(&image, file, &size, false, pixels, 0, palette))
        return PT_FAIL("can't draw the weights: %s", image.message);
    fwrite(text, 1, (size_t)EVP_EncodeBlock(text, file, (int)size), page);
    return PT_OK;
}

/* Evenly spread elements of a matrix whose rows are the tensor's first dimension. */
static pt_status draw_map(FILE *page, const pt_file *file, const pt_named_array *tensor) {
    const pt_array *array = &tensor->array;
    int64_t rows = array->shape.size[0], columns = pt_shape_count(array->shape) / rows;
    int height = (int)pt_min(rows, SIDE), width = (int)pt_min(columns, SIDE);
    double values[SIDE * SIDE], squares = 0;
    for (int i = 0; i < height * width; i++) {
        values[i] = pt_array_at(array, i / width * rows / height * columns + i % width * columns / width);
        squares += values[i] * values[i];
        if ((i + 1) % width == 0) /* a fault maps far more than its page */
            pt_file_evict(file);
    }
    double reach = fmax(3 * sqrt(squares / (height * width)), 1e-30);
    unsigned char pixels[SIDE * SIDE];
    for (int i = 0; i < height * width; i++)
        pixels[i] = (unsigned char)lround(MIDDLE * (1 + fmin(fmax(values[i] / reach, -1), 1)));
    fputs("<figure><img alt='' src='data:image/png;base64,", page);
    PT_TRY(write_picture(page, pixels, width, height));
    fputs("'><figcaption>", page);
    pt_page_element(page, "b", tensor->name);
    fprintf(page, "%s, &plusmn;%.2g</figcaption></figure>\n", pt_shape_text(array->shape).text, reach);
    return PT_OK;
}

static bool is_matrix(const pt_array *array) {
    return array->shape.rank > 1 && pt_shape_count(array->shape) > 0;
}

static pt_status draw_maps(FILE *page, const pt_safetensors *weights) {
    int matrices = 0;
    for (int i = 0; i < weights->count; i++)
        matrices += is_matrix(&weights->tensors[i].array);
    int shown = (int)pt_min(matrices, MOST_MAPS);
    if (shown == 0)
        return PT_OK;
    fprintf(page,
            "<section id=weights><h2>Weights</h2><p>Up to %d by %d evenly spread elements of %s. Blue is "
            "negative and red positive, out to three times their root mean square.</p><div class=maps>\n",
            SIDE, SIDE,
            shown < matrices ? pt_phrase_of("%d of the %d matrices", shown, matrices).text : "each matrix");
    for (int i = 0, seen = 0, drawn = 0; i < weights->count; i++)
        if (is_matrix(&weights->tensors[i].array) &&
            (int64_t)seen++ * (shown - 1) >= (int64_t)drawn * (matrices - 1)) {
            PT_TRY(draw_map(page, &weights->file, &weights->tensors[i]));
            drawn++;
        }
    fputs("</div></section>\n", page);
    return PT_OK;
}

/* A run under way has none until its first checkpoint, which may also go at any moment. */
pt_status pt_page_heat_maps(FILE *page, const char *weights_path) {
    pt_safetensors weights = {0};
    pt_status status = PT_OK;
    if (pt_safetensors_open(&weights, weights_path) == PT_OK)
        status = draw_maps(page, &weights);
    else
        fputs("<section id=weights><h2>Weights</h2><p>No saved weights could be read. They show from the "
              "first checkpoint on.</p></section>\n",
              page);
    pt_safetensors_close(&weights);
    return status;
}
