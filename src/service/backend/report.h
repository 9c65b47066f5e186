/* What a back end says of its own work on one request. Every field is optional. */
#ifndef TK_BACKEND_REPORT_H
#define TK_BACKEND_REPORT_H

#include <stdbool.h>

/* Start from TK_NO_REPORT. A count that was not given is -1. */
typedef struct {
    int prompt_tokens, cached_tokens, output_tokens;
    double prefill_ms, decode_ms; /* 0 if not given */
    bool finished;
    bool cut;        /* by a limit on its length */
    bool cache_lost; /* the back end emptied its cache to end the reply */
} tk_report;

#define TK_NO_REPORT ((tk_report){.prompt_tokens = -1, .cached_tokens = -1, .output_tokens = -1})

#endif
