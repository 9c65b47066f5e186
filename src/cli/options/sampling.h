/* The options that shape a reply: its length, its sampling and where it stops. */
#ifndef TK_SAMPLING_H
#define TK_SAMPLING_H

#include <limits.h>
#include <math.h>

#include "cli/options/options.h"
#include "engine/generate.h"

#define TK_MAX_BIASES 1024

typedef struct {
    const char *strings[TK_MAX_LIST];
    int count;
} tk_stop_list;

typedef struct {
    tk_logit_bias entries[TK_MAX_BIASES];
    int count;
} tk_bias_list;

typedef struct {
    tk_sampler_options sampler; /* NAN or INT_MIN where no option has set it */
    int64_t seed;               /* -1 for a new one each time */
    int max_tokens;
    bool ignore_eos;
    tk_stop_list stops;
    tk_bias_list biases;
} tk_sampling;

#define TK_SAMPLING_DEFAULTS                                                                         \
    {                                                                                                \
        .sampler = {NAN, INT_MIN, NAN, NAN, INT_MIN, NAN, NAN, NAN, 0}, .seed = -1, .max_tokens = -1 \
    }

extern const tk_option tk_sampling_options[];

/* Lays the options that were given over `defaults`, which then points into `sampling`. */
void tk_sampling_override(const tk_sampling *sampling, tk_generation_options *defaults);

uint64_t tk_sampling_seed(const tk_sampling *sampling); /* for the next reply */

#endif
