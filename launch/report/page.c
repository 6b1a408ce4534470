#include "launch/report/page.h"

#include <math.h>

/* clang-format off */
static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2430;--faint:#667085;--line:#e2e6ec;--paper:#fff;--ground:#f5f6f8}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6e9ef;--faint:#98a2b3;--line:#333b48;--paper:#1b212b;--ground:#12161d}}\n"
    "body{margin:0 auto;padding:20px 24px;max-width:1100px;background:var(--ground);color:var(--ink);font:14px/1.45 system-ui,sans-serif}\n"
    "h1{margin:0;font-size:24px}h2{margin:0 0 8px;font-size:16px}h3{margin:14px 0 2px;font-size:14px}\n"
    "h1,p,li,figcaption{overflow-wrap:anywhere}p{margin:4px 0;color:var(--faint)}ul{margin:4px 0;padding-left:20px}\n"
    "section,.tile{background:var(--paper);border:1px solid var(--line);border-radius:8px}\n"
    "section{margin:12px 0;padding:14px 16px}.tiles{display:flex;flex-wrap:wrap;gap:12px}\n"
    ".tiles{margin-top:12px}.tile{flex:1 1 110px;padding:8px 14px;color:var(--faint)}\n"
    ".tile b{display:block;font-size:20px;color:var(--ink)}figure{margin:0}\n"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(380px,100%),1fr));gap:12px}\n"
    "svg{display:block;width:100%}\n"
    "svg text{fill:var(--faint);font-size:12px}svg line{stroke:var(--line)}\n"
    "polyline{fill:none;stroke:var(--c);stroke-width:1.8;stroke-linejoin:round}rect,circle{fill:var(--c)}\n"
    "rect{stroke:var(--paper);stroke-width:.4}svg text.on{fill:#fff;font-size:10px;pointer-events:none}\n"
    ".scroll{overflow-x:auto}table{width:100%;border-collapse:collapse;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:4px 10px 4px 0;border-bottom:1px solid var(--line);text-align:left;white-space:nowrap}\n"
    "th{color:var(--faint);font-weight:500}.number{text-align:right}td.wide{width:30%;min-width:120px}\n"
    ".bar{display:flex;height:14px}.bar i{background:var(--c)}.legend span{margin-right:14px;display:inline-block}\n"
    ".legend i{display:inline-block;width:10px;height:10px;margin-right:5px;border-radius:2px;background:var(--c)}\n"
    ".maps{display:grid;grid-template-columns:repeat(auto-fill,minmax(160px,1fr));gap:14px;margin-top:8px}\n"
    ".maps img{width:100%;height:120px;image-rendering:pixelated;border:1px solid var(--line)}\n"
    ".maps figcaption{font-size:12px;color:var(--faint)}figcaption b{display:block;color:var(--ink);font-weight:500}\n"
    "#confusion{width:auto}\n"
    "#confusion td{min-width:26px;padding:4px 6px;text-align:center;border:1px solid var(--line)}\n"
    "#confusion tr:first-child th{padding:4px 0;text-align:center;vertical-align:bottom}\n"
    "#confusion span{writing-mode:vertical-rl}\n"
    "pre{margin:6px 0;padding:8px 12px;background:var(--ground);border-radius:6px;overflow-x:auto}\n"
    ".train,.compute,.forward,.weights{--c:#3b76d6}.test,.backward,.activations{--c:#e8833a}.idle{--c:var(--line)}\n"
    ".communication{--c:#9a62c9}.update,.optimizer{--c:#2f9e77}.loss,.batches{--c:#d6527c}.gradients{--c:#7fb2f0}\n"
    ".workspace{--c:#8a94a6}.data{--c:#c9a227}\n"
    "svg line.resume{stroke:var(--faint);stroke-dasharray:4 3}.heat rect,.timeline rect{stroke:none}\n"
    ".heat rect{shape-rendering:crispEdges}.timeline.wide rect{stroke:var(--paper)}\n"
    "p.finding{color:var(--ink);border-left:3px solid #d6527c;padding-left:10px;margin:8px 0}tr.straggler{font-weight:600}\n"
    "summary{cursor:pointer;margin-top:8px}summary h2{display:inline}#links{width:auto}#links td,#links th{padding:2px 6px;text-align:right}\n"
    "#setting td{white-space:normal;overflow-wrap:anywhere}#setting th{vertical-align:top}\n";
/* clang-format on */

void pt_page_text(FILE *page, const char *text) {
    for (; *text; text++)
        if (*text == '<' || *text == '>' || *text == '&' || *text == '"' || *text == '\'')
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
}

void pt_page_element(FILE *page, const char *tag, const char *text) {
    fprintf(page, "<%s>", tag);
    pt_page_text(page, text);
    fprintf(page, "</%s>\n", tag);
}

void pt_page_begin(FILE *page, const char *title) {
    fputs("<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport "
          "content='width=device-width,initial-scale=1'>\n"
          "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; "
          "img-src data:\">\n",
          page);
    pt_page_element(page, "title", title);
    fprintf(page, "<style>\n%s</style>\n", style);
    pt_page_element(page, "h1", title);
}

void pt_page_tile(FILE *page, const char *label, const char *value) {
    fputs("<div class=tile>", page);
    pt_page_element(page, "b", value);
    fprintf(page, "%s</div>\n", label);
}

void pt_page_table(FILE *page, const char *const *headings) {
    fputs("<div class=scroll><table><tr>", page);
    for (; *headings; headings++)
        fprintf(page, "<th%s>%s", **headings == '>' ? " class=number" : "", *headings + (**headings == '>'));
}

void pt_page_cell(FILE *page, bool is_number, const char *text) {
    fputs(is_number ? "<td class=number>" : "<td>", page);
    pt_page_text(page, text);
}

void pt_page_end_table(FILE *page) {
    fputs("</table></div>\n", page);
}

void pt_page_legend(FILE *page, const char *topic, const char *const *classes) {
    fputs("<p class=legend>", page);
    if (topic)
        pt_page_element(page, "span", topic);
    for (; *classes; classes++)
        fprintf(page, "<span><i class=%s></i>%s</span>", *classes, *classes);
    fputs("</p>\n", page);
}

void pt_page_sentences(FILE *page, const json_t *sentences) {
    if (json_array_size(sentences) == 0)
        return;
    fputs("<ul>", page);
    for (size_t i = 0; i < json_array_size(sentences); i++) {
        const char *sentence = json_string_value(json_array_get(sentences, i));
        pt_page_element(page, "li", sentence ? sentence : "");
    }
    fputs("</ul>\n", page);
}

void pt_page_resume_mark(FILE *page, double x, int top, int bottom, double step) {
    fprintf(page,
            "<line class=resume x1=%.1f x2=%.1f y1=%d y2=%d><title>resumed after step %.0f</title></line>\n",
            x, x, top, bottom, step);
}

int pt_page_row_height(int workers) {
    return workers <= 8 ? 24 : workers <= 16 ? 16 : workers <= 64 ? 6 : 3;
}

void pt_page_row_labels(FILE *page, int workers, int first_rank) {
    int height = pt_page_row_height(workers), every = workers <= 16 ? 1 : 48 / height;
    for (int row = 0; row < workers; row += every)
        fprintf(page, "<text x=0 y=%d>worker %d</text>\n", row * height + (int)pt_max(height / 2 + 3, 9),
                first_rank + row);
}

double pt_json_number(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

int64_t pt_json_count(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

pt_phrase pt_json_shape(const json_t *object) {
    const json_t *sizes = json_object_get(object, "shape");
    pt_phrase text = {"("};
    for (size_t axis = 0; axis < json_array_size(sizes); axis++)
        pt_phrase_append(&text, "%s%lld", axis > 0 ? ", " : "",
                         (long long)json_integer_value(json_array_get(sizes, axis)));
    pt_phrase_append(&text, ")");
    return text;
}

pt_phrase pt_page_figure(double value) {
    if (!isfinite(value))
        return (pt_phrase){"-"};
    return fabs(value) >= 1000 && fabs(value) < 1e12 ? pt_text_number(llround(value))
                                                     : pt_phrase_of("%.4g", value);
}

pt_phrase pt_page_percent(double share) {
    return isfinite(share) ? pt_phrase_of("%.0f%%", 100 * share) : (pt_phrase){"-"};
}

pt_status pt_page_read_lines(const char *path, pt_status (*take)(void *context, char *line), void *context) {
    FILE *file = fopen(path, "re");
    if (!file)
        return PT_OK;
    char *line = NULL;
    pt_status status = PT_OK;
    for (size_t capacity = 0; status == PT_OK && getline(&line, &capacity, file) > 0;)
        status = take(context, line);
    free(line);
    fclose(file);
    return status;
}
