/* The back end seam. A back end takes a request and yields the events of reply/reply.h. It may be a policy of the local
 * engine (local.c), another server (upstream/) or Rockchip's runtime (rkllm/). The router knows nothing else of it.
 *
 *     create, once for each model, before the model's engine exists
 *     for each request that it lacks nothing for: start; read until the attempt has ended or failed; stop
 *
 * A back end does all that a request asks, or says what it lacks, or refuses it. A reply that is incomplete is a
 * failure, and never ends with END. A failure may come after any number of events: the caller forgets them, and tries
 * another back end. What a reply says of the cache must not depend on prompts that had another cache salt.
 *
 * Attempts run at once, each on its own thread. To add a back end, define a tk_backend_kind and list it in spec.c. */
#ifndef TK_BACKEND_H
#define TK_BACKEND_H

#include "reply/stream.h"
#include "service/backend/report.h"
#include "service/backend/spec.h"

/* What the back ends of one model share. */
typedef struct {
    const char *model_name;
    const tk_tokenizer *tokenizer;
    const tk_dialect *dialect;
    tk_generation_options defaults;
    bool has_several_keys;    /* so clients must not learn of each other's prompts */
    double timeout_s;         /* how long a back end in another process may be silent */
    double health_interval_s; /* between checks that cost something */

    /* These are set after create(), and before any other call. */
    const tk_engine *engine;
    tk_scheduler *scheduler;
} tk_backend_context;

/* Borrows everything that it points to. */
typedef struct {
    tk_reply_request reply;
    bool is_streamed;
    bool is_seeded;  /* the client chose the seed, to have the same reply again */
    const char *via; /* the routers that it has passed; may be NULL */

    /* The request as the client sent it, if other servers have that API too; otherwise NULL. */
    const char *path;
    const json_t *body;
} tk_backend_request;

/* One request's time on one back end. */
typedef struct {
    const tk_backend_request *request;
    tk_reply_stream *stream; /* the request with its prompt rendered; no other attempt has started it */
    const tk_tokens *prompt; /* NULL if the back end is remote */
    int prompt_tokens;       /* may then be an estimate */
    void *state;             /* the back end's own */

    /* The back end may set the rest. Events, and what END says, are counted for it. */
    int n_outputs;    /* grows whenever more of the reply has come, even if there is no event for it yet */
    tk_report report; /* once this is finished, the back end's work is done */
    bool has_ended;

    /* A server that has the client's own API may give the bytes to send, in place of events. The caller takes them. */
    bool is_relayed;
    tk_buffer relayed;

    /* With TK_IO. */
    bool is_sound;    /* only this reply was bad, so the back end need not rest */
    bool timed_out;   /* it went silent, which its health check may not show */
    char detail[400]; /* its own words, which may quote the prompt and so are not logged */
} tk_attempt;

typedef struct {
    bool is_busy;    /* it has requests, and may be silent until they are done */
    bool is_stalled; /* it has left requests unanswered, so it is up only if it shows that it can answer */
    int slots;       /* set by the back end, if it has learnt how many requests it runs at once */
} tk_health_check;

struct tk_backend_ops {
    /* Borrows the spec and the context. `*self` is NULL at first, and destroy() accepts that. */
    tk_status (*create)(const tk_backend_spec *spec, const tk_backend_context *context, void **self, tk_error *err);
    void (*destroy)(void *self);

    /* Called often, by one thread, and never waits. TK_HEALTH_UNKNOWN if there is no news; `why` goes with DOWN. */
    tk_health (*check)(void *self, tk_health_check *check, tk_error *why);

    /* What the request needs and the back end does not have, such as "logit_bias"; or NULL. */
    const char *(*find_lack)(void *self, const tk_backend_request *request);

    /* TK_IO is the back end's failure, and TK_BUSY means that it has no room now. Any other status is a refusal. read()
     * waits up to `timeout_ms` for more of the reply. stop() follows every start(), and cancels unfinished work. */
    tk_status (*start)(void *self, tk_attempt *attempt, tk_error *err);
    tk_status (*read)(tk_attempt *attempt, int timeout_ms, const tk_reply_listener *listener, tk_error *err);
    void (*stop)(tk_attempt *attempt);
};

#endif
