/* The value of --devices. */
#ifndef TK_DEVICE_LIST_H
#define TK_DEVICE_LIST_H

#include "base/error.h"
#include "plan/cost/profile.h"

typedef struct {
    char name[32]; /* in lower case */
    tk_device_kind kind;
    int first_core, last_core; /* of "cpu:2-3"; -1 without cores */
} tk_listed_device;

typedef struct {
    tk_listed_device devices[TK_MAX_DEVICES];
    int count;
} tk_device_list;

/* NULL gives an empty list. Every failure is TK_INVALID. */
tk_status tk_device_list_parse(const char *text, tk_device_list *out, tk_error *err);

#endif
