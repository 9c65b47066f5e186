/* The normalizers of BERT and of SentencePiece. Broken bytes pass through both. */
#ifndef TK_TOKENIZER_NORMALIZERS_H
#define TK_TOKENIZER_NORMALIZERS_H

#include "base/error.h"
#include "text/tokenizer/span.h"

typedef struct {
    bool cleans;            /* drops control characters, and makes all whitespace a space */
    bool spaces_ideographs; /* so that each Chinese character is a word */
    bool strips_accents;    /* of text that is in NFD already */
    bool lowers;
} tk_bert_rules;

void tk_bert_normalize(tk_text_span span, tk_bert_rules rules, tk_span_builder *out);

/* SentencePiece's "precompiled_charsmap": the size of a trie, that trie as a double array, and the replacements that
 * its leaves point to. */
tk_status tk_charsmap_check(const tk_buffer *map, tk_error *err);

/* Replaces the longest match at each place. It stops once the result is past `most_bytes`. */
void tk_charsmap_normalize(const tk_buffer *map, tk_text_span span, size_t most_bytes, tk_span_builder *out);

#endif
