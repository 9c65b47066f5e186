/* One reply of a model whose tokens we see: its request becomes a prompt, and its tokens become the events of
 * reply/reply.h. One thread at a time uses a stream, and the listener is called on that thread.
 *
 *     tk_reply_stream_create(dialect, tokenizer, &request, &stream, err);
 *     tk_reply_stream_start(stream, scheduler, NULL, err);
 *     while (!tk_reply_stream_result(stream)) tk_reply_stream_read(stream, timeout_ms, &listener, err);
 *     tk_reply_stream_destroy(stream);
 */
#ifndef TK_REPLY_STREAM_H
#define TK_REPLY_STREAM_H

#include "engine/batch/scheduler.h"
#include "reply/reply.h"

typedef struct tk_reply_stream tk_reply_stream;

/* Renders the prompt and compiles the constraint, for which it needs no weights. Borrows the dialect, the tokenizer
 * and what the request points to, except its chat. TK_INVALID, TK_UNSUPPORTED and TK_LIMIT are the request's fault. */
tk_status tk_reply_stream_create(const tk_dialect *dialect, const tk_tokenizer *tokenizer,
                                 const tk_reply_request *request, tk_reply_stream **out, tk_error *err);
void tk_reply_stream_destroy(tk_reply_stream *stream); /* cancels unfinished work */

/* The prompt as text, which is empty if the request has only tokens; and as tokens, made when first asked for. */
const tk_buffer *tk_reply_stream_prompt_text(const tk_reply_stream *stream);
tk_status tk_reply_stream_prompt(tk_reply_stream *stream, const tk_tokens **out, tk_error *err);

/* Submits it, with the failures of tk_scheduler_submit(). `policy` is as in tk_job_request. */
tk_status tk_reply_stream_start(tk_reply_stream *stream, tk_scheduler *scheduler, const char *policy, tk_error *err);

/* Waits up to `timeout_ms` for the next token or the end, and gives the listener the events that follow from it. A
 * reply that is cancelled ends as any other, with TK_FINISH_CANCELLED. */
tk_status tk_reply_stream_read(tk_reply_stream *stream, int timeout_ms, const tk_reply_listener *listener,
                               tk_error *err);

/* In place of those two, for a runtime with a scheduler of its own, such as RKLLM: the job to give it, which points
 * into the stream, and each event of that job in turn. */
tk_status tk_reply_stream_job(tk_reply_stream *stream, tk_job_request *out, tk_error *err);
tk_status tk_reply_stream_feed(tk_reply_stream *stream, const tk_job_event *event, const tk_reply_listener *listener,
                               tk_error *err);

/* What END gave; NULL before that. */
const tk_reply *tk_reply_stream_result(const tk_reply_stream *stream);

#endif
