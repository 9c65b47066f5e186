/* Whether one model can draft for another: an id must mean the same token to both. */
#ifndef TK_DRAFT_VOCABULARY_H
#define TK_DRAFT_VOCABULARY_H

#include "text/tokenizer.h"

/* `tokenizer` is the model's. TK_UNSUPPORTED names the first difference. */
tk_status tk_draft_check_vocabulary(const tk_tokenizer *tokenizer, const tk_model_file *draft_file, tk_error *err);

#endif
