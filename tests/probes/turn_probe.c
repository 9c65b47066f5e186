/* Usage: turn_probe MODEL < REQUESTS. Each line is an OpenAI chat request with further fields: "template" (kept for
 * later lines), "budget", "texts" (replies to read token by token under the mask), and "walks" (how many random replies
 * of up to "max_tokens" to draw under it). Prints a line of JSON for each. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "chat/turn.h"
#include "file/json.h"
#include "text/utf8.h"

typedef struct {
    tk_model_file *model_file;
    tk_tokenizer *tokenizer;
    tk_chat_template *chat_template;
    tk_dialect *dialect;
    int32_t n_vocab;
    float *logits;
    tk_random random;
    tk_error err;
} probe;

static void note_event(void *context, const tk_parsed *event)
{
    static const char *const KINDS[] = {"reasoning", "content", "call"};
    json_array_append_new(context, json_pack("[s s% s? s?]", KINDS[event->kind], event->text, event->size_bytes,
                                             event->call_name, event->call_id));
}

static int32_t token_of_byte(const probe *self, char byte)
{
    for (int32_t token = 0; token < self->n_vocab; token++) {
        size_t size;
        const char *piece = tk_tokenizer_piece(self->tokenizer, token, &size);
        if (size == 1 && *piece == byte) return token;
    }
    return -1;
}

/* Uniform draws would never close a string, so some are among the single bytes, and some among the closers. A
 * string in tags ends only with a whole line, so once that is begun it is mostly kept to. */
static int32_t draw(probe *self, const tk_buffer *text)
{
    static const char CLOSING[] = "\n</parameter>";
    const char *line = memrchr(tk_buffer_text(text), '\n', text->size);
    const size_t n_begun = line ? (size_t)(text->data + text->size - line) : 0;
    if (strstr(tk_buffer_text(text), "<parameter=") && tk_random_int(&self->random, 0, n_begun > 1 ? 50 : 2) > 0) {
        const bool goes_on = line && n_begun < strlen(CLOSING) && strncmp(line, CLOSING, n_begun) == 0;
        const int32_t next = token_of_byte(self, CLOSING[goes_on ? n_begun : 0]);
        if (next >= 0 && !isinf(self->logits[next]) && (goes_on || tk_random_int(&self->random, 0, 2) == 0))
            return next;
    }
    for (int kind = tk_random_int(&self->random, 0, 2); kind >= 0; kind--) {
        int32_t chosen = -1, n_seen = 0;
        for (int32_t token = 0; token < self->n_vocab; token++) {
            if (isinf(self->logits[token])) continue;
            size_t size;
            const char *piece = tk_tokenizer_piece(self->tokenizer, token, &size);
            const bool closes = tk_tokenizer_ends_turn(self->tokenizer, token) || (size && strchr("\"]},", piece[0]));
            if ((kind == 2 && !closes) || (kind == 1 && size != 1)) continue;
            if (tk_random_int(&self->random, 0, n_seen++) == 0) chosen = token;
        }
        if (chosen >= 0) return chosen;
    }
    return -1;
}

/* Follows `script` and then the end of the turn, or draws if there is none. */
static tk_status generate(probe *self, tk_turn *turn, const tk_tokens *script, size_t max_tokens, json_t *replies)
{
    json_t *events = json_array();
    tk_utf8_stream stream = {0};
    tk_buffer text = {0};
    const char *end = "length";
    tk_status status = TK_OK;
    for (size_t i = 0; i < max_tokens && status == TK_OK; i++) {
        memset(self->logits, 0, (size_t)self->n_vocab * sizeof *self->logits);
        if (turn->constraint) status = tk_constraint_mask(turn->constraint, self->logits, self->n_vocab, &self->err);
        if (status != TK_OK) break;
        const int32_t token = !script             ? draw(self, &text)
                              : i < script->count ? script->ids[i]
                                                  : tk_tokenizer_eos(self->tokenizer);
        if (isinf(self->logits[token])) {
            end = "masked";
            break;
        }
        if (turn->constraint) status = tk_constraint_accept(turn->constraint, token, &self->err);
        if (tk_tokenizer_ends_turn(self->tokenizer, token)) {
            end = "stop";
            break;
        }
        size_t size;
        const char *piece = tk_tokenizer_piece(self->tokenizer, token, &size);
        const size_t before = text.size;
        if (!tk_tokenizer_is_control(self->tokenizer, token) || tk_dialect_shows_token(self->dialect, token))
            tk_utf8_feed(&stream, piece, size, &text);
        if (status == TK_OK)
            status = tk_parser_feed(turn->parser, tk_buffer_text(&text) + before, text.size - before, note_event,
                                    events, &self->err);
    }
    if (status == TK_OK) status = tk_parser_finish(turn->parser, note_event, events, &self->err);
    json_array_append_new(
        replies, json_pack("{ss ss% so}", "end", end, "text", tk_buffer_text(&text), text.size, "events", events));
    tk_buffer_free(&text);
    return status;
}

static tk_status prepare(probe *self, const json_t *line, tk_turn *turn)
{
    const json_t *budget = json_object_get(line, "budget");
    const tk_turn_request request = {
        .messages = json_object_get(line, "messages"),
        .tools = json_object_get(line, "tools"),
        .tool_choice = json_object_get(line, "tool_choice"),
        .response_format = json_object_get(line, "response_format"),
        .variables = json_object_get(line, "chat_template_kwargs"),
        .reasoning_effort = json_string_value(json_object_get(line, "reasoning_effort")),
        .single_call = json_is_false(json_object_get(line, "parallel_tool_calls")),
        .continues = json_is_true(json_object_get(line, "continue_final_message")),
        .reasoning_budget = budget ? (int)json_integer_value(budget) : TK_REASONING_UNLIMITED,
    };
    return tk_turn_prepare(self->dialect, &request, turn, &self->err);
}

static tk_status add_reply(probe *self, const json_t *line, const json_t *text, json_t *replies)
{
    tk_turn turn;
    tk_prompt wanted = {0};
    tk_tokens script = {0};
    tk_buffer_append(&wanted.text, json_string_value(text), json_string_length(text));
    const size_t max_tokens = text ? SIZE_MAX : (size_t)json_integer_value(json_object_get(line, "max_tokens"));
    tk_status status = prepare(self, line, &turn);
    if (status == TK_OK) status = tk_tokenizer_encode(self->tokenizer, &wanted, false, &script, &self->err);
    if (status == TK_OK) status = generate(self, &turn, text ? &script : NULL, max_tokens, replies);
    tk_free(script.ids);
    tk_prompt_free(&wanted);
    tk_turn_free(&turn);
    return status;
}

static tk_status answer(probe *self, const json_t *line, json_t *result)
{
    const char *source = json_string_value(json_object_get(line, "template"));
    if (source) {
        tk_dialect_destroy(self->dialect);
        tk_chat_template_destroy(self->chat_template);
        self->dialect = NULL;
        TK_TRY(tk_chat_template_create(self->model_file, self->tokenizer, source, &self->chat_template, &self->err));
        TK_TRY(tk_dialect_create(self->chat_template, self->tokenizer, &self->dialect, &self->err));
    }
    if (!self->dialect) return tk_fail(&self->err, TK_INVALID, "no template yet");
    json_object_set_new(result, "format", json_string(tk_dialect_call_format(self->dialect)));
    tk_turn turn;
    TK_TRY(prepare(self, line, &turn));
    json_object_set_new(result, "prompt", json_stringn(tk_buffer_text(&turn.prompt.text), turn.prompt.text.size));
    tk_turn_free(&turn);

    json_t *replies = json_array();
    json_object_set_new(result, "replies", replies);
    const json_t *texts = json_object_get(line, "texts");
    const size_t count = json_array_size(texts) + (size_t)json_integer_value(json_object_get(line, "walks"));
    for (size_t i = 0; i < count; i++) TK_TRY(add_reply(self, line, json_array_get(texts, i), replies));
    return TK_OK;
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    probe self = {0};
    tk_status status = tk_model_file_open(argv[1], &self.model_file, &self.err);
    if (status == TK_OK) status = tk_tokenizer_create(self.model_file, &self.tokenizer, &self.err);
    if (status == TK_OK) self.n_vocab = tk_tokenizer_size(self.tokenizer);
    self.logits = tk_calloc((size_t)self.n_vocab, sizeof *self.logits);
    char *text = NULL;
    size_t capacity = 0;
    for (ssize_t size; status == TK_OK && (size = getline(&text, &capacity, stdin)) > 0;) {
        json_t *line = NULL, *result = json_object();
        status = tk_json_parse(text, (size_t)size, &line, &self.err);
        if (status == TK_OK && answer(&self, line, result) != TK_OK)
            json_object_set_new(result, "error", json_string(self.err.message));
        json_dumpf(result, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(line);
        json_decref(result);
    }
    if (status != TK_OK) fprintf(stderr, "%s\n", self.err.message);
    free(text);
    tk_free(self.logits);
    tk_dialect_destroy(self.dialect);
    tk_chat_template_destroy(self.chat_template);
    tk_tokenizer_destroy(self.tokenizer);
    tk_model_file_destroy(self.model_file);
    return status != TK_OK;
}
