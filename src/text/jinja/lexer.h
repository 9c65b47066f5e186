/* Template source to tokens, with whitespace control (trim_blocks and lstrip_blocks) already applied. */
#ifndef TK_JINJA_LEXER_H
#define TK_JINJA_LEXER_H

#include "text/jinja/value.h"

typedef enum {
    TKJ_TOKEN_END,
    TKJ_TOKEN_TEXT,     /* outside tags */
    TKJ_TOKEN_CONSTANT, /* a string or a number */
    TKJ_TOKEN_NAME,
    TKJ_TOKEN_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
} tkj_token_kind;

typedef struct {
    tkj_token_kind kind;
    int line;
    const char *bytes; /* its spelling */
    size_t size;
    tkj_value value; /* of a constant */
} tkj_token;

typedef struct {
    tkj_context *ctx;
    const char *source; /* cleaned, NUL-terminated, and as long-lived as the context */
    size_t size, offset;
    const char *closer; /* of the tag that `offset` is in, or NULL */
    int open_brackets;
    int line; /* of `counted` */
    size_t counted;
} tkj_lexer;

tkj_lexer tkj_lexer_start(tkj_context *ctx, const char *source, size_t size);
tkj_token tkj_lexer_next(tkj_lexer *lexer);

#endif
