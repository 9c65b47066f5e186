/* The sizes and options that every architecture has. */
#ifndef TK_HYPERPARAMETERS_H
#define TK_HYPERPARAMETERS_H

#include "model/builder/settings.h"
#include "model/model.h"

/* Far above any published model, and low enough that a product of heads and head_dim, or a sum of widths, is an int. */
#define TK_MAX_WIDTH (1 << 18)
#define TK_MAX_HEADS 512

/* What only some architectures have. The others refuse the settings for these. */
enum {
    TK_HAS_SCORE_CAP = 1 << 0,
    TK_HAS_LOGIT_CAP = 1 << 1,
    TK_HAS_FACTORS = 1 << 2,          /* on each block's result and on the logits */
    TK_HAS_LAYER_CONFIG = 1 << 3,     /* per_layer_config, which the architecture reads */
    TK_HAS_DENSE_BLOCKS = 1 << 4,     /* and so an ffn_width, even with experts */
    TK_HAS_RECURRENT_LAYERS = 1 << 5, /* which a GGUF may mark with no KV heads */
    TK_HAS_SINKS = 1 << 6,
    TK_HAS_CLAMPED_EXPERTS = 1 << 7, /* gpt-oss's: with biases, and in a folder with gate and up interleaved */
    TK_HAS_USUAL_EPSILON = 1 << 8,   /* a GGUF need not state it */
    TK_HAS_ROPE_PATTERN = 1 << 9,    /* a list of the layers that have RoPE, which the architecture reads */
};

typedef struct {
    int n_layers, width, n_vocab, context;
    int ffn_width, n_kv_heads; /* defaults alone: the layers have their own */
    int n_heads;               /* of the first layer */
    int head_dim, sliding_head_dim;
    double norm_epsilon;
    double attention_scale;             /* 0 for one over the root of each layer's head size */
    double score_cap, logit_cap;        /* soft caps; 0 for none */
    double branch_scale, logit_divisor; /* 0 for 1 */
    bool gelu;                          /* the feed-forward block's activation; otherwise SiLU */
    bool tied; /* the embedding is the output head, unless the model file has a head that differs from it */

    /* What the architecture may have. In others, such settings are refused. */
    unsigned features;
    bool has_experts;       /* and so no ffn_width */
    bool has_rope_sections; /* they share out the frequencies between time, height and width: all alike for text */
    bool has_sliding_heads; /* sliding layers have a head size and a RoPE of their own */
    bool has_draft_layers;  /* after the last layer, to guess further tokens */
    bool both_ways;         /* attention need not be causal */
    bool is_bert;           /* it has LayerNorm, and checks its own activation */

    /* How the weights are stored. A GGUF has a bias if it holds that tensor, whatever these say. */
    bool qkv_bias, attention_output_bias, ffn_bias;
    bool joined_qkv, joined_gate_up;
    bool norms_less_one; /* a norm's vector is stored as w - 1 */
} tk_hyperparameters;

/* Overwrites `parameters`, which holds the architecture's defaults, with what the settings give. A size that is zero
 * has no default: it is derived (head_dim, n_kv_heads) or required. Refuses features that troika lacks. */
void tk_hyperparameters_read(const tk_settings *settings, tk_hyperparameters *parameters);

/* A layer's sizes, which the settings may list layer by layer. */
tk_layer tk_hyperparameters_layer(const tk_settings *settings, const tk_hyperparameters *parameters, int index);

int tk_hyperparameters_head_dim(const tk_settings *settings, const char *key, int fallback);

/* The sliding window, or 0 if it is switched off. `fallback` is config.json's default. */
int tk_hyperparameters_window(const tk_settings *settings, int fallback);

/* Where the settings do not list the layers' kinds, layers slide from `first_sliding` on, except for the last of
 * every `period` (0 for no exception). */
typedef struct {
    int window, first_sliding, period;
} tk_sliding_pattern;

/* Sets each layer's window. */
void tk_hyperparameters_windows(const tk_settings *settings, tk_sliding_pattern pattern, int n_layers,
                                tk_layer *layers);

#endif
