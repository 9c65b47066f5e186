/* troika.h: generating a reply. */
#include <string.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/sample/defaults.h"
#include "image/data_url.h"
#include "library/internal.h"

#define REPLY_STRUCT TK_LIBRARY_STRUCT(troika_reply, total_ms)

#define OPTIONS_STRUCT TK_LIBRARY_STRUCT(troika_generate_options, user)

typedef struct {
    troika_model *model;
    troika_generate_options options;
    bool is_refused; /* a callback has returned false, so text that was held back is not pressed on it */
} request;

tk_status tk_library_open_replies(troika_model *model, tk_error *err)
{
    TK_TRY(tk_sampler_read_defaults(model->model_file, &model->sampling, err));
    TK_TRY(tk_dialect_create(model->chat_template, model->tokenizer, &model->dialect, err));
    const tk_scheduler_options solo = {.is_solo = true, .cancel = &model->cancel};
    return tk_scheduler_create(model->engine, model->tokenizer, &solo, &model->scheduler, err);
}

void tk_library_close_replies(troika_model *model)
{
    tk_buffer_free(&model->text);
    tk_reply_stream_destroy(model->stream);
    tk_scheduler_destroy(model->scheduler);
    tk_dialect_destroy(model->dialect);
}

void troika_use_model_sampling(const troika_model *model, troika_generate_options *options)
{
    options->temperature = model->sampling.temperature;
    options->top_k = model->sampling.top_k;
    options->top_p = model->sampling.top_p;
    options->min_p = model->sampling.min_p;
    options->repeat_penalty = model->sampling.repeat_penalty;
}

static tk_status check_range(const char *name, float value, float least, float most, tk_error *err)
{
    if (value >= least && value <= most) return TK_OK;
    return tk_fail(err, TK_INVALID, "%s is %g: want %g to %g", name, (double)value, (double)least, (double)most);
}

static tk_status translate(const troika_model *model, const troika_generate_options *from, tk_generation_options *to,
                           tk_error *err)
{
    TK_TRY(tk_library_check_flags(from->flags, TROIKA_GENERATE_CONTINUE | TROIKA_GENERATE_IGNORE_EOS, err));
    TK_TRY(check_range("temperature", from->temperature, 0, 1e6F, err));
    TK_TRY(check_range("top_p", from->top_p, 0, 1, err));
    TK_TRY(check_range("min_p", from->min_p, 0, 1, err));
    TK_TRY(check_range("repeat_penalty", from->repeat_penalty, 1e-3F, 1e6F, err));
    *to = (tk_generation_options){
        .sampling = model->sampling,
        .stops = from->stops,
        .max_tokens = from->max_tokens,
        .ignore_eos = from->flags & TROIKA_GENERATE_IGNORE_EOS,
        .starts_text = !(from->flags & TROIKA_GENERATE_CONTINUE),
    };
    while (from->stops && from->stops[to->n_stops]) to->n_stops++;
    to->sampling.temperature = from->temperature;
    to->sampling.top_k = from->top_k;
    to->sampling.top_p = from->top_p;
    to->sampling.min_p = from->min_p;
    to->sampling.repeat_penalty = from->repeat_penalty;
    to->sampling.seed = from->seed ? from->seed : tk_random_seed();
    return TK_OK;
}

/* A caller that does not take the reasoning apart gets the reply as the model wrote it. */
static void hear(void *context, const tk_reply_event *event)
{
    request *self = context;
    const troika_generate_options *options = &self->options;
    const bool is_written = event->kind == TK_REPLY_TOKEN || event->kind == TK_REPLY_END;
    const bool is_text = options->on_reasoning ? event->kind == TK_REPLY_TEXT : is_written;
    if (is_text) tk_buffer_append(&self->model->text, event->text, event->text_bytes);
    bool (*callback)(void *, const char *, size_t) = is_text ? options->on_text : NULL;
    if (event->kind == TK_REPLY_REASONING) callback = options->on_reasoning;
    if (!callback || event->text_bytes == 0 || self->is_refused) return;
    self->is_refused = !callback(options->user, event->text, event->text_bytes);
    if (self->is_refused) troika_cancel(self->model);
}

static troika_finish public_finish(tk_finish finish)
{
    switch (finish) {
    case TK_FINISH_END_OF_TURN: return TROIKA_FINISH_END_OF_TURN;
    case TK_FINISH_STOP_STRING: return TROIKA_FINISH_STOP_STRING;
    case TK_FINISH_MAX_TOKENS: return TROIKA_FINISH_MAX_TOKENS;
    case TK_FINISH_CONTEXT_FULL: return TROIKA_FINISH_CONTEXT_FULL;
    case TK_FINISH_NONE:
    case TK_FINISH_CANCELLED: break;
    }
    return TROIKA_FINISH_CANCELLED;
}

/* Fields that a newer caller has and this library lacks read as zero. */
static tk_status give_reply(troika_model *model, troika_reply *theirs, size_t size_bytes, tk_error *err)
{
    const tk_reply *reply = tk_reply_stream_result(model->stream);
    if (model->text.failed) return tk_fail_memory(err, "keeping the reply");
    const troika_reply ours = {
        .size = size_bytes,
        .text = tk_buffer_text(&model->text),
        .text_bytes = model->text.size,
        .tokens = reply->tokens,
        .n_tokens = reply->n_tokens,
        .prompt_tokens = reply->prompt_tokens,
        .cached_tokens = reply->cached_tokens,
        .finish = public_finish(reply->finish),
        .first_token_ms = reply->first_token_ms,
        .total_ms = reply->total_ms,
    };
    memset(theirs, 0, size_bytes);
    memcpy(theirs, &ours, TK_MIN(size_bytes, sizeof ours));
    return TK_OK;
}

/* The prompt and the stop strings may point into the last reply, which is released only once they have been copied. */
static tk_status start(troika_model *model, const tk_reply_request *wanted, tk_error *err)
{
    tk_reply_stream *stream;
    TK_TRY(tk_reply_stream_create(model->dialect, model->tokenizer, wanted, &stream, err));
    const tk_status status = tk_reply_stream_start(stream, model->scheduler, NULL, err);
    tk_reply_stream_destroy(status == TK_OK ? model->stream : stream);
    if (status != TK_OK) return status;
    model->stream = stream;
    tk_buffer_free(&model->text);
    return TK_OK;
}

static tk_status write_reply(troika_model *model, tk_reply_request asked, const troika_generate_options *wanted,
                             troika_reply *reply, tk_error *err)
{
    request self = {.model = model, .options = TROIKA_GENERATE_OPTIONS_INIT};
    size_t reply_bytes = 0;
    troika_use_model_sampling(model, &self.options);
    TK_TRY(tk_library_take_options(OPTIONS_STRUCT, wanted, &self.options, err));
    TK_TRY(translate(model, &self.options, &asked.generation, err));
    if (reply) TK_TRY(tk_library_struct_size(REPLY_STRUCT, reply, &reply_bytes, err));

    TK_TRY(start(model, &asked, err));
    tk_status status = TK_OK;
    while (status == TK_OK && !tk_reply_stream_result(model->stream))
        status = tk_reply_stream_read(model->stream, 0, &(tk_reply_listener){hear, &self}, err);
    if (status == TK_OK) return reply ? give_reply(model, reply, reply_bytes, err) : TK_OK;
    tk_reply_stream_destroy(model->stream); /* or the next call would first have to finish it */
    model->stream = NULL;
    return status;
}

static tk_status generate(troika_model *model, const tk_reply_request *asked, const troika_generate_options *options,
                          troika_reply *reply, tk_error *err)
{
    if (atomic_exchange(&model->is_generating, true)) return tk_fail(err, TK_BUSY, "this model is already generating");
    atomic_store(&model->cancel, false);
    const tk_status status = write_reply(model, *asked, options, reply, err);
    atomic_store(&model->is_generating, false);
    return status;
}

troika_status troika_generate(troika_model *model, const int32_t *prompt, size_t n_tokens,
                              const troika_generate_options *options, troika_reply *reply, troika_error *error)
{
    tk_error err;
    const tk_reply_request asked = {.tokens = {(int32_t *)prompt, n_tokens, n_tokens}};
    return tk_library_outcome(generate(model, &asked, options, reply, &err), &err, error);
}

/* The message's text stays its last part. */
static tk_status add_image(json_t *messages, const troika_image *image, tk_error *err)
{
    json_t *message = json_array_get(messages, image->message), *content = json_object_get(message, "content");
    if (!message)
        return tk_fail(err, TK_INVALID, "its message is %zu, and there are %zu", image->message,
                       json_array_size(messages));
    TK_TRY(tk_image_check_format(image->data, image->data ? image->size_bytes : 0, err));
    if (json_is_string(content) &&
        json_object_set_new(message, "content", json_pack("[{s:s, s:O}]", "type", "text", "text", content)) != 0)
        return tk_fail_memory(err, "adding an image");
    content = json_object_get(message, "content");
    json_t *part = tk_image_part_of_bytes(image->data, image->size_bytes);
    return json_array_insert_new(content, json_array_size(content) - 1, part) == 0
               ? TK_OK
               : tk_fail_memory(err, "adding an image");
}

troika_status troika_chat(troika_model *model, const troika_message *messages, size_t n_messages,
                          const troika_image *images, size_t n_images, const troika_generate_options *options,
                          troika_reply *reply, troika_error *error)
{
    tk_error err;
    json_t *list;
    tk_status status = tk_library_read_chat(model, messages, n_messages, &list, &err);
    for (size_t i = 0; status == TK_OK && i < n_images; i++)
        if ((status = add_image(list, &images[i], &err)) != TK_OK) tk_fail_within(&err, status, "image %zu", i + 1);
    const tk_reply_request asked = {.chat = {.messages = list, .reasoning_budget = TK_REASONING_UNLIMITED},
                                    .vision = model->vision};
    if (status == TK_OK) status = generate(model, &asked, options, reply, &err);
    json_decref(list);
    return tk_library_outcome(status, &err, error);
}

void troika_cancel(troika_model *model)
{
    atomic_store(&model->cancel, true);
}
