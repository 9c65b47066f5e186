/* The paper's evaluation: frozen strategies choose for held-out workloads, and are charged the latencies observed. */
#ifndef TK_EVALUATE_H
#define TK_EVALUATE_H

#include "service/route/rules.h"

/* `rules` come from `fitted`, and `held_out` numbers its back ends as they do. Gives {STRATEGY: score}, where a score
 * is {"accuracy_pct", "loss_pct", "total_s", "picks": {BACKEND: count}, "loss_by_reuse_pct": {REUSE: loss}}, with
 * "loss_sd_pct" and "total_sd_s" if everything was repeated equally. Within "pcar", "leave_prompt_length_out" and
 * "leave_reuse_out" are scores on `fitted`, or null if it is too small for them. Within "adaptive", "hidden_length" is
 * its score when it must guess each output length from the requests before.
 * TK_INVALID unless every held-out workload was timed on every back end. */
tk_status tk_evaluate(const tk_rules *rules, const tk_observations *fitted, const tk_observations *held_out,
                      json_t **out, tk_error *err);

#endif
