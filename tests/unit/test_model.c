/* From a model file to operations: their order, models without weights, and every refusal. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/half.h"
#include "base/util.h"
#include "file/json.h"
#include "model/model.h"
#include "support/gguf_writer.h"
#include "support/test.h"

#define MODELS FIXTURE("models/")

/* The model that the last load made. */
static tk_model_file *model_file;
static tk_model *model;
static tk_error err;

static int unload(void **state)
{
    (void)state;
    tk_model_destroy(model);
    tk_model_file_destroy(model_file);
    model = NULL;
    model_file = NULL;
    return 0;
}

static tk_status load(const char *path)
{
    unload(NULL);
    assert_ok(tk_model_file_open(path, &model_file, &err));
    return tk_model_create(model_file, &model, &err);
}

static tk_buffer read_fixture(const char *name, const char *ending)
{
    char path[1024];
    snprintf(path, sizeof path, MODELS "%s%s", name, ending);
    tk_buffer file = {0};
    assert_ok(tk_file_read(path, TK_MIB, &file, &err));
    return file;
}

/* Writes a fixture's config.json with `changes` applied: JSON members, with ' for ". Those set to "-" are removed. */
static void write_config(const char *scratch_name, const char *fixture, const char *changes)
{
    char text[2048];
    snprintf(text, sizeof text, "{%s}", changes);
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    tk_buffer file = read_fixture(fixture, "/config.json");
    json_t *config, *members, *value;
    assert_ok(tk_json_parse(file.data, file.size, &config, &err));
    assert_ok(tk_json_parse(text, strlen(text), &members, &err));
    const char *key;
    json_object_foreach (members, key, value) {
        if (json_is_string(value) && strcmp(json_string_value(value), "-") == 0)
            json_object_del(config, key);
        else
            json_object_set(config, key, value);
    }
    scratch_write(scratch_name, text, json_dumpb(config, text, sizeof text, JSON_COMPACT));
    json_decref(config);
    json_decref(members);
    tk_buffer_free(&file);
}

static tk_status load_config(const char *fixture, const char *changes)
{
    write_config("bare/config.json", fixture, changes);
    return load(scratch_path("bare"));
}

/* Overwrites the bytes that start `skip` after the first `marker`. */
static void patch(tk_buffer *file, const char *marker, size_t skip, const void *bytes, size_t size_bytes)
{
    char *at = memmem(file->data, file->size, marker, strlen(marker));
    assert_non_null(at);
    memcpy(at + skip, bytes, size_bytes);
}

/* With the fixture's weights, whose header has `after` in place of `before` unless that is NULL. */
static tk_status load_folder(const char *fixture, const char *changes, const char *before, const char *after)
{
    write_config("whole/config.json", fixture, changes);
    tk_buffer file = read_fixture(fixture, "/model.safetensors");
    if (before) patch(&file, before, 0, after, strlen(after));
    scratch_write("whole/model.safetensors", file.data, file.size);
    tk_buffer_free(&file);
    return load(scratch_path("whole"));
}

static tk_status load_file(tk_buffer *file)
{
    const char *path = scratch_write("model.gguf", file->data, file->size);
    tk_buffer_free(file);
    return load(path);
}

/* A GGUF without tensors. `settings` is "key=value ..."; sizes that it leaves out get small defaults. */
static tk_status load_metadata(const char *architecture, const char *settings)
{
    char text[1024], name[128];
    snprintf(text, sizeof text,
             "%s block_count=7 embedding_length=64 feed_forward_length=96 attention.head_count=4 vocab_size=100 "
             "context_length=512 attention.layer_norm_rms_epsilon=0.5",
             settings);
    tk_buffer file = {0};
    gguf_begin(&file, 0, 0);
    gguf_put_key(&file, "general.architecture", GGUF_STRING);
    gguf_put_string(&file, architecture);
    uint64_t n_keys = 1;
    for (char *key = strtok(text, "= "); key; key = strtok(NULL, "= ")) {
        char *value = strtok(NULL, " "), *end;
        snprintf(name, sizeof name, "%s=", key);
        if (key >= text + strlen(settings) && strstr(settings, name)) continue;
        snprintf(name, sizeof name, "%s.%s", architecture, key);
        const float number = strtof(value, &end);
        gguf_put_key(&file, name, *end ? GGUF_STRING : GGUF_F32);
        if (*end)
            gguf_put_string(&file, value);
        else
            gguf_put(&file, tk_float_bits(number), sizeof number);
        n_keys++;
    }
    memcpy(file.data + 16, &n_keys, sizeof n_keys);
    return load_file(&file);
}

static const tk_op *find_op(const char *name)
{
    for (int i = 0; i < model->n_ops; i++)
        if (strcmp(model->ops[i].name, name) == 0) return &model->ops[i];
    fail_msg("no operation %s", name);
    return NULL;
}

static const tk_matrix *find_matrix(const char *name)
{
    return &model->matrices[find_op(name)->matrix];
}

/* `expected` has each layer's window, followed by a space. */
static void assert_windows(const char *expected)
{
    char found[256] = "";
    for (int i = 0; i < model->n_layers; i++) sprintf(found + strlen(found), "%d ", model->layers[i].window);
    assert_string_equal(found, expected);
}

/* `expected` has the names, with | between stages and * before the first that runs only on outputs. */
static void assert_layer(int layer, const char *expected)
{
    char found[512] = "";
    const tk_op *last = NULL;
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        if (op->layer != layer) continue;
        assert_true(last ? op->stage - last->stage <= 1U : op->stage == TK_STAGE_G1);
        const char *gap = !last ? "" : op->stage != last->stage ? " | " : " ";
        const bool changes = op->outputs_only != (last && last->outputs_only);
        sprintf(found + strlen(found), "%s%s%s", gap, changes ? "*" : "", op->name);
        last = op;
    }
    assert_string_equal(found, expected);
}

static void lists_operations_in_the_order_that_devices_fuse(void **state)
{
    (void)state;
    assert_ok(load(MODELS "llama.gguf"));
    assert_layer(0, "token_embd attn_norm attn_q attn_k attn_v rope_q rope_k kv_write | attention | attn_output add "
                    "ffn_norm ffn_gate ffn_up ffn_glu ffn_down add");
    assert_ok(load(MODELS "gemma3"));
    assert_layer(5, "attn_norm attn_q attn_k attn_v attn_q_norm attn_k_norm rope_q rope_k kv_write *select_residual "
                    "select_query | attention | attn_output post_attention_norm add ffn_norm ffn_gate ffn_up ffn_glu "
                    "ffn_down post_ffw_norm add output_norm output");
    assert_int_equal(model->matrices[0].k, 32);
    assert_int_equal(model->matrices[0].n, model->n_vocab);
}

static void splits_joined_tensors(void **state)
{
    (void)state;
    assert_ok(load(MODELS "phi3-awq32"));
    assert_ptr_equal(find_matrix("attn_v")->tensor, find_matrix("attn_q")->tensor);
    assert_int_equal(find_matrix("attn_k")->first_row, 64);
    assert_int_equal(find_matrix("attn_v")->first_row, 96);
    assert_int_equal(find_matrix("ffn_up")->first_row, 96);
    assert_int_equal(find_matrix("ffn_up")->type, TK_AWQ32);
    assert_int_equal(find_matrix("output")->type, TK_F16);
}

static void ties_the_head_only_when_it_is_the_embedding(void **state)
{
    (void)state;
    assert_ok(load(MODELS "qwen2"));
    assert_int_equal(find_op("output")->matrix, 0);
    assert_ok(load(MODELS "llama-bias")); /* stores it twice */
    assert_int_equal(find_op("output")->matrix, 0);
    assert_ok(load_folder("llama", "'tie_word_embeddings': true", NULL, NULL));
    assert_string_equal(find_matrix("output")->tensor->name, "lm_head.weight");
    assert_fails(load_folder("qwen2", "'tie_word_embeddings': false", NULL, NULL), TK_INVALID,
                 "tensor lm_head.weight is missing");
}

static void plans_a_config_without_weights(void **state)
{
    (void)state;
    assert_ok(load_config("gemma3", "'dtype': 'bfloat16'"));
    for (int i = 0; i < model->n_ops; i++) assert_null(model->ops[i].vector);
    for (int i = 0; i < model->n_matrices; i++) {
        assert_null(model->matrices[i].tensor);
        assert_int_equal(model->matrices[i].type, TK_BF16);
    }
    assert_int_equal(model->n_matrices, 1 + 6 * 7);

    assert_ok(load_config("qwen2-awq128", "'quantization_config': {'quant_method': 'awq', 'group_size': -1}"));
    assert_int_equal(find_matrix("ffn_down")->type, TK_AWQ128);
    assert_int_equal(find_matrix("ffn_down")->awq_group, 256);
    assert_int_equal(find_matrix("token_embd")->type, TK_F16);
}

static void counts_the_weights_of_published_models(void **state)
{
    (void)state;
    static const struct {
        const char *path;
        double billions;
    } cases[] = {
        {SHARED("data/shapes/llama3-8b"), 8.03},   {SHARED("data/shapes/llama3-70b"), 70.55},
        {SHARED("data/shapes/phi3.5-mini"), 3.82}, {SHARED("data/shapes/qwen2.5-14b"), 14.77},
        {SHARED("data/shapes/qwen3-1.7b"), 1.72},  {SHARED("data/shapes/r1-distill-qwen-1.5b"), 1.78},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        skip_without(cases[i].path);
        assert_ok(load(cases[i].path));
        double weights = 0;
        for (int m = 0; m < model->n_matrices; m++) weights += (double)model->matrices[m].k * model->matrices[m].n;
        assert_float_equal(weights / 1e9, cases[i].billions, 0.005);
    }
}

static void fills_a_sparse_text_config_from_defaults(void **state)
{
    (void)state;
    assert_ok(load_config("gemma3-multimodal", "'text_config': {'hidden_size': 2560, 'num_hidden_layers': 7, "
                                               "'sliding_window': 1024, 'rope_scaling': {'rope_type': 'linear', "
                                               "'factor': 8}}"));
    assert_int_equal(model->slot_widths[TK_SLOT_QUERY], 8 * 256);
    assert_int_equal(model->slot_widths[TK_SLOT_KEY], 4 * 256);
    assert_int_equal(model->n_vocab, 262208);
    assert_windows("1024 1024 1024 1024 1024 0 1024 ");
    assert_float_equal(model->ropes[0].frequencies[64] * 8000, 1, 1e-6);
    assert_float_equal(model->ropes[1].frequencies[64] * 100, 1, 1e-6);
}

static void reads_windows(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"mistral", "'sliding_window': '-'", "4096 4096 "},
        {"mistral", "'sliding_window': null", "0 0 "},
        {"mistral", "'layer_types': ['full_attention', 'sliding_attention']", "0 24 "},
        {"llama", "'sliding_window': 8", "0 0 "},
        {"qwen2", "", "0 0 "},
        {"qwen2", "'use_sliding_window': true, 'max_window_layers': 1", "0 16 "},
        {"gemma3", "'layer_types': '-', 'sliding_window_pattern': 3", "24 24 0 24 24 0 "},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        assert_ok(load_config(cases[i][0], cases[i][1]));
        assert_windows(cases[i][2]);
    }
    assert_ok(load_metadata("gemma3", "attention.sliding_window=8 attention.sliding_window_pattern=4"));
    assert_windows("8 8 8 0 8 8 8 ");
    assert_ok(load_metadata("gemma3", ""));
    assert_windows("0 0 0 0 0 0 0 ");
}

static void knows_gemma_27b_by_its_depth(void **state)
{
    (void)state;
    assert_ok(load_metadata("gemma3", "block_count=62 embedding_length=5376 attention.head_count=32 "
                                      "attention.key_length=128"));
    assert_float_equal(find_op("attention")->scale, 1 / sqrt(168), 1e-7);
    assert_ok(load_metadata("gemma3", "block_count=48 embedding_length=3840 attention.head_count=16 "
                                      "attention.key_length=256"));
    assert_float_equal(find_op("attention")->scale, 1 / sqrt(256), 1e-7);
}

static void takes_long_factors_only_past_the_original_context(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++) {
        assert_ok(load(i / 2 ? MODELS "phi3" : MODELS "phi3.gguf"));
        tk_model_set_context(model, 96 + i % 2);
        assert_int_equal(model->ropes[0].dims, 12);
        assert_float_equal(model->ropes[0].frequencies[0], (i % 2 ? 1 / 1.2 : 1), 1e-6);
    }
}

static void yarn_lengthens_the_context(void **state)
{
    (void)state;
    assert_ok(load_config("qwen2", "'rope_scaling': {'type': 'yarn', 'factor': 4}"));
    assert_int_equal(model->trained_context, 4 * 2048);
    assert_ok(
        load_metadata("qwen3", "rope.scaling.type=yarn rope.scaling.factor=4 rope.scaling.yarn_attn_factor=0.88"));
    assert_int_equal(model->trained_context, 4 * 512);
    assert_float_equal(model->ropes[0].magnitude, (1 + 0.1 * log(4)), 1e-6);
}

typedef struct {
    const char *model, *changes;
    tk_status status;
    const char *words;
} refusal;

static void check_refusals(const refusal *cases, size_t count, tk_status (*loader)(const char *, const char *))
{
    for (const refusal *c = cases; c < cases + count; c++) {
        const tk_status status = loader(c->model, c->changes);
        if (status != c->status || !strstr(err.message, c->words))
            fail_msg("%s: status %d, \"%s\"", c->changes, status, status == TK_OK ? "" : err.message);
        assert_null(model);
    }
}

#define AWQ(members) "'quantization_config': {'quant_method': 'awq', " members "}"

static void refuses_bad_configs_by_name(void **state)
{
    (void)state;
    static const refusal cases[] = {
        {"llama", "'model_type': 'mixtral'", TK_UNSUPPORTED,
         "\"mixtral\" is not supported: troika runs llama, mistral, qwen2, qwen3, phi3, gemma3"},
        {"llama", "'model_type': '-'", TK_INVALID, "config.json: model_type is missing"},
        {"llama", "'model_type': 3", TK_INVALID, "model_type is 3: want a string"},
        {"llama", "'hidden_size': '-'", TK_INVALID, "hidden_size is missing"},
        {"llama", "'hidden_size': '32'", TK_INVALID, "hidden_size is \"32\": want a whole number"},
        {"llama", "'hidden_size': 32.5", TK_INVALID, "hidden_size is 32.5"},
        {"llama", "'hidden_size': 2", TK_INVALID, "heads have 0 values"},
        {"llama", "'hidden_size': 8192", TK_LIMIT, "heads have 2048 values"},
        {"llama", "'intermediate_size': [64]", TK_INVALID, "want a list of"},
        {"llama", "'num_hidden_layers': 2, 'intermediate_size': [64, 0]", TK_INVALID, "want a whole number from 1"},
        {"llama", "'num_attention_heads': 0", TK_INVALID, "num_attention_heads is 0"},
        {"llama", "'num_key_value_heads': 3", TK_INVALID, "is 3: want a divisor of the 4 attention heads"},
        {"llama", "'vocab_size': 1e30", TK_LIMIT, "vocab_size is 1e+30"},
        {"llama", "'head_dim': 7", TK_INVALID, "want an even number"},
        {"llama", "'rms_norm_eps': 0", TK_INVALID, "rms_norm_eps is 0: want a finite positive number"},
        {"llama", "'rms_norm_eps': 1e-60", TK_INVALID, "rms_norm_eps is 1e-60"},
        {"llama", "'rms_norm_eps': NaN", TK_INVALID, "rms_norm_eps"},
        {"llama", "'rope_theta': NaN", TK_INVALID, "rope_theta"},
        {"llama", "'rope_theta': Infinity", TK_INVALID, "rope_theta"},
        {"llama", "'rope_theta': -1", TK_INVALID, "rope_theta is -1"},
        {"llama", "'attention_bias': 'yes'", TK_INVALID, "want true or false"},
        {"llama", "'hidden_act': 'relu'", TK_UNSUPPORTED, "hidden_act is \"relu\""},
        {"llama", "'num_local_experts': 8", TK_UNSUPPORTED, "mixture of experts"},
        {"llama", "'is_causal': false", TK_UNSUPPORTED, "not causal"},
        {"llama", "'partial_rotary_factor': 0.5", TK_UNSUPPORTED, "rotates whole heads"},
        {"llama", "'rope_scaling': 2", TK_INVALID, "rope_scaling is 2: want an object"},
        {"llama", "'rope_scaling': {'type': 'dynamic'}", TK_UNSUPPORTED, "rope_scaling.type is \"dynamic\""},
        {"llama", "'rope_scaling': {'type': 'linear'}", TK_INVALID, "rope_scaling.factor is missing"},
        {"llama", "'rope_scaling': {'type': 'linear', 'factor': 1e-37}", TK_INVALID, "want finite angles"},
        {"llama", "'rope_scaling': {'mrope_section': [1, 1, 2]}", TK_UNSUPPORTED, "multi-section"},
        {"llama", "'rope_parameters': {'full_attention': {}}", TK_UNSUPPORTED, "only for gemma3"},
        {"phi3", "'partial_rotary_factor': 0.45", TK_INVALID, "an even part of a head's 16 values"},
        {"phi3", "'partial_rotary_factor': 1", TK_INVALID, "short_factor is a list of 6: want a list of 8"},
        {"phi3", "'rope_scaling': {'type': 'su', 'short_factor': [1, 1, 0, 1, 1, 1]}", TK_INVALID,
         "short_factor[2] is 0"},
        {"qwen3", "'layer_types': ['full_attention']", TK_INVALID, "want a list of 2"},
        {"qwen3", "'layer_types': ['full_attention', 'linear_attention']", TK_UNSUPPORTED,
         "layer_types[1] is \"linear_attention\""},
        {"qwen3", "'layer_types': ['full_attention', 'sliding_attention']", TK_INVALID, "no sliding window"},
        {"gemma3", "'final_logit_softcapping': 30", TK_UNSUPPORTED, "soft-capping"},
        {"gemma3", "'attn_logit_softcapping': 50", TK_UNSUPPORTED, "soft-capping"},
        {"gemma3", "'hidden_activation': 'gelu'", TK_UNSUPPORTED, "hidden_activation is \"gelu\""},
        {"llama", "'use_bidirectional_attention': true", TK_UNSUPPORTED, "not causal"},
        {"gemma3-multimodal", "'text_config': {'head_dim': -2}", TK_INVALID, "text_config.head_dim is -2"},
        {"qwen3moe", "'num_experts_per_tok': 9", TK_LIMIT, "from 1 to 8"},
        {"qwen3moe", "'mlp_only_layers': [0]", TK_UNSUPPORTED, "every layer must have experts"},
        {"qwen3moe", "'decoder_sparse_step': 2", TK_UNSUPPORTED, "every layer must have experts"},
        {"gemma4", "'global_head_dim': 33", TK_INVALID, "global_head_dim is 33"},
        {"gemma4", "'use_bidirectional_attention': 'all'", TK_UNSUPPORTED, "not causal"},
        {"gemma4", "'per_layer_config': {'1': {'head_dim': 32}}", TK_UNSUPPORTED, "one head size for each kind"},
        {"gemma4", "'per_layer_config': {'1': {'sliding_window': 4}}", TK_UNSUPPORTED, "a layer may set only"},
        {"smollm3", "'use_sliding_window': true", TK_UNSUPPORTED, "only without a window"},
        {"granite4", "'layer_types': ['attention', 'mamba']", TK_UNSUPPORTED, "Mamba layers are not supported"},
        {"granite4", "'num_local_experts': 8", TK_UNSUPPORTED, "a mixture of experts"},
        {"granite", "'residual_multiplier': 0", TK_INVALID, "residual_multiplier is 0"},
        {"ministral3", "'rope_parameters': '-'", TK_INVALID, "rope_parameters is missing"},
        {"lfm2", "'conv_bias': true", TK_UNSUPPORTED, "a convolution's bias"},
        {"lfm2", "'layer_types': ['conv', 'conv', 'conv']", TK_UNSUPPORTED, "at least one layer must have attention"},
        {"lfm2moe", "'routed_scaling_factor': 2", TK_UNSUPPORTED, "scaling the experts"},
        {"gpt-oss", "'swiglu_limit': 5", TK_UNSUPPORTED, "swiglu_limit is 5: want 7"},
        {"qwen35moe", "'linear_num_key_heads': 4", TK_INVALID, "want a divisor of the 6 value heads"},
        {"qwen35moe", "'linear_key_head_dim': 15", TK_INVALID, "want an even number"},
        {"qwen35moe", "'linear_conv_kernel_dim': 0", TK_INVALID, "linear_conv_kernel_dim is 0"},
        {"qwen35moe", "'layer_types': '-'", TK_UNSUPPORTED, "at least one layer must have attention"},
        {"qwen35moe", "'layer_types': ['mamba', 'full_attention', 'mamba']", TK_UNSUPPORTED, "layer_types[0]"},
        {"llama", "'quantization_config': {'quant_method': 'gptq'}", TK_UNSUPPORTED, "\"gptq\""},
        {"llama", "'quantization_config': {'quant_method': 'fp8'}", TK_UNSUPPORTED, "\"fp8\""},
        {"llama", "'quantization_config': {'load_in_4bit': true}", TK_UNSUPPORTED, "bitsandbytes"},
        {"llama", "'quantization': {'bits': 4}", TK_UNSUPPORTED, "MLX"},
        {"llama", AWQ("'bits': 8"), TK_UNSUPPORTED, "bits is 8"},
        {"llama", AWQ("'zero_point': false"), TK_UNSUPPORTED, "zero_point is false"},
        {"llama", AWQ("'version': 'GEMV'"), TK_UNSUPPORTED, "version is \"GEMV\""},
        {"llama", AWQ("'format': 'marlin'"), TK_UNSUPPORTED, "format is \"marlin\""},
        {"llama", AWQ("'group_size': 48"), TK_UNSUPPORTED, "group_size is 48"},
        {"llama", AWQ("'group_size': 64"), TK_UNSUPPORTED, "q_proj has 32 inputs in AWQ groups of 64"},
    };
    check_refusals(cases, TK_COUNT(cases), load_config);
}

static void each_size_holds_at_its_limit(void **state)
{
    (void)state;
    static const struct {
        const char *model, *others, *key;
        int limit;
    } cases[] = {
        {"llama", "", "num_hidden_layers", 1024},
        {"llama", "'head_dim': 8,", "hidden_size", 1 << 18},
        {"llama", "", "intermediate_size", 1 << 18},
        {"llama", "'head_dim': 8,", "num_attention_heads", 512},
        {"llama", "'head_dim': 8, 'num_attention_heads': 512,", "num_key_value_heads", 512},
        {"llama", "", "head_dim", 512},
        {"llama", "", "vocab_size", 1 << 22},
        {"qwen3moe", "'num_hidden_layers': 1024,", "num_experts", 1024},
        {"qwen3moe", "'num_experts': 1024,", "num_experts_per_tok", 64},
        {"qwen3moe", "'num_experts': 1024, 'num_experts_per_tok': 64,", "moe_intermediate_size", 1 << 18},
        {"qwen35moe", "", "shared_expert_intermediate_size", 1 << 18},
        {"qwen35moe", "", "linear_conv_kernel_dim", 16},
        {"qwen35moe", "", "linear_num_value_heads", 512},
        {"qwen35moe", "'linear_num_value_heads': 512,", "linear_num_key_heads", 512},
        {"qwen35moe", "", "linear_key_head_dim", 512},
        {"qwen35moe", "", "linear_value_head_dim", 512},
    };
    char changes[256];
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        snprintf(changes, sizeof changes, "%s '%s': %d", cases[i].others, cases[i].key, cases[i].limit);
        assert_ok(load_config(cases[i].model, changes));
        snprintf(changes, sizeof changes, "%s '%s': %d", cases[i].others, cases[i].key, cases[i].limit + 1);
        assert_fails(load_config(cases[i].model, changes), TK_LIMIT, cases[i].key);
    }
    assert_ok(load_config("llama", "'max_position_embeddings': 16777217"));
    assert_int_equal(model->trained_context, 1 << 24);
}

static void refuses_bad_metadata_by_name(void **state)
{
    (void)state;
    static const refusal cases[] = {
        {"mamba", "", TK_UNSUPPORTED, "model.gguf: architecture \"mamba\" is not supported"},
        {"llama", "expert_count=8", TK_UNSUPPORTED,
         "llama.expert_count is 8: in this architecture, a mixture of experts"},
        {"llama", "block_count=0", TK_INVALID, "llama.block_count is 0"},
        {"llama", "block_count=many", TK_INVALID, "llama.block_count is \"many\""},
        {"llama", "attention.head_count_kv=8", TK_INVALID, "want a divisor"},
        {"llama", "attention.key_length_swa=8", TK_UNSUPPORTED, "want the length of keys, 16"},
        {"gemma3", "attention.shared_kv_layers=7", TK_INVALID, "layer 0 shares keys and values"},
        {"gemma3", "attention.shared_kv_layers=2 attention.sliding_window=8", TK_INVALID, "layer 5 shares keys"},
        {"llama", "attention.value_length=8", TK_UNSUPPORTED, "want the length of keys, 16"},
        {"llama", "attention.layer_norm_rms_epsilon=nan", TK_INVALID, "epsilon is nan"},
        {"llama", "rope.freq_base=inf", TK_INVALID, "freq_base is inf"},
        {"llama", "rope.dimension_count=18", TK_LIMIT, "from 2 to 16"},
        {"llama", "rope.dimension_count=7", TK_INVALID, "want an even number"},
        {"llama", "rope.scaling.type=dynamic", TK_UNSUPPORTED, "\"dynamic\""},
        {"qwen3", "attention.causal=0", TK_UNSUPPORTED, "not causal"},
        {"qwen3", "rope.scaling.type=yarn rope.scaling.yarn_log_multiplier=1", TK_UNSUPPORTED, "variant of YaRN"},
        {"qwen3moe", "", TK_INVALID, "qwen3moe.expert_count is missing"},
        {"qwen3moe", "expert_weights_scale=2", TK_UNSUPPORTED, "scaling the experts"},
        {"qwen35", "full_attention_interval=1", TK_INVALID, "qwen35.ssm.group_count is missing"},
        {"qwen35", "nextn_predict_layers=99", TK_LIMIT, "nextn_predict_layers is 99"},
        {"qwen3", "final_logit_softcapping=30", TK_UNSUPPORTED, "soft-capping"},
    };
    check_refusals(cases, TK_COUNT(cases), load_metadata);
}

static void refuses_weights_that_contradict_the_config(void **state)
{
    (void)state;
    assert_fails(load_folder("llama", "'intermediate_size': 48", NULL, NULL), TK_INVALID,
                 "tensor model.layers.0.mlp.gate_proj.weight has shape [64, 32]: want [48, 32]");
    assert_fails(load_folder("llama", "'num_hidden_layers': 3", NULL, NULL), TK_INVALID,
                 "tensor model.layers.2.input_layernorm.weight is missing");
    assert_fails(load_folder("llama", "'num_hidden_layers': 1", NULL, NULL), TK_UNSUPPORTED, "model.layers.1.");
    assert_fails(load_folder("qwen3moe", "'moe_intermediate_size': 64", NULL, NULL), TK_INVALID,
                 "tensor model.layers.0.mlp.experts.0.gate_proj.weight has shape [32, 32]: want [64, 32]");
    assert_fails(load_folder("qwen35moe", "'moe_intermediate_size': 16", NULL, NULL), TK_INVALID,
                 "tensor model.layers.0.mlp.experts.gate_up_proj has shape [8, 64, 32]: want [8, 32, 32]");
    assert_fails(load_folder("qwen35moe", "'linear_conv_kernel_dim': 3", NULL, NULL), TK_INVALID,
                 "conv1d.weight has shape [160, 1, 4]: want [160, 1, 3]");
    assert_fails(load_folder("llama", "'mlp_bias': true", NULL, NULL), TK_INVALID, "gate_proj.bias is missing");
    assert_fails(load_folder("llama-bias", "'mlp_bias': false", NULL, NULL), TK_UNSUPPORTED,
                 "_proj.bias has no place in a llama model");
    assert_fails(load_folder("llama", "", "\"F32\"", "\"I32\""), TK_UNSUPPORTED,
                 "has type I32: the supported types are F32, F16, BF16");
    assert_fails(load_folder("qwen2-awq128", AWQ("'group_size': 32"), NULL, NULL), TK_INVALID,
                 "q_proj.qzeros has shape [1, 16]: want [4, 16]");
    assert_fails(load_folder("qwen2-awq128", "", "\"I32\"", "\"F32\""), TK_INVALID, "has type F32: want I32");
    assert_fails(load_folder("qwen2-awq128", "'quantization_config': null", NULL, NULL), TK_INVALID,
                 "no quantization_config");
    /* The new name is as long as the old, with the spaces after it. */
    assert_fails(
        load_folder("qwen2-awq128", "", "model.layers.0.mlp.up_proj.qweight\"", "model.embed_tokens.qweight\"        "),
        TK_UNSUPPORTED, "model.embed_tokens is quantised");
}

static tk_status load_with_first_value(const char *tensor, float value)
{
    assert_ok(load(MODELS "llama.gguf"));
    tk_buffer file = read_fixture("llama", ".gguf");
    memcpy(file.data + tk_model_file_find(model_file, tensor)->offset, &value, sizeof value);
    return load_file(&file);
}

static void refuses_bad_gguf_tensors(void **state)
{
    (void)state;
    assert_fails(load_with_first_value("blk.1.ffn_norm.weight", NAN), TK_INVALID,
                 "tensor blk.1.ffn_norm.weight holds nan at index 0");
    assert_fails(load_with_first_value("rope_freqs.weight", 0), TK_INVALID, "want positive values");

    const char *name = "blk.0.attn_q.weight";
    const uint32_t q8_1 = 9;
    tk_buffer file = read_fixture("llama", ".gguf");
    patch(&file, name, strlen(name) + sizeof(uint32_t) + 2 * sizeof(uint64_t), &q8_1, sizeof q8_1);
    assert_fails(load_file(&file), TK_UNSUPPORTED,
                 "tensor blk.0.attn_q.weight has type Q8_1: the supported types are F32, F16, BF16, Q4_0, Q4_1, Q5_0, "
                 "Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, "
                 "IQ2_XXS, IQ1_M, IQ1_S");

    file = read_fixture("llama", ".gguf");
    patch(&file, "rope_freqs", 0, "rope_other", strlen("rope_other"));
    assert_fails(load_file(&file), TK_UNSUPPORTED, "tensor rope_other.weight has no place");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_operations_in_the_order_that_devices_fuse),
        cmocka_unit_test(splits_joined_tensors),
        cmocka_unit_test(ties_the_head_only_when_it_is_the_embedding),
        cmocka_unit_test(plans_a_config_without_weights),
        cmocka_unit_test(counts_the_weights_of_published_models),
        cmocka_unit_test(fills_a_sparse_text_config_from_defaults),
        cmocka_unit_test(reads_windows),
        cmocka_unit_test(knows_gemma_27b_by_its_depth),
        cmocka_unit_test(takes_long_factors_only_past_the_original_context),
        cmocka_unit_test(yarn_lengthens_the_context),
        cmocka_unit_test(refuses_bad_configs_by_name),
        capped_test(each_size_holds_at_its_limit),
        cmocka_unit_test(refuses_bad_metadata_by_name),
        cmocka_unit_test(refuses_weights_that_contradict_the_config),
        cmocka_unit_test(refuses_bad_gguf_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
