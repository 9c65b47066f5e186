#include "service/template.h"

#include "chat/formats.h"

tk_status tk_template_choose(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const tk_preset *preset,
                             const tk_template_file *given, tk_chat_template **out, tk_error *err)
{
    const tk_status status = tk_chat_template_create(model_file, tokenizer, given ? given->source : NULL, out, err);
    if (given && status != TK_OK) return tk_fail_within(err, status, "%s", given->path);
    const char *format = status == TK_NOT_FOUND ? tk_chat_format_like(tk_preset_text(preset, "template")) : NULL;
    return format ? tk_chat_template_create(model_file, tokenizer, format, out, err) : status;
}
