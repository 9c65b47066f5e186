/* What differs between the kinds of server: how a request is written, and how a reply is read. */
#ifndef TK_UPSTREAM_WIRE_H
#define TK_UPSTREAM_WIRE_H

#include "service/backend/backend.h"

/* Asks a troika to share cached prefixes only among requests that have the same text in this field. */
#define TK_CACHE_SALT_FIELD "troika_cache_salt"

#define TK_UPSTREAM_KEYS "kind, model, for, key-env, tier, watts, slots, conversations, queue, cache or share-cache"

/* A whole reply, or one event of a stream. It points into that JSON. */
typedef struct {
    bool is_completion;             /* it has a place for output, which may be empty */
    const json_t *reasoning, *text; /* strings, or NULL */
    const json_t *calls;            /* an array of OpenAI's calls or their pieces, or NULL */
    const char *bad_ending;         /* the reason that it gives for ending, if that is no usual one */
} tk_chunk;

/* The request to write, and where it goes. */
typedef struct {
    const tk_backend_spec *spec;
    const tk_backend_context *context;
    const tk_backend_request *request;
    bool is_relayed;   /* the client's own body is wanted */
    int prompt_tokens; /* by the router's count */
    int version;       /* the server's, as TK_SERVER_VERSION makes it; 0 if it is not known */
} tk_outgoing;

#define TK_SERVER_VERSION(major, minor, patch) ((major)*1000000 + (minor)*1000 + (patch))

struct tk_wire {
    const char *health_path;
    bool llama_api; /* it has /completion and /props, takes token ids and all of our fields, and needs no model name */
    bool echoes;    /* it has OpenAI's `echo`, which the others ignore */
    bool stops_in_answer; /* it looks for stop strings only in the answer, where the others search the reasoning too */
    bool continues;       /* without that API, it still continues a last message of the assistant's, and always does */
    bool sends_lines;     /* its streams have one JSON value on each line, in place of server-sent events */

    /* As the back end's; NULL if it lacks nothing beyond what upstream.c knows of. */
    const char *(*find_lack)(const tk_backend_request *request);

    /* The caller releases the body. */
    tk_status (*write)(const tk_outgoing *out, const char **path, json_t **body, tk_error *err);

    /* Adds to the report what the reply says of counts, times and its end. */
    tk_chunk (*read)(const json_t *reply, int prompt_tokens, tk_report *report);
};

extern const tk_backend_ops tk_upstream_ops;

/* Whether clients could learn of each other's prompts from this server's cache, if nothing were done about it. */
static inline bool tk_must_hide_cache(const tk_backend_spec *spec, const tk_backend_context *context)
{
    return context->has_several_keys && !spec->shares_cache;
}

/* Adds the members of `more`, which it takes over, and returns the body. NULL, in either, is a lack of memory. */
json_t *tk_wire_add(json_t *body, json_t *more);

/* The sampler's settings and the stop strings, in the spelling that llama-server and Ollama share. */
json_t *tk_wire_sampling(const tk_generation_options *generation);

/* Each leaves `out` alone unless the member is a sensible number. */
void tk_wire_read_count(const json_t *object, const char *key, int *out);
void tk_wire_read_time(const json_t *object, const char *key, double unit_ms, double *out);

/* Marks the report finished if `reason`, a finish_reason or NULL, is a usual one. Returns it if it is any other. */
const char *tk_wire_read_ending(const char *reason, tk_report *report);

/* The message of a reply that is an error, whatever its status, or NULL. It lasts as long as the reply. */
const char *tk_wire_error(const json_t *reply);

/* Recent builds of llama-server refuse a repeat_last_n of -1, and set memory aside for any other. */
#define TK_WHOLE_PENALTY_WINDOW (1 << 18)

#endif
