/* Choosing each token's experts. */
#include <math.h>

#include "device/cpu/internal.h"

typedef struct {
    const tk_cpu *cpu;
    const tk_op *op;
} route_job;

/* Of equal scores the first wins. Whatever they are, NaN included, the experts are distinct. */
static void find_best(const tk_experts *experts, const float *scores, int *best)
{
    const int n = experts->n_chosen;
    for (int expert = 1; expert < experts->count; expert++) {
        int place = TK_MIN(expert, n);
        for (; place > 0 && scores[expert] > scores[best[place - 1]]; place--)
            if (place < n) best[place] = best[place - 1];
        if (place < n) best[place] = expert;
    }
}

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static void choose_by_sigmoid(const tk_experts *experts, const float *biases, const float *scores, float *choices)
{
    const int n = experts->n_chosen;
    int best[TK_MAX_CHOSEN] = {0};
    float biased[TK_MAX_EXPERTS] = {0}, total = 1e-6F; /* as in the models' training */
    for (int i = 0; i < experts->count; i++) biased[i] = sigmoid(scores[i]) + (biases ? biases[i] : 0);
    find_best(experts, biased, best);
    for (int i = 0; i < n; i++) total += sigmoid(scores[best[i]]);
    for (int i = 0; i < n; i++) {
        choices[i] = sigmoid(scores[best[i]]) / (experts->normalized ? total : 1);
        choices[n + i] = (float)best[i];
    }
}

static void choose_by_softmax(const tk_experts *experts, const float *factors, const float *scores, float *choices)
{
    const int n = experts->n_chosen;
    int best[TK_MAX_CHOSEN] = {0};
    find_best(experts, scores, best);
    float total = 0;
    for (int i = 0; i < (experts->normalized ? n : experts->count); i++)
        total += expf(scores[experts->normalized ? best[i] : i] - scores[best[0]]);
    for (int i = 0; i < n; i++) {
        choices[i] = expf(scores[best[i]] - scores[best[0]]) / total * (factors ? factors[best[i]] : 1);
        choices[n + i] = (float)best[i];
    }
}

static void choose_for_rows(void *context, int first, int end, int thread)
{
    (void)thread;
    const route_job *job = context;
    const tk_experts *experts = &job->cpu->model->experts;
    for (int row = first; row < end; row++)
        (experts->by_sigmoid ? choose_by_sigmoid : choose_by_softmax)(experts, job->op->vector,
                                                                      tk_cpu_row_of(job->cpu, job->op->in, row),
                                                                      tk_cpu_row_of(job->cpu, job->op->out, row));
}

void tk_cpu_route_step(tk_cpu *cpu, const tk_op *op)
{
    const int n_rows = tk_rows_for(cpu->batch, op);
    tk_pool_run(cpu->pool, n_rows, n_rows, choose_for_rows, &(route_job){cpu, op});
    tk_host_fill_routing(cpu->host, cpu->batch, op);
}
