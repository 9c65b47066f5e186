#include "service/route/estimate.h"

#include <math.h>

#include "base/util.h"

enum { PIECES = 20, PIECE_BYTES = TK_ESTIMATE_BYTES / PIECES, LONGEST_WORD_BYTES = 16 };

/* A cut inside a word would add a token, so it moves to the next space if one is near, or else to a character. */
static size_t cut_near(const tk_buffer *text, size_t at)
{
    for (size_t i = at; i < TK_MIN(at + LONGEST_WORD_BYTES, text->size); i++)
        if (text->data[i] == ' ') return i;
    while (at < text->size && (text->data[at] & 0xc0) == 0x80) at++;
    return at;
}

tk_status tk_estimate_tokens(const tk_tokenizer *tokenizer, const tk_buffer *text, int *n_tokens, tk_error *err)
{
    tk_prompt sample = {0};
    for (size_t i = 0; i < PIECES; i++) {
        const size_t start = (text->size - PIECE_BYTES) * (2 * i + 1) / (2 * PIECES);
        const size_t begin = cut_near(text, start), end = cut_near(text, start + PIECE_BYTES);
        tk_buffer_append(&sample.text, text->data + begin, end - begin);
    }
    tk_tokens tokens = {0};
    const tk_status status = sample.text.failed ? tk_fail_memory(err, "counting tokens")
                                                : tk_tokenizer_encode(tokenizer, &sample, false, &tokens, err);
    if (status == TK_OK) *n_tokens = (int)lround((double)tokens.count * (double)text->size / (double)sample.text.size);
    tk_free(tokens.ids);
    tk_prompt_free(&sample);
    return status;
}
