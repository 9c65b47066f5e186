/* The endpoints. One that generates text is a tk_api, a translation to and from a completion; the others are single
 * functions. None of them knows about sockets. */
#ifndef TK_API_H
#define TK_API_H

#include "server/completion.h"

typedef struct {
    void (*read)(const tk_service *service, const tk_fields *body, tk_api_request *request);
    json_t *(*whole)(const tk_completion *completion);
    /* Appends the events for what is new, which may be nothing. */
    void (*stream)(const tk_completion *completion, tk_buffer *out);
} tk_api;

/* Returns the reply. NULL without a fault means that memory ran out. */
typedef json_t *tk_endpoint(const tk_service *service, const tk_fields *body);

/* openai.c */
extern const tk_api tk_openai_chat, tk_openai_completions;
tk_endpoint tk_openai_models, tk_openai_model;
json_t *tk_openai_logprobs(const tk_completion *completion, bool with_ids); /* an entry for each new step */

/* llama.c */
extern const tk_api tk_llama_completion;
tk_endpoint tk_llama_tokenize, tk_llama_detokenize, tk_llama_apply_template, tk_llama_props, tk_llama_health;

/* metrics.c: in Prometheus's text format */
void tk_write_metrics(const tk_service *service, tk_buffer *out);

#endif
