/* An HTTP API is a folder that defines one tk_http_api, and a line in apis.c. The folder owns its routes, the shape of
 * its errors and the framing of its streams. It translates a request that asks for text into the one request type, and
 * the completion back into its own replies. Access, back ends and the log are the same for all, and are not its job. */
#ifndef TK_API_H
#define TK_API_H

#include "server/completion.h"
#include "server/site.h"

#define TK_EVENT_STREAM "text/event-stream"
#define TK_JSON_LINES "application/x-ndjson"

/* An endpoint that generates text. */
typedef struct {
    void (*read)(const tk_served_model *served, const tk_fields *body, tk_api_request *request);
    json_t *(*whole)(tk_completion *completion);

    /* Each function appends to a stream of this content type. */
    const char *stream_type;
    void (*stream)(tk_completion *completion, tk_buffer *out); /* what is new, which may be nothing */
    void (*keep_alive)(tk_completion *completion, tk_buffer *out);
    void (*fail)(tk_completion *completion, const tk_fault *fault, tk_buffer *out);

    const char *upstream_path; /* where an upstream takes the client's own body; NULL if it must be translated */
    bool takes_prompt_lists;
} tk_text_endpoint;

/* Returns the reply. NULL without a fault means that memory ran out. */
typedef json_t *tk_json_endpoint(const tk_served_model *served, const tk_fields *body);

/* Replies or sets the exchange's fault. It may change the body, which is NULL for a GET. */
typedef void tk_raw_endpoint(const tk_served_model *served, json_t *body, tk_exchange *exchange);

/* The same, for a route that needs no model, or that asks for one itself with tk_site_use_model(). */
typedef void tk_site_endpoint(const tk_site *site, json_t *body, tk_exchange *exchange);

/* Has exactly one of the four kinds of endpoint. The first three are given the model that the request names. */
typedef struct {
    const char *method, *path; /* a last '*' stands for the rest; NULL ends a table */
    const tk_text_endpoint *text;
    tk_json_endpoint *json;
    tk_raw_endpoint *raw;
    tk_site_endpoint *site;
    bool takes_any_model; /* also one that does not generate text */
    bool needs_no_key;
    bool ignores_body; /* which may not be JSON */
} tk_api_route;

typedef struct {
    const tk_api_route *routes;
    json_t *(*describe_fault)(const tk_fault *fault); /* the body of an error; NULL if memory runs out */

    /* A client that asks for a path under this prefix, or sends this header, gets this API's errors even where the
     * route is another's or does not exist. Either may be NULL. */
    const char *prefix, *header;
} tk_http_api;

/* Ends with NULL. The first describes the errors that no other claims. */
extern const tk_http_api *const tk_http_apis[];

#endif
