#include "cli/options/planning.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"
#include "cli/options/locate.h"
#include "cli/terminal/output.h"
#include "engine/draft/pair.h"
#include "engine/internal.h"
#include "runtime/calibration/store.h"

/* llama.cpp takes any size, and a smaller one changes no answer. */
static tk_status parse_micro_batches(const tk_option *option, const char *text, void *field, tk_error *err)
{
    tk_int_list *sizes = field;
    TK_TRY(tk_option_int_list(option, text, sizes, err));
    for (int *size = sizes->values; size < sizes->values + sizes->count; size++) {
        if (*size <= TK_MAX_MICRO_BATCH) continue;
        tk_output_note("note: a micro-batch has at most %d tokens, not %d", TK_MAX_MICRO_BATCH, *size);
        *size = TK_MAX_MICRO_BATCH;
    }
    return TK_OK;
}

#define FIELD(name) offsetof(tk_planning, name)

const tk_option tk_planning_options[] = {
    {"-t, --threads", "N", tk_option_int, FIELD(engine.threads), "CPU threads (default: one for each fast core)", -1,
     TK_MAX_THREADS},
    {"--memory", "SIZE", tk_option_size, FIELD(engine.memory_bytes),
     .help = "the most memory to take, such as 4G (default: what is free)"},
    {"--quant", "TYPE", tk_option_text, FIELD(engine.quant), .help = "quantise unquantised weights: q8_0 or q4_0"},
    {"--cache-type, -ctk, -ctv, --cache-type-k, --cache-type-v", "KV_TYPE", tk_option_text, FIELD(engine.cache_type),
     .help = "the KV cache's type: f16 (default), or q8_0 for half the memory"},
    {"--devices", "LIST", tk_option_text, FIELD(engine.devices),
     .help = "use only these: cpu, gpu, npu, or groups of cores such as cpu:0-3"},
    {"--policy", "POLICY", tk_option_text, FIELD(engine.policy),
     .help = "auto (default), only:DEVICE, gate:ROWS, npu-first, split or overlap"},
    {"--emulate", "CHIP", tk_option_text, FIELD(engine.emulate),
     .help = "pace real arithmetic to a chip: rk3588, ryzen-ai-370, ... or a profile file"},
    {"--stretch", "FACTOR", tk_option_float, FIELD(engine.stretch),
     "slow emulated time by this (default: so that the host keeps up)", 1e-3, 1e6},
    {"--simulate", "CHIP", tk_option_text, FIELD(engine.simulate),
     .help = "time a chip on a virtual clock, with no arithmetic"},
    {"--micro-batch, -ub, --ubatch-size", "SIZES", parse_micro_batches, FIELD(micro_batches),
     "tokens in each micro-batch, cut to 8192: one size, or a list whose last repeats", 1, INT_MAX},
    {"--trace", "FILE", tk_option_text, FIELD(trace_path), .help = "write a Chrome trace of every task"},
    {0},
};

tk_engine_options tk_planning_engine_options(const tk_planning *planning)
{
    tk_engine_options options = planning->engine;
    options.threads = TK_MAX(options.threads, 0); /* llama.cpp spells the default -1 */
    options.micro_batches = planning->micro_batches.values;
    options.n_micro_batches = planning->micro_batches.count;
    options.trace = planning->trace_path != NULL;
    options.log = (tk_log){tk_output_log, NULL};
    if (!options.progress.report) options.progress = tk_output_byte_progress();
    return options;
}

tk_status tk_planning_check(const tk_planning *planning, tk_error *err)
{
    if (planning->engine.simulate && !planning->times_only)
        return tk_fail(err, TK_INVALID, "--simulate computes nothing, and this command needs results: use --emulate");
    const tk_engine_options options = tk_planning_engine_options(planning);
    return tk_engine_check_options(&options, err);
}

tk_status tk_planning_describe(const tk_planning *planning, tk_machine *machine, tk_error *err)
{
    const tk_engine_options options = tk_planning_engine_options(planning);
    const tk_progress progress = tk_output_count_progress();
    TK_TRY(tk_engine_describe_machine(&options, machine, err));
    if (machine->evidence == TK_MEASURED) tk_calibration_ensure(machine, options.log, progress, options.progress);
    return TK_OK;
}

tk_status tk_planning_locate_draft(const tk_planning *planning, char **path, tk_error *err)
{
    *path = NULL;
    if (!planning->draft_model || planning->engine.no_speculation) return TK_OK;
    const tk_status status = tk_locate_path(planning->draft_model, false, path, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "the draft");
}

static tk_status load_with_draft(tk_runner *runner, const tk_model_file *model_file, const tk_planning *planning,
                                 const tk_engine_options *options, tk_error *err)
{
    char *path;
    TK_TRY(tk_planning_locate_draft(planning, &path, err));
    tk_output_wait("loading");
    const tk_status status = tk_engine_create_with_draft(model_file, path, options, &runner->engine, err);
    runner->has_draft = status == TK_OK && runner->engine->draft;
    tk_free(path);
    return status;
}

static tk_status load(tk_runner *runner, const tk_model_file *model_file, const tk_planning *planning, tk_error *err)
{
    tk_engine_options options = tk_planning_engine_options(planning);
    tk_machine machine = {0};
    TK_TRY(tk_planning_describe(planning, &machine, err));
    options.machine = &machine;
    tk_vision_share_budget(planning->vision, model_file, &options);
    runner->trace_path = planning->trace_path;
    TK_TRY(planning->guesses ? load_with_draft(runner, model_file, planning, &options, err)
                             : tk_engine_create(model_file, &options, &runner->engine, err));
    /* An empty trace now, so that a path that cannot be written fails before the work and not after it. */
    if (runner->trace_path) TK_TRY(tk_engine_write_trace(runner->engine, runner->trace_path, err));
    return tk_sequence_create(runner->engine, &runner->sequence, err);
}

tk_status tk_runner_open(tk_runner *runner, const tk_model_file *model_file, const tk_planning *planning, tk_error *err)
{
    tk_output_wait("loading");
    const tk_status status = load(runner, model_file, planning, err);
    tk_output_wait(NULL);
    return status;
}

tk_status tk_runner_finish(const tk_runner *runner, tk_error *err)
{
    if (runner->trace_path) {
        tk_output_wait("writing the trace");
        TK_TRY(tk_engine_write_trace(runner->engine, runner->trace_path, err));
    }
    if (runner->engine && tk_engine_lateness(runner->engine) > TK_NOTABLE_LATENESS) {
        char line[128];
        snprintf(line, sizeof line,
                 "note: this machine fell %.0f%% behind the emulated chip, so the times are too long; raise --stretch",
                 100 * tk_engine_lateness(runner->engine));
        tk_output_log(NULL, line);
    }
    return TK_OK;
}

tk_status tk_runner_close(tk_runner *runner, tk_status status, tk_error *err)
{
    if (status == TK_OK) status = tk_runner_finish(runner, err);
    tk_sequence_destroy(runner->sequence);
    tk_engine_destroy(runner->engine);
    *runner = (tk_runner){0};
    return status;
}

void tk_runner_announce(const tk_runner *runner, const char *model, const tk_planning *planning)
{
    const tk_engine_info *info = tk_engine_describe(runner->engine);
    tk_buffer devices = {0};
    for (int i = 0; i < info->n_devices; i++)
        if (info->devices_in_use >> i & 1)
            tk_buffer_printf(&devices, "%s: %s; ", info->device_names[i], info->device_descriptions[i]);
    const tk_engine_options *asked = &planning->engine;
    const bool is_auto = runner->engine->placer.policy.kind == TK_POLICY_AUTO;
    if (is_auto && info->devices_in_use & (info->devices_in_use - 1))
        tk_buffer_append_text(&devices, "work goes where it is predicted to be fastest; ");
    else if (is_auto && !asked->devices && !asked->emulate && !asked->simulate)
        tk_buffer_append_text(&devices, "no gpu or npu to use (see 'troika doctor'); ");
    tk_output_note("%s (%s, %.1f MiB); %scontext %d (%s)", model, tk_engine_model(runner->engine)->architecture,
                   (double)info->weight_bytes / TK_MIB, tk_buffer_text(&devices), info->context,
                   planning->context_reason ? planning->context_reason : info->context_reason);
    tk_buffer_free(&devices);
    const tk_engine *draft = runner->engine->draft;
    const tk_model_file *draft_file = runner->engine->draft_file;
    if (draft)
        tk_output_note("drafted by %s (%s, %.1f MiB)",
                       draft_file ? tk_model_file_path(draft_file) : "its own MTP layer", draft->model->architecture,
                       (double)draft->info.weight_bytes / TK_MIB);
    if (planning->engine.quant && info->quantized_matrices == 0)
        tk_output_note("note: --quant %s had nothing to quantise; the weights run as they are stored",
                       planning->engine.quant);

    /* Someone is waiting at a terminal. A log can wait for the first result, in case the first pass fails,
     * unless time is stretched and that result may be minutes away. */
    if (isatty(STDERR_FILENO) || (planning->engine.emulate && planning->times_only)) tk_output_release_notes();
}

tk_status tk_runner_forward(const tk_runner *runner, const int32_t *tokens, int n_tokens, float *logits, int n_logits,
                            tk_error *err)
{
    const tk_input input = {
        .sequence = runner->sequence, .tokens = tokens, .n_tokens = n_tokens, .n_outputs = n_logits};
    return tk_engine_forward(runner->engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, err);
}
