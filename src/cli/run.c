/* troika run: one answer, or a chat. */
#include <string.h>
#include <unistd.h>

#include "base/system/budget.h"
#include "base/thread.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/conversation.h"
#include "cli/options/images.h"
#include "cli/options/locate.h"
#include "cli/options/template.h"
#include "cli/responder.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/pipe.h"
#include "service/defaults.h"
#include "service/facts.h"

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    tk_sampling sampling;
    const char *prompt, *file, *system, *template_file;
    tk_image_paths images;
    tk_vision_options vision;
    bool raw, conversation;
} run_settings;

#define FIELD(name) offsetof(run_settings, name)

static const tk_option options[] = {
    {"-p, --prompt", "PROMPT", tk_option_text, FIELD(prompt), .help = "the prompt, as an option"},
    {"-f, --file", "FILE", tk_option_text, FIELD(file), .help = "read the prompt from a file; - is standard input"},
    {"--image", "FILE", tk_option_image_path, FIELD(images),
     .help = "show a JPEG, PNG or WebP image before the prompt; repeat it for several"},
    {"--raw", NULL, tk_option_flag, FIELD(raw), .help = "continue the prompt as it is, with no chat template"},
    {"-sys, --system, --system-prompt", "TEXT", tk_option_text, FIELD(system), .help = "the system message"},
    {"--chat-template-file", "FILE", tk_option_text, FIELD(template_file),
     .help = "a Jinja template to use in place of the model's"},
    {"-cnv, --conversation", NULL, tk_option_flag, FIELD(conversation),
     .help = "chat even if standard input is not a terminal: a message a line"},
    TK_DRAFT_OPTION(FIELD(planning.draft_model)),
    TK_SPECULATION_OPTION(FIELD(planning.engine.no_speculation)),
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), 0,
                      "tokens of context (default: the most that the model and memory allow)"),
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    run_settings *settings = data;
    const int n_prompts = !!settings->common.text + !!settings->prompt + !!settings->file;
    const bool reads_input = settings->file && !strcmp(settings->file, "-"); /* which goes before a prompt */
    if (n_prompts - reads_input > 1) return tk_fail(err, TK_INVALID, "give only one of PROMPT, -p and -f");
    if (n_prompts > 0 && settings->conversation) return tk_fail(err, TK_INVALID, "--conversation takes no prompt");
    if (settings->raw && (settings->system || settings->template_file))
        return tk_fail(err, TK_INVALID, "--raw uses no chat template, so it cannot go with %s",
                       settings->system ? "--system" : "--chat-template-file");
    if (settings->raw && settings->images.count) return tk_fail(err, TK_INVALID, "--raw cannot go with --image");

    if (!settings->prompt) settings->prompt = settings->common.text;
    if (n_prompts == 0 && isatty(STDIN_FILENO)) settings->conversation = true;
    if (n_prompts == 0 && !settings->conversation) settings->file = "-";
    if (settings->raw && settings->conversation) return tk_fail(err, TK_INVALID, "--raw needs a prompt");
    return tk_planning_check(&settings->planning, err);
}

static tk_status read_prompt(const run_settings *settings, tk_buffer *text, tk_error *err)
{
    if (settings->system) TK_TRY(tk_input_check("the system message", settings->system, strlen(settings->system), err));
    if (settings->conversation) return TK_OK;
    if (settings->prompt) TK_TRY(tk_input_check("the prompt", settings->prompt, strlen(settings->prompt), err));
    const char *file = settings->prompt && !settings->file && tk_pipe_has_input() ? "-" : settings->file;
    if (file) TK_TRY(tk_input_read_text(file, text, err));
    tk_input_unify_line_ends(text);
    if (!settings->prompt || !settings->raw) tk_input_drop_last_line_end(text);
    if (!settings->prompt)
        return text->size > 0 ? TK_OK : tk_fail(err, TK_INVALID, "no prompt: %s is empty", tk_input_name(file));
    if (text->size > 0 && *settings->prompt && !settings->raw) tk_buffer_append_text(text, "\n\n");
    tk_buffer_append_text(text, settings->prompt);
    return text->failed ? tk_fail_memory(err, "reading the prompt") : TK_OK;
}

static tk_status load_template(const char *file, const tk_model_file *model_file, const tk_preset *preset,
                               tk_responder *responder, tk_error *err)
{
    tk_buffer source = {0};
    tk_template_file given;
    tk_status status = tk_template_read(file, &source, &given, err);
    if (status == TK_OK)
        status = tk_template_choose(model_file, responder->tokenizer, preset, file ? &given : NULL,
                                    &responder->chat_template, err);
    tk_buffer_free(&source);
    if (file || status != TK_NOT_FOUND) return status;
    return tk_fail(err, status, "%s has no chat template: use --raw to continue a text, or --chat-template-file",
                   tk_model_file_path(model_file));
}

/* Against the most that the context can be. Where memory allows less, the engine refuses the prompt later. */
static tk_status check_length(const run_settings *settings, const tk_model_file *model_file, size_t n_tokens,
                              tk_error *err)
{
    const int asked = settings->planning.engine.context;
    if (asked) return tk_generation_check_length(n_tokens, asked, "as asked", err);
    tk_model *model;
    TK_TRY(tk_model_create(model_file, &model, err));
    const int trained = model->trained_context;
    tk_model_destroy(model);
    return tk_generation_check_length(n_tokens, trained, "the model's limit", err);
}

/* The part of a start that needs no weights: the responder's tokenizer and template, and one answer's prompt. */
typedef struct {
    const run_settings *settings;
    const tk_model_file *model_file;
    tk_preset preset;
    tk_responder *responder;
    tk_buffer prompt;
    json_t *images, *messages;
    tk_reply_stream *stream;
    _Atomic tk_status status;
    tk_error err;
} text_job;

static tk_status prepare_answer(text_job *job, tk_error *err)
{
    const char *system = job->settings->system;
    if (!job->settings->raw) {
        job->messages = json_array();
        if (system) TK_TRY(tk_messages_add(job->messages, "system", system, strlen(system), err));
        json_t *history = json_object_get(job->preset.fields, "messages");
        if (json_is_array(history) && json_array_extend(job->messages, history) != 0)
            return tk_fail_memory(err, "reading the prompt");
        TK_TRY(tk_messages_add_user(job->messages, job->images, &job->prompt, err));
    }
    tk_reply_request request = tk_responder_request(job->responder, job->messages, &job->prompt);
    request.no_cache = true; /* no later prompt could use it */
    const tk_tokens *tokens;
    TK_TRY(tk_reply_stream_create(job->responder->dialect, job->responder->tokenizer, &request, &job->stream, err));
    TK_TRY(tk_reply_stream_prompt(job->stream, &tokens, err));
    return check_length(job->settings, job->model_file, tokens->count, err);
}

static tk_status prepare_text(text_job *job, tk_error *err)
{
    const run_settings *settings = job->settings;
    tk_responder *responder = job->responder;
    TK_TRY(tk_tokenizer_create(job->model_file, &responder->tokenizer, err));
    TK_TRY(tk_generation_defaults(job->model_file, &job->preset, &responder->generation, err));
    tk_sampling_override(&settings->sampling, &responder->generation);
    if (!settings->raw) TK_TRY(load_template(settings->template_file, job->model_file, &job->preset, responder, err));
    TK_TRY(tk_dialect_create(responder->chat_template, responder->tokenizer, &responder->dialect, err));
    return settings->conversation ? TK_OK : prepare_answer(job, err);
}

static void *run_text_job(void *argument)
{
    text_job *job = argument;
    job->status = prepare_text(job, &job->err);
    return NULL;
}

static bool report_unless_text_failed(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    const text_job *job = context;
    const tk_progress bar = tk_output_byte_progress();
    return job->status == TK_OK && tk_progress_report(&bar, what, done_bytes, total_bytes);
}

/* From here up, the budget's headroom covers a tokenizer and its thread's heap. Below, the tokenizer loads first, so
 * that the budget counts it. */
#define ROOMY_BUDGET_BYTES (2048 * TK_MIB)

/* A large vocabulary takes a tenth of a second to load, so the job runs beside the loading of the weights, which its
 * failure cuts short. A fault in the model itself is the one reported, if there are two. */
static tk_status load(text_job *job, tk_error *err)
{
    pthread_t thread;
    const bool in_background =
        tk_budget_default_bytes() >= ROOMY_BUDGET_BYTES && tk_thread_start(&thread, run_text_job, job, err) == TK_OK;
    tk_output_wait("tokenizing");
    if (!in_background) run_text_job(job);
    tk_planning planning = job->settings->planning;
    planning.engine.progress = (tk_progress){report_unless_text_failed, job};
    const tk_status status = tk_runner_open(&job->responder->runner, job->model_file, &planning, err);
    tk_output_wait("tokenizing");
    if (in_background) pthread_join(thread, NULL);
    tk_output_wait(NULL);
    if (job->status == TK_OK || (status != TK_OK && status != TK_CANCELLED)) return status;
    *err = job->err;
    return job->status;
}

static tk_status respond(const text_job *job, tk_error *err)
{
    const run_settings *settings = job->settings;
    tk_responder *responder = job->responder;
    const tk_scheduler_options solo = {.is_solo = true, .cancel = &responder->is_interrupted};
    TK_TRY(tk_scheduler_create(responder->runner.engine, responder->tokenizer, &solo, &responder->scheduler, err));
    if (job->stream) TK_TRY(tk_reply_stream_start(job->stream, responder->scheduler, NULL, err));
    tk_runner_announce(&responder->runner, settings->common.model, &settings->planning);
    return job->stream ? tk_responder_print(responder, job->stream, NULL, err)
                       : tk_conversation_run(responder, settings->system,
                                             json_object_get(job->preset.fields, "messages"), job->images, err);
}

/* Fills in from the model's preset what the options have left open. */
static tk_status fit_to_model(run_settings *settings, const tk_model_file *model_file, const tk_preset *preset,
                              tk_error *err)
{
    tk_model_facts facts;
    TK_TRY(tk_model_facts_read(model_file, &facts, err));
    if (!facts.generates)
        return tk_fail(err, TK_UNSUPPORTED, "%s embeds or reranks, and cannot generate text: see `troika embed`",
                       settings->common.model);
    if (!preset->fields) return TK_OK;
    int *context = &settings->planning.engine.context;
    if (!*context) *context = tk_preset_context(preset, facts.trained_context);
    if (settings->sampling.seed < 0) settings->sampling.seed = tk_preset_seed(preset);
    if (!settings->system && *tk_preset_text(preset, "system")) settings->system = tk_preset_text(preset, "system");
    return TK_OK;
}

static tk_status read_images(const run_settings *settings, json_t **parts, tk_error *err)
{
    if (!(*parts = json_array())) return tk_fail_memory(err, "reading the images");
    for (int i = 0; i < settings->images.count; i++) TK_TRY(tk_image_parts_add(*parts, settings->images.paths[i], err));
    return TK_OK;
}

static tk_status open_vision(run_settings *settings, const text_job *job, tk_error *err)
{
    if (!settings->images.count && !settings->conversation && !settings->vision.path) return TK_OK;
    settings->vision.quantizes = settings->planning.engine.quant != NULL;
    settings->vision.stored_path = job->preset.tower_path;
    TK_TRY(tk_vision_open(job->model_file, &settings->vision, &job->responder->vision, err));
    settings->planning.vision = job->responder->vision;
    return settings->images.count ? tk_vision_check(job->responder->vision, err) : TK_OK;
}

static tk_status execute(const void *data, tk_error *err)
{
    run_settings completed = *(const run_settings *)data, *settings = &completed;
    tk_model_file *model_file = NULL;
    tk_responder responder = {.sampling = &settings->sampling, .json = settings->common.json};
    text_job job = {.settings = settings, .responder = &responder};

    tk_status status = read_prompt(settings, &job.prompt, err);
    if (status == TK_OK) status = read_images(settings, &job.images, err);
    if (status == TK_OK) status = tk_locate_with_preset(settings->common.model, &model_file, &job.preset, err);
    if (status == TK_OK) status = fit_to_model(settings, model_file, &job.preset, err);
    job.model_file = model_file;
    if (status == TK_OK) status = open_vision(settings, &job, err);
    if (status == TK_OK) status = load(&job, err);
    if (status == TK_OK) status = respond(&job, err);
    if (status == TK_OK && settings->prompt) status = tk_pipe_check_nothing_missed(err);

    tk_reply_stream_destroy(job.stream);
    tk_scheduler_destroy(responder.scheduler);
    status = tk_runner_close(&responder.runner, status, err);
    tk_vision_destroy(responder.vision);
    tk_dialect_destroy(responder.dialect);
    tk_chat_template_destroy(responder.chat_template);
    tk_tokenizer_destroy(responder.tokenizer);
    tk_model_file_destroy(model_file);
    tk_preset_free(&job.preset);
    json_decref(job.messages);
    json_decref(job.images);
    tk_buffer_free(&job.prompt);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Sampling", tk_sampling_options, FIELD(sampling)},
    {"Images", tk_tower_options, FIELD(vision)},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const run_settings defaults = {.planning.guesses = true, .sampling = TK_SAMPLING_DEFAULTS};

const tk_command tk_run_command = {
    .name = "run",
    .operands = "MODEL [PROMPT]",
    .summary = "answer a prompt, or chat",
    .details = "Streams the model's answer to PROMPT. Text that is piped in goes before PROMPT.\n"
               "With neither, it chats.\n",
    .takes_text = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
