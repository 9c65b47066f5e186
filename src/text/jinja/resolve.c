/* Gives each variable its slot, by jinja2's rules.
 *
 * Loop bodies, macros and blocks are scopes; `if` is not. A scope has a slot for each name that it sets, and for each
 * that it reads and no outer scope has. The slot starts as a copy of the outer variable, so that setting it changes
 * nothing outside. With no outer variable it starts as the global, unless the scope's first use of the name is a
 * `set` outside any `if`: that hides the global from the whole scope, even from macros called earlier. */
#include "text/jinja/tree.h"

typedef struct {
    int level; /* of the innermost scope that has the name; 0 for none */
    int index;
} binding;

typedef struct {
    tkj_context *ctx;
    tkj_tree *tree;
    binding *bindings; /* by symbol */
    tkj_node *scope;
    int level;
} resolver;

#define FOR_EACH_CHILD(each, node)                       \
    for (size_t i = 0; i < TK_COUNT((node)->child); i++) \
        for (tkj_node * (each) = (node)->child[i]; (each); (each) = (each)->next)

static int symbol_of(resolver *r, tkj_value name)
{
    tkj_dict *symbols = &r->tree->symbols;
    const tkj_value known = tkj_dict_get(r->ctx, symbols, name);
    if (known.kind != TKJ_MISSING) return (int)known.integer;
    const int symbol = (int)symbols->count;
    r->bindings = tkj_grow(r->ctx, r->bindings, symbols->count, sizeof *r->bindings);
    tkj_dict_set(r->ctx, symbols, name, tkj_int(symbol));
    return symbol;
}

static tkj_place place_of(const resolver *r, int symbol)
{
    return (tkj_place){r->level - r->bindings[symbol].level, r->bindings[symbol].index};
}

static void declare(resolver *r, const tkj_node *variable, bool conditional)
{
    const int symbol = symbol_of(r, variable->value), level = r->bindings[symbol].level;
    const bool is_read = variable->kind == TKJ_NODE_LOAD;
    if (level == r->level || (level && is_read)) return;

    tkj_node *owner = r->scope;
    owner->scope.slots = tkj_grow(r->ctx, owner->scope.slots, (size_t)owner->scope.n_slots, sizeof(tkj_slot));
    owner->scope.slots[owner->scope.n_slots] = (tkj_slot){
        .start = level                    ? TKJ_STARTS_AS_OUTER
                 : is_read || conditional ? TKJ_STARTS_AS_GLOBAL
                                          : TKJ_STARTS_UNSET,
        .symbol = symbol,
        .outer = place_of(r, symbol),
    };
    r->bindings[symbol] = (binding){r->level, owner->scope.n_slots++};
}

static void declare_all(resolver *r, const tkj_node *node, bool conditional)
{
    if (node->kind == TKJ_NODE_SCOPE) return;
    if (node->kind == TKJ_NODE_LOAD || node->kind == TKJ_NODE_STORE) declare(r, node, conditional);
    FOR_EACH_CHILD(child, node) declare_all(r, child, conditional || node->kind == TKJ_NODE_IF);
}

static void resolve_scope(resolver *r, tkj_node *scope);

static void bind_all(resolver *r, tkj_node *node, bool conditional)
{
    if (node->kind == TKJ_NODE_SCOPE) {
        resolve_scope(r, node);
        return;
    }
    if (node->kind == TKJ_NODE_LOAD || node->kind == TKJ_NODE_STORE)
        node->place = place_of(r, symbol_of(r, node->value));
    /* A template may name a filter that does not exist, as long as an `if` guards it. */
    if (node->kind == TKJ_NODE_FILTER && !node->filter.builtin && !conditional) {
        r->ctx->line = node->line;
        tkj_fail_unknown(r->ctx, node->value.text, node->filter.is_test);
    }
    conditional = conditional || node->kind == TKJ_NODE_IF || node->kind == TKJ_NODE_CHOICE;
    FOR_EACH_CHILD(child, node) bind_all(r, child, conditional);
}

static void resolve_scope(resolver *r, tkj_node *scope)
{
    r->level++;
    r->scope = scope;
    scope->scope.id = r->tree->n_scopes++;
    for (const tkj_node *parameter = scope->child[0]; parameter; parameter = parameter->next)
        declare_all(r, parameter->child[0], false);
    for (int i = 0; i < scope->scope.n_slots; i++) scope->scope.slots[i].start = TKJ_STARTS_UNSET;
    FOR_EACH_CHILD(child, scope) declare_all(r, child, false);
    FOR_EACH_CHILD(child, scope) bind_all(r, child, false);

    for (int i = 0; i < scope->scope.n_slots; i++) {
        const tkj_slot *slot = &scope->scope.slots[i];
        r->bindings[slot->symbol] = (binding){r->level - slot->outer.hops, slot->outer.index};
    }
    r->level--;
}

void tkj_resolve(tkj_context *ctx, tkj_tree *tree)
{
    resolve_scope(&(resolver){.ctx = ctx, .tree = tree}, tree->root);
}
