/* The grammar of expressions, from the tightest binding to the loosest. */
#include "text/jinja/parser.h"

static tkj_node *constant(tkj_parser *p, tkj_value value)
{
    return tkj_named_node(p, TKJ_NODE_CONSTANT, value, NULL);
}

/* A list of constants becomes one, so that `role in ['a', 'b']` in an inner loop takes no memory. */
static tkj_node *sequence_node(tkj_parser *p, tkj_node_kind kind, tkj_node *items)
{
    for (const tkj_node *item = items; item; item = item->next)
        if (item->kind != TKJ_NODE_CONSTANT) return tkj_new_node(p, kind, items, NULL);
    tkj_list list = {0};
    for (; items; items = items->next) tkj_append(p->ctx, &list, items->value);
    return constant(p, tkj_sequence(p->ctx, kind == TKJ_NODE_LIST ? TKJ_LIST : TKJ_TUPLE, list));
}

tkj_node *tkj_parse_tuple(tkj_parser *p, tkj_node *(*parse_item)(tkj_parser *))
{
    tkj_chain items = {0};
    tkj_link(&items, parse_item(p));
    if (!tkj_at(p, ",")) return items.first;
    while (tkj_accept(p, ",") && !tkj_at(p, ")") && !tkj_at(p, "}}") && !tkj_at(p, "%}"))
        tkj_link(&items, parse_item(p));
    return sequence_node(p, TKJ_NODE_TUPLE, items.first);
}

/* Takes the comma before the next item in brackets, or the closing bracket. */
static bool has_next_item(tkj_parser *p, const tkj_chain *items, const char *closer)
{
    if (items->first && !tkj_accept(p, ",")) {
        tkj_expect(p, closer);
        return false;
    }
    return !tkj_accept(p, closer);
}

static tkj_node *parse_list(tkj_parser *p)
{
    tkj_chain items = {0};
    while (has_next_item(p, &items, "]")) tkj_link(&items, tkj_parse_expression(p));
    return sequence_node(p, TKJ_NODE_LIST, items.first);
}

static tkj_node *parse_dict(tkj_parser *p)
{
    tkj_chain items = {0};
    while (has_next_item(p, &items, "}")) {
        tkj_link(&items, tkj_parse_expression(p));
        tkj_expect(p, ":");
        tkj_link(&items, tkj_parse_expression(p));
    }
    return tkj_new_node(p, TKJ_NODE_DICT, items.first, NULL);
}

static tkj_node *parse_constant(tkj_parser *p)
{
    tkj_value value = tkj_advance(p).value;
    if (value.kind == TKJ_STRING) {
        while (p->token.value.kind == TKJ_STRING)
            value.text = tkj_concat(p->ctx, value.text, tkj_advance(p).value.text);
        /* Threads share the tree, so no render may find this still to be flattened. */
        tkj_flatten(p->ctx, value.text);
        tkj_dict_set(p->ctx, &p->tree->literals, value, tkj_none());
    }
    return constant(p, value);
}

static tkj_node *parse_primary(tkj_parser *p)
{
    if (p->token.kind == TKJ_TOKEN_CONSTANT) return parse_constant(p);
    if (tkj_accept(p, "true") || tkj_accept(p, "True")) return constant(p, tkj_bool(true));
    if (tkj_accept(p, "false") || tkj_accept(p, "False")) return constant(p, tkj_bool(false));
    if (tkj_accept(p, "none") || tkj_accept(p, "None")) return constant(p, tkj_none());
    if (tkj_accept(p, "[")) return parse_list(p);
    if (tkj_accept(p, "{")) return parse_dict(p);
    if (tkj_accept(p, "(")) {
        tkj_node *inner =
            tkj_at(p, ")") ? sequence_node(p, TKJ_NODE_TUPLE, NULL) : tkj_parse_tuple(p, tkj_parse_expression);
        tkj_expect(p, ")");
        return inner;
    }
    if (p->token.kind != TKJ_TOKEN_NAME) tkj_fail_expected(p, "an expression");
    for (tkj_parameter_role role = TKJ_CALLER; role <= TKJ_VARARGS; role++)
        if (tkj_at(p, tkj_role_names[role])) p->roles_named |= 1U << role;
    return tkj_named_node(p, TKJ_NODE_LOAD, tkj_expect_name(p), NULL);
}

static tkj_node *parse_argument(tkj_parser *p)
{
    if (tkj_accept(p, "*")) return tkj_new_node(p, TKJ_NODE_SPREAD, tkj_parse_expression(p), NULL);
    if (tkj_accept(p, "**")) return tkj_new_node(p, TKJ_NODE_SPREAD_DICT, tkj_parse_expression(p), NULL);
    if (!tkj_token_is(&p->following, "=")) return tkj_parse_expression(p);
    const tkj_value name = tkj_expect_name(p);
    tkj_advance(p);
    return tkj_named_node(p, TKJ_NODE_KEYWORD, name, tkj_parse_expression(p));
}

static bool is_positional(const tkj_node *argument)
{
    return argument->kind < TKJ_NODE_KEYWORD || argument->kind > TKJ_NODE_SPREAD_DICT;
}

static tkj_node *parse_arguments(tkj_parser *p, tkj_node *call)
{
    tkj_chain arguments = {0};
    while (has_next_item(p, &arguments, ")")) {
        tkj_node *argument = parse_argument(p);
        if (is_positional(argument) && arguments.last && !is_positional(arguments.last))
            tkj_fail(p->ctx, TK_INVALID, "a positional argument follows a keyword argument");
        tkj_link(&arguments, argument);
    }
    tkj_set_child(p, call, 1, arguments.first);
    return call;
}

static tkj_node *parse_subscript(tkj_parser *p, tkj_node *object)
{
    tkj_node *node = tkj_new_node(p, TKJ_NODE_ITEM, object, NULL);
    if (!tkj_at(p, ":")) tkj_set_child(p, node, 1, tkj_parse_tuple(p, tkj_parse_expression));
    for (int part = 2; part <= 3 && tkj_accept(p, ":"); part++) {
        node->kind = TKJ_NODE_SLICE;
        if (!tkj_at(p, ":") && !tkj_at(p, "]")) tkj_set_child(p, node, part, tkj_parse_expression(p));
    }
    tkj_expect(p, "]");
    return node;
}

static tkj_node *parse_postfix(tkj_parser *p, tkj_node *node)
{
    for (;;) {
        if (tkj_accept(p, "("))
            node = parse_arguments(p, tkj_new_node(p, TKJ_NODE_CALL, node, NULL));
        else if (tkj_accept(p, "["))
            node = parse_subscript(p, node);
        else if (!tkj_accept(p, "."))
            return node;
        else if (p->token.value.kind == TKJ_INT)
            node = tkj_new_node(p, TKJ_NODE_ITEM, node, parse_constant(p));
        else
            node = tkj_named_node(p, TKJ_NODE_ATTRIBUTE, tkj_expect_name(p), node);
    }
}

tkj_node *tkj_parse_filter(tkj_parser *p, tkj_node *operand)
{
    tkj_node *node = tkj_named_node(p, TKJ_NODE_FILTER, tkj_expect_name(p), operand);
    node->filter.builtin = tkj_find_filter(node->value.text);
    return tkj_accept(p, "(") ? parse_arguments(p, node) : node;
}

/* As in `n is divisibleby 3`. */
static bool at_bare_argument(const tkj_parser *p)
{
    if (p->token.kind == TKJ_TOKEN_NAME) return !tkj_at(p, "else") && !tkj_at(p, "or") && !tkj_at(p, "and");
    return p->token.kind == TKJ_TOKEN_CONSTANT || tkj_at(p, "[") || tkj_at(p, "{");
}

static tkj_node *parse_test(tkj_parser *p, tkj_node *operand)
{
    const bool negated = tkj_accept(p, "not");
    tkj_node *node = tkj_named_node(p, TKJ_NODE_FILTER, tkj_expect_name(p), operand);
    node->filter.builtin = tkj_find_test(node->value.text);
    node->filter.is_test = true;
    if (tkj_accept(p, "("))
        parse_arguments(p, node);
    else if (at_bare_argument(p))
        tkj_set_child(p, node, 1, parse_postfix(p, parse_primary(p)));
    return negated ? tkj_new_node(p, TKJ_NODE_NOT, node, NULL) : node;
}

static bool accept_operator(tkj_parser *p, tkj_operator first, tkj_operator last, tkj_operator *op)
{
    for (*op = first; *op <= last; ++*op)
        if (tkj_accept(p, tkj_operator_names[*op])) return true;
    return false;
}

static tkj_node *operator_node(tkj_parser *p, tkj_node_kind kind, tkj_operator op, tkj_node *first, tkj_node *second)
{
    tkj_node *node = tkj_new_node(p, kind, first, second);
    node->op = op;
    return node;
}

static tkj_node *parse_signed(tkj_parser *p)
{
    tkj_operator op;
    if (!accept_operator(p, TKJ_ADD, TKJ_SUBTRACT, &op)) return parse_postfix(p, parse_primary(p));
    tkj_nest(p);
    tkj_node *operand = parse_signed(p);
    p->depth--;
    return operator_node(p, TKJ_NODE_SIGN, op, operand, NULL);
}

static tkj_node *parse_filtered(tkj_parser *p)
{
    for (tkj_node *node = parse_signed(p);;) {
        if (tkj_accept(p, "|"))
            node = tkj_parse_filter(p, node);
        else if (tkj_accept(p, "is"))
            node = parse_test(p, node);
        else if (tkj_accept(p, "("))
            node = parse_arguments(p, tkj_new_node(p, TKJ_NODE_CALL, node, NULL));
        else
            return node;
    }
}

/* Unlike Python's, Jinja's ** groups to the left, as the rest do. */
static tkj_node *parse_arithmetic(tkj_parser *p, size_t level)
{
    static const struct {
        tkj_operator first, last;
    } levels[] = {{TKJ_ADD, TKJ_SUBTRACT}, {TKJ_JOIN, TKJ_JOIN}, {TKJ_MULTIPLY, TKJ_MODULO}, {TKJ_POWER, TKJ_POWER}};
    if (level == TK_COUNT(levels)) return parse_filtered(p);
    tkj_node *node = parse_arithmetic(p, level + 1);
    for (tkj_operator op; accept_operator(p, levels[level].first, levels[level].last, &op);)
        node = operator_node(p, TKJ_NODE_BINARY, op, node, parse_arithmetic(p, level + 1));
    return node;
}

static bool accept_comparison(tkj_parser *p, tkj_operator *op)
{
    if (accept_operator(p, TKJ_EQUAL, TKJ_IN, op)) return true;
    *op = TKJ_NOT_IN;
    return tkj_token_is(&p->following, "in") && tkj_accept(p, "not") && tkj_accept(p, "in");
}

static tkj_node *parse_comparison(tkj_parser *p)
{
    tkj_node *first = parse_arithmetic(p, 0);
    tkj_chain operands = {0};
    for (tkj_operator op; accept_comparison(p, &op);)
        tkj_link(&operands, operator_node(p, TKJ_NODE_OPERAND, op, parse_arithmetic(p, 0), NULL));
    return operands.first ? tkj_new_node(p, TKJ_NODE_COMPARE, first, operands.first) : first;
}

static tkj_node *parse_not(tkj_parser *p)
{
    if (!tkj_accept(p, "not")) return parse_comparison(p);
    tkj_nest(p);
    tkj_node *operand = parse_not(p);
    p->depth--;
    return tkj_new_node(p, TKJ_NODE_NOT, operand, NULL);
}

static tkj_node *parse_and(tkj_parser *p)
{
    tkj_node *node = parse_not(p);
    while (tkj_accept(p, "and")) node = tkj_new_node(p, TKJ_NODE_AND, node, parse_not(p));
    return node;
}

tkj_node *tkj_parse_condition(tkj_parser *p)
{
    tkj_node *node = parse_and(p);
    while (tkj_accept(p, "or")) node = tkj_new_node(p, TKJ_NODE_OR, node, parse_and(p));
    return node;
}

tkj_node *tkj_parse_expression(tkj_parser *p)
{
    tkj_nest(p);
    tkj_node *node = tkj_parse_condition(p);
    while (tkj_accept(p, "if")) {
        node = tkj_new_node(p, TKJ_NODE_CHOICE, tkj_parse_condition(p), node);
        if (tkj_accept(p, "else")) tkj_set_child(p, node, 2, tkj_parse_expression(p));
    }
    p->depth--;
    return node;
}
