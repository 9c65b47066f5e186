#include "hub/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/util.h"
#include "file/store/home.h"

enum { DEFAULT_TIMEOUT_S = 30, MAX_TIMEOUT_S = 86400, MAX_TOKEN_BYTES = 8192 };

static const char *either(const char *name, const char *older_name)
{
    return tk_environment(name) ? tk_environment(name) : tk_environment(older_name);
}

bool tk_hub_is_offline(void)
{
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    for (size_t i = 0; value && i < TK_COUNT(truths); i++)
        if (strcasecmp(value, truths[i]) == 0) return true;
    return false;
}

int tk_hub_timeout_s(void)
{
    const char *value = tk_environment("HF_HUB_DOWNLOAD_TIMEOUT");
    const long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? (int)TK_MIN(seconds, MAX_TIMEOUT_S) : DEFAULT_TIMEOUT_S;
}

void tk_hub_endpoint(tk_buffer *endpoint)
{
    const char *value = tk_environment("HF_ENDPOINT");
    if (!value) value = "https://huggingface.co";
    size_t size = strlen(value);
    while (size && value[size - 1] == '/') size--;
    tk_buffer_append(endpoint, value, size);
}

static void append_expanded(tk_buffer *out, const char *path)
{
    const char *home = tk_environment("HOME");
    if (home && strncmp(path, "~/", 2) == 0)
        tk_buffer_printf(out, "%s%s", home, path + 1);
    else
        tk_buffer_append_text(out, path);
}

/* `chosen` if it is set, and otherwise `name` in Hugging Face's home folder. */
static void append_location(tk_buffer *out, const char *chosen, const char *name)
{
    const char *home = tk_environment("HF_HOME");
    char *folder = NULL;
    if (!chosen && !home && tk_home_cache_path("huggingface", &folder, &(tk_error){0}) == TK_NO_MEMORY)
        out->failed = true;
    if (chosen) {
        append_expanded(out, chosen);
    } else if (home || folder) {
        append_expanded(out, home ? home : folder);
        tk_buffer_printf(out, "/%s", name);
    }
    tk_free(folder);
}

void tk_hub_shared_cache(tk_buffer *folder)
{
    append_location(folder, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub");
}

static tk_status clean_token(const char *text, const char *source, tk_buffer *token, tk_error *err)
{
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0) text += 3;
    while (isspace((unsigned char)*text)) text++;
    size_t size = strlen(text);
    while (size && isspace((unsigned char)text[size - 1])) size--;
    for (size_t i = 0; i < size; i++)
        if (!isgraph((unsigned char)text[i]))
            return tk_fail(err, TK_INVALID, "the token in %s has a space or another character that no token has",
                           source);
    tk_buffer_append(token, text, size);
    return token->failed ? tk_fail_memory(err, "reading the token") : TK_OK;
}

tk_status tk_hub_token(tk_buffer *token, tk_error *err)
{
    const char *value = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (value) return clean_token(value, "HF_TOKEN", token, err);

    tk_buffer path = {0}, text = {0};
    append_location(&path, tk_environment("HF_TOKEN_PATH"), "token");
    tk_status status = path.failed ? tk_fail_memory(err, "reading the token")
                                   : tk_file_read(tk_buffer_text(&path), MAX_TOKEN_BYTES, &text, err);
    if (status == TK_OK) status = clean_token(tk_buffer_text(&text), path.data, token, err);
    /* Public models need no token, so a file that cannot be read is no reason to stop. */
    if (status == TK_NOT_FOUND || status == TK_IO) status = TK_OK;
    tk_buffer_free(&path);
    tk_buffer_free(&text);
    return status;
}
