#include "model_file.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/random.h"
#include "engine/engine.h"
#include "engine/vision/patches.h"
#include "kernel/block.h"
#include "model/weights/pack.h"

enum { TENSOR_BYTES = 128 << 10, TOKENS = 3, SHAPES_REMEMBERED = 1 << 20 };

const char *fuzz_file_with_tensors(const char *name, const void *header, size_t size_bytes)
{
    static uint8_t filler[TENSOR_BYTES];
    if (!filler[0]) {
        tk_random random = {1};
        for (size_t i = 0; i < sizeof filler; i++) filler[i] = (uint8_t)tk_random_int(&random, 0x30, 0x3f);
    }
    const char *path = fuzz_file(name, header, size_bytes);
    FILE *file = fopen(path, "ab");
    FUZZ_REQUIRE(file && fwrite(filler, sizeof filler, 1, file) == 1 && fclose(file) == 0);
    return path;
}

void fuzz_remove(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    remove(path);
}

static void check_tensor(const tk_model_file *model_file, const tk_tensor *tensor)
{
    FUZZ_REQUIRE(tk_model_file_find(model_file, tensor->name) == tensor);
    struct stat file;
    FUZZ_REQUIRE(fstat(tensor->fd, &file) == 0 && tensor->offset + tensor->size_bytes <= (uint64_t)file.st_size);
    if (tensor->type >= TK_TYPE_COUNT) return;
    uint64_t size_bytes = tk_type_row_bytes(tensor->type, (size_t)tensor->dims[0]);
    for (int i = 1; i < TK_MAX_DIMS; i++) size_bytes *= (uint64_t)tensor->dims[i];
    FUZZ_REQUIRE(size_bytes == tensor->size_bytes);
}

static void check_operation(const tk_model *model, const tk_op *op)
{
    const int in = op->in_width, out = op->out_width;
    FUZZ_REQUIRE(in <= model->slot_widths[op->in] && out <= model->slot_widths[op->out]);
    FUZZ_REQUIRE(op->layer >= 0 && op->layer < model->n_layers && in > 0 && out > 0 && isfinite(op->scale));
    if (op->kind == TK_OP_NORM) FUZZ_REQUIRE(in == out && in % op->norm_width == 0);
    if (op->kind == TK_OP_ROPE)
        FUZZ_REQUIRE(op->rope < model->n_ropes && model->ropes[op->rope].dims <= model->layers[op->layer].head_dim);
    if (op->vector) FUZZ_REQUIRE(!isnan(op->vector[op->vector_floats - 1]));
    if (!tk_op_multiplies(op)) return;

    FUZZ_REQUIRE(op->matrix >= 0 && op->matrix + tk_op_matrices(model, op) <= model->n_matrices);
    const tk_matrix *last = &model->matrices[op->matrix + tk_op_matrices(model, op) - 1];
    const int parts = op->kind == TK_OP_EXPERT_MATMUL ? model->experts.n_chosen : 1;
    FUZZ_REQUIRE(last->n * parts == out && (last->k == in || last->k * parts == in));
    FUZZ_REQUIRE(last->type < TK_TYPE_COUNT && last->k % tk_type_describe(last->type).block_inputs == 0);
}

/* With memory of exactly the stated sizes, which the engine's mappings would hide from a sanitizer. */
static void check_packing(const tk_matrix *matrix, tk_type type)
{
    tk_error err;
    tk_packed packed = {type, matrix->k, matrix->n, NULL};
    packed.panels = tk_calloc(tk_packed_bytes(&packed), 1);
    void *scratch = tk_malloc(tk_pack_scratch_bytes(matrix));
    for (int part = 0; part < tk_pack_parts(matrix); part++)
        FUZZ_REQUIRE(tk_pack_part(matrix, &packed, part, scratch, &(uint64_t){0}, &err) == TK_OK);

    if (type == matrix->type && !matrix->awq_group) {
        const size_t row_bytes = (size_t)matrix->k * sizeof(float);
        float *from_panels = tk_malloc(row_bytes), *from_file = tk_malloc(row_bytes);
        FUZZ_REQUIRE(tk_matrix_row(matrix, &packed, matrix->n - 1, scratch, from_panels, &err) == TK_OK);
        FUZZ_REQUIRE(tk_matrix_row(matrix, &(tk_packed){0}, matrix->n - 1, scratch, from_file, &err) == TK_OK);
        FUZZ_REQUIRE(memcmp(from_panels, from_file, row_bytes) == 0);
        tk_free(from_panels);
        tk_free(from_file);
    }
    tk_free(scratch);
    tk_free(packed.panels);
}

static void run_tokens(const tk_model_file *model_file)
{
    setenv("TROIKA_HOME", fuzz_folder(), 1);
    const tk_engine_options options = {.threads = 1,
                                       .context = TOKENS,
                                       .memory_bytes = 256 * TK_MIB,
                                       .devices = "cpu",
                                       .micro_batches = (int[]){TOKENS - 1},
                                       .n_micro_batches = 1};
    tk_error err = {""};
    tk_engine *engine;
    if (!fuzz_accepted(tk_engine_create(model_file, &options, &engine, &err), &err)) return;
    const int n_vocab = tk_engine_model(engine)->n_vocab;
    tk_input input = {.tokens = (int32_t[TOKENS]){0, n_vocab - 1}, .n_tokens = TOKENS, .n_outputs = 2};
    float *logits = tk_calloc(2 * (size_t)n_vocab, sizeof *logits);
    FUZZ_REQUIRE(tk_sequence_create(engine, &input.sequence, &err) == TK_OK);
    fuzz_accepted(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err), &err);
    tk_free(logits);
    tk_sequence_destroy(input.sequence);
    tk_engine_destroy(engine);
}

/* Running is slow, and most changes to an input leave every size as it was. */
static bool is_new_shape(const tk_model *model)
{
    static bool seen[SHAPES_REMEMBERED];
    const int sizes[] = {model->n_ops,          model->layers[0].head_dim,
                         model->ropes[0].dims,  TK_MIN(model->layers[0].window, TOKENS),
                         model->recurrent.taps, model->recurrent.key_dim};
    uint64_t hash = XXH3_64bits(sizes, sizeof sizes);
    hash = XXH3_64bits_withSeed(model->slot_widths, sizeof model->slot_widths, hash);
    for (const tk_matrix *matrix = model->matrices; matrix < model->matrices + model->n_matrices; matrix++)
        hash = XXH3_64bits_withSeed(&matrix->type, sizeof matrix->type, hash);
    const bool is_new = !seen[hash % SHAPES_REMEMBERED];
    seen[hash % SHAPES_REMEMBERED] = true;
    return is_new;
}

static void check_model(const tk_model_file *model_file, tk_model *model)
{
    for (int i = 0; i < model->n_ops; i++) check_operation(model, &model->ops[i]);
    tk_model_set_context(model, model->trained_context);
    for (const tk_rope *rope = model->ropes; rope < model->ropes + model->n_ropes; rope++)
        FUZZ_REQUIRE(rope->dims % 2 == 0 && isfinite(rope->magnitude) &&
                     isfinite(rope->frequencies[rope->dims / 2 - 1]));
    if (!model->matrices[0].tensor || !is_new_shape(model)) return;

    for (int i = 0; i < model->n_matrices; i++) {
        const tk_matrix *matrix = &model->matrices[i];
        check_packing(matrix, matrix->type);
        if (tk_type_is_float(matrix->type) && matrix->k % TK_GROUP == 0)
            check_packing(matrix, i % 2 ? TK_Q4_0 : TK_Q8_0);
    }
    run_tokens(model_file);
}

/* One token's patches, or a whole tile where that has a fixed size. */
static void run_tile(const tk_model_file *model_file, const tk_tower *tower)
{
    const tk_layout_rules *rules = &tower->rules;
    const int columns = TK_MAX(rules->side / (rules->patch * rules->block), 1);
    int n_rows = columns * columns * tk_tower_patches_in_token(tower);
    if (n_rows > 256 || (tower->position_kind == TK_POSITIONS_BY_AXIS && tower->positions.n < 2 * rules->block)) return;
    const tk_engine_options options = {.threads = 1,
                                       .context = n_rows,
                                       .memory_bytes = 256 * TK_MIB,
                                       .devices = "cpu",
                                       .micro_batches = &n_rows,
                                       .n_micro_batches = 1,
                                       .role = TK_ROLE_TOWER};
    tk_error err = {""};
    tk_engine *engine;
    if (!fuzz_accepted(tk_engine_create(model_file, &options, &engine, &err), &err)) return;
    tk_model *model = (tk_model *)tk_engine_model(engine);
    FUZZ_REQUIRE(tk_patches_load_positions(model, 1, &err) == TK_OK);
    const size_t side = (size_t)columns * rules->block * rules->patch;
    uint8_t *pixels = tk_calloc(side, 3 * side);
    int32_t *tokens = tk_calloc((size_t)n_rows, sizeof *tokens);
    float *rows = tk_calloc((size_t)columns * columns, model->width * sizeof *rows);
    tk_image_tile tile = {.end = n_rows, .width = tk_patch_floats(tower), .columns = columns, .block = rules->block};
    tile.rows = tk_calloc((size_t)n_rows, tile.width * sizeof *tile.rows);
    tk_patches_fill(model, pixels, 3 * side, &tile);
    tk_input input = {NULL, tokens, n_rows, columns * columns, .mask = TK_MASK_BOTH_WAYS, .tiles = {&tile, 1}};
    FUZZ_REQUIRE(tk_sequence_create(engine, &input.sequence, &err) == TK_OK);
    FUZZ_REQUIRE(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .hidden = rows}, &err) == TK_OK);
    void *const owned[] = {pixels, tokens, rows, tile.rows};
    for (size_t i = 0; i < TK_COUNT(owned); i++) tk_free(owned[i]);
    tk_sequence_destroy(input.sequence);
    tk_engine_destroy(engine);
}

static void check_tower(const tk_model_file *model_file)
{
    tk_error err = {""};
    tk_model *model;
    if (!fuzz_accepted(tk_tower_create(model_file, &model, &err), &err)) return;
    for (int i = 0; i < model->n_ops; i++) check_operation(model, &model->ops[i]);
    if (model->matrices[0].tensor && is_new_shape(model)) {
        setenv("TROIKA_HOME", fuzz_folder(), 1);
        for (int i = 0; i < model->n_matrices; i++) check_packing(&model->matrices[i], model->matrices[i].type);
        run_tile(model_file, model->tower);
    }
    tk_model_destroy(model);
}

bool fuzz_model_file(const char *path)
{
    tk_error err = {""};
    tk_model_file *model_file;
    if (!fuzz_accepted(tk_model_file_open(path, &model_file, &err), &err)) return false;
    for (size_t i = 0; i < tk_model_file_tensor_count(model_file); i++)
        check_tensor(model_file, tk_model_file_tensor(model_file, i));
    tk_model *model;
    if (fuzz_accepted(tk_model_create(model_file, &model, &err), &err)) check_model(model_file, model);
    tk_model_destroy(model);
    if (fuzz_accepted(tk_model_create_mtp_layer(model_file, &model, &err), &err))
        for (int i = 0; i < model->n_ops; i++) check_operation(model, &model->ops[i]);
    tk_model_destroy(model);
    if (tk_tower_is_in(model_file)) check_tower(model_file);
    tk_model_file_destroy(model_file);
    return true;
}
