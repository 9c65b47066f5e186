/* The one request that every API is translated into, and readers for the fields that the APIs share. */
#ifndef TK_SERVER_REQUEST_H
#define TK_SERVER_REQUEST_H

#include "server/request/fields.h"
#include "service/served_model.h"

#define TK_MAX_STOPS 64
#define TK_MAX_STOP_BYTES 1024

/* Borrows from the JSON that it was read from. */
typedef struct {
    tk_turn_request chat; /* without messages, the next three apply */
    tk_tokens prompt;
    const json_t *prompt_text; /* in place of those: a string that is tokenized only if this machine answers */
    const json_t *schema;      /* that the whole reply must fit, or NULL */

    tk_generation_options generation;
    int top_logprobs;
    bool is_seeded; /* the request has a seed of its own */
    bool no_cache, no_store;
    tk_prefix_id cache_salt; /* that of the client's API key */

    bool stream, stream_usage;
    bool every_token;   /* report also the tokens that show no text: the end of the turn, a stop string's */
    bool return_tokens; /* report ids in a reply that is not streamed */

    bool takes_images;      /* the model does */
    bool takes_suffix;      /* see infill.h */
    unsigned skipped_tools; /* see agents.h */

    /* For the reply of one API. */
    const json_t *body;   /* Responses */
    json_t *tool_origins; /* Responses */
    bool echo;            /* OpenAI's completions: the reply starts with the prompt */
    size_t echoed_characters;
    bool wants_message;    /* Ollama: a chat's message, not a response */
    const json_t *history; /* Ollama: the messages that the returned `context` starts with, or NULL for none */

    json_t *kept; /* values that were made for the request */

    /* Where `generation` points, once the request has its own. */
    const char *stops[TK_MAX_STOPS];
    tk_logit_bias *biases;
    size_t bias_capacity;
} tk_api_request;

void tk_api_request_init(tk_api_request *request, const tk_served_model *served);
void tk_api_request_free(tk_api_request *request);

/* Takes over a value that the request will point into, and returns it. NULL sets the fault. */
json_t *tk_api_request_keep(tk_api_request *request, json_t *value, tk_fault *fault);

/* Length, sampling, biases, stop strings, caching and streaming, in OpenAI's and llama-server's spellings. Refuses the
 * samplers that troika lacks. */
void tk_read_generation(const tk_served_model *served, const tk_fields *body, tk_api_request *request);

/* Adds the sampler's fields to an object, as tk_with() does, in the spellings that are read. */
json_t *tk_with_sampling(json_t *object, const tk_sampler_options *sampling);

void tk_read_stops(const tk_fields *body, const char *name, tk_api_request *request);

/* For an API whose streams can give a call in pieces, once the rest has been read. */
void tk_stream_long_calls(tk_api_request *request);

/* A count of likeliest tokens to list at each step. */
void tk_read_top_logprobs(const tk_fields *body, const char *name, tk_api_request *request);

/* A text, or an array of texts and token ids. */
typedef struct {
    bool add_bos;    /* if it starts with a text */
    bool plain_text; /* spellings of control tokens stay text */
} tk_token_rules;
void tk_read_tokens(const tk_served_model *served, const tk_fields *body, const char *name, tk_token_rules rules,
                    tk_tokens *out);

bool tk_is_prompt_list(const json_t *prompt); /* an array without a bare token id */

/* The `prompt` and `json_schema` of a completion without a template. */
void tk_read_prompt(const tk_served_model *served, const tk_fields *body, tk_api_request *request);

/* Starts a chat that has been read with the model's own system text and messages, if it has any. */
void tk_apply_preset(const tk_served_model *served, tk_api_request *request, tk_fault *fault);

#endif
