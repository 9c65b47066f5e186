/* One request's way through the back ends: which may serve it, which has it now, and what is tried when that fails. */
#ifndef TK_ASSIGNMENT_H
#define TK_ASSIGNMENT_H

#include "server/api.h"
#include "server/http/http.h"

#define TK_BACKEND_HEADER "X-Troika-Backend"

typedef struct {
    const tk_service *service;
    tk_completion *completion;
    const tk_backend_spec *backend; /* the latest that was tried; NULL before the first */
    tk_ticket ticket;

    /* Private. */
    tk_query query;
    tk_backend_set verbatim; /* those that take the client's own body */
    bool assigned, saw_token;
    tk_fault failure; /* what the client is told if no back end is left */
} tk_assignment;

/* Reads what the request says of its routing, and takes those fields out of the body. Borrows the completion,
 * which has been prepared. */
void tk_assignment_init(tk_assignment *assignment, tk_completion *completion, const tk_api *api, json_t *body,
                        tk_exchange *exchange);

/* Takes over the exchange's fault and assigns the best untried back end, naming it in the reply's header. That one
 * finds the completion as new. If there is none, sets the fault and returns false. */
bool tk_assignment_next(tk_assignment *assignment, tk_exchange *exchange);
bool tk_assignment_has_more(const tk_assignment *assignment);

/* Whether the back end takes the client's own body, and gives a reply to pass on. Any other fills the completion. */
bool tk_assignment_is_verbatim(const tk_assignment *assignment);

/* Only the first call of each, for one assignment, counts. */
void tk_assignment_first_token(tk_assignment *assignment);
void tk_assignment_finish(tk_assignment *assignment, tk_outcome outcome, const tk_report *report);

/* Finishes it, and sets the fault. `reason` is logged. `detail` is the back end's own words, which may quote the
 * prompt; it may be NULL. */
void tk_assignment_fail(tk_assignment *assignment, tk_outcome outcome, const char *reason, const char *detail,
                        tk_fault *fault);

/* Whether the server has stopped waiting for its back ends, which sets the fault. */
bool tk_assignment_is_cancelled(const tk_assignment *assignment, tk_fault *fault);

#endif
