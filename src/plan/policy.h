/* What the user asked of the planner: --devices and --policy. */
#ifndef TK_POLICY_H
#define TK_POLICY_H

#include "base/error.h"

typedef enum { TK_KIND_CPU, TK_KIND_GPU, TK_KIND_NPU, TK_KIND_COUNT } tk_device_kind;

const char *tk_device_kind_name(tk_device_kind kind);

/* Gives, as a bit for each kind, the devices that the two name and so cannot do without. Either may be NULL. TK_INVALID
 * if one is misspelt, or they contradict each other. */
tk_status tk_policy_required_kinds(const char *devices, const char *policy, unsigned *kinds, tk_error *err);

#endif
