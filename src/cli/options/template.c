#include "cli/options/template.h"

#include "cli/terminal/input.h"

tk_status tk_template_load(const char *file, const tk_model_file *model_file, const tk_tokenizer *tokenizer,
                           tk_chat_template **out, tk_error *err)
{
    if (!file) return tk_chat_template_create(model_file, tokenizer, NULL, out, err);
    tk_buffer source = {0};
    tk_status status = tk_input_read_text(file, &source, err);
    if (status == TK_OK) {
        tk_input_unify_line_ends(&source);
        status = tk_chat_template_create(model_file, tokenizer, tk_buffer_text(&source), out, err);
        if (status != TK_OK) tk_fail_within(err, status, "%s", file);
    }
    tk_buffer_free(&source);
    return status;
}
