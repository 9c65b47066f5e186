#include "server/ollama/context.h"

#include "base/util.h"
#include "file/json_value.h"
#include "server/values.h"

/* No text is ever encoded as this token. */
static int32_t end_token(const tk_tokenizer *tokenizer)
{
    const int32_t eos = tk_tokenizer_eos(tokenizer);
    return eos >= 0 && tk_tokenizer_is_control(tokenizer, eos) ? eos : tk_tokenizer_size(tokenizer);
}

/* Whether the ids hold a system text and whole pairs of a question and an answer. Refuses any that is no token. */
static bool is_ours(const tk_served_model *served, const tk_fields *body, const json_t *ids)
{
    const int n_ids = TK_MAX(tk_engine_model(served->engine)->n_vocab, tk_tokenizer_size(served->tokenizer) + 1);
    const int32_t end = end_token(served->tokenizer);
    size_t n_texts = 0;
    json_int_t id = -1;
    for (size_t i = 0; i < json_array_size(ids) && !tk_faulted(body->fault); i++) {
        id = json_is_integer(json_array_get(ids, i)) ? json_integer_value(json_array_get(ids, i)) : -1;
        if (id < 0 || id >= n_ids) tk_field_refuse(body, "context", "must hold only this model's token ids");
        n_texts += id == end;
    }
    return id == end && n_texts >= 3 && n_texts % 2 == 1;
}

/* Decodes from `*at` to the token `end` or the last id, and moves past that. Control tokens are left out. */
static json_t *read_text(const tk_tokenizer *tokenizer, const json_t *ids, size_t *at, int32_t end)
{
    tk_buffer text = {0};
    while (*at < json_array_size(ids)) {
        const int32_t id = (int32_t)json_integer_value(json_array_get(ids, (*at)++));
        if (id == end) break;
        size_t size;
        const char *piece = tk_tokenizer_piece(tokenizer, id, &size);
        if (size > 0 && !tk_tokenizer_is_control(tokenizer, id)) tk_buffer_append(&text, piece, size);
    }
    const size_t added = tk_tokenizer_adds_space(tokenizer) && *tk_buffer_text(&text) == ' ';
    json_t *value = text.failed ? NULL : tk_repaired_value(tk_buffer_text(&text) + added, text.size - added);
    tk_buffer_free(&text);
    return value;
}

static json_t *with_message(json_t *messages, const char *role, json_t *text)
{
    return tk_with_item(messages, json_pack("{s:s, s:o}", "role", role, "content", text));
}

json_t *tk_ollama_read_context(const tk_served_model *served, const tk_fields *body)
{
    const tk_tokenizer *tokenizer = served->tokenizer;
    const json_t *ids = tk_field_array(body, "context");
    json_t *given_system = tk_field_text(body, "system"), *messages = json_array();
    const bool ours = is_ours(served, body, ids);
    size_t at = 0;

    json_t *system = ours ? read_text(tokenizer, ids, &at, end_token(tokenizer)) : json_string("");
    json_t *chosen = json_string_length(given_system) > 0 ? given_system : system;
    if (!chosen || json_string_length(chosen) > 0) messages = with_message(messages, "system", json_incref(chosen));
    json_decref(system);

    for (size_t i = 0; at < json_array_size(ids) && !tk_faulted(body->fault); i++)
        messages = with_message(messages, i % 2 ? "assistant" : "user",
                                read_text(tokenizer, ids, &at, ours ? end_token(tokenizer) : -1));
    messages = with_message(messages, "user", json_incref(tk_field_text(body, "prompt")));
    if (!messages) tk_fault_memory(body->fault);
    return messages;
}

/* Appends the text's tokens and the end token. False if memory runs out. */
static bool write_text(const tk_tokenizer *tokenizer, const char *text, size_t size_bytes, tk_tokens *out)
{
    tk_byte_range all = {0, size_bytes};
    const tk_prompt plain = {.text = {.data = (char *)text, .size = size_bytes}, .quoted = &all, .n_quoted = 1};
    if (size_bytes > 0 && tk_tokenizer_encode(tokenizer, &plain, false, out, &(tk_error){0}) != TK_OK) return false;
    if (!tk_reserve(&out->ids, &out->capacity, out->count + 1, sizeof *out->ids)) return false;
    out->ids[out->count++] = end_token(tokenizer);
    return true;
}

json_t *tk_ollama_write_context(const tk_served_model *served, const json_t *messages, const tk_blocks *answer)
{
    tk_tokens tokens = {0};
    const bool has_system = tk_value_says(json_object_get(json_array_get(messages, 0), "role"), "system");
    bool written = has_system || write_text(served->tokenizer, "", 0, &tokens);
    for (size_t i = 0; i < json_array_size(messages) && written; i++) {
        const json_t *text = json_object_get(json_array_get(messages, i), "content");
        written = write_text(served->tokenizer, json_string_value(text), json_string_length(text), &tokens);
    }

    tk_buffer text = {0};
    for (size_t i = 0; i < answer->count; i++) {
        const tk_reply_block *block = &answer->items[i];
        if (block->kind == TK_PARSED_CONTENT) tk_buffer_append(&text, block->text.data, block->text.size);
    }
    written =
        written && !answer->failed && !text.failed && write_text(served->tokenizer, text.data, text.size, &tokens);
    json_t *context = written ? tk_ids_value(&tokens) : NULL;
    tk_buffer_free(&text);
    tk_free(tokens.ids);
    return context;
}
