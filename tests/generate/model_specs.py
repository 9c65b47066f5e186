"""What each tiny model is. Between them they use every option that docs/reference/models.md lists."""

from dataclasses import dataclass, field

import model_tokenizer


@dataclass
class Spec:
    config: dict  # in transformers 4's spelling
    storage: str = "F32"
    resave_config: bool = False  # let transformers 5 write config.json in its own spelling
    gguf: bool = True
    sharded: bool = False  # the folder has shards, and the GGUF also comes as NAME-split-0000N-of-00003.gguf
    repeat_head: bool = False  # a tied head is stored again
    awq_group: int = 0
    stacked_experts: bool = False  # the folder has one tensor for all of a layer's experts, as Qwen3.5's do
    draft_layer: bool = False  # both containers have a tensor of a layer that guesses further tokens
    converted: bool = False  # the GGUF comes from llama.cpp's converter
    mxfp4: bool = False  # gpt-oss's experts are stored so
    mistakes: list = field(default_factory=list)  # changes to the settings that the logits must show


def text(model_type, **options):
    return {
        "model_type": model_type,
        "vocab_size": len(model_tokenizer.TOKENS),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-4,  # large enough to matter
        "rope_theta": 500.0,  # small enough that every frequency turns within 80 tokens
        "tie_word_embeddings": False,
        "bos_token_id": model_tokenizer.BOS,
        "eos_token_id": model_tokenizer.EOS,
        "pad_token_id": None,
    } | options


def gemma(**options):
    shape = {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    attention = {"sliding_window": 24, "query_pre_attn_scalar": 16, "rope_local_base_freq": 100.0}
    scaling = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    return text("gemma3_text", tie_word_embeddings=True) | shape | attention | scaling | options


def qwen35(model_type, **options):
    rope = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    attention = {"head_dim": 32, "num_attention_heads": 2, "max_position_embeddings": 32768, "rope_parameters": rope}
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
    sizes = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
    config = text(model_type) | attention | heads | sizes | options
    del config["rope_theta"]
    return config


def gemma4(**options):
    ropes = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 500.0},
    }
    shape = {"intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16, "global_head_dim": 32}
    attention = {"sliding_window": 24, "rope_parameters": ropes, "layer_types": SLIDING_THEN_FULL}
    head = {"tie_word_embeddings": True, "final_logit_softcapping": 0.3}
    extras = {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0}
    config = text("gemma4_text") | shape | attention | head | extras | options
    del config["rope_theta"]
    return config


def lfm2(model_type, **options):
    layers = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"], "conv_L_cache": 3}
    config = text(model_type, norm_eps=1e-4, tie_word_embeddings=True) | layers | options
    del config["rms_norm_eps"]
    return config


def gpt_oss(**options):
    yarn = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256, "truncate": False}
    attention = {"head_dim": 16, "num_key_value_heads": 2, "sliding_window": 24, "rope_scaling": yarn}
    return text("gpt_oss", intermediate_size=32, num_local_experts=4, num_experts_per_tok=2) | attention | options


def converted(config, *mistakes, **options):
    return Spec(config, storage="F16", converted=True, mistakes=list(mistakes), **options)


SLIDING_THEN_FULL = ["sliding_attention", "full_attention"]
MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 64.0,
    "original_max_position_embeddings": 32,  # so that the queries grow twice within 80 tokens
    "beta_fast": 2.0,
    "beta_slow": 0.25,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.5,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
    "long_factor": [1.2, 2.0, 4.0, 7.0, 12.0, 20.0],
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}
VISION = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 4,
    "patch_size": 2,
    "vision_use_head": False,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 4,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 32,
    "num_position_embeddings": 4,
}

SPECS = {
    "llama": Spec(text("llama", rope_scaling=LLAMA3)),
    "qwen2": Spec(
        text("qwen2", num_key_value_heads=1, tie_word_embeddings=True, sliding_window=16, use_sliding_window=False)
    ),
    "qwen3": Spec(text("qwen3", head_dim=24, intermediate_size=32), resave_config=True),
    "phi3": Spec(
        text(
            "phi3",
            num_attention_heads=2,
            num_key_value_heads=1,
            partial_rotary_factor=0.75,
            sliding_window=40,
            original_max_position_embeddings=96,
            rope_scaling=LONGROPE,
        )
    ),
    "gemma3": Spec(gemma(num_hidden_layers=6), resave_config=True),
    "mistral": Spec(
        text("mistral", num_attention_heads=2, num_key_value_heads=1, head_dim=64, sliding_window=24),
        storage="BF16",
        sharded=True,
    ),
    "llama-bias": Spec(
        text(
            "llama",
            intermediate_size=40,
            num_key_value_heads=4,
            attention_bias=True,
            mlp_bias=True,
            tie_word_embeddings=True,
            rope_scaling={"type": "linear", "factor": 4.0},
        ),
        storage="F16",
        repeat_head=True,
    ),
    "qwen2-yarn": Spec(
        text(
            "qwen2",
            num_attention_heads=2,
            tie_word_embeddings=True,
            rope_scaling=YARN,
            use_sliding_window=True,
            sliding_window=9,
            max_window_layers=1,
        ),
        storage="F16",
        resave_config=True,
    ),
    "gemma3-multimodal": Spec(
        {
            "model_type": "gemma3",
            "text_config": gemma(num_hidden_layers=3, sliding_window_pattern=2, query_pre_attn_scalar=24),
            "vision_config": VISION,
            "mm_tokens_per_image": 4,
            "eos_token_id": model_tokenizer.EOS,
        },
        storage="BF16",
        gguf=False,
    ),
    "qwen2-awq128": Spec(
        text("qwen2", hidden_size=128, intermediate_size=256, num_hidden_layers=1, tie_word_embeddings=True),
        storage="F16",
        gguf=False,
        awq_group=128,
    ),
    "phi3-awq32": Spec(text("phi3", hidden_size=64, intermediate_size=96), storage="F16", gguf=False, awq_group=32),
    "qwen3moe": Spec(text("qwen3_moe", head_dim=16, norm_topk_prob=True, **EXPERTS), storage="F16"),
    "qwen35": Spec(
        {
            "model_type": "qwen3_5",
            "text_config": qwen35("qwen3_5_text", num_hidden_layers=4, tie_word_embeddings=True),
            "vision_config": QWEN_VISION,
            "tie_word_embeddings": True,
        },
        storage="BF16",
        draft_layer=True,
    ),
    "qwen35moe": Spec(
        qwen35(
            "qwen3_5_moe_text",
            num_hidden_layers=3,
            layer_types=["linear_attention", "full_attention", "linear_attention"],
            shared_expert_intermediate_size=64,
            **EXPERTS,
        ),
        storage="F16",
        stacked_experts=True,
    ),
    "gemma2": converted(
        text(
            "gemma2",
            rope_theta=1e4,  # the converter records no other
            head_dim=16,
            query_pre_attn_scalar=16,
            sliding_window=24,
            attn_logit_softcapping=1.5,
            final_logit_softcapping=0.3,
            tie_word_embeddings=True,
        ),
        {"attn_logit_softcapping": None},
        {"final_logit_softcapping": None},
    ),
    "gemma4": converted(
        gemma4(
            num_hidden_layers=4,
            layer_types=SLIDING_THEN_FULL * 2,
            num_key_value_heads=1,
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
            hidden_size_per_layer_input=8,
            vocab_size_per_layer_input=len(model_tokenizer.TOKENS),
        ),
        {"final_logit_softcapping": None},
    ),
    "gemma4-dense": converted(
        gemma4(attention_k_eq_v=True, num_global_key_value_heads=1, use_bidirectional_attention="vision")
    ),
    "gemma4-experts": converted(
        gemma4(
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            enable_moe_block=True,
            num_experts=4,
            top_k_experts=2,
            moe_intermediate_size=16,
        ),
        {"top_k_experts": 1},
        resave_config=True,
    ),
    "smollm3": converted(
        text("smollm3", num_hidden_layers=4, intermediate_size=32, tie_word_embeddings=True),
        {"no_rope_layers": [1, 1, 1, 1]},
    ),
    "granite": converted(
        text(
            "granite",
            embedding_multiplier=3.0,
            attention_multiplier=0.2,
            residual_multiplier=0.22,
            logits_scaling=0.7,
            rms_norm_eps=1e-3,
            tie_word_embeddings=True,
        ),
        *({f"{part}_multiplier": 1.0} for part in ("embedding", "attention", "residual")),
        {"logits_scaling": 1.0},
    ),
    "granite4": converted(
        text(
            "granitemoehybrid",
            layer_types=["attention"] * 2,
            position_embedding_type="rope",
            num_local_experts=0,
            num_experts_per_tok=0,
            intermediate_size=32,
            shared_intermediate_size=32,
            mamba_n_heads=4,
            mamba_d_head=16,
            mamba_n_groups=1,
            mamba_d_state=4,
            mamba_d_conv=4,
            mamba_expand=2,
            attention_multiplier=0.3,
            residual_multiplier=0.263,
            logits_scaling=0.8,
            tie_word_embeddings=True,
        ),
        {"position_embedding_type": "nope"},
    ),
    "ministral3": converted(
        text("ministral3", head_dim=16, rope_parameters=MINISTRAL_ROPE, tie_word_embeddings=True),
        {"rope_parameters": MINISTRAL_ROPE | {"llama_4_scaling_beta": 0.0}},
        {"rope_parameters": MINISTRAL_ROPE | {"mscale_all_dim": 0.0}},
    ),
    "lfm2": converted(
        lfm2(
            "lfm2", block_ff_dim=80, block_auto_adjust_ff_dim=True, block_multiple_of=32, block_ffn_dim_multiplier=1.0
        )
    ),
    "lfm2moe": converted(
        lfm2("lfm2_moe", num_dense_layers=1, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
    ),
    "gpt-oss": converted(gpt_oss()),
    "gpt-oss-mxfp4": converted(gpt_oss(num_experts_per_tok=4), mxfp4=True),  # rounding must not change the choice
}
