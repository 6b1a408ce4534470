/* The parts of the page. They take JSON from files, in which anything may be missing or odd. */
#pragma once

#include "runtime/io/file.h"

#include <jansson.h>

/* All text from outside the program goes through this, in an element or in a quoted attribute. */
void pt_page_text(FILE *page, const char *text);
void pt_page_element(FILE *page, const char *tag, const char *text);
void pt_page_begin(FILE *page, const char *title);
void pt_page_tile(FILE *page, const char *label, const char *value);
/* Opens a table. A heading that starts with '>' is of numbers. NULL ends the list, as it does a legend's. */
void pt_page_table(FILE *page, const char *const *headings);
void pt_page_cell(FILE *page, bool is_number, const char *text);
void pt_page_end_table(FILE *page);
void pt_page_legend(FILE *page, const char *topic, const char *const *classes); /* each is its own label */
void pt_page_sentences(FILE *page, const json_t *sentences);

const char *pt_json_text(const json_t *object, const char *key); /* or "" */
double pt_json_number(const json_t *object, const char *key);    /* or NaN */
int64_t pt_json_count(const json_t *object, const char *key);    /* or 0 */
pt_phrase pt_json_shape(const json_t *object);
pt_phrase pt_page_figure(double value); /* to four digits, or a dash */

pt_status pt_page_curves(FILE *page, const char *metrics_path);
void pt_page_results(FILE *page, const json_t *run);
void pt_page_load(FILE *page, const json_t *workers, double largest_peak);
void pt_page_load_legend(FILE *page);
double pt_page_largest_peak(const json_t *workers);
void pt_page_timeline(FILE *page, const json_t *timeline);
void pt_page_layers(FILE *page, const json_t *layers);
pt_status pt_page_heat_maps(FILE *page, const char *weights_path);
