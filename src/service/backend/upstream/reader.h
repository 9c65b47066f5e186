/* Reads an upstream's reply, whole or streamed, and either turns it into events or passes its bytes on. Whichever it
 * does, a reply counts only if the upstream ended it in a usual way and its tool calls are valid. */
#ifndef TK_UPSTREAM_READER_H
#define TK_UPSTREAM_READER_H

#include "service/backend/upstream/call.h"
#include "service/backend/upstream/wire.h"
#include "text/stop.h"

/* Start with the first four set. */
typedef struct {
    const tk_wire *wire;
    tk_attempt *attempt;
    tk_call *call;
    bool hides_cache; /* the upstream's counts of the prompt could tell of another client's */
    tk_stop *stop;    /* the stop strings that the upstream was not told of, or NULL; the reader frees it */

    /* Private. */
    const tk_reply_listener *listener;
    tk_report report;
    tk_reply reply;
    json_t *calls;
    tk_buffer answer;   /* kept only to look for stop strings, and ends with the one that is found */
    size_t given_bytes; /* of that */
    bool has_stopped;
    int64_t start_ns;
    size_t searched_bytes; /* of what the call has received, those known to hold no event's end */
    int n_chunks;          /* that were completions */
} tk_reader;

void tk_reader_start(tk_reader *reader);

/* As a back end's read(). */
tk_status tk_reader_read(tk_reader *reader, int timeout_ms, const tk_reply_listener *listener, tk_error *err);

/* Also ends the call. */
void tk_reader_free(tk_reader *reader);

#endif
