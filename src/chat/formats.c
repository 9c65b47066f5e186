#include "chat/formats.h"

#include <string.h>

#include "base/util.h"

static const struct {
    const char *name, *source;
} formats[] = {
#include "chat_formats.inc"
};

static const char *source_of(const char *name)
{
    size_t i = 0;
    while (strcmp(formats[i].name, name) != 0) i++;
    return formats[i].source;
}

static bool has_architecture(const tk_gguf *gguf, const char *wanted)
{
    tk_gguf_string name;
    return tk_gguf_text(tk_gguf_find(gguf, "general.architecture"), 0, &name) && name.size == strlen(wanted) &&
           memcmp(name.data, wanted, name.size) == 0;
}

static bool is_large_gemma4(const tk_gguf *gguf)
{
    int64_t width = 0;
    tk_gguf_int(tk_gguf_find(gguf, "gemma4.embedding_length_per_layer_input"), 0, &width);
    return has_architecture(gguf, "gemma4") && !width;
}

void tk_chat_format_of_file(const tk_gguf *gguf, const tk_tokenizer *tokenizer, tk_buffer *source)
{
    static const struct {
        const char *architecture, *token, *format;
    } families[] = {
        {"gemma3", "<start_of_turn>", "gemma"},  {"gemma4", "<|turn>", "gemma4"},
        {"gptoss", "<|channel|>", "harmony"},    {"gpt-oss", "<|channel|>", "harmony"},
        {"mistral3", "[ARGS]", "ministral"},     {"lfm2", "<|im_start|>", "lfm"},
        {"lfm2moe", "<|im_start|>", "lfm"},      {"qwen35", "<|im_start|>", "qwen35"},
        {"qwen35moe", "<|im_start|>", "qwen35"},
    };
    /* llama.cpp's converter writes this key, and keeps any template. Without one, its file is a base model's. */
    if (tk_gguf_find(gguf, "general.type")) return;
    for (size_t i = 0; i < TK_COUNT(families); i++) {
        if (!has_architecture(gguf, families[i].architecture) || tk_tokenizer_find(tokenizer, families[i].token) < 0)
            continue;
        if (is_large_gemma4(gguf)) tk_buffer_append_text(source, "{% set is_large = true %}");
        tk_buffer_append_text(source, source_of(families[i].format));
    }
}

/* These leave out tools, which are then described in the prompt as for any template without them. */
const char *tk_chat_format_like(const char *go_template)
{
    static const struct {
        const char *marker, *format;
    } markers[] = {
        {"<start_of_turn>", "gemma"},
        {"<|start_header_id|>", "llama3"},
        {"<|im_start|>assistant\n", "chatml"},
    };
    for (size_t i = 0; i < TK_COUNT(markers); i++)
        if (strstr(go_template, markers[i].marker)) return source_of(markers[i].format);
    return NULL;
}
