/* Runs one kernel of the fastest table, for a76.py to trace. It works on zeros: no loop depends on a value.
 *
 *     one_kernel TYPE M K N                  a matmul
 *     one_kernel attention|floats M K 64     M rows of heads of K over a page, as the table does it or in floats
 *     one_kernel rows M K 1                  a layer's norms, RoPE, SwiGLU and additions, on M rows of K
 *     one_kernel quantize|in|out M K 1       quantising for Q8_0, or converting to or from Rockchip's NPU */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "device/rknn/convert.h"
#include "kernel/attention.h"

enum { BUFFER_BYTES = 1 << 22, LARGEST_SIZE = 2048 };

static _Alignas(64) uint8_t weights[BUFFER_BYTES], scratch[BUFFER_BYTES];
static _Alignas(64) float in[BUFFER_BYTES], out[BUFFER_BYTES];

static tk_kernels kernels;
static tk_attention attention;
static tk_rknn_rotation rotation;
static tk_type type;
static int m, k, n;

static void traced_matmul(void)
{
    kernels.matmul[type](&(tk_matmul){
        .weights = weights,
        .panel_bytes = tk_panel_bytes(type, k),
        .n_panels = n / TK_PANEL_COLUMNS,
        .k = k,
        .m = m,
        .inputs = in,
        .input_stride = (size_t)(tk_type_is_float(type) ? k : m),
        .out = out,
        .out_stride = (size_t)n,
        .next = weights,
    });
}

static void traced_attention(void)
{
    tk_attention_add_page(&attention, weights, 0, weights, in, out);
}

/* In about the proportions of Qwen3-1.7B's layer: 10 K values. */
static void traced_rows(void)
{
    for (int row = 0; row < m; row++) {
        for (int i = 0; i < 3; i++) kernels.rms_norm(out, in, in, k, 1e-6F);
        for (int i = 0; i < 2; i++) kernels.add(out, in, in, k);
        for (int i = 0; i < 2; i++) kernels.rope_halves(out, in, in, k);
        kernels.swiglu(out, in, in, 3 * k);
    }
}

static void traced_quantize(void)
{
    for (int row = 0; row < m; row++) kernels.quantize[kernels.input_format(TK_Q8_0)](in, k, (tk_record *)scratch, 1);
}

static void traced_in(void)
{
    tk_rknn_put_activations(&rotation, &(tk_rknn_rows){m, 0, m, out, in, (size_t)k}, k, (int8_t *)weights, scratch);
}

static void traced_out(void)
{
    tk_rknn_take_results(&(tk_rknn_sums){(const int32_t *)weights, k, 1, in, NULL}, 0, k,
                         &(tk_rknn_rows){m, 0, m, in, out, (size_t)k});
}

static void prepare_attention(void)
{
    attention = (tk_attention){&kernels, k, .scale = 1, .n_rows = m, .queries = in, .scratch = scratch};
    for (int row = 0; row < m; row++) attention.visible[row].end = TK_PAGE_TOKENS;
    tk_attention_prepare(&attention);
    tk_attention_add_page(&attention, weights, 0, weights, in, out); /* so that the traced page has one to merge with */
}

static int usage(void)
{
    fprintf(stderr, "usage: one_kernel WHAT M K N    (sizes up to %d, in whole blocks and panels)\n", LARGEST_SIZE);
    return 2;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } others[] = {{"attention", traced_attention},
                  {"floats", traced_attention},
                  {"rows", traced_rows},
                  {"quantize", traced_quantize},
                  {"in", traced_in},
                  {"out", traced_out}};
    if (argc != 5) return usage();
    m = (int)strtol(argv[2], NULL, 10), k = (int)strtol(argv[3], NULL, 10), n = (int)strtol(argv[4], NULL, 10);
    if (TK_MIN(m, TK_MIN(k, n)) < 1 || TK_MAX(m, TK_MAX(k, n)) > LARGEST_SIZE || k % TK_GROUP) return usage();
    for (int i = 0; tk_kernels_available(i); i++) kernels = *tk_kernels_available(i);

    void (*volatile run)(void) = NULL; /* a call that is not inlined marks the start of the trace */
    while (type < TK_TYPE_COUNT && strcasecmp(tk_type_describe(type).name, argv[1]) != 0) type++;
    if (type < TK_TYPE_COUNT && k % tk_type_describe(type).block_inputs == 0 && n % TK_COLUMN_STEP == 0)
        run = traced_matmul;
    for (size_t i = 0; i < TK_COUNT(others); i++)
        if (strcmp(argv[1], others[i].name) == 0) run = others[i].run;
    if (!run || (run == traced_attention && (m > TK_ATTENTION_ROWS || k > TK_MAX_HEAD_DIM))) return usage();

    if (strcmp(argv[1], "floats") == 0) kernels.attend_in_halves = NULL;
    if (run == traced_attention) prepare_attention();
    if (run == traced_in) tk_rknn_rotation_init(&rotation, true);
    run();
    return 0;
}
