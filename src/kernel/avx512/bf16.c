/* The matmul of BF16 weights with the BF16 instructions, as on Ryzen AI.
 *
 * A lane multiplies two inputs of one column at a time, so each two rows of a panel are interleaved first. A few rows
 * do that as they read. Many rows share a strip that was interleaved once. Either way, a slab is summed from zero and
 * then added to the output, so the bits are the same. */
#include "kernel/avx512/bf16.h"

#include "kernel/avx512/primitives.h"
#include "kernel/vnni/slab.h"

enum {
    PAIRS = TK_WIDE_SLAB / 2, /* a pair of inputs takes one vector of a panel */
    DIRECT_ROWS = 16,         /* the most that read the packed weights directly */
    /* On Zen 5, a tile of 12 rows was as fast, and one of 4 panels was slower. */
    STRIP_PANELS = 2,
    STRIP_ROWS = 8,
};

static void quantize_bf16(const float *in, int k, tk_record *records, size_t stride)
{
    for (int i = 0; i < k; i += 2 * LANES) {
        const vf low = vf_load_some(in + i, k - i);
        const vf high = k - i > LANES ? vf_load_some(in + i + LANES, k - i - LANES) : vf_splat(0);
        _mm512_storeu_si512(records[i / TK_WIDE_SLAB * stride].bf16 + i % TK_WIDE_SLAB,
                            (__m512i)_mm512_cvtne2ps_pbh((__m512)high, (__m512)low));
    }
}

TK_INLINE vu interleave(vu two_rows)
{
    const vi from = vi_lane_numbers() * 0x10001 + (TK_PANEL_COLUMNS << 16);
    return (vu)_mm512_permutexvar_epi16((__m512i)from, (__m512i)two_rows);
}

/* Zeros fill the last pair of an odd number of inputs. */
TK_INLINE vu load_pair(const uint8_t *slab, int pair, int k)
{
    const uint8_t *at = slab + pair * VECTOR_BYTES;
    return 2 * pair + 1 < k ? interleave(vu_load(at)) : vu_load_halves(at);
}

TK_INLINE vf add_pair(vf sum, vu weights, const tk_record *record, int pair)
{
    return (vf)_mm512_dpbf16_ps((__m512)sum, (__m512bh)weights, (__m512bh)vi_splat_from(record->bf16 + 2 * pair));
}

typedef struct {
    const tk_record *records;
    int k;
    float *out;
    size_t out_stride;
    bool is_first;
} tile;

TK_INLINE tile tile_at(const tk_matmul *job, int panel, int slab)
{
    return (tile){(const tk_record *)job->inputs + slab * job->input_stride,
                  TK_MIN(TK_WIDE_SLAB, job->k - slab * TK_WIDE_SLAB), job->out + panel * TK_PANEL_COLUMNS,
                  job->out_stride, slab == 0};
}

TK_INLINE void add_to_output(tile t, int row, int panel, vf sum)
{
    float *out = t.out + row * t.out_stride + panel * TK_PANEL_COLUMNS;
    vf_store(out, t.is_first ? sum : vf_load(out) + sum);
}

TK_INLINE void multiply_direct_tile(tile t, int rows, bool once, const uint8_t *slab, const uint8_t *ahead)
{
    vf sums[DIRECT_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++) sums[r] = vf_splat(0);
    for (int pair = 0; 2 * pair < t.k; pair++) {
        prefetch_line(beyond(ahead, (size_t)pair * VECTOR_BYTES), once);
        const vu weights = load_pair(slab, pair, t.k);
        UNROLL
        for (int r = 0; r < rows; r++) sums[r] = add_pair(sums[r], weights, t.records + r, pair);
    }
    UNROLL
    for (int r = 0; r < rows; r++) add_to_output(t, r, 0, sums[r]);
}

TK_INLINE void multiply_directly(const tk_matmul *job, int rows)
{
    const int n_slabs = TK_CEIL_DIV(job->k, TK_WIDE_SLAB);
    const int lead = slabs_ahead(TK_BF16, job->k);
    const bool once = prefetches_once(TK_BF16);
    int panel_ahead = lead / n_slabs, slab_ahead = lead % n_slabs;
    for (int panel = 0; panel < job->n_panels; panel++)
        for (int slab = 0; slab < n_slabs; slab++) {
            multiply_direct_tile(tile_at(job, panel, slab), rows, once, slab_at(TK_BF16, job, panel, slab),
                                 slab_at(TK_BF16, job, panel_ahead, slab_ahead));
            if (++slab_ahead < n_slabs) continue;
            slab_ahead = 0;
            panel_ahead++;
        }
}

typedef struct {
    vu pairs[PAIRS][STRIP_PANELS];
} strip;

TK_INLINE void add_strip_pair(tile t, int rows, const strip *weights, int pair, vf sums[STRIP_ROWS][STRIP_PANELS])
{
    vu w[STRIP_PANELS];
    UNROLL
    for (int p = 0; p < STRIP_PANELS; p++) {
        w[p] = weights->pairs[pair][p];
        PIN(w[p]);
    }
    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int p = 0; p < STRIP_PANELS; p++) {
        sums[r][p] = add_pair(sums[r][p], w[p], t.records + r, pair);
        PIN(sums[r][p]);
    }
}

TK_INLINE void multiply_strip_tile(tile t, int first_row, int rows, const strip *weights)
{
    t.records += first_row;
    t.out += first_row * t.out_stride;
    vf sums[STRIP_ROWS][STRIP_PANELS];
    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int p = 0; p < STRIP_PANELS; p++) {
        sums[r][p] = vf_splat(0);
        prefetch_near(t.out + r * t.out_stride, p * VECTOR_BYTES);
    }
    int pair = 0;
    for (; 2 * (pair + STEP_PAIRS) <= t.k; pair += STEP_PAIRS) {
        prefetch_next_pairs(t.records, rows, pair);
        UNROLL
        for (int i = 0; i < STEP_PAIRS; i++) add_strip_pair(t, rows, weights, pair + i, sums);
    }
    for (; 2 * pair < t.k; pair++) add_strip_pair(t, rows, weights, pair, sums);
    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int p = 0; p < STRIP_PANELS; p++) add_to_output(t, r, p, sums[r][p]);
}

/* Passes every row over a strip. Meanwhile it prefetches the same columns' next slab, or the next job's first. */
TK_INLINE void multiply_strip(const tk_matmul *job, int panel, int slab)
{
    const tile t = tile_at(job, panel, slab);
    const bool is_last = (slab + 1) * TK_WIDE_SLAB >= job->k;
    strip weights;
    const uint8_t *ahead[STRIP_PANELS];
    for (int p = 0; p < STRIP_PANELS; p++) {
        const uint8_t *from = slab_at(TK_BF16, job, panel + p, slab);
        for (int pair = 0; 2 * pair < t.k; pair++) weights.pairs[pair][p] = load_pair(from, pair, t.k);
        ahead[p] = is_last ? slab_at(TK_BF16, job, job->n_panels + panel + p, 0) : from + slab_bytes(TK_BF16);
    }
    const int step = TK_CEIL_DIV(PAIRS, job->m / STRIP_ROWS);
    int row = 0;
    for (int fetched = 0; row + STRIP_ROWS <= job->m; row += STRIP_ROWS) {
        for (const int end = TK_MIN(fetched + step, PAIRS); fetched < end; fetched++)
            for (int p = 0; p < STRIP_PANELS; p++) prefetch(ahead[p], fetched * VECTOR_BYTES);
        const strip *again = &weights;
        FORGET(again); /* or the compiler copies what every tile reads of it to the stack */
        multiply_strip_tile(t, row, STRIP_ROWS, again);
    }
    for (; row + 2 <= job->m; row += 2) multiply_strip_tile(t, row, 2, &weights);
    if (row < job->m) multiply_strip_tile(t, row, 1, &weights);
}

static void matmul_bf16(const tk_matmul *job)
{
    /* Unrolled, this has a copy for each number of rows, whose sums stay in registers. */
    UNROLL
    for (int rows = 1; rows <= DIRECT_ROWS; rows++)
        if (job->m == rows) multiply_directly(job, rows);
    if (job->m <= DIRECT_ROWS) return;
    for (int slab = 0; slab * TK_WIDE_SLAB < job->k; slab++)
        for (int panel = 0; panel < job->n_panels; panel += STRIP_PANELS) multiply_strip(job, panel, slab);
}

static tk_input_format input_format(tk_type type)
{
    return type == TK_BF16 ? TK_INPUT_BF16 : format_of(type);
}

void tk_use_bf16_instructions(tk_kernels *table)
{
    table->name = "avx512-bf16";
    table->input_format = input_format;
    table->quantize[TK_INPUT_BF16] = quantize_bf16;
    table->matmul[TK_BF16] = matmul_bf16;
}
