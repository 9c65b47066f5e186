/* Loads a model: chooses devices and weight types, shares out the memory budget, and makes the plan. */
#include <strings.h>

#include "base/budget.h"
#include "base/memory.h"
#include "device/cpu/cpu.h"
#include "engine/internal.h"
#include "plan/policy.h"

enum {
    DEFAULT_MICRO_BATCH = 512,
    SMALLEST_MICRO_BATCH = 32, /* below this, prefill slows by more than the memory saved is worth */
    WORKING_CONTEXT = 4096,    /* the default micro-batch shrinks to leave room for this many tokens */
};

static tk_status parse_quant(const char *name, tk_type *type, tk_error *err)
{
    *type = TK_TYPE_OTHER;
    if (!name) return TK_OK;
    if (!strcasecmp(name, "q8_0")) *type = TK_Q8_0;
    if (!strcasecmp(name, "q4_0")) *type = TK_Q4_0;
    return *type != TK_TYPE_OTHER ? TK_OK : tk_fail(err, TK_INVALID, "--quant \"%s\": want q8_0 or q4_0", name);
}

tk_status tk_engine_check_options(const tk_engine_options *options, tk_error *err)
{
    if (options->threads < 0 || options->threads > TK_MAX_THREADS)
        return tk_fail(err, TK_INVALID, "%d threads: want 1 to %d", options->threads, TK_MAX_THREADS);
    if (options->context < 0 || options->context > TK_MAX_CONTEXT)
        return tk_fail(err, TK_INVALID, "context of %d tokens: want 1 to %d", options->context, TK_MAX_CONTEXT);
    for (int i = 0; i < options->n_micro_batches; i++)
        if (options->micro_batches[i] < 1 || options->micro_batches[i] > TK_MAX_MICRO_BATCH)
            return tk_fail(err, TK_INVALID, "micro-batch of %d tokens: want 1 to %d", options->micro_batches[i],
                           TK_MAX_MICRO_BATCH);
    tk_type quant;
    TK_TRY(parse_quant(options->quant, &quant, err));
    unsigned kinds;
    TK_TRY(tk_policy_required_kinds(options->devices, options->policy, &kinds, err));
    for (int kind = 0; kind < TK_KIND_COUNT; kind++)
        if (kind != TK_KIND_CPU && kinds >> kind & 1)
            return tk_fail(err, TK_UNSUPPORTED, "there is no %s device: this build of troika drives the cpu only",
                           tk_device_kind_name((tk_device_kind)kind));
    return TK_OK;
}

static tk_status choose_types(tk_engine *engine, const char *quant_name, tk_error *err)
{
    const tk_model *model = engine->model;
    tk_type quant;
    TK_TRY(parse_quant(quant_name, &quant, err));
    engine->types = tk_calloc((size_t)model->n_matrices, sizeof *engine->types);
    if (!engine->types) return tk_fail_memory(err, "loading the model");
    for (int i = 0; i < model->n_matrices; i++) engine->types[i] = model->matrices[i].type;

    for (const tk_op *op = model->ops; quant_name && op < model->ops + model->n_ops; op++) {
        if (op->kind != TK_OP_MATMUL) continue;
        const tk_matrix *matrix = &model->matrices[op->matrix];
        if (!tk_type_is_float(matrix->type) || matrix->k % TK_GROUP) continue;
        /* No later layer averages the output head's errors away, so it keeps 8 bits, as in published files. */
        engine->types[op->matrix] = op->out == TK_SLOT_LOGITS ? TK_Q8_0 : quant;
        engine->info.quantized_matrices++;
    }
    return TK_OK;
}

static tk_status create_devices(tk_engine *engine, const tk_engine_options *options, tk_error *err)
{
    const tk_cores cores = tk_cores_choose(options->threads);
    TK_TRY(tk_cpu_create(&cores, &engine->devices[0], err));
    engine->info.device_names[0] = engine->devices[0]->name;
    engine->info.device_descriptions[0] = engine->devices[0]->description;
    engine->info.n_devices = 1;
    engine->info.evidence = "measured";
    return TK_OK;
}

/* What the devices need, before any KV page. */
static size_t fixed_bytes(tk_engine *engine, const tk_device_setup *setup)
{
    size_t working_bytes = 0;
    engine->info.weight_bytes = 0;
    for (int i = 0; i < engine->info.n_devices; i++) {
        const tk_device_memory needed = engine->devices[i]->methods->memory_needed(engine->devices[i], setup);
        engine->info.weight_bytes += needed.weight_bytes;
        working_bytes += needed.working_bytes;
    }
    return engine->info.weight_bytes + working_bytes;
}

static size_t kv_bytes(const tk_engine *engine, int n_tokens)
{
    return TK_CEIL_DIV((size_t)n_tokens, TK_PAGE_TOKENS) * tk_kv_page_bytes(tk_kv_shape_of(engine->model));
}

static int largest_micro_batch(tk_engine *engine, const tk_engine_options *options, tk_device_setup setup)
{
    setup.max_rows = 0;
    for (int i = 0; i < options->n_micro_batches; i++)
        setup.max_rows = TK_MAX(setup.max_rows, options->micro_batches[i]);
    if (setup.max_rows) return setup.max_rows;

    const int context = options->context ? options->context : TK_MIN(WORKING_CONTEXT, engine->model->trained_context);
    setup.max_rows = DEFAULT_MICRO_BATCH;
    while (setup.max_rows > SMALLEST_MICRO_BATCH &&
           fixed_bytes(engine, &setup) + kv_bytes(engine, context) > engine->info.budget_bytes)
        setup.max_rows /= 2;
    return setup.max_rows;
}

static tk_status share_out_budget(tk_engine *engine, const tk_engine_options *options, const tk_device_setup *setup,
                                  tk_error *err)
{
    tk_engine_info *info = &engine->info;
    const size_t fixed = fixed_bytes(engine, setup), page_bytes = kv_bytes(engine, 1);
    const size_t n_pages = info->budget_bytes > fixed ? (info->budget_bytes - fixed) / page_bytes : 0;
    const int fitting = (int)TK_MIN(n_pages, TK_MAX_CONTEXT / TK_PAGE_TOKENS) * TK_PAGE_TOKENS;
    const char *source = options->memory_bytes ? "--memory allows" : "free memory allows";
    if (!fitting)
        return tk_fail(err, TK_NO_MEMORY, "too little memory: the model needs at least %zu MiB, and %s %zu MiB; try %s",
                       TK_CEIL_DIV(fixed + page_bytes, TK_MIB), source, info->budget_bytes / TK_MIB,
                       tk_type_is_float(engine->types[engine->model->n_matrices - 1]) ? "--quant q4_0"
                                                                                      : "a smaller model or quant");
    if (options->context > fitting)
        return tk_fail(
            err, TK_NO_MEMORY,
            "too little memory: a context of %d tokens needs %zu MiB in all, and %s %zu MiB, which holds %d tokens",
            options->context, TK_CEIL_DIV(fixed + kv_bytes(engine, options->context), TK_MIB), source,
            info->budget_bytes / TK_MIB, fitting);

    const int trained = engine->model->trained_context;
    info->context = options->context ? options->context : TK_MIN(trained, fitting);
    info->context_reason = options->context     ? "as asked"
                           : trained <= fitting ? "the model's limit"
                                                : "what fits in memory";
    info->kv_bytes_per_token = page_bytes / TK_PAGE_TOKENS;
    tk_model_set_context(engine->model, info->context);
    return tk_kv_pool_create(tk_kv_shape_of(engine->model), n_pages, &engine->kv, err);
}

static tk_status load(tk_engine *engine, const tk_checkpoint *checkpoint, const tk_engine_options *options,
                      tk_error *err)
{
    TK_TRY(tk_engine_check_options(options, err));
    TK_TRY(tk_model_create(checkpoint, &engine->model, err));
    if (!engine->model->matrices[0].tensor)
        return tk_fail(err, TK_INVALID, "%s has no weights, so it cannot be run", tk_checkpoint_path(checkpoint));
    TK_TRY(choose_types(engine, options->quant, err));
    TK_TRY(create_devices(engine, options, err));
    const int n_devices = engine->info.n_devices;

    engine->info.budget_bytes = options->memory_bytes ? options->memory_bytes : tk_budget_default_bytes();
    tk_device_setup setup = {.model = engine->model, .types = engine->types};
    setup.max_rows = largest_micro_batch(engine, options, setup);
    engine->info.micro_batch = setup.max_rows;
    TK_TRY(share_out_budget(engine, options, &setup, err));

    TK_TRY(tk_plan_serial(&setup, engine->devices, n_devices,
                          options->n_micro_batches ? options->micro_batches : &setup.max_rows,
                          TK_MAX(options->n_micro_batches, 1), &engine->plan, err));
    for (int i = 0; i < n_devices; i++)
        TK_TRY(engine->devices[i]->methods->prepare(engine->devices[i], &setup, &options->progress, err));
    return tk_executor_create(engine->model, engine->devices, n_devices, options->trace ? &engine->trace : NULL,
                              &engine->executor, err);
}

tk_status tk_engine_create(const tk_checkpoint *checkpoint, const tk_engine_options *options, tk_engine **out,
                           tk_error *err)
{
    *out = NULL;
    tk_engine *engine = tk_calloc(1, sizeof *engine);
    if (!engine) return tk_fail_memory(err, "loading the model");
    const tk_status status = load(engine, checkpoint, options, err);
    if (status == TK_OK)
        *out = engine;
    else
        tk_engine_destroy(engine);
    return status;
}

void tk_engine_destroy(tk_engine *engine)
{
    if (!engine) return;
    tk_executor_destroy(engine->executor);
    for (int i = 0; i < engine->info.n_devices; i++) engine->devices[i]->methods->destroy(engine->devices[i]);
    tk_kv_pool_destroy(engine->kv);
    tk_trace_free(&engine->trace);
    tk_graph_free(&engine->graph);
    tk_plan_free(&engine->plan);
    tk_model_destroy(engine->model);
    tk_free(engine->spans);
    tk_free(engine->types);
    tk_free(engine);
}

const tk_engine_info *tk_engine_describe(const tk_engine *engine)
{
    return &engine->info;
}

const tk_model *tk_engine_model(const tk_engine *engine)
{
    return engine->model;
}

tk_status tk_engine_write_trace(const tk_engine *engine, const char *path, tk_error *err)
{
    return tk_trace_write(&engine->trace, engine->model, engine->devices, engine->info.n_devices, path, err);
}
