/* The endpoints. One that generates text is a tk_api, a translation to and from a completion; the others are single
 * functions. None of them knows about sockets. */
#ifndef TK_API_H
#define TK_API_H

#include "server/completion.h"

/* Returns the reply. NULL without a fault means that memory ran out. */
typedef json_t *tk_endpoint(const tk_service *service, const tk_fields *body);

typedef struct {
    void (*read)(const tk_service *service, const tk_fields *body, tk_api_request *request);
    json_t *(*whole)(tk_completion *completion);
    /* Appends the events for what is new, which may be nothing. */
    void (*stream)(tk_completion *completion, tk_buffer *out);

    /* How its streams differ from OpenAI's chat; NULL where they do not. */
    const char *stream_type;
    void (*keep_alive)(tk_completion *completion, tk_buffer *out);
    void (*fail)(tk_completion *completion, const tk_fault *fault, tk_buffer *out);

    /* Answers a request that asks for no text, and returns NULL for any other. May be NULL. */
    tk_endpoint *shortcut;
} tk_api;

/* respond.c: the size of the prompt that this request would get, whether or not it fits the context. */
int tk_count_prompt_tokens(const tk_service *service, const tk_api *api, const tk_fields *body);

/* openai.c */
extern const tk_api tk_openai_chat, tk_openai_completions;
tk_endpoint tk_openai_models, tk_openai_model;
json_t *tk_openai_logprobs(const tk_completion *completion, bool with_ids); /* an entry for each new step */

/* responses.c */
extern const tk_api tk_openai_responses;
tk_endpoint tk_openai_input_tokens;

/* anthropic.c */
extern const tk_api tk_anthropic_messages;
tk_endpoint tk_anthropic_count_tokens;
json_t *tk_anthropic_error(const tk_fault *fault);

/* ollama.c and ollama_models.c */
extern const tk_api tk_ollama_chat, tk_ollama_generate;
tk_endpoint tk_ollama_tags, tk_ollama_ps, tk_ollama_show, tk_ollama_version;
json_t *tk_ollama_error(const tk_fault *fault);

/* llama.c */
extern const tk_api tk_llama_completion;
tk_endpoint tk_llama_tokenize, tk_llama_detokenize, tk_llama_apply_template, tk_llama_props, tk_llama_health;

/* metrics.c: in Prometheus's text format */
void tk_write_metrics(const tk_service *service, tk_buffer *out);

#endif
