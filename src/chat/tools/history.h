/* Rewrites OpenAI-shaped messages into the shape that a template takes. */
#ifndef TK_TOOLS_HISTORY_H
#define TK_TOOLS_HISTORY_H

#include <stdbool.h>

#include <jansson.h>

#include "base/error.h"

typedef struct {
    bool knows_tools;       /* it writes tools, calls and results; otherwise we do, in the messages' text */
    bool knows_system;      /* it writes a system message */
    bool one_system;        /* it refuses or drops a system message that is not the first message */
    bool arguments_as_text; /* it wants a call's arguments as JSON text, not as an object */
    bool only_objects;      /* it cannot write arguments that are not an object */
    bool short_ids;         /* it wants ids of nine letters and digits */
    bool one_call_per_turn;
} tk_history_habits;

/* Checks one message and gives a copy whose content is a string. The caller releases that, also after a failure. */
tk_status tk_history_plain(const json_t *given, const tk_history_habits *habits, json_t **out, tk_error *err);

/* Checks the messages and gives a new array, which shares values with the old. `tools`, which may be NULL, are
 * described in it if the template does not know tools. */
tk_status tk_history_adapt(const json_t *messages, const json_t *tools, const tk_history_habits *habits, json_t **out,
                           tk_error *err);

#endif
