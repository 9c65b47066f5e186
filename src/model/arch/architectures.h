/* The architectures. Each reads its settings and writes the whole model with the builder. */
#ifndef TK_ARCHITECTURES_H
#define TK_ARCHITECTURES_H

#include "model/builder/builder.h"
#include "model/builder/rope.h"

/* A line gives the function that builds the model, and then three names:
 *   - its general.architecture in a GGUF, which may be its model_type too;
 *   - another model_type, or NULL;
 *   - the model_type of a multimodal model that has it as its text_config, or Ollama's name for it, or NULL. */
#define TK_ARCHITECTURES(X)                                                       \
    X(tk_llama_build, "llama", NULL, "idefics3")                                  \
    X(tk_mistral_build, "mistral", NULL, NULL)                                    \
    X(tk_qwen2_build, "qwen2", NULL, NULL)                                        \
    X(tk_qwen3_build, "qwen3", NULL, NULL)                                        \
    X(tk_phi3_build, "phi3", NULL, NULL)                                          \
    X(tk_gemma3_build, "gemma3", "gemma3_text", "gemma3")                         \
    X(tk_qwen3moe_build, "qwen3moe", "qwen3_moe", NULL)                           \
    X(tk_qwen35_build, "qwen35", "qwen3_5_text", "qwen3_5")                       \
    X(tk_qwen35moe_build, "qwen35moe", "qwen3_5_moe_text", "qwen3_5_moe")         \
    X(tk_gemma2_build, "gemma2", NULL, NULL)                                      \
    X(tk_gemma4_build, "gemma4", "gemma4_text", "gemma4")                         \
    X(tk_gemma4_assistant_build, "gemma4-assistant", NULL, "gemma4_assistant")    \
    X(tk_gemma4_build, "gemma4_unified", "gemma4_unified_text", "gemma4_unified") \
    X(tk_smollm3_build, "smollm3", NULL, NULL)                                    \
    X(tk_granite_build, "granite", "granitemoehybrid", NULL)                      \
    X(tk_mistral3_build, "mistral3", "ministral3", "mistral3")                    \
    X(tk_lfm2_build, "lfm2", NULL, NULL)                                          \
    X(tk_lfm2moe_build, "lfm2moe", "lfm2_moe", NULL)                              \
    X(tk_gpt_oss_build, "gpt-oss", "gpt_oss", "gptoss")                           \
    X(tk_bert_build, "bert", NULL, NULL)                                          \
    X(tk_roberta_build, "xlm-roberta", "roberta", NULL)                           \
    X(tk_nomic_bert_build, "nomic-bert", "nomic_bert", NULL)                      \
    X(tk_llama_build, "smolvlm", NULL, "smolvlm")                                 \
    X(tk_qwen3vl_build, "qwen3vl", "qwen3_vl_text", "qwen3_vl")                   \
    X(tk_qwen3vlmoe_build, "qwen3vlmoe", "qwen3_vl_moe_text", "qwen3_vl_moe")     \
    X(tk_gemma3_build, "gemma-embedding", NULL, NULL)

#define TK_DECLARE_ARCHITECTURE(build, ...) void build(tk_builder *b);
TK_ARCHITECTURES(TK_DECLARE_ARCHITECTURE)

/* Parts that later architectures kept. */
void tk_llama_layer(tk_builder *b);
void tk_llama_layer_with_rope(tk_builder *b, int rope);
void tk_llama_attention(tk_builder *b, int rope);
tk_hyperparameters tk_llama_with_biases(const tk_builder *b, tk_hyperparameters defaults);
void tk_qwen2_windows(tk_builder *b);
void tk_qwen3_attention(tk_builder *b);
void tk_gemma_add_normed(tk_builder *b, tk_weight norm); /* RESIDUAL += that norm of BRANCH */
void tk_gemma_attend(tk_builder *b, int rope);           /* from the projections to the residual */
void tk_gemma_feed_forward(tk_builder *b);               /* from the residual to BRANCH */
double tk_gemma_attention_scale(const tk_builder *b, int layers_of_27b);
double tk_gemma_soft_cap(const tk_builder *b, const char *key, double fallback);

#endif
