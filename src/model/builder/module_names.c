/* The full name of a module, in a GGUF or a model folder. */
#include <stdio.h>

#include "model/builder/builder.h"

const tk_weight_name tk_embedding_name = {"token_embd", "embed_tokens"};

tk_module_name tk_build_outer_module(const tk_builder *b, tk_weight_name name)
{
    tk_module_name module;
    snprintf(module.text, sizeof module.text, "%s%s", b->body, tk_settings_key(&b->settings, name.gguf, name.folder));
    return module;
}

tk_module_name tk_build_module(const tk_builder *b, tk_weight_name name)
{
    tk_module_name module;
    if (b->settings.gguf)
        snprintf(module.text, sizeof module.text, "blk.%d.%s", b->layer, name.gguf);
    else
        snprintf(module.text, sizeof module.text, "%slayers.%d.%s", b->body, b->layer, name.folder);
    return module;
}

tk_module_name tk_build_embedding_module(const tk_builder *b)
{
    return tk_build_outer_module(b, tk_embedding_name);
}
