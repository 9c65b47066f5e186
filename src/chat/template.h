/* A model's chat template: messages in, prompt out, as transformers renders it. Immutable once created. */
#ifndef TK_CHAT_H
#define TK_CHAT_H

#include <stdbool.h>

#include <jansson.h>

#include "base/error.h"
#include "file/model_file.h"
#include "text/prompt.h"
#include "text/tokenizer.h"

typedef struct tk_chat_template tk_chat_template;

typedef struct {
    const json_t *messages;  /* array of objects */
    const json_t *tools;     /* array, or NULL */
    const json_t *variables; /* object of further template variables, such as enable_thinking; or NULL */
    /* An array of [string, begin, end], or NULL. Those bytes of that very string node are ours, so they are not quoted.
     * The ranges of one string are in order. */
    const json_t *markup;
    bool add_generation_prompt;
} tk_chat;

/* Compiles `source`, or the model file's own template if that is NULL: TK_NOT_FOUND if it has none. Keeps nothing of
 * its arguments. */
tk_status tk_chat_template_create(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const char *source,
                                  tk_chat_template **out, tk_error *err);
void tk_chat_template_destroy(tk_chat_template *chat_template);
const char *tk_chat_template_source(const tk_chat_template *chat_template);
bool tk_chat_template_has_tool_use(const tk_chat_template *chat_template); /* a template of its own for tools */

static const char *const TK_REASONING_KEYS[] = {"reasoning_content", "thinking", "reasoning"};

/* A message's reasoning, under any of those names; or NULL. */
json_t *tk_chat_reasoning(const json_t *message);

/* Fills the empty `out`, marking as quoted whatever came from the chat's strings. A conversation that the template
 * rejects is TK_INVALID, with the template's reason. */
tk_status tk_chat_render(const tk_chat_template *chat_template, const tk_chat *chat, tk_prompt *out, tk_error *err);

#endif
