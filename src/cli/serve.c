/* troika serve: loads a model, answers HTTP until a signal comes, and drains. */
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/planning.h"
#include "cli/options/route_options.h"
#include "cli/options/sampling.h"
#include "cli/options/template.h"
#include "cli/terminal/output.h"
#include "file/store/home.h"
#include "server/routes.h"
#include "server/values.h"

enum { LIST_BYTES = 4096, DRAIN_STEP_MS = 10, FAREWELL_S = 2 };

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    tk_sampling sampling;
    tk_routing_settings routing;
    const char *host, *alias, *template_file;
    int port, reasoning_budget, drain_s, cache_mib;
    float keep_alive_s;
    bool always_on, no_prefill;
    char keys[LIST_BYTES + 1], hosts[LIST_BYTES + 1], origins[LIST_BYTES + 1];
    tk_daemon_limits limits;
    tk_scheduler_options scheduling;
    size_t disk_bytes, disk_daily_bytes, disk_floor_bytes;
} serve_settings;

/* A comma-separated list, to which a repeated option adds. */
static tk_status parse_list(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    char *list = field;
    const size_t used = strlen(list);
    if (!text[strspn(text, ", ")]) return tk_fail(err, TK_INVALID, "the value is empty");
    const size_t room = LIST_BYTES + 1 - used;
    if (snprintf(list + used, room, "%s%s", used ? "," : "", text) < (int)room) return TK_OK;
    return tk_fail(err, TK_INVALID, "the list is over the limit of %d bytes", LIST_BYTES);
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

#define FIELD(name) offsetof(serve_settings, name)

static const tk_option model_options[] = {
    {"-a, --alias", "NAME", tk_option_text, FIELD(alias), .help = "the model's name in replies (default: its file's)"},
    {"--chat-template-file", "FILE", tk_option_text, FIELD(template_file),
     .help = "a Jinja template to use in place of the model's"},
    {"--reasoning-budget", "N", tk_option_int, FIELD(reasoning_budget),
     "the most tokens of thinking; 0 turns it off, -1 is no limit", -1, INT_MAX},
    TK_SPECULATION_OPTION(FIELD(planning.engine.no_speculation)),
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), 0,
                      "tokens of context for each request (default: the most that the model and memory allow)"),
    {"--no-prefill-assistant", NULL, tk_option_flag, FIELD(no_prefill),
     .help = "in OpenAI's chat, take a last assistant message as finished"},
    {"--jinja, --metrics", NULL, tk_option_flag, FIELD(always_on), .help = "llama-server's; both are always on"},
    {0},
};

static const tk_option network_options[] = {
    {"--host", "ADDRESS", tk_option_text, FIELD(host), .help = "where to listen (default: 127.0.0.1)"},
    {"--port", "N", tk_option_int, FIELD(port), "the port; 0 takes a free one", 0, 65535},
    {"--api-key", "KEYS", parse_keys, FIELD(keys), .help = "require one of these keys (default: $TROIKA_API_KEY)"},
    {"--allow-host", "NAMES", parse_list, FIELD(hosts),
     .help = "further names by which the server may be called; * for all"},
    {"--allow-origin, --cors-origins", "ORIGINS", parse_list, FIELD(origins),
     .help = "web pages that may call the server, such as https://chat.example; * for all"},
    {"--max-body", "SIZE", tk_option_size, FIELD(limits.max_body_bytes), .help = "the largest request (default: 16M)"},
    {"--max-connections", "N", tk_option_int, FIELD(limits.max_connections), "connections open at once", 1, 10000},
    {"-to, --timeout", "SECONDS", tk_option_int, FIELD(limits.idle_s),
     "close a connection whose client is idle or slow", 1, 1e6},
    {"--sse-ping-interval", "SECONDS", tk_option_float, FIELD(keep_alive_s),
     "keep a silent stream alive this often; -1 never", -1, 1e6},
    {"--drain-timeout", "SECONDS", tk_option_int, FIELD(drain_s), "how long requests may go on after SIGTERM", 0, 1e6},
    {0},
};

static const tk_option scheduling_options[] = {
    {"-np, --parallel", "N", tk_option_int, FIELD(scheduling.max_streams), "requests that run at once", 1,
     TK_MAX_STREAMS},
    {"--max-queue", "N", tk_option_int, FIELD(scheduling.max_queued), "requests that may wait besides", 1, 10000},
    {"-cram, --cache-ram", "MIB", tk_option_int, FIELD(cache_mib),
     "memory for cached prefixes; -1 is all that requests leave free", -1, INT_MAX},
    {"--no-disk-cache", NULL, tk_option_flag, FIELD(scheduling.disk.off), .help = "keep no prefixes on disk"},
    {"--disk-cache-dir", "FOLDER", tk_option_text, FIELD(scheduling.disk.folder),
     .help = "where they go (default: prefixes in TROIKA_HOME)"},
    {"--disk-cache-size", "SIZE", tk_option_size, FIELD(disk_bytes), .help = "the folder's budget (default: 4G)"},
    {"--disk-cache-daily", "SIZE", tk_option_size, FIELD(disk_daily_bytes),
     .help = "the most to write in a day (default: 2G)"},
    {"--disk-cache-floor", "SIZE", parse_size_or_zero, FIELD(disk_floor_bytes),
     .help = "the free space to leave (default: 1G)"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    serve_settings *settings = data;
    const char *key = tk_environment("TROIKA_API_KEY");
    if (key && !*settings->keys && parse_list(NULL, key, settings->keys, err) != TK_OK)
        return tk_fail_within(err, TK_INVALID, "TROIKA_API_KEY");
    if (settings->alias && (!*settings->alias || !tk_is_utf8(settings->alias, strlen(settings->alias))))
        return tk_fail(err, TK_INVALID, "--alias must be a name in UTF-8");
    TK_TRY(tk_planning_check(&settings->planning, err));
    return tk_routing_complete(&settings->routing, &settings->planning, err);
}

typedef struct {
    tk_socket socket;
    tk_model_file *model_file;
    tk_tokenizer *tokenizer;
    tk_chat_template *chat_template;
    tk_dialect *dialect;
    tk_runner runner;
    tk_generation_options defaults;
    tk_routing routing;
    json_t *name;
    tk_site site;
    tk_daemon *daemon;
} server;

static pthread_mutex_t output_lock = PTHREAD_MUTEX_INITIALIZER;

/* A log that nobody reads must not stop the server, so a line that would have to wait is dropped. */
static void log_line(void *context, const char *line)
{
    (void)context;
    pthread_mutex_lock(&output_lock);
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0) tk_output_note("%s", line);
    pthread_mutex_unlock(&output_lock);
}

/* A hub name as it is; of a path, the last part. */
static json_t *model_name(const serve_settings *settings)
{
    if (settings->alias) return json_string(settings->alias);
    const char *start = settings->common.model, *end = start + strlen(start);
    if (access(start, F_OK) == 0) {
        while (end > start + 1 && end[-1] == '/') end--;
        const char *slash = memrchr(start, '/', (size_t)(end - start - 1));
        if (slash) start = slash + 1;
    }
    return tk_repaired_value(start, (size_t)(end - start));
}

static tk_status load(server *self, const serve_settings *settings, tk_error *err)
{
    TK_TRY(tk_locate_runnable(settings->common.model, &self->model_file, err));
    TK_TRY(tk_tokenizer_create(self->model_file, &self->tokenizer, err));
    const tk_status status =
        tk_template_load(settings->template_file, self->model_file, self->tokenizer, &self->chat_template, err);
    if (status == TK_NOT_FOUND && !settings->template_file)
        tk_output_note("note: the model has no chat template, so it serves only completions of plain text");
    else
        TK_TRY(status);
    TK_TRY(tk_dialect_create(self->chat_template, self->tokenizer, &self->dialect, err));
    self->name = model_name(settings);
    if (!self->name) return tk_fail_memory(err, "starting the server");
    TK_TRY(tk_sampling_resolve(&settings->sampling, self->model_file, &self->defaults, err));
    const tk_backend_context context = {json_string_value(self->name), self->tokenizer, self->dialect, self->defaults,
                                        .has_several_keys = strchr(settings->keys, ',') != NULL};
    return tk_routing_open(&self->routing, &settings->routing, &context, (tk_log){.line = log_line}, err);
}

/* That of the only local back end, if there is just one. */
static const char *policy_name(const serve_settings *settings)
{
    const tk_backend_specs *specs = &settings->routing.backends.specs;
    const char *name = NULL;
    for (int b = 0; b < specs->count; b++)
        if (tk_backend_is_local(&specs->items[b])) name = name ? "none" : specs->items[b].policy;
    return name ? name : "none";
}

static tk_scheduler_options scheduler_options(const serve_settings *settings, const tk_engine *engine)
{
    tk_scheduler_options options = settings->scheduling;
    options.cache_bytes = settings->cache_mib < 0 ? 0 : TK_MAX((size_t)settings->cache_mib * TK_MIB, 1);
    const bool cpu_alone = tk_engine_describe(engine)->devices_in_use == 1; /* device 0 is always a CPU */
    options.exact_only = cpu_alone || !strcasecmp(policy_name(settings), "only:cpu");
    options.disk.budget_bytes = settings->disk_bytes;
    options.disk.daily_bytes = settings->disk_daily_bytes;
    options.disk.floor_bytes = settings->disk_floor_bytes;
    options.log.line = log_line;
    return options;
}

static const char *list_or_null(const char *list)
{
    return *list ? list : NULL;
}

static tk_status start(server *self, const serve_settings *settings, tk_error *err)
{
    tk_service *service = &self->site.service;
    *service = (tk_service){
        .model_name = json_string_value(self->name),
        .model_path = tk_model_file_path(self->model_file),
        .is_gguf = tk_model_file_gguf(self->model_file) != NULL,
        .backend = policy_name(settings),
        .created_s = time(NULL),
        .engine = self->runner.engine,
        .tokenizer = self->tokenizer,
        .chat_template = self->chat_template,
        .dialect = self->dialect,
        .max_streams = settings->scheduling.max_streams,
        .defaults = self->defaults,
        .fixed_seed = settings->sampling.seed >= 0,
        .reasoning_budget = settings->reasoning_budget,
        .continues_chats = !settings->no_prefill,
        .keep_alive_s = settings->keep_alive_s,
    };
    self->site.access = (tk_access){list_or_null(settings->keys), list_or_null(settings->hosts),
                                    list_or_null(settings->origins), self->socket.loopback};
    self->site.log.line = log_line;
    service->fleet = self->routing.fleet;

    tk_runner_announce(&self->runner, settings->common.model, &settings->planning);
    tk_output_release_notes();
    const tk_scheduler_options options = scheduler_options(settings, service->engine);
    TK_TRY(tk_scheduler_create(self->runner.engine, self->tokenizer, &options, &service->scheduler, err));
    tk_fleet_attach(service->fleet, service->engine, service->scheduler, service->max_streams);
    const tk_handlers handlers = tk_site_handlers(&self->site);
    TK_TRY(tk_daemon_create(&self->socket, &settings->limits, &handlers, &self->daemon, err));
    return tk_fleet_watch(service->fleet, err);
}

static tk_status announce(const server *self, const serve_settings *settings, tk_error *err)
{
    if (!self->socket.loopback && !*settings->keys)
        log_line(NULL, "warning: there is no --api-key, so anyone who can reach this port can use the model");
    char line[PATH_MAX + 128];
    const char *folder = tk_scheduler_disk_folder(self->site.service.scheduler);
    if (folder) {
        snprintf(line, sizeof line,
                 "prompts that come twice are kept on disk, unencrypted, in %s; --no-disk-cache stops that", folder);
        log_line(NULL, line);
    }
    snprintf(line, sizeof line, "listening on %s", self->socket.url);
    log_line(NULL, line);
    if (!settings->common.json) return TK_OK;
    pthread_mutex_lock(&output_lock);
    const tk_status status = tk_output_json(json_pack("{s:s, s:O}", "url", self->socket.url, "model", self->name), err);
    pthread_mutex_unlock(&output_lock);
    return status;
}

/* Posted for each SIGTERM or SIGINT, on whichever thread it lands. */
static sem_t stop_requests;

static void request_stop(int number)
{
    (void)number;
    sem_post(&stop_requests);
}

static void catch_signals(void)
{
    sem_init(&stop_requests, 0, 0);
    const struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

/* False if requests are left when the time is up or another signal comes. */
static bool drain(tk_daemon *daemon, int seconds)
{
    const int64_t deadline_ns = tk_now_ns() + (int64_t)seconds * 1000000000;
    while (tk_daemon_drain(daemon) > 0) {
        if (tk_now_ns() >= deadline_ns || sem_trywait(&stop_requests) == 0) return false;
        poll(NULL, 0, DRAIN_STEP_MS);
    }
    return true;
}

static void serve_until_stopped(const server *self, int drain_s)
{
    while (sem_wait(&stop_requests) != 0) continue;
    if (tk_daemon_drain(self->daemon) > 0)
        log_line(NULL, "finishing the requests in progress; signal again to end them");
    if (drain(self->daemon, drain_s)) return;
    tk_scheduler_drain(self->site.service.scheduler, 0);
    tk_scheduler_cancel_all(self->site.service.scheduler);
    atomic_store(&self->routing.fleet->cancelled, true);
    drain(self->daemon, FAREWELL_S); /* so that their clients hear why */
}

static tk_status execute(const void *data, tk_error *err)
{
    const serve_settings *settings = data;
    server self = {0};
    tk_status status = tk_socket_bind(settings->host, settings->port, &self.socket, err);
    if (status == TK_OK) status = load(&self, settings, err);
    if (status == TK_OK) status = tk_runner_open(&self.runner, self.model_file, &settings->planning, err);
    if (status == TK_OK) {
        catch_signals();
        status = start(&self, settings, err);
    }
    if (status == TK_OK) status = announce(&self, settings, err);
    if (status == TK_OK) serve_until_stopped(&self, settings->drain_s);

    tk_daemon_destroy(self.daemon);
    tk_routing_close(&self.routing);
    tk_socket_close(&self.socket);
    tk_scheduler_destroy(self.site.service.scheduler);
    status = tk_runner_close(&self.runner, status, err);
    json_decref(self.name);
    tk_dialect_destroy(self.dialect);
    tk_chat_template_destroy(self.chat_template);
    tk_tokenizer_destroy(self.tokenizer);
    tk_model_file_destroy(self.model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, model_options, 0},
    {"Network", network_options, 0},
    {"Batching and the prefix cache", scheduling_options, 0},
    {"Routing", tk_backend_options, FIELD(routing.backends)},
    {NULL, tk_routing_options, FIELD(routing)},
    {"Sampling, where a request does not say", tk_sampling_options, FIELD(sampling)},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const serve_settings defaults = {
    .sampling = TK_SAMPLING_DEFAULTS,
    .routing = TK_ROUTING_DEFAULTS,
    .host = "127.0.0.1",
    .port = 8080,
    .reasoning_budget = TK_REASONING_UNLIMITED,
    .drain_s = 60,
    .cache_mib = -1,
    .disk_floor_bytes = 1024 * TK_MIB,
    .keep_alive_s = 5,
    .limits = {.max_body_bytes = 16 * TK_MIB, .max_connections = 256, .idle_s = 60},
    .scheduling = {.max_streams = 8, .max_queued = 64},
};

const tk_command tk_serve_command = {
    .name = "serve",
    .operands = "MODEL",
    .summary = "serve the HTTP APIs of OpenAI, Anthropic, Ollama and llama-server",
    .details = "Serves the HTTP APIs of OpenAI, Anthropic, Ollama and llama-server, and a chat page,\nuntil SIGTERM or "
               "Ctrl-C.\n"
               "Lists are comma-separated. With --json, prints the address once it is listening.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
