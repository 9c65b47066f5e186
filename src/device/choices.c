/* Puts the experts that tokens have chosen in tk_expert_routing's order. Of equally busy ones, the first goes first. */
#include "device/host.h"

/* The number is bounded, since it may come from an accelerator. */
static int expert_of(const tk_host *host, const tk_micro_batch *batch, int choice)
{
    const tk_experts *experts = &host->setup.model->experts;
    const tk_rows *choices = &host->slots[0][TK_SLOT_CHOICES];
    const int n = experts->n_chosen;
    const float expert = choices->rows[(batch->first_row + choice / n) * choices->stride + n + choice % n];
    return expert >= 0 && expert < (float)experts->count ? (int)expert : 0;
}

void tk_host_fill_routing(const tk_host *host, const tk_micro_batch *batch, const tk_op *route)
{
    const tk_experts *experts = &host->setup.model->experts;
    int counts[TK_MAX_EXPERTS] = {0};
    for (int choice = 0; choice < tk_rows_for(batch, route) * experts->n_chosen; choice++)
        counts[expert_of(host, batch, choice)]++;
    tk_expert_routing *routing = batch->routing;
    routing->n_groups = 0;
    for (int expert = 0; expert < experts->count; expert++) {
        if (!counts[expert]) continue;
        int place = routing->n_groups++;
        for (; place > 0 && counts[routing->groups[place - 1].expert] < counts[expert]; place--)
            routing->groups[place].expert = routing->groups[place - 1].expert;
        routing->groups[place].expert = expert;
    }
    for (int i = 0, end = 0; i < routing->n_groups; i++)
        routing->groups[i].end = end += counts[routing->groups[i].expert];
}

void tk_host_order_choices(const tk_host *host, const tk_micro_batch *batch, int *order)
{
    const tk_expert_routing *routing = batch->routing;
    int next[TK_MAX_EXPERTS], n_choices = 0;
    for (int i = 0; i < routing->n_groups; n_choices = routing->groups[i++].end)
        next[routing->groups[i].expert] = n_choices;
    for (int choice = 0; choice < n_choices; choice++) order[next[expert_of(host, batch, choice)]++] = choice;
}
