/* Runs a batch in passes of many inputs, and takes each pooled row through the model's pooler. */
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "engine/embed/internal.h"
#include "engine/internal.h"
#include "model/pooler.h"

enum {
    PASS_TOKENS = 4096, /* counted in whole pages; enough for micro-batches to overlap on several devices */
    PASS_INPUTS = PASS_TOKENS / TK_PAGE_TOKENS,
};

/* What Qwen3-Reranker was trained on, with the instruction that its makers give by default. */
static const char qwen3_rerank_prompt[] =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a "
    "web "
    "search query, retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

static bool is_qwen3(const tk_embedder *embedder)
{
    return !strcmp(embedder->model->architecture, "qwen3");
}

static tk_status read_rerank_prompt(tk_embedder *embedder, const tk_gguf *gguf, tk_error *err)
{
    tk_gguf_string text = {qwen3_rerank_prompt, is_qwen3(embedder) ? strlen(qwen3_rerank_prompt) : 0};
    if (gguf) tk_gguf_text(tk_gguf_find(gguf, "tokenizer.chat_template.rerank"), 0, &text);
    embedder->rerank_prompt = tk_format("%.*s", (int)TK_MIN(text.size, TK_MIB), text.data);
    if (!embedder->rerank_prompt) return tk_fail_memory(err, "loading the model");
    const char *query = strstr(embedder->rerank_prompt, "{query}");
    if (query && strstr(query, "{document}")) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED,
                   "this reranker's prompt is not known: want Qwen3's, or a GGUF whose template \"rerank\" has {query} "
                   "and then {document}");
}

/* Early GGUFs of Qwen3-Embedding name the chat model's end, and Ollama's EmbeddingGemma does not ask for one. */
static int32_t choose_closer(const tk_embedder *embedder, const tk_gguf *gguf)
{
    const tk_tokenizer *tokenizer = embedder->tokenizer;
    const int32_t stated = tk_tokenizer_closer(tokenizer), end_of_text = tk_tokenizer_find(tokenizer, "<|endoftext|>");
    if (!gguf) return stated;
    if (is_qwen3(embedder) && embedder->model->pooler->rows == TK_POOLER_LAST && end_of_text >= 0) return end_of_text;
    return stated < 0 && embedder->model->attends_both_ways ? tk_tokenizer_eos(tokenizer) : stated;
}

/* llama.cpp's converter leaves them out by default, and llama.cpp runs such a file, so people have indexes made by it.
 */
static void warn_of_lost_layers(const tk_embedder *embedder)
{
    if (strcmp(embedder->model->architecture, "gemma-embedding") != 0 || embedder->model->pooler->n_dense) return;
    tk_log_line(&embedder->engine->log,
                "warning: this GGUF lacks EmbeddingGemma's dense layers, so its vectors cannot be compared with the "
                "whole model's; for those, use the Hugging Face folder, or convert it with "
                "--sentence-transformers-dense-modules");
}

tk_status tk_embedder_create(const tk_model_file *model_file, tk_engine *engine, const tk_tokenizer *tokenizer,
                             tk_embedder **out, tk_error *err)
{
    *out = NULL;
    const tk_model *model = tk_engine_model(engine);
    if (!model->pooler)
        return tk_fail(err, TK_UNSUPPORTED, "%s generates text, and is not an embedding model",
                       tk_model_file_path(model_file));
    tk_embedder *embedder = tk_calloc(1, sizeof *embedder);
    if (!embedder) return tk_fail_memory(err, "loading the model");
    *embedder = (tk_embedder){engine, model, tokenizer, .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .turn_ended = PTHREAD_COND_INITIALIZER};
    const tk_engine_info *info = tk_engine_describe(engine);
    const int context = TK_MIN(info->context, model->trained_context);
    const bool reranks = model->pooler->reranks;
    embedder->info = (tk_embedder_info){reranks, reranks ? 1 : model->pooler->width,
                                        model->attends_both_ways ? TK_MIN(context, info->micro_batch) : context};
    const tk_gguf *gguf = tk_model_file_gguf(model_file);
    warn_of_lost_layers(embedder);
    embedder->closer = choose_closer(embedder, gguf);
    const tk_status status = reranks && !model->attends_both_ways ? read_rerank_prompt(embedder, gguf, err) : TK_OK;
    if (status == TK_OK)
        *out = embedder;
    else
        tk_embedder_destroy(embedder);
    return status;
}

void tk_embedder_destroy(tk_embedder *embedder)
{
    if (!embedder) return;
    pthread_mutex_destroy(&embedder->mutex);
    pthread_cond_destroy(&embedder->turn_ended);
    tk_free(embedder->rerank_prompt);
    tk_free(embedder);
}

tk_embedder_info tk_embedder_describe(const tk_embedder *embedder)
{
    return embedder->info;
}

static void begin_turn(tk_embedder *embedder)
{
    pthread_mutex_lock(&embedder->mutex);
    const unsigned ticket = embedder->next_ticket++;
    while (embedder->serving != ticket) pthread_cond_wait(&embedder->turn_ended, &embedder->mutex);
    pthread_mutex_unlock(&embedder->mutex);
}

static void end_turn(tk_embedder *embedder)
{
    pthread_mutex_lock(&embedder->mutex);
    embedder->serving++;
    pthread_cond_broadcast(&embedder->turn_ended);
    pthread_mutex_unlock(&embedder->mutex);
}

/* How many inputs from `first` on make one pass. The engine has reserved memory for one, and borrows for more. */
static int count_for_pass(const tk_embed_batch *batch, size_t first, bool may_borrow)
{
    const tk_engine *engine = batch->embedder->engine;
    const size_t max_pages = tk_kv_pool_usage(engine->kv).max_pages;
    size_t n_pages = 0;
    int count = 0;
    for (int n_tokens = 0; first + count < batch->count && count < (may_borrow ? PASS_INPUTS : 1); count++) {
        const int length = batch->inputs[first + count].n_tokens;
        n_tokens += TK_ROUND_UP(length, TK_PAGE_TOKENS);
        n_pages += tk_kv_pages_for(&engine->model->kv, length, engine->info.micro_batch);
        if (count && (n_tokens > PASS_TOKENS || n_pages > max_pages)) break;
    }
    return count;
}

static tk_status run_pass(const tk_embed_batch *batch, size_t first, int count, float *rows, tk_error *err)
{
    const tk_embedder *embedder = batch->embedder;
    const tk_pooler_rows pooled = embedder->model->pooler->rows;
    tk_input inputs[PASS_INPUTS] = {0};
    tk_status status = TK_OK;
    for (int i = 0; i < count && status == TK_OK; i++) {
        const struct tk_embed_input *input = &batch->inputs[first + i];
        inputs[i] = (tk_input){.tokens = batch->tokens.ids + input->first_token,
                               .n_tokens = input->n_tokens,
                               .n_outputs = pooled == TK_POOLER_LAST ? 1 : input->n_tokens,
                               .mask = embedder->model->attends_both_ways ? TK_MASK_BOTH_WAYS : TK_MASK_CAUSAL,
                               .second_segment = input->second_segment};
        status = tk_sequence_create(embedder->engine, &inputs[i].sequence, err);
    }
    const tk_pass pass = {inputs, count, .hidden = rows,
                          .pooling = pooled == TK_POOLER_MEAN ? TK_POOL_MEAN : TK_POOL_FIRST};
    if (status == TK_OK) status = tk_engine_forward(embedder->engine, &pass, err);
    for (int i = 0; i < count; i++) tk_sequence_destroy(inputs[i].sequence);
    return status;
}

void tk_embed_normalize(float *vector, int width)
{
    double squares = 0;
    for (int i = 0; i < width; i++) squares += (double)vector[i] * vector[i];
    const double length = sqrt(squares);
    for (int i = 0; length > 0 && i < width; i++) vector[i] = (float)(vector[i] / length);
}

static tk_status finish_row(const tk_embedder *embedder, const float *row, float *scratch, float *out, tk_error *err)
{
    const tk_pooler *pooler = embedder->model->pooler;
    if (pooler->reranks && pooler->width == 2) {
        float answers[2];
        tk_pooler_apply(pooler, row, scratch, answers);
        *out = 1 / (1 + expf(answers[1] - answers[0])); /* the probability of "yes" */
    } else {
        tk_pooler_apply(pooler, row, scratch, out);
    }
    for (int i = 0; i < embedder->info.width; i++)
        if (!isfinite(out[i]))
            return tk_fail(err, TK_IO, "the result is not finite: the model's weights may be damaged");
    if (pooler->normalizes && !pooler->reranks) tk_embed_normalize(out, pooler->width);
    return TK_OK;
}

static tk_status run_passes(const tk_embed_batch *batch, const tk_progress *progress, float *rows, float *scratch,
                            float *out, tk_error *err)
{
    tk_embedder *embedder = batch->embedder;
    bool may_borrow = true;
    for (size_t done = 0; done < batch->count;) {
        if (!tk_progress_report(progress, "embedding", done, batch->count))
            return tk_fail(err, TK_CANCELLED, "cancelled");
        begin_turn(embedder);
        const int count = count_for_pass(batch, done, may_borrow);
        const tk_status status = run_pass(batch, done, count, rows, err);
        end_turn(embedder);
        if (count > 1 && (status == TK_NO_MEMORY || status == TK_CONTEXT_FULL)) { /* other models have the memory */
            may_borrow = false;
            continue;
        }
        TK_TRY(status);
        for (int i = 0; i < count; i++, done++)
            TK_TRY(finish_row(embedder, rows + (size_t)i * embedder->model->width, scratch,
                              out + done * embedder->info.width, err));
    }
    return TK_OK;
}

tk_status tk_embed_run(const tk_embed_batch *batch, const tk_progress *progress, float *out, tk_error *err)
{
    const tk_model *model = batch->embedder->model;
    const size_t row_floats = TK_MIN(batch->count, PASS_INPUTS) * model->width;
    float *rows = tk_calloc(row_floats + tk_pooler_scratch_floats(model->pooler), sizeof *rows);
    if (!rows) return tk_fail_memory(err, "embedding");
    const tk_status status = run_passes(batch, progress, rows, rows + row_floats, out, err);
    tk_free(rows);
    return status;
}
