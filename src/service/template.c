#include "service/template.h"

#include <string.h>

#include "base/util.h"

/* Ollama renders chats with Go templates, so some of its files have no Jinja. Each format is known by a marker that no
 * other has. They leave out tools, which are then described in the prompt as for any template without them. */
static const struct {
    const char *marker, *source;
} formats[] = {
    {"<start_of_turn>",
     "{% set has_system = messages[0].role == 'system' %}{{ bos_token }}"
     "{% for message in (messages[1:] if has_system else messages) %}"
     "<start_of_turn>{{ 'model' if message.role == 'assistant' else 'user' }}\n"
     "{{ messages[0].content + '\\n\\n' if has_system and loop.first }}{{ message.content | trim }}<end_of_turn>\n"
     "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"},
    {"<|start_header_id|>",
     "{{ bos_token }}{% for message in messages %}"
     "<|start_header_id|>{{ message.role }}<|end_header_id|>\n\n{{ message.content | trim }}<|eot_id|>"
     "{% endfor %}{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"},
    {"<|im_start|>assistant\n",
     "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
     "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"},
};

tk_status tk_template_choose(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const tk_preset *preset,
                             const tk_template_file *given, tk_chat_template **out, tk_error *err)
{
    const tk_status status = tk_chat_template_create(model_file, tokenizer, given ? given->source : NULL, out, err);
    if (given && status != TK_OK) return tk_fail_within(err, status, "%s", given->path);
    for (size_t i = 0; status == TK_NOT_FOUND && i < TK_COUNT(formats); i++)
        if (strstr(tk_preset_text(preset, "template"), formats[i].marker))
            return tk_chat_template_create(model_file, tokenizer, formats[i].source, out, err);
    return status;
}
