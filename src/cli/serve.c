/* troika serve: offers one model or all that are stored, answers HTTP until a signal comes, and drains. */
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <curl/curl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "cli/options/locate.h"
#include "cli/options/serve_options.h"
#include "cli/options/template.h"
#include "cli/terminal/output.h"
#include "model/model.h"
#include "model/pooler.h"
#include "server/routes.h"
#include "server/values.h"

enum { DRAIN_STEP_MS = 10, FAREWELL_S = 2 };

typedef struct {
    const tk_serve_settings *settings;
    tk_socket socket;
    tk_rules rules;
    char *draft_path;
    json_t *variables;
    tk_service_options options;
    tk_site site;
    tk_daemon *daemon;
    tk_status trace_status; /* of writing it at the end */
    tk_error trace_error;
} server;

static pthread_mutex_t output_lock = PTHREAD_MUTEX_INITIALIZER;

/* A log that nobody reads must not stop the server, so a line that would have to wait is dropped. */
static bool has_room_to_log(void)
{
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0;
}

static void log_line(void *context, const char *line)
{
    (void)context;
    pthread_mutex_lock(&output_lock);
    if (has_room_to_log()) tk_output_note("%s", line);
    pthread_mutex_unlock(&output_lock);
}

/* ---- The service */

static void set_defaults(void *context, tk_generation_options *defaults)
{
    tk_sampling_override(&((const server *)context)->settings->sampling, defaults);
}

static bool is_main(const server *self, const tk_served_model *model)
{
    return model == tk_service_main_model(self->site.service);
}

/* Another pooling would give other vectors than those that the user's index has. */
static tk_status check_pooling(const char *asked, const tk_served_model *model, tk_error *err)
{
    static const char *const words[] = {
        [TK_POOLER_MEAN] = "mean", [TK_POOLER_FIRST] = "cls", [TK_POOLER_LAST] = "last"};
    const tk_pooler *pooler = tk_engine_model(model->engine)->pooler;
    if (!asked || !pooler) return TK_OK;
    const char *own = pooler->reranks ? "rank" : words[pooler->rows];
    if (!strcmp(asked, own)) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED,
                   "%s pools by %s, and troika cannot change that: leave out --pooling %s, and embed again what was "
                   "embedded with it",
                   model->stored.name, own, asked);
}

static tk_status announce_model(void *context, const tk_served_model *model, tk_error *err)
{
    const server *self = context;
    const tk_serve_settings *settings = self->settings;
    TK_TRY(check_pooling(settings->pooling, model, err));
    const char *trace_path = is_main(self, model) ? settings->planning.trace_path : NULL;
    /* An empty trace now, so that a path that cannot be written fails before the work and not after it. */
    if (trace_path) TK_TRY(tk_engine_write_trace(model->engine, trace_path, err));
    tk_output_wait(NULL);
    pthread_mutex_lock(&output_lock);
    if (has_room_to_log()) {
        if (!model->chat_template && model->facts.generates)
            tk_output_note("note: the model has no chat template, so it serves only completions of plain text");
        tk_runner_announce(&(tk_runner){.engine = model->engine},
                           is_main(self, model) ? settings->common.model : model->stored.name, &settings->planning);
    }
    pthread_mutex_unlock(&output_lock);
    return TK_OK;
}

static void finish_model(void *context, const tk_served_model *model)
{
    server *self = context;
    if (!is_main(self, model)) return;
    const tk_runner runner = {.engine = model->engine, .trace_path = self->settings->planning.trace_path};
    self->trace_status = tk_runner_finish(&runner, &self->trace_error);
}

static tk_scheduler_options scheduler_options(const tk_serve_settings *settings)
{
    tk_scheduler_options options = settings->scheduling;
    options.cache_bytes = settings->cache_mib < 0 ? 0 : TK_MAX((size_t)settings->cache_mib * TK_MIB, 1);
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

static tk_status choose_secret(server *self, tk_error *err)
{
    tk_access *access = &self->site.access;
    if (!access->keys) return TK_OK;
    TK_TRY(tk_secret_make(&access->secret, err));
    tk_error failure;
    if (!self->settings->scheduling.disk.off && tk_secret_share(&access->secret, &failure) != TK_OK)
        tk_output_note("note: stored prefixes will not be found after a restart: %s", failure.message);
    return TK_OK;
}

static tk_status create_service(server *self, tk_error *err)
{
    const tk_serve_settings *settings = self->settings;
    TK_TRY(tk_serve_variables(settings, &self->variables, err));
    self->options = (tk_service_options){
        .offers_stored = tk_serve_offers_stored(settings),
        .models_dir = settings->models_dir,
        .max_loaded = settings->max_loaded,
        .keep_alive_s = settings->keep_alive_s,
        .engine = tk_planning_engine_options(&settings->planning),
        .draft_path = self->draft_path,
        .vision = settings->vision,
        .scheduling = scheduler_options(settings),
        .rules = {.max_streams = settings->scheduling.max_streams,
                  .fixed_seed = settings->sampling.seed >= 0,
                  .reasoning_budget = settings->reasoning_budget,
                  .continues_chats = !settings->no_prefill,
                  .ping_interval_s = settings->ping_interval_s,
                  .media_path = settings->media_path,
                  .image_hosts = list_or_null(settings->image_hosts),
                  .variables = self->variables},
        .hooks = {self, set_defaults, announce_model, finish_model},
        .log.line = log_line,
    };
    self->options.vision.quantizes = settings->planning.engine.quant != NULL;
    TK_TRY(tk_routing_read(&settings->routing, &self->rules, &self->options.routing, err));
    self->options.routing.context.has_several_keys = strchr(settings->keys, ',') != NULL;
    self->options.routing.log.line = log_line;
    self->site = (tk_site){
        .options = &self->options,
        .access = {.keys = list_or_null(settings->keys),
                   .hosts = list_or_null(settings->hosts),
                   .origins = list_or_null(settings->origins),
                   .loopback = self->socket.loopback},
        .log.line = log_line,
    };
    TK_TRY(choose_secret(self, err));
    return tk_service_create(&self->options, &self->site.service, err);
}

/* A hub name as it is; of a path, the last part. */
static json_t *model_name(const tk_serve_settings *settings)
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

static tk_status pin_main_model(const server *self, tk_error *err)
{
    const tk_serve_settings *settings = self->settings;
    tk_buffer source = {0};
    tk_template_file file;
    tk_stored_model stored = {0};
    json_t *name = model_name(settings);
    tk_status status = name ? TK_OK : tk_fail_memory(err, "starting the server");
    if (status == TK_OK) status = tk_locate_stored(settings->common.model, json_string_value(name), &stored, err);
    if (status == TK_OK) status = tk_template_read(settings->template_file, &source, &file, err);
    if (status == TK_OK) status = tk_service_pin(self->site.service, &stored, true, file.path ? &file : NULL, err);
    tk_stored_model_free(&stored);
    tk_buffer_free(&source);
    json_decref(name);
    return status;
}

/* RKLLM must take the NPU before any model does, so the one that it is for cannot wait for a request. */
static tk_status pin_rkllm_model(const server *self, tk_error *err)
{
    const tk_backend_spec *rkllm = tk_backend_specs_find_rkllm(&self->settings->routing.backends.specs);
    const tk_served_model *main_model = tk_service_main_model(self->site.service);
    if (!rkllm || !*rkllm->served_model || (main_model && tk_names_match(rkllm->served_model, main_model->stored.name)))
        return TK_OK;
    tk_stored_model stored;
    TK_TRY(tk_catalog_find(self->settings->models_dir, rkllm->served_model, &stored, err));
    return tk_service_pin(self->site.service, &stored, false, NULL, err);
}

static tk_status start_service(server *self, tk_error *err)
{
    TK_TRY(tk_planning_locate_draft(&self->settings->planning, &self->draft_path, err));
    TK_TRY(create_service(self, err));
    if (self->settings->common.model) TK_TRY(pin_main_model(self, err));
    TK_TRY(pin_rkllm_model(self, err));
    tk_machine machine = {0};
    tk_output_wait("loading");
    tk_status status = tk_planning_describe(&self->settings->planning, &machine, err);
    if (status == TK_OK) status = tk_service_start(self->site.service, &machine, err);
    tk_output_wait(NULL);
    return status;
}

/* ---- The server */

static tk_status listen_for_requests(server *self, tk_error *err)
{
    tk_output_release_notes();
    const tk_handlers handlers = tk_site_handlers(&self->site);
    TK_TRY(tk_daemon_create(&self->socket, &self->settings->limits, &handlers, &self->daemon, err));
    return tk_service_watch(self->site.service, err);
}

static void announce_disk_cache(const server *self)
{
    const tk_served_model *main_model = tk_service_main_model(self->site.service);
    const tk_disk_options *disk = &self->settings->scheduling.disk;
    const bool is_alone = !self->options.offers_stored;
    if (is_alone && !main_model->facts.generates) return;
    const char *folder = is_alone       ? tk_scheduler_disk_folder(main_model->scheduler)
                         : disk->off    ? NULL
                         : disk->folder ? disk->folder
                                        : "the folder prefixes of TROIKA_HOME";
    if (!folder) return;
    char line[PATH_MAX + 160];
    snprintf(line, sizeof line,
             "prompts that come twice%s are kept on disk, unencrypted, in %s; --no-disk-cache stops that",
             is_alone ? "" : ", or whose model is unloaded,", folder);
    log_line(NULL, line);
}

static tk_status announce(const server *self, tk_error *err)
{
    const tk_serve_settings *settings = self->settings;
    if (!self->socket.loopback && !*settings->keys)
        log_line(NULL, "warning: there is no --api-key, so anyone who can reach this port can use the model");
    announce_disk_cache(self);
    if (self->options.offers_stored) log_line(NULL, "loading models on demand; 'troika list' names them");
    char line[128];
    snprintf(line, sizeof line, "listening on %s", self->socket.url);
    log_line(NULL, line);
    if (!settings->common.json) return TK_OK;
    const tk_served_model *main_model = tk_service_main_model(self->site.service);
    pthread_mutex_lock(&output_lock);
    const tk_status status = tk_output_json(
        json_pack("{s:s, s:s?}", "url", self->socket.url, "model", main_model ? main_model->stored.name : NULL), err);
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

static void serve_until_stopped(const server *self)
{
    while (sem_wait(&stop_requests) != 0) continue;
    if (tk_daemon_drain(self->daemon) > 0)
        log_line(NULL, "finishing the requests in progress; signal again to end them");
    if (drain(self->daemon, self->settings->drain_s)) return;
    tk_service_cancel(self->site.service);
    drain(self->daemon, FAREWELL_S); /* so that their clients hear why */
}

static tk_status execute(const void *data, tk_error *err)
{
    /* Before 7.84, libcurl must not be started by two threads at once, as two pulls could. */
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) return tk_fail(err, TK_IO, "libcurl failed to start");
    server self = {.settings = data};
    tk_status status = tk_socket_bind(self.settings->address.host, self.settings->address.port, &self.socket, err);
    if (status == TK_OK) status = start_service(&self, err);
    if (status == TK_OK) {
        catch_signals();
        status = listen_for_requests(&self, err);
    }
    if (status == TK_OK) status = announce(&self, err);
    if (status == TK_OK) serve_until_stopped(&self);

    tk_daemon_destroy(self.daemon);
    tk_socket_close(&self.socket);
    tk_service_destroy(self.site.service);
    tk_rules_free(&self.rules);
    tk_free(self.draft_path);
    json_decref(self.variables);
    curl_global_cleanup();
    if (status != TK_OK) return status;
    *err = self.trace_error;
    return self.trace_status;
}

const tk_command tk_serve_command = {
    .name = "serve",
    .operands = "[MODEL]",
    .summary = "serve the HTTP APIs of OpenAI, Anthropic, Ollama and llama-server",
    .details =
        "Serves the HTTP APIs of OpenAI, Anthropic, Ollama and llama-server, and a chat page,\nuntil SIGTERM or "
        "Ctrl-C.\n"
        "With no MODEL, offers every stored model, loads the one that a request names, and honours OLLAMA_HOST.\n"
        "Lists are comma-separated. With --json, prints the address once it is listening.\n",
    .model_is_optional = true,
    .ignores_llama_tuning = true,
    .groups = tk_serve_groups,
    .defaults = &tk_serve_defaults,
    .settings_bytes = sizeof tk_serve_defaults,
    .prepare = tk_serve_prepare,
    .execute = execute,
};
