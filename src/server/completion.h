/* A request being answered, and the events of its back end, sorted into the parts of a reply.
 * A stream formats and clears the parts after each step; any other reply formats them once, at the end. */
#ifndef TK_COMPLETION_H
#define TK_COMPLETION_H

#include "reply/reply.h"
#include "server/blocks.h"
#include "server/request/request.h"

typedef struct {
    tk_token_logprob chosen;
    size_t first_top; /* in the completion's `tops` */
    int n_top;
    size_t offset; /* the characters of text before it */
} tk_token_step;

typedef struct {
    const tk_served_model *served;
    tk_api_request request;
    const tk_tokens *prompt; /* NULL if the back end tokenizes for itself */
    char id[25];             /* random */
    int64_t created_s;
    double load_ms; /* the wait for the model */

    /* New since the last tk_completion_clear(). */
    tk_buffer content, reasoning;
    /* Of {"index", "id", "name", "arguments"}. If the request streams calls, a long one comes in pieces: "unfinished"
     * is true in all but its last, and "continued" in all but its first. */
    json_t *calls;
    tk_token_step *steps; /* the first `n_steps` may be reported; the rest may yet prove part of a stop string */
    size_t n_steps;
    size_t n_prompt_steps; /* the first of them are the prompt's tokens, from its second on, if those were asked for */
    tk_token_logprob *tops;

    bool started;                            /* it has been cleared before */
    int n_tokens, reasoning_tokens, n_calls; /* so far; of the calls, the whole ones */
    int prompt_tokens, cached_tokens;
    const tk_reply *reply; /* NULL until the end */

    /* The API's own. */
    tk_blocks blocks;
    int n_events;

    /* Private. */
    int n_begun_calls;
    size_t n_held_steps, step_capacity, n_tops, top_capacity, characters;
    bool out_of_memory;
} tk_completion;

/* NULL if memory runs out. The caller fills in the request. */
tk_completion *tk_completion_create(const tk_served_model *served);
void tk_completion_destroy(tk_completion *completion); /* cancels unfinished work */

/* The request as a back end takes it, which points into the completion, and the listener for that back end's events. */
tk_reply_request tk_completion_request(const tk_completion *completion);
tk_reply_listener tk_completion_listener(tk_completion *completion);
void tk_completion_check(const tk_completion *completion, tk_fault *fault); /* whether it has kept all that it heard */

/* Forgets the reply so far, so that another back end can give its own. */
void tk_completion_reset(tk_completion *completion);

void tk_completion_clear(tk_completion *completion);
bool tk_completion_has_news(const tk_completion *completion);

/* Moves the blocks on by what is new. `writer` may be NULL. False if memory runs out. */
bool tk_completion_sort_blocks(tk_completion *completion, const tk_block_writer *writer);

/* The rest need the reply to have ended. */
const char *tk_completion_finish_reason(const tk_completion *completion); /* "stop", "length" or "tool_calls" */
const char *tk_completion_stop_string(const tk_completion *completion);   /* the one that ended it, or NULL */

/* llama-server's `timings`, with the wait in the queue and the share per device. NULL if memory runs out. */
json_t *tk_completion_timings(const tk_completion *completion);

#endif
