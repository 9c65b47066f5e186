/* Chooses the next token from logits. The steps come in llama.cpp's order, and the defaults are its own: biases,
 * penalties, top-k, top-p, min-p, temperature, then the draw. Of equal logits, the lower id ranks first. */
#ifndef TK_SAMPLER_H
#define TK_SAMPLER_H

#include <stdint.h>

#include "base/error.h"

typedef struct tk_sampler tk_sampler;

typedef struct {
    float temperature;       /* 0 or less takes the likeliest token */
    int top_k;               /* 0 or less keeps all */
    float top_p;             /* 1 keeps all */
    float min_p;             /* 0 keeps all */
    int penalty_window;      /* how many of the latest tokens are penalised; negative for all */
    float repeat_penalty;    /* above 0: divides a positive logit and multiplies a negative one */
    float presence_penalty;  /* subtracted once */
    float frequency_penalty; /* subtracted for each occurrence */
    uint64_t seed;
} tk_sampler_options;

#define TK_MAX_SAMPLER_SETTING 1e6 /* of a temperature or a penalty */

#define TK_SAMPLER_DEFAULTS                                                                                         \
    {                                                                                                               \
        .temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F, .penalty_window = 64, .repeat_penalty = 1 \
    }

tk_status tk_sampler_create(const tk_sampler_options *options, int n_vocab, tk_sampler **out, tk_error *err);
void tk_sampler_destroy(tk_sampler *sampler);

/* Adds `bias` to the token's logit in every later choice. -INFINITY bans the token, whatever else is added. */
tk_status tk_sampler_add_bias(tk_sampler *sampler, int32_t token, float bias, tk_error *err);

/* Before each choice, sets to -INFINITY the scores of the tokens that may not come next. Its failure is the choice's.
 */
typedef struct {
    tk_status (*apply)(void *context, float *scores, int n_vocab, tk_error *err);
    void *context;
} tk_mask;

void tk_sampler_set_mask(tk_sampler *sampler, tk_mask mask);

/* `history` is the sequence so far, prompt included; its ids are within the vocabulary. Allocates nothing. Fails as
 * tk_logits_check() does, and with TK_INVALID if every token is banned. */
tk_status tk_sampler_choose(tk_sampler *sampler, const float *logits, const int32_t *history, int n_history,
                            int32_t *token, tk_error *err);

/* For guessing, from a draft's logits, which may hold -INFINITY. Sets *token to what the choice after `n_ahead` more
 * will likeliest be, and changes no choice. The mask counts only for the very next. Returns how clearly the
 * token won, from 1 down to 0, which means that there is none. */
double tk_sampler_foresee(tk_sampler *sampler, const float *logits, const int32_t *history, int n_history, int n_ahead,
                          int32_t *token);

#endif
