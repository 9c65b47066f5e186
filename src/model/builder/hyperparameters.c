/* Reads and bounds the hyperparameters that every architecture has. */
#include "model/builder/hyperparameters.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/util.h"

#define MAX_VOCABULARY (1 << 22)

static int read_size(const tk_settings *settings, const char *gguf_key, const char *json_key, int fallback, int max)
{
    return tk_settings_int(settings, tk_settings_key(settings, gguf_key, json_key), fallback ? fallback : TK_REQUIRED,
                           1, max);
}

static void read_heads(const tk_settings *settings, tk_hyperparameters *p)
{
    p->n_heads = read_size(settings, "attention.head_count", "num_attention_heads", p->n_heads, TK_MAX_HEADS);

    const char *kv_key = tk_settings_key(settings, "attention.head_count_kv", "num_key_value_heads");
    if (!p->n_kv_heads || tk_settings_is_null(settings, kv_key)) p->n_kv_heads = p->n_heads;
    p->n_kv_heads = tk_settings_int(settings, kv_key, p->n_kv_heads, 1, TK_MAX_HEADS);
    if (p->n_heads % p->n_kv_heads != 0)
        tk_settings_refuse(settings, kv_key, TK_INVALID, "want a divisor of the %d attention heads", p->n_heads);

    const char *dim_key = tk_settings_key(settings, "attention.key_length", "head_dim");
    if (!p->head_dim) p->head_dim = p->width / p->n_heads;
    p->head_dim = tk_settings_int(settings, dim_key, p->head_dim, 2, TK_MAX_HEAD_DIM);
    if (p->head_dim < 2 || p->head_dim > TK_MAX_HEAD_DIM || p->head_dim % 2 != 0) {
        tk_settings_refuse(settings, dim_key, p->head_dim > TK_MAX_HEAD_DIM ? TK_LIMIT : TK_INVALID,
                           "heads have %d values; want an even number from 2 to %d", p->head_dim, TK_MAX_HEAD_DIM);
        p->head_dim = 2;
    }
    if (!settings->gguf) return;
    static const char *const same_as_keys[] = {"attention.value_length", "attention.key_length_swa",
                                               "attention.value_length_swa"};
    for (size_t i = 0; i < TK_COUNT(same_as_keys); i++)
        if (tk_settings_int(settings, same_as_keys[i], p->head_dim, 1, INT_MAX) != p->head_dim)
            tk_settings_refuse(settings, same_as_keys[i], TK_UNSUPPORTED, "want the length of keys, %d", p->head_dim);
}

static void check_activation(const tk_settings *settings, bool gelu)
{
    const char *key = settings->gguf || gelu ? "hidden_activation" : "hidden_act";
    const char *wanted = gelu ? "gelu_pytorch_tanh" : "silu", *synonym = gelu ? "gelu_new" : "swish";
    const tk_word found = tk_settings_word(settings, key, wanted);
    if (strcmp(found.text, wanted) != 0 && strcmp(found.text, synonym) != 0)
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "the only activation supported here is %s", wanted);
}

static void refuse_if_on(const tk_settings *settings, const char *gguf_key, const char *json_key, const char *feature)
{
    const char *key = tk_settings_key(settings, gguf_key, json_key);
    if (tk_settings_is_on(settings, key))
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "%s is not supported", feature);
}

static void refuse_missing_features(const tk_settings *settings, const tk_hyperparameters *p)
{
    if (!p->has_experts) {
        refuse_if_on(settings, "expert_count", "num_local_experts", "in this architecture, a mixture of experts");
        refuse_if_on(settings, NULL, "num_experts", "in this architecture, a mixture of experts");
    }
    if (!p->has_rope_sections) refuse_if_on(settings, "rope.dimension_sections", NULL, "multi-section RoPE");
    static const struct {
        const char *gguf_key, *json_key, *feature;
    } features[] = {
        {"attn_logit_softcapping", "attn_logit_softcapping", "soft-capping"},
        {"final_logit_softcapping", "final_logit_softcapping", "soft-capping"},
        {NULL, "use_bidirectional_attention", "attention that is not causal"},
        {"attention.max_alibi_bias", NULL, "ALiBi"},
        {"attention.clamp_kqv", NULL, "clamping Q, K and V"},
        {"logit_scale", NULL, "scaling the logits"},
        {"residual_scale", NULL, "scaling the residual"},
        {"attention.rope_pattern", NULL, "RoPE in only some layers"},
        {NULL, "per_layer_config", "a configuration for each layer"},
    };
    for (size_t i = 0; i < TK_COUNT(features); i++)
        refuse_if_on(settings, features[i].gguf_key, features[i].json_key, features[i].feature);
    if (settings->gguf && tk_gguf_find(settings->gguf, "prism.hadamard.version"))
        TK_FAIL_FIRST(settings->first, TK_UNSUPPORTED,
                      "prism.hadamard.version is set: rotated weights are not supported");
    const char *causal_key = tk_settings_key(settings, "attention.causal", "is_causal");
    if (!tk_settings_flag(settings, causal_key, true))
        tk_settings_refuse(settings, causal_key, TK_UNSUPPORTED, "attention that is not causal is not supported");
}

void tk_hyperparameters_read(const tk_settings *settings, tk_hyperparameters *p)
{
    refuse_missing_features(settings, p);
    check_activation(settings, p->gelu);

    p->n_layers = read_size(settings, "block_count", "num_hidden_layers", p->n_layers, TK_MAX_LAYERS);
    p->width = read_size(settings, "embedding_length", "hidden_size", p->width, TK_MAX_WIDTH);
    if (!p->has_experts)
        p->ffn_width = read_size(settings, "feed_forward_length", "intermediate_size", p->ffn_width, TK_MAX_WIDTH);
    p->n_vocab = read_size(settings, "vocab_size", "vocab_size", p->n_vocab, MAX_VOCABULARY);
    if (p->n_vocab > MAX_VOCABULARY)
        TK_FAIL_FIRST(settings->first, TK_LIMIT, "the vocabulary has %d tokens: want at most %d", p->n_vocab,
                      MAX_VOCABULARY);
    const int context = read_size(settings, "context_length", "max_position_embeddings", p->context, INT_MAX);
    p->context = TK_MIN(context, TK_MAX_CONTEXT);
    read_heads(settings, p);

    p->norm_epsilon =
        tk_settings_never_null(settings, tk_settings_key(settings, "attention.layer_norm_rms_epsilon", "rms_norm_eps"),
                               settings->gguf ? TK_REQUIRED : p->norm_epsilon);
    p->attention_scale = 1 / sqrt(p->head_dim);
    p->tied = settings->gguf || tk_settings_flag(settings, "tie_word_embeddings", p->tied);
}

int tk_hyperparameters_window(const tk_settings *settings, int fallback)
{
    const char *key = tk_settings_key(settings, "attention.sliding_window", "sliding_window");
    if (settings->gguf || tk_settings_is_null(settings, key)) fallback = 0;
    const int window = tk_settings_int(settings, key, fallback, 0, INT_MAX);
    return TK_MIN(window, TK_MAX_CONTEXT);
}

void tk_hyperparameters_layers(const tk_settings *settings, tk_sliding_pattern pattern, int n_layers, tk_layer *layers)
{
    bool slides[TK_MAX_LAYERS] = {false};
    const char *key = tk_settings_key(settings, "attention.sliding_window_pattern", "layer_types");
    if (settings->gguf ? tk_settings_is_list(settings, key) : tk_settings_has(settings, key)) {
        tk_settings_flags(settings, key, "full_attention", "sliding_attention", n_layers, slides);
        if (!pattern.window && memchr(slides, true, n_layers))
            tk_settings_refuse(settings, key, TK_INVALID, "some layers slide, but the model has no sliding window");
    } else {
        const int period = settings->gguf ? tk_settings_int(settings, key, pattern.period, 0, INT_MAX) : pattern.period;
        for (int i = pattern.first_sliding; i < n_layers; i++) slides[i] = !period || (i + 1) % period != 0;
    }
    for (int i = 0; i < n_layers; i++) layers[i].window = slides[i] ? pattern.window : 0;
}
