/* The token stream, node construction, and the grammar of tags. */
#include "text/jinja/parser.h"

#include <stdio.h>

const char *const tkj_role_names[] = {[TKJ_CALLER] = "caller", [TKJ_KWARGS] = "kwargs", [TKJ_VARARGS] = "varargs"};

tkj_token tkj_advance(tkj_parser *p)
{
    const tkj_token taken = p->token;
    p->token = p->following;
    p->following = tkj_lexer_next(&p->lexer);
    p->line = taken.line;
    p->ctx->line = p->token.line;
    return taken;
}

bool tkj_token_is(const tkj_token *token, const char *word)
{
    return token->kind >= TKJ_TOKEN_NAME && tkj_text_is(&(tkj_text){.bytes = token->bytes, .size = token->size}, word);
}

bool tkj_at(const tkj_parser *p, const char *word)
{
    return tkj_token_is(&p->token, word);
}

bool tkj_accept(tkj_parser *p, const char *word)
{
    if (!tkj_at(p, word)) return false;
    tkj_advance(p);
    return true;
}

void tkj_fail_expected(tkj_parser *p, const char *what)
{
    if (p->token.kind == TKJ_TOKEN_END) tkj_fail(p->ctx, TK_INVALID, "expected %s, but the template ends", what);
    tkj_fail(p->ctx, TK_INVALID, "expected %s, found '%.*s'", what, TKJ_SHOW(&p->token));
}

void tkj_expect(tkj_parser *p, const char *word)
{
    if (tkj_accept(p, word)) return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    tkj_fail_expected(p, quoted);
}

tkj_value tkj_expect_name(tkj_parser *p)
{
    if (p->token.kind != TKJ_TOKEN_NAME) tkj_fail_expected(p, "a name");
    const tkj_token name = tkj_advance(p);
    return tkj_string(tkj_text_of(p->ctx, name.bytes, name.size, false));
}

static void check_depth(tkj_parser *p, int depth)
{
    if (depth > TK_JINJA_MAX_SYNTAX_DEPTH)
        tkj_fail(p->ctx, TK_LIMIT, "tags and expressions nest over the limit of %d levels", TK_JINJA_MAX_SYNTAX_DEPTH);
}

void tkj_nest(tkj_parser *p)
{
    check_depth(p, ++p->depth);
}

/* `a + b + c ...` makes a tall tree without nesting the parser, so heights are checked too. */
void tkj_set_child(tkj_parser *p, tkj_node *node, int index, tkj_node *children)
{
    node->child[index] = children;
    for (; children; children = children->next) node->height = TK_MAX(node->height, children->height + 1);
    check_depth(p, node->height);
}

tkj_node *tkj_new_node(tkj_parser *p, tkj_node_kind kind, tkj_node *first, tkj_node *second)
{
    tkj_node *node = TKJ_NEW(p->ctx, tkj_node);
    node->kind = kind;
    node->line = p->line;
    tkj_set_child(p, node, 0, first);
    tkj_set_child(p, node, 1, second);
    return node;
}

tkj_node *tkj_named_node(tkj_parser *p, tkj_node_kind kind, tkj_value name, tkj_node *child)
{
    tkj_node *node = tkj_new_node(p, kind, child, NULL);
    node->value = name;
    return node;
}

void tkj_link(tkj_chain *chain, tkj_node *node)
{
    *(chain->last ? &chain->last->next : &chain->first) = node;
    chain->last = node;
}

static tkj_node *parse_tag(tkj_parser *p);

static bool ends_block(const tkj_token *name)
{
    return tkj_token_is(name, "else") || tkj_token_is(name, "elif") ||
           (name->kind == TKJ_TOKEN_NAME && strncmp(name->bytes, "end", 3) == 0);
}

/* Stops at the end of the template, or at the name of a tag that ends a block. */
static tkj_node *parse_statements(tkj_parser *p)
{
    tkj_chain statements = {0};
    tkj_nest(p);
    while (p->token.kind != TKJ_TOKEN_END) {
        const tkj_token token = tkj_advance(p);
        tkj_node *statement;
        if (token.kind == TKJ_TOKEN_TEXT) {
            if (!token.size) continue;
            const tkj_value text = tkj_string(tkj_text_of(p->ctx, token.bytes, token.size, false));
            statement = tkj_new_node(p, TKJ_NODE_OUTPUT, tkj_named_node(p, TKJ_NODE_CONSTANT, text, NULL), NULL);
        } else if (tkj_token_is(&token, "{{")) {
            statement = tkj_new_node(p, TKJ_NODE_OUTPUT, tkj_parse_tuple(p, tkj_parse_expression), NULL);
            tkj_expect(p, "}}");
        } else {
            if (ends_block(&p->token)) break;
            statement = parse_tag(p);
            tkj_expect(p, "%}");
        }
        statement->line = token.line;
        tkj_link(&statements, statement);
    }
    p->depth--;
    return statements.first;
}

static tkj_node *parse_block(tkj_parser *p)
{
    tkj_accept(p, ":");
    tkj_expect(p, "%}");
    return parse_statements(p);
}

static tkj_node *parse_scope(tkj_parser *p, tkj_node *parameters, bool in_loop)
{
    const bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    tkj_node *scope = tkj_new_node(p, TKJ_NODE_SCOPE, parameters, parse_block(p));
    p->in_loop = was_in_loop;
    return scope;
}

static tkj_node *parse_variable(tkj_parser *p)
{
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    for (size_t i = 0; i < TK_COUNT(constants); i++)
        if (tkj_at(p, constants[i])) tkj_fail_expected(p, "a variable");
    return tkj_named_node(p, TKJ_NODE_STORE, tkj_expect_name(p), NULL);
}

static tkj_node *parse_target(tkj_parser *p)
{
    if (!tkj_accept(p, "(")) return parse_variable(p);
    tkj_nest(p);
    tkj_node *target = tkj_parse_tuple(p, parse_target);
    p->depth--;
    tkj_expect(p, ")");
    return target;
}

static tkj_node *parse_set_target(tkj_parser *p)
{
    if (!tkj_token_is(&p->following, ".")) return parse_target(p);
    tkj_node *namespace = tkj_named_node(p, TKJ_NODE_LOAD, tkj_expect_name(p), NULL);
    tkj_advance(p);
    return tkj_named_node(p, TKJ_NODE_STORE_ATTRIBUTE, tkj_expect_name(p), namespace);
}

static tkj_node *implicit_parameter(tkj_parser *p, const char *name)
{
    const tkj_value text = tkj_string(tkj_literal(p->ctx, name));
    return tkj_new_node(p, TKJ_NODE_PARAMETER, tkj_named_node(p, TKJ_NODE_STORE, text, NULL), NULL);
}

static tkj_node *parse_if(tkj_parser *p)
{
    tkj_chain branches = {0};
    do {
        tkj_node *condition = tkj_parse_tuple(p, tkj_parse_condition);
        tkj_link(&branches, tkj_new_node(p, TKJ_NODE_BRANCH, condition, parse_block(p)));
    } while (tkj_accept(p, "elif"));
    if (tkj_accept(p, "else")) tkj_link(&branches, tkj_new_node(p, TKJ_NODE_BRANCH, NULL, parse_block(p)));
    tkj_expect(p, "endif");
    return tkj_new_node(p, TKJ_NODE_IF, branches.first, NULL);
}

static tkj_node *parse_for(tkj_parser *p)
{
    tkj_node *target = tkj_parse_tuple(p, parse_target);
    tkj_expect(p, "in");
    tkj_node *loop = tkj_new_node(p, TKJ_NODE_FOR, tkj_parse_tuple(p, tkj_parse_condition), NULL);
    /* The condition and the body can share the target's node: it comes first in both, so it gets the same slots. */
    tkj_node *parameters = tkj_new_node(p, TKJ_NODE_PARAMETER, target, NULL);
    if (tkj_accept(p, "if")) {
        tkj_node *parameter = tkj_new_node(p, TKJ_NODE_PARAMETER, target, NULL);
        tkj_set_child(p, loop, 2, tkj_new_node(p, TKJ_NODE_SCOPE, parameter, tkj_parse_expression(p)));
    }
    loop->recursive = tkj_accept(p, "recursive");
    parameters->next = implicit_parameter(p, "loop");
    tkj_set_child(p, loop, 1, parse_scope(p, parameters, true));
    if (tkj_accept(p, "else")) tkj_set_child(p, loop, 3, parse_scope(p, NULL, p->in_loop && !loop->recursive));
    tkj_expect(p, "endfor");
    return loop;
}

/* The body of a `set` or `filter` block, passed through the filters that its tag names. */
static tkj_node *parse_captured(tkj_parser *p, bool starts_with_filter, const char *end_tag)
{
    tkj_node *capture = tkj_new_node(p, TKJ_NODE_CAPTURE, NULL, NULL);
    tkj_node *value = starts_with_filter ? tkj_parse_filter(p, capture) : capture;
    while (tkj_accept(p, "|")) value = tkj_parse_filter(p, value);
    tkj_set_child(p, capture, 0, parse_scope(p, NULL, p->in_loop));
    if (value != capture) value->height += capture->height;
    tkj_expect(p, end_tag);
    return value;
}

static tkj_node *parse_set(tkj_parser *p)
{
    tkj_node *target = tkj_parse_tuple(p, parse_set_target);
    tkj_node *value =
        tkj_accept(p, "=") ? tkj_parse_tuple(p, tkj_parse_expression) : parse_captured(p, false, "endset");
    return tkj_new_node(p, TKJ_NODE_SET, value, target);
}

static tkj_chain parse_signature(tkj_parser *p)
{
    tkj_chain parameters = {0};
    tkj_expect(p, "(");
    while (!tkj_accept(p, ")")) {
        if (parameters.first) tkj_expect(p, ",");
        tkj_node *variable = parse_variable(p);
        tkj_node *fallback = tkj_accept(p, "=") ? tkj_parse_expression(p) : NULL;
        if (!fallback && parameters.last && parameters.last->child[1]) tkj_fail_expected(p, "a default value");
        tkj_link(&parameters, tkj_new_node(p, TKJ_NODE_PARAMETER, variable, fallback));
    }
    return parameters;
}

static bool declares(const tkj_node *parameters, const char *name)
{
    for (; parameters; parameters = parameters->next)
        if (tkj_text_is(parameters->child[0]->value.text, name)) return true;
    return false;
}

static tkj_node *parse_macro_body(tkj_parser *p, tkj_value name, tkj_chain parameters, const char *end_tag)
{
    const unsigned outer_roles = p->roles_named;
    p->roles_named = 0;
    tkj_node *scope = parse_scope(p, NULL, false);
    tkj_expect(p, end_tag);
    for (tkj_parameter_role role = TKJ_CALLER; role <= TKJ_VARARGS; role++) {
        if (!(p->roles_named >> role & 1) || declares(parameters.first, tkj_role_names[role])) continue;
        tkj_link(&parameters, implicit_parameter(p, tkj_role_names[role]));
        parameters.last->role = role;
    }
    p->roles_named |= outer_roles;
    tkj_set_child(p, scope, 0, parameters.first);
    return tkj_named_node(p, TKJ_NODE_MACRO, name, scope);
}

static tkj_node *parse_macro(tkj_parser *p)
{
    tkj_node *variable = parse_variable(p);
    tkj_node *macro = parse_macro_body(p, variable->value, parse_signature(p), "endmacro");
    return tkj_new_node(p, TKJ_NODE_SET, macro, variable);
}

/* The block becomes a macro, passed as the argument `caller`. */
static tkj_node *parse_call_block(tkj_parser *p)
{
    const tkj_chain parameters = tkj_at(p, "(") ? parse_signature(p) : (tkj_chain){0};
    tkj_node *call = tkj_parse_expression(p);
    if (call->kind != TKJ_NODE_CALL) tkj_fail_expected(p, "a call");
    const tkj_value name = tkj_string(tkj_literal(p->ctx, tkj_role_names[TKJ_CALLER]));
    tkj_node *caller = tkj_named_node(p, TKJ_NODE_KEYWORD, name, parse_macro_body(p, name, parameters, "endcall"));
    caller->next = call->child[1];
    tkj_set_child(p, call, 1, caller);
    return tkj_new_node(p, TKJ_NODE_OUTPUT, call, NULL);
}

static tkj_node *parse_with(tkj_parser *p)
{
    tkj_chain parameters = {0}, values = {0};
    while (!tkj_at(p, "%}")) {
        if (values.first) tkj_expect(p, ",");
        tkj_link(&parameters, tkj_new_node(p, TKJ_NODE_PARAMETER, tkj_parse_tuple(p, parse_target), NULL));
        tkj_expect(p, "=");
        tkj_link(&values, tkj_parse_expression(p));
    }
    tkj_node *with = tkj_new_node(p, TKJ_NODE_WITH, values.first, parse_scope(p, parameters.first, p->in_loop));
    tkj_expect(p, "endwith");
    return with;
}

/* transformers' tag for marking the assistant's words in training data. All that is left of it here is a scope. */
static tkj_node *parse_generation(tkj_parser *p)
{
    tkj_node *with = tkj_new_node(p, TKJ_NODE_WITH, NULL, parse_scope(p, NULL, false));
    tkj_expect(p, "endgeneration");
    return with;
}

static tkj_node *parse_tag(tkj_parser *p)
{
    static const char *const unsupported[] = {"extends", "block", "include", "import", "from", "autoescape", "print"};
    if (tkj_accept(p, "if")) return parse_if(p);
    if (tkj_accept(p, "for")) return parse_for(p);
    if (tkj_accept(p, "set")) return parse_set(p);
    if (tkj_accept(p, "macro")) return parse_macro(p);
    if (tkj_accept(p, "call")) return parse_call_block(p);
    if (tkj_accept(p, "with")) return parse_with(p);
    if (tkj_accept(p, "generation")) return parse_generation(p);
    if (tkj_accept(p, "filter")) return tkj_new_node(p, TKJ_NODE_OUTPUT, parse_captured(p, true, "endfilter"), NULL);
    if (p->in_loop && tkj_accept(p, "break")) return tkj_new_node(p, TKJ_NODE_BREAK, NULL, NULL);
    if (p->in_loop && tkj_accept(p, "continue")) return tkj_new_node(p, TKJ_NODE_CONTINUE, NULL, NULL);
    if (tkj_at(p, "break") || tkj_at(p, "continue"))
        tkj_fail(p->ctx, TK_INVALID, "'%.*s' is outside a loop", TKJ_SHOW(&p->token));
    for (size_t i = 0; i < TK_COUNT(unsupported); i++)
        if (tkj_at(p, unsupported[i]))
            tkj_fail(p->ctx, TK_UNSUPPORTED, "the tag '%s' is not supported", unsupported[i]);
    tkj_fail_expected(p, "a known tag");
}

void tkj_parse(tkj_context *ctx, const char *source, size_t size, tkj_tree *tree)
{
    tkj_parser p = {.ctx = ctx, .tree = tree, .lexer = tkj_lexer_start(ctx, source, size)};
    tkj_advance(&p);
    tkj_advance(&p);
    tree->root = tkj_new_node(&p, TKJ_NODE_SCOPE, NULL, parse_statements(&p));
    if (p.token.kind != TKJ_TOKEN_END) tkj_fail(ctx, TK_INVALID, "'%.*s' has no block to end", TKJ_SHOW(&p.token));
}
