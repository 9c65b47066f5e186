#include "engine/placement/tuned.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "file/store/document.h"
#include "file/store/home.h"

#define PLAN_FORMAT(fingerprint) (&(tk_store_format){"plan", 1, fingerprint})

static const char *const dim_names[TK_DIM_COUNT] = {"m", "n", "k"};

int tk_tuned_range_end(int n_tokens)
{
    int end = 1;
    while (end < n_tokens && end < TK_MAX_CONTEXT) end *= 2;
    return end;
}

/* Text is hashed, so that neither byte order nor the numbering of an enum can lose a user's plans. */
static uint64_t mix(uint64_t hash, const char *name, int a, int b)
{
    char text[256];
    snprintf(text, sizeof text, "%s %d %d", name, a, b);
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

uint64_t tk_tuned_fingerprint(const tk_planner *planner, const char *chip)
{
    const tk_model *model = planner->costs.model;
    uint64_t hash = mix(0, chip, model->layers->n_heads, model->layers->head_dim);
    if (model->kv.is_q8_0) hash = mix(hash, "q8_0 cache", 0, 0);
    const tk_device_profile *devices = planner->costs.profile->devices;
    for (int d = 0; d < planner->costs.profile->n_devices && !devices[d].converts_only; d++)
        hash = mix(hash, devices[d].name, d, (int)(planner->devices >> d & 1));
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        hash = mix(hash, op->name, op->layer, model->layers[op->layer].window);
        if (tk_op_multiplies(op))
            hash = mix(hash, tk_type_describe(planner->costs.types[op->matrix]).name, model->matrices[op->matrix].k,
                       model->matrices[op->matrix].n);
    }
    return hash ? hash : 1;
}

tk_status tk_tuned_path(uint64_t fingerprint, int n_tokens, char **path, tk_error *err)
{
    char name[64];
    snprintf(name, sizeof name, "plans/%016" PRIx64 "-%d.json", fingerprint, tk_tuned_range_end(n_tokens));
    return tk_home_path(name, path, err);
}

/* Placements repeat, so each is listed once, and named by its place in the list. Returns that, or -1 without memory. */
static json_int_t list_placement(json_t *list, json_t *places, const tk_placement *placement)
{
    char key[160];
    const float *shares = placement->shares;
    _Static_assert(TK_MAX_DEVICES == 4, "a placement is written with four shares");
    snprintf(key, sizeof key, "%a %a %a %a %d %a", shares[0], shares[1], shares[2], shares[3], placement->dim,
             placement->bubble_us);
    const json_t *known = json_object_get(places, key);
    if (known) return json_integer_value(known);
    const json_int_t place = (json_int_t)json_array_size(list);
    json_t *json = json_pack("{s:[f,f,f,f], s:s, s:f}", "shares", shares[0], shares[1], shares[2], shares[3], "along",
                             dim_names[placement->dim], "bubble_us", placement->bubble_us);
    return json_array_append_new(list, json) || json_object_set_new(places, key, json_integer(place)) ? -1 : place;
}

static bool list_micro_batches(const tk_plan *plan, json_t *document, json_t *places)
{
    for (int i = 0; i < plan->n_micro_batches; i++) {
        json_t *batch = json_pack("{s:i, s:[]}", "tokens", plan->sizes[i], "operations");
        if (json_array_append_new(json_object_get(document, "micro_batches"), batch)) return false;
        for (int op = 0; op < plan->n_ops; op++) {
            const json_int_t place =
                list_placement(json_object_get(document, "placements"), places, tk_plan_placement(plan, i, op));
            if (place < 0 || json_array_append_new(json_object_get(batch, "operations"), json_integer(place)))
                return false;
        }
    }
    return true;
}

tk_status tk_tuned_write(const char *path, uint64_t fingerprint, const tk_tuned *tuned, tk_error *err)
{
    const tk_plan *plan = &tuned->plan;
    json_t *places = json_object();
    json_t *document =
        json_pack("{s:b, s:i, s:f, s:f, s:b, s:i, s:[], s:[]}", "saves_energy", tuned->saves_energy, "in_flight",
                  plan->in_flight, "stagger", plan->stagger, "slice_s", plan->slice_s, "queues_npu", plan->queues_npu,
                  "offload", (int)plan->offload, "placements", "micro_batches");
    const tk_status status = places && document && list_micro_batches(plan, document, places)
                                 ? tk_document_write(path, PLAN_FORMAT(fingerprint), document, err)
                                 : tk_fail_memory(err, "storing a plan");
    json_decref(document);
    json_decref(places);
    return status;
}

static bool read_placement(json_t *json, tk_placement *out)
{
    double shares[TK_MAX_DEVICES], bubble_us, total = 0;
    const char *dim;
    if (!json || json_unpack(json, "{s:[F,F,F,F!], s:s, s:F}", "shares", &shares[0], &shares[1], &shares[2], &shares[3],
                             "along", &dim, "bubble_us", &bubble_us))
        return false;
    if (bubble_us < 0 || bubble_us > TK_LONGEST_BUBBLE_US) return false;
    *out = (tk_placement){.bubble_us = (float)bubble_us};
    while (out->dim < TK_DIM_COUNT && strcmp(dim, dim_names[out->dim]) != 0) out->dim++;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (shares[d] < 0 || shares[d] > 1.001) return false;
        out->shares[d] = (float)shares[d];
        total += shares[d];
    }
    return out->dim < TK_DIM_COUNT && fabs(total - 1) < 0.001;
}

/* The CPU has what no other device takes even when it is not in use, but a K split has partial results only for the
 * devices that are. */
static bool can_run(const tk_planner *planner, int op, const tk_placement *placement)
{
    const unsigned allowed = planner->devices | (placement->dim != TK_DIM_K || placement->shares[0] >= 1);
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (placement->shares[d] > 0 &&
            !(allowed >> d & 1 && tk_device_takes(&planner->costs, d, &planner->costs.model->ops[op])))
            return false;
    return true;
}

static tk_status read_micro_batch(json_t *json, const json_t *placements, const tk_planner *planner, int index,
                                  tk_plan *plan, tk_error *err)
{
    const json_int_t tokens = json_integer_value(json_object_get(json, "tokens"));
    const json_t *operations = json_object_get(json, "operations");
    if (tokens < 1 || tokens > TK_MAX_CONTEXT || json_array_size(operations) != (size_t)plan->n_ops)
        return tk_fail(err, TK_INVALID, "micro-batch %d needs tokens and %d operations", index, plan->n_ops);
    plan->sizes[index] = (int)tokens;
    for (int op = 0; op < plan->n_ops; op++) {
        const json_t *place = json_array_get(operations, (size_t)op);
        tk_placement *placement = tk_plan_placement(plan, index, op);
        if (!json_is_integer(place) ||
            !read_placement(json_array_get(placements, (size_t)json_integer_value(place)), placement) ||
            !can_run(planner, op, placement))
            return tk_fail(err, TK_INVALID, "operation %d of micro-batch %d has no placement that can run", op, index);
    }
    return TK_OK;
}

static tk_status read_plan(json_t *document, const tk_planner *planner, tk_tuned *out, tk_error *err)
{
    tk_plan *plan = &out->plan;
    json_t *placements, *batches;
    json_int_t in_flight, offload = 0;
    int saves_energy, queues_npu;
    json_error_t fault;
    if (json_unpack_ex(document, &fault, 0, "{s:b, s:I, s:F, s:F, s:b, s?I, s:o, s:o}", "saves_energy", &saves_energy,
                       "in_flight", &in_flight, "stagger", &plan->stagger, "slice_s", &plan->slice_s, "queues_npu",
                       &queues_npu, "offload", &offload, "placements", &placements, "micro_batches", &batches))
        return tk_fail(err, TK_INVALID, "%s", fault.text);
    if (in_flight < 1 || in_flight > TK_MAX_TRACKS || json_array_size(batches) < 1 ||
        json_array_size(batches) > TK_PLAN_MICRO_BATCHES)
        return tk_fail(err, TK_INVALID, "want 1 to %d micro-batches, of which 1 to %d in flight", TK_PLAN_MICRO_BATCHES,
                       TK_MAX_TRACKS);
    if (plan->stagger < 0 || plan->stagger > TK_MAX_LAYERS || plan->slice_s < 0)
        return tk_fail(err, TK_INVALID, "\"stagger\" or \"slice_s\" is out of range");
    if (offload < 0 || offload > TK_OFFLOAD_BOTH) return tk_fail(err, TK_INVALID, "\"offload\" is out of range");
    plan->offload = tk_planner_converter(planner) ? (tk_offload)offload : TK_OFFLOAD_NONE;
    out->saves_energy = saves_energy;
    plan->queues_npu = queues_npu;
    plan->in_flight = (int)in_flight;
    plan->n_micro_batches = (int)json_array_size(batches);
    plan->n_ops = planner->costs.model->n_ops;
    TK_TRY(tk_plan_reserve(plan, err));
    for (int i = 0; i < plan->n_micro_batches; i++)
        TK_TRY(read_micro_batch(json_array_get(batches, (size_t)i), placements, planner, i, plan, err));
    snprintf(plan->name, sizeof plan->name, "tuned for %s at %d tokens", saves_energy ? "energy" : "latency",
             tk_plan_tokens(plan));
    return TK_OK;
}

/* Which weights a device holds differs from one load to the next, with the free memory. */
static tk_stored check_loaded(const char *path, const tk_planner *planner, const tk_plan *plan, tk_error *err)
{
    for (int i = 0; i < plan->n_micro_batches * plan->n_ops; i++) {
        const tk_op *op = &planner->costs.model->ops[i % plan->n_ops];
        for (int d = 0; d < TK_MAX_DEVICES; d++) {
            if (plan->placements[i].shares[d] == 0 || tk_device_takes(&planner->costs, d, op)) continue;
            tk_fail(err, TK_UNSUPPORTED,
                    "%s gives the %s %s of layer %d, which it does not take as the model is loaded now; "
                    "'troika tune' replaces it",
                    path, planner->costs.profile->devices[d].name, op->name, op->layer);
            return TK_STORED_OTHER_FINGERPRINT;
        }
    }
    return TK_STORED_OK;
}

tk_stored tk_tuned_read(const char *path, uint64_t fingerprint, const tk_planner *planner, tk_tuned *out, tk_error *err)
{
    json_t *document;
    const tk_stored found = tk_document_read(path, PLAN_FORMAT(fingerprint), &document, err);
    if (found != TK_STORED_OK) return found;
    tk_planner unloaded = *planner;
    unloaded.costs.declined = NULL;
    const tk_status status = read_plan(document, &unloaded, out, err);
    json_decref(document);
    if (status == TK_OK) return check_loaded(path, planner, &out->plan, err);
    if (status == TK_NO_MEMORY) return TK_STORED_UNREADABLE;
    tk_fail_within(err, status, "%s is damaged", path);
    return TK_STORED_DAMAGED;
}
