/* The last evaluation, class by class or label by label. */
#include "launch/report/page.h"

#include <math.h>

static void write_classes(FILE *page, const json_t *classes) {
    pt_page_table(page, (const char *[]){"class", ">samples", ">accuracy", "", NULL});
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *class = json_array_get(classes, i);
        double accuracy = pt_json_number(class, "accuracy");
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_json_text(class, "name"));
        pt_page_cell(page, true, pt_text_number(pt_json_count(class, "samples")).text);
        pt_page_cell(page, true, isfinite(accuracy) ? pt_phrase_of("%.1f%%", 100 * accuracy).text : "-");
        fprintf(page, "<td class=wide><div class=bar><i class=test style='width:%.1f%%'></i></div>",
                isfinite(accuracy) ? 100 * accuracy : 0);
    }
    pt_page_end_table(page);
}

static void write_confusion(FILE *page, const json_t *classes, const json_t *matrix) {
    fputs("<h3>Confusion matrix</h3><p>A row is a true class, and a column what the model took it for.</p>\n"
          "<div class=scroll><table id=confusion><tr><th>",
          page);
    for (size_t i = 0; i < json_array_size(classes); i++) {
        fputs("<th>", page);
        pt_page_element(page, "span", pt_json_text(json_array_get(classes, i), "name"));
    }
    for (size_t truth = 0; truth < json_array_size(classes); truth++) {
        const json_t *class = json_array_get(classes, truth);
        fputs("\n<tr>", page);
        pt_page_element(page, "th", pt_json_text(class, "name"));
        for (size_t guess = 0; guess < json_array_size(classes); guess++) {
            int64_t count = json_integer_value(json_array_get(json_array_get(matrix, truth), guess));
            if (count <= 0)
                fputs("<td>", page);
            else
                fprintf(
                    page, "<td style='background:rgba(%s,%.2f)'>%s",
                    guess == truth ? "59,118,214" : "232,131,58",
                    0.1 + 0.6 * sqrt((double)count / (double)pt_max(pt_json_count(class, "samples"), count)),
                    pt_text_number(count).text);
        }
    }
    pt_page_end_table(page);
}

static void write_labels(FILE *page, const json_t *labels) {
    pt_page_table(page, (const char *[]){"label", ">RMSE", ">MAE", NULL});
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const json_t *label = json_array_get(labels, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_json_text(label, "name"));
        pt_page_cell(page, true, pt_page_figure(pt_json_number(label, "rmse")).text);
        pt_page_cell(page, true, pt_page_figure(pt_json_number(label, "mae")).text);
    }
    pt_page_end_table(page);
}

void pt_page_results(FILE *page, const json_t *run) {
    const json_t *classes = json_object_get(run, "classes"), *labels = json_object_get(run, "labels"),
                 *matrix = json_object_get(run, "confusion");
    int64_t step = pt_json_count(run, "test_step"), best = pt_json_count(run, "best_step");
    if (!classes && !labels)
        return;
    fprintf(page, "<section id=results><h2>Test results by %s</h2><p>After step %s",
            classes ? "class" : "label", pt_text_number(step).text);
    if (best != step && best > 0)
        fprintf(page,
                ". The lowest test loss, %s, was after step %s; ptrain eval with best.safetensors shows the "
                "same for it",
                pt_page_figure(pt_json_number(run, "best_test_loss")).text, pt_text_number(best).text);
    fputs(".</p>\n", page);
    if (classes)
        write_classes(page, classes);
    else
        write_labels(page, labels);
    if (matrix)
        write_confusion(page, classes, matrix);
    fputs("</section>\n", page);
}
