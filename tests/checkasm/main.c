/* Compares every kernel variant with the reference on seeded random shapes, and times them on request.
 *
 *     checkasm [--seed N] [--bench] [FILTER]
 *
 * FILTER picks the checks whose "variant/kernel" name contains it. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "checkasm.h"

enum { CASES = 24, MAX_ALLOCATIONS = 64, TIMING_NS = 200000000 };

/* Present only for the variants that the building machine lacks. */
__attribute__((weak)) extern const tk_kernels emulated_avx2, emulated_avx_vnni, emulated_avx512, emulated_avx512_vnni,
    recoded_avx_vnni;
__attribute__((weak)) tk_kernels emulated_zen_kernels(void);

static const struct {
    const char *name;
    bool (*run)(check *c, int argument);
    int argument;
} checks[] = {{"quantize_per_group", check_quantize, TK_INPUT_PER_GROUP},
              {"quantize_per_group_paired", check_quantize, TK_INPUT_PER_GROUP_PAIRED},
              {"quantize_per_slab", check_quantize, TK_INPUT_PER_SLAB},
              {"quantize_per_slab_paired", check_quantize, TK_INPUT_PER_SLAB_PAIRED},
              {"quantize_shifted", check_quantize, TK_INPUT_SHIFTED},
              {"quantize_bounded", check_quantize, TK_INPUT_BOUNDED},
              {"quantize_tight", check_quantize, TK_INPUT_TIGHT},
              {"quantize_wide", check_quantize, TK_INPUT_WIDE},
              {"quantize_roomy_shifted", check_quantize, TK_INPUT_ROOMY_SHIFTED},
              {"quantize_roomy_bounded", check_quantize, TK_INPUT_ROOMY_BOUNDED},
              {"quantize_roomy_wide", check_quantize, TK_INPUT_ROOMY_WIDE},
              {"add", check_combine, COMBINE_ADD},
              {"blend", check_combine, COMBINE_BLEND},
              {"swiglu", check_combine, COMBINE_SWIGLU},
              {"geglu", check_combine, COMBINE_GEGLU},
              {"sigmoid_gate", check_combine, COMBINE_SIGMOID_GATE},
              {"convolve", check_convolve, 0},
              {"delta", check_delta, 0},
              {"rms_norm", check_rms_norm, 0},
              {"layer_norm", check_layer_norm, 0},
              {"gelu", check_gelu, 0},
              {"to_f16", check_to_f16, 0},
              {"rope_adjacent", check_rope, true},
              {"rope_halves", check_rope, false},
              {"page_weights", check_page_weights, 0},
              {"attention", check_attention, 0},
              {"attention_q8_0", check_attention, ATTENTION_Q8_0},
              {"attention_of_a_token", check_attention, ATTENTION_OF_A_TOKEN},
              {"attention_of_a_token_q8_0", check_attention, ATTENTION_OF_A_TOKEN | ATTENTION_Q8_0},
              {"attention_of_large_numbers", check_attention_of_large_numbers, 0},
              {"q8_page", check_q8_page, 0},
#define X(NAME, name, inputs, bytes) {"matmul_" #name, check_matmul, TK_##NAME},
              TK_EACH_TYPE(X)
#undef X
};

static struct {
    uint64_t seed;
    bool timing;
    const char *filter;
} options = {1, false, ""};

static char running[96];
static void *allocations[MAX_ALLOCATIONS];
static int n_allocations, n_passed, n_failed;

void *allocate(size_t size_bytes)
{
    void *memory;
    if (n_allocations == MAX_ALLOCATIONS || posix_memalign(&memory, 64, size_bytes)) abort();
    allocations[n_allocations++] = memory;
    return memset(memory, 0, size_bytes);
}

float *random_floats(check *c, size_t count, float spread)
{
    float *values = allocate(count * sizeof *values);
    const int signs = tk_random_int(&c->random, 0, 3); /* all negative, all positive, alternating, or random */
    for (size_t i = 0; i < count; i++) {
        const float value = (float)(2 * tk_random_unit(&c->random) - 1);
        const bool positive = signs == 1 || (signs == 2 && i % 2) || (signs == 3 && value > 0);
        values[i] = spread * (c->extreme ? (positive ? 1.0F : -1.0F) : value);
    }
    return values;
}

bool fail(const check *c, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s, %s: ", running, c->shape);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    return false;
}

bool same_bytes(const check *c, const void *found, const void *wanted, size_t size_bytes)
{
    const uint8_t *a = found, *b = wanted;
    for (size_t i = 0; i < size_bytes; i++)
        if (a[i] != b[i]) return fail(c, "byte %zu is %d, not %d", i, a[i], b[i]);
    return true;
}

bool close_floats(const check *c, const float *found, const float *wanted, size_t count, float tolerance)
{
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(found[i] - wanted[i]) <= tolerance * fmaxf(1, fabsf(wanted[i]))))
            return fail(c, "value %zu is %.9g, not %.9g", i, found[i], wanted[i]);
    return true;
}

bool lap(const check *c, stopwatch *watch, double work, const char *unit)
{
    const int64_t now_ns = tk_now_ns();
    if (watch->runs++ == 0) {
        *watch = (stopwatch){1, now_ns, now_ns, INT64_MAX};
        return true;
    }
    if (!c->timing) return false;
    watch->best_ns = TK_MIN(watch->best_ns, now_ns - watch->last_ns);
    watch->last_ns = now_ns;
    if (now_ns - watch->began_ns < TIMING_NS) return true;
    printf("%-40s %-26s %8.2f %s\n", running, c->shape, work / (double)watch->best_ns, unit);
    return false;
}

static void check_variant(const tk_kernels *variant, const char *how)
{
    const int before = n_passed + n_failed;
    for (size_t i = 0; i < TK_COUNT(checks); i++) {
        snprintf(running, sizeof running, "%s/%s", variant->name, checks[i].name);
        if (!strstr(running, options.filter)) continue;
        if (checks[i].run == check_quantize && !variant->quantize[checks[i].argument]) continue;
        if (checks[i].run == check_attention_of_large_numbers && !variant->attend_in_halves) continue;
        check c = {.variant = variant, .random = {options.seed * 1000 + i}, .timing = options.timing};
        bool passed = true;
        for (int round = 0; passed && round < (options.timing ? 1 : CASES); round++) {
            c.extreme = round % 4 == 3;
            passed = checks[i].run(&c, checks[i].argument);
            while (n_allocations) free(allocations[--n_allocations]);
        }
        ++*(passed ? &n_passed : &n_failed);
    }
    if (n_passed + n_failed > before) printf("%s: checked %s\n", variant->name, how);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--bench") == 0) {
            options.timing = true;
        } else if (strcmp(argv[i], "--seed") == 0 && i + 1 < argc) {
            options.seed = strtoull(argv[++i], NULL, 10);
        } else if (argv[i][0] != '-') {
            options.filter = argv[i];
        } else {
            fputs("usage: checkasm [--seed N] [--bench] [FILTER]\n", stderr);
            return 2;
        }
    }
    for (int i = 1; tk_kernels_available(i); i++) check_variant(tk_kernels_available(i), "on this CPU");
    const tk_kernels *const emulated[] = {&emulated_avx2, &emulated_avx_vnni, &emulated_avx512, &emulated_avx512_vnni};
    for (size_t i = 0; i < TK_COUNT(emulated) && !options.timing; i++)
        if (emulated[i]) check_variant(emulated[i], "through SIMDe");
    if (emulated_zen_kernels && !options.timing) {
        const tk_kernels table = emulated_zen_kernels();
        check_variant(&table, "through SIMDe");
    }
    if (&recoded_avx_vnni && !options.timing) check_variant(&recoded_avx_vnni, "on this CPU, in AVX-512's encoding");
    printf("checkasm: %d passed, %d failed\n", n_passed, n_failed);
    return n_failed || !n_passed;
}
