/* The chat template that a command uses: the model's own, or the one in --chat-template-file. */
#ifndef TK_TEMPLATE_H
#define TK_TEMPLATE_H

#include "chat/template.h"

/* `file` may be NULL; TK_NOT_FOUND then means that the model has no template. */
tk_status tk_template_load(const char *file, const tk_model_file *model_file, const tk_tokenizer *tokenizer,
                           tk_chat_template **out, tk_error *err);

#endif
