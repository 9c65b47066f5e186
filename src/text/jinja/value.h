/* Python's values, as far as templates can reach them. All are immutable, except namespaces, generators and loops. */
#ifndef TK_JINJA_VALUE_H
#define TK_JINJA_VALUE_H

#include "text/jinja/text.h"

typedef enum {
    TKJ_MISSING, /* an argument not passed or a variable not set; templates never see it */
    TKJ_UNDEFINED,
    TKJ_NONE,
    TKJ_BOOL,
    TKJ_INT,
    TKJ_FLOAT,
    TKJ_STRING,
    TKJ_LIST,
    TKJ_TUPLE,
    TKJ_RANGE,
    TKJ_KEYS, /* the three views of a dict */
    TKJ_VALUES,
    TKJ_ITEMS,
    TKJ_DICT,
    TKJ_NAMESPACE,
    TKJ_GENERATOR,
    TKJ_LOOP,
    TKJ_MACRO,
    TKJ_FUNCTION,
} tkj_kind;

typedef struct tkj_list tkj_list;
typedef struct tkj_dict tkj_dict;
typedef struct tkj_generator tkj_generator;
typedef struct tkj_loop tkj_loop;
typedef struct tkj_macro tkj_macro;
typedef struct tkj_function tkj_function;

typedef struct {
    tkj_kind kind;
    bool safe; /* a string marked by `safe` or `escape`: whatever is added to it gets HTML-escaped */
    union {
        int64_t integer; /* also for TKJ_BOOL */
        double real;
        tkj_text *text;       /* perhaps not flat: read it through tkj_as_text() */
        const tkj_text *name; /* of what is undefined, or NULL */
        tkj_list *list;       /* TKJ_LIST to TKJ_ITEMS */
        tkj_dict *dict;       /* also for TKJ_NAMESPACE */
        tkj_generator *generator;
        tkj_loop *loop;
        const tkj_macro *macro;
        const tkj_function *function;
    };
} tkj_value;

struct tkj_list {
    tkj_value *items;
    size_t count;
    size_t spare; /* items after the end that a longer list may take over */
};

/* In order of insertion. */
struct tkj_dict {
    tkj_value *keys, *values;
    size_t count;
    uint32_t *buckets; /* 1 + an entry's index, or 0; NULL while the dict is small */
    size_t n_buckets;
};

/* What `map`, `select` and their like return: it has no length, is always true and can be read once. It does all its
 * work, and meets its errors, when first read. */
struct tkj_generator {
    tkj_list (*produce)(tkj_context *ctx, const void *source); /* NULL once it has run */
    const void *source;
    tkj_list unread;
};

static inline tkj_value tkj_undefined(const tkj_text *name)
{
    return (tkj_value){.kind = TKJ_UNDEFINED, .name = name};
}

static inline tkj_value tkj_none(void)
{
    return (tkj_value){.kind = TKJ_NONE};
}

static inline tkj_value tkj_bool(bool truth)
{
    return (tkj_value){.kind = TKJ_BOOL, .integer = truth};
}

static inline tkj_value tkj_int(int64_t integer)
{
    return (tkj_value){.kind = TKJ_INT, .integer = integer};
}

static inline tkj_value tkj_float(double real)
{
    return (tkj_value){.kind = TKJ_FLOAT, .real = real};
}

static inline tkj_value tkj_string(tkj_text *text)
{
    return (tkj_value){.kind = TKJ_STRING, .text = text};
}

/* A string made from `origin`, and safe if that is. */
static inline tkj_value tkj_string_like(tkj_value origin, tkj_text *text)
{
    return (tkj_value){.kind = TKJ_STRING, .safe = origin.safe, .text = text};
}

static inline bool tkj_is_integer(tkj_value value)
{
    return value.kind == TKJ_INT || value.kind == TKJ_BOOL;
}

static inline bool tkj_is_number(tkj_value value)
{
    return tkj_is_integer(value) || value.kind == TKJ_FLOAT;
}

static inline bool tkj_is_indexed(tkj_value value)
{
    return value.kind >= TKJ_LIST && value.kind <= TKJ_RANGE;
}

static inline bool tkj_has_list(tkj_value value)
{
    return value.kind >= TKJ_LIST && value.kind <= TKJ_ITEMS;
}

/* For optional arguments whose default is None. */
static inline bool tkj_is_given(tkj_value value)
{
    return value.kind != TKJ_MISSING && value.kind != TKJ_NONE;
}

static inline tkj_value tkj_or(tkj_value value, tkj_value if_missing)
{
    return value.kind == TKJ_MISSING ? if_missing : value;
}

const char *tkj_type_name(tkj_value value);
void tkj_require_defined(tkj_context *ctx, tkj_value value);
noreturn void tkj_fail_type(tkj_context *ctx, const char *wanted, tkj_value found);
noreturn void tkj_fail_overflow(tkj_context *ctx);

/* These fail on a value of another type. */
tkj_text *tkj_as_text(tkj_context *ctx, tkj_value value); /* flat */
int64_t tkj_as_int(tkj_context *ctx, tkj_value value);
double tkj_as_float(tkj_context *ctx, tkj_value value);
bool tkj_as_flag(tkj_context *ctx, tkj_value value); /* a bool or an integer; false if missing */

int64_t tkj_truncate(tkj_context *ctx, double real);
bool tkj_truth(tkj_value value);
bool tkj_equal(tkj_context *ctx, tkj_value a, tkj_value b);

typedef enum { TKJ_BEFORE, TKJ_SAME, TKJ_AFTER, TKJ_UNORDERED } tkj_order;
tkj_order tkj_compare(tkj_context *ctx, tkj_value a, tkj_value b);

/* A stable sort of `items` by their `keys`, into a new list. */
tkj_list tkj_sort(tkj_context *ctx, tkj_list items, const tkj_value *keys, bool reverse);

tkj_list tkj_new_list(tkj_context *ctx, size_t count);
void tkj_append(tkj_context *ctx, tkj_list *list, tkj_value item); /* to a list that started from {0} */
tkj_value tkj_sequence(tkj_context *ctx, tkj_kind kind, tkj_list list);
tkj_value tkj_pair(tkj_context *ctx, tkj_value first, tkj_value second);
tkj_list tkj_reversed(tkj_context *ctx, tkj_list list);

size_t tkj_length(tkj_context *ctx, tkj_value value);
bool tkj_is_iterable(tkj_value value);
tkj_list tkj_iterate(tkj_context *ctx, tkj_value value); /* uses up a generator */

tkj_value tkj_new_dict(tkj_context *ctx, tkj_kind kind);
tkj_value tkj_dict_get(tkj_context *ctx, const tkj_dict *dict, tkj_value key); /* TKJ_MISSING if absent */
void tkj_dict_set(tkj_context *ctx, tkj_dict *dict, tkj_value key, tkj_value value);
tkj_list tkj_dict_pairs(tkj_context *ctx, const tkj_dict *dict);
void tkj_namespace_set(tkj_context *ctx, tkj_dict *attributes, tkj_value name, tkj_value value);

/* How many of start, start + step, ... come before `stop`. */
uint64_t tkj_count_steps(int64_t start, int64_t stop, int64_t step);

#endif
