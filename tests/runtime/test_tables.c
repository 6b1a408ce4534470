/* CSV and TSV as people save them: the clean file's samples, or a message. */
#include "runtime/data/builder.h"
#include "runtime/data/sample.h"
#include "runtime/io/formats/cell.h"
#include "tests/support/testing.h"

static pt_phrase notices;

static void hear(void *context, const char *line) {
    pt_phrase_append(&notices, "%s\n", line);
}

typedef struct {
    pt_data_options options;
    pt_dataset dataset;
} table;

static pt_words words_of(const char *text) {
    pt_words words = {0};
    assert_ok(pt_words_split(&words, text ? text : "", ","));
    return words;
}

static void close_table(table *table) {
    pt_dataset_close(&table->dataset);
    pt_words_destroy(&table->options.label);
    pt_words_destroy(&table->options.ignore);
    pt_words_destroy(&table->options.keep);
    pt_words_destroy(&table->options.categorical);
    pt_words_destroy(&table->options.normalize);
}

/* Of a.csv. */
static pt_status open_table(table *table, int64_t outputs) {
    static const pt_listener listener = {hear};
    notices = (pt_phrase){""};
    table->options.source = PT_OWN_FILES;
    table->options.train = "a.csv";
    table->options.once = &listener;
    if (table->options.normalize.count == 0)
        table->options.normalize = words_of("none");
    PT_TRY(pt_dataset_open(&table->dataset, &table->options, 0, NULL));
    return pt_dataset_fit(&table->dataset, (pt_label_form){table->options.label_kind, PT_SHAPE(outputs)},
                          INT64_MAX);
}

/* As "inputs>labels;" for each row. */
static pt_phrase rows_of(const pt_dataset *dataset, const pt_sample_set *set) {
    pt_phrase text = {""};
    for (int64_t row = 0; row < set->inputs.shape.size[0]; row++) {
        float inputs[16];
        assert_ok(pt_sample_read_input(dataset, set, row, NULL, inputs));
        for (int64_t i = 0; i < pt_shape_count(dataset->shape); i++)
            pt_phrase_append(&text, "%s%g", i > 0 ? " " : "", inputs[i]);
        for (int64_t i = 0, count = pt_array_row_size(&set->labels); i < count; i++)
            pt_phrase_append(&text, ">%g", pt_array_at(&set->labels, row * count + i));
        pt_phrase_append(&text, ";");
    }
    return text;
}

static void assert_reads(pt_data_options options, const char *expected) {
    table table = {options};
    if (open_table(&table, options.train_labels && options.label_kind == PT_REAL_LABELS ? 1 : 2) != PT_OK)
        stop_test("%s\n%s", read_text("a.csv"), pt_error_message());
    if (strcmp(rows_of(&table.dataset, &table.dataset.train_set).text, expected) != 0)
        stop_test("%s\nis read as %s", read_text("a.csv"),
                  rows_of(&table.dataset, &table.dataset.train_set).text);
    close_table(&table);
}

static void every_form_gives_the_clean_files_samples(void **state) {
    static const char *const forms[] = {
        "a,b,label\n1.5,-2,dog\n1234.25,0.125,cat\n",
        "\uFEFFa,b,label\r\n1.5,-2,dog\r\n1234.25,0.125,cat",
        "a,b,label\r1.5,-2,dog\r1234.25,0.125,cat\r\x1A",
        "a;b;label\n1,5;-2;dog\n1234,25;0,125;cat\n",
        "a;b;label\n1,5;\u22122;dog\n1.234,25;1,25E-01;cat\n",
        "a;b;label\n1,5;-2;dog\n1\u00A0234,25;,125;cat\n",
        "1,5;-2;dog\n1234,25;0,125;cat\n",
        "a\tb\tlabel\n+1.5\t-2\tdog\n1'234.25\t.125\tcat\n",
        "1.5,-2,dog\n1234.25,0.125,cat\n",
        "sep=|\na|b|label\n1.5|-2|dog\n1234.25|0.125|cat\n",
        "Pets, as of today\n\na,b,label\n1.5,-2,dog\n\n,,\n1234.25,0.125,cat\n\n\n",
        "Pets;;\nExported by hand;;\n;;\na;b;label\n1,5;-2;dog\n1234,25;0,125;cat\n",
        "Pets\n1.5,-2,dog\n1234.25,0.125,cat\n",
        "\"a\",\"b, \"\"quoted\"\"\nand long\",\"label\"\n1.5, \"-2\" ,dog\n\"1,234.25\",0.125,\" cat \"\n",
        "a,b,label\n\"1,5\",-2,dog\n\"1234,25\",\"0,125\",cat\n",
        ",a,b,label\n0,1.5,-2,dog\n1,1234.25,0.125,cat\n",
        ",Unnamed: 0,a,b,label\n0,7,1.5,-2,dog\n1,8,1234.25,0.125,cat\n",
        ",0,1,2\n0,1.5,-2,dog\n1,1234.25,0.125,cat\n",
        "0,1,2\n1.5,-2,dog\n1234.25,0.125,cat\n",
        "0,1,label\n1.5,-2,dog\n1234.25,0.125,cat\n",
        "a,b,label,\n1.5,-2,dog,\n1234.25,0.125,cat,\n",
        "a,b,label\n1.5,-2,dog,\n1234.25,0.125,cat,\n",
        "Label , a , b\n dog , 1.5 , -2\n cat , 1234.25 , 0.125\n",
        "2019,2020,kind\n1.5,-2,dog\n1234.25,0.125,cat\n",
        "# a,b,label\n1.5,-2,1.0\n1234.25,0.125,0.0\n",
        "0,1,target\n1.5,-2,dog\n1234.25,0.125,cat\n",
        "1.5 -2 1\n1.23425e+03 0.125 0\n",
        "# a b label\n1.5 -2 dog\n1234.25 0.125 cat\n",
        "      a       b label \r\n    1.5 \t   -2 \"a dog\"\r\n1234.25   0.125  \"a cat\" \r\n",
        "a,b,label\r\r\n1.5,-2,dog\r\r\n1234.25,0.125,cat\r\r\n",
        "PassengerId,a,b,label\n7,1.5,-2,dog\n8,1234.25,0.125,cat\n",
        "a,b,kind,customer_id\n1.5,-2,dog,9007199254740992\n1234.25,0.125,cat,9007199254740993\n",
    };
    for (size_t i = 0; i < sizeof forms / sizeof(char *); i++) {
        write_text("a.csv", "%s", forms[i]);
        assert_reads((pt_data_options){0}, "1.5 -2>1;1234.25 0.125>0;");
    }
    static const uint16_t wide[] = u"\uFEFFa\tb\tlabel\r\n1.5\t-2\t\U0001F415\r\n1234.25\t0.125\tcat\r\n";
    write_bytes("a.csv", wide, sizeof wide - 2);
    assert_reads((pt_data_options){0}, "1.5 -2>1;1234.25 0.125>0;");
}

static void what_is_broken_or_ambiguous_is_named(void **state) {
    static const char *const faults[][2] = {
        {"a,b,label\n1,2,0\n3,,1\n", "a.csv: line 3, column 'b': the cell is empty; data.missing = mean"},
        {"a,b,label\n1,2,0\n\n3,NaN,1\n", "line 4, column 'b': 'NaN' stands for a missing value"},
        {"a,b,label\n1,2,0\n3,12%,1\n", "line 3, column 'b': '12%' is not a number but a percentage"},
        {"a,b,label\n1,\"$1,200.50\",0\n", "but an amount of money"},
        {"a;b;label\n1;12,50 \u20AC;0\n", "but an amount of money"},
        {"a,b,label\n1,2024-02-29,0\n", "but a date or a time"},
        {"a,b,label\n1,29/02/2024 10:15,0\n", "but a date or a time"},
        {"a,b,label\n1,\"Feb 29, 2024\",0\n", "but a date or a time"},
        {"a,b,label\n1,red,0\n", "'red' is not a number; list the column in data.categorical"},
        {"gr\366\337e,b,label\n1,2,0\n", "line 1 isn't UTF-8; save the file as UTF-8, or set data.encoding"},
        {"a,label\n1,a\n2,A\n",
         "line 3, column 'label': 'a' and 'A' differ only in their case; set data.case"},
        {"a,label\n1,Ab\n2,aB\n", "set data.case"},
        {"a,label\n1,AA\n2,Aa\n", "set data.case"},
        {"0,1,target\n5,6,x\n7,8,y\n", "could be a header"},
        {"time,label\n1760000000,0\n1760000001,1\n", "column 'time' lies between 1760000000 and 1760000001"},
        {"1,2,0\n3,inf,1\n", "line 2, column 2: 'inf' is not a number"},
        {"a,b,label\n1,1e39,0\n", "1e39 is too large"},
        {"a,b,label\n1,2,0\n3,4,\n", "line 3, column 'label': the label is empty"},
        {"a,b,label\n1,2,0\n3,4,l\n", "the label 'l' is not a number, unlike that of line 2"},
        {"a,b,label\n1,2,1\n3,4,2\n", "line 3: the label 2 is out of range for 2 classes, numbered "
                                      "from 0, and these labels seem to start at 1"},
        {"a,b,label\n1,2,x\n3,4,y\n5,6,z\n",
         "the labels name 3 classes (x, y, z), but the model has 2 outputs"},
        {"a,b,label\n1,2,0\n3,4\n5,6,1\n", "line 3 has 2 cells, but the table has 3 columns"},
        {"a,b,label\n1,2,0\n3,4,5,1\n5,6,1\n", "line 3 has 4 cells"},
        {"a,b,label\n1,2,0\n3,\"4,1\n5,6,1\n", "line 3: a quote is opened here and never closed"},
        {"a,b,label\n1,\"2\"x,0\n", "line 2: text follows the closing quote of cell 2"},
        {"a;b;label\n1,234;2;0\n", "'1,234' has either decimals or thousands"},
        {"a;b;label\n300.000;2;0\n", "set data.decimal"},
        {"a;b;label\n1,5;2;0\n2.5;3;1\n",
         "line 3, column 'a': '2.5' has a decimal point, but line 2 has a decimal comma"},
        {"1.5,oops,0\n2.5,3,1\n3.5,4,0\n", "line 1 could be a header or a row of data; set data.header"},
        {"0,1,2\n5,6,0\n7,8,1\n", "could be a header"},
        {"area,rooms,price\n79,3,437,5\n71,2,205,7\n", "line 2 has 4 cells, but the table has 3 columns"},
        {"a,a,label\n1,2,0\n", "two columns named 'a'"},
        {"a,b,label\n", "a header and no rows"},
        {"\n\n", "the file is empty"},
        {"some words\nand then some more\n", "a table has commas, semicolons or tabs"},
        {"a,b,label\n1,2,caf\xC3\xA9\n3,4,caf\xE9\n", "line 3 isn't UTF-8"},
        {",a,label\nx,2,0\ny,4,1\nTotal,6,1\n", "line 4 seems to hold totals"},
        {"PK\3\4 and so on", "save each array by itself with numpy.save, and a sheet as CSV"},
    };
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) {
        table table = {0};
        write_text("a.csv", "%s", faults[i][0]);
        assert_refused(open_table(&table, 2), faults[i][1]);
        close_table(&table);
    }
}

static void keys_settle_what_a_file_leaves_open(void **state) {
    write_text("a.csv", "a;label\n1,234;0\n");
    assert_reads((pt_data_options){.decimal = PT_DECIMAL_POINT}, "1234>0;");
    assert_reads((pt_data_options){.decimal = PT_DECIMAL_COMMA}, "1.234>0;");
    write_text("a.csv", "a;label\n1.234;0\n7;1\n0,5;1\n");
    assert_reads((pt_data_options){0}, "1234>0;7>1;0.5>1;");
    write_text("a.csv", "0,1,2\n1,6,0\n");
    assert_reads((pt_data_options){.header = PT_WITH_HEADER}, "1 6>0;");
    assert_reads((pt_data_options){.header = PT_WITHOUT_HEADER, .label = words_of("1")}, "1 2>0;6 0>1;");
    write_text("a.csv", "a,label\n1,10\n2,2\n");
    assert_reads((pt_data_options){.categorical = words_of("label")}, "1>0;2>1;");
    write_text("a.csv", "op,n,label\nmax,1,0\nsum,1.0,1\n");
    assert_reads((pt_data_options){.categorical = words_of("op,n")}, "1 0 1>0;0 1 1>1;");
    write_text("a.csv",
               "id,town,size,y1,y2\nx,NA,1,5,6\ny,,NA,7,8\nz,Aix,4,9,10\nw,Aix,4,9,10\nv,NA,3,9,10\n");
    assert_reads((pt_data_options){.label = words_of("y*"),
                                   .ignore = words_of("ID"),
                                   .categorical = words_of("town"),
                                   .missing = PT_FILL_WITH_MEAN,
                                   .label_kind = PT_REAL_LABELS},
                 "0 1 1>5>6;0.5 0.5 3>7>8;1 0 4>9>10;1 0 4>9>10;0 1 3>9>10;");
    table table = {{.ignore = words_of("tonw")}};
    assert_refused(open_table(&table, 2), "no column 'tonw', which data.ignore names; did you mean 'town'?");
    close_table(&table);
}

static void a_test_file_is_matched_by_name_and_scaled_as_the_training_data(void **state) {
    write_text("a.csv", "kind,size,label\nb,10,dog\na,30,cat\n");
    write_text("b.csv", "label;extra;SIZE;kind\ndog;1;50;a\ndog;1;20;c\n");
    table table = {{.test = "b.csv", .categorical = words_of("kind"), .normalize = words_of("standard")}};
    assert_ok(open_table(&table, 2));
    assert_string_equal(rows_of(&table.dataset, &table.dataset.train_set).text, "0 1 -1>1;1 0 1>0;");
    assert_string_equal(rows_of(&table.dataset, &table.dataset.test_set).text, "1 0 3>1;0 0 0>1;");
    assert_contains(notices.text, "line 3, column 'kind': training never saw the category 'c'");
    assert_contains(notices.text, "no such: column 'extra'");
    pt_dataset_close(&table.dataset);
    write_text("b.csv", "kind,size,label\na,1,dogs\n");
    assert_refused(open_table(&table, 2),
                   "'dogs' is not a class that the training data have; did you mean 'dog'?");
    close_table(&table);
}

static void a_file_that_cant_show_its_decimal_mark_isnt_read_against_the_training_datas(void **state) {
    write_text("a.csv", "km\tlabel\n1.200,5\t0\n3.600\t1\n");
    write_text("b.csv", "km\tlabel\n3.600\t1\n");
    table table = {{.test = "b.csv"}};
    assert_refused(open_table(&table, 2), "'3.600' has either decimals or thousands");
    close_table(&table);
}

static void held_out_rows_lend_nothing_to_the_statistics(void **state) {
    write_text("a.csv", "x,y\n1,0\n2,0\n4,0\n8,0\n16,0\n,0\n");
    table table = {{.validation = 0.34, .missing = PT_FILL_WITH_MEAN, .normalize = words_of("standard")}};
    assert_ok(open_table(&table, 2));
    double sum = 0, count = 0;
    for (int64_t place = 0; place < table.dataset.train.count; place++) {
        int64_t row = pt_samples_row(&table.dataset.train, place);
        sum += row < 5 ? 1 << row : 0;
        count += row < 5;
    }
    assert_true(count < 5);
    assert_near(table.dataset.schema.columns.items[0].means.items[0], sum / count, 1e-9);
    assert_near(table.dataset.schema.inputs.means.items[0], sum / count, 1e-6);
    close_table(&table);
}

static void labels_may_have_a_table_of_their_own(void **state) {
    write_text("a.csv", "a,b\n1,2\n3,4\n");
    write_text("y.csv", ",kind\n0,dog\n1,cat\n");
    assert_reads((pt_data_options){.train_labels = "y.csv"}, "1 2>1;3 4>0;");
    write_text("y.csv", "1\n0\n");
    assert_reads((pt_data_options){.train_labels = "y.csv"}, "1 2>1;3 4>0;");
    write_text("y.csv", "price\n1,5\n2,25\n");
    assert_reads(
        (pt_data_options){.train_labels = "y.csv", .decimal = PT_DECIMAL_COMMA, .label_kind = PT_REAL_LABELS},
        "1 2>1.5;3 4>2.25;");
    table doubtful = {{.train_labels = "y.csv", .label_kind = PT_REAL_LABELS}};
    assert_refused(open_table(&doubtful, 1), "either two columns or one with decimal commas");
    close_table(&doubtful);
    write_text("y.csv", "1\n0\n1\n");
    table table = {{.train_labels = "y.csv"}};
    assert_refused(open_table(&table, 2), "a.csv has 2 samples, but y.csv has labels for 3");
    close_table(&table);
}

static void a_named_encoding_gives_the_same_names(void **state) {
    static const char *const forms[][2] = {{"cp1251", "x,label\n1,\xE4\xE0\n2,\xED\xE5\xF2\n"},
                                           {"cp1251", "x,label\n1,да\n2,нет\n"}};
    for (int i = 0; i < PT_LENGTH(forms); i++) {
        write_text("a.csv", "%s", forms[i][1]);
        table table = {{.encoding = (char *)forms[i][0]}};
        assert_ok(open_table(&table, 2));
        assert_string_equal(table.dataset.schema.classes.items[1], "нет");
        close_table(&table);
    }
    static const uint16_t wide[] = u"x,label\n1,да\n2,нет\n";
    write_bytes("a.csv", wide, sizeof wide - 2);
    assert_reads((pt_data_options){.encoding = "utf-16le"}, "1>0;2>1;");
    table table = {0};
    assert_refused(open_table(&table, 2), "line 1 isn't UTF-8 text: it has zero bytes");
    pt_dataset_close(&table.dataset);
    write_text("a.csv", "x,label\n1,a\n2,\x98\n");
    table.options.encoding = "cp1251";
    assert_refused(open_table(&table, 2), "line 3 isn't cp1251");
    close_table(&table);
}

static void spellings_of_one_name_are_one(void **state) {
    write_text("a.csv", "to\u0308wn,label\nOrl\u00E9ans,YES\nORLE\u0301ANS,yes\nNew York,no\nnew york,yes\n");
    write_text("b.csv", "t\u00F6wn,label\norl\u00E9ans,No\n");
    table table = {{.test = "b.csv", .categorical = words_of("t\u00F6wn")}};
    assert_ok(open_table(&table, 2));
    assert_string_equal(rows_of(&table.dataset, &table.dataset.train_set).text, "0 1>1;0 1>1;1 0>0;1 0>1;");
    assert_string_equal(rows_of(&table.dataset, &table.dataset.test_set).text, "0 1>0;");
    assert_string_equal(table.dataset.schema.classes.items[1], "yes");
    close_table(&table);
    write_text("a.csv", "grade,label\na,0\nA,1\n");
    assert_reads((pt_data_options){.categorical = words_of("grade"), .case_rule = PT_IGNORE_CASE},
                 "1>0;1>1;");
    assert_reads((pt_data_options){.categorical = words_of("grade"), .case_rule = PT_MATCH_CASE},
                 "0 1>0;1 0>1;");
    write_text("a.csv", "a,b,label\nTrue,FALSE,0\nfalse,1,1\n");
    assert_reads((pt_data_options){0}, "1 0>0;0 1>1;");
}

static void only_columns_that_number_the_rows_are_left_out(void **state) {
    write_text("a.csv", "userID,store_id,paid,GRID,label\n1,5,3,8,0\n2,5,4,9,1\n");
    assert_reads((pt_data_options){0}, "5 3 8>0;5 4 9>1;");
    assert_reads((pt_data_options){.keep = words_of("userid")}, "1 5 3 8>0;2 5 4 9>1;");
}

static void labels_are_joined_on_the_ids_that_both_tables_have(void **state) {
    write_text("a.csv", "id,x\n7,1\n3,2\n5,3\n");
    write_text("y.csv", "y,ID\n30,5\n40,9\n10,7.0\n20,3\n");
    assert_reads((pt_data_options){.train_labels = "y.csv", .label_kind = PT_REAL_LABELS}, "1>10;2>20;3>30;");
    static const char *const faults[][3] = {
        {"id,x\n7,1\n3,2\n", "id,y\n3,0\n8,1\n", "no row for the id '7'"},
        {"id,x\n7,1\n3,2\n", "id,y\n3,0\n7,1\n7,0\n", "several rows for the id '7'"},
        {",x\n0,1.5\n1,2.5\n", ",y\n1,0\n0,1\n", "line 2 has '1' in its unnamed column"}};
    for (int i = 0; i < PT_LENGTH(faults); i++) {
        write_text("a.csv", "%s", faults[i][0]);
        write_text("y.csv", "%s", faults[i][1]);
        table table = {{.train_labels = "y.csv"}};
        assert_refused(open_table(&table, 2), faults[i][2]);
        close_table(&table);
    }
}

static void an_empty_row_keeps_its_place_where_labels_are_apart(void **state) {
    static const char *const forms[] = {"x\n1\n\"\"\n3\n", "x\n1\n\n3\n\n\n",
                                        "x\r\r\n1\r\r\n\"\"\r\r\n3\r\r\n"};
    write_text("y.csv", "0\n1\n0\n");
    for (int i = 0; i < PT_LENGTH(forms); i++) {
        write_text("a.csv", "%s", forms[i]);
        assert_reads((pt_data_options){.train_labels = "y.csv", .missing = PT_FILL_WITH_MEAN},
                     "1>0;2>1;3>0;");
    }
    write_text("a.csv", "a,b\n1,2\n\n3,4\n,\n");
    assert_reads((pt_data_options){.train_labels = "y.csv", .missing = PT_FILL_WITH_MEAN},
                 "1 2>0;3 4>1;2 3>0;");
}

static void numbers_are_centred_before_they_are_rounded(void **state) {
    write_text("a.csv", "time,label\n1760000000.25,0\n1760000000.75,1\n");
    assert_reads((pt_data_options){.normalize = words_of("standard")}, "-1>0;1>1;");
}

static void any_float_comes_back_from_its_digits(void **state) {
    uint64_t random = 1;
    for (int i = 0; i < 20000; i++) {
        float wanted =
            (float)(draw(&random, 1 << 24) - (1 << 23)) * powf(2, (float)(draw(&random, 200) - 110));
        pt_phrase text = pt_phrase_of(i % 3 == 0 ? "%.9g" : i % 3 == 1 ? "%.18e" : "%.60f", wanted);
        char *point = strchr(text.text, '.'), mark = i % 2 ? '.' : ',';
        if (point)
            *point = mark;
        double found;
        assert_true(pt_numeral_read((pt_cell){text.text, (int64_t)strlen(text.text)}, mark, &found));
        assert_near((float)found, wanted, 0);
    }
}

static void any_cells_come_back_from_being_written(void **state) {
    static const char alphabet[] = "ab,;\"\n\t' =1";
    uint64_t random = 2;
    for (int round = 0; round < 500; round++) {
        char cells[3][8] = {""}, *text = NULL;
        size_t size;
        FILE *stream = open_memstream(&text, &size);
        for (int cell = 0; cell < 3; cell++) {
            int length = 2 + draw(&random, 6);
            for (int i = 0; i < length; i++) /* outer spaces don't count */
                cells[cell][i] =
                    alphabet[draw(&random, i == 0 || i == length - 1 ? 5 : (int)strlen(alphabet))];
            pt_csv_write_cell(stream, cells[cell]);
            fputc(cell < 2 ? ',' : '\n', stream);
        }
        fclose(stream);
        pt_csv csv = {{text, 1}, text + size, ','};
        assert_ok(pt_csv_read_row(&csv));
        assert_int_equal(csv.count, 3);
        for (int cell = 0; cell < 3; cell++)
            assert_true(pt_cell_is(csv.cells[cell], cells[cell]));
        pt_csv_close(&csv);
        free(text);
    }
}

static void a_row_past_the_limit_is_refused(void **state) {
    static char commas[PT_MAX_COLUMNS + 1];
    memset(commas, ',', PT_MAX_COLUMNS);
    write_text("a.csv", "1%s\n", commas);
    table table = {0};
    assert_refused(open_table(&table, 2), "line 1 has more than 1,048,576 columns");
    close_table(&table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_the_clean_files_samples),
        cmocka_unit_test(what_is_broken_or_ambiguous_is_named),
        cmocka_unit_test(keys_settle_what_a_file_leaves_open),
        cmocka_unit_test(a_test_file_is_matched_by_name_and_scaled_as_the_training_data),
        cmocka_unit_test(a_file_that_cant_show_its_decimal_mark_isnt_read_against_the_training_datas),
        cmocka_unit_test(held_out_rows_lend_nothing_to_the_statistics),
        cmocka_unit_test(labels_may_have_a_table_of_their_own),
        cmocka_unit_test(a_named_encoding_gives_the_same_names),
        cmocka_unit_test(spellings_of_one_name_are_one),
        cmocka_unit_test(only_columns_that_number_the_rows_are_left_out),
        cmocka_unit_test(labels_are_joined_on_the_ids_that_both_tables_have),
        cmocka_unit_test(an_empty_row_keeps_its_place_where_labels_are_apart),
        cmocka_unit_test(numbers_are_centred_before_they_are_rounded),
        cmocka_unit_test(any_float_comes_back_from_its_digits),
        cmocka_unit_test(any_cells_come_back_from_being_written),
        cmocka_unit_test(a_row_past_the_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
