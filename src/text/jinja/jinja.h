/* A Jinja interpreter that renders as jinja2 does when transformers sets it up for chat templates.
 *
 * Compiling goes lexer -> parser -> resolve and leaves an immutable tree, which threads may share. Rendering walks
 * that tree (eval) over Python-like values. This header is the folder's interface; its other names start with tkj_. */
#ifndef TK_JINJA_H
#define TK_JINJA_H

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "base/error.h"
#include "base/util.h"
#include "text/prompt.h"

#define TK_JINJA_MAX_SOURCE_BYTES TK_MIB
#define TK_JINJA_MAX_SYNTAX_DEPTH 400 /* nested tags, brackets and operators */
#define TK_JINJA_MAX_DATA_DEPTH 256   /* of the variables' JSON */
#define TK_JINJA_MAX_RUN_DEPTH 1000   /* tags, expressions and values in progress, through all macro calls */

typedef struct {
    uint64_t steps; /* one per tag or operator; work on strings and lists counts by their size */
    size_t memory_bytes;
    size_t text_bytes; /* of the output, and of any one string */
} tk_jinja_limits;

/* Of llama.cpp's collection of templates, the costliest take 20 million steps and 56 MiB for 2,000 messages (4 MB). */
#define TK_JINJA_DEFAULT_LIMITS ((tk_jinja_limits){100000000, 512 * TK_MIB, 64 * TK_MIB})

typedef struct {
    const json_t *variables; /* an object */
    /* Every string and key in `variables` is quoted, except the string nodes that this array also holds (the same
     * nodes, not equal ones). May be NULL. */
    const json_t *unquoted;
    tk_jinja_limits limits;
    /* An array of [string node, begin, end]: bytes that are not quoted either. The ranges of one node are in order, and
     * lie between characters. May be NULL. */
    const json_t *markup;
} tk_jinja_input;

typedef struct tk_jinja tk_jinja;

/* A byte-order mark is dropped, and CRLF and CR read as LF. Messages start with "line N: " where a line is at fault. */
tk_status tk_jinja_compile(const char *source, size_t size_bytes, tk_jinja **out, tk_error *err);
void tk_jinja_destroy(tk_jinja *program);

/* Whether some string literal in the template is exactly `text`. */
bool tk_jinja_has_literal(const tk_jinja *program, const char *text);

/* Fills the empty `out`, and leaves it empty on failure: TK_INVALID where jinja2 would raise, TK_UNSUPPORTED for the
 * parts of Python that are left out, TK_LIMIT past a limit. */
tk_status tk_jinja_render(const tk_jinja *program, const tk_jinja_input *input, tk_prompt *out, tk_error *err);

#endif
