#include "hub/ollama/name.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define USUAL_SPACE "library"

static bool take_part(const char *text, const char *alphabet, char *out, size_t capacity)
{
    const size_t size = strlen(text);
    if (size == 0 || size >= capacity || !strchr(WORD, *text) || strspn(text, alphabet) != size) return false;
    memcpy(out, text, size + 1);
    return true;
}

/* Ends `text` before its last slash, and returns what followed. NULL if it has none. */
static const char *cut_last(char *text)
{
    char *slash = strrchr(text, '/');
    if (slash) *slash++ = '\0';
    return slash;
}

bool tk_ollama_name_parse(const char *text, tk_ollama_name *out)
{
    *out = (tk_ollama_name){.is_insecure = !strncmp(text, "http://", 7)};
    const size_t scheme_bytes = out->is_insecure ? 7 : !strncmp(text, "https://", 8) ? 8 : 0;
    char rest[TK_OLLAMA_NAME_BYTES];
    if (snprintf(rest, sizeof rest, "%s", text + scheme_bytes) >= (int)sizeof rest) return false;

    char *colon = strrchr(rest, ':');
    out->has_tag = colon && !strchr(colon, '/');
    if (out->has_tag) *colon = '\0';
    const char *model = cut_last(rest), *space = model ? cut_last(rest) : USUAL_SPACE;
    out->has_host = model && space;
    const bool is_usual_host = !out->has_host || !strcasecmp(rest, "ollama.com");
    return (out->has_host || !scheme_bytes) &&
           take_part(is_usual_host ? TK_OLLAMA_REGISTRY : rest, WORD "-.:", out->host, sizeof out->host) &&
           take_part(space ? space : rest, WORD "-", out->space, sizeof out->space) &&
           take_part(model ? model : rest, WORD "-.", out->model, sizeof out->model) &&
           take_part(out->has_tag ? colon + 1 : "latest", WORD "-.", out->tag, sizeof out->tag);
}

void tk_ollama_name_format(const tk_ollama_name *name, char out[TK_OLLAMA_NAME_BYTES])
{
    if (strcasecmp(name->host, TK_OLLAMA_REGISTRY) != 0)
        snprintf(out, TK_OLLAMA_NAME_BYTES, "%s/%s/%s:%s", name->host, name->space, name->model, name->tag);
    else if (strcasecmp(name->space, USUAL_SPACE) != 0)
        snprintf(out, TK_OLLAMA_NAME_BYTES, "%s/%s:%s", name->space, name->model, name->tag);
    else
        snprintf(out, TK_OLLAMA_NAME_BYTES, "%s:%s", name->model, name->tag);
}

void tk_ollama_name_to_path(const tk_ollama_name *name, char out[TK_OLLAMA_NAME_BYTES])
{
    snprintf(out, TK_OLLAMA_NAME_BYTES, "%s/%s/%s/%s", name->host, name->space, name->model, name->tag);
}

bool tk_ollama_name_from_path(const char *path, tk_ollama_name *out)
{
    char text[TK_OLLAMA_NAME_BYTES];
    char *slash = snprintf(text, sizeof text, "%s", path) < (int)sizeof text ? strrchr(text, '/') : NULL;
    if (slash) *slash = ':';
    return slash && tk_ollama_name_parse(text, out) && out->has_host;
}
