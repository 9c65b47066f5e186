/* What the parser's two halves share: parser.c reads tags, parse_expression.c what is inside them. */
#ifndef TK_JINJA_PARSER_H
#define TK_JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/tree.h"

typedef struct {
    tkj_context *ctx;
    tkj_tree *tree;
    tkj_lexer lexer;
    tkj_token token, following;
    int line; /* of the last token taken */
    int depth;
    bool in_loop;
    unsigned roles_named; /* a bit for each tkj_parameter_role whose variable the current macro has read */
} tkj_parser;

/* A list of nodes being built. Start from {0}. */
typedef struct {
    tkj_node *first, *last;
} tkj_chain;

extern const char *const tkj_role_names[TKJ_VARARGS + 1];

tkj_token tkj_advance(tkj_parser *p);
bool tkj_token_is(const tkj_token *token, const char *word); /* a name or a symbol */
bool tkj_at(const tkj_parser *p, const char *word);
bool tkj_accept(tkj_parser *p, const char *word);
void tkj_expect(tkj_parser *p, const char *word);
tkj_value tkj_expect_name(tkj_parser *p);
noreturn void tkj_fail_expected(tkj_parser *p, const char *what);

void tkj_nest(tkj_parser *p); /* undone with p->depth-- */
tkj_node *tkj_new_node(tkj_parser *p, tkj_node_kind kind, tkj_node *first, tkj_node *second);
tkj_node *tkj_named_node(tkj_parser *p, tkj_node_kind kind, tkj_value name, tkj_node *child);
void tkj_set_child(tkj_parser *p, tkj_node *node, int index, tkj_node *children);
void tkj_link(tkj_chain *chain, tkj_node *node);

tkj_node *tkj_parse_expression(tkj_parser *p);
tkj_node *tkj_parse_condition(tkj_parser *p); /* an expression that stops before `if` */
tkj_node *tkj_parse_filter(tkj_parser *p, tkj_node *operand);

/* One item, or several with commas between them as a tuple. */
tkj_node *tkj_parse_tuple(tkj_parser *p, tkj_node *(*parse_item)(tkj_parser *));

#endif
