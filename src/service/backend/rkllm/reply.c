#include "service/backend/rkllm/reply.h"

#include <string.h>

#include "base/clock.h"
#include "base/util.h"

tk_status tk_rkllm_reply_init(tk_rkllm_reply *reply, const tk_tokenizer *tokenizer, const tk_job_request *request,
                              int context, tk_error *err)
{
    const tk_generation_options *options = &request->generation;
    const size_t n_prompt = request->prompt->count;
    *reply = (tk_rkllm_reply){
        .reply = {.text = "", .prompt_tokens = (int)n_prompt},
        .tokenizer = tokenizer,
        .ignore_eos = options->ignore_eos,
        .start_ns = tk_now_ns(),
    };
    TK_TRY(tk_generation_check_length(n_prompt, context - 1, "RKLLM's, less one for the reply", err));
    const int room = context - (int)n_prompt;
    const bool fits = options->max_tokens > 0 && options->max_tokens <= room;
    reply->max_tokens = fits ? options->max_tokens : room;
    reply->finish_at_max = fits ? TK_FINISH_MAX_TOKENS : TK_FINISH_CONTEXT_FULL;
    reply->reply.tokens = reply->tokens = tk_calloc((size_t)reply->max_tokens, sizeof *reply->tokens);
    reply->text_ends = tk_calloc((size_t)reply->max_tokens, sizeof *reply->text_ends);
    if (!reply->tokens || !reply->text_ends) return tk_fail_memory(err, "starting a reply");
    return tk_detokenizer_init(&reply->detokenizer, tokenizer, options, err);
}

void tk_rkllm_reply_free(tk_rkllm_reply *reply)
{
    tk_detokenizer_free(&reply->detokenizer);
    tk_buffer_free(&reply->event_text);
    tk_free(reply->tokens);
    tk_free(reply->text_ends);
}

static bool is_ascii(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] <= 0 || (unsigned char)text[i] > 127) return false;
    return true;
}

/* Runtimes differ on the space before a first word, and may leave special tokens unspelt. */
static bool spells_alike(const char *text, const char *piece, size_t size)
{
    if (!*text) return true;
    text += strspn(text, " ");
    for (; size > 0 && *piece == ' '; size--) piece++;
    return strlen(text) == size && !memcmp(text, piece, size);
}

/* The runtime's own text is used where a character spans tokens, since which ids it gives then is not documented. */
static tk_status take_text(tk_rkllm_reply *self, const tk_rkllm_token *token, tk_error *err)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(self->tokenizer, token->id, &size);
    const bool comparable = !self->in_character && size > 0 && is_ascii(piece, size);
    if (comparable && !spells_alike(token->text, piece, size))
        return tk_fail(err, TK_UNSUPPORTED,
                       "RKLLM spells token %d otherwise than the model does (\"%.*s\"): convert its file from the same "
                       "model, or report this if it was",
                       token->id, (int)TK_MIN(size, 40), piece);
    const bool is_control = tk_tokenizer_is_control(self->tokenizer, token->id);
    if (!is_control && tk_tokenizer_ends_turn(self->tokenizer, token->id)) return TK_OK;
    if (comparable || is_control)
        tk_detokenizer_add_token(&self->detokenizer, token->id);
    else
        tk_detokenizer_add_bytes(&self->detokenizer, token->text, strlen(token->text));
    return TK_OK;
}

static tk_status publish(tk_rkllm_reply *self, tk_finish finish, tk_error *err)
{
    tk_reply *reply = &self->reply;
    TK_TRY(tk_detokenizer_update(&self->detokenizer, finish != TK_FINISH_NONE, err));
    if (self->detokenizer.has_stopped) finish = TK_FINISH_STOP_STRING;
    reply->text = tk_buffer_text(&self->detokenizer.text);
    reply->text_bytes = self->detokenizer.clear_bytes;
    reply->finish = finish;
    reply->total_ms = (double)(tk_now_ns() - self->start_ns) / 1e6;
    if (reply->first_token_ms == 0) reply->first_token_ms = reply->total_ms;
    return TK_OK;
}

tk_status tk_rkllm_reply_feed(tk_rkllm_reply *reply, const tk_rkllm_token *token, tk_error *err)
{
    if (!token->waiting) TK_TRY(take_text(reply, token, err));
    reply->in_character = token->waiting;
    const int index = reply->reply.n_tokens;
    const bool ends_turn = !token->waiting && !reply->ignore_eos && tk_tokenizer_ends_turn(reply->tokenizer, token->id);
    const tk_finish at_limit = index + 1 == reply->max_tokens ? reply->finish_at_max : TK_FINISH_NONE;
    if (at_limit && token->waiting) /* a character that is cut off shows as U+FFFD */
        tk_detokenizer_add_bytes(&reply->detokenizer, "\xc2", 1);
    TK_TRY(publish(reply, ends_turn ? TK_FINISH_END_OF_TURN : at_limit, err));
    reply->tokens[index] = token->id;
    reply->text_ends[index] = reply->reply.text_bytes;
    reply->reply.n_tokens++;
    return TK_OK;
}

tk_status tk_rkllm_reply_close(tk_rkllm_reply *reply, tk_error *err)
{
    if (reply->reply.finish != TK_FINISH_NONE) return TK_OK;
    return publish(reply, TK_FINISH_END_OF_TURN, err);
}

void tk_rkllm_reply_read(tk_rkllm_reply *reply, bool ended, tk_job_event *event)
{
    const bool has_token = reply->tokens_read < reply->reply.n_tokens;
    *event = (tk_job_event){.kind = TK_JOB_TIMEOUT, .text = ""};
    if (!has_token && !ended) return;

    /* A copy, since the text moves as it grows. */
    const size_t end = has_token ? reply->text_ends[reply->tokens_read] : reply->reply.text_bytes;
    tk_buffer_truncate(&reply->event_text, 0);
    tk_buffer_append(&reply->event_text, tk_buffer_text(&reply->detokenizer.text) + reply->text_read,
                     end - reply->text_read);
    reply->text_read = end;
    event->text = tk_buffer_text(&reply->event_text);
    event->text_bytes = reply->event_text.size;
    if (reply->event_text.failed) {
        *event = (tk_job_event){TK_JOB_ERROR, .status = TK_NO_MEMORY, .message = "out of memory while reading a reply"};
    } else if (has_token) {
        event->kind = TK_JOB_TOKEN;
        event->chosen.token = reply->tokens[reply->tokens_read++];
    } else {
        event->kind = TK_JOB_END;
        event->reply = &reply->reply;
    }
}
