#include "hub/name.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/util.h"
#include "file/file_name.h"

static bool take(const char **text, const char *prefix)
{
    if (strncasecmp(*text, prefix, strlen(prefix)) != 0) return false;
    *text += strlen(prefix);
    return true;
}

static bool take_host(const char **text)
{
    const char *rest = *text;
    if (!take(&rest, "https://")) take(&rest, "http://");
    if (!take(&rest, "hf.co/") && !take(&rest, "huggingface.co/")) return false;
    *text = rest;
    return true;
}

/* The hub forbids "--", which separates owner from repository in the names of cache folders. */
static bool take_word(const char **text, char word[TK_HUB_NAME_BYTES + 1])
{
    size_t size = 0;
    for (char c; (c = (*text)[size]) && (isalnum((unsigned char)c) || strchr("-_.", c));) size++;
    if (size == 0 || size > TK_HUB_NAME_BYTES || **text == '.' || **text == '-') return false;
    memcpy(word, *text, size);
    word[size] = '\0';
    *text += size;
    return !strstr(word, "--") && !strstr(word, "..");
}

/* What follows the repository: nothing, ":quant", or the rest of an address copied from a browser. */
static bool take_quant(const char *text, bool is_address, tk_hub_name *name)
{
    if (!*text || (is_address && (strcmp(text, "/") == 0 || strcmp(text, "/tree/main") == 0))) return true;
    if (!take(&text, ":") && !(is_address && (take(&text, "/blob/main/") || take(&text, "/resolve/main/"))))
        return false;
    const size_t size = strcspn(text, "?");
    if (size == 0 || size >= sizeof name->quant) return false;
    memcpy(name->quant, text, size);
    return true;
}

bool tk_hub_names_a_file(const char *text)
{
    static const char *const endings[] = {".gguf", ".safetensors", ".bin", ".json"};
    for (size_t i = 0; i < TK_COUNT(endings); i++)
        if (tk_name_ends_with(text, endings[i])) return true;
    return false;
}

tk_status tk_hub_name_parse(const char *text, tk_hub_name *name, tk_error *err)
{
    *name = (tk_hub_name){0};
    const char *rest = text;
    const bool is_address = take_host(&rest);
    const bool valid = take_word(&rest, name->owner) && take(&rest, "/") && take_word(&rest, name->repo) &&
                       take_quant(rest, is_address, name);
    snprintf(name->id, sizeof name->id, "%s/%s", name->owner, name->repo);
    if (valid && (is_address || name->quant[0])) return TK_OK;

    if (is_address || strstr(text, "://"))
        return tk_fail(err, TK_INVALID, "%s is not a hub name: want owner/repo or owner/repo:quant", text);
    if (tk_hub_names_a_file(text)) return tk_fail(err, TK_NOT_FOUND, "the file %s does not exist", text);
    if (!valid)
        return tk_fail(err, TK_NOT_FOUND,
                       "'%s' does not exist, and is not a hub name (owner/repo[:quant] or model:tag)", text);
    struct stat info;
    if (stat(name->owner, &info) == 0 && S_ISDIR(info.st_mode))
        return tk_fail(err, TK_NOT_FOUND, "%s does not exist; if you mean the hub's repository, write hf.co/%s", text,
                       text);
    return TK_OK;
}
