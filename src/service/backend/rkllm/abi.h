/* The part of librkllmrt's binary interface that troika uses, on 64-bit Linux. Releases 1.2.1 to 1.2.3 share one
 * layout, and 1.3.0 has another under the same symbols. scripts/check_vendor_headers.py compares both with Rockchip's.
 */
#ifndef TK_RKLLM_ABI_H
#define TK_RKLLM_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TK_RKLLM_NORMAL = 0, TK_RKLLM_WAITING = 1, TK_RKLLM_FINISHED = 2, TK_RKLLM_ERROR = 3 };
enum { TK_RKLLM_INPUT_TOKENS = 1, TK_RKLLM_GENERATE = 0 };

typedef struct {
    int32_t base_domain_id;
    int8_t embed_flash, enabled_cpus_num;
    uint32_t enabled_cpus_mask;
    uint8_t n_batch;
    int8_t use_cross_attn;
    uint8_t reserved[104];
} tk_rkllm_extension;

/* How both layouts of the parameters start. */
typedef struct {
    const char *model_path;
    int32_t max_context_len, max_new_tokens, top_k, n_keep;
    float top_p, temperature, repeat_penalty, frequency_penalty, presence_penalty;
    int32_t mirostat;
    float mirostat_tau, mirostat_eta;
} tk_rkllm_shared_parameters;

typedef struct {
    tk_rkllm_shared_parameters shared;
    bool skip_special_token, is_async;
    const char *img_start, *img_end, *img_content;
    tk_rkllm_extension extend_param;
} tk_rkllm_parameters_1_2;

typedef struct {
    tk_rkllm_shared_parameters shared;
    bool skip_special_token, ignore_eos_token, is_async;
    tk_rkllm_extension extend_param;
} tk_rkllm_parameters_1_3;

/* The size is 1.3's. 1.2 reads the same fields from a shorter one. */
typedef struct {
    const char *role;
    bool enable_thinking;
    int32_t input_type;
    int32_t *input_ids;
    size_t n_tokens;
    uint8_t other_inputs[128];
} tk_rkllm_input;

typedef struct {
    int32_t top_k;
    float top_p, temperature, repeat_penalty, frequency_penalty, presence_penalty;
    int32_t mirostat;
    float mirostat_tau, mirostat_eta;
} tk_rkllm_sampling;

typedef struct {
    int32_t mode;
    void *lora_params, *prompt_cache_params;
    int keep_history;
} tk_rkllm_inference_1_2;

typedef struct {
    int32_t mode;
    void *lora_params, *prompt_cache_params;
    tk_rkllm_sampling *sampling_params;
    int keep_history;
    int32_t max_new_tokens;
} tk_rkllm_inference_1_3;

typedef struct {
    float prefill_time_ms;
    int prefill_tokens;
    float generate_time_ms;
    int generate_tokens;
    float memory_usage_mb;
} tk_rkllm_timings;

typedef struct {
    const char *text;
    int32_t token_id;
    uint64_t last_hidden_layer[2], logits[2];
    tk_rkllm_timings perf;
} tk_rkllm_result;

typedef int tk_rkllm_callback(tk_rkllm_result *result, void *context, int state);

/* What 1.3's rkllm_init() takes in place of the function. */
typedef struct {
    tk_rkllm_callback *result_callback;
    void *result_userdata, *tokenizer_callback, *tokenizer_userdata, *embed_callback, *embed_userdata;
} tk_rkllm_callbacks;

#endif
