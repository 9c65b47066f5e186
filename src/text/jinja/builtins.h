/* Filters, tests, methods and global functions: all are rows in tables, and are called the same way. */
#ifndef TK_JINJA_BUILTINS_H
#define TK_JINJA_BUILTINS_H

#include "text/jinja/operators.h"

#define TKJ_MAX_PARAMETERS 4
#define TKJ_VARIADIC (-1)

typedef struct {
    tkj_text *name; /* NULL if positional */
    tkj_value value;
} tkj_argument;

typedef struct {
    tkj_argument *items;
    size_t count;
} tkj_arguments;

typedef struct tkj_builtin tkj_builtin;

typedef struct {
    const tkj_builtin *builtin;
    tkj_value self;                    /* what is filtered or tested, or the method's object */
    tkj_value arg[TKJ_MAX_PARAMETERS]; /* by parameter; TKJ_MISSING where not passed */
    tkj_arguments given;               /* as passed, for TKJ_VARIADIC */
} tkj_call;

struct tkj_builtin {
    const char *name;                                         /* NULL ends a table */
    tkj_value (*run)(tkj_context *ctx, const tkj_call *call); /* NULL for what Python has and we leave out */
    int variant;                                              /* tells apart the rows that share `run` */
    int n_required;                                           /* or TKJ_VARIADIC */
    const char *parameters[TKJ_MAX_PARAMETERS];               /* "" for one that cannot be passed by name */
};

struct tkj_function {
    const tkj_builtin *builtin;
    tkj_value self;
};

/* NULL if there is none. */
const tkj_builtin *tkj_find_in(const tkj_builtin *table, const tkj_text *name);
const tkj_builtin *tkj_find_filter(const tkj_text *name);
const tkj_builtin *tkj_find_sequence_filter(const tkj_text *name);
const tkj_builtin *tkj_find_test(const tkj_text *name);
const tkj_builtin *tkj_find_method(tkj_value self, const tkj_text *name);
const tkj_builtin *tkj_find_string_method(const tkj_text *name);
const tkj_builtin *tkj_find_global(const tkj_text *name);

tkj_value tkj_bind(tkj_context *ctx, const tkj_builtin *builtin, tkj_value self);
tkj_value tkj_invoke(tkj_context *ctx, const tkj_builtin *builtin, tkj_value self, tkj_arguments given);

tkj_list tkj_positional(tkj_context *ctx, tkj_arguments given);
tkj_value tkj_keywords(tkj_context *ctx, tkj_arguments given); /* a dict */

noreturn void tkj_fail_unknown(tkj_context *ctx, const tkj_text *name, bool is_test);
noreturn void tkj_fail_argument(tkj_context *ctx, const tkj_text *callee, const tkj_argument *unwanted);

/* Stands for `append`, `update` and the other methods that the sandbox hides. */
tkj_value tkj_refuse_change(tkj_context *ctx, const tkj_call *call);

#endif
