/* Runs one matmul of the fastest table, for a76.py to trace. It multiplies zeros: no branch depends on a value.
 *
 *     one_matmul TYPE M K N */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/util.h"
#include "kernel/kernels.h"

enum { BUFFER_BYTES = 1 << 22, LARGEST_SIZE = 1024 };

static _Alignas(64) uint8_t weights[BUFFER_BYTES], inputs[BUFFER_BYTES];
static _Alignas(64) float out[BUFFER_BYTES / sizeof(float)];

static int usage(void)
{
    fprintf(stderr, "usage: one_matmul TYPE M K N    (sizes up to %d, in whole blocks and panels)\n", LARGEST_SIZE);
    return 2;
}

int main(int argc, char **argv)
{
    if (argc != 5) return usage();
    tk_type type = 0;
    while (type < TK_TYPE_COUNT && strcasecmp(tk_type_describe(type).name, argv[1]) != 0) type++;
    const long m = strtol(argv[2], NULL, 10), k = strtol(argv[3], NULL, 10), n = strtol(argv[4], NULL, 10);
    if (type == TK_TYPE_COUNT || TK_MIN(m, TK_MIN(k, n)) < 1 || TK_MAX(m, TK_MAX(k, n)) > LARGEST_SIZE ||
        k % tk_type_describe(type).block_inputs || n % TK_COLUMN_STEP)
        return usage();

    int fastest = 0;
    while (tk_kernels_available(fastest + 1)) fastest++;
    tk_kernels_available(fastest)->matmul[type](&(tk_matmul){
        .weights = weights,
        .panel_bytes = tk_panel_bytes(type, (int)k),
        .n_panels = (int)n / TK_PANEL_COLUMNS,
        .k = (int)k,
        .m = (int)m,
        .inputs = inputs,
        .input_stride = (size_t)(tk_type_is_float(type) ? k : m),
        .out = out,
        .out_stride = (size_t)n,
        .next = weights,
    });
    return 0;
}
