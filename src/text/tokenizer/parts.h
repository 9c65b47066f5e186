/* What a tokenizer is made of, and the readers that fill it in.
 *
 * Text goes through the parts in this order, as in Hugging Face's library: added tokens are cut out, the text between
 * them is normalized, added tokens that match normalized text are cut out, the rest is cut into words, and each word
 * becomes tokens. */
#ifndef TK_TOKENIZER_PARTS_H
#define TK_TOKENIZER_PARTS_H

#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/subwords.h"
#include "text/tokenizer/vocab.h"

struct tk_tokenizer {
    tk_vocab vocab;
    tk_added_set raw_added, normalized_added;
    tk_pipeline normalizer, pre_tokenizer;
    tk_bpe bpe;
    tk_subwords subwords;
    int32_t bos, eos, closer;
    tk_tokens suppressed;
    bool adds_bos;
    bool doubles_separator;
};

/* Both fill in all but the added sets and the pieces, which follow from the rest. */
tk_status tk_tokenizer_read_gguf(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err);
tk_status tk_tokenizer_read_folder(tk_tokenizer *tokenizer, const tk_model_file *model_file, tk_error *err);

/* Gives tokens the roles that their spellings are known to have. Comes after the file's own word on them, and before
 * the merges or scores. */
void tk_tokenizer_mark_known(tk_tokenizer *tokenizer);

/* An id outside the vocabulary is ignored, as transformers does. */
tk_status tk_tokenizer_suppress(tk_tokenizer *tokenizer, int64_t id, tk_error *err);

/* The normalizer, pre-tokenizer and post-processor of a tokenizer.json, once the vocabulary has its size. */
tk_status tk_tokenizer_read_steps(tk_tokenizer *tokenizer, const json_t *root, tk_error *err);

#endif
