/* Puts matmuls' inputs into an accelerator's form, and takes their results back. Conversions join the row operations
 * between them in one step, so that a row crosses memory once on its way from one accelerator's job to the next. */
#include "device/cpu/internal.h"

tk_cpu_conversions tk_cpu_take_conversions(const tk_cpu *cpu, const tk_work *work, int n_work, tk_work_kind kind,
                                           tk_range *rows)
{
    int count = 0;
    for (; count < n_work && work[count].kind == kind && work[count].batch == cpu->batch; count++)
        if (!work[count].by_expert) /* its rows are not tokens, and only emulated devices have any */
            *rows = (tk_range){TK_MIN(rows->begin, work[count].m.begin), TK_MAX(rows->end, work[count].m.end)};
    return (tk_cpu_conversions){work, count};
}

void tk_cpu_convert_rows(const tk_cpu *cpu, tk_cpu_conversions conversions, tk_range rows, int thread)
{
    for (int i = 0; cpu->served && i < conversions.count; i++) {
        const tk_work *work = &conversions.work[i];
        tk_device *accelerator = cpu->served[work->accelerator];
        const tk_range own = {TK_MAX(rows.begin, work->m.begin), TK_MIN(rows.end, work->m.end)};
        if (own.begin < own.end && accelerator && accelerator->methods->convert)
            accelerator->methods->convert(accelerator, work, own, thread);
    }
}
