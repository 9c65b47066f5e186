/* Puts matmuls' inputs into an accelerator's form, and takes their results back. */
#include "device/cpu/internal.h"

typedef struct {
    tk_device *accelerator;
    const tk_work *work;
} convert_job;

static void convert_rows(void *context, int first, int end, int thread)
{
    const convert_job *job = context;
    const int origin = job->work->m.begin;
    job->accelerator->methods->convert(job->accelerator, job->work, (tk_range){origin + first, origin + end}, thread);
}

void tk_cpu_convert_step(tk_cpu *cpu, const tk_work *work)
{
    tk_device *accelerator = cpu->served ? cpu->served[work->accelerator] : NULL;
    if (!accelerator || !accelerator->methods->convert) return;
    const int n_rows = tk_range_size(work->m);
    tk_pool_run(cpu->pool, n_rows, n_rows, convert_rows, &(convert_job){accelerator, work});
}
