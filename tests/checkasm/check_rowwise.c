/* The steps between matmuls. Buffers are exactly as long as their rows, so that a sanitizer sees any overrun. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "checkasm.h"

#define TOLERANCE 2e-6F

static int pick_length(check *c, int step)
{
    const int n = c->timing ? 4096 : step * tk_random_int(&c->random, 1, 100);
    snprintf(c->shape, sizeof c->shape, "n %d", n);
    return n;
}

static float *copy_of(const float *values, int n)
{
    return memcpy(allocate(n * sizeof *values), values, n * sizeof *values);
}

static void combine(const tk_kernels *kernels, int which, float *out, const float *a, const float *b, int n)
{
    if (which == COMBINE_BLEND)
        kernels->blend(out, a, 0.3F, b, 1.7F, n);
    else
        (which == COMBINE_ADD      ? kernels->add
         : which == COMBINE_SWIGLU ? kernels->swiglu
         : which == COMBINE_GEGLU  ? kernels->geglu
                                   : kernels->sigmoid_gate)(out, a, b, n);
}

bool check_combine(check *c, int which)
{
    const int n = pick_length(c, 1);
    const float *a = random_floats(c, n, c->extreme ? 1e4F : 8), *b = random_floats(c, n, 2);
    float *found = allocate(n * sizeof *a), *wanted = allocate(n * sizeof *a), *in_place = copy_of(a, n);
    combine(&tk_kernels_ref, which, wanted, a, b, n);
    TIMED (c, n, "G values/s") combine(c->variant, which, found, a, b, n);

    /* A value's bits do not depend on where the row was cut. */
    const int cut = tk_random_int(&c->random, 0, n);
    combine(c->variant, which, in_place, in_place, b, cut);
    combine(c->variant, which, in_place + cut, in_place + cut, b + cut, n - cut);
    return close_floats(c, found, wanted, n, TOLERANCE) && same_bytes(c, in_place, found, n * sizeof *a);
}

bool check_rms_norm(check *c, int unused)
{
    (void)unused;
    const int n = pick_length(c, 1);
    const float *in = random_floats(c, n, ldexpf(1, tk_random_int(&c->random, -20, 20))),
                *weights = random_floats(c, n, 2);
    float *found = allocate(n * sizeof *in), *wanted = allocate(n * sizeof *in);
    tk_kernels_ref.rms_norm(wanted, in, weights, n, 1e-5F);
    TIMED (c, n, "G values/s") c->variant->rms_norm(found, in, weights, n, 1e-5F);
    return close_floats(c, found, wanted, n, TOLERANCE);
}

bool check_layer_norm(check *c, int unused)
{
    (void)unused;
    const int n = TK_MAX(pick_length(c, 1), 8); /* fewer values may be so alike that rounding decides */
    const float *in = random_floats(c, n, ldexpf(1, tk_random_int(&c->random, -20, 20)));
    const float *gains = random_floats(c, n, 2), *biases = random_floats(c, n, 2);
    float *found = allocate(n * sizeof *in), *wanted = allocate(n * sizeof *in);
    tk_kernels_ref.layer_norm(wanted, in, gains, biases, n, 1e-12F);
    TIMED (c, n, "G values/s") c->variant->layer_norm(found, in, gains, biases, n, 1e-12F);
    return close_floats(c, found, wanted, n, TOLERANCE);
}

bool check_gelu(check *c, int unused)
{
    (void)unused;
    const int n = pick_length(c, 1);
    const float *in = random_floats(c, n, c->extreme ? 1e4F : 8);
    float *found = allocate(n * sizeof *in), *wanted = allocate(n * sizeof *in);
    tk_kernels_ref.gelu(wanted, in, n);
    TIMED (c, n, "G values/s") c->variant->gelu(found, in, n);
    return close_floats(c, found, wanted, n, TOLERANCE);
}

bool check_to_f16(check *c, int unused)
{
    (void)unused;
    const int n = pick_length(c, 1);
    float *in = random_floats(c, n, 1);
    /* Twelve significant bits make ties common; the exponents run from below the subnormals to past the largest. */
    for (int i = 0; i < n; i++)
        in[i] = ldexpf(i % 2 ? in[i] : roundf(in[i] * 4096) / 4096, tk_random_int(&c->random, -27, 18));
    uint16_t *found = allocate(n * sizeof *found), *wanted = allocate(n * sizeof *wanted);
    tk_kernels_ref.to_f16(wanted, in, n);
    TIMED (c, n, "G values/s") c->variant->to_f16(found, in, n);
    return same_bytes(c, found, wanted, n * sizeof *found);
}

bool check_rope(check *c, int adjacent)
{
    const int n = pick_length(c, 2);
    float *in = random_floats(c, n, 4), *found = copy_of(in, n), *wanted = copy_of(in, n);
    const float *cosines = random_floats(c, n, 1), *sines = random_floats(c, n, 1);
    (adjacent ? tk_kernels_ref.rope_adjacent : tk_kernels_ref.rope_halves)(wanted, cosines, sines, n);
    TIMED (c, n, "G values/s")
        (adjacent ? c->variant->rope_adjacent : c->variant->rope_halves)(memcpy(found, in, n * sizeof *in), cosines,
                                                                         sines, n);
    return close_floats(c, found, wanted, n, 0);
}

bool check_page_weights(check *c, int unused)
{
    (void)unused;
    const bool whole = c->timing || tk_random_int(&c->random, 0, 2) == 0;
    const int begin = whole ? 0 : tk_random_int(&c->random, 0, TK_PAGE_TOKENS - 1);
    const int end = whole ? TK_PAGE_TOKENS : tk_random_int(&c->random, begin + 1, TK_PAGE_TOKENS);
    snprintf(c->shape, sizeof c->shape, "keys %d to %d", begin, end);
    float *scores = random_floats(c, TK_PAGE_TOKENS, c->extreme ? 1e4F : 40);
    for (int i = 0; i < TK_PAGE_TOKENS; i++)
        if (i < begin || i >= end) scores[i] = NAN;

    float *found = copy_of(scores, TK_PAGE_TOKENS), *wanted = copy_of(scores, TK_PAGE_TOKENS);
    const tk_softmax expected = tk_kernels_ref.page_weights(wanted, begin, end, 0.125F);
    tk_softmax result = {0};
    TIMED (c, TK_PAGE_TOKENS, "G values/s")
        result = c->variant->page_weights(memcpy(found, scores, TK_PAGE_TOKENS * sizeof *scores), begin, end, 0.125F);
    return close_floats(c, found, wanted, TK_PAGE_TOKENS, TOLERANCE) &&
           close_floats(c, &result.largest, &expected.largest, 1, 0) &&
           close_floats(c, &result.sum, &expected.sum, 1, TOLERANCE);
}
