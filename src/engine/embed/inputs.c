/* Turns texts and pairs into the tokens that a model was trained on, within its limit. */
#include <string.h>

#include "base/util.h"
#include "engine/embed/internal.h"

/* What follows this much of a text is far past any limit, and is not worth tokenizing. */
#define MAX_TEXT_BYTES (4 * TK_MIB)

static tk_status append(tk_tokens *out, const int32_t *ids, size_t count, tk_error *err)
{
    if (!count) return TK_OK;
    if (!tk_reserve(&out->ids, &out->capacity, out->count + count, sizeof *ids))
        return tk_fail_memory(err, "tokenizing");
    memcpy(out->ids + out->count, ids, count * sizeof *ids);
    out->count += count;
    return TK_OK;
}

static tk_status append_if_any(tk_tokens *out, int32_t id, tk_error *err)
{
    return append(out, &id, id >= 0, err);
}

static int32_t opener(const tk_embedder *embedder)
{
    return tk_tokenizer_adds_bos(embedder->tokenizer) ? tk_tokenizer_bos(embedder->tokenizer) : -1;
}

bool tk_embedder_has_marks(const tk_embedder *embedder, const int32_t *tokens, size_t n_tokens)
{
    if (opener(embedder) < 0 && embedder->closer < 0) return true;
    return n_tokens && (tokens[0] == opener(embedder) || tokens[n_tokens - 1] == embedder->closer);
}

static tk_status encode(const tk_embedder *embedder, tk_embed_text text, tk_tokens *out, tk_error *err)
{
    tk_byte_range all = {0, TK_MIN(text.size, MAX_TEXT_BYTES)};
    const tk_prompt prompt = {{.data = (char *)text.data, .size = all.end}, &all, .n_quoted = all.end > 0};
    return tk_tokenizer_encode(embedder->tokenizer, &prompt, false, out, err);
}

/* How many tokens an input of that length has to lose, of the `n_spare` that it could. */
static tk_status count_excess(tk_embed_batch *batch, size_t n_tokens, size_t n_spare, size_t *excess, tk_error *err)
{
    const size_t limit = (size_t)batch->embedder->info.max_tokens;
    *excess = n_tokens - TK_MIN(n_tokens, limit);
    if (*excess && (!batch->truncates || *excess > n_spare))
        return tk_fail(err, TK_CONTEXT_FULL, "input %zu has %zu tokens, which exceeds the context length of %zu",
                       batch->count, n_tokens, limit);
    batch->n_truncated += *excess > 0;
    return TK_OK;
}

/* Makes an input of the tokens from `first` on. */
static tk_status finish_input(tk_embed_batch *batch, size_t first, size_t second_segment, tk_error *err)
{
    const int n_tokens = (int)(batch->tokens.count - first);
    if (!n_tokens) return tk_fail(err, TK_INVALID, "input %zu is empty", batch->count);
    TK_TRY(tk_engine_check_tokens(batch->embedder->engine, batch->tokens.ids + first, n_tokens, err));
    if (!tk_reserve(&batch->inputs, &batch->capacity, batch->count + 1, sizeof *batch->inputs))
        return tk_fail_memory(err, "tokenizing");
    batch->inputs[batch->count++] = (struct tk_embed_input){first, n_tokens, (int)second_segment};
    return TK_OK;
}

static tk_status require_embeddings(const tk_embedder *embedder, tk_error *err)
{
    if (!embedder->info.reranks) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "this model is a reranker, and gives no embeddings: use /v1/rerank");
}

tk_status tk_embed_add_text(tk_embed_batch *batch, tk_embed_text text, tk_error *err)
{
    const tk_embedder *embedder = batch->embedder;
    tk_tokens *tokens = &batch->tokens;
    const size_t first = tokens->count;
    TK_TRY(require_embeddings(embedder, err));
    TK_TRY(append_if_any(tokens, opener(embedder), err));
    size_t text_start = tokens->count, excess;
    TK_TRY(encode(embedder, text, tokens, err));
    TK_TRY(
        count_excess(batch, tokens->count - first + (embedder->closer >= 0), tokens->count - text_start, &excess, err));
    tokens->count -= excess;
    TK_TRY(append_if_any(tokens, embedder->closer, err));
    return finish_input(batch, first, 0, err);
}

tk_status tk_embed_add_tokens(tk_embed_batch *batch, const int32_t *tokens, size_t n_tokens, tk_error *err)
{
    const size_t first = batch->tokens.count;
    size_t excess;
    TK_TRY(require_embeddings(batch->embedder, err));
    TK_TRY(count_excess(batch, n_tokens, n_tokens, &excess, err));
    TK_TRY(append(&batch->tokens, tokens, n_tokens - excess, err));
    return finish_input(batch, first, 0, err);
}

/* As in transformers, the longer text loses tokens until both are as long, and then both do. */
static tk_status add_joined(tk_embed_batch *batch, tk_tokens query, tk_tokens document, tk_error *err)
{
    const tk_embedder *embedder = batch->embedder;
    const int32_t start = opener(embedder), end = embedder->closer;
    const bool doubles = tk_tokenizer_doubles_separator(embedder->tokenizer);
    const size_t n_text = query.count + document.count, n_marks = (start >= 0) + (end >= 0 ? 2 + doubles : 0);
    size_t excess;
    TK_TRY(count_excess(batch, n_text + n_marks, n_text, &excess, err));
    const size_t room = n_text - excess;
    tk_tokens *shorter = query.count <= document.count ? &query : &document;
    shorter->count = TK_MIN(shorter->count, room / 2);
    (shorter == &query ? &document : &query)->count = room - shorter->count;

    tk_tokens *tokens = &batch->tokens;
    const size_t first = tokens->count;
    TK_TRY(append_if_any(tokens, start, err));
    TK_TRY(append(tokens, query.ids, query.count, err));
    TK_TRY(append_if_any(tokens, end, err));
    const size_t second_segment = doubles ? 0 : tokens->count - first; /* RoBERTa has no segments */
    TK_TRY(append_if_any(tokens, doubles ? end : -1, err));
    TK_TRY(append(tokens, document.ids, document.count, err));
    TK_TRY(append_if_any(tokens, end, err));
    return finish_input(batch, first, second_segment, err);
}

static void append_quoted(tk_prompt *prompt, tk_embed_text text)
{
    const size_t begin = prompt->text.size;
    tk_buffer_append(&prompt->text, text.data, TK_MIN(text.size, MAX_TEXT_BYTES));
    prompt->quoted[prompt->n_quoted++] = (tk_byte_range){begin, prompt->text.size};
}

/* The prompt has {query} and then {document}. A document that is too long loses its end, and the question after it
 * stays. */
static tk_status add_prompted(tk_embed_batch *batch, tk_embed_text query, tk_embed_text document, tk_buffer *text,
                              tk_error *err)
{
    const tk_embedder *embedder = batch->embedder;
    const char *head = embedder->rerank_prompt, *middle = strstr(head, "{query}") + strlen("{query}");
    const char *tail = strstr(middle, "{document}") + strlen("{document}");
    tk_byte_range quoted[2];
    tk_prompt prompt = {.quoted = quoted};
    tk_buffer_append(&prompt.text, head, (size_t)(middle - head) - strlen("{query}"));
    append_quoted(&prompt, query);
    tk_buffer_append(&prompt.text, middle, (size_t)(tail - middle) - strlen("{document}"));
    append_quoted(&prompt, document);
    *text = prompt.text;
    if (text->failed) return tk_fail_memory(err, "tokenizing");

    tk_tokens *tokens = &batch->tokens;
    const size_t first = tokens->count;
    TK_TRY(tk_tokenizer_encode(embedder->tokenizer, &prompt, true, tokens, err));
    size_t tail_start = tokens->count, excess;
    const tk_prompt question = {.text = {.data = (char *)tail, .size = strlen(tail)}};
    TK_TRY(tk_tokenizer_encode(embedder->tokenizer, &question, false, tokens, err));
    TK_TRY(count_excess(batch, tokens->count - first, tail_start - first, &excess, err));
    memmove(tokens->ids + tail_start - excess, tokens->ids + tail_start,
            (tokens->count - tail_start) * sizeof *tokens->ids);
    tokens->count -= excess;
    return finish_input(batch, first, 0, err);
}

tk_status tk_embed_add_pair(tk_embed_batch *batch, tk_embed_text query, tk_embed_text document, tk_error *err)
{
    const tk_embedder *embedder = batch->embedder;
    if (!embedder->info.reranks)
        return tk_fail(err, TK_UNSUPPORTED, "this model gives embeddings, and is no reranker: use /v1/embeddings");
    tk_status status;
    if (embedder->rerank_prompt) {
        tk_buffer text = {0};
        status = add_prompted(batch, query, document, &text, err);
        tk_buffer_free(&text);
        return status;
    }
    tk_tokens first = {0}, second = {0};
    status = encode(embedder, query, &first, err);
    if (status == TK_OK) status = encode(embedder, document, &second, err);
    if (status == TK_OK) status = add_joined(batch, first, second, err);
    tk_free(first.ids);
    tk_free(second.ids);
    return status;
}

void tk_embed_batch_free(tk_embed_batch *batch)
{
    tk_free(batch->tokens.ids);
    tk_free(batch->inputs);
}
