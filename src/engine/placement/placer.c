#include "engine/placement/placer.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "file/store/home.h"

void tk_placer_free(tk_placer *placer)
{
    tk_chooser_free(&placer->chooser);
    tk_plan_free(&placer->tuned.plan);
    tk_plan_free(&placer->resized);
    for (int i = 0; i < TK_KEPT_PLANS; i++) tk_plan_free(&placer->kept[i].plan);
}

static void forget_plans(tk_placer *placer, int from_tokens)
{
    for (int i = 0; i < TK_KEPT_PLANS; i++)
        if (placer->kept[i].shape.n_tokens >= from_tokens) placer->kept[i].shape.n_tokens = 0;
}

static void use(tk_placer *placer, const tk_policy *policy, unsigned devices)
{
    placer->policy = *policy;
    placer->planner.devices = devices;
    placer->planner.has_lost_converter = placer->dropped >> tk_profile_converter(placer->planner.costs.profile) & 1;
    if (tk_planner_home(&placer->planner) < 0) placer->planner.devices |= 1;
    forget_plans(placer, 0);
    placer->tuned_range = 0;
    placer->ranges_untuned = 0;
}

/* As in the paper's back end, a gate of 0 lets every matmul through. */
static tk_status gate_from_variable(const char *rows, tk_policy *policy, tk_error *err)
{
    char text[32];
    snprintf(text, sizeof text, "gate:%s", strcmp(rows, "0") == 0 ? "1" : rows);
    if (tk_policy_parse(text, policy, err) == TK_OK) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "ORK_MINM is \"%s\": want a number of rows", rows);
}

tk_status tk_placer_set_policy(tk_placer *placer, const char *text, tk_error *err)
{
    const tk_profile *profile = placer->planner.costs.profile;
    tk_policy policy;
    TK_TRY(tk_policy_parse(text, &policy, err));
    unsigned devices = placer->allowed & ~placer->dropped;
    const int npu = tk_find_device(profile, devices, "npu");
    const bool is_off = npu >= 0 && tk_environment("ORK_OFF") && strcmp(tk_environment("ORK_OFF"), "0") != 0;
    if (is_off) {
        if (policy.kind == TK_POLICY_ONLY && tk_find_device(profile, devices, policy.device) == npu)
            return tk_fail(err, TK_UNSUPPORTED, "--policy %s cannot be followed while ORK_OFF is set", text);
        if (policy.kind == TK_POLICY_GATE || policy.kind == TK_POLICY_NPU_FIRST) policy = (tk_policy){0};
        devices &= ~(1U << npu);
    } else if (npu >= 0 && !text && tk_environment("ORK_MINM")) {
        TK_TRY(gate_from_variable(tk_environment("ORK_MINM"), &policy, err));
    }

    if (policy.device[0] && tk_find_device(profile, devices, policy.device) < 0) {
        if (tk_find_device(profile, placer->dropped, policy.device) >= 0)
            return tk_fail(err, TK_IO, "--policy %s needs the %s, which has failed", text, policy.device);
        if (tk_find_device(profile, ~0U, policy.device) >= 0)
            return tk_fail(err, TK_INVALID, "--policy %s needs a device that --devices leaves out", text);
        return tk_fail(err, TK_UNSUPPORTED, "--policy %s: there is no %s device", text, policy.device);
    }
    use(placer, &policy, devices);
    return TK_OK;
}

bool tk_placer_drop(tk_placer *placer, int device)
{
    placer->dropped |= 1U << device;
    const tk_profile *profile = placer->planner.costs.profile;
    const bool is_named = tk_find_device(profile, ~0U, placer->policy.device) == device;
    if (device == 0 || (placer->policy.kind == TK_POLICY_ONLY && is_named)) return false;
    const unsigned devices = placer->planner.devices & ~(1U << device);
    use(placer, is_named ? &(tk_policy){0} : &placer->policy, devices);
    return true;
}

/* Without a graph, before a prefill. A sensor is a few system calls, which a decoding step cannot spare. */
static bool hear_clocks(tk_placer *placer, const tk_graph *graph)
{
    const unsigned devices = placer->planner.devices;
    if (placer->policy.kind != TK_POLICY_AUTO || !(devices & (devices - 1))) return false;
    double longest_s = 0;
    for (int d = 0; graph && d < TK_MAX_DEVICES; d++) longest_s = TK_MAX(longest_s, graph->busy_s[d]);
    bool changed = false;
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (devices >> d & 1)
            changed |= tk_pace_hear_clock(&placer->pace, d, tk_frequency_read(&placer->clocks[d]),
                                          graph && graph->busy_s[d] > longest_s / 2);
    return changed;
}

void tk_placer_observe(tk_placer *placer, const tk_graph *graph, double now_s)
{
    bool changed = graph ? tk_pace_observe(&placer->pace, graph, now_s)
                         : tk_pace_rest(&placer->pace, placer->planner.costs.profile, now_s);
    if (graph && tk_plan_tokens(graph->plan) >= TK_FEWEST_ROWS_TO_OVERLAP) changed |= hear_clocks(placer, graph);
    if (changed && placer->policy.kind == TK_POLICY_AUTO) forget_plans(placer, TK_FEWEST_ROWS_TO_OVERLAP);
}

static bool find_tuned(tk_placer *placer, int n_tokens)
{
    const int range = tk_tuned_range_end(n_tokens);
    if (range == placer->tuned_range) return true;
    if (placer->ranges_untuned & (unsigned)range) return false;
    const uint64_t fingerprint = tk_tuned_fingerprint(&placer->planner, placer->chip);
    char *path = NULL;
    tk_error err;
    const tk_stored found = tk_tuned_path(fingerprint, n_tokens, &path, &err) == TK_OK
                                ? tk_tuned_read(path, fingerprint, &placer->planner, &placer->tuned, &err)
                                : TK_STORED_ABSENT;
    tk_free(path);
    placer->tuned_range = found == TK_STORED_OK ? range : 0;
    if (found == TK_STORED_OK) return true;
    placer->ranges_untuned |= (unsigned)range;
    if (found == TK_STORED_ABSENT) return false;
    tk_fail_within(&err, TK_INVALID, "ignoring a tuned plan");
    tk_log_line(&placer->log, err.message);
    return false;
}

/* A tuned plan is trusted for the pass that it was timed on, and has to win in simulation for others in its range.
 * Candidates are compared by time, so one that saves energy is always taken. */
static tk_status choose(tk_placer *placer, tk_pass_shape shape, tk_plan *plan, tk_error *err)
{
    tk_planner planner = placer->planner;
    tk_chooser *chooser = &placer->chooser;
    if (placer->policy.kind != TK_POLICY_AUTO || shape.n_tokens < TK_FEWEST_ROWS_TO_OVERLAP ||
        !(planner.devices & (planner.devices - 1)))
        return tk_choose_plan(chooser, &planner, &placer->policy, shape, plan, err);

    placer->paced = tk_pace_profile(&placer->pace, planner.costs.profile);
    planner.costs.profile = &placer->paced;
    bool is_tuned = !planner.n_sizes && find_tuned(placer, shape.n_tokens);
    if (is_tuned) {
        TK_TRY(tk_plan_copy(&placer->resized, &placer->tuned.plan, err));
        is_tuned = tk_plan_resize(&placer->resized, shape.n_tokens, planner.max_rows);
    }
    const bool was_timed =
        shape.n_tokens == tk_plan_tokens(&placer->tuned.plan) && !shape.depth && shape.n_outputs <= 1;
    if (is_tuned && (was_timed || placer->tuned.saves_energy)) {
        chooser->n_candidates = 0;
        return tk_plan_copy(plan, &placer->resized, err);
    }
    TK_TRY(tk_choose_plan(chooser, &planner, &placer->policy, shape, plan, err));
    return is_tuned ? tk_choose_again(chooser, &planner, &placer->resized, shape, plan, err) : TK_OK;
}

/* Depths within a quarter of each other share a plan, so that a reply is planned a few times and not for each token. */
static int rounded_depth(int depth)
{
    int step = 256;
    while (step * 8 <= depth) step *= 2;
    return depth && depth < step / 2 ? step / 4 : (depth + step / 2) / step * step;
}

tk_status tk_placer_plan(tk_placer *placer, tk_pass_shape shape, const tk_plan **out, tk_error *err)
{
    const unsigned lost = placer->dropped & (placer->planner.devices | 1);
    if (lost)
        return tk_fail(err, TK_IO, "the %s has failed, and is needed",
                       placer->planner.costs.profile->devices[__builtin_ctz(lost)].name);
    if (shape.n_tokens >= TK_FEWEST_ROWS_TO_OVERLAP && hear_clocks(placer, NULL))
        forget_plans(placer, TK_FEWEST_ROWS_TO_OVERLAP);
    shape.depth = rounded_depth(shape.depth);
    int slot = 0;
    while (slot < TK_KEPT_PLANS && memcmp(&placer->kept[slot].shape, &shape, sizeof shape) != 0) slot++;
    if (slot == TK_KEPT_PLANS) {
        slot = placer->next_kept;
        placer->next_kept = (slot + 1) % TK_KEPT_PLANS;
        placer->kept[slot].shape.n_tokens = 0;
        TK_TRY(choose(placer, shape, &placer->kept[slot].plan, err));
        placer->kept[slot].shape = shape;
    }
    *out = &placer->kept[slot].plan;
    return TK_OK;
}

static bool is_exact(const tk_profile *profile, const tk_placement *placement)
{
    for (int d = 0; d < profile->n_devices; d++)
        if (placement->shares[d] > 0 &&
            (profile->devices[d].kind != TK_KIND_CPU || (placement->dim == TK_DIM_K && placement->shares[d] < 1)))
            return false;
    return true;
}

bool tk_placer_widen(tk_placer *placer, int depth, int n_tokens, tk_plan *out)
{
    const tk_costs *costs = &placer->planner.costs;
    const tk_plan *plan;
    if (tk_placer_plan(placer, (tk_pass_shape){1, 1, .depth = depth}, &plan, &(tk_error){0}) != TK_OK) return false;
    *out = *plan;
    out->sizes[0] = n_tokens;
    if (out->gate_rows > 1) out->gate_rows = INT_MAX;
    for (int op = 0; op < plan->n_ops; op++) {
        const bool is_gated = out->gate_rows > 1 && tk_op_multiplies(&costs->model->ops[op]);
        if (!is_gated && !is_exact(costs->profile, tk_plan_placement(plan, 0, op))) return false;
    }
    return true;
}
