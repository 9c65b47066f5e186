/* What the commands that predict share. */
#ifndef TK_STUDY_H
#define TK_STUDY_H

#include "cli/options/planning.h"
#include "cli/terminal/result.h"

#define TK_MAX_STUDIED_TOKENS (1 << 20)

/* A model on its devices' profile and a virtual clock, without weights. Start from {0}. */
typedef struct {
    tk_model_file *model_file;
    tk_runner runner;
} tk_study;

/* The study is closed after a failure too. */
tk_status tk_study_open(tk_study *study, const char *model, const tk_planning *planning, int n_tokens, tk_error *err);
tk_status tk_study_close(tk_study *study, tk_status status, tk_error *err);

/* A bit for each type that the model's matmuls run as. */
tk_status tk_study_types(const tk_model_file *model_file, tk_engine_options options, unsigned *types, tk_error *err);

/* The first operation with the largest matrix within the layers. */
int tk_study_main_matmul(const tk_model *model);

/* Layers repeat: the first operation with this one's name, weight shape and type, and rows in this pass. */
int tk_study_first_alike(const tk_costs *costs, const tk_micro_batch *pass, int op);

bool tk_study_can_run(const tk_planner *planner, int device, int op);
double tk_study_alone_seconds(const tk_planner *planner, int op, int rows, int device);

/* Parts of results (docs/reference/commands.md): a matmul's weights; each matmul's crossovers; and a matmul's
 * speedup as `other` takes more of it from the home device. */
json_t *tk_study_weights(const tk_costs *costs, int op);
json_t *tk_study_crossovers(const tk_planner *planner);
json_t *tk_study_sweep(const tk_costs *costs, tk_matmul_site site, int other);

extern const char *const tk_dim_names[TK_DIM_COUNT];

#endif
