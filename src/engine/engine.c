/* Loads a model: chooses devices and weight types, and shares out the memory budget. */
#include <stdio.h>
#include <strings.h>

#include "base/memory.h"
#include "device/cpu/cpu.h"
#include "engine/internal.h"
#include "model/tower/tower.h"

enum {
    SMALLEST_MICRO_BATCH = 32, /* below this, prefill slows by more than the memory saved is worth */
    WORKING_CONTEXT = 4096,    /* the default micro-batch shrinks to leave room for this many tokens */
    SIMULATED_PAGE_BYTES = 2304,
    STATES_IN_SEQUENCE = 3, /* recurrent ones: its own, the one that a pass writes, and one to go back to */
};

static tk_status parse_quant(const char *name, tk_type *type, tk_error *err)
{
    *type = TK_TYPE_OTHER;
    if (!name) return TK_OK;
    if (!strcasecmp(name, "q8_0")) *type = TK_Q8_0;
    if (!strcasecmp(name, "q4_0")) *type = TK_Q4_0;
    return *type != TK_TYPE_OTHER ? TK_OK : tk_fail(err, TK_INVALID, "--quant \"%s\": want q8_0 or q4_0", name);
}

static tk_status parse_cache_type(const char *name, bool *is_q8_0, tk_error *err)
{
    *is_q8_0 = name && !strcasecmp(name, "q8_0");
    if (!name || *is_q8_0 || !strcasecmp(name, "f16")) return TK_OK;
    return tk_fail(err, TK_INVALID, "--cache-type \"%s\": want f16 or q8_0", name);
}

static tk_status check_numbers(const tk_engine_options *options, tk_error *err)
{
    if (options->threads < 0 || options->threads > TK_MAX_THREADS)
        return tk_fail(err, TK_INVALID, "%d threads: want 1 to %d", options->threads, TK_MAX_THREADS);
    if (options->context < 0 || options->context > TK_MAX_CONTEXT)
        return tk_fail(err, TK_INVALID, "context of %d tokens: want 1 to %d", options->context, TK_MAX_CONTEXT);
    for (int i = 0; i < options->n_micro_batches; i++)
        if (options->micro_batches[i] < 1 || options->micro_batches[i] > TK_MAX_MICRO_BATCH)
            return tk_fail(err, TK_INVALID, "micro-batch of %d tokens: want 1 to %d", options->micro_batches[i],
                           TK_MAX_MICRO_BATCH);
    return TK_OK;
}

static tk_status describe_on(const tk_engine_options *options, tk_cores cores, tk_machine *out, tk_error *err)
{
    const tk_machine_options wanted = {options->devices, options->policy, options->emulate, options->simulate,
                                       options->stretch};
    return tk_machine_describe(&wanted, &cores, out, err);
}

tk_status tk_engine_describe_machine(const tk_engine_options *options, tk_machine *out, tk_error *err)
{
    return describe_on(options, options->simulate ? (tk_cores){0} : tk_cores_choose(options->threads), out, err);
}

/* Everything that can be settled without the model. A mere check does not need to know the cores. */
static tk_status take_options(tk_engine *engine, const tk_engine_options *options, bool only_checks, tk_error *err)
{
    tk_type quant;
    tk_policy policy;
    TK_TRY(check_numbers(options, err));
    TK_TRY(parse_quant(options->quant, &quant, err));
    TK_TRY(parse_cache_type(options->cache_type, &(bool){false}, err));
    TK_TRY(tk_policy_parse(options->policy, &policy, err));
    if (options->machine)
        engine->machine = *options->machine;
    else if (only_checks)
        TK_TRY(describe_on(options, (tk_cores){.threads = 1}, &engine->machine, err));
    else
        TK_TRY(tk_engine_describe_machine(options, &engine->machine, err));
    if (options->profile) engine->machine.profile = *options->profile;
    if (options->predicts) {
        engine->machine.actual = engine->machine.profile;
        engine->machine.evidence = TK_SIMULATED;
    }
    engine->placer.planner.costs.profile = &engine->machine.profile;
    engine->placer.allowed = engine->machine.in_use;
    return tk_engine_set_policy(engine, options->policy, err);
}

tk_status tk_engine_check_options(const tk_engine_options *options, tk_error *err)
{
    tk_engine *engine = tk_calloc(1, sizeof *engine);
    const tk_status status =
        engine ? take_options(engine, options, true, err) : tk_fail_memory(err, "checking the options");
    tk_engine_destroy(engine);
    return status;
}

/* Such a matrix is tiny, and an error in it changes which experts run or how long a state lasts. */
static bool steers(const tk_op *op)
{
    return op->out == TK_SLOT_SCORES || op->out == TK_SLOT_SHARED_GATE || op->out == TK_SLOT_DECAY ||
           op->out == TK_SLOT_STRENGTH;
}

static tk_status choose_types(tk_engine *engine, const char *quant_name, tk_error *err)
{
    const tk_model *model = engine->model;
    tk_type quant;
    TK_TRY(parse_quant(quant_name, &quant, err));
    engine->types = tk_calloc((size_t)model->n_matrices, sizeof *engine->types);
    if (!engine->types) return tk_fail_memory(err, "loading the model");
    for (int i = 0; i < model->n_matrices; i++) engine->types[i] = model->matrices[i].type;

    /* Embedding models are published in F32. F16 takes half the memory and, with VNNI, half the time, and leaves a
     * vector's cosine with the original above 0.99999. */
    for (const tk_op *op = model->ops; model->pooler && op < model->ops + model->n_ops; op++)
        if (op->kind == TK_OP_MATMUL && engine->types[op->matrix] == TK_F32) engine->types[op->matrix] = TK_F16;

    for (const tk_op *op = model->ops; quant_name && op < model->ops + model->n_ops; op++)
        for (int i = op->matrix; !steers(op) && i < op->matrix + tk_op_matrices(model, op); i++) {
            if (!tk_type_is_float(model->matrices[i].type) || model->matrices[i].k % TK_GROUP) continue;
            /* No later layer averages the output head's errors away, so it keeps 8 bits, as in published files. */
            engine->types[i] = op->out == TK_SLOT_LOGITS ? TK_Q8_0 : quant;
            engine->info.quantized_matrices++;
        }
    return TK_OK;
}

static void describe_devices(tk_engine *engine)
{
    const tk_machine *machine = &engine->machine;
    engine->info.n_devices = tk_profile_count_computing(&machine->profile);
    for (int d = 0; d < engine->info.n_devices; d++) {
        engine->info.device_names[d] = machine->profile.devices[d].name;
        engine->info.device_descriptions[d] = machine->descriptions[d];
    }
    engine->info.evidence = tk_evidence_name(machine->evidence);
}

static size_t recurrent_pages(const tk_engine *engine)
{
    return STATES_IN_SEQUENCE * (size_t)engine->recurrent.n_pages;
}

/* What the devices and one sequence need, before any keys and values. */
static size_t fixed_bytes(tk_engine *engine, const tk_setup *setup)
{
    const tk_host_size size = tk_binding_memory_needed(&engine->binding, setup);
    engine->info.weight_bytes = size.weight_bytes;
    return size.weight_bytes + size.working_bytes + recurrent_pages(engine) * engine->model->kv.page_bytes;
}

static size_t kv_bytes(const tk_setup *setup, int n_tokens)
{
    return tk_kv_pages_for(&setup->model->kv, n_tokens, setup->max_rows) * setup->model->kv.page_bytes;
}

static tk_status lay_out_states(tk_engine *engine, tk_error *err)
{
    engine->recurrent = tk_recurrent_lay_out(&engine->model->recurrent, engine->model->kv.page_bytes);
    if (engine->recurrent.n_blocks && !engine->recurrent.n_pages)
        return tk_fail(err, TK_UNSUPPORTED, "a recurrent head's state of %zu bytes does not fit a KV page of %zu",
                       engine->recurrent.block_bytes, engine->model->kv.page_bytes);
    if (!engine->model->experts.count || engine->machine.evidence == TK_SIMULATED) return TK_OK;
    engine->routings = tk_calloc(TK_PLAN_MICRO_BATCHES, sizeof *engine->routings);
    return engine->routings ? TK_OK : tk_fail_memory(err, "loading the model");
}

static int working_context(const tk_engine *engine, const tk_engine_options *options)
{
    if (engine->model->tower) return engine->info.micro_batch; /* the tiles in flight */
    return options->context ? options->context : TK_MIN(WORKING_CONTEXT, engine->model->trained_context);
}

static bool has_mapper(const tk_binding *binding)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (binding->devices[d] && binding->devices[d]->methods->mapper) return true;
    return false;
}

/* A tile is a micro-batch, and only a grid has several in a pass. */
static int tower_rows(tk_engine *engine, const tk_engine_options *options, tk_setup setup)
{
    const bool overlaps = setup.n_copies > 1 && engine->model->tower->rules.fit == TK_FIT_GRID;
    for (int in_flight = overlaps ? TK_MAX_IN_FLIGHT : 1;; in_flight--) {
        setup.max_rows = in_flight * options->context;
        const size_t tile_bytes = kv_bytes(&setup, options->context);
        if (in_flight == 1 || fixed_bytes(engine, &setup) + in_flight * tile_bytes <= engine->info.budget_bytes)
            return setup.max_rows;
    }
}

/* Room for the micro-batches in flight: one on a single device, several otherwise. */
static int workspace_rows(tk_engine *engine, const tk_engine_options *options, tk_setup setup)
{
    const int in_flight = setup.n_copies > 1 ? TK_MAX_IN_FLIGHT : 1;
    int largest = 0;
    for (int i = 0; i < options->n_micro_batches; i++) largest = TK_MAX(largest, options->micro_batches[i]);
    if (largest) return largest * in_flight;

    const int context = working_context(engine, options);
    setup.max_rows = TK_SERIAL_MICRO_BATCH * in_flight;
    /* An input that attends both ways is one micro-batch. */
    const int longest = TK_MIN(options->context ? options->context : TK_MAX_CONTEXT, engine->model->trained_context);
    const int whole_rows = engine->model->attends_both_ways ? TK_MIN(longest, TK_MAX_MICRO_BATCH) : 0;
    /* What a GPU maps is resident whether it is used or not, so beside a small model the micro-batches share less. */
    while (setup.max_rows > TK_SERIAL_MICRO_BATCH && has_mapper(&engine->binding) &&
           tk_host_measure(&setup).working_bytes > tk_host_measure(&setup).weight_bytes / 5)
        setup.max_rows /= 2;
    setup.max_rows = TK_MAX(setup.max_rows, whole_rows);
    while (setup.max_rows > SMALLEST_MICRO_BATCH &&
           fixed_bytes(engine, &setup) + kv_bytes(&setup, context) > engine->info.budget_bytes)
        setup.max_rows /= 2;
    return setup.max_rows;
}

static tk_status share_out_budget(tk_engine *engine, const tk_engine_options *options, const tk_setup *setup,
                                  tk_error *err)
{
    tk_engine_info *info = &engine->info;
    size_t fixed = fixed_bytes(engine, setup);
    const size_t page_bytes = engine->model->kv.page_bytes,
                 needed = fixed + kv_bytes(setup, working_context(engine, options));
    fixed += tk_binding_grant(&engine->binding, setup, info->budget_bytes - TK_MIN(needed, info->budget_bytes));
    const size_t most_bytes = info->budget_bytes + (needed <= info->budget_bytes ? options->reclaimable_bytes : 0);
    const size_t n_pages = most_bytes > fixed ? (most_bytes - fixed) / page_bytes : 0;
    const int fitting = tk_kv_tokens_in(&engine->model->kv, n_pages, setup->max_rows, TK_MAX_CONTEXT);
    const char *source = options->memory_bytes ? "--memory allows" : "free memory allows";
    const bool could_quantize = tk_type_is_float(engine->types[engine->model->n_matrices - 1]) &&
                                fixed - info->weight_bytes * 3 / 4 + kv_bytes(setup, 1) <= info->budget_bytes;
    if (!fitting)
        return tk_fail(err, TK_NO_MEMORY, "too little memory: the model needs at least %zu MiB, and %s %s%zu MiB%s",
                       TK_CEIL_DIV(fixed + kv_bytes(setup, 1), TK_MIB), source,
                       info->budget_bytes < TK_MIB ? "under " : "", TK_MAX(info->budget_bytes / TK_MIB, 1),
                       could_quantize ? "; try --quant q4_0" : "");
    if (options->context > fitting)
        return tk_fail(
            err, TK_NO_MEMORY,
            "too little memory: a context of %d tokens needs %zu MiB in all, and %s %zu MiB, which holds %d tokens",
            options->context, TK_CEIL_DIV(fixed + kv_bytes(setup, options->context), TK_MIB), source,
            info->budget_bytes / TK_MIB, fitting);

    const int trained = engine->model->trained_context;
    info->context = options->context ? options->context : TK_MIN(trained, fitting);
    info->context_reason = options->context     ? "as asked"
                           : trained <= fitting ? "the model's limit"
                                                : "what fits in memory";
    if (info->context > trained) {
        char line[96];
        snprintf(line, sizeof line, "the model was trained for %d tokens, and may write nonsense past them", trained);
        tk_log_line(&engine->log, line);
    }
    info->kv_bytes_per_token = kv_bytes(setup, 1) / TK_PAGE_TOKENS;
    const size_t state_bytes = recurrent_pages(engine) * page_bytes; /* these lie in the pool too */
    const int reserved = TK_MIN(working_context(engine, options), info->context);
    tk_account_reserve(&engine->binding.account, fixed - state_bytes, kv_bytes(setup, reserved) + state_bytes,
                       options->memory_bytes);
    tk_model_set_context(engine->model, info->context);
    /* Simulated pages are counted like real ones, but hold nothing. */
    const bool is_simulated = engine->machine.evidence == TK_SIMULATED;
    return tk_kv_pool_create(is_simulated ? SIMULATED_PAGE_BYTES : page_bytes, n_pages + recurrent_pages(engine),
                             &engine->kv, err);
}

/* Plans leave out the accelerators that have failed to start, unless the policy needs one. */
static tk_status drop_failed_devices(tk_engine *engine, tk_error *err)
{
    const tk_binding *binding = &engine->binding;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (!((binding->failed & ~engine->placer.dropped) >> d & 1)) continue;
        if (!tk_placer_drop(&engine->placer, d)) return tk_fail(err, TK_IO, "%s", binding->failures[d].message);
        tk_log_line(&engine->log, binding->failures[d].message);
    }
    engine->info.devices_in_use = engine->placer.planner.devices;
    return TK_OK;
}

static void tell_absences(const tk_engine *engine)
{
    for (tk_device_kind kind = 0; kind < TK_KIND_COUNT; kind++) {
        if (!(engine->machine.notable_absences >> kind & 1)) continue;
        tk_error line;
        tk_fail(&line, TK_OK, "the %s cannot be used: %s", tk_device_kind_name(kind),
                engine->machine.absences[kind]->message);
        tk_log_line(&engine->log, line.message);
    }
}

static tk_status bind_to_runtime(tk_engine *engine, const tk_engine_options *options, tk_error *err)
{
    tk_runtime *opened = NULL;
    if (!options->runtime) TK_TRY(tk_runtime_open(&engine->machine, &opened, err));
    const tk_status status = tk_runtime_bind(opened ? opened : options->runtime, &engine->machine, options->log,
                                             options->progress, &engine->binding, err);
    tk_runtime_release(opened);
    return status;
}

static tk_status reserve_memory(tk_engine *engine, const tk_engine_options *options, tk_setup *setup, tk_error *err)
{
    tk_ledger *ledger = tk_runtime_ledger(engine->binding.runtime);
    tk_ledger_begin_admission(ledger);
    engine->info.budget_bytes = options->memory_bytes ? options->memory_bytes : tk_ledger_available(ledger);
    engine->info.micro_batch = setup->max_rows =
        (engine->model->tower ? tower_rows : workspace_rows)(engine, options, *setup);
    const tk_status status = share_out_budget(engine, options, setup, err);
    tk_ledger_end_admission(ledger);
    return status;
}

static tk_status create_model(const tk_model_file *model_file, tk_model_role role, tk_model **out, tk_error *err)
{
    if (role == TK_ROLE_TOWER) return tk_tower_create(model_file, out, err);
    return (role == TK_ROLE_MTP_LAYER ? tk_model_create_mtp_layer : tk_model_create)(model_file, out, err);
}

static tk_status load(tk_engine *engine, const tk_model_file *model_file, const tk_engine_options *options,
                      tk_error *err)
{
    TK_TRY(take_options(engine, options, false, err));
    const bool is_simulated = engine->machine.evidence == TK_SIMULATED;
    TK_TRY(create_model(model_file, options->role, &engine->model, err));
    if (engine->model->role != options->role)
        return tk_fail(
            err, TK_UNSUPPORTED,
            "%s is an assistant, which only guesses for a Gemma 4 model: put it beside that model, or name it with -md",
            tk_model_file_path(model_file));
    if (!engine->model->matrices[0].tensor && !is_simulated)
        return tk_fail(err, TK_INVALID, "%s has no weights, so it cannot be run", tk_model_file_path(model_file));
    bool is_q8_0;
    TK_TRY(parse_cache_type(options->cache_type, &is_q8_0, err));
    tk_model_set_cache_type(engine->model, is_q8_0);
    TK_TRY(choose_types(engine, options->quant, err));
    TK_TRY(lay_out_states(engine, err));
    TK_TRY(bind_to_runtime(engine, options, err));
    describe_devices(engine);
    engine->placer.log = engine->log = options->log;
    engine->placer.chip =
        options->emulate || options->simulate ? engine->machine.actual.name : engine->machine.descriptions[0];
    for (int d = 0; d < engine->machine.profile.n_devices; d++)
        engine->placer.clocks[d] = tk_machine_clock_sensor(&engine->machine, d);
    engine->is_tracing = options->trace;
    engine->speculates = !options->no_speculation && !is_simulated;
    tell_absences(engine);
    TK_TRY(drop_failed_devices(engine, err));

    tk_setup setup = {engine->model, engine->types,
                      .n_copies = __builtin_popcount((engine->machine.in_use & ~engine->binding.failed) |
                                                     engine->info.devices_in_use)};
    TK_TRY(reserve_memory(engine, options, &setup, err));

    engine->micro_batches = tk_calloc((size_t)options->n_micro_batches, sizeof(int));
    if (!engine->micro_batches) return tk_fail_memory(err, "loading the model");
    for (int i = 0; i < options->n_micro_batches; i++) engine->micro_batches[i] = options->micro_batches[i];
    TK_TRY(tk_binding_load(&engine->binding, &setup, &options->progress, err));
    if (!is_simulated) {
        tk_kv_pool_set_mapper(engine->kv, engine->binding.host->setup.mapper);
        tk_kv_pool_set_quota(engine->kv, &engine->binding.account.quota);
    }
    engine->placer.planner =
        (tk_planner){{&engine->machine.profile, engine->model, engine->types, engine->binding.declined},
                     engine->placer.planner.devices,
                     setup.max_rows,
                     engine->micro_batches,
                     .n_sizes = options->n_micro_batches};
    return drop_failed_devices(engine, err);
}

tk_status tk_engine_create(const tk_model_file *model_file, const tk_engine_options *options, tk_engine **out,
                           tk_error *err)
{
    *out = NULL;
    tk_engine *engine = tk_calloc(1, sizeof *engine);
    if (!engine) return tk_fail_memory(err, "loading the model");
    const tk_status status = load(engine, model_file, options, err);
    if (status == TK_OK)
        *out = engine;
    else
        tk_engine_destroy(engine);
    return status;
}

static void destroy_one(tk_engine *engine)
{
    if (!engine) return;
    tk_kv_pool_destroy(engine->kv);
    tk_runtime_unbind(&engine->binding);
    tk_trace_free(&engine->trace);
    tk_graph_free(&engine->graph);
    tk_placer_free(&engine->placer);
    tk_model_destroy(engine->model);
    tk_pass_buffers_free(&engine->pass);
    tk_free(engine->routings);
    tk_free(engine->types);
    tk_free(engine->micro_batches);
    tk_free(engine);
}

void tk_engine_destroy(tk_engine *engine)
{
    if (!engine) return;
    destroy_one(engine->tower);
    destroy_one(engine->draft);
    tk_model_file_destroy(engine->draft_file);
    destroy_one(engine);
}

tk_status tk_engine_measure(const tk_model_file *model_file, const tk_engine_options *options, size_t *size_bytes,
                            tk_error *err)
{
    tk_engine_options predicting = *options;
    predicting.predicts = true;
    predicting.runtime = NULL;
    predicting.log = (tk_log){0};
    tk_engine *engine;
    TK_TRY(tk_engine_create(model_file, &predicting, &engine, err));
    *size_bytes = tk_engine_committed_bytes(engine);
    const tk_machine *machine = options->machine;
    const tk_setup setup = {.model = engine->model, .types = engine->types, .max_rows = engine->info.micro_batch};
    if (machine && machine->kernels)
        *size_bytes += tk_cpu_memory_needed(machine->kernels, machine->cores[0].threads, &setup);
    tk_engine_destroy(engine);
    return TK_OK;
}

size_t tk_engine_committed_bytes(const tk_engine *engine)
{
    const tk_engine *const owned[] = {engine, engine->draft, engine->tower};
    size_t size_bytes = 0;
    for (size_t i = 0; i < TK_COUNT(owned); i++)
        if (owned[i]) size_bytes += tk_account_committed(&owned[i]->binding.account);
    return size_bytes;
}

const tk_account *tk_engine_account(const tk_engine *engine)
{
    return &engine->binding.account;
}

tk_runtime *tk_engine_runtime(const tk_engine *engine)
{
    return engine->binding.runtime;
}

const tk_engine_info *tk_engine_describe(const tk_engine *engine)
{
    return &engine->info;
}

const tk_model *tk_engine_model(const tk_engine *engine)
{
    return engine->model;
}

tk_status tk_engine_set_policy(tk_engine *engine, const char *policy, tk_error *err)
{
    TK_TRY(tk_placer_set_policy(&engine->placer, policy, err));
    snprintf(engine->policy, sizeof engine->policy, "%s", policy ? policy : "");
    engine->info.devices_in_use = engine->placer.planner.devices;
    return TK_OK;
}

int64_t tk_engine_now_ns(const tk_engine *engine)
{
    return (int64_t)(tk_runtime_now_s(engine->binding.runtime) * 1e9);
}

double tk_engine_lateness(const tk_engine *engine)
{
    return tk_runtime_lateness(engine->binding.runtime);
}

tk_status tk_engine_write_trace(const tk_engine *engine, const char *path, tk_error *err)
{
    return tk_trace_write(&engine->trace, &engine->placer.planner.costs, engine->info.evidence, path, err);
}
