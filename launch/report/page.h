/* The parts of the page. They take JSON from files, in which anything may be missing or odd. */
#pragma once

#include "runtime/io/file.h"

#include "runtime/io/formats/json.h"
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
/* In an SVG. */
void pt_page_resume_mark(FILE *page, double x, int top, int bottom, double step);
/* The height of a worker's row in an SVG of so many, and the labels at their left. */
int pt_page_row_height(int workers);
void pt_page_row_labels(FILE *page, int workers, int first_rank);

double pt_json_number(const json_t *object, const char *key); /* or NaN */
int64_t pt_json_count(const json_t *object, const char *key); /* or 0 */
pt_phrase pt_json_shape(const json_t *object);
pt_phrase pt_page_figure(double value); /* to four digits, or a dash */

pt_phrase pt_page_percent(double share); /* "12%", or a dash */

/* Hands on each line of a metrics file, which `take` may cut short. A file that isn't there has none. */
pt_status pt_page_read_lines(const char *path, pt_status (*take)(void *context, char *line), void *context);

pt_status pt_page_curves(FILE *page, const char *metrics_path, const json_t *restarts);
enum { PT_MOST_COMPARED = 20 };
pt_status pt_page_compared_curves(FILE *page, const pt_words *folders); /* in the classes run0, run1, ... */
pt_phrase pt_page_layout(const json_t *run);                            /* "2 stages of 2 replicas" */
pt_status pt_page_load_maps(FILE *page, const char *metrics_path);      /* workers against time */
void pt_page_gpus(FILE *page, const json_t *workers);
void pt_page_results(FILE *page, const json_t *run);
/* These take a run, or a layout of a benchmark. */
void pt_page_straggler(FILE *page, const json_t *run);
void pt_page_load(FILE *page, const json_t *run, double largest_peak);
void pt_page_timelines(FILE *page, const json_t *run);

double pt_page_largest_peak(const json_t *workers);
void pt_page_bench(FILE *page, const json_t *bench);
/* Of a matrix of workers: GB/s above its diagonal, and microseconds below. */
double pt_page_link_figure(const json_t *links, int workers, int row, int column);
void pt_page_layers(FILE *page, const json_t *layers);
pt_status pt_page_heat_maps(FILE *page, const char *weights_path);
