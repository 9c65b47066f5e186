#include "support/random_model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"
#include "base/random.h"
#include "base/util.h"
#include "kernel/block.h"
#include "support/gguf_writer.h"
#include "support/test.h"

enum { WIDTH = 256, FFN = 512, HEADS = 4, KV_HEADS = 2, KV_WIDTH = WIDTH / HEADS * KV_HEADS };

/* Each type's number in GGUF, and a scale that gives its weights a deviation near 0.05. */
typedef struct {
    tk_type type;
    uint32_t id;
    float scale;
} weight_type;

static const weight_type usual_types[] = {
    {TK_Q6_K, 14, 4e-5F}, {TK_Q4_K, 12, 2e-4F},   {TK_Q5_K, 13, 1e-4F},   {TK_Q8_0, 8, 7e-4F}, {TK_Q4_0, 2, 1e-2F},
    {TK_Q4_1, 3, 5e-3F},  {TK_Q5_0, 6, 5e-3F},    {TK_Q5_1, 7, 3e-3F},    {TK_F16, 1, 0.1F},   {TK_Q2_K, 10, 3e-3F},
    {TK_Q3_K, 11, 1e-3F}, {TK_IQ4_NL, 20, 7e-4F}, {TK_IQ4_XS, 23, 4e-5F}, {TK_BF16, 30, 0.1F}, {TK_F32, 0, 0.1F},
};
static const weight_type low_bit_types[] = {
    {TK_IQ2_XS, 17, 2e-3F},  {TK_MXFP4, 39, 2e-2F},   {TK_IQ3_S, 21, 6e-4F}, {TK_IQ2_S, 22, 2e-3F},
    {TK_IQ3_XXS, 18, 6e-4F}, {TK_IQ2_XXS, 16, 2e-3F}, {TK_IQ1_S, 19, 1e-2F}, {TK_IQ1_M, 29, 1e-2F},
};

typedef struct {
    tk_buffer header, data;
    tk_random random;
    const weight_type *types; /* which the matrices take in turn */
    size_t n_types, n_matrices;
} writer;

static void put_block(writer *w, tk_type type, float scale)
{
    uint8_t block[256];
    for (int i = 0; i < tk_type_describe(type).block_bytes; i++) block[i] = (uint8_t)tk_random_next(&w->random);
    for (int i = 0; i < 1 + tk_layout_of(type).has_minimum; i++) {
        const float value = scale * (float)(2 * tk_random_unit(&w->random) - 1);
        const uint16_t half = type == TK_BF16 ? (uint16_t)(tk_float_bits(value) >> 16) : tk_f16_from_float(value);
        if (i == 0 && !tk_type_is_float(type))
            tk_block_set_scale(type, block, value);
        else
            memcpy(block + tk_layout_of(type).halves_at + 2 * i, type == TK_F32 ? (const void *)&value : &half,
                   type == TK_F32 ? 4 : 2);
    }
    tk_buffer_append(&w->data, block, (size_t)tk_type_describe(type).block_bytes);
}

static void begin_tensor(writer *w, const char *prefix, const char *name, int k, int n, uint32_t type_id)
{
    char full[64];
    snprintf(full, sizeof full, "%s%s.weight", prefix, name);
    gguf_put_data(&w->data, 0, 0);
    gguf_put_matrix(&w->header, full, k, n, type_id, w->data.size);
}

static void put_matrix(writer *w, const char *prefix, const char *name, int k, int n)
{
    const weight_type chosen = w->types[w->n_matrices++ % w->n_types];
    begin_tensor(w, prefix, name, k, n, chosen.id);
    for (int i = 0; i < k * n; i += tk_type_describe(chosen.type).block_inputs) put_block(w, chosen.type, chosen.scale);
}

static void put_norm(writer *w, const char *prefix, const char *name)
{
    begin_tensor(w, prefix, name, WIDTH, 1, 0);
    for (int i = 0; i < WIDTH; i++) gguf_put(&w->data, tk_float_bits(0.5F + (float)tk_random_unit(&w->random)), 4);
}

static const char *write_model(const char *name, const weight_type *types, size_t n_types, int n_layers)
{
    writer w = {.random = {1}, .types = types, .n_types = n_types};
    gguf_begin(&w.header, 2 + 9 * n_layers, 8);
    gguf_put_key(&w.header, "general.architecture", GGUF_STRING);
    gguf_put_string(&w.header, "llama");
    gguf_put_u32_key(&w.header, "llama.block_count", n_layers);
    gguf_put_u32_key(&w.header, "llama.context_length", 4096);
    gguf_put_u32_key(&w.header, "llama.embedding_length", WIDTH);
    gguf_put_u32_key(&w.header, "llama.feed_forward_length", FFN);
    gguf_put_u32_key(&w.header, "llama.attention.head_count", HEADS);
    gguf_put_u32_key(&w.header, "llama.attention.head_count_kv", KV_HEADS);
    gguf_put_key(&w.header, "llama.attention.layer_norm_rms_epsilon", GGUF_F32);
    gguf_put(&w.header, tk_float_bits(1e-5F), 4);

    put_matrix(&w, "", "token_embd", WIDTH, RANDOM_MODEL_VOCAB);
    put_norm(&w, "", "output_norm");
    for (int layer = 0; layer < n_layers; layer++) {
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%d.", layer);
        put_norm(&w, prefix, "attn_norm");
        put_matrix(&w, prefix, "attn_q", WIDTH, WIDTH);
        put_matrix(&w, prefix, "attn_k", WIDTH, KV_WIDTH);
        put_matrix(&w, prefix, "attn_v", WIDTH, KV_WIDTH);
        put_matrix(&w, prefix, "attn_output", WIDTH, WIDTH);
        put_norm(&w, prefix, "ffn_norm");
        put_matrix(&w, prefix, "ffn_gate", WIDTH, FFN);
        put_matrix(&w, prefix, "ffn_up", WIDTH, FFN);
        put_matrix(&w, prefix, "ffn_down", FFN, WIDTH);
    }
    gguf_put_data(&w.header, 0, 0);
    tk_buffer_append(&w.header, w.data.data, w.data.size);
    const char *path = scratch_write(name, w.header.data, w.header.size);
    tk_buffer_free(&w.header);
    tk_buffer_free(&w.data);
    return path;
}

const char *random_model_path(void)
{
    static char path[4096];
    if (!path[0])
        snprintf(path, sizeof path, "%s", write_model("random-model.gguf", usual_types, TK_COUNT(usual_types), 3));
    return path;
}

const char *low_bit_model_path(void)
{
    static char path[4096];
    if (!path[0])
        snprintf(path, sizeof path, "%s", write_model("low-bit-model.gguf", low_bit_types, TK_COUNT(low_bit_types), 1));
    return path;
}

loaded_model load_model(const char *path, tk_engine_options options)
{
    tk_error err;
    loaded_model model;
    assert_ok(tk_model_file_open(path, &model.model_file, &err));
    assert_ok(tk_engine_create(model.model_file, &options, &model.engine, &err));
    return model;
}

void unload_model(loaded_model *model)
{
    tk_engine_destroy(model->engine);
    tk_model_file_destroy(model->model_file);
}

int32_t *random_tokens(int count, int n_vocab, uint64_t seed)
{
    tk_random random = {seed};
    int32_t *tokens = calloc((size_t)count, sizeof *tokens);
    for (int i = 0; i < count; i++) tokens[i] = tk_random_int(&random, 0, n_vocab - 1);
    return tokens;
}

float *all_logits(tk_engine *engine, const int32_t *tokens, int count)
{
    tk_error err;
    tk_input input = {.tokens = tokens, .n_tokens = count, .n_outputs = count};
    float *logits = calloc((size_t)count * tk_engine_model(engine)->n_vocab, sizeof *logits);
    assert_ok(tk_sequence_create(engine, &input.sequence, &err));
    assert_ok(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err));
    tk_sequence_destroy(input.sequence);
    return logits;
}
