#include "service/backend/spec.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <curl/curl.h>

#include "base/util.h"

enum { RKLLM_CONTEXT = 4096 }; /* what Rockchip's converter gives a model unless it is told otherwise */

/* Every kind of back end, each defined in its own file. */
#define KINDS(X)            \
    X(tk_local_kind)        \
    X(tk_llama_server_kind) \
    X(tk_troika_kind)       \
    X(tk_fastflowlm_kind)   \
    X(tk_ollama_kind)       \
    X(tk_rkllama_kind)      \
    X(tk_rkllm_kind)

#define DECLARE(kind) extern const tk_backend_kind kind;
#define ADDRESS(kind) &(kind),
KINDS(DECLARE)
static const tk_backend_kind *const kinds[] = {KINDS(ADDRESS)};

typedef struct {
    const char *text;
    int size;
} word;

static word word_until(const char *text, const char *ends)
{
    return (word){text, (int)strcspn(text, ends)};
}

static bool is_word(word w, const char *text)
{
    return strlen(text) == (size_t)w.size && !strncasecmp(w.text, text, (size_t)w.size);
}

static tk_status copy_word(word w, const char *what, char *out, size_t capacity, tk_error *err)
{
    if (w.size == 0 || (size_t)w.size >= capacity)
        return tk_fail(err, TK_INVALID, "%s must have 1 to %zu bytes", what, capacity - 1);
    *(char *)mempcpy(out, w.text, (size_t)w.size) = '\0';
    return TK_OK;
}

/* A name goes into headers and CSV cells as it is. */
static tk_status copy_name(word w, char out[TK_MAX_BACKEND_NAME], tk_error *err)
{
    for (int i = 0; i < w.size; i++)
        if (!isalnum((unsigned char)w.text[i]) && !strchr("-_.:", w.text[i]))
            return tk_fail(err, TK_INVALID, "the name \"%.*s\" may have only letters, digits and -_.:", w.size, w.text);
    return copy_word(w, "a name", out, TK_MAX_BACKEND_NAME, err);
}

static tk_status read_number(word key, word value, double min, double max, double *out, tk_error *err)
{
    char *end;
    *out = strtod(value.text, &end);
    if (value.size > 0 && end == value.text + value.size && *out >= min && *out <= max) return TK_OK;
    return tk_fail(err, TK_INVALID, "%.*s must be a number from %.10g to %.10g", key.size, key.text, min, max);
}

static tk_status read_whole(word key, word value, int min, int max, int *out, tk_error *err)
{
    double number;
    TK_TRY(read_number(key, value, min, max, &number, err));
    *out = (int)number;
    return number == floor(number) ? TK_OK : tk_fail(err, TK_INVALID, "%.*s must be whole", key.size, key.text);
}

static tk_status read_switch(word key, word value, bool *out, tk_error *err)
{
    *out = is_word(value, "yes");
    if (*out || is_word(value, "no")) return TK_OK;
    return tk_fail(err, TK_INVALID, "%.*s must be yes or no", key.size, key.text);
}

static tk_status read_kind(word value, tk_backend_spec *spec, tk_error *err)
{
    tk_fail(err, TK_INVALID, "kind must be one of:");
    for (size_t i = 0; i < TK_COUNT(kinds); i++) {
        if (!kinds[i]->wire) continue;
        spec->kind = kinds[i];
        if (is_word(value, kinds[i]->name)) return TK_OK;
        tk_fail(err, TK_INVALID, "%s %s", err->message, kinds[i]->name);
    }
    return TK_INVALID;
}

static bool takes_key(const tk_backend_kind *kind, word key)
{
    for (const char *at = kind->keys; *at; at += strspn(at, ", ")) {
        const word w = word_until(at, ", ");
        if (w.size == key.size && !strncasecmp(at, key.text, (size_t)w.size) && !is_word(w, "or")) return true;
        at += w.size;
    }
    return false;
}

static tk_status read_setting(word key, word value, tk_backend_spec *spec, tk_error *err)
{
    if (!takes_key(spec->kind, key))
        return tk_fail(err, TK_INVALID, "unknown setting \"%.*s\": want %s", key.size, key.text, spec->kind->keys);
    if (is_word(key, "tier")) return read_whole(key, value, 0, 1000, &spec->tier, err);
    if (is_word(key, "watts")) return read_number(key, value, 1e-3, 1e6, &spec->watts, err);
    if (is_word(key, "kind")) return read_kind(value, spec, err);
    if (is_word(key, "model")) return copy_word(value, "model", spec->model, sizeof spec->model, err);
    if (is_word(key, "for")) return copy_word(value, "for", spec->served_model, sizeof spec->served_model, err);
    if (is_word(key, "key-env")) return copy_word(value, "key-env", spec->key_variable, sizeof spec->key_variable, err);
    if (is_word(key, "slots")) return read_whole(key, value, 1, TK_MAX_SLOTS, &spec->slots, err);
    if (is_word(key, "conversations"))
        return read_whole(key, value, 0, TK_MAX_CONVERSATIONS, &spec->conversations, err);
    if (is_word(key, "queue")) return copy_name(value, spec->queue, err);
    if (is_word(key, "cache")) return copy_name(value, spec->cache, err);
    if (is_word(key, "share-cache")) return read_switch(key, value, &spec->shares_cache, err);
    if (is_word(key, "context")) return read_whole(key, value, 64, 1 << 20, &spec->context, err);
    if (is_word(key, "check-answer")) return read_switch(key, value, &spec->checks_answer, err);
    spec->release = is_word(value, "1.2") ? TK_RKLLM_1_2 : is_word(value, "1.3") ? TK_RKLLM_1_3 : TK_RKLLM_UNKNOWN;
    return spec->release ? TK_OK : tk_fail(err, TK_INVALID, "version must be 1.2 or 1.3");
}

/* `settings` is empty, or starts with a comma. */
static tk_status add(tk_backend_specs *specs, tk_backend_spec *spec, const char *settings, tk_error *err)
{
    spec->conversations = -1;
    while (*settings) {
        const word key = word_until(settings + 1, "=,");
        const word value = word_until(key.text + key.size + (key.text[key.size] == '='), ",");
        TK_TRY(read_setting(key, value, spec, err));
        settings = value.text + value.size;
    }
    if (spec->conversations < 0) spec->conversations = spec->kind->conversations;
    for (int i = 0; spec->kind->only_one && i < specs->count; i++)
        if (specs->items[i].kind == spec->kind) return tk_fail(err, TK_INVALID, "%s", spec->kind->only_one);
    if (spec->kind->needs_model && !*spec->model && !*spec->served_model)
        return tk_fail(err, TK_INVALID, "kind=%s needs model=NAME, the model to ask it for", spec->kind->name);
    if (tk_backend_specs_find(specs, spec->name) >= 0)
        return tk_fail(err, TK_INVALID, "there is already a back end called %s", spec->name);
    if (specs->count == TK_MAX_BACKENDS)
        return tk_fail(err, TK_INVALID, "over the limit of %d back ends", TK_MAX_BACKENDS);
    specs->items[specs->count++] = *spec;
    return TK_OK;
}

tk_status tk_backend_specs_add_local(tk_backend_specs *specs, const char *text, tk_error *err)
{
    tk_backend_spec spec = {.kind = &tk_local_kind, .queue = "local", .cache = "local"};
    const word policy = word_until(text, ",");
    TK_TRY(copy_name(policy, spec.name, err));
    memcpy(spec.policy, spec.name, sizeof spec.policy);
    return add(specs, &spec, text + policy.size, err);
}

static bool is_base_url(const char *url)
{
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0) return false;
    CURLU *parsed = curl_url();
    const bool valid = parsed && !strpbrk(url, "?#") && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parsed);
    return valid;
}

static word without_ending(word w, const char *ending)
{
    const int size = (int)strlen(ending);
    if (w.size > size && !memcmp(w.text + w.size - size, ending, (size_t)size)) w.size -= size;
    return w;
}

static tk_status add_file(tk_backend_specs *specs, tk_backend_spec *spec, const char *text, tk_error *err)
{
    const word file = word_until(text, ",");
    TK_TRY(copy_word(file, "the model file's path", spec->file, sizeof spec->file, err));
    spec->checks_answer = true;
    spec->context = RKLLM_CONTEXT;
    spec->slots = 1;
    return add(specs, spec, text + file.size, err);
}

/* No message quotes the URL, which may hold a password. */
tk_status tk_backend_specs_add_upstream(tk_backend_specs *specs, const char *text, tk_error *err)
{
    tk_backend_spec spec = {.kind = &tk_llama_server_kind};
    const word name = word_until(text, "=/");
    if (text[name.size] != '=') return tk_fail(err, TK_INVALID, "want NAME=URL, such as board=http://10.0.0.2:8080");
    TK_TRY(copy_name(name, spec.name, err));
    memcpy(spec.queue, spec.name, sizeof spec.queue);
    memcpy(spec.cache, spec.name, sizeof spec.cache);
    const word url = word_until(text + name.size + 1, ",");
    for (size_t i = 0; i < TK_COUNT(kinds); i++) {
        const char *scheme = kinds[i]->scheme;
        if (!scheme || strncasecmp(url.text, scheme, strlen(scheme)) != 0) continue;
        spec.kind = kinds[i];
        return add_file(specs, &spec, url.text + strlen(scheme), err);
    }
    TK_TRY(copy_word(without_ending(without_ending(url, "/"), "/v1"), "the URL", spec.url, sizeof spec.url, err));
    if (!is_base_url(spec.url))
        return tk_fail(err, TK_INVALID, "the URL of %s must be like http://HOST:PORT, without a query, or rkllm:FILE",
                       spec.name);
    return add(specs, &spec, url.text + url.size, err);
}

const tk_backend_spec *tk_backend_specs_find_rkllm(const tk_backend_specs *specs)
{
    for (int i = 0; i < specs->count; i++)
        if (specs->items[i].kind == &tk_rkllm_kind) return &specs->items[i];
    return NULL;
}

int tk_backend_specs_find(const tk_backend_specs *specs, const char *name)
{
    for (int i = 0; i < specs->count; i++)
        if (tk_backend_same_name(specs->items[i].name, name)) return i;
    return -1;
}

const char *tk_backend_specs_sole_policy(const tk_backend_specs *specs)
{
    const char *name = NULL;
    for (int b = 0; b < specs->count; b++)
        if (tk_backend_is_local(&specs->items[b])) name = name ? "none" : specs->items[b].policy;
    return name ? name : "none";
}
