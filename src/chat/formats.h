/* Chat templates of troika's own, in formats/, for files that have none. Ollama renders chats with Go templates or with
 * code, so most of the files that its converter wrote hold no Jinja. */
#ifndef TK_CHAT_FORMATS_H
#define TK_CHAT_FORMATS_H

#include "base/buffer.h"
#include "file/tensor/gguf.h"
#include "text/tokenizer.h"

/* Appends the template that such a file's architecture and vocabulary call for, if they tell. */
void tk_chat_format_of_file(const tk_gguf *gguf, const tk_tokenizer *tokenizer, tk_buffer *source);

/* The template in the format of this Go template, or NULL. */
const char *tk_chat_format_like(const char *go_template);

#endif
