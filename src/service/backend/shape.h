/* The words that all of routing shares: what it knows of a request, and how back ends are counted and named. */
#ifndef TK_ROUTE_SHAPE_H
#define TK_ROUTE_SHAPE_H

#include <stdbool.h>
#include <strings.h>

#define TK_MAX_BACKENDS 16
#define TK_MAX_BACKEND_NAME 64 /* with the NUL */
#define TK_MAX_SHAPE_TOKENS (1 << 24)

/* In tokens: the paper's p, g and p_cache. */
typedef struct {
    int prompt, output, cached;
} tk_shape;

/* Bit i stands for back end i. */
typedef unsigned tk_backend_set;

/* The back end of the policy only:cpu is called cpu, and answers to both. */
static inline const char *tk_backend_short_name(const char *name)
{
    return strncasecmp(name, "only:", 5) ? name : name + 5;
}

static inline bool tk_backend_same_name(const char *a, const char *b)
{
    return !strcasecmp(tk_backend_short_name(a), tk_backend_short_name(b));
}

typedef struct {
    char names[TK_MAX_BACKENDS][TK_MAX_BACKEND_NAME];
    int count;
} tk_backend_names;

/* -1 if it is not there. */
static inline int tk_backend_find(const tk_backend_names *list, const char *name)
{
    for (int i = 0; i < list->count; i++)
        if (tk_backend_same_name(list->names[i], name)) return i;
    return -1;
}

#endif
