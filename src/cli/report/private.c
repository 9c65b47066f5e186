/* Keeps the user's paths out of a report. Drivers' and the engine's messages may name any file. */
#include <string.h>

#include "cli/report/report.h"
#include "file/store/home.h"

#define WORD_ENDS " ,;'\")"

/* Whether `text` starts with that file or folder. */
static bool is_under(const char *text, const char *path)
{
    size_t size = path ? strlen(path) : 0;
    while (size && path[size - 1] == '/') size--;
    return size && strncmp(text, path, size) == 0 && strchr("/:" WORD_ENDS, text[size]);
}

/* The size of the user's path at the start of `text`; or 0. The known ones may hold spaces, or be relative. */
static size_t path_size(const char *text, const char *model)
{
    static const char *const public[] = {"/dev", "/sys", "/proc"};
    static const char *const starts[] = {"/", "./", "../", "~/"};
    const char *const known[] = {model, tk_environment("TROIKA_HOME"), tk_environment("XDG_CACHE_HOME"),
                                 tk_environment("HOME")};
    size_t size = 0;
    for (size_t i = 0; i < TK_COUNT(known); i++)
        if (is_under(text, known[i])) size = TK_MAX(size, strnlen(text, strlen(known[i]) - 1));
    for (size_t i = 0; !size && i < TK_COUNT(public); i++)
        if (is_under(text, public[i])) return 0;
    for (size_t i = 0; !size && i < TK_COUNT(starts); i++)
        if (strncmp(text, starts[i], strlen(starts[i])) == 0 && !strchr(WORD_ENDS, text[strlen(starts[i])])) size = 1;
    if (size) size += strcspn(text + size, WORD_ENDS);
    return size - (size && text[size - 1] == ':');
}

bool tk_report_hide_paths(json_t *value, const char *model)
{
    size_t i;
    const char *key;
    json_t *item;
    bool done = true;
    json_array_foreach (value, i, item) done &= tk_report_hide_paths(item, model);
    json_object_foreach (value, key, item) done &= tk_report_hide_paths(item, model);
    if (!json_is_string(value)) return done;

    tk_buffer clean = {0};
    for (const char *start = json_string_value(value), *text = start; *text;) {
        const size_t size = text == start || strchr(" ('\"=:", text[-1]) ? path_size(text, model) : 0;
        tk_buffer_append(&clean, size ? "PATH" : text, size ? 4 : 1);
        text += TK_MAX(size, 1);
    }
    done = !clean.failed && json_string_set(value, tk_buffer_text(&clean)) == 0;
    tk_buffer_free(&clean);
    return done;
}
