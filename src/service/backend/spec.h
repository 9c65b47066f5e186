/* Back ends as the user declares them: POLICY[,KEY=VALUE]... for a local one, NAME=URL[,KEY=VALUE]... for an upstream,
 * whose URL may be rkllm:FILE. */
#ifndef TK_ROUTE_SPEC_H
#define TK_ROUTE_SPEC_H

#include <stddef.h>

#include "base/error.h"
#include "service/backend/shape.h"

#define TK_MAX_CONVERSATIONS 32
#define TK_MAX_SLOTS 1024

typedef struct tk_backend_ops tk_backend_ops; /* backend.h */
typedef struct tk_wire tk_wire;               /* upstream/wire.h */

/* A kind of back end: how it is declared and run, and what the router should expect of its cache. */
typedef struct {
    const char *name;
    const tk_backend_ops *ops;
    const tk_wire *wire;  /* for a server, which has a URL and is named by kind=; otherwise NULL */
    const char *scheme;   /* for one that is declared as NAME=SCHEME:FILE; with its colon */
    const char *keys;     /* the settings that it takes, as "a, b or c" */
    const char *only_one; /* why there may not be two, or NULL */
    bool needs_model;     /* it would load whichever model a client named */

    bool reports_cache;      /* a reply shows how many tokens were reused, or that follows from its last */
    bool whole_only;         /* reuses a conversation only by continuing it, never a part */
    bool forgets_unfinished; /* keeps nothing of a request that was stopped */
    int conversations;       /* how many its cache is first taken to hold */
} tk_backend_kind;

typedef enum {
    TK_HEALTH_UP,
    TK_HEALTH_DOWN,
    TK_HEALTH_ITSELF, /* it is this very server, and is never used */
    TK_HEALTH_UNKNOWN,
} tk_health;

typedef enum { TK_RKLLM_UNKNOWN, TK_RKLLM_1_2, TK_RKLLM_1_3 } tk_rkllm_release;

typedef struct {
    char name[TK_MAX_BACKEND_NAME];
    char policy[TK_MAX_BACKEND_NAME]; /* empty for an upstream */
    bool engine_has_policy;           /* the only local one, and as the engine was created */
    char url[512];                    /* without a last /v1; empty for a local policy and for RKLLM */
    char file[1024];                  /* RKLLM's model, or empty; the next three are for that */
    int context;
    tk_rkllm_release release;
    bool checks_answer;     /* in the self-test */
    char model[256];        /* the name to ask the upstream for; empty passes on the client's */
    char served_model[256]; /* the name of our model that it is for, or "*" for all; empty for that of `serve MODEL` */
    char key_variable[128]; /* the environment variable with the upstream's own key, or empty */
    const tk_backend_kind *kind;
    bool shares_cache; /* among the clients of all API keys */
    int tier;
    int slots; /* requests that it runs at once; 0 if undeclared */
    int conversations;
    double watts; /* while it works; 0 if undeclared */
    /* Back ends with the same word share that thing. By default "local" for a policy, and an upstream's name. */
    char queue[TK_MAX_BACKEND_NAME], cache[TK_MAX_BACKEND_NAME];
} tk_backend_spec;

/* Start from {0}. */
typedef struct {
    tk_backend_spec items[TK_MAX_BACKENDS];
    int count;
} tk_backend_specs;

/* Failures are wrong usage. The policy's own words are the engine's to check. */
tk_status tk_backend_specs_add_local(tk_backend_specs *specs, const char *text, tk_error *err);
tk_status tk_backend_specs_add_upstream(tk_backend_specs *specs, const char *text, tk_error *err);

int tk_backend_specs_find(const tk_backend_specs *specs, const char *name);        /* -1 if it is not there */
const tk_backend_spec *tk_backend_specs_find_rkllm(const tk_backend_specs *specs); /* there is one at most; or NULL */

/* That of the only local back end, or "none" unless there is just one. */
const char *tk_backend_specs_sole_policy(const tk_backend_specs *specs);

static inline bool tk_backend_is_local(const tk_backend_spec *spec)
{
    return spec->policy[0] != '\0';
}

static inline bool tk_backend_is_remote(const tk_backend_spec *spec)
{
    return spec->url[0] != '\0';
}

/* NULL if there is none to set. */
static inline const char *tk_backend_policy_to_set(const tk_backend_spec *spec)
{
    return spec->engine_has_policy ? NULL : spec->policy;
}

#endif
