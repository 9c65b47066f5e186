/* Texts to vectors, and pairs of texts to scores, with a model that has a pooler (model/pooler.h).
 *
 * A caller adds its inputs to a batch, which tokenizes them, and then runs the batch. Threads may do so at once, each
 * with its own batch: they take turns at the engine, one pass each. Nothing else may use the engine meanwhile. */
#ifndef TK_EMBEDDER_H
#define TK_EMBEDDER_H

#include "engine/engine.h"
#include "text/tokenizer.h"

typedef struct tk_embedder tk_embedder;

/* Borrows the engine and the tokenizer. TK_UNSUPPORTED for a model that generates text. */
tk_status tk_embedder_create(const tk_model_file *model_file, tk_engine *engine, const tk_tokenizer *tokenizer,
                             tk_embedder **out, tk_error *err);
void tk_embedder_destroy(tk_embedder *embedder);

typedef struct {
    bool reranks;
    int width;      /* of a result; 1 for a score */
    int max_tokens; /* of an input, with the tokens that the model puts around it */
} tk_embedder_info;

tk_embedder_info tk_embedder_describe(const tk_embedder *embedder);

typedef struct {
    const char *data;
    size_t size;
} tk_embed_text;

/* Set the first two fields and zero the rest. */
typedef struct {
    tk_embedder *embedder;
    bool truncates; /* an input that is too long loses its end; otherwise it fails with TK_CONTEXT_FULL */

    tk_tokens tokens; /* of all inputs in turn */
    struct tk_embed_input *inputs;
    size_t count, capacity;
    size_t n_truncated;
} tk_embed_batch;

/* A control token's spelling stays text. An embedding model takes the first two calls and a reranker the third; the
 * wrong one is TK_UNSUPPORTED. Token ids are used as they are. */
tk_status tk_embed_add_text(tk_embed_batch *batch, tk_embed_text text, tk_error *err);
tk_status tk_embed_add_tokens(tk_embed_batch *batch, const int32_t *tokens, size_t n_tokens, tk_error *err);
tk_status tk_embed_add_pair(tk_embed_batch *batch, tk_embed_text query, tk_embed_text document, tk_error *err);

/* Whether the ids start or end with a token that the model puts around a text, or it has none. */
bool tk_embedder_has_marks(const tk_embedder *embedder, const int32_t *tokens, size_t n_tokens);

/* Gives `width` floats for each input, as the model defines them. `progress` hears of the inputs done before each pass,
 * and may cancel. */
tk_status tk_embed_run(const tk_embed_batch *batch, const tk_progress *progress, float *out, tk_error *err);

void tk_embed_batch_free(tk_embed_batch *batch);

void tk_embed_normalize(float *vector, int width); /* to unit length */

#endif
