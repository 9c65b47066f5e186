/* What the user asked of the planner, as in --policy. */
#ifndef TK_POLICY_H
#define TK_POLICY_H

#include "base/error.h"
#include "plan/cost/profile.h"

typedef enum {
    TK_POLICY_AUTO,
    TK_POLICY_ONLY,
    TK_POLICY_GATE,
    TK_POLICY_NPU_FIRST,
    TK_POLICY_SPLIT,
    TK_POLICY_OVERLAP,
} tk_policy_kind;

typedef struct {
    tk_policy_kind kind;
    char device[32]; /* that it cannot do without; or empty */
    int gate_rows;
} tk_policy;

/* NULL is auto. TK_INVALID if it is misspelt. */
tk_status tk_policy_parse(const char *text, tk_policy *out, tk_error *err);

/* The profile's device of that name, or else its first of that kind, among those whose bit is in `among`; or -1. */
int tk_find_device(const tk_profile *profile, unsigned among, const char *name);

#endif
