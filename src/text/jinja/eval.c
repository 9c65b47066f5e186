/* The evaluator: scopes, expressions, calls, loops and statements. */
#include "text/jinja/eval.h"

#include "text/jinja/print.h"

#define MAX_PENDING_ARGUMENTS 4096

/* One run of a scope. */
typedef struct frame {
    const tkj_node *scope;
    struct frame *outer; /* or the next idle frame */
    bool captured;       /* by a macro or a loop, which may outlive the run */
    tkj_value slots[];
} frame;

typedef enum { RUNNING, BREAKING, CONTINUING } flow;

typedef struct {
    tkj_context *ctx;
    tkj_value *globals;    /* by symbol */
    frame **idle_frames;   /* by scope; reused, so that an iteration takes no memory */
    tkj_argument *pending; /* the arguments of all calls in progress */
    size_t n_pending;
    flow flow;
} evaluator;

struct tkj_macro {
    const tkj_node *node;
    frame *outer;
};

struct tkj_loop {
    evaluator *ev;
    const tkj_node *node;
    frame *outer;
    /* As in jinja2, the loop's condition is tested as late as possible, since the body may change its outcome. */
    tkj_list items, untested;
    size_t index;
    int depth;
    tkj_value last_changed;
};

static tkj_value evaluate(evaluator *ev, frame *f, const tkj_node *node);
static void execute(evaluator *ev, frame *f, const tkj_node *statements);

static tkj_value *slot_at(frame *f, tkj_place place)
{
    for (int i = 0; i < place.hops; i++) f = f->outer;
    return &f->slots[place.index];
}

static frame *enter(evaluator *ev, frame *outer, const tkj_node *scope)
{
    frame **idle = &ev->idle_frames[scope->scope.id], *f = *idle;
    const size_t n_slots = (size_t)scope->scope.n_slots;
    if (f)
        *idle = f->outer;
    else
        f = tkj_allocate(ev->ctx, 1, sizeof *f + n_slots * sizeof(tkj_value));
    f->scope = scope;
    f->outer = outer;
    tkj_spend(ev->ctx, 1 + n_slots / 4);
    for (size_t i = 0; i < n_slots; i++) {
        const tkj_slot *slot = &scope->scope.slots[i];
        f->slots[i] = slot->start == TKJ_STARTS_AS_OUTER    ? *slot_at(f, slot->outer)
                      : slot->start == TKJ_STARTS_AS_GLOBAL ? ev->globals[slot->symbol]
                                                            : (tkj_value){0};
    }
    return f;
}

static void leave(evaluator *ev, frame *f)
{
    if (f->captured) return;
    frame **idle = &ev->idle_frames[f->scope->scope.id];
    f->outer = *idle;
    *idle = f;
}

static frame *capture(frame *innermost)
{
    for (frame *f = innermost; f && !f->captured; f = f->outer) f->captured = true;
    return innermost;
}

static void run_and_leave(evaluator *ev, frame *f)
{
    execute(ev, f, f->scope->child[1]);
    leave(ev, f);
}

static tkj_value output_of(evaluator *ev, frame *f)
{
    const size_t draft = tkj_begin(ev->ctx);
    run_and_leave(ev, f);
    return tkj_string(tkj_end(ev->ctx, draft));
}

static size_t count_nodes(const tkj_node *node)
{
    size_t count = 0;
    for (; node; node = node->next) count++;
    return count;
}

static void assign(evaluator *ev, frame *f, const tkj_node *target, tkj_value value)
{
    tkj_context *ctx = ev->ctx;
    if (target->kind == TKJ_NODE_STORE) {
        *slot_at(f, target->place) = value;
    } else if (target->kind == TKJ_NODE_STORE_ATTRIBUTE) {
        const tkj_value owner = evaluate(ev, f, target->child[0]);
        if (owner.kind != TKJ_NAMESPACE) tkj_fail_type(ctx, "a namespace to assign to", owner);
        tkj_namespace_set(ctx, owner.dict, target->value, value);
    } else {
        const tkj_list items = tkj_iterate(ctx, value);
        const size_t wanted = count_nodes(target->child[0]);
        if (items.count != wanted) tkj_fail(ctx, TK_INVALID, "cannot unpack %zu values into %zu", items.count, wanted);
        tkj_descend(ctx);
        tkj_spend(ctx, wanted);
        const tkj_value *item = items.items;
        for (const tkj_node *part = target->child[0]; part; part = part->next) assign(ev, f, part, *item++);
        tkj_ascend(ctx);
    }
}

/* Loops. */

/* Whether the loop has an item number `index`. */
static bool reaches(tkj_loop *loop, size_t index)
{
    evaluator *ev = loop->ev;
    while (index >= loop->items.count && loop->untested.count) {
        const tkj_node *scope = loop->node->child[2];
        const tkj_value item = *loop->untested.items++;
        loop->untested.count--;
        frame *f = enter(ev, loop->outer, scope);
        assign(ev, f, scope->child[0]->child[0], item);
        if (tkj_truth(evaluate(ev, f, scope->child[1]))) tkj_append(ev->ctx, &loop->items, item);
        leave(ev, f);
    }
    return index < loop->items.count;
}

static int64_t loop_length(tkj_loop *loop)
{
    reaches(loop, SIZE_MAX);
    return (int64_t)loop->items.count;
}

tkj_value tkj_loop_attribute(tkj_loop *loop, const tkj_text *name)
{
    const size_t i = loop->index;
    if (tkj_text_is(name, "index0")) return tkj_int((int64_t)i);
    if (tkj_text_is(name, "index")) return tkj_int((int64_t)i + 1);
    if (tkj_text_is(name, "first")) return tkj_bool(i == 0);
    if (tkj_text_is(name, "last")) return tkj_bool(!reaches(loop, i + 1));
    if (tkj_text_is(name, "length")) return tkj_int(loop_length(loop));
    if (tkj_text_is(name, "revindex")) return tkj_int(loop_length(loop) - (int64_t)i);
    if (tkj_text_is(name, "revindex0")) return tkj_int(loop_length(loop) - (int64_t)i - 1);
    if (tkj_text_is(name, "previtem") && i > 0) return loop->items.items[i - 1];
    if (tkj_text_is(name, "nextitem") && reaches(loop, i + 1)) return loop->items.items[i + 1];
    if (tkj_text_is(name, "depth")) return tkj_int(loop->depth + 1);
    if (tkj_text_is(name, "depth0")) return tkj_int(loop->depth);
    return (tkj_value){0};
}

tkj_value tkj_loop_cycle(tkj_context *ctx, const tkj_call *call)
{
    const tkj_list choices = tkj_positional(ctx, call->given);
    if (!choices.count) tkj_fail(ctx, TK_INVALID, "loop.cycle needs an argument");
    return choices.items[call->self.loop->index % choices.count];
}

tkj_value tkj_loop_changed(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value before = call->self.loop->last_changed;
    call->self.loop->last_changed = tkj_sequence(ctx, TKJ_TUPLE, tkj_positional(ctx, call->given));
    return tkj_bool(!tkj_equal(ctx, before, call->self.loop->last_changed));
}

static void run_loop(evaluator *ev, frame *outer, const tkj_node *node, tkj_value iterable, int depth)
{
    const tkj_node *body = node->child[1], *condition = node->child[2], *otherwise = node->child[3];
    const tkj_node *item_parameter = body->child[0], *loop_parameter = item_parameter->next;
    tkj_loop *loop = TKJ_NEW(ev->ctx, tkj_loop);
    *loop = (tkj_loop){.ev = ev, .node = node, .depth = depth};
    *(condition ? &loop->untested : &loop->items) = tkj_iterate(ev->ctx, iterable);
    if (condition || node->recursive) loop->outer = capture(outer);

    bool completed_one = false;
    for (size_t i = 0; ev->flow != BREAKING && reaches(loop, i); i++) {
        loop->index = i;
        ev->ctx->line = node->line;
        frame *f = enter(ev, outer, body);
        assign(ev, f, item_parameter->child[0], loop->items.items[i]);
        assign(ev, f, loop_parameter->child[0], (tkj_value){.kind = TKJ_LOOP, .loop = loop});
        run_and_leave(ev, f);
        if (ev->flow == RUNNING) completed_one = true;
        if (ev->flow == CONTINUING) ev->flow = RUNNING;
    }
    ev->flow = RUNNING;
    /* jinja2 runs `else` unless some iteration reached the end of the body. */
    if (otherwise && !completed_one) run_and_leave(ev, enter(ev, outer, otherwise));
}

/* Calls. */

static tkj_value call_loop(evaluator *ev, const tkj_loop *loop, tkj_arguments given)
{
    if (!loop->node->recursive || given.count != 1)
        tkj_fail(ev->ctx, TK_INVALID, "only a recursive loop can be called, and with one argument");
    const size_t draft = tkj_begin(ev->ctx);
    run_loop(ev, loop->outer, loop->node, given.items[0].value, loop->depth + 1);
    return tkj_string(tkj_end(ev->ctx, draft));
}

/* Finds the next positional argument, or with a name that keyword's, and marks it used by making it missing. */
static tkj_value take_argument(tkj_context *ctx, tkj_arguments given, const tkj_value *name)
{
    tkj_spend(ctx, given.count / 4);
    for (size_t i = 0; i < given.count; i++) {
        tkj_argument *argument = &given.items[i];
        const tkj_value value = argument->value;
        if (value.kind == TKJ_MISSING || !name != !argument->name) continue;
        if (name && !tkj_equal(ctx, *name, tkj_string(argument->name))) continue;
        argument->value.kind = TKJ_MISSING;
        return value;
    }
    return (tkj_value){0};
}

/* Takes all the arguments that are left: keywords as a dict, or the others as a tuple. */
static tkj_value take_rest(tkj_context *ctx, tkj_arguments given, bool keywords)
{
    const tkj_value rest = keywords ? tkj_new_dict(ctx, TKJ_DICT) : tkj_sequence(ctx, TKJ_TUPLE, (tkj_list){0});
    for (size_t i = 0; i < given.count; i++) {
        tkj_argument *argument = &given.items[i];
        if (argument->value.kind == TKJ_MISSING || keywords != (argument->name != NULL)) continue;
        if (keywords)
            tkj_dict_set(ctx, rest.dict, tkj_string(argument->name), argument->value);
        else
            tkj_append(ctx, rest.list, argument->value);
        argument->value.kind = TKJ_MISSING;
    }
    return rest;
}

static tkj_value take_parameter(tkj_context *ctx, tkj_arguments given, const tkj_node *parameter)
{
    tkj_spend(ctx, 1);
    if (parameter->role >= TKJ_KWARGS) return take_rest(ctx, given, parameter->role == TKJ_KWARGS);
    const tkj_value value = parameter->role == TKJ_DECLARED ? take_argument(ctx, given, NULL) : (tkj_value){0};
    return value.kind != TKJ_MISSING ? value : take_argument(ctx, given, &parameter->child[0]->value);
}

static tkj_value call_macro(evaluator *ev, const tkj_macro *macro, tkj_arguments given)
{
    const tkj_node *scope = macro->node->child[0];
    frame *f = enter(ev, macro->outer, scope);
    for (const tkj_node *parameter = scope->child[0]; parameter; parameter = parameter->next)
        assign(ev, f, parameter->child[0], take_parameter(ev->ctx, given, parameter));
    for (size_t i = 0; i < given.count; i++)
        if (given.items[i].value.kind != TKJ_MISSING)
            tkj_fail_argument(ev->ctx, macro->node->value.text, &given.items[i]);
    for (const tkj_node *parameter = scope->child[0]; parameter; parameter = parameter->next) {
        tkj_value *slot = slot_at(f, parameter->child[0]->place);
        if (slot->kind == TKJ_MISSING && parameter->child[1]) *slot = evaluate(ev, f, parameter->child[1]);
    }
    return output_of(ev, f);
}

static void push_argument(evaluator *ev, tkj_text *name, tkj_value value)
{
    tkj_spend(ev->ctx, 1);
    if (ev->n_pending == MAX_PENDING_ARGUMENTS)
        tkj_fail(ev->ctx, TK_LIMIT, "calls in progress are over the limit of %d arguments", MAX_PENDING_ARGUMENTS);
    ev->pending[ev->n_pending++] = (tkj_argument){name, value};
}

static void push_spread(evaluator *ev, tkj_value value, bool keywords)
{
    if (keywords && value.kind != TKJ_DICT) tkj_fail_type(ev->ctx, "a dict after **", value);
    const tkj_list items = tkj_iterate(ev->ctx, value);
    for (size_t i = 0; i < items.count; i++) {
        if (keywords)
            push_argument(ev, tkj_as_text(ev->ctx, items.items[i]), value.dict->values[i]);
        else
            push_argument(ev, NULL, items.items[i]);
    }
}

/* The caller pops them. */
static tkj_arguments push_arguments(evaluator *ev, frame *f, const tkj_node *call)
{
    const size_t first = ev->n_pending;
    for (const tkj_node *node = call->child[1]; node; node = node->next) {
        if (node->kind == TKJ_NODE_KEYWORD)
            push_argument(ev, node->value.text, evaluate(ev, f, node->child[0]));
        else if (node->kind == TKJ_NODE_SPREAD || node->kind == TKJ_NODE_SPREAD_DICT)
            push_spread(ev, evaluate(ev, f, node->child[0]), node->kind == TKJ_NODE_SPREAD_DICT);
        else
            push_argument(ev, NULL, evaluate(ev, f, node));
    }
    return (tkj_arguments){ev->pending + first, ev->n_pending - first};
}

static tkj_value call_builtin(evaluator *ev, frame *f, const tkj_node *call, const tkj_builtin *builtin, tkj_value self)
{
    const tkj_arguments given = push_arguments(ev, f, call);
    const tkj_value result = tkj_invoke(ev->ctx, builtin, self, given);
    ev->n_pending -= given.count;
    return result;
}

static tkj_value evaluate_call(evaluator *ev, frame *f, const tkj_node *call)
{
    const tkj_node *target = call->child[0];
    const bool is_attribute = target->kind == TKJ_NODE_ATTRIBUTE;
    tkj_value callee = evaluate(ev, f, is_attribute ? target->child[0] : target);
    if (is_attribute) {
        /* Calling a method directly saves making an object for it. */
        const tkj_builtin *method = tkj_find_method(callee, target->value.text);
        if (method) return call_builtin(ev, f, call, method, callee);
        callee = tkj_get_attribute(ev->ctx, callee, target->value);
    }
    if (callee.kind == TKJ_FUNCTION) return call_builtin(ev, f, call, callee.function->builtin, callee.function->self);
    if (callee.kind != TKJ_MACRO && callee.kind != TKJ_LOOP) tkj_fail_type(ev->ctx, "something to call", callee);
    const tkj_arguments given = push_arguments(ev, f, call);
    const tkj_value result =
        callee.kind == TKJ_MACRO ? call_macro(ev, callee.macro, given) : call_loop(ev, callee.loop, given);
    ev->n_pending -= given.count;
    return result;
}

/* Expressions. */

static tkj_value evaluate_sequence(evaluator *ev, frame *f, const tkj_node *node)
{
    const tkj_list list = tkj_new_list(ev->ctx, count_nodes(node->child[0]));
    tkj_value *out = list.items;
    for (const tkj_node *item = node->child[0]; item; item = item->next) *out++ = evaluate(ev, f, item);
    return tkj_sequence(ev->ctx, node->kind == TKJ_NODE_LIST ? TKJ_LIST : TKJ_TUPLE, list);
}

static tkj_value evaluate_dict(evaluator *ev, frame *f, const tkj_node *node)
{
    const tkj_value dict = tkj_new_dict(ev->ctx, TKJ_DICT);
    for (const tkj_node *entry = node->child[0]; entry; entry = entry->next->next) {
        const tkj_value key = evaluate(ev, f, entry);
        tkj_dict_set(ev->ctx, dict.dict, key, evaluate(ev, f, entry->next));
    }
    return dict;
}

static tkj_value evaluate_slice(evaluator *ev, frame *f, const tkj_node *node)
{
    tkj_value parts[4];
    for (size_t i = 0; i < TK_COUNT(parts); i++)
        parts[i] = node->child[i] ? evaluate(ev, f, node->child[i]) : tkj_none();
    return tkj_slice(ev->ctx, parts[0], parts[1], parts[2], parts[3]);
}

static bool evaluate_comparison(evaluator *ev, frame *f, tkj_value left, const tkj_node *operand)
{
    for (; operand; operand = operand->next) {
        const tkj_value right = evaluate(ev, f, operand->child[0]);
        if (!tkj_holds(ev->ctx, operand->op, left, right)) return false;
        left = right;
    }
    return true;
}

static tkj_value make_macro(evaluator *ev, frame *f, const tkj_node *node)
{
    tkj_macro *macro = TKJ_NEW(ev->ctx, tkj_macro);
    *macro = (tkj_macro){node, capture(f)};
    return (tkj_value){.kind = TKJ_MACRO, .macro = macro};
}

static tkj_value evaluate_operation(evaluator *ev, frame *f, const tkj_node *node)
{
    tkj_context *ctx = ev->ctx;
    switch (node->kind) {
    case TKJ_NODE_LIST:
    case TKJ_NODE_TUPLE: return evaluate_sequence(ev, f, node);
    case TKJ_NODE_DICT: return evaluate_dict(ev, f, node);
    case TKJ_NODE_SLICE: return evaluate_slice(ev, f, node);
    case TKJ_NODE_CALL: return evaluate_call(ev, f, node);
    case TKJ_NODE_CAPTURE: return output_of(ev, enter(ev, f, node->child[0]));
    case TKJ_NODE_MACRO: return make_macro(ev, f, node);
    default: break;
    }
    const tkj_value first = evaluate(ev, f, node->child[0]);
    const tkj_node *second = node->child[1];
    switch (node->kind) {
    case TKJ_NODE_ATTRIBUTE: return tkj_get_attribute(ctx, first, node->value);
    case TKJ_NODE_ITEM: return tkj_get_item(ctx, first, evaluate(ev, f, second));
    case TKJ_NODE_FILTER:
        if (!node->filter.builtin) tkj_fail_unknown(ctx, node->value.text, node->filter.is_test);
        return call_builtin(ev, f, node, node->filter.builtin, first);
    case TKJ_NODE_SIGN: return tkj_apply_sign(ctx, node->op, first);
    case TKJ_NODE_NOT: return tkj_bool(!tkj_truth(first));
    case TKJ_NODE_AND: return tkj_truth(first) ? evaluate(ev, f, second) : first;
    case TKJ_NODE_OR: return tkj_truth(first) ? first : evaluate(ev, f, second);
    case TKJ_NODE_BINARY: return tkj_calculate(ctx, node->op, first, evaluate(ev, f, second));
    case TKJ_NODE_COMPARE: return tkj_bool(evaluate_comparison(ev, f, first, second));
    default: {
        const tkj_node *chosen = tkj_truth(first) ? second : node->child[2];
        return chosen ? evaluate(ev, f, chosen) : tkj_undefined(NULL);
    }
    }
}

static tkj_value evaluate(evaluator *ev, frame *f, const tkj_node *node)
{
    if (node->kind == TKJ_NODE_CONSTANT) return node->value;
    if (node->kind == TKJ_NODE_LOAD) return tkj_or(*slot_at(f, node->place), tkj_undefined(node->value.text));
    tkj_context *ctx = ev->ctx;
    const int outer_line = ctx->line;
    ctx->line = node->line;
    tkj_descend(ctx);
    const tkj_value value = evaluate_operation(ev, f, node);
    tkj_ascend(ctx);
    ctx->line = outer_line;
    return value;
}

/* Statements. */

static void execute_if(evaluator *ev, frame *f, const tkj_node *branch)
{
    for (; branch && branch->child[0] && !tkj_truth(evaluate(ev, f, branch->child[0])); branch = branch->next)
        tkj_spend(ev->ctx, 1);
    if (branch) execute(ev, f, branch->child[1]);
}

static void execute_with(evaluator *ev, frame *outer, const tkj_node *value, const tkj_node *scope)
{
    frame *f = enter(ev, outer, scope);
    for (const tkj_node *parameter = scope->child[0]; parameter; parameter = parameter->next, value = value->next)
        assign(ev, f, parameter->child[0], evaluate(ev, outer, value));
    run_and_leave(ev, f);
}

static void execute(evaluator *ev, frame *f, const tkj_node *statements)
{
    tkj_descend(ev->ctx);
    for (const tkj_node *node = statements; node && ev->flow == RUNNING; node = node->next) {
        ev->ctx->line = node->line;
        tkj_spend(ev->ctx, 1);
        switch (node->kind) {
        case TKJ_NODE_IF: execute_if(ev, f, node->child[0]); break;
        case TKJ_NODE_FOR: run_loop(ev, f, node, evaluate(ev, f, node->child[0]), 0); break;
        case TKJ_NODE_WITH: execute_with(ev, f, node->child[0], node->child[1]); break;
        case TKJ_NODE_BREAK: ev->flow = BREAKING; break;
        case TKJ_NODE_CONTINUE: ev->flow = CONTINUING; break;
        default: {
            const tkj_value value = evaluate(ev, f, node->child[0]);
            if (ev->flow != RUNNING) break; /* the value is a block that was cut short */
            if (node->kind == TKJ_NODE_SET)
                assign(ev, f, node->child[1], value);
            else
                tkj_write_str(ev->ctx, value);
        }
        }
    }
    tkj_ascend(ev->ctx);
}

void tkj_run(tkj_context *ctx, const tkj_tree *tree, const tkj_dict *variables)
{
    evaluator ev = {
        .ctx = ctx,
        .globals = tkj_allocate(ctx, tree->symbols.count, sizeof(tkj_value)),
        .idle_frames = tkj_allocate(ctx, (size_t)tree->n_scopes, sizeof(frame *)),
        .pending = tkj_allocate(ctx, MAX_PENDING_ARGUMENTS, sizeof(tkj_argument)),
    };
    for (size_t i = 0; i < tree->symbols.count; i++) {
        const tkj_value name = tree->symbols.keys[i];
        const tkj_builtin *function = tkj_find_global(name.text);
        ev.globals[i] = tkj_dict_get(ctx, variables, name);
        if (ev.globals[i].kind == TKJ_MISSING && function) ev.globals[i] = tkj_bind(ctx, function, tkj_none());
    }
    run_and_leave(&ev, enter(&ev, NULL, tree->root));
}
