#include "cli/options/serve_options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "cli/options/images.h"
#include "cli/options/models_dir.h"
#include "cli/terminal/output.h"
#include "file/json.h"
#include "file/store/home.h"
#include "server/values.h"
#include "service/keep_alive.h"

enum { MAX_LOADED = 1000, DEFAULT_KEEP_ALIVE_S = 300 };

/* A comma-separated list, to which a repeated option adds. */
static tk_status parse_list(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    char *list = field;
    const size_t used = strlen(list);
    if (!text[strspn(text, ", ")]) return tk_fail(err, TK_INVALID, "the value is empty");
    const size_t room = TK_LIST_BYTES + 1 - used;
    if (snprintf(list + used, room, "%s%s", used ? "," : "", text) < (int)room) return TK_OK;
    return tk_fail(err, TK_INVALID, "the list is over the limit of %d bytes", TK_LIST_BYTES);
}

/* Every user of the machine can read a command line, so the keys are wiped from it as soon as they are copied. */
static tk_status parse_keys(const tk_option *option, const char *text, void *field, tk_error *err)
{
    const tk_status status = parse_list(option, text, field, err);
    memset((char *)text, '*', strlen(text));
    return status;
}

static tk_status parse_size_or_zero(const tk_option *option, const char *text, void *field, tk_error *err)
{
    *(size_t *)field = 0;
    return strcmp(text, "0") ? tk_option_size(option, text, field, err) : TK_OK;
}

static tk_status parse_keep_alive(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    if (tk_keep_alive_parse(text, field)) return TK_OK;
    return tk_fail(err, TK_INVALID, "\"%s\" is neither seconds nor a duration such as 1h30m", text);
}

/* llama-server spells the default -1. */
static tk_status parse_parallel(const tk_option *option, const char *text, void *field, tk_error *err)
{
    return strcmp(text, "-1") ? tk_option_int(option, text, field, err) : TK_OK;
}

static tk_status parse_variables(const tk_option *option, const char *text, void *field, tk_error *err)
{
    json_t *variables;
    TK_TRY(tk_json_parse(text, strlen(text), &variables, err));
    const bool is_object = json_is_object(variables);
    json_decref(variables);
    return is_object ? tk_option_text(option, text, field, err) : tk_fail(err, TK_INVALID, "must be a JSON object");
}

static tk_status parse_reasoning(const tk_option *option, const char *text, void *field, tk_error *err)
{
    if (!strcmp(text, "on") || !strcmp(text, "off") || !strcmp(text, "auto"))
        return tk_option_text(option, text, field, err);
    return tk_fail(err, TK_INVALID, "\"%s\" is not on, off or auto", text);
}

static tk_status parse_pooling(const tk_option *option, const char *text, void *field, tk_error *err)
{
    static const char *const words[] = {"none", "mean", "cls", "last", "rank"};
    for (size_t i = 0; i < TK_COUNT(words); i++)
        if (!strcmp(text, words[i])) return tk_option_text(option, text, field, err);
    return tk_fail(err, TK_INVALID, "\"%s\" is not none, mean, cls, last or rank", text);
}

#define FIELD(name) offsetof(tk_serve_settings, name)

static const tk_option model_options[] = {
    {"-a, --alias", "NAME", tk_option_text, FIELD(alias), .help = "the model's name in replies (default: its file's)"},
    {"--chat-template-file", "FILE", tk_option_text, FIELD(template_file),
     .help = "a Jinja template to use in place of the model's"},
    {"--chat-template-kwargs", "JSON", parse_variables, FIELD(variables),
     .help = "an object of variables for the template, where a request does not say"},
    {"-rea, --reasoning", "WORD", parse_reasoning, FIELD(reasoning),
     .help = "on, off or auto: whether the model thinks, where a request does not say"},
    {"--reasoning-effort", "WORD", tk_option_text, FIELD(effort),
     .help = "the effort for the template, such as low, where a request does not say"},
    {"--reasoning-budget", "N", tk_option_int, FIELD(reasoning_budget),
     "the most tokens of thinking; 0 turns it off, -1 is no limit", -1, INT_MAX},
    TK_DRAFT_OPTION(FIELD(planning.draft_model)),
    TK_SPECULATION_OPTION(FIELD(planning.engine.no_speculation)),
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), 0,
                      "tokens of context for each request (default: the most that the model and memory allow)"),
    {"--no-prefill-assistant", NULL, tk_option_flag, FIELD(no_prefill),
     .help = "in OpenAI's chat, take a last assistant message as finished"},
    {"--pooling", "WORD", parse_pooling, FIELD(pooling),
     .help = "mean, cls, last or rank: refuse an embedding model that pools otherwise"},
    {"--offline", NULL, tk_option_flag, FIELD(offline), .help = "download no models, as with HF_HUB_OFFLINE=1"},
    {"--jinja, --metrics", NULL, tk_option_flag, FIELD(always_on),
     .help = "accepted from llama-server; both are always on"},
    {0},
};

static const tk_option loading_options[] = {
    TK_MODELS_DIR_OPTION(FIELD(models_dir)),
    {"--models-max", "N", tk_option_int, FIELD(max_loaded), "the most models to keep loaded (default: as many as fit)",
     0, MAX_LOADED},
    {"--keep-alive", "DURATION", parse_keep_alive, FIELD(keep_alive_s),
     .help = "how long an idle model stays loaded, such as 1h; -1 for ever (default: 5m)"},
    {0},
};

static const tk_option network_options[] = {
    {"--host", "ADDRESS", tk_option_text, FIELD(host), .help = "where to listen (default: 127.0.0.1)"},
    {"--port", "N", tk_option_int, FIELD(port), "the port; 0 takes a free one (default: 8080)", 0, 65535},
    {"--api-key", "KEYS", parse_keys, FIELD(keys), .help = "require one of these keys (default: $TROIKA_API_KEY)"},
    {"--allow-host", "NAMES", parse_list, FIELD(hosts),
     .help = "further names by which the server may be called; * for all"},
    {"--allow-origin, --cors-origins", "ORIGINS", parse_list, FIELD(origins),
     .help = "web pages that may call the server, such as https://chat.example; * for all"},
    {"--max-body", "SIZE", tk_option_size, FIELD(limits.max_body_bytes), .help = "the largest request (default: 16M)"},
    {"--max-connections", "N", tk_option_int, FIELD(limits.max_connections), "connections open at once", 1, 10000},
    {"-to, --timeout", "SECONDS", tk_option_int, FIELD(limits.idle_s),
     "close a connection whose client is idle or slow", 1, 1e6},
    {"--sse-ping-interval", "SECONDS", tk_option_float, FIELD(ping_interval_s),
     "keep a silent stream alive this often; -1 never", -1, 1e6},
    {"--drain-timeout", "SECONDS", tk_option_int, FIELD(drain_s), "how long requests may go on after SIGTERM", 0, 1e6},
    {0},
};

static const tk_option image_source_options[] = {
    {"--media-path", "FOLDER", tk_option_text, FIELD(media_path),
     .help = "let clients name this folder's images as file://NAME (default: no files)"},
    {"--image-hosts", "HOSTS", parse_list, FIELD(image_hosts),
     .help = "fetch clients' links to images from these, each HOST or HOST:PORT; * for all (default: none)"},
    {0},
};

static const tk_option scheduling_options[] = {
    {"-np, --parallel", "N", parse_parallel, FIELD(scheduling.max_streams), "requests that run at once (default: 8)", 1,
     TK_MAX_STREAMS},
    {"--max-queue", "N", tk_option_int, FIELD(scheduling.max_queued), "further requests that may wait", 1, 10000},
    {"-cram, --cache-ram", "MIB", tk_option_int, FIELD(cache_mib),
     "memory for cached prefixes; -1 is half of what is free, or what --memory leaves", -1, INT_MAX},
    {"--no-disk-cache", NULL, tk_option_flag, FIELD(scheduling.disk.off), .help = "keep no prefixes on disk"},
    {"--disk-cache-dir", "FOLDER", tk_option_text, FIELD(scheduling.disk.folder),
     .help = "the disk cache's folder (default: prefixes in TROIKA_HOME)"},
    {"--disk-cache-size", "SIZE", tk_option_size, FIELD(disk_bytes), .help = "the folder's budget (default: 4G)"},
    {"--disk-cache-daily", "SIZE", tk_option_size, FIELD(disk_daily_bytes),
     .help = "the most to write in a day (default: 2G)"},
    {"--disk-cache-floor", "SIZE", parse_size_or_zero, FIELD(disk_floor_bytes),
     .help = "the free space to leave (default: 1G)"},
    {0},
};

const tk_option_group tk_serve_groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, model_options, 0},
    {"Loading models on demand", loading_options, 0},
    {"Network", network_options, 0},
    {"Images", tk_tower_options, FIELD(vision)},
    {NULL, image_source_options, 0},
    {"Batching and the prefix cache", scheduling_options, 0},
    {"Routing", tk_backend_options, FIELD(routing.backends)},
    {NULL, tk_routing_options, FIELD(routing)},
    {"Sampling, where a request does not say", tk_sampling_options, FIELD(sampling)},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

const tk_serve_settings tk_serve_defaults = {
    .sampling = TK_SAMPLING_DEFAULTS,
    .routing = TK_ROUTING_DEFAULTS,
    .port = -1,
    .max_loaded = -1,
    .keep_alive_s = NAN,
    .reasoning_budget = TK_REASONING_UNLIMITED,
    .drain_s = 60,
    .cache_mib = -1,
    .disk_floor_bytes = 1024 * TK_MIB,
    .ping_interval_s = 5,
    .limits = {.max_body_bytes = 16 * TK_MIB, .max_connections = 256, .idle_s = 60},
    .scheduling = {.max_streams = 8, .max_queued = 64},
};

tk_status tk_serve_variables(const tk_serve_settings *settings, json_t **out, tk_error *err)
{
    *out = NULL;
    const bool switches = settings->reasoning && strcmp(settings->reasoning, "auto") != 0;
    const bool has_effort = settings->effort && strcmp(settings->effort, "default") != 0;
    if (!settings->variables && !switches && !has_effort) return TK_OK;
    const char *text = settings->variables ? settings->variables : "{}";
    TK_TRY(tk_json_parse(text, strlen(text), out, err));
    if (switches) *out = tk_with(*out, "enable_thinking", json_boolean(!strcmp(settings->reasoning, "on")));
    if (has_effort)
        *out = tk_with(*out, "reasoning_effort", tk_repaired_value(settings->effort, strlen(settings->effort)));
    return *out ? TK_OK : tk_fail_memory(err, "starting the server");
}

/* Reads the variable, if it is set, as the value of an option. */
static tk_status read_variable(const char *name, tk_option_parser *parse, void *field, tk_error *err)
{
    const char *text = tk_environment(name);
    if (!text || parse(&(tk_option){.max = MAX_LOADED}, text, field, err) == TK_OK) return TK_OK;
    return tk_fail_within(err, TK_INVALID, "%s", name);
}

/* These are often set for an Ollama on the same machine, so only a server that stands in for one reads them. */
static tk_status read_ollama_variables(tk_serve_settings *settings, tk_error *err)
{
    if (isnan(settings->keep_alive_s))
        TK_TRY(read_variable("OLLAMA_KEEP_ALIVE", parse_keep_alive, &settings->keep_alive_s, err));
    if (settings->max_loaded < 0)
        TK_TRY(read_variable("OLLAMA_MAX_LOADED_MODELS", tk_option_int, &settings->max_loaded, err));
    return *settings->origins ? TK_OK : read_variable("OLLAMA_ORIGINS", parse_list, settings->origins, err);
}

static tk_status check_without_model(const tk_serve_settings *settings, tk_error *err)
{
    const char *option = settings->alias                  ? "--alias"
                         : settings->template_file        ? "--chat-template-file"
                         : settings->vision.path          ? "--mmproj"
                         : settings->planning.draft_model ? "-md"
                         : settings->planning.trace_path  ? "--trace"
                                                          : NULL;
    if (option) return tk_fail(err, TK_INVALID, "%s needs a MODEL", option);
    const tk_backend_specs *specs = &settings->routing.backends.specs;
    for (const tk_backend_spec *spec = specs->items; spec < specs->items + specs->count; spec++)
        if (!tk_backend_is_local(spec) && !*spec->served_model)
            return tk_fail(err, TK_INVALID,
                           "without a MODEL, --upstream %s needs for=NAME, the model that it serves, or for=* for all",
                           spec->name);
    return TK_OK;
}

/* llama-server has more types of cache than troika, and they only trade memory for precision. */
static void take_nearest_cache_type(const char **type)
{
    static const char *const nearest[][2] = {{"f32", "f16"},   {"bf16", "f16"},  {"q4_0", "q8_0"},  {"q4_1", "q8_0"},
                                             {"q5_0", "q8_0"}, {"q5_1", "q8_0"}, {"iq4_nl", "q8_0"}};
    for (size_t i = 0; *type && i < TK_COUNT(nearest); i++) {
        if (strcasecmp(*type, nearest[i][0]) != 0) continue;
        tk_output_note("note: there is no cache of type %s, so it is %s", *type, nearest[i][1]);
        *type = nearest[i][1];
    }
}

tk_status tk_serve_prepare(void *data, tk_error *err)
{
    tk_serve_settings *settings = data;
    const bool has_model = settings->common.model != NULL;
    if (settings->offline && setenv("HF_HUB_OFFLINE", "1", 1) != 0) return tk_fail_memory(err, "starting the server");
    if (!*settings->keys) TK_TRY(read_variable("TROIKA_API_KEY", parse_list, settings->keys, err));
    if (settings->alias && (!*settings->alias || !tk_is_utf8(settings->alias, strlen(settings->alias))))
        return tk_fail(err, TK_INVALID, "--alias must be a name in UTF-8");
    if (!has_model) TK_TRY(check_without_model(settings, err));
    if (!has_model) TK_TRY(read_ollama_variables(settings, err));
    if (has_model && !settings->host && settings->port < 0 && tk_environment("OLLAMA_HOST"))
        tk_output_note(
            "note: OLLAMA_HOST is for 'troika serve' with no MODEL; here --host and --port say where to listen");
    TK_TRY(tk_address_choose(settings->host, settings->port, !has_model, &settings->address, err));
    if (isnan(settings->keep_alive_s)) settings->keep_alive_s = DEFAULT_KEEP_ALIVE_S;
    settings->max_loaded = TK_MAX(settings->max_loaded, 0);

    const tk_backend_spec *rkllm = tk_backend_specs_find_rkllm(&settings->routing.backends.specs);
    if (rkllm && !strcmp(rkllm->served_model, "*"))
        return tk_fail(err, TK_INVALID, "an RKLLM file is one model, so it cannot have for=*");
    take_nearest_cache_type(&settings->planning.engine.cache_type);
    TK_TRY(tk_planning_check(&settings->planning, err));
    TK_TRY(tk_routing_complete(&settings->routing, &settings->planning, err));
    return tk_models_dir_check(settings->models_dir, err);
}
