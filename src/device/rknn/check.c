#include "device/rknn/check.h"

#include <string.h>

#include "device/rknn/layout.h"

enum { SPOTS = 3 };

static tk_status check_one(const tk_rknn_operands *job, int row, int output, tk_error *err)
{
    int32_t sum = 0;
    for (int input = 0; input < job->shape.k; input += TK_RKNN_A_GROUP) {
        const int8_t *a = job->a + tk_rknn_a_index(job->shape.m, row, input);
        const int8_t *b = job->b + tk_rknn_b_index(job->shape.k, input, output);
        for (int i = 0; i < TK_RKNN_A_GROUP; i++) sum += a[i] * b[i];
    }
    const int32_t found = job->c[tk_rknn_c_index(job->shape.m, row, output)];
    if (found == sum) return TK_OK;
    return tk_fail(err, TK_IO,
                   "a wrong result: C[%d][%d] is %d, where the CPU gets %d; please report this line with the output of "
                   "`troika doctor`",
                   row, output, found, sum);
}

tk_status tk_rknn_check_some(const tk_rknn_operands *operands, tk_random *random, tk_error *err)
{
    for (int i = 0; i < SPOTS; i++) {
        const int row = tk_random_int(random, 0, operands->shape.m - 1);
        TK_TRY(check_one(operands, row, tk_random_int(random, 0, operands->shape.n - 1), err));
    }
    return TK_OK;
}

/* Odd, so that no single error is lost modulo 2^32. */
static uint32_t next_factor(tk_random *random)
{
    return (uint32_t)tk_random_next(random) | 1;
}

/* Freivalds' test: if C = A B, then C r = A (B r) for a random vector r. */
tk_status tk_rknn_check_all(const tk_rknn_operands *operands, tk_random *random, tk_error *err)
{
    const tk_rknn_shape shape = operands->shape;
    uint32_t b_r[TK_RKNN_LONGEST_SEGMENT] = {0}, c_r[TK_RKNN_MOST_ROWS] = {0};
    for (int output = 0; output < shape.n; output++) {
        const uint32_t factor = next_factor(random);
        for (int input = 0; input < shape.k; input += TK_RKNN_B_TILE) {
            const int8_t *b = operands->b + tk_rknn_b_index(shape.k, input, output);
            for (int i = 0; i < TK_RKNN_B_TILE; i++) b_r[input + i] += (uint32_t)b[i] * factor;
        }
        const int32_t *c = operands->c + tk_rknn_c_index(shape.m, 0, output);
        for (int row = 0; row < shape.m; row++) c_r[row] += (uint32_t)c[row * TK_RKNN_C_GROUP] * factor;
    }
    for (int row = 0; row < shape.m; row++) {
        uint32_t a_b_r = 0;
        for (int input = 0; input < shape.k; input += TK_RKNN_A_GROUP) {
            const int8_t *a = operands->a + tk_rknn_a_index(shape.m, row, input);
            for (int i = 0; i < TK_RKNN_A_GROUP; i++) a_b_r += (uint32_t)a[i] * b_r[input + i];
        }
        if (a_b_r == c_r[row]) continue;
        for (int output = 0; output < shape.n; output++) TK_TRY(check_one(operands, row, output, err));
        return tk_fail(err, TK_IO, "row %d of the results changed after the job had ended", row);
    }
    return TK_OK;
}

void tk_rknn_fill_randomly(void *codes, size_t size_bytes, tk_random *random)
{
    for (size_t at = 0; at < size_bytes; at += sizeof(uint64_t)) {
        const uint64_t bits = tk_random_next(random);
        memcpy((uint8_t *)codes + at, &bits, sizeof bits);
    }
}
