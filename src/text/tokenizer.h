/* Text to token ids and back: byte-level BPE, SentencePiece, WordPiece and Unigram. A tokenizer is immutable, so
 * threads may share it. */
#ifndef TK_TOKENIZER_H
#define TK_TOKENIZER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "file/model_file.h"
#include "text/prompt.h"

#define TK_TOKENIZER_MAX_TEXT_BYTES ((size_t)32 << 20)

typedef struct tk_tokenizer tk_tokenizer;

/* Start from {0}; release `ids` with tk_free(). */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} tk_tokens;

/* From GGUF metadata or a folder's tokenizer.json. Keeps nothing of the model file. */
tk_status tk_tokenizer_create(const tk_model_file *model_file, tk_tokenizer **out, tk_error *err);
void tk_tokenizer_destroy(tk_tokenizer *tokenizer);

/* Appends the prompt's tokens to `out`. With `add_bos`, a model that asks for a BOS gets exactly one, whether or not
 * the text starts with it. The text may hold any bytes, up to TK_TOKENIZER_MAX_TEXT_BYTES of them (TK_LIMIT beyond).
 * On failure `out` keeps its count. */
tk_status tk_tokenizer_encode(const tk_tokenizer *tokenizer, const tk_prompt *prompt, bool add_bos, tk_tokens *out,
                              tk_error *err);

/* The bytes that a token stands for, which may be part of a character; a control token gives its spelling. Empty
 * for an id outside the vocabulary, as a model's padding rows are. Not NUL-terminated. */
const char *tk_tokenizer_piece(const tk_tokenizer *tokenizer, int32_t id, size_t *size_bytes);

/* The token that the vocabulary spells so, or -1. */
int32_t tk_tokenizer_find(const tk_tokenizer *tokenizer, const char *spelling);

int32_t tk_tokenizer_size(const tk_tokenizer *tokenizer);
int32_t tk_tokenizer_bos(const tk_tokenizer *tokenizer); /* -1 if there is none */
int32_t tk_tokenizer_eos(const tk_tokenizer *tokenizer); /* -1 if there is none */
bool tk_tokenizer_adds_bos(const tk_tokenizer *tokenizer);
bool tk_tokenizer_adds_space(const tk_tokenizer *tokenizer); /* SentencePiece's space before the first word */
bool tk_tokenizer_is_control(const tk_tokenizer *tokenizer, int32_t id);
bool tk_tokenizer_ends_turn(const tk_tokenizer *tokenizer, int32_t id); /* the EOS, or any end-of-turn token */

/* The tokens that the model's files say are never to be sampled, such as the end of an image. */
const tk_tokens *tk_tokenizer_suppressed(const tk_tokenizer *tokenizer);

/* The token that follows a text that is to be embedded, such as [SEP]; -1 if there is none. It also stands between the
 * two texts of a pair, where RoBERTa has it twice. */
int32_t tk_tokenizer_closer(const tk_tokenizer *tokenizer);
bool tk_tokenizer_doubles_separator(const tk_tokenizer *tokenizer);

#endif
