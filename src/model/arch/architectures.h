/* The architectures. Each reads its settings and writes the whole model with the builder. */
#ifndef TK_ARCHITECTURES_H
#define TK_ARCHITECTURES_H

#include "model/builder/builder.h"
#include "model/builder/rope.h"

void tk_llama_build(tk_builder *b);
void tk_mistral_build(tk_builder *b);
void tk_qwen2_build(tk_builder *b);
void tk_qwen3_build(tk_builder *b);
void tk_qwen3moe_build(tk_builder *b);
void tk_qwen35_build(tk_builder *b);
void tk_qwen35moe_build(tk_builder *b);
void tk_phi3_build(tk_builder *b);
void tk_gemma3_build(tk_builder *b);

/* Parts that later architectures kept. */
void tk_llama_layer(tk_builder *b);
void tk_qwen2_windows(tk_builder *b);
void tk_qwen3_attention(tk_builder *b);

#endif
