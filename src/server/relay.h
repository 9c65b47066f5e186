/* Passes a request to the upstream that it was assigned, and the reply back. Nothing reaches the client until the
 * upstream has given a whole reply or a stream's first event, so that until then another can take its place. Of the
 * client's headers only the list of routers goes along. */
#ifndef TK_RELAY_H
#define TK_RELAY_H

#include "server/assignment.h"
#include "server/translation.h"

/* Start from {0}. */
typedef struct {
    tk_assignment *assignment;
    tk_translation *translation; /* takes the reply in place of the client; or NULL */
    tk_call *call;
    tk_report report;
    tk_buffer ready;    /* whole events that the client has yet to be given */
    size_t clear_bytes; /* of what the call has received, those known to hold no event's end */
    int n_events;       /* that were completions */
    bool stream;
    bool ends_with_done; /* the API closes its streams with [DONE] */
    bool complete;
} tk_relay;

/* Sets the exchange's fault if the upstream fails first. Otherwise replies if `stream` is false, and if it is true
 * returns true once tk_relay_next() has something to give. Does neither if the client leaves. */
bool tk_relay_start(tk_relay *relay, tk_assignment *assignment, const tk_api *api, json_t *body, bool stream,
                    tk_exchange *exchange);

/* As a tk_stream_source. A failure ends the stream with an error event. */
bool tk_relay_next(tk_relay *relay, tk_exchange *exchange, tk_buffer *out);

/* The same for a request that is translated: returns once the completion has something, or there is a fault. */
void tk_relay_start_translated(tk_relay *relay, tk_assignment *assignment, tk_translation *translation,
                               tk_exchange *exchange);

/* Takes in what comes within `wait_ms`. False once no more will: the reply is complete, has failed, or is unwanted. */
bool tk_relay_advance(tk_relay *relay, int wait_ms, tk_exchange *exchange);

/* Leaves it ready for another start. */
void tk_relay_end(tk_relay *relay);

#endif
