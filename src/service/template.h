/* Which chat template a model gets. */
#ifndef TK_SERVICE_TEMPLATE_H
#define TK_SERVICE_TEMPLATE_H

#include "chat/template.h"
#include "hub/catalog/preset.h"

/* A chat template to use in place of the model's. */
typedef struct {
    const char *source, *path; /* the path is for messages */
} tk_template_file;

/* `given` if it is not NULL; otherwise the model file's own; otherwise one in the format of the preset's Go template,
 * if that is a common one. TK_NOT_FOUND if there is none. */
tk_status tk_template_choose(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const tk_preset *preset,
                             const tk_template_file *given, tk_chat_template **out, tk_error *err);

#endif
