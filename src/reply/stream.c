#include "reply/stream.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "image/data_url.h"
#include "reply/images.h"
#include "reply/masker.h"

enum { PROMPT_END_TOKENS = 64 }; /* enough for a tag that is spelt a byte at a time */

struct tk_reply_stream {
    const tk_dialect *dialect;
    const tk_tokenizer *tokenizer;
    tk_reply_request request;
    tk_turn turn;
    tk_tokens prompt; /* the turn's, tokenized */
    tk_chat_images images;
    tk_masker *masker;
    tk_job *job;
    tk_reply result; /* its finish is set at the end */

    const tk_reply_listener *listener; /* while the parser runs */
    char call_id[TK_CALL_ID_BYTES];    /* of the latest call */
    int n_calls;                       /* that have begun */
    size_t call_bytes;                 /* of its arguments, those given so far */

    /* Where the model's own tags cannot be shown, a token's text is put together from the parts that it completed. */
    bool retags, is_in_tags;
    tk_buffer retagged;
};

/* ---- From the request to a job */

/* The end of a chat's prompt says whether the reply starts within the reasoning. */
static tk_status follow_chat_tokens(tk_reply_stream *self, tk_error *err)
{
    const tk_tokens *tokens = &self->request.tokens;
    tk_buffer end = {0};
    for (size_t i = tokens->count - TK_MIN(tokens->count, (size_t)PROMPT_END_TOKENS); i < tokens->count; i++) {
        size_t size;
        const char *piece = tk_tokenizer_piece(self->tokenizer, tokens->ids[i], &size);
        tk_buffer_append(&end, piece, size);
    }
    const tk_status status =
        end.failed ? tk_fail_memory(err, "preparing the prompt")
                   : tk_dialect_parser(self->dialect, tk_buffer_text(&end), end.size, &self->turn.parser, err);
    tk_buffer_free(&end);
    return status;
}

static tk_status prepare_chat(tk_reply_stream *self, tk_error *err)
{
    tk_turn_request chat = self->request.chat;
    if (!tk_count_image_parts(chat.messages)) return tk_turn_prepare(self->dialect, &chat, &self->turn, err);
    json_t *marked;
    tk_status status = tk_chat_images_take(&self->images, self->request.vision, chat.messages, &marked, err);
    chat.messages = marked;
    if (status == TK_OK) status = tk_turn_prepare(self->dialect, &chat, &self->turn, err);
    json_decref(marked);
    return status == TK_OK ? tk_chat_images_spell(&self->images, self->tokenizer, &self->turn.prompt, err) : status;
}

static tk_status prepare(tk_reply_stream *self, tk_error *err)
{
    tk_reply_request *request = &self->request;
    if (request->chat.messages) {
        TK_TRY(prepare_chat(self, err));
        request->generation.starts_text = !self->turn.continues;
        return TK_OK;
    }
    if (request->schema) TK_TRY(tk_dialect_constrain(self->dialect, request->schema, &self->turn.constraint, err));
    if (!request->text) return request->generation.starts_text ? follow_chat_tokens(self, err) : TK_OK;
    tk_buffer_append(&self->turn.prompt.text, request->text, request->text_bytes);
    return self->turn.prompt.text.failed ? tk_fail_memory(err, "preparing the prompt") : TK_OK;
}

tk_status tk_reply_stream_create(const tk_dialect *dialect, const tk_tokenizer *tokenizer,
                                 const tk_reply_request *request, tk_reply_stream **out, tk_error *err)
{
    tk_reply_stream *self = *out = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "starting a reply");
    *self = (tk_reply_stream){.dialect = dialect, .tokenizer = tokenizer, .request = *request};
    const tk_status status = prepare(self, err);
    tk_generation_options *generation = &self->request.generation;
    generation->parser = self->turn.parser;
    if (generation->parser) generation->markers = tk_dialect_markers(dialect, &generation->n_markers);
    self->retags = generation->parser && tk_dialect_hides_think_tags(dialect);
    if (status != TK_OK) {
        tk_reply_stream_destroy(self);
        *out = NULL;
    }
    return status;
}

void tk_reply_stream_destroy(tk_reply_stream *stream)
{
    if (!stream) return;
    tk_job_release(stream->job); /* first, since the job uses the masker, and that the turn's constraint */
    tk_masker_destroy(stream->masker);
    tk_turn_free(&stream->turn);
    tk_chat_images_free(&stream->images);
    tk_buffer_free(&stream->retagged);
    tk_free(stream->prompt.ids);
    tk_free(stream);
}

const tk_buffer *tk_reply_stream_prompt_text(const tk_reply_stream *stream)
{
    return &stream->turn.prompt.text;
}

tk_status tk_reply_stream_prompt(tk_reply_stream *stream, const tk_tokens **out, tk_error *err)
{
    const bool is_text = stream->request.chat.messages || stream->request.text;
    *out = is_text ? &stream->prompt : &stream->request.tokens;
    if (!is_text || stream->prompt.count > 0) return TK_OK;
    const tk_prompt *text = &stream->turn.prompt;
    const tk_status status = stream->images.n_gaps
                                 ? tk_chat_images_encode(&stream->images, stream->tokenizer, text, &stream->prompt, err)
                                 : tk_tokenizer_encode(stream->tokenizer, text, true, &stream->prompt, err);
    if (status != TK_OK) stream->prompt.count = 0; /* or the next call would give a part of it */
    return status;
}

tk_status tk_reply_stream_job(tk_reply_stream *stream, tk_job_request *out, tk_error *err)
{
    *out = (tk_job_request){
        .pictures = stream->images.n_gaps ? &stream->images.pictures : NULL,
        .generation = stream->request.generation,
        .top_logprobs = stream->request.top_logprobs,
        .no_cache = stream->request.no_cache,
        .no_store = stream->request.no_store,
        .cache_salt = stream->request.cache_salt,
    };
    return tk_reply_stream_prompt(stream, &out->prompt, err);
}

tk_status tk_reply_stream_start(tk_reply_stream *stream, tk_scheduler *scheduler, const char *policy, tk_error *err)
{
    tk_job_request job;
    TK_TRY(tk_reply_stream_job(stream, &job, err));
    job.policy = policy;
    if (stream->turn.constraint && !stream->masker)
        TK_TRY(tk_masker_create(stream->turn.constraint, tk_tokenizer_size(stream->tokenizer), &stream->masker, err));
    if (stream->masker) job.steering = tk_masker_steering(stream->masker);
    return tk_scheduler_submit(scheduler, &job, &stream->job, err);
}

/* ---- From the job's tokens to events */

static void tell(const tk_reply_stream *self, const tk_reply_event *event)
{
    self->listener->hear(self->listener->context, event);
}

/* The parser gives all of the arguments so far, and the event has only the new ones. */
static void tell_call(tk_reply_stream *self, const tk_parsed *part)
{
    if (strcmp(part->call_id, self->call_id) != 0) {
        snprintf(self->call_id, sizeof self->call_id, "%s", part->call_id);
        self->n_calls++;
        self->call_bytes = 0;
    }
    const size_t told_bytes = self->call_bytes;
    const bool is_unfinished = part->kind == TK_PARSED_CALL_SO_FAR;
    if (is_unfinished && part->size_bytes == told_bytes) return;
    self->call_bytes = part->size_bytes;
    const tk_reply_call call = {self->n_calls - 1, part->call_id, part->call_name, told_bytes > 0, is_unfinished};
    tell(self, &(tk_reply_event){TK_REPLY_CALL, part->text + told_bytes, part->size_bytes - told_bytes, .call = call});
}

static void retag(tk_reply_stream *self, const tk_parsed *part)
{
    const bool is_reasoning = part->kind == TK_PARSED_REASONING;
    if (is_reasoning != self->is_in_tags)
        tk_buffer_append_text(&self->retagged, is_reasoning ? "<think>\n" : "\n</think>\n\n");
    self->is_in_tags = is_reasoning;
    tk_buffer_append(&self->retagged, part->text, part->size_bytes);
}

static void tell_part(void *context, const tk_parsed *part)
{
    tk_reply_stream *self = context;
    if (part->kind == TK_PARSED_CALL || part->kind == TK_PARSED_CALL_SO_FAR) {
        tell_call(self, part);
        return;
    }
    if (self->retags) retag(self, part);
    const tk_reply_event_kind kind = part->kind == TK_PARSED_REASONING ? TK_REPLY_REASONING : TK_REPLY_TEXT;
    tell(self, &(tk_reply_event){.kind = kind, .text = part->text, .text_bytes = part->size_bytes});
}

static tk_status tell_text(tk_reply_stream *self, const tk_job_event *event, tk_error *err)
{
    if (event->text_bytes == 0) return TK_OK;
    if (self->turn.parser)
        return tk_parser_feed(self->turn.parser, event->text, event->text_bytes, tell_part, self, err);
    tell(self, &(tk_reply_event){.kind = TK_REPLY_TEXT, .text = event->text, .text_bytes = event->text_bytes});
    return TK_OK;
}

/* A control token that is a marker is spelt out only for the parser's sake. */
static size_t size_without_marker(const tk_reply_stream *self, const tk_job_event *event)
{
    if (event->kind != TK_JOB_TOKEN || !tk_tokenizer_is_control(self->tokenizer, event->chosen.token))
        return event->text_bytes;
    size_t size;
    const char *piece = tk_tokenizer_piece(self->tokenizer, event->chosen.token, &size);
    const bool ends_text = size <= event->text_bytes && !memcmp(event->text + event->text_bytes - size, piece, size);
    return event->text_bytes - (ends_text ? size : 0);
}

tk_status tk_reply_stream_feed(tk_reply_stream *stream, const tk_job_event *event, const tk_reply_listener *listener,
                               tk_error *err)
{
    if (event->kind == TK_JOB_ERROR) return tk_fail(err, event->status, "%s", event->message);
    if (stream->result.finish || event->kind == TK_JOB_TIMEOUT || event->kind == TK_JOB_PROGRESS) return TK_OK;
    tk_parser *parser = stream->turn.parser;
    tk_reply_event last = {
        .kind = event->kind == TK_JOB_END     ? TK_REPLY_END
                : event->kind == TK_JOB_TOKEN ? TK_REPLY_TOKEN
                                              : TK_REPLY_PROMPT_TOKEN,
        .text = event->text,
        .text_bytes = size_without_marker(stream, event),
        .token = event->chosen,
        .top = event->top,
        .n_top = event->n_top,
        .is_reasoning = parser && tk_parser_is_reasoning(parser),
        .cached_tokens = event->cached_tokens,
        .reply = event->reply ? &stream->result : NULL,
    };
    stream->listener = listener;
    tk_buffer_truncate(&stream->retagged, 0);
    TK_TRY(tell_text(stream, event, err));
    if (event->kind == TK_JOB_END && parser) {
        if (event->reply->finish != TK_FINISH_END_OF_TURN) tk_parser_cut_short(parser);
        TK_TRY(tk_parser_finish(parser, tell_part, stream, err));
    }
    if (stream->retagged.failed) return tk_fail_memory(err, "reading a reply");
    if (stream->retags) {
        last.text = tk_buffer_text(&stream->retagged);
        last.text_bytes = stream->retagged.size;
    }
    if (event->reply) stream->result = *event->reply;
    tell(stream, &last);
    return TK_OK;
}

tk_status tk_reply_stream_read(tk_reply_stream *stream, int timeout_ms, const tk_reply_listener *listener,
                               tk_error *err)
{
    tk_job_event event;
    tk_job_wait(stream->job, timeout_ms, &event);
    return tk_reply_stream_feed(stream, &event, listener, err);
}

const tk_reply *tk_reply_stream_result(const tk_reply_stream *stream)
{
    return stream->result.finish ? &stream->result : NULL;
}
