#include "model/builder/pooling.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "file/json.h"
#include "file/json_value.h"

enum { GGUF_NONE, GGUF_MEAN, GGUF_FIRST, GGUF_LAST, GGUF_RANK };

static bool failed(const tk_builder *b)
{
    return b->settings.first->status != TK_OK;
}

/* NULL after a failure. */
static tk_pooler *begin(tk_builder *b, tk_pooler_rows rows)
{
    if (failed(b)) return NULL;
    if (!b->model->pooler) b->model->pooler = tk_calloc(1, sizeof *b->model->pooler);
    tk_pooler *pooler = b->model->pooler;
    if (!pooler) {
        TK_FAIL_FIRST_MEMORY(b->settings.first);
        return NULL;
    }
    pooler->rows = rows;
    if (!pooler->n_dense) pooler->width = b->model->width;
    return pooler;
}

/* NULL after a failure. */
static tk_dense *add_dense(tk_builder *b, int n_outputs)
{
    tk_pooler *pooler = b->model->pooler;
    if (!failed(b) && pooler->n_dense == TK_MAX_DENSE)
        TK_FAIL_FIRST(b->settings.first, TK_LIMIT, "over %d dense layers follow the pooling", TK_MAX_DENSE);
    if (failed(b)) return NULL;
    tk_dense *dense = &pooler->dense[pooler->n_dense++];
    *dense = (tk_dense){.n_inputs = pooler->width, .n_outputs = n_outputs};
    pooler->width = n_outputs;
    return dense;
}

static void bind_dense(tk_builder *b, tk_binder *binder, const char *module, int n_outputs, bool has_tanh)
{
    tk_dense *dense = add_dense(b, n_outputs);
    if (!dense) return;
    dense->has_tanh = has_tanh;
    dense->weights = tk_bind_floats(binder, module, dense->n_inputs, tk_all_rows(n_outputs));
    if (tk_bind_peek(binder, module, "bias"))
        dense->biases = tk_bind_vector(binder, module, "bias", tk_all_rows(n_outputs));
}

static int count_rows(const tk_builder *b, const char *module)
{
    const tk_tensor *tensor = tk_bind_peek(&b->binder, module, "weight");
    return tensor ? (int)TK_MAX(TK_MIN(tensor->dims[1], TK_MAX_WIDTH), 1) : 1;
}

void tk_build_classifier(tk_builder *b, tk_pooler_rows rows, const char *dense, const char *output)
{
    tk_pooler *pooler = begin(b, rows);
    if (!pooler) return;
    pooler->reranks = true;
    const int n_labels = count_rows(b, output);
    /* Only the converter's "yes" and "no" of a causal model are known to come in that order. */
    if (n_labels > (b->settings.gguf && !b->model->attends_both_ways ? 2 : 1))
        TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED,
                      "%s.weight sorts texts into %d classes: want a reranker, which gives one score", output,
                      n_labels);
    if (dense) bind_dense(b, &b->binder, dense, b->model->width, true);
    bind_dense(b, &b->binder, output, n_labels, false);
}

static void read_gguf(tk_builder *b)
{
    const int type = tk_settings_int(&b->settings, "pooling_type", GGUF_NONE, GGUF_NONE, GGUF_RANK);
    const bool both_ways = b->model->attends_both_ways;
    if (type == GGUF_RANK || tk_bind_peek(&b->binder, "cls.output", "weight")) {
        if (both_ways && b->binder.has_weights && !tk_bind_peek(&b->binder, "cls", "weight"))
            TK_FAIL_FIRST(b->settings.first, TK_INVALID,
                          "tensor cls.weight was lost in conversion, so the reranker's scores would be wrong: use the "
                          "model's Hugging Face folder");
        tk_build_classifier(b, both_ways ? TK_POOLER_FIRST : TK_POOLER_LAST, both_ways ? "cls" : NULL, "cls.output");
        return;
    }
    if (type == GGUF_NONE && !both_ways) return;
    tk_pooler *pooler = begin(b, type == GGUF_FIRST  ? TK_POOLER_FIRST
                                 : type == GGUF_LAST ? TK_POOLER_LAST
                                                     : TK_POOLER_MEAN);
    if (pooler) pooler->normalizes = true;
    static const char *const layers[] = {"dense_2", "dense_3", "dense.0", "dense.1"}; /* llama.cpp's, then Ollama's */
    for (size_t i = 0; i < TK_COUNT(layers); i++)
        if (tk_bind_peek(&b->binder, layers[i], "weight"))
            bind_dense(b, &b->binder, layers[i], count_rows(b, layers[i]), false);
}

/* A folder's JSON file, which the caller releases. NULL after a failure, and if an optional one is absent. */
static json_t *read_side_file(tk_builder *b, const char *name, bool is_optional)
{
    tk_first_error *first = b->settings.first;
    if (failed(b)) return NULL;
    tk_buffer text = {0};
    json_t *json = NULL;
    first->status = tk_model_file_read_text(b->binder.model_file, name, &text, first->err);
    if (first->status == TK_OK) {
        first->status = tk_json_parse(tk_buffer_text(&text), text.size, &json, first->err);
        if (failed(b)) tk_fail_within(first->err, first->status, "%s", name);
    } else if (first->status == TK_NOT_FOUND) {
        first->status = is_optional ? TK_OK : TK_INVALID;
    }
    tk_buffer_free(&text);
    return json;
}

static int read_int(tk_builder *b, const char *file, const json_t *json, const char *key, int min, int max)
{
    const json_t *value = json_object_get(json, key);
    if (json_is_integer(value) && json_integer_value(value) >= min && json_integer_value(value) <= max)
        return (int)json_integer_value(value);
    TK_FAIL_FIRST(b->settings.first, TK_INVALID, "%s: want %s to be a whole number from %d to %d", file, key, min, max);
    return min;
}

/* One step of modules.json. */
typedef struct {
    const char *folder;
    char config_name[PATH_MAX];
    json_t *config;
} step;

static void read_pooling(tk_builder *b, const step *s)
{
    static const char *const names[][2] = {[TK_POOLER_MEAN] = {"mean", "pooling_mode_mean_tokens"},
                                           [TK_POOLER_FIRST] = {"cls", "pooling_mode_cls_token"},
                                           [TK_POOLER_LAST] = {"lasttoken", "pooling_mode_lasttoken"}};
    const json_t *mode = json_object_get(s->config, "pooling_mode");
    if (json_array_size(mode) == 1) mode = json_array_get(mode, 0);
    int n_modes = tk_value_given(mode);
    const char *key;
    json_t *value;
    json_object_foreach (s->config, key, value) n_modes += json_is_true(value) && strstr(key, "pooling_mode_") == key;
    for (size_t i = 0; n_modes == 1 && i < TK_COUNT(names); i++)
        if (tk_value_says(mode, names[i][0]) || json_is_true(json_object_get(s->config, names[i][1]))) {
            begin(b, (tk_pooler_rows)i);
            return;
        }
    TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED, "%s: want exactly one pooling mode of mean, cls and lasttoken",
                  s->config_name);
}

static void read_dense(tk_builder *b, const step *s)
{
    tk_first_error *first = b->settings.first;
    const char *activation = json_string_value(json_object_get(s->config, "activation_function"));
    const bool has_tanh = !activation || tk_name_ends_with(activation, ".Tanh");
    if (!has_tanh && !tk_name_ends_with(activation, ".Identity"))
        TK_FAIL_FIRST(first, TK_UNSUPPORTED, "%s: activation %.80s is not supported: want Tanh or Identity",
                      s->config_name, activation);
    const int n_outputs = read_int(b, s->config_name, s->config, "out_features", 1, TK_MAX_WIDTH);
    if (failed(b)) return;
    if (!b->binder.has_weights || tk_model_file_is_preview(b->binder.model_file)) {
        add_dense(b, n_outputs);
        return;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", tk_model_file_path(b->binder.model_file), s->folder);
    tk_model_file *weights;
    first->status = tk_model_file_open(path, &weights, first->err);
    tk_binder binder = {.model_file = weights, .first = first, .has_weights = true};
    if (!failed(b)) bind_dense(b, &binder, "linear", n_outputs, has_tanh);
    if (failed(b)) tk_fail_within(first->err, first->status, "%s", s->folder);
    tk_bind_release(&binder);
    tk_model_file_destroy(weights);
}

/* A causal reranker is asked whether the document fits. Its two answers' rows of the output head are a dense layer. */
static void bind_answers(tk_builder *b, int yes, int no)
{
    tk_pooler *pooler = begin(b, TK_POOLER_LAST);
    tk_dense *dense = add_dense(b, 2);
    if (!dense) return;
    pooler->reranks = true;
    const tk_module_name embedding = tk_build_embedding_module(b);
    const char *head = tk_bind_peek(&b->binder, b->head, "weight") ? b->head : embedding.text;
    const int width = dense->n_inputs, answers[] = {yes, no};
    dense->weights = tk_calloc(2 * (size_t)width, sizeof(float));
    if (!dense->weights) TK_FAIL_FIRST_MEMORY(b->settings.first);
    for (size_t i = 0; i < TK_COUNT(answers); i++) {
        float *row = tk_bind_floats(&b->binder, head, width, (tk_tensor_rows){answers[i], 1, b->model->n_vocab});
        if (row && dense->weights) memcpy(dense->weights + i * width, row, width * sizeof *row);
        tk_free(row);
    }
}

static void read_answers(tk_builder *b, const char *file, const json_t *json, const char *yes_key, const char *no_key)
{
    const int yes = read_int(b, file, json, yes_key, 0, b->model->n_vocab - 1);
    bind_answers(b, yes, read_int(b, file, json, no_key, 0, b->model->n_vocab - 1));
}

static void read_step(tk_builder *b, const json_t *module)
{
    const char *type = json_string_value(json_object_get(module, "type"));
    step s = {.folder = json_string_value(json_object_get(module, "path"))};
    if (!type || !s.folder || strlen(s.folder) > NAME_MAX || (*s.folder && !tk_name_stays_inside(s.folder))) {
        TK_FAIL_FIRST(b->settings.first, TK_INVALID, "modules.json: want a type and a path inside the folder");
        return;
    }
    if (strrchr(type, '.')) type = strrchr(type, '.') + 1; /* the classes have moved between packages */
    tk_pooler *pooler = b->model->pooler;
    if (!strcmp(type, "Transformer") && !pooler) return;
    if (!strcmp(type, "Normalize") && pooler) {
        pooler->normalizes = true;
        return;
    }
    const bool pools = !strcmp(type, "Pooling") && !pooler, scores = !strcmp(type, "LogitScore") && !pooler;
    if (!pools && !scores && (strcmp(type, "Dense") != 0 || !pooler || pooler->normalizes))
        TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED,
                      "modules.json: %.60s is not supported here: want Transformer, Pooling, any Dense, then Normalize",
                      type);
    snprintf(s.config_name, sizeof s.config_name, "%s/config.json", s.folder);
    s.config = read_side_file(b, s.config_name, false);
    if (failed(b)) return;
    if (scores)
        read_answers(b, s.config_name, s.config, "true_token_id", "false_token_id");
    else
        (pools ? read_pooling : read_dense)(b, &s);
    json_decref(s.config);
}

/* As first published, Qwen3-Reranker's files are those of a chat model, so only its name tells. */
static void read_named_reranker(tk_builder *b)
{
    const char *path = tk_model_file_path(b->binder.model_file);
    if (strcmp(b->model->architecture, "qwen3") != 0 || !strcasestr(path, "qwen3-reranker")) return;
    json_t *tokenizer = read_side_file(b, "tokenizer.json", false);
    read_answers(b, "tokenizer.json", json_object_get(json_object_get(tokenizer, "model"), "vocab"), "yes", "no");
    json_decref(tokenizer);
}

/* Whether that file states the longest input. */
static bool read_limit(tk_builder *b, const char *file, const char *key)
{
    json_t *json = read_side_file(b, file, true);
    const double limit = json_number_value(json_object_get(json, key));
    if (limit >= 1 && limit < b->model->trained_context) b->model->trained_context = (int)limit;
    json_decref(json);
    return limit >= 1;
}

static void read_folder(tk_builder *b)
{
    json_t *modules = b->model->pooler ? NULL : read_side_file(b, "modules.json", true);
    if (modules && !json_is_array(modules)) TK_FAIL_FIRST(b->settings.first, TK_INVALID, "modules.json is not a list");
    for (size_t i = 0; i < json_array_size(modules) && !failed(b); i++) read_step(b, json_array_get(modules, i));
    json_decref(modules);
    if (!b->model->pooler) {
        if (b->model->attends_both_ways)
            begin(b, TK_POOLER_MEAN);
        else if (tk_bind_peek(&b->binder, "score", "weight"))
            tk_build_classifier(b, TK_POOLER_LAST, NULL, "score");
        else
            read_named_reranker(b);
    }
    if (b->model->pooler && !read_limit(b, "sentence_bert_config.json", "max_seq_length"))
        read_limit(b, "tokenizer_config.json", "model_max_length");
}

void tk_build_pooler(tk_builder *b)
{
    if (!failed(b)) (b->settings.gguf ? read_gguf : read_folder)(b);
}
