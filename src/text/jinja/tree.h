/* A compiled template: the syntax tree that the parser builds and that resolve completes. */
#ifndef TK_JINJA_TREE_H
#define TK_JINJA_TREE_H

#include "text/jinja/builtins.h"

/* The comments give each kind's children: [0], [1] and so on. "..." is a list, linked by `next`; "?" may be NULL. */
typedef enum {
    TKJ_NODE_CONSTANT,
    TKJ_NODE_LOAD,
    TKJ_NODE_LIST,        /* items... */
    TKJ_NODE_TUPLE,       /* items... (also a target) */
    TKJ_NODE_DICT,        /* key, value, key, value... */
    TKJ_NODE_ATTRIBUTE,   /* object */
    TKJ_NODE_ITEM,        /* object; key */
    TKJ_NODE_SLICE,       /* object; start?; stop?; step? */
    TKJ_NODE_CALL,        /* callee; arguments... */
    TKJ_NODE_FILTER,      /* operand; arguments... (also a test) */
    TKJ_NODE_KEYWORD,     /* value */
    TKJ_NODE_SPREAD,      /* value: *arguments */
    TKJ_NODE_SPREAD_DICT, /* value: **arguments */
    TKJ_NODE_SIGN,        /* operand */
    TKJ_NODE_NOT,         /* operand */
    TKJ_NODE_AND,         /* left; right */
    TKJ_NODE_OR,          /* left; right */
    TKJ_NODE_BINARY,      /* left; right */
    TKJ_NODE_COMPARE,     /* first; operands... */
    TKJ_NODE_OPERAND,     /* value */
    TKJ_NODE_CHOICE,      /* condition; if true; if false? */
    TKJ_NODE_CAPTURE,     /* scope, whose output is the value */
    TKJ_NODE_MACRO,       /* scope */

    TKJ_NODE_STORE,           /* a target */
    TKJ_NODE_STORE_ATTRIBUTE, /* namespace (a target) */
    TKJ_NODE_PARAMETER,       /* target; default? */

    TKJ_NODE_SCOPE,  /* parameters...; statements... */
    TKJ_NODE_OUTPUT, /* value */
    TKJ_NODE_SET,    /* value; target */
    TKJ_NODE_IF,     /* branches... */
    TKJ_NODE_BRANCH, /* condition?; statements... */
    TKJ_NODE_FOR,    /* items; scope of the body; scope of the condition?; scope of `else`? */
    TKJ_NODE_WITH,   /* values...; scope */
    TKJ_NODE_BREAK,
    TKJ_NODE_CONTINUE,
} tkj_node_kind;

/* A macro gets the last three only if its body names them. */
typedef enum { TKJ_DECLARED, TKJ_CALLER, TKJ_KWARGS, TKJ_VARARGS } tkj_parameter_role;

/* A variable: slot `index` of the scope that is `hops` out from the current one. */
typedef struct {
    int hops, index;
} tkj_place;

/* What a slot holds when its scope is entered. */
typedef struct {
    enum { TKJ_STARTS_UNSET, TKJ_STARTS_AS_GLOBAL, TKJ_STARTS_AS_OUTER } start;
    int symbol;
    tkj_place outer;
} tkj_slot;

typedef struct tkj_node tkj_node;

struct tkj_node {
    tkj_node_kind kind;
    int line;
    int height;
    tkj_node *child[4], *next;
    tkj_value value; /* a constant, or the name of a variable, attribute, keyword, filter or macro */
    union {
        tkj_place place;         /* LOAD, STORE */
        tkj_operator op;         /* SIGN, BINARY, OPERAND */
        tkj_parameter_role role; /* PARAMETER */
        bool recursive;          /* FOR */
        struct {
            const tkj_builtin *builtin; /* NULL if unknown, which is an error only where it runs */
            bool is_test;
        } filter;
        struct {
            tkj_slot *slots;
            int n_slots, id;
        } scope;
    };
};

typedef struct {
    tkj_node *root;    /* a scope */
    tkj_dict symbols;  /* each variable's name -> its position here */
    tkj_dict literals; /* its keys are the string literals */
    int n_scopes;
} tkj_tree;

void tkj_parse(tkj_context *ctx, const char *source, size_t size, tkj_tree *tree);
void tkj_resolve(tkj_context *ctx, tkj_tree *tree);

#endif
