/* What an upstream says of its own work, in a whole reply or across a stream's events. Every field is optional. */
#ifndef TK_ROUTE_REPORT_H
#define TK_ROUTE_REPORT_H

#include <jansson.h>

#include "service/backend/spec.h"

/* Start from TK_NO_REPORT. A count that was not given is -1. */
typedef struct {
    int prompt_tokens, cached_tokens, output_tokens;
    double prefill_ms, decode_ms; /* 0 if not given */
    bool finished;
    bool cut;        /* by a limit on its length */
    bool cache_lost; /* the back end emptied its cache to end the reply */
} tk_report;

#define TK_NO_REPORT ((tk_report){.prompt_tokens = -1, .cached_tokens = -1, .output_tokens = -1})

/* `prompt_tokens` is the router's own count. */
void tk_report_read(const tk_server_kind *kind, const json_t *reply, int prompt_tokens, tk_report *report);

/* Whether a reply or an event has a place for output, which may be empty: a choice, or llama-server's content. */
bool tk_report_is_completion(const json_t *reply);

/* The message of a reply that is an error, whatever its status, or NULL. It lasts as long as the reply. */
const char *tk_report_error(const json_t *reply);

#endif
