/* The table of CPU kernels. They are pure functions on buffers: no allocation, locks or threads.
 *
 * Each output depends only on its own row and column, and is summed along K in one fixed order, so it has the same
 * bits however the work is cut up. Matmuls and quantisation also give the same bits in every table. */
#ifndef TK_KERNELS_H
#define TK_KERNELS_H

#include "kernel/layout.h"

enum { TK_PAGE_TOKENS = 64 };

/* Softmax weights below e^this are zero, since arithmetic on subnormal floats is slow. */
#define TK_SMALLEST_EXPONENT (-60.0F)

typedef struct {
    const uint8_t *weights; /* the first panel, at the first input */
    size_t panel_bytes;     /* from one panel to the next */
    int n_panels;           /* even for quantised types */
    int k;
    int m;
    const void *inputs;  /* float rows, or the first token's first tk_record */
    size_t input_stride; /* floats from row to row, or records from slab to slab */
    float *out;          /* overwritten: m rows of 16 * n_panels */
    size_t out_stride;
    const uint8_t *next; /* weights that the caller will use next, to prefetch; any address will do */
} tk_matmul;

/* The running state of a softmax: its largest exponent, and the sum of the weights relative to that. */
typedef struct {
    float largest, sum;
} tk_softmax;

enum { TK_DELTA_COLUMNS = 32, TK_DELTA_TOKENS = 32 };

/* The gated delta rule for one head. For each token in turn, with a matrix S of key_dim rows:
 *
 *     S = decay * S;   S += key (strength * (value - S'key))';   out = S'query
 *
 * S lies in panels of TK_DELTA_COLUMNS columns, each row after row. */
typedef struct {
    const float *from;
    float *to;           /* may be `from` */
    int key_dim;         /* even */
    int n_columns;       /* a multiple of TK_DELTA_COLUMNS */
    int n_tokens;        /* 1 to TK_DELTA_TOKENS */
    const float *inputs; /* for each token its query, its key and n_columns values */
    size_t input_stride;
    const float *decays, *strengths;
    float *out; /* n_tokens rows of n_columns */
} tk_delta;

typedef struct {
    const char *name;

    /* Quantises one token's k inputs into records[0], records[stride] and so on. Not for TK_INPUT_FLOAT. */
    void (*quantize[TK_INPUT_FORMAT_COUNT])(const float *in, int k, tk_record *records, size_t stride);
    void (*matmul[TK_TYPE_COUNT])(const tk_matmul *job);

    /* In these, `out` may be the same as an input. */
    void (*rms_norm)(float *out, const float *in, const float *weights, int n, float epsilon);
    void (*add)(float *out, const float *a, const float *b, int n);
    void (*blend)(float *out, const float *a, float a_share, const float *b, float b_share, int n);
    void (*swiglu)(float *out, const float *gate, const float *up, int n);
    void (*geglu)(float *out, const float *gate, const float *up, int n);
    void (*sigmoid_gate)(float *out, const float *in, const float *gate, int n); /* in * sigmoid(gate) */
    void (*to_f16)(uint16_t *out, const float *in, int n);

    /* Rows of 16 codes to F16, times an F16 scale for each of the 16 columns, or for each of at most a page's rows. */
    void (*scale_columns)(uint16_t *out, const int8_t *codes, const uint16_t *scales, int n_rows);
    void (*scale_rows)(uint16_t *out, const int8_t *codes, const uint16_t *scales, int n_rows);

    /* x[i] = x[i] * cosines[i] + x[partner of i] * sines[i], for i < dims. Partners are neighbours, or dims/2 apart. */
    void (*rope_adjacent)(float *x, const float *cosines, const float *sines, int dims);
    void (*rope_halves)(float *x, const float *cosines, const float *sines, int dims);

    /* Turns one page's scores into e^(scale * score - largest) in [begin, end), which is not empty, and 0 outside. */
    tk_softmax (*page_weights)(float scores[TK_PAGE_TOKENS], int begin, int end, float scale);

    /* out = silu(the sum of `taps` rows, each times its row of weights). Both sets of rows lie end to end. */
    void (*convolve)(float *out, const float *rows, const float *weights, int taps, int n);
    void (*delta)(const tk_delta *job);
} tk_kernels;

extern const tk_kernels tk_kernels_ref;

/* The tables that this CPU can run, the reference first and the fastest last; NULL past the end. */
const tk_kernels *tk_kernels_available(int index);

#endif
