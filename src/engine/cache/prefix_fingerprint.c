#include "engine/cache/prefix_fingerprint.h"

#include <string.h>

#include <xxhash.h>

#include "engine/internal.h"
#include "model/weights/fingerprint.h"

const tk_arithmetic_version tk_arithmetic_versions[] = {
    {"ref", {0xb2d591c57297b509, 0x9b8cd7ea38c344be, 0xb38e4b2df79cb06a}},
    {"avx2", {0x566e4c7853f00f21, 0x9b8cd7ea38c344be, 0xed0af3f75e769b79}},
    {"avx-vnni", {0xdf6cd249b9cb622a, 0x78f2391bdc95408b, 0x58c1565223479e16}},
    {"avx512", {0x9cac01df1daddfe2, 0x9b8cd7ea38c344be, 0x4c784a62265c7373}},
    {"avx512-vnni", {0x8d91d87c2356e825, 0x78f2391bdc95408b, 0xc8cfbf4eef3d9e8e}},
    {"avx512-zen", {0xac01f9dc7c01abd8, 0xdd6d44f043d964f0, 0xb5323c949d331a67}},
    {"neon", {0xa4b02f38020b938c, 0x9b8cd7ea38c344be, 0xb26b3426e0292e28}},
    {"neon-dotprod", {0xa3d0eb5c93ebfa95, 0x9b8cd7ea38c344be, 0xab6ce3fb14eddb8e}},
    {"neon-i8mm", {0xa3d0eb5c93ebfa95, 0x9b8cd7ea38c344be, 0xab6ce3fb14eddb8e}},
    {0},
};

static void mix(uint64_t *hash, const void *data, size_t size_bytes)
{
    *hash = XXH3_64bits_withSeed(data, size_bytes, *hash);
}

#define MIX_NUMBERS(hash, ...)                  \
    do {                                        \
        const double numbers[] = {__VA_ARGS__}; \
        mix(hash, numbers, sizeof numbers);     \
    } while (0)

static tk_status mix_arithmetic(uint64_t *hash, const tk_model *model, const char *kernels, tk_error *err)
{
    const tk_arithmetic_version *version = tk_arithmetic_versions;
    while (version->kernels && strcmp(version->kernels, kernels) != 0) version++;
    if (!version->kernels) return tk_fail(err, TK_UNSUPPORTED, "the kernels %s have no arithmetic version", kernels);
    const bool is_used[TK_ARITHMETIC_COUNT] = {
        [TK_ARITHMETIC_USUAL] = true,
        [TK_ARITHMETIC_Q8_0_CACHE] = model->kv.is_q8_0,
        [TK_ARITHMETIC_RECURRENT] = model->recurrent.n_layers || model->experts.count,
    };
    mix(hash, kernels, strlen(kernels));
    for (int i = 0; i < TK_ARITHMETIC_COUNT; i++)
        if (is_used[i]) mix(hash, &version->digests[i], sizeof *version->digests);
    return TK_OK;
}

static void mix_operations(uint64_t *hash, const tk_model *model)
{
    const tk_layer *first = model->layers;
    MIX_NUMBERS(hash, model->n_layers, first->n_heads, first->n_kv_heads, first->head_dim, model->norm_epsilon);
    for (const tk_layer *layer = first; layer < first + model->n_layers; layer++) {
        MIX_NUMBERS(hash, layer->window);
        /* The matrices fix the counts of heads. What is usual is left out, so that stored pages keep their names. */
        if (layer->head_dim != first->head_dim || layer->part || layer->state == TK_STATE_SHARED)
            MIX_NUMBERS(hash, layer->head_dim, layer->part, layer->source);
    }
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        MIX_NUMBERS(hash, op->kind, op->in, op->other, op->out, op->matrix, op->norm_width, op->rope, op->scale);
        if (op->cap > 0) MIX_NUMBERS(hash, op->cap);
        if (op->vector) mix(hash, op->vector, op->vector_floats * sizeof *op->vector);
    }
    const tk_recurrent_shape *shape = &model->recurrent;
    if (shape->n_layers)
        MIX_NUMBERS(hash, shape->n_key_heads, shape->key_dim, shape->value_dim, shape->taps, shape->tiled,
                    TK_DELTA_COLUMNS);
    if (model->experts.count) MIX_NUMBERS(hash, model->experts.n_chosen, model->experts.normalized);
    for (const tk_rope *rope = model->ropes; rope < model->ropes + model->n_ropes; rope++) {
        MIX_NUMBERS(hash, rope->dims, rope->adjacent, rope->magnitude);
        if (rope->growth_step) MIX_NUMBERS(hash, rope->growth, rope->growth_step);
        mix(hash, rope->frequencies, (size_t)rope->dims / 2 * sizeof *rope->frequencies);
    }
}

tk_status tk_prefix_fingerprint(const tk_engine *engine, uint64_t *out, tk_error *err)
{
    const tk_model *model = engine->model;
    uint64_t hash = 0;
    TK_TRY(mix_arithmetic(&hash, model, engine->machine.kernels->name, err));
    MIX_NUMBERS(&hash, TK_PAGE_TOKENS, TK_PANEL_COLUMNS, tk_kv_pool_usage(engine->kv).page_bytes);
    mix_operations(&hash, model);
    for (int i = 0; i < model->n_matrices; i++) {
        uint64_t digest = engine->binding.host->digests[i];
        if (!digest) TK_TRY(tk_matrix_digest(&model->matrices[i], &digest, err));
        hash = tk_matrix_fingerprint(&model->matrices[i], engine->types[i], digest, hash);
    }
    *out = hash ? hash : 1;
    return TK_OK;
}

uint64_t tk_prefix_source_stamp(const tk_engine *engine)
{
    uint64_t stamp = 0;
    for (int i = 0; i < engine->model->n_matrices; i++)
        if (!engine->binding.host->digests[i]) stamp += tk_matrix_changed_ns(&engine->model->matrices[i]);
    return stamp;
}
