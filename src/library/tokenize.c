/* troika.h: text and conversations to tokens. */
#include <string.h>

#include "library/internal.h"
#include "text/utf8.h"

void troika_tokens_free(troika_tokens *tokens)
{
    if (!tokens) return;
    tk_free(tokens->ids);
    *tokens = (troika_tokens){0};
}

/* The last step of both functions: `status` is that of making the prompt, which is released. */
static troika_status encode(const troika_model *model, tk_status status, tk_prompt *prompt, bool add_bos,
                            troika_tokens *out, tk_error *err, troika_error *error)
{
    tk_tokens tokens = {0};
    if (status == TK_OK) status = tk_tokenizer_encode(model->tokenizer, prompt, add_bos, &tokens, err);
    tk_prompt_free(prompt);
    *out = (troika_tokens){tokens.ids, tokens.count};
    if (status != TK_OK) troika_tokens_free(out);
    return tk_library_outcome(status, err, error);
}

static tk_status take_text(const char *text, size_t size_bytes, uint32_t flags, tk_prompt *prompt, tk_error *err)
{
    TK_TRY(tk_library_check_flags(flags, TROIKA_TOKENIZE_BOS | TROIKA_TOKENIZE_CONTROL, err));
    if (size_bytes == 0) return TK_OK;
    if (size_bytes > TK_TOKENIZER_MAX_TEXT_BYTES)
        return tk_fail(err, TK_LIMIT, "a text of %zu bytes: the most is %zu", size_bytes, TK_TOKENIZER_MAX_TEXT_BYTES);
    tk_buffer_append(&prompt->text, text, size_bytes);
    if (prompt->text.failed || !tk_reserve(&prompt->quoted, &prompt->quoted_capacity, 1, sizeof *prompt->quoted))
        return tk_fail_memory(err, "tokenizing");
    if (!(flags & TROIKA_TOKENIZE_CONTROL)) prompt->quoted[prompt->n_quoted++] = (tk_byte_range){0, size_bytes};
    return TK_OK;
}

troika_status troika_tokenize(const troika_model *model, const char *text, size_t size_bytes, uint32_t flags,
                              troika_tokens *tokens, troika_error *error)
{
    tk_error err;
    tk_prompt prompt = {0};
    const tk_status status = take_text(text, size_bytes, flags, &prompt, &err);
    return encode(model, status, &prompt, flags & TROIKA_TOKENIZE_BOS, tokens, &err, error);
}

const char *troika_token_bytes(const troika_model *model, int32_t id, size_t *size_bytes)
{
    return tk_tokenizer_piece(model->tokenizer, id, size_bytes);
}

static bool is_text(const char *text)
{
    if (!text) return false;
    for (size_t left = strlen(text), size; left; text += size, left -= size)
        if (!(size = tk_utf8_char_size(text, left))) return false;
    return true;
}

static tk_status add_message(json_t *list, const troika_message *message, tk_error *err)
{
    if (!is_text(message->role) || !is_text(message->content))
        return tk_fail(err, TK_INVALID, "message %zu needs a role and content in UTF-8", json_array_size(list) + 1);
    json_t *object = json_pack("{s:s, s:s}", "role", message->role, "content", message->content);
    return json_array_append_new(list, object) == 0 ? TK_OK : tk_fail_memory(err, "adding a message");
}

tk_status tk_library_read_chat(const troika_model *model, const troika_message *messages, size_t n_messages,
                               json_t **out, tk_error *err)
{
    *out = json_array();
    if (model->template_status != TK_OK)
        return tk_fail(err, model->template_status, "%s", model->template_error.message);
    if (n_messages == 0) return tk_fail(err, TK_INVALID, "the conversation has no messages");
    for (size_t i = 0; i < n_messages; i++) TK_TRY(add_message(*out, &messages[i], err));
    return TK_OK;
}

troika_status troika_tokenize_chat(const troika_model *model, const troika_message *messages, size_t n_messages,
                                   troika_tokens *tokens, troika_error *error)
{
    tk_error err;
    tk_turn turn = {0};
    json_t *list;
    tk_status status = tk_library_read_chat(model, messages, n_messages, &list, &err);
    const tk_turn_request chat = {.messages = list, .reasoning_budget = TK_REASONING_UNLIMITED};
    if (status == TK_OK) status = tk_turn_prepare(model->dialect, &chat, &turn, &err);
    const troika_status outcome = encode(model, status, &turn.prompt, true, tokens, &err, error);
    tk_turn_free(&turn);
    json_decref(list);
    return outcome;
}
