/* Which kernels this CPU gets, and roughly how fast they are. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "device/cpu/cpu.h"

tk_status tk_cpu_choose_kernels(const tk_kernels **out, tk_error *err)
{
    const char *wanted = getenv("TROIKA_KERNELS");
    char names[128] = "";
    *out = NULL;
    const tk_kernels *table;
    for (int i = 0; (table = tk_kernels_available(i)); i++) {
        if (!wanted || !*wanted || strcasecmp(wanted, table->name) == 0) *out = table;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "", table->name);
    }
    if (!*out) return tk_fail(err, TK_UNSUPPORTED, "TROIKA_KERNELS is \"%s\", but this CPU runs: %s", wanted, names);
    return TK_OK;
}

/* One core's rate on 4-bit weights. The two x86 figures are `checkasm --bench` on a 2 GHz Skylake, rounded down; VNNI
 * is taken as no slower than that, and NEON as half a Cortex-A76's peak. */
static double core_gmac_per_s(const tk_kernels *kernels)
{
    if (strncmp(kernels->name, "avx512", 6) == 0) return 80;
    if (strncmp(kernels->name, "avx", 3) == 0) return 50;
    return kernels == &tk_kernels_ref ? 0.5 : 35;
}

tk_device_profile tk_cpu_estimate(const tk_kernels *kernels, int threads)
{
    const double rate = core_gmac_per_s(kernels) * threads;
    tk_device_profile profile = {
        .name = "cpu",
        .kind = TK_KIND_CPU,
        .m_step = 1,
        .k_step = 1,
        .n_step = 1,
        .submit_us = 5,
        .op_us = 1,
        .input_ns = 0.5 / threads,
        .output_ns = 0.5 / threads,
        .gb_per_s = 9.0 * TK_MIN(threads, 4),
        .attention_gmac_per_s = rate / 3,
        .row_gvalues_per_s = 1.0 * threads,
    };
    for (int type = 0; type < TK_TYPE_COUNT; type++) {
        const bool is_float = tk_type_is_float((tk_type)type);
        const double share = is_float ? 0.45 : tk_layout_of((tk_type)type).largest_code == 255 ? 0.7 : 1;
        profile.rates[type] = (tk_matmul_rate){rate * share, 2};
    }
    return profile;
}
