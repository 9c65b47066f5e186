/* troika roofline: the heterogeneous bound of a model's operations, or one matmul's speed at every split. */
#include "cli/roofline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/command.h"
#include "cli/options/study.h"
#include "cli/terminal/output.h"
#include "engine/internal.h"
#include "plan/cost/roofline.h"

enum { MOST_SWEPT = 1 << 20 };

static const tk_dim swept_dims[TK_DIM_COUNT] = {TK_DIM_M, TK_DIM_K, TK_DIM_N}; /* as in MxKxN */

typedef struct {
    int m, k, n;
} gemm_shape;

typedef struct {
    struct {
        char device[32];
        double value;
    } entries[TK_MAX_DEVICES];
    int count;
} efficiencies;

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    int n_prompt, depth;
    gemm_shape sweep;
    efficiencies eta, alpha;
} roofline_settings;

static tk_status parse_shape(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    int sizes[3];
    const char *at = text;
    for (int i = 0; i < 3; i++) {
        char *end;
        const long size = strtol(at, &end, 10);
        if (size < 1 || size > MOST_SWEPT || (i < 2 ? *end != 'x' && *end != 'X' : *end != '\0'))
            return tk_fail(err, TK_INVALID, "want MxKxN, each from 1 to %d, such as 2048x4096x4096", MOST_SWEPT);
        sizes[i] = (int)size;
        at = end + 1;
    }
    if (sizes[1] % TK_GROUP) return tk_fail(err, TK_INVALID, "K must be a multiple of %d", TK_GROUP);
    *(gemm_shape *)field = (gemm_shape){sizes[0], sizes[1], sizes[2]};
    return TK_OK;
}

static tk_status parse_efficiencies(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    efficiencies *list = field;
    for (char *end = NULL; !end || *end; text = end + 1) {
        const size_t size = strcspn(text, "=,");
        const double value = text[size] == '=' ? strtod(text + size + 1, &end) : 0;
        if (!(value >= 1e-6 && value <= 1) || (*end && *end != ',') || size >= sizeof list->entries->device ||
            list->count == TK_MAX_DEVICES)
            return tk_fail(err, TK_INVALID, "want devices and shares of their peak, up to 1: gpu=0.3,npu=0.25");
        snprintf(list->entries[list->count].device, sizeof list->entries->device, "%.*s", (int)size, text);
        list->entries[list->count++].value = value;
    }
    return TK_OK;
}

#define FIELD(name) offsetof(roofline_settings, name)

static const tk_option options[] = {
    {"-p, --n-prompt", "N", tk_option_int, FIELD(n_prompt), "tokens in the pass; 1 is a step of decoding", 1,
     TK_MAX_STUDIED_TOKENS},
    {"-d, --n-depth", "N", tk_option_int, FIELD(depth), "tokens already in the context", 0, TK_MAX_STUDIED_TOKENS},
    {"--eta", "LIST", parse_efficiencies, FIELD(eta), .help = "suppose these shares of peak compute: gpu=0.3,npu=0.25"},
    {"--alpha", "LIST", parse_efficiencies, FIELD(alpha), .help = "suppose these shares of peak bandwidth"},
    {"--sweep", "MxKxN", parse_shape, FIELD(sweep), .help = "show one matmul at every split, in place of a MODEL"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    const roofline_settings *settings = data;
    if (!settings->common.model == !settings->sweep.m)
        return tk_fail(err, TK_INVALID, "roofline needs either a MODEL or --sweep");
    if (settings->planning.engine.policy || settings->planning.micro_batches.count || settings->planning.trace_path)
        return tk_fail(err, TK_INVALID,
                       "a bound holds for every plan: roofline takes no --policy, --micro-batch or --trace");
    return tk_planning_check(&settings->planning, err);
}

/* Eta is that of matmuls of `type`, and the other types keep their ratio to it. */
static tk_status suppose(tk_profile *profile, const efficiencies *list, bool is_eta, tk_type type, tk_error *err)
{
    for (int i = 0; i < list->count; i++) {
        const char *option = is_eta ? "--eta" : "--alpha", *name = list->entries[i].device;
        const int index = tk_find_device(profile, ~0U, name);
        if (index < 0) return tk_fail(err, TK_UNSUPPORTED, "%s: there is no %s device", option, name);
        tk_device_profile *device = &profile->devices[index];
        const double rate = device->rates[type].gmac_per_s;
        const double wanted = list->entries[i].value * (is_eta ? device->peak_gmac_per_s : device->peak_gb_per_s);
        if (!wanted) return tk_fail(err, TK_UNSUPPORTED, "%s: the profile gives no peak for the %s", option, name);
        if (!is_eta) device->gb_per_s = wanted;
        for (int t = 0; is_eta && rate && t < TK_TYPE_COUNT; t++) device->rates[t].gmac_per_s *= wanted / rate;
    }
    return TK_OK;
}

static json_t *share_of_peak(double value, double peak)
{
    return peak ? json_real(value / peak) : json_null();
}

static json_t *describe_devices(const tk_planner *planner, tk_type type)
{
    const tk_profile *profile = planner->costs.profile;
    json_t *rates = json_object();
    for (int d = 0; d < profile->n_devices; d++) {
        const tk_device_profile *device = &profile->devices[d];
        const double rate = device->rates[type].gmac_per_s;
        if (planner->devices >> d & 1)
            tk_json_put(&rates, device->name,
                        json_pack("{s:f, s:o, s:f, s:o}", "gmac_per_s", rate, "eta",
                                  share_of_peak(rate, device->peak_gmac_per_s), "gb_per_s", device->gb_per_s, "alpha",
                                  share_of_peak(device->gb_per_s, device->peak_gb_per_s)));
    }
    return json_pack("{s:s, s:s, s:o, s:s, s:s, s:o, s:f}", "profile", profile->name, "evidence", "simulated",
                     "devices", tk_json_device_names(planner), "baseline",
                     profile->devices[tk_planner_home(planner)].name, "type", tk_type_describe(type).name, "rates",
                     rates, "shared_gb_per_s", profile->shared_gb_per_s);
}

typedef struct {
    double seconds, baseline_s, alone_s[TK_MAX_DEVICES], limited_s[TK_LIMIT_COUNT];
    double multiply_adds, bytes;
    int count;
} sum_of_roofs;

static void add_roof(sum_of_roofs *sum, const tk_planner *planner, const tk_work *work)
{
    const tk_costs *costs = &planner->costs;
    const tk_op *op = &costs->model->ops[work->op];
    const int home = tk_planner_home(planner), baseline = tk_device_takes(costs, home, op) ? home : 0;
    const tk_roof roof = tk_roofline(costs, planner->devices | 1U << baseline, work);
    const tk_amount amount = tk_work_amount(costs, work);
    sum->seconds += roof.seconds;
    sum->baseline_s += roof.alone_s[baseline];
    sum->limited_s[roof.limit] += roof.seconds;
    for (int d = 0; d < TK_MAX_DEVICES; d++) sum->alone_s[d] += roof.alone_s[d];
    sum->multiply_adds += amount.multiply_adds;
    sum->bytes += amount.bytes;
    sum->count++;
}

static json_t *describe_sum(const sum_of_roofs *sum)
{
    int limit = 0;
    for (int i = 1; i < TK_LIMIT_COUNT; i++)
        if (sum->limited_s[i] > sum->limited_s[limit]) limit = i;
    return json_pack("{s:i, s:f, s:o, s:f, s:f, s:f, s:s}", "count", sum->count, "multiply_adds", sum->multiply_adds,
                     "multiply_adds_per_byte", sum->bytes ? json_real(sum->multiply_adds / sum->bytes) : json_null(),
                     "baseline_ms", 1e3 * sum->baseline_s, "bound_ms", 1e3 * sum->seconds, "speedup",
                     sum->baseline_s / sum->seconds, "limit", tk_limit_name((tk_limit)limit));
}

static void add_model(json_t **result, const tk_planner *planner, const tk_micro_batch *pass)
{
    const tk_costs *costs = &planner->costs;
    json_t *operations = json_array();
    sum_of_roofs all = {0}, matmuls = {0};
    for (int first = 0; first < costs->model->n_ops; first++) {
        const tk_work work = tk_whole_work(costs->model, pass, first);
        add_roof(&all, planner, &work);
        if (tk_op_multiplies(&costs->model->ops[first])) add_roof(&matmuls, planner, &work);
        if (tk_study_first_alike(costs, pass, first) != first) continue;
        sum_of_roofs alike = {0};
        for (int op = first; op < costs->model->n_ops; op++) {
            const tk_work other = tk_whole_work(costs->model, pass, op);
            if (tk_study_first_alike(costs, pass, op) == first) add_roof(&alike, planner, &other);
        }
        json_t *operation = describe_sum(&alike);
        tk_json_put(&operation, "name", json_string(costs->model->ops[first].name));
        tk_json_put(&operation, "m", json_integer(work.m.end));
        tk_json_put(&operation, "alone_ms", tk_json_by_device(costs->profile, alike.alone_s, 1e3));
        tk_json_put(&operations, NULL, operation);
    }
    const double busy_s = tk_always_busy_seconds(costs, planner->devices, pass);
    json_t *model = describe_sum(&all);
    tk_json_put(&model, "tokens_per_second", json_real(pass->n_rows / all.seconds));
    tk_json_put(result, "operations", operations);
    tk_json_put(result, "matmuls", describe_sum(&matmuls));
    tk_json_put(result, "model", model);
    tk_json_put(result, "always_busy",
                json_pack("{s:f, s:f}", "bound_ms", 1e3 * busy_s, "tokens_per_second", pass->n_rows / busy_s));
}

static tk_type main_type(const tk_costs *costs)
{
    return costs->types[costs->model->ops[tk_study_main_matmul(costs->model)].matrix];
}

json_t *tk_roofline_describe(const tk_planner *planner, int n_tokens, int depth)
{
    const tk_span span = {.depth = depth, .length = n_tokens, .n_outputs = 1};
    json_t *result = describe_devices(planner, main_type(&planner->costs));
    add_model(&result, planner, &(tk_micro_batch){&span, 1, .n_rows = span.length, .n_outputs = 1});
    return result;
}

static tk_status bound_model(const roofline_settings *settings, tk_engine *engine, json_t **result, tk_error *err)
{
    const tk_planner *planner = &engine->placer.planner;
    const tk_type type = main_type(&planner->costs);
    TK_TRY(suppose(&engine->machine.profile, &settings->eta, true, type, err));
    TK_TRY(suppose(&engine->machine.profile, &settings->alpha, false, type, err));
    *result = tk_roofline_describe(planner, settings->n_prompt, settings->depth);
    return TK_OK;
}

/* The matmul follows another of its shape, as in a benchmark's loop, so only a K split reconfigures. */
static tk_status sweep(const roofline_settings *settings, json_t **result, tk_error *err)
{
    tk_machine machine = {0};
    tk_output_wait("planning");
    TK_TRY(tk_planning_describe(&settings->planning, &machine, err));
    const char *quant = settings->planning.engine.quant;
    const tk_type type = quant && strcasecmp(quant, "q8_0") == 0 ? TK_Q8_0 : TK_Q4_0;
    TK_TRY(suppose(&machine.profile, &settings->eta, true, type, err));
    TK_TRY(suppose(&machine.profile, &settings->alpha, false, type, err));

    const gemm_shape shape = settings->sweep;
    const tk_op matmul = {.kind = TK_OP_MATMUL, .out = TK_SLOT_BRANCH};
    tk_op ops[] = {matmul, {.kind = TK_OP_NORM}, matmul};
    const tk_model model = {
        .ops = ops, .n_ops = 3, .matrices = &(tk_matrix){type, shape.k, shape.n, .tensor = NULL}, .n_matrices = 1};
    tk_planner planner = {{&machine.profile, &model, &type, NULL}, .devices = machine.in_use};
    if (tk_planner_home(&planner) < 0) planner.devices |= 1;
    const int home = tk_planner_home(&planner), accelerator = tk_planner_accelerator(&planner);
    const unsigned others = planner.devices & ~(1U << home);
    if (!others)
        return tk_fail(err, TK_UNSUPPORTED, "--sweep needs two devices: try --devices cpu:0,cpu:1 or --simulate");
    const int other = accelerator >= 0 ? accelerator : __builtin_ctz(others);
    planner.devices = 1U << home | 1U << other;
    for (int d = 0; d < machine.profile.n_devices; d++) {
        const tk_device_profile *device = &machine.profile.devices[d];
        if (planner.devices >> d & 1 && !tk_device_takes(&planner.costs, d, &matmul))
            return tk_fail(err, TK_UNSUPPORTED, "the %s does not take this %s matmul: it aligns K to %d and N to %d",
                           device->name, tk_type_describe(type).name, device->k_step, device->n_step);
    }

    const tk_micro_batch batch = {.n_rows = shape.m};
    const tk_work work = tk_whole_work(&model, &batch, 2);
    sum_of_roofs roof = {0};
    add_roof(&roof, &planner, &work);
    *result = describe_devices(&planner, type);
    tk_json_put(result, "other", json_string(machine.profile.devices[other].name));
    tk_json_put(result, "bound", describe_sum(&roof));
    tk_json_put(result, "sweep", tk_study_sweep(&planner.costs, (tk_matmul_site){2, shape.m, home}, other));
    return TK_OK;
}

static void print_devices(tk_buffer *out, const json_t *result)
{
    tk_buffer_printf(out, "Profile: %s. All figures are computed from it.\n\n%-14s %9s %9s %9s %9s\n",
                     tk_json_text_at(result, "profile"), tk_json_text_at(result, "type"), "GMAC/s", "eta", "GB/s",
                     "alpha");
    const char *name;
    json_t *device;
    json_object_foreach (json_object_get(result, "rates"), name, device) {
        tk_buffer_printf(out, "%-14s", name);
        tk_print_cell(out, device, "gmac_per_s", 1);
        tk_print_cell(out, device, "eta", 3);
        tk_print_cell(out, device, "gb_per_s", 1);
        tk_print_cell(out, device, "alpha", 3);
        tk_buffer_append_text(out, "\n");
    }
    if (tk_json_number_at(result, "shared_gb_per_s"))
        tk_buffer_printf(out, "%-34s %9.1f\n", "together", tk_json_number_at(result, "shared_gb_per_s"));
}

static void print_roof(tk_buffer *out, const json_t *result, const char *name, const json_t *roof)
{
    tk_buffer_printf(out, "%-19s %5.0f", name, tk_json_number_at(roof, "count"));
    tk_print_cell(out, roof, "m", 0);
    tk_print_cell(out, roof, "multiply_adds_per_byte", 1);
    tk_print_device_cells(out, json_object_get(result, "devices"), json_object_get(roof, "alone_ms"), 2);
    tk_print_cell(out, roof, "bound_ms", 2);
    tk_print_cell(out, roof, "speedup", 2);
    tk_buffer_printf(out, "  %s\n", tk_json_text_at(roof, "limit"));
}

static void print_model(tk_buffer *out, const json_t *result)
{
    size_t i;
    const json_t *operation, *model = json_object_get(result, "model");
    tk_buffer_printf(out, "\n%-19s %5s %9s %9s", "operation, ms", "count", "M", "MAC/byte");
    tk_print_device_titles(out, json_object_get(result, "devices"));
    tk_buffer_printf(out, " %9s %9s  limit\n", "bound", "speedup");
    json_array_foreach (json_object_get(result, "operations"), i, operation)
        print_roof(out, result, tk_json_text_at(operation, "name"), operation);
    print_roof(out, result, "all matmuls", json_object_get(result, "matmuls"));
    print_roof(out, result, "the model", model);
    tk_buffer_printf(
        out,
        "\nSpeedups are over the %s alone.\nOne operation at a time, each split without loss: at most %.2f "
        "tokens/s.\nEvery device always busy, at predicted costs: at most %.2f tokens/s.\n",
        tk_json_text_at(result, "baseline"), tk_json_number_at(model, "tokens_per_second"),
        tk_json_number_at(json_object_get(result, "always_busy"), "tokens_per_second"));
}

static void print_sweep(tk_buffer *out, const json_t *result)
{
    size_t i;
    const json_t *row, *bound = json_object_get(result, "bound");
    tk_buffer_printf(out, "\nPredicted speedup over the %s alone, by the %s's share:\n\n%-14s",
                     tk_json_text_at(result, "baseline"), tk_json_text_at(result, "other"), "share");
    for (size_t dim = 0; dim < TK_DIM_COUNT; dim++) tk_buffer_printf(out, " %3s split", tk_dim_names[swept_dims[dim]]);
    json_array_foreach (json_object_get(result, "sweep"), i, row) {
        tk_buffer_printf(out, "\n%-14.4f", tk_json_number_at(row, "share"));
        for (size_t dim = 0; dim < TK_DIM_COUNT; dim++) tk_print_cell(out, row, tk_dim_names[swept_dims[dim]], 2);
    }
    tk_buffer_printf(out, "\n\nThe roofline allows %.2f, limited by %s.\n", tk_json_number_at(bound, "speedup"),
                     tk_json_text_at(bound, "limit"));
}

static tk_status print_result(const roofline_settings *settings, json_t *result, tk_error *err)
{
    if (!result || settings->common.json) return tk_output_json(result, err);
    tk_buffer out = {0};
    print_devices(&out, result);
    (settings->sweep.m ? print_sweep : print_model)(&out, result);
    json_decref(result);
    return tk_output_buffer(&out, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const roofline_settings *settings = data;
    json_t *result = NULL;
    if (settings->sweep.m) {
        TK_TRY(sweep(settings, &result, err));
        return print_result(settings, result, err);
    }
    tk_study study = {0};
    tk_status status =
        tk_study_open(&study, settings->common.model, &settings->planning, settings->depth + settings->n_prompt, err);
    if (status == TK_OK) status = bound_model(settings, study.runner.engine, &result, err);
    if (status == TK_OK) status = print_result(settings, result, err);
    return tk_study_close(&study, status, err);
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const roofline_settings defaults = {.planning.times_only = true, .n_prompt = 512};

const tk_command tk_roofline_command = {
    .name = "roofline",
    .operands = "MODEL",
    .summary = "show the most that the devices together could gain",
    .details = "Gives the heterogeneous roofline of each operation and of the model, and what limits each.\n"
               "No weights are loaded: a config.json will do.\n",
    .model_is_optional = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
