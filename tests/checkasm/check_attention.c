/* Paged attention against the formula in double precision, and its rows against themselves taken one at a time. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "checkasm.h"
#include "kernel/q8_page.h"

static double stored(float value)
{
    return tk_f16_to_float(tk_f16_from_float(value));
}

static size_t page_bytes_of(const tk_attention *job)
{
    return job->is_q8_0 ? tk_q8_page_bytes(job->head_dim) : tk_head_page_bytes(job->head_dim);
}

/* What Q8_0 makes of a row, by its definition. */
static void round_to_q8(const float *in, int dim, float *out)
{
    for (int d = 0; d < dim; d++) {
        float largest = 0;
        for (int i = d - d % 32; i < TK_MIN(d - d % 32 + 32, dim); i++) largest = fmaxf(largest, fabsf(in[i]));
        const float scale = (float)stored(largest / 127);
        out[d] = scale ? (float)lrintf(in[d] / scale) * scale : 0;
    }
}

/* The keys and values are left as Q8_0 pages round them. Unwritten tokens are NaN. */
static uint8_t *write_pages(const check *c, const tk_attention *job, float *keys, float *values, int n_tokens)
{
    const int dim = job->head_dim;
    const size_t size_bytes = TK_CEIL_DIV(n_tokens, TK_PAGE_TOKENS) * page_bytes_of(job);
    uint8_t *pages = memset(allocate(size_bytes), 0xff, size_bytes);
    for (int token = 0; token < n_tokens; token++, keys += dim, values += dim) {
        uint8_t *page = pages + token / TK_PAGE_TOKENS * page_bytes_of(job);
        if (!job->is_q8_0) {
            tk_head_page_write(c->variant, page, dim, token % TK_PAGE_TOKENS, keys, values);
            continue;
        }
        float rounded[2][TK_MAX_HEAD_DIM];
        tk_q8_page_write(page, dim, token % TK_PAGE_TOKENS, keys, values);
        round_to_q8(keys, dim, rounded[0]);
        round_to_q8(values, dim, rounded[1]);
        memcpy(keys, rounded[0], dim * sizeof *keys);
        memcpy(values, rounded[1], dim * sizeof *values);
    }
    return pages;
}

static void by_formula(const tk_attention *job, const float *keys, const float *values, int row, float *out)
{
    const int dim = job->head_dim;
    double sums[TK_MAX_HEAD_DIM] = {0}, total = 0;
    for (int token = job->visible[row].begin; token < job->visible[row].end; token++) {
        double score = 0;
        for (int d = 0; d < dim; d++) score += job->queries[row * dim + d] * stored(keys[token * dim + d]);
        const double weight = exp(score * job->scale);
        total += weight;
        for (int d = 0; d < dim; d++) sums[d] += weight * stored(values[token * dim + d]);
    }
    for (int d = 0; d < dim; d++) out[d] = (float)(sums[d] / total);
}

static void by_pages(const tk_attention *job, const uint8_t *pages, int n_pages, bool fused, float *scratch, float *out)
{
    float *totals = scratch, *partials = scratch + TK_ATTENTION_ROWS * tk_partial_floats(job->head_dim);
    const size_t page_bytes = page_bytes_of(job);
    tk_attention_prepare(job);
    tk_attention_start(job, totals);
    for (int page = 0; page < n_pages; page++, pages += page_bytes) {
        if (fused) {
            tk_attention_add_page(job, pages, page * TK_PAGE_TOKENS, pages + page_bytes, partials, totals);
        } else {
            tk_attention_page(job, pages, page * TK_PAGE_TOKENS, pages + page_bytes, partials);
            tk_attention_merge(job, partials, totals);
        }
    }
    for (int row = 0; row < job->n_rows; row++) tk_attention_finish(job, totals, row, out + row * job->head_dim);
}

/* All inputs are within 2. In 16-bit integers, a key or value is off by up to 2^-12 and a query by 2^-11. Scores are
 * scaled so that their errors do not grow with the dimensions: they deviate by under 2^-11, which changes the weights
 * by that share, and the output by up to twice as much. This is three such deviations. */
#define INTEGER_TOLERANCE (3 * 0x1p-10F)
#define FLOAT_TOLERANCE 2e-5F

/* In half precision a score of up to 8 is off by up to 2^-8 from its last rounding, and about as much from the others.
 * That changes a weight by 0.7 times that share, and the output by up to twice as much. */
#define HALF_TOLERANCE (3 * 0x1p-8F)

static int pick_head_dim(check *c)
{
    if (c->timing) return 128;
    return tk_random_int(&c->random, 0, 1) ? 32 * tk_random_int(&c->random, 1, 5)
                                           : 2 * tk_random_int(&c->random, 1, 40);
}

bool check_attention(check *c, int kind)
{
    const int dim = pick_head_dim(c), most_rows = kind & ATTENTION_OF_A_TOKEN ? 8 : 60;
    const int timed_rows = kind & ATTENTION_OF_A_TOKEN ? 6 : TK_ATTENTION_ROWS;
    const int n_rows = c->timing ? timed_rows : tk_random_int(&c->random, 1, most_rows),
              group = c->timing ? 6 : tk_random_int(&c->random, 1, 4);
    const int n_tokens = c->timing ? 4096 : tk_random_int(&c->random, n_rows, 220),
              n_pages = TK_CEIL_DIV(n_tokens, TK_PAGE_TOKENS);
    const int window = c->timing || tk_random_int(&c->random, 0, 1) ? n_tokens : tk_random_int(&c->random, 1, 150);
    snprintf(c->shape, sizeof c->shape, "%d rows, %d keys of %d", n_rows, window, dim);

    float *keys = random_floats(c, (size_t)n_tokens * dim, 2), *values = random_floats(c, (size_t)n_tokens * dim, 2);
    for (int i = 0; i < n_tokens * dim; i++) { /* so that the scales of tokens and of groups differ */
        keys[i] /= (float)(1 + i / TK_GROUP % 3);
        values[i] /= (float)(1 + i / TK_GROUP % 7);
    }
    const size_t out_bytes = (size_t)n_rows * dim * sizeof(float);
    tk_attention job = {.kernels = c->variant,
                        .head_dim = dim,
                        .is_q8_0 = kind & ATTENTION_Q8_0,
                        .scale = 1 / sqrtf((float)dim),
                        .n_rows = n_rows,
                        .queries = random_floats(c, (size_t)n_rows * dim, 2),
                        .scratch = allocate(tk_attention_scratch_bytes(dim))};
    const uint8_t *pages = write_pages(c, &job, keys, values, n_tokens);
    for (int row = 0; row < n_rows; row++) {
        job.visible[row].end = n_tokens - (n_rows - 1 - row) / group;
        job.visible[row].begin = TK_MAX(job.visible[row].end - window, 0);
    }
    float *scratch = allocate(2 * sizeof(float) * TK_ATTENTION_ROWS * tk_partial_floats(dim));
    float *found = allocate(out_bytes), *wanted = allocate(out_bytes), *singly = allocate(out_bytes);
    TIMED (c, 2.0 * n_rows * n_tokens * dim, "G multiply-adds/s") by_pages(&job, pages, n_pages, true, scratch, found);
    for (int row = 0; row < n_rows; row++) {
        by_formula(&job, keys, values, row, wanted + row * dim);
        tk_attention one = job;
        one.n_rows = 1;
        one.queries += row * dim;
        one.visible[0] = job.visible[row];
        by_pages(&one, pages, n_pages, false, scratch, singly + row * dim);
    }
    const float tolerance = c->variant->wide_attention     ? INTEGER_TOLERANCE
                            : c->variant->attend_in_halves ? HALF_TOLERANCE
                                                           : FLOAT_TOLERANCE;
    if (!close_floats(c, found, wanted, (size_t)n_rows * dim, tolerance) || !same_bytes(c, singly, found, out_bytes))
        return false;
    by_pages(&job, pages, n_pages, false, scratch, found);
    return same_bytes(c, found, singly, out_bytes);
}

/* Half precision must leave to floats what it would spoil. Each page has one hazard: large terms that cancel, terms
 * beyond a half's range, or values whose sum is. Only some rows meet the first two. */
bool check_attention_of_large_numbers(check *c, int unused)
{
    (void)unused;
    enum { DIM = 64, ROWS = 9, PAGES = 3, TOKENS = PAGES * TK_PAGE_TOKENS };
    snprintf(c->shape, sizeof c->shape, "%d rows, %d keys of %d", ROWS, TOKENS, DIM);
    c->extreme = false;
    float *keys = random_floats(c, TOKENS * DIM, 1), *values = random_floats(c, TOKENS * DIM, 2);
    float *queries = random_floats(c, ROWS * DIM, 1);
    for (int token = 0; token < TOKENS; token++) {
        const int page = token / TK_PAGE_TOKENS;
        float *key = keys + token * DIM;
        key[0] = key[1] = page == 1 ? 32768 : 0;
        key[2] = key[15] = page == 0 ? 512 : 0;
        if (page == 2) values[token * DIM] = 60000;
    }
    tk_attention job = {c->variant,         DIM,
                        .scale = 0.125F,    .n_rows = ROWS,
                        .queries = queries, .scratch = allocate(tk_attention_scratch_bytes(DIM))};
    const uint8_t *pages = write_pages(c, &job, keys, values, TOKENS);
    for (int row = 0; row < ROWS; row++) {
        float *query = queries + row * DIM;
        query[1] = -(query[0] = (float)(tk_random_int(&c->random, 0, 3) == 0) * 16);
        query[15] = -(query[2] = (float)tk_random_int(&c->random, 0, 1) * 16);
        job.visible[row].end = TOKENS;
    }
    const size_t out_bytes = sizeof(float) * ROWS * DIM;
    float *scratch = allocate(2 * sizeof(float) * TK_ATTENTION_ROWS * tk_partial_floats(DIM));
    float *found = allocate(out_bytes), *wanted = allocate(out_bytes), *singly = allocate(out_bytes);
    by_pages(&job, pages, PAGES, true, scratch, found);
    for (int row = 0; row < ROWS; row++) {
        by_formula(&job, keys, values, row, wanted + row * DIM);
        tk_attention one = job;
        one.n_rows = 1;
        one.queries += row * DIM;
        by_pages(&one, pages, PAGES, false, scratch, singly + row * DIM);
    }
    return close_floats(c, found, wanted, ROWS * DIM, HALF_TOLERANCE) && same_bytes(c, singly, found, out_bytes);
}

/* An expanded page is the F16 page of the rounded rows, whatever the later tokens hold. */
bool check_q8_page(check *c, int unused)
{
    (void)unused;
    const int dim = c->timing ? 128 : 2 * tk_random_int(&c->random, 1, 40);
    const int n_tokens = c->timing ? TK_PAGE_TOKENS : tk_random_int(&c->random, 1, TK_PAGE_TOKENS);
    snprintf(c->shape, sizeof c->shape, "%d keys of %d", n_tokens, dim);
    const size_t f16_bytes = tk_head_page_bytes(dim);
    uint8_t *page = memset(allocate(tk_q8_page_bytes(dim)), 0xff, tk_q8_page_bytes(dim));
    uint8_t *found = allocate(f16_bytes), *wanted = allocate(f16_bytes);
    const float *rows = random_floats(c, (size_t)2 * n_tokens * dim, 2);
    for (int token = 0; token < n_tokens; token++, rows += 2 * dim) {
        float key[TK_MAX_HEAD_DIM], value[TK_MAX_HEAD_DIM];
        round_to_q8(rows, dim, key);
        round_to_q8(rows + dim, dim, value);
        tk_head_page_write(&tk_kernels_ref, wanted, dim, token, key, value);
        tk_q8_page_write(page, dim, token, rows, rows + dim);
    }
    TIMED (c, 2.0 * n_tokens * dim, "G values/s") tk_q8_page_expand(c->variant, page, dim, n_tokens, found);
    return same_bytes(c, found, wanted, f16_bytes);
}
