#include "text/stop.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/utf8.h"

/* One Knuth-Morris-Pratt matcher. */
typedef struct {
    char *text;
    size_t size;
    size_t *fallback; /* [n]: the longest proper prefix of the first n bytes that also ends them */
    size_t matched;   /* the longest prefix that ends what has been read */
} pattern;

struct tk_stop {
    pattern *patterns;
    int count;
    size_t read_bytes;
    size_t held_bytes; /* the last ones read: the stop string found, or the longest start of one */
    bool found;
};

static size_t advance(const pattern *p, size_t matched, char byte)
{
    while (matched > 0 && p->text[matched] != byte) matched = p->fallback[matched];
    return matched + (p->text[matched] == byte);
}

static tk_status compile(pattern *p, const char *text, tk_error *err)
{
    if (!*text) return tk_fail(err, TK_INVALID, "a stop string is empty");
    p->size = strlen(text);
    if (tk_utf8_valid_bytes(text, p->size) < p->size)
        return tk_fail(err, TK_INVALID, "the stop string \"%s\" is not UTF-8", text);
    p->text = tk_strdup(text);
    p->fallback = tk_calloc(p->size, sizeof *p->fallback);
    if (!p->text || !p->fallback) return tk_fail_memory(err, "preparing the stop strings");
    for (size_t n = 2; n < p->size; n++) p->fallback[n] = advance(p, p->fallback[n - 1], text[n - 1]);
    return TK_OK;
}

tk_status tk_stop_create(const char *const *strings, int count, tk_stop **out, tk_error *err)
{
    *out = NULL;
    tk_stop *stop = tk_calloc(1, sizeof *stop);
    if (stop) stop->patterns = tk_calloc((size_t)count, sizeof *stop->patterns);
    tk_status status = stop && stop->patterns ? TK_OK : tk_fail_memory(err, "preparing the stop strings");
    for (int i = 0; status == TK_OK && i < count; i++)
        status = compile(&stop->patterns[stop->count++], strings[i], err);
    if (status == TK_OK)
        *out = stop;
    else
        tk_stop_destroy(stop);
    return status;
}

void tk_stop_destroy(tk_stop *stop)
{
    if (!stop) return;
    for (int i = 0; i < stop->count; i++) {
        tk_free(stop->patterns[i].text);
        tk_free(stop->patterns[i].fallback);
    }
    tk_free(stop->patterns);
    tk_free(stop);
}

bool tk_stop_feed(tk_stop *stop, const char *bytes, size_t size_bytes)
{
    for (size_t at = 0; at < size_bytes && !stop->found; at++) {
        size_t longest_start = 0, longest_whole = 0;
        for (int i = 0; i < stop->count; i++) {
            pattern *p = &stop->patterns[i];
            p->matched = advance(p, p->matched, bytes[at]);
            longest_start = TK_MAX(longest_start, p->matched);
            if (p->matched == p->size) longest_whole = TK_MAX(longest_whole, p->size);
        }
        stop->read_bytes++;
        stop->found = longest_whole > 0;
        stop->held_bytes = stop->found ? longest_whole : longest_start;
    }
    return stop->found;
}

size_t tk_stop_clear_bytes(const tk_stop *stop)
{
    return stop->read_bytes - stop->held_bytes;
}
