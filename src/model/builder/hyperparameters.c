/* Reads and bounds the hyperparameters that every architecture has. */
#include "model/builder/hyperparameters.h"

#include <limits.h>
#include <string.h>

#include "base/util.h"

#define MAX_VOCABULARY (1 << 22)

static int read_size(const tk_settings *settings, const char *gguf_key, const char *json_key, int fallback, int max)
{
    return tk_settings_int(settings, tk_settings_key(settings, gguf_key, json_key), fallback ? fallback : TK_REQUIRED,
                           1, max);
}

static int read_layer_size(const tk_settings *settings, const char *key, int index, int n_layers, int fallback, int max)
{
    return tk_settings_layer_int(settings, key, index, n_layers, fallback ? fallback : TK_REQUIRED, 1, max);
}

tk_layer tk_hyperparameters_layer(const tk_settings *settings, const tk_hyperparameters *p, int index)
{
    const char *heads_key = tk_settings_key(settings, "attention.head_count", "num_attention_heads");
    const char *kv_key = tk_settings_key(settings, "attention.head_count_kv", "num_key_value_heads");
    const char *ffn_key = tk_settings_key(settings, "feed_forward_length", "intermediate_size");
    tk_layer layer = {.head_dim = p->head_dim};
    if (!p->has_experts || p->features & TK_HAS_DENSE_BLOCKS)
        layer.ffn_width = read_layer_size(settings, ffn_key, index, p->n_layers, p->ffn_width, TK_MAX_WIDTH);
    layer.n_heads = read_layer_size(settings, heads_key, index, p->n_layers, p->n_heads, TK_MAX_HEADS);
    if (settings->gguf && p->features & TK_HAS_RECURRENT_LAYERS && tk_settings_is_list(settings, kv_key) &&
        !tk_settings_layer_int(settings, kv_key, index, p->n_layers, TK_REQUIRED, 0, TK_MAX_HEADS)) {
        layer.state = TK_STATE_RECURRENT;
        layer.n_kv_heads = 1; /* unused, but others divide by it */
        return layer;
    }
    const bool has_own = !p->n_kv_heads || tk_settings_is_null(settings, kv_key); /* each head has its own keys */
    layer.n_kv_heads =
        read_layer_size(settings, kv_key, index, p->n_layers, has_own ? layer.n_heads : p->n_kv_heads, TK_MAX_HEADS);
    if (layer.n_heads % layer.n_kv_heads != 0)
        tk_settings_refuse(settings, kv_key, TK_INVALID, "want a divisor of the %d attention heads", layer.n_heads);
    return layer;
}

int tk_hyperparameters_head_dim(const tk_settings *settings, const char *key, int fallback)
{
    const int size = tk_settings_int(settings, key, fallback, 2, TK_MAX_HEAD_DIM);
    if (size >= 2 && size <= TK_MAX_HEAD_DIM && size % 2 == 0) return size;
    tk_settings_refuse(settings, key, size > TK_MAX_HEAD_DIM ? TK_LIMIT : TK_INVALID,
                       "heads have %d values; want an even number from 2 to %d", size, TK_MAX_HEAD_DIM);
    return 2;
}

static void require_key_length(const tk_settings *settings, const char *key, int length)
{
    if (settings->gguf && tk_settings_int(settings, key, length, 1, INT_MAX) != length)
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "want the length of keys, %d", length);
}

static void read_heads(const tk_settings *settings, tk_hyperparameters *p)
{
    p->n_heads = tk_hyperparameters_layer(settings, p, 0).n_heads;
    p->head_dim = tk_hyperparameters_head_dim(settings, tk_settings_key(settings, "attention.key_length", "head_dim"),
                                              p->head_dim ? p->head_dim : p->width / p->n_heads);
    const char *sliding_key = tk_settings_key(settings, "attention.key_length_swa", NULL);
    p->sliding_head_dim =
        p->has_sliding_heads ? tk_hyperparameters_head_dim(settings, sliding_key, p->head_dim) : p->head_dim;
    require_key_length(settings, "attention.value_length", p->head_dim);
    require_key_length(settings, sliding_key, p->sliding_head_dim);
    require_key_length(settings, "attention.value_length_swa", p->sliding_head_dim);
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
        unsigned allowed_by;
    } features[] = {
        {"attn_logit_softcapping", "attn_logit_softcapping", "in this architecture, soft-capping", TK_HAS_SCORE_CAP},
        {"final_logit_softcapping", "final_logit_softcapping", "in this architecture, soft-capping", TK_HAS_LOGIT_CAP},
        {"attention.max_alibi_bias", NULL, "ALiBi", 0},
        {"attention.clamp_kqv", NULL, "clamping Q, K and V", 0},
        {"logit_scale", NULL, "scaling the logits", TK_HAS_FACTORS},
        {"residual_scale", NULL, "scaling the residual", TK_HAS_FACTORS},
        {"attention.rope_pattern", NULL, "RoPE in only some layers", TK_HAS_ROPE_PATTERN},
        {NULL, "per_layer_config", "a configuration for each layer", TK_HAS_LAYER_CONFIG},
    };
    for (size_t i = 0; i < TK_COUNT(features); i++)
        if (!(p->features & features[i].allowed_by))
            refuse_if_on(settings, features[i].gguf_key, features[i].json_key, features[i].feature);
    if (settings->gguf && tk_gguf_find(settings->gguf, "prism.hadamard.version"))
        TK_FAIL_FIRST(settings->first, TK_UNSUPPORTED,
                      "prism.hadamard.version is set: rotated weights are not supported");
    if (p->both_ways || p->is_bert) return;
    const char *both_ways = json_string_value(json_object_get(settings->json, "use_bidirectional_attention"));
    if (!both_ways || strcmp(both_ways, "vision") != 0) /* which leaves text causal */
        refuse_if_on(settings, NULL, "use_bidirectional_attention", "attention that is not causal");
    const char *causal_key = tk_settings_key(settings, "attention.causal", "is_causal");
    if (!tk_settings_flag(settings, causal_key, true))
        tk_settings_refuse(settings, causal_key, TK_UNSUPPORTED, "attention that is not causal is not supported");
}

void tk_hyperparameters_read(const tk_settings *settings, tk_hyperparameters *p)
{
    refuse_missing_features(settings, p);
    if (!p->is_bert) check_activation(settings, p->gelu);

    p->n_layers = read_size(settings, "block_count", "num_hidden_layers", p->n_layers, TK_MAX_LAYERS);
    p->width = read_size(settings, "embedding_length", "hidden_size", p->width, TK_MAX_WIDTH);
    p->n_vocab = read_size(settings, "vocab_size", "vocab_size", p->n_vocab, MAX_VOCABULARY);
    if (p->n_vocab > MAX_VOCABULARY)
        TK_FAIL_FIRST(settings->first, TK_LIMIT, "the vocabulary has %d tokens: want at most %d", p->n_vocab,
                      MAX_VOCABULARY);
    const int context = read_size(settings, "context_length", "max_position_embeddings", p->context, INT_MAX);
    p->context = TK_MIN(context, TK_MAX_CONTEXT);
    read_heads(settings, p);

    const char *epsilon_key = p->is_bert
                                  ? tk_settings_key(settings, "attention.layer_norm_epsilon", "layer_norm_eps")
                                  : tk_settings_key(settings, "attention.layer_norm_rms_epsilon", "rms_norm_eps");
    p->norm_epsilon = tk_settings_never_null(
        settings, epsilon_key, settings->gguf && !(p->features & TK_HAS_USUAL_EPSILON) ? TK_REQUIRED : p->norm_epsilon);
    p->tied = settings->gguf || tk_settings_flag(settings, "tie_word_embeddings", p->tied);
}

int tk_hyperparameters_window(const tk_settings *settings, int fallback)
{
    const char *key = tk_settings_key(settings, "attention.sliding_window", "sliding_window");
    if (settings->gguf || tk_settings_is_null(settings, key)) fallback = 0;
    const int window = tk_settings_int(settings, key, fallback, 0, INT_MAX);
    return TK_MIN(window, TK_MAX_CONTEXT);
}

void tk_hyperparameters_windows(const tk_settings *settings, tk_sliding_pattern pattern, int n_layers, tk_layer *layers)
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
