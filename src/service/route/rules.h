/* What `route fit` makes of observations, for every strategy, and the router file that keeps it. */
#ifndef TK_RULES_H
#define TK_RULES_H

#include <jansson.h>

#include "service/route/curve.h"
#include "service/route/pcar.h"
#include "service/route/psr.h"

typedef struct {
    tk_backend_names backends;
    tk_backend_set with_pcar, with_curve;
    tk_pcar pcar[TK_MAX_BACKENDS];
    tk_curve curves[TK_MAX_BACKENDS];
    tk_psr psr;
} tk_rules;

/* The caller frees the rules that either gives, after a failure too. */
tk_status tk_rules_fit(const tk_observations *observations, bool with_pcar, tk_rules *out, tk_error *err);
tk_status tk_rules_read(const char *path, tk_rules *out, tk_error *err);
void tk_rules_free(tk_rules *rules);

/* {"pcar", "psr", "psr_backends", "prompt_only", "adaptive"}; NULL if memory runs out. */
json_t *tk_rules_to_json(const tk_rules *rules);

/* `content` is that object, to which the caller may have added. */
tk_status tk_rules_write(const char *path, const json_t *content, tk_error *err);

#endif
