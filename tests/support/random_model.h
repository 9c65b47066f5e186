/* A llama model large enough to have several slabs, tiles and pages, with seeded weights in many tensor types. */
#ifndef TK_RANDOM_MODEL_H
#define TK_RANDOM_MODEL_H

#include "engine/engine.h"

enum { RANDOM_MODEL_VOCAB = 301 };

/* The path of its GGUF file, which is written on first use. */
const char *random_model_path(void);

/* The same for one layer in the types that it lacks: MXFP4 and those with a codebook. */
const char *low_bit_model_path(void);

typedef struct {
    tk_model_file *model_file;
    tk_engine *engine;
} loaded_model;

loaded_model load_model(const char *path, tk_engine_options options);
void unload_model(loaded_model *model);

/* Seeded tokens below `n_vocab`. The caller frees them. */
int32_t *random_tokens(int count, int n_vocab, uint64_t seed);

/* Every token's logits, from one pass over a new sequence. The caller frees them. */
float *all_logits(tk_engine *engine, const int32_t *tokens, int count);

#endif
