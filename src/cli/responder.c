#include "cli/responder.h"

#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "file/json_value.h"

tk_status tk_messages_add(json_t *messages, const char *role, const char *text, size_t size_bytes, tk_error *err)
{
    if (json_array_append_new(messages, json_pack("{s:s, s:s%}", "role", role, "content", text, size_bytes)) != 0)
        return tk_fail_memory(err, "adding a message");
    return TK_OK;
}

tk_status tk_messages_add_user(json_t *messages, json_t *images, const tk_buffer *text, tk_error *err)
{
    if (!json_array_size(images)) return tk_messages_add(messages, "user", tk_buffer_text(text), text->size, err);
    json_t *message = json_pack("{s:s, s:o}", "role", "user", "content", tk_value_copy(images));
    if (json_array_append_new(messages, message) != 0 ||
        json_array_append_new(json_object_get(message, "content"),
                              json_pack("{s:s, s:s%}", "type", "text", "text", tk_buffer_text(text), text->size)) != 0)
        return tk_fail_memory(err, "adding a message");
    return TK_OK;
}

tk_reply_request tk_responder_request(tk_responder *responder, const json_t *messages, const tk_buffer *text)
{
    responder->generation.logprobs = responder->json;
    responder->generation.sampling.seed = tk_sampling_seed(responder->sampling);
    return (tk_reply_request){
        .chat = {.messages = messages, .reasoning_budget = TK_REASONING_UNLIMITED},
        .vision = responder->vision,
        .text = messages ? NULL : tk_buffer_text(text),
        .text_bytes = messages ? 0 : text->size,
        .generation = responder->generation,
    };
}

typedef struct {
    tk_buffer written, reasoning, content;
} transcript;

static void hear(void *context, const tk_reply_event *event)
{
    transcript *heard = context;
    tk_buffer *part = event->kind == TK_REPLY_REASONING ? &heard->reasoning
                      : event->kind == TK_REPLY_TEXT    ? &heard->content
                                                        : &heard->written;
    tk_buffer_append(part, event->text, event->text_bytes);
}

/* NULL if memory runs out, as for Jansson's own functions. */
static json_t *share_to_json(const tk_reply *reply, tk_phase phase, const tk_engine_info *info)
{
    json_t *share = json_object();
    for (int i = 0; i < info->n_devices; i++)
        tk_json_put(&share, info->device_names[i], json_real(tk_reply_share(reply, phase, i)));
    return share;
}

static json_t *reply_to_json(const tk_responder *responder, const tk_reply *reply, const transcript *heard)
{
    json_t *tokens = json_array(), *logprobs = json_array();
    for (int i = 0; i < reply->n_tokens; i++) {
        tk_json_put(&tokens, NULL, json_integer(reply->tokens[i]));
        tk_json_put(&logprobs, NULL, json_real(reply->logprobs[i]));
    }
    const tk_engine_info *info = tk_engine_describe(responder->runner.engine);
    /* clang-format off */
    return json_pack("{s:s%, s:s%, s:s%, s:o, s:o, s:i, s:i, s:i, s:s, s:f, s:f, s:s,"
                     "s:{s:o, s:o}, s:i, s:i, s:f, s:i, s:I}",
                     "text", tk_buffer_text(&heard->written), heard->written.size,
                     "reasoning", tk_buffer_text(&heard->reasoning), heard->reasoning.size,
                     "content", tk_buffer_text(&heard->content), heard->content.size,
                     "tokens", tokens,
                     "logprobs", logprobs,
                     "prompt_tokens", reply->prompt_tokens,
                     "cached_tokens", reply->cached_tokens,
                     "encoded_tiles", reply->encoded_tiles,
                     "finish_reason", tk_finish_name(reply->finish),
                     "first_token_ms", reply->first_token_ms,
                     "total_ms", reply->total_ms,
                     "evidence", info->evidence,
                     "share", "prefill", share_to_json(reply, TK_PHASE_PREFILL, info),
                              "decode", share_to_json(reply, TK_PHASE_DECODE, info),
                     "guessed_tokens", reply->guessed_tokens,
                     "right_guesses", reply->right_guesses,
                     "guessing_saved_ms", reply->guessing_saved_ms,
                     "context", info->context,
                     "seed", (json_int_t)responder->generation.sampling.seed);
    /* clang-format on */
}

static tk_status read_reply(const tk_responder *responder, tk_reply_stream *stream, transcript *heard, tk_error *err)
{
    while (!tk_reply_stream_result(stream)) {
        const size_t printed = heard->written.size;
        TK_TRY(tk_reply_stream_read(stream, 0, &(tk_reply_listener){hear, heard}, err));
        if (heard->written.failed || heard->reasoning.failed || heard->content.failed)
            return tk_fail_memory(err, "reading a reply");
        if (!responder->json && heard->written.size > printed)
            TK_TRY(tk_output_write(heard->written.data + printed, heard->written.size - printed, err));
    }
    return TK_OK;
}

/* As a client of the server would send it back. */
static tk_status add_reply(json_t *messages, const transcript *heard, tk_error *err)
{
    TK_TRY(tk_messages_add(messages, "assistant", tk_buffer_text(&heard->content), heard->content.size, err));
    if (heard->reasoning.size == 0) return TK_OK;
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    const int failed =
        json_object_set_new(message, "reasoning_content", json_stringn(heard->reasoning.data, heard->reasoning.size));
    return failed ? tk_fail_memory(err, "adding a message") : TK_OK;
}

static void note_guessing(const tk_reply *reply)
{
    const double decode_ms = reply->total_ms - reply->first_token_ms;
    if (reply->n_tokens < 2 || decode_ms <= 0) return;
    tk_output_note("%d of %d guesses were right; the reply came at about %.2f times its speed without them",
                   reply->right_guesses, reply->guessed_tokens, 1 + reply->guessing_saved_ms / decode_ms);
}

static tk_status end_reply(const tk_responder *responder, const tk_reply *reply, const transcript *heard,
                           json_t *messages, tk_error *err)
{
    TK_TRY(responder->json ? tk_output_json(reply_to_json(responder, reply, heard), err) : tk_output_text("\n", err));
    if (responder->runner.has_draft && !responder->json) note_guessing(reply);
    if (reply->finish == TK_FINISH_CONTEXT_FULL)
        tk_output_note("note: the reply was cut short: the context of %d tokens is full",
                       reply->prompt_tokens + reply->n_tokens);
    return messages && reply->n_tokens > 0 ? add_reply(messages, heard, err) : TK_OK;
}

tk_status tk_responder_print(const tk_responder *responder, tk_reply_stream *stream, json_t *messages, tk_error *err)
{
    transcript heard = {0};
    tk_output_wait(responder->json ? "answering" : "reading the prompt");
    tk_status status = read_reply(responder, stream, &heard, err);
    tk_output_wait(NULL);
    if (status == TK_OK)
        status = end_reply(responder, tk_reply_stream_result(stream), &heard, messages, err);
    else if (!responder->json && heard.written.size > 0)
        tk_output_text("\n", &(tk_error){0}); /* the failure's line should not continue the reply's last */
    tk_buffer_free(&heard.written);
    tk_buffer_free(&heard.reasoning);
    tk_buffer_free(&heard.content);
    return status;
}
