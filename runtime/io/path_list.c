#include "runtime/io/path_list.h"

#include <glob.h>
#include <string.h>

static pt_status resolve_each(const char *folder, const pt_words *paths, char **absolute, char **one) {
    for (int i = 0; i < paths->count; i++) {
        PT_TRY(pt_path_resolve(folder, paths->items[i], one));
        PT_TRY(pt_text_set(absolute, "%s%s%s", i > 0 ? *absolute : "", i > 0 ? ", " : "", *one));
    }
    return PT_OK;
}

pt_status pt_path_list_resolve(const char *folder, const char *list, char **absolute) {
    PT_TRY(pt_path_resolve(folder, list, absolute));
    pt_path_kind kind;
    if (!strchr(list, ',') || (pt_path_look(*absolute, &kind) == PT_OK && kind != PT_ABSENT))
        return PT_OK;
    pt_words paths = {0};
    char *one = NULL;
    pt_status status = PT_OK;
    if (list[0] == '/' && strstr(list, ", /")) /* as it was written back */
        status = pt_path_list_split(list, &paths);
    else
        status = pt_words_split(&paths, list, ",");
    if (status == PT_OK)
        status = resolve_each(folder, &paths, absolute, &one);
    pt_words_destroy(&paths);
    free(one);
    return status;
}

pt_status pt_path_list_split(const char *absolute, pt_words *paths) {
    pt_path_kind kind;
    bool is_one = pt_path_look(absolute, &kind) == PT_OK && kind != PT_ABSENT;
    for (const char *end; !is_one && (end = strstr(absolute, ", /")); absolute = end + 2)
        PT_TRY(pt_words_add(paths, absolute, (size_t)(end - absolute)));
    return pt_words_append(paths, absolute);
}

/* The folders that it starts with may have such characters in their names. */
static pt_path escape_folders(const char *pattern) {
    pt_path start, escaped;
    size_t literal = 0, length = 0;
    for (const char *slash = pattern; (slash = strchr(slash + 1, '/'));) {
        snprintf(start.text, sizeof start.text, "%.*s", (int)(slash - pattern), pattern);
        literal = pt_is_folder(start.text) ? (size_t)(slash - pattern) : literal;
    }
    for (size_t i = 0; pattern[i] && length + 2 < sizeof escaped.text; i++) {
        if (i < literal && strchr("*?[\\", pattern[i]))
            escaped.text[length++] = '\\';
        escaped.text[length++] = pattern[i];
    }
    escaped.text[length] = '\0';
    return escaped;
}

static pt_status match(const char *pattern, pt_words *files) {
    glob_t found = {0};
    int error = glob(escape_folders(pattern).text, GLOB_NOSORT, NULL, &found);
    pt_status status = error == 0 ? PT_OK : PT_REFUSE("%s: no file matches it", pattern);
    for (size_t i = 0; error == 0 && i < found.gl_pathc && status == PT_OK; i++)
        status = pt_words_append(files, found.gl_pathv[i]);
    globfree(&found);
    return status;
}

/* Texts and JSON are also what people keep beside data, so they count only where there is nothing else. */
static const char *const kinds[] = {"bin", "npy", "parquet", "jsonl ndjson", "csv tsv", "txt md", "json"};
enum { TABLE = 4, FIRST_DOUBTFUL, IMAGE = PT_LENGTH(kinds), OTHER };

static int kind_of(const char *name) {
    pt_phrase own = pt_phrase_of("%.*s", (int)strlen(name) - (pt_path_has_suffix(name, ".gz") ? 3 : 0), name);
    for (char *letter = own.text; *letter; letter++)
        *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter + ('a' - 'A') : *letter);
    const char *dot = strrchr(own.text, '.');
    if (!dot || name[0] == '.' || strncmp(own.text, "readme", 6) == 0 || strncmp(own.text, "license", 7) == 0)
        return OTHER;
    for (int kind = 0; kind < PT_LENGTH(kinds); kind++)
        if (pt_word_is_among(dot + 1, kinds[kind]))
            return kind;
    return pt_word_is_among(dot + 1, "jpg jpeg png webp bmp tif tiff") ? IMAGE : OTHER;
}

static int count_images_in(const char *folder) {
    pt_words names = {0};
    int count = 0;
    pt_folder_list(folder, &names);
    for (int i = 0; i < names.count; i++)
        count += kind_of(names.items[i]) == IMAGE;
    pt_words_destroy(&names);
    return count;
}

/* Photos have tables and notes beside them, and shards have logs and plots. */
static pt_status choose_shards(const char *folder, const pt_words *names, pt_words *files) {
    const char *examples[OTHER + 1] = {0};
    int counts[OTHER + 1] = {0}, folders = 0;
    for (int i = 0; i < names->count; i++) {
        pt_path path = pt_path_in(folder, names->items[i]);
        if (names->items[i][0] != '.' && pt_is_folder(path.text)) {
            folders++;
            counts[IMAGE] += counts[IMAGE] <= names->count ? count_images_in(path.text) : 0;
            continue;
        }
        examples[kind_of(names->items[i])] = names->items[i];
        counts[kind_of(names->items[i])]++;
    }
    int kind = 0;
    while (kind < IMAGE && !examples[kind])
        kind++;
    if (kind == IMAGE || counts[IMAGE] > counts[kind] || (kind >= TABLE && folders > counts[kind]))
        return pt_words_append(files, folder);
    for (int other = kind + 1; other < FIRST_DOUBTFUL; other++)
        if (examples[other])
            return PT_REFUSE(
                "%s holds files of several kinds, such as %s and %s; choose among them with a glob, as in %s",
                folder, examples[kind], examples[other],
                pt_path_in(folder, pt_phrase_of("*%.20s", strrchr(examples[kind], '.')).text).text);
    for (int i = 0; i < names->count; i++)
        if (kind_of(names->items[i]) == kind)
            PT_TRY(pt_words_append(files, pt_path_in(folder, names->items[i]).text));
    return PT_OK;
}

static pt_status list_folder(const char *folder, pt_words *files) {
    pt_words names = {0};
    pt_status status = pt_folder_list(folder, &names);
    if (status == PT_OK)
        status = choose_shards(folder, &names, files);
    pt_words_destroy(&names);
    return status;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

pt_status pt_path_list_expand(const char *path, pt_words *files) {
    int first = files->count;
    PT_TRY(pt_is_folder(path)                              ? list_folder(path, files)
           : strpbrk(path, "*?[") && !pt_file_exists(path) ? match(path, files)
                                                           : pt_words_append(files, path));
    if (files->items)
        qsort(files->items + first, (size_t)(files->count - first), sizeof *files->items, compare_names);
    return files->count <= PT_MOST_SHARDS ? PT_OK
                                          : PT_REFUSE("%s: data have at most %s; join some", path,
                                                      pt_text_counted(PT_MOST_SHARDS, "shard").text);
}

static pt_status list_all(const char *absolute, pt_words *files) {
    pt_words paths = {0};
    pt_status status = pt_path_list_split(absolute, &paths);
    for (int i = 0; i < paths.count && status == PT_OK; i++)
        status = pt_path_list_expand(paths.items[i], files);
    pt_words_destroy(&paths);
    return status;
}

bool pt_path_list_exists(const char *absolute) {
    pt_words files = {0};
    bool exists = list_all(absolute, &files) == PT_OK;
    for (int i = 0; i < files.count; i++)
        exists &= pt_file_exists(files.items[i]);
    pt_words_destroy(&files);
    return exists;
}

bool pt_path_list_has(const char *absolute, const char *file) {
    pt_words files = {0};
    bool has = false;
    list_all(absolute, &files);
    for (int i = 0; i < files.count; i++)
        has |= pt_is_same_file(files.items[i], file);
    pt_words_destroy(&files);
    return has;
}
