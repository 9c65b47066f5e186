/* Tunes an engine's plan for a prompt length, and stores it where `auto` will find it. */
#ifndef TK_TUNE_H
#define TK_TUNE_H

#include "engine/engine.h"
#include "plan/search/search.h"

/* Start from {0}. */
typedef struct {
    tk_search_result search;
    char *path;               /* of the stored plan; NULL if none was stored */
    bool has_dropped_earlier; /* a stored plan, other than by improving on it */
} tk_tuning;

/* The engine's policy is auto. A plan that is already stored competes, and is removed if it no longer beats the untuned
 * one at its own length and objective. Nothing is stored from a search without some mechanism. The result is to be
 * freed after a failure too. */
tk_status tk_tune(tk_engine *engine, int n_tokens, tk_search_options options, tk_tuning *out, tk_error *err);
void tk_tuning_free(tk_tuning *tuning);

#endif
