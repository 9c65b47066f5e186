/* One request's way through a fleet: which back ends may serve it, which has it now, and what the router learns.
 *
 *     tk_dispatch_create(fleet, &request, &dispatch, err);
 *     tk_dispatch_allow(dispatch, wanted, min_tier, err);
 *     while (tk_dispatch_next(dispatch))
 *         tk_dispatch_start(), and tk_dispatch_read() until the attempt has ended;
 *         after a failure, forget what the listener has heard and go round again
 */
#ifndef TK_DISPATCH_H
#define TK_DISPATCH_H

#include "service/route/fleet.h"

typedef struct {
    const tk_backend_spec *backend; /* the latest that was chosen; NULL before the first */
    tk_attempt attempt;
    int n_events; /* that the attempt has given, apart from the prompt's tokens */

    /* Private. */
    tk_fleet *fleet;
    tk_backend_request request;
    tk_query query;
    tk_ticket ticket;
    const tk_reply_listener *listener;
    bool has_ticket, is_started, is_cancelled;
} tk_dispatch;

/* Renders the prompt, with the failures of tk_reply_stream_create(). Borrows what the request points to. */
tk_status tk_dispatch_create(tk_fleet *fleet, const tk_backend_request *request, tk_dispatch **out, tk_error *err);
void tk_dispatch_destroy(tk_dispatch *dispatch); /* cancels unfinished work */

/* Allows those of the wanted back ends that have the tier and can do what is asked, and counts the prompt's tokens.
 * TK_NOT_FOUND, with the reason, if there are none. */
tk_status tk_dispatch_allow(tk_dispatch *dispatch, tk_backend_set wanted, long min_tier, tk_error *err);

/* Chooses the best back end that has not been tried. False if there is none, or it is this server itself. */
bool tk_dispatch_next(tk_dispatch *dispatch);
bool tk_dispatch_has_next(const tk_dispatch *dispatch);

/* As the back end's own two. A failure ends the attempt. TK_CANCELLED means that the server is shutting down. */
tk_status tk_dispatch_start(tk_dispatch *dispatch, tk_error *err);
tk_status tk_dispatch_read(tk_dispatch *dispatch, int timeout_ms, const tk_reply_listener *listener, tk_error *err);

#endif
