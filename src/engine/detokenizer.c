#include "engine/detokenizer.h"

#include "base/util.h"

tk_status tk_detokenizer_init(tk_detokenizer *self, const tk_tokenizer *tokenizer, const tk_generation_options *options,
                              tk_error *err)
{
    *self = (tk_detokenizer){
        .tokenizer = tokenizer,
        .markers = options->markers,
        .n_markers = options->n_markers,
        .drops_space = options->starts_text && tk_tokenizer_adds_space(tokenizer),
    };
    if (options->parser && options->n_stops > 0) TK_TRY(tk_parser_copy(options->parser, &self->parser, err));
    return tk_stop_create(options->stops, options->n_stops, &self->stop, err);
}

void tk_detokenizer_free(tk_detokenizer *self)
{
    tk_parser_destroy(self->parser);
    tk_stop_destroy(self->stop);
    tk_buffer_free(&self->text);
}

void tk_detokenizer_add_bytes(tk_detokenizer *self, const char *bytes, size_t size_bytes)
{
    if (size_bytes == 0) return;
    const size_t skipped = self->drops_space && bytes[0] == ' ';
    self->drops_space = false;
    tk_utf8_feed(&self->utf8, bytes + skipped, size_bytes - skipped, &self->text);
}

void tk_detokenizer_add_token(tk_detokenizer *self, int32_t token)
{
    bool is_shown = !tk_tokenizer_is_control(self->tokenizer, token);
    for (int i = 0; i < self->n_markers; i++) is_shown |= self->markers[i] == token;
    size_t size;
    const char *piece = tk_tokenizer_piece(self->tokenizer, token, &size);
    if (is_shown) tk_detokenizer_add_bytes(self, piece, size);
}

static void count_answer(void *answer_bytes, const tk_parsed *part)
{
    if (part->kind == TK_PARSED_CONTENT) *(size_t *)answer_bytes += part->size_bytes;
}

/* Reasoning may be shown at once. Text that may yet prove to be the answer's start, such as "<th", is held back. */
static tk_status find_answer(tk_detokenizer *self, bool is_last, tk_error *err)
{
    const size_t size = self->text.size;
    const bool was_reasoning = tk_parser_is_reasoning(self->parser);
    size_t answer_bytes = 0;
    TK_TRY(tk_parser_feed(self->parser, tk_buffer_text(&self->text) + self->read_bytes, size - self->read_bytes,
                          count_answer, &answer_bytes, err));
    if (is_last) TK_TRY(tk_parser_finish(self->parser, count_answer, &answer_bytes, err));
    self->read_bytes = size;
    if (answer_bytes == 0) {
        if (is_last || was_reasoning || tk_parser_is_reasoning(self->parser)) self->clear_bytes = size;
        return TK_OK;
    }
    self->read_bytes = self->answer_start = size - TK_MIN(answer_bytes, size - self->clear_bytes);
    tk_parser_destroy(self->parser);
    self->parser = NULL;
    return TK_OK;
}

tk_status tk_detokenizer_update(tk_detokenizer *self, bool is_last, tk_error *err)
{
    tk_buffer *text = &self->text;
    if (is_last) tk_utf8_finish(&self->utf8, text);
    if (text->failed) return tk_fail_memory(err, "writing a reply");
    if (self->parser) TK_TRY(find_answer(self, is_last, err));
    if (self->parser) return TK_OK;

    self->has_stopped =
        tk_stop_feed(self->stop, tk_buffer_text(text) + self->read_bytes, text->size - self->read_bytes);
    self->read_bytes = text->size;
    const bool holds_back = self->has_stopped || !is_last;
    self->clear_bytes = holds_back ? self->answer_start + tk_stop_clear_bytes(self->stop) : text->size;
    return TK_OK;
}
