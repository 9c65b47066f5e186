#include "cli/options/study.h"

#include <string.h>

#include "cli/options/locate.h"
#include "cli/terminal/output.h"
#include "engine/internal.h"

enum { MOST_CROSSOVER_ROWS = 4096, SWEEP_STEPS = 16 };

const char *const tk_dim_names[TK_DIM_COUNT] = {[TK_DIM_M] = "M", [TK_DIM_N] = "N", [TK_DIM_K] = "K"};

tk_status tk_study_open(tk_study *study, const char *model, const tk_planning *planning, int n_tokens, tk_error *err)
{
    tk_planning predicting = *planning;
    predicting.engine.predicts = true;
    predicting.engine.context = n_tokens;
    TK_TRY(tk_locate_model_file(model, &study->model_file, err));
    TK_TRY(tk_runner_open(&study->runner, study->model_file, &predicting, err));
    tk_output_wait("planning");
    return TK_OK;
}

tk_status tk_study_close(tk_study *study, tk_status status, tk_error *err)
{
    status = tk_runner_close(&study->runner, status, err);
    tk_model_file_destroy(study->model_file);
    return status;
}

tk_status tk_study_types(const tk_model_file *model_file, tk_engine_options options, unsigned *types, tk_error *err)
{
    tk_engine *engine;
    options.predicts = true;
    options.log = (tk_log){0};
    TK_TRY(tk_engine_create(model_file, &options, &engine, err));
    *types = 0;
    for (const tk_op *op = engine->model->ops; op < engine->model->ops + engine->model->n_ops; op++)
        if (tk_op_multiplies(op)) *types |= 1U << engine->types[op->matrix];
    tk_engine_destroy(engine);
    return TK_OK;
}

int tk_study_main_matmul(const tk_model *model)
{
    int largest = 0;
    double most = 0;
    for (int i = 0; i < model->n_ops; i++) {
        const tk_op *op = &model->ops[i];
        if (!tk_op_multiplies(op) || op->out == TK_SLOT_LOGITS) continue;
        const double size = (double)model->matrices[op->matrix].k * model->matrices[op->matrix].n;
        if (size > most) largest = i;
        most = TK_MAX(most, size);
    }
    return largest;
}

static bool are_alike(const tk_costs *costs, const tk_micro_batch *pass, const tk_op *a, const tk_op *b)
{
    if (a->kind != b->kind || tk_rows_for(pass, a) != tk_rows_for(pass, b) || strcmp(a->name, b->name) != 0)
        return false;
    if (!tk_op_multiplies(a)) return true;
    const tk_matrix *matrices = costs->model->matrices;
    return matrices[a->matrix].k == matrices[b->matrix].k && matrices[a->matrix].n == matrices[b->matrix].n &&
           costs->types[a->matrix] == costs->types[b->matrix];
}

int tk_study_first_alike(const tk_costs *costs, const tk_micro_batch *pass, int op)
{
    int first = 0;
    while (!are_alike(costs, pass, &costs->model->ops[first], &costs->model->ops[op])) first++;
    return first;
}

bool tk_study_can_run(const tk_planner *planner, int device, int op)
{
    return planner->devices >> device & 1 && tk_device_takes(&planner->costs, device, &planner->costs.model->ops[op]);
}

double tk_study_alone_seconds(const tk_planner *planner, int op, int rows, int device)
{
    const tk_placement alone = tk_place_on(device);
    return tk_placement_seconds(&planner->costs, (tk_matmul_site){op, rows, tk_planner_home(planner)}, &alone);
}

json_t *tk_study_weights(const tk_costs *costs, int op)
{
    const int matrix = costs->model->ops[op].matrix;
    return json_pack("{s:s, s:i, s:i, s:s}", "name", costs->model->ops[op].name, "k", costs->model->matrices[matrix].k,
                     "n", costs->model->matrices[matrix].n, "type", tk_type_describe(costs->types[matrix]).name);
}

/* The fewest rows from which the device alone always beats the home device alone; 0 if there are none. */
static int crossover(const tk_planner *planner, int op, int device)
{
    const int home = tk_planner_home(planner);
    if (device == home || !tk_study_can_run(planner, device, op) || !tk_study_can_run(planner, home, op)) return 0;
    int rows = MOST_CROSSOVER_ROWS;
    while (rows && tk_study_alone_seconds(planner, op, rows, device) < tk_study_alone_seconds(planner, op, rows, home))
        rows--;
    return rows < MOST_CROSSOVER_ROWS ? rows + 1 : 0;
}

json_t *tk_study_crossovers(const tk_planner *planner)
{
    const tk_costs *costs = &planner->costs;
    const tk_micro_batch one_token = {.n_rows = 1, .n_outputs = 1};
    json_t *list = json_array();
    for (int op = 0; planner->devices & (planner->devices - 1) && op < costs->model->n_ops; op++) {
        if (!tk_op_multiplies(&costs->model->ops[op]) || tk_study_first_alike(costs, &one_token, op) != op) continue;
        json_t *entry = tk_study_weights(costs, op), *rows = json_object();
        for (int d = 0; d < costs->profile->n_devices; d++) {
            const int least = crossover(planner, op, d);
            if (least) tk_json_put(&rows, costs->profile->devices[d].name, json_integer(least));
        }
        tk_json_put(&entry, "m", rows);
        tk_json_put(&list, NULL, entry);
    }
    return list;
}

json_t *tk_study_sweep(const tk_costs *costs, tk_matmul_site site, int other)
{
    const tk_placement at_home = tk_place_on(site.home);
    const double baseline_s = tk_placement_seconds(costs, site, &at_home);
    tk_placement halved = {0};
    halved.shares[site.home] = halved.shares[other] = 0.5F;
    json_t *rows = json_array();
    for (int step = 0; step <= SWEEP_STEPS; step++) {
        tk_placement placement = {0};
        placement.shares[other] = (float)step / SWEEP_STEPS;
        placement.shares[site.home] = 1 - placement.shares[other];
        json_t *row = json_pack("{s:f}", "share", (double)placement.shares[other]);
        for (size_t i = 0; i < TK_DIM_COUNT; i++) {
            placement.dim = halved.dim = (tk_dim)i;
            if (tk_placement_dim(costs, &halved, &costs->model->ops[site.op]) != halved.dim) continue;
            tk_json_put(&row, tk_dim_names[placement.dim],
                        json_real(baseline_s / tk_placement_seconds(costs, site, &placement)));
        }
        tk_json_put(&rows, NULL, row);
    }
    return rows;
}
