#include "plan/plan.h"

#include "base/memory.h"

tk_status tk_plan_serial(const tk_device_setup *setup, tk_device *const *devices, int n_devices, const int *sizes,
                         int n_sizes, tk_plan *out, tk_error *err)
{
    const tk_model *model = setup->model;
    *out = (tk_plan){model, tk_calloc((size_t)model->n_ops, sizeof(int)), tk_calloc((size_t)n_sizes, sizeof(int)),
                     n_sizes, 1};
    if (!out->op_devices || !out->sizes) return tk_fail_memory(err, "planning");
    for (int i = 0; i < n_sizes; i++) out->sizes[i] = sizes[i];
    for (int i = 0; i < model->n_ops; i++) {
        int device = 0;
        while (device < n_devices && !devices[device]->methods->takes(devices[device], setup, &model->ops[i])) device++;
        if (device == n_devices) return tk_fail(err, TK_UNSUPPORTED, "no device in use can run %s", model->ops[i].name);
        out->op_devices[i] = device;
    }
    return TK_OK;
}

void tk_plan_free(tk_plan *plan)
{
    tk_free(plan->op_devices);
    tk_free(plan->sizes);
    *plan = (tk_plan){0};
}

int tk_plan_size(const tk_plan *plan, int micro_batch)
{
    return plan->sizes[TK_MIN(micro_batch, plan->n_sizes - 1)];
}
