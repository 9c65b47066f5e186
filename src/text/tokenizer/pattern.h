/* The patterns of tokenizer files, which are written for Oniguruma, run on PCRE2. */
#ifndef TK_TOKENIZER_PATTERN_H
#define TK_TOKENIZER_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct tk_pattern tk_pattern; /* immutable */
typedef struct tk_matcher tk_matcher; /* one thread's memory for matching any pattern */

/* `source` ends with a NUL after `size` bytes. Refuses syntax that the two libraries read differently, and patterns
 * that can match empty text. */
tk_status tk_pattern_create(const char *source, size_t size, bool literal, tk_pattern **out, tk_error *err);
void tk_pattern_destroy(tk_pattern *pattern);

tk_matcher *tk_matcher_create(void); /* NULL if memory ran out */
void tk_matcher_destroy(tk_matcher *matcher);

typedef enum { TK_STRETCH_MATCH, TK_STRETCH_GAP, TK_STRETCH_BROKEN /* not UTF-8 */ } tk_stretch_kind;

/* A walk over a text, which it cuts into stretches. Set the first four fields and zero the rest. */
typedef struct {
    const tk_pattern *pattern;
    tk_matcher *matcher;
    const char *text;
    size_t size;

    tk_stretch_kind kind; /* the current stretch */
    size_t begin, end;

    size_t valid_begin, valid_end; /* the run of valid UTF-8 that is being searched */
    size_t match_end;              /* of a match that was found beyond a gap */
} tk_pattern_walk;

/* Moves to the next stretch, which is never empty. Call it while `end` is short of `size`. */
tk_status tk_pattern_next(tk_pattern_walk *walk, tk_error *err);

#endif
