/* Finds added and control tokens in text: the leftmost, and of those the longest. */
#ifndef TK_TOKENIZER_ADDED_H
#define TK_TOKENIZER_ADDED_H

#include "text/tokenizer/span.h"
#include "text/tokenizer/vocab.h"

/* Also bounds the work at each byte of text. */
#define TK_ADDED_MAX_BYTES 1024

/* Start from {0}, insert every token, then seal. */
typedef struct {
    struct tk_added_entry *entries; /* sorted by text */
    size_t count, capacity;
    bool is_first_byte[256];
} tk_added_set;

typedef struct {
    int32_t id;
    size_t begin, end; /* with any whitespace that the token swallows */
} tk_added_match;

tk_status tk_added_insert(tk_added_set *set, int32_t id, const char *text, size_t size, tk_error *err);
void tk_added_seal(tk_added_set *set);
void tk_added_free(tk_added_set *set);

/* The first token at or after `from`, passing over control tokens that touch a quoted byte. */
bool tk_added_find(const tk_added_set *set, const tk_vocab *vocab, tk_text_span span, size_t from,
                   tk_added_match *match);

#endif
