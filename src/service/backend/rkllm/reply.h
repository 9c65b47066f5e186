/* One reply of RKLLM's, from its tokens to the events that the scheduler's jobs give. Not thread-safe. */
#ifndef TK_RKLLM_REPLY_H
#define TK_RKLLM_REPLY_H

#include "engine/batch/scheduler.h"
#include "engine/detokenizer.h"
#include "service/backend/rkllm/message.h"

typedef struct {
    tk_reply reply; /* its `finish` says when no more is wanted */
    int max_tokens;

    /* Private. */
    const tk_tokenizer *tokenizer;
    bool ignore_eos, in_character;
    tk_finish finish_at_max;
    int64_t start_ns;
    tk_detokenizer detokenizer;
    tk_buffer event_text;
    int32_t *tokens;
    size_t *text_ends; /* how much of the text may be shown after each token */
    int tokens_read;
    size_t text_read;
} tk_rkllm_reply;

/* Borrows the tokenizer and the request's markers. It is freed after a failure too. TK_CONTEXT_FULL if the prompt
 * leaves no room, since the runtime would drop its start in silence. */
tk_status tk_rkllm_reply_init(tk_rkllm_reply *reply, const tk_tokenizer *tokenizer, const tk_job_request *request,
                              int context, tk_error *err);
void tk_rkllm_reply_free(tk_rkllm_reply *reply);

/* TK_UNSUPPORTED if the runtime spells the token otherwise than the tokenizer does. */
tk_status tk_rkllm_reply_feed(tk_rkllm_reply *reply, const tk_rkllm_token *token, tk_error *err);

/* The runtime has stopped. */
tk_status tk_rkllm_reply_close(tk_rkllm_reply *reply, tk_error *err);

/* The next TOKEN, or else END if `ended`, or else TIMEOUT. Its pointers last until the next read. */
void tk_rkllm_reply_read(tk_rkllm_reply *reply, bool ended, tk_job_event *event);

#endif
