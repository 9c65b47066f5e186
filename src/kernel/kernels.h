/* The table of CPU kernels. They are pure functions on buffers: no allocation, locks or threads.
 *
 * Each output depends only on its own row and column, and is summed along K in one fixed order, so it has the same
 * bits however the work is cut up. Tables that take the same input format also give the same bits for a matmul. */
#ifndef TK_KERNELS_H
#define TK_KERNELS_H

#include "kernel/layout.h"

enum { TK_PAGE_TOKENS = 64, TK_MAX_HEAD_DIM = 512 };

/* Softmax weights below e^this are zero, since arithmetic on subnormal floats is slow. */
#define TK_SMALLEST_EXPONENT (-60.0F)

typedef struct {
    const uint8_t *weights; /* the first panel, at the first input */
    size_t panel_bytes;     /* from one panel to the next */
    int n_panels;           /* even, unless the inputs are floats */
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

/* One query row's scores for a page, which become its weights in the same place. */
typedef union {
    float scores[TK_PAGE_TOKENS];
    tk_record weights;
} tk_page_row;

/* What a row's sums so far and a page's are multiplied by when they are merged. */
typedef struct {
    float kept, added;
} tk_shares;

/* Attention over whole pages, in a table whose F16 matmul takes TK_INPUT_WIDE or its roomy form. */
typedef struct {
    /* As page_weights, for many rows and into records. `scale` is positive. */
    void (*weigh_rows)(tk_page_row *rows, int n_rows, float scale, tk_softmax *softmaxes);
    /* e^x, which is exactly 1 at 0, and 0 below TK_SMALLEST_EXPONENT. */
    void (*exponentials)(float *x, int n);
    /* The F16 matmul of a page's values, and then `blend` of each row of job->out with its product, to the bit. */
    void (*blend_product)(const tk_matmul *job, const tk_shares *shares);
    /* The same for the keys or values of a Q8_0 page, whose weights are bytes. It blends only if it has `shares`.
     * job->next is the same place in the next page. */
    void (*q8_product)(const tk_matmul *job, const uint16_t *scales, bool of_values, const tk_shares *shares);
} tk_wide_attention;

/* Attention of some rows over a whole page, in half precision. */
typedef struct {
    const uint8_t *keys, *values, *next; /* the last is prefetched */
    int head_dim;                        /* a multiple of TK_PANEL_COLUMNS */
    int n_rows;
    const uint16_t *queries; /* scaled so that a key weighs 2 to the power of its score; 16-byte aligned */
    float *out;              /* the weighted sums */
    size_t out_stride;
    tk_softmax *softmaxes; /* a sum of 0 declines a row that half precision would spoil, and leaves `out` undefined */
} tk_half_page;

enum { TK_DELTA_COLUMNS = 32, TK_DELTA_TOKENS = 32 };

/* The gated delta rule for one head. For each token in turn, with a matrix S of key_dim rows:
 *
 *     S = decay * S;   S += key (strength * (value - S'key))';   out = S'query
 *
 * S lies in panels of TK_DELTA_COLUMNS columns, each row after row. */
typedef struct {
    const float *from;
    float *to;           /* may be `from`; 64-byte aligned */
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

    /* What this table's matmul of a type takes as its inputs. */
    tk_input_format (*input_format)(tk_type type);

    /* Quantises one token's k inputs into records[0], records[stride] and so on. A table has only the formats that it
     * takes, and none has TK_INPUT_FLOAT. */
    void (*quantize[TK_INPUT_FORMAT_COUNT])(const float *in, int k, tk_record *records, size_t stride);
    void (*matmul[TK_TYPE_COUNT])(const tk_matmul *job);
    void (*matmul_f16_by_floats)(const tk_matmul *job); /* whatever input_format() says; any number of panels */

    /* In these, `out` may be the same as an input. */
    void (*rms_norm)(float *out, const float *in, const float *weights, int n, float epsilon);
    void (*layer_norm)(float *out, const float *in, const float *gains, const float *biases, int n, float epsilon);
    void (*gelu)(float *out, const float *in, int n); /* the exact one, where geglu has the tanh form */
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
    const tk_wide_attention *wide_attention;           /* or NULL */
    void (*attend_in_halves)(const tk_half_page *job); /* or NULL */

    /* out = silu(the sum of `taps` rows, each times its row of weights). Both sets of rows lie end to end. */
    void (*convolve)(float *out, const float *rows, const float *weights, int taps, int n);
    void (*delta)(const tk_delta *job);
} tk_kernels;

extern const tk_kernels tk_kernels_ref;

/* The tables that this CPU can run, the reference first and the fastest last; NULL past the end. */
const tk_kernels *tk_kernels_available(int index);

#endif
