#include "server/openai/text.h"

#include <string.h>

#include "base/util.h"
#include "server/values.h"

static bool echoes_now(const tk_completion *completion)
{
    return completion->request.echo && !completion->started;
}

/* As the client wrote it, or else as its tokens spell it. */
static void append_prompt(const tk_completion *completion, tk_buffer *out)
{
    const tk_api_request *request = &completion->request;
    if (request->prompt_text)
        tk_buffer_append(out, json_string_value(request->prompt_text), json_string_length(request->prompt_text));
    for (size_t i = 0; i < request->prompt.count && !request->prompt_text; i++) {
        size_t size;
        const char *piece = tk_tokenizer_piece(completion->served->tokenizer, request->prompt.ids[i], &size);
        tk_buffer_append(out, piece, size);
    }
}

json_t *tk_openai_text(const tk_completion *completion)
{
    if (!echoes_now(completion)) return tk_text_value(&completion->content);
    tk_buffer text = {0};
    append_prompt(completion, &text);
    tk_buffer_append(&text, tk_buffer_text(&completion->content), completion->content.size);
    json_t *value = text.failed ? NULL : tk_repaired_value(tk_buffer_text(&text), text.size);
    tk_buffer_free(&text);
    return value;
}

/* Tokens that are not whole characters would share the key U+FFFD, so those are spelt "bytes:\xe4", as OpenAI does. */
static void spell_token(const tk_tokenizer *tokenizer, int32_t token, tk_buffer *out)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(tokenizer, token, &size);
    tk_buffer_truncate(out, 0);
    if (tk_is_utf8(piece, size)) {
        tk_buffer_append(out, piece, size);
        return;
    }
    tk_buffer_append_text(out, "bytes:");
    for (size_t i = 0; i < size; i++) tk_buffer_printf(out, "\\x%02x", (unsigned char)piece[i]);
}

static json_t *top_by_spelling(const tk_completion *completion, const tk_token_step *step, tk_buffer *spelling)
{
    json_t *top = json_object();
    for (int i = 0; i < step->n_top; i++) {
        const tk_token_logprob *entry = &completion->tops[step->first_top + i];
        spell_token(completion->served->tokenizer, entry->token, spelling);
        if (json_object_setn_new(top, tk_buffer_text(spelling), spelling->size, json_real(entry->logprob)) != 0) {
            json_decref(top);
            return NULL;
        }
    }
    return top;
}

typedef struct {
    json_t *tokens, *logprobs, *tops, *offsets;
    tk_buffer spelling;
} lists;

/* `step` is NULL for the prompt's first token, which nothing predicts. */
static void add_entry(lists *self, const tk_completion *completion, int32_t token, const tk_token_step *step,
                      size_t offset)
{
    self->tops = tk_with_item(self->tops, step ? top_by_spelling(completion, step, &self->spelling) : json_null());
    spell_token(completion->served->tokenizer, token, &self->spelling);
    self->tokens = tk_with_item(self->tokens, tk_text_value(&self->spelling));
    self->logprobs = tk_with_item(self->logprobs, step ? json_real(step->chosen.logprob) : json_null());
    self->offsets = tk_with_item(self->offsets, json_integer((json_int_t)offset));
}

/* How much of the text a token covers. The tokenizer may have added a BOS or a space, which the text lacks. */
static size_t bytes_covered(const tk_tokenizer *tokenizer, int32_t token, const char *text, size_t text_bytes)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(tokenizer, token, &size);
    if (size == 0 || (size <= text_bytes && !memcmp(piece, text, size))) return size;
    return tk_tokenizer_is_control(tokenizer, token) ? 0 : TK_MIN(size - (*piece == ' '), text_bytes);
}

static size_t count_characters(const char *text, size_t size_bytes)
{
    size_t count = 0;
    for (size_t i = 0; i < size_bytes; i++) count += (text[i] & 0xc0) != 0x80;
    return count;
}

/* Returns the prompt's length in characters. */
static size_t add_prompt(lists *self, const tk_completion *completion)
{
    const tk_tokens *prompt = completion->prompt;
    tk_buffer text = {0};
    append_prompt(completion, &text);
    const char *rest = tk_buffer_text(&text), *end = rest + text.size;
    size_t offset = 0;
    for (size_t i = 0; i < prompt->count && i <= completion->n_prompt_steps; i++) {
        const bool is_inside_character = offset > 0 && rest < end && count_characters(rest, 1) == 0;
        add_entry(self, completion, prompt->ids[i], i > 0 ? &completion->steps[i - 1] : NULL,
                  offset - is_inside_character);
        const size_t size = bytes_covered(completion->served->tokenizer, prompt->ids[i], rest, (size_t)(end - rest));
        offset += count_characters(rest, size);
        rest += size;
    }
    offset += count_characters(rest, (size_t)(end - rest));
    if (text.failed) self->offsets = tk_with_item(self->offsets, NULL);
    tk_buffer_free(&text);
    return offset;
}

json_t *tk_openai_text_logprobs(tk_completion *completion)
{
    if (!completion->request.generation.logprobs) return json_null();
    lists self = {json_array(), json_array(), json_array(), json_array(), {0}};
    if (echoes_now(completion)) completion->request.echoed_characters = add_prompt(&self, completion);
    for (size_t i = echoes_now(completion) ? completion->n_prompt_steps : 0; i < completion->n_steps; i++) {
        const tk_token_step *step = &completion->steps[i];
        add_entry(&self, completion, step->chosen.token, step, completion->request.echoed_characters + step->offset);
    }
    tk_buffer_free(&self.spelling);
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", self.tokens, "token_logprobs", self.logprobs, "top_logprobs",
                     self.tops, "text_offset", self.offsets);
}
