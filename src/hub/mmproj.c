#include "hub/mmproj.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"

/* A file's name in lower case, with only its letters and digits. */
typedef struct {
    char text[NAME_MAX + 1];
} plain_name;

static const char *name_in(const char *path)
{
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static plain_name simplify(const char *path)
{
    plain_name name = {""};
    size_t size = 0;
    for (const char *at = name_in(path); *at && size < NAME_MAX; at++)
        if (isalnum((unsigned char)*at)) name.text[size++] = (char)tolower((unsigned char)*at);
    return name;
}

static bool remove_word(plain_name *name, const char *word)
{
    char *found = strstr(name->text, word);
    if (found) memmove(found, found + strlen(word), strlen(found + strlen(word)) + 1);
    return found != NULL;
}

int tk_mmproj_rank(const char *path, const char *model_path)
{
    static const struct {
        const char *word;
        int rank;
    } types[] = {{"q80", 4}, {"bf16", 2}, {"f16", 3}, {"fp16", 3}, {"f32", 1}, {"fp32", 1}};
    plain_name name = simplify(path);
    if (!tk_name_ends_with(path, ".gguf") || !remove_word(&name, "mmproj")) return 0;
    int rank = 1;
    for (size_t i = 0; i < TK_COUNT(types); i++)
        if (remove_word(&name, types[i].word)) rank = types[i].rank;
    remove_word(&name, "gguf");
    remove_word(&name, "model");
    if (!*name.text) return rank;
    return strstr(simplify(model_path).text, name.text) ? rank + (int)(TK_COUNT(types) * strlen(name.text)) : 0;
}

/* Takes over the path. Names break ties, so that the order of the folder does not. */
static void insert(tk_mmproj_list *list, char *path, const char *model_path)
{
    for (int i = 0; i < list->count; i++) {
        const int lead = tk_mmproj_rank(path, model_path) - tk_mmproj_rank(list->paths[i], model_path);
        if (lead < 0 || (lead == 0 && strcmp(path, list->paths[i]) > 0)) continue;
        char *displaced = list->paths[i];
        list->paths[i] = path;
        path = displaced;
    }
    if (list->count < TK_MAX_MMPROJ_TRIED)
        list->paths[list->count++] = path;
    else
        tk_free(path);
}

/* `step` leads from the model's folder to the one to look in. A folder that cannot be read has none. */
static tk_status list_folder(const char *model_path, const char *step, tk_mmproj_list *out, tk_error *err)
{
    char *folder = tk_format("%.*s%s", (int)(name_in(model_path) - model_path), model_path, step);
    bool has_memory = folder != NULL;
    DIR *listing = folder ? opendir(*folder ? folder : ".") : NULL;
    for (const struct dirent *entry; listing && has_memory && (entry = readdir(listing));) {
        if (!tk_mmproj_rank(entry->d_name, model_path)) continue;
        char *path = tk_format("%s%s", folder, entry->d_name);
        has_memory = path != NULL;
        if (path) insert(out, path, model_path);
    }
    if (listing) closedir(listing);
    tk_free(folder);
    return has_memory ? TK_OK : tk_fail_memory(err, "looking for the image tower");
}

tk_status tk_mmproj_list_beside(const char *model_path, tk_mmproj_list *out, tk_error *err)
{
    *out = (tk_mmproj_list){0};
    TK_TRY(list_folder(model_path, "", out, err));
    if (out->count || !tk_name_is_part(model_path, ".gguf", &(tk_part_name){0})) return TK_OK;
    return list_folder(model_path, "../", out, err);
}

void tk_mmproj_list_free(tk_mmproj_list *list)
{
    while (list->count) tk_free(list->paths[--list->count]);
}
