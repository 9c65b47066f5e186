/* llama-server's own endpoints, in its shapes. */
#include <string.h>

#include "base/util.h"
#include "server/llama/metrics.h"
#include "server/openai/openai.h"
#include "server/request/infill.h"
#include "server/respond.h"
#include "server/values.h"

enum { MAX_LISTED_TOKENS = 1 << 20 };

static void read_options(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_read_generation(served, body, request);
    if (!json_is_false(tk_field(body, "logprobs"))) tk_read_top_logprobs(body, "logprobs", request);
    tk_read_top_logprobs(body, "n_probs", request);
    request->generation.logprobs = request->top_logprobs > 0;
    request->every_token = true;
    tk_field_bool(body, "return_tokens", &request->return_tokens);
}

static void read_completion(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    read_options(served, body, request);
    tk_read_prompt(served, body, request);
}

static void read_infill(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    read_options(served, body, request);
    tk_read_infill(served, body, request);
}

static json_t *settings(const tk_generation_options *generation)
{
    return tk_with_sampling(
        json_pack("{s:i, s:b}", "n_predict", generation->max_tokens, "ignore_eos", generation->ignore_eos),
        &generation->sampling);
}

/* What every chunk has, and so does the whole reply. */
static json_t *news(const tk_completion *completion)
{
    const tk_api_request *request = &completion->request;
    json_t *tokens = json_array();
    for (size_t i = 0; i < completion->n_steps && (request->stream || request->return_tokens); i++)
        tokens = tk_with_item(tokens, json_integer(completion->steps[i].chosen.token));
    json_t *value = json_pack("{s:i, s:o, s:o, s:b, s:i, s:i}", "index", 0, "content",
                              tk_text_value(&completion->content), "tokens", tokens, "stop", completion->reply != NULL,
                              "tokens_predicted", completion->n_tokens, "tokens_evaluated", completion->prompt_tokens);
    if (!request->generation.logprobs || completion->n_steps == 0) return value;
    return tk_with(value, "completion_probabilities", tk_openai_logprobs(completion, true));
}

static const char *stop_type(tk_finish finish)
{
    return finish == TK_FINISH_END_OF_TURN ? "eos" : finish == TK_FINISH_STOP_STRING ? "word" : "limit";
}

static json_t *whole_completion(tk_completion *completion)
{
    const tk_reply *reply = completion->reply;
    const char *stop_string = tk_completion_stop_string(completion);
    json_t *value = tk_with(news(completion), "model", json_string(completion->served->stored.name));
    value = tk_with(value, "stop_type", json_string(stop_type(reply->finish)));
    value = tk_with(value, "stopping_word", json_string(stop_string ? stop_string : ""));
    value = tk_with(value, "truncated", json_boolean(reply->finish == TK_FINISH_CONTEXT_FULL));
    value = tk_with(value, "tokens_cached", json_integer(reply->cached_tokens));
    value = tk_with(value, "generation_settings", settings(&completion->request.generation));
    return tk_with(value, "timings", tk_completion_timings(completion));
}

static void stream_completion(tk_completion *completion, tk_buffer *out)
{
    tk_write_event(out, completion->reply ? whole_completion(completion) : news(completion));
}

static const tk_text_endpoint completion_endpoint = {read_completion,
                                                     whole_completion,
                                                     TK_EVENT_STREAM,
                                                     stream_completion,
                                                     tk_openai_keep_alive,
                                                     tk_openai_fail,
                                                     .upstream_path = "/completion"};

static const tk_text_endpoint infill_endpoint = {
    read_infill,          whole_completion, TK_EVENT_STREAM,           stream_completion,
    tk_openai_keep_alive, tk_openai_fail,   .upstream_path = "/infill"};

static json_t *token_with_piece(const tk_tokenizer *tokenizer, int32_t id)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(tokenizer, id, &size);
    return json_pack("{s:i, s:o}", "id", id, "piece",
                     tk_is_utf8(piece, size) ? tk_piece_value(tokenizer, id) : tk_piece_bytes_value(tokenizer, id));
}

/* Tokens with one id share their entry, which takes hundreds of bytes. */
static json_t *list_with_pieces(const tk_served_model *served, const tk_tokens *tokens)
{
    const int n_ids = TK_MAX(tk_engine_model(served->engine)->n_vocab, tk_tokenizer_size(served->tokenizer));
    json_t **entries = tk_calloc((size_t)n_ids, sizeof(json_t *));
    json_t *list = entries ? json_array() : NULL;
    for (size_t i = 0; i < tokens->count && list; i++) {
        json_t **entry = &entries[tokens->ids[i]];
        *entry = *entry ? json_incref(*entry) : token_with_piece(served->tokenizer, tokens->ids[i]);
        list = tk_with_item(list, *entry);
    }
    tk_free(entries);
    return list;
}

static json_t *tokenize(const tk_served_model *served, const tk_fields *body)
{
    bool add_special = false, parse_special = true, with_pieces = false;
    tk_field_bool(body, "add_special", &add_special);
    tk_field_bool(body, "parse_special", &parse_special);
    tk_field_bool(body, "with_pieces", &with_pieces);
    tk_field_require(body, "content");
    tk_tokens tokens = {0};
    tk_read_tokens(served, body, "content", (tk_token_rules){add_special, !parse_special}, &tokens);
    if (tokens.count > MAX_LISTED_TOKENS)
        tk_field_refuse(body, "content", "has %zu tokens; the limit is %d", tokens.count, MAX_LISTED_TOKENS);

    json_t *list = NULL;
    if (!tk_faulted(body->fault)) list = with_pieces ? list_with_pieces(served, &tokens) : tk_ids_value(&tokens);
    tk_free(tokens.ids);
    return json_pack("{s:o}", "tokens", list);
}

static json_t *detokenize(const tk_served_model *served, const tk_fields *body)
{
    tk_field_require(body, "tokens");
    const json_t *ids = tk_field_array(body, "tokens");
    if (json_array_size(ids) > MAX_LISTED_TOKENS)
        tk_field_refuse(body, "tokens", "has %zu ids; the limit is %d", json_array_size(ids), MAX_LISTED_TOKENS);
    for (size_t i = 0; i < json_array_size(ids) && !tk_faulted(body->fault); i++)
        if (!json_is_integer(json_array_get(ids, i))) tk_field_refuse(body, "tokens", "must hold only token ids");
    tk_tokens tokens = {0};
    tk_read_tokens(served, body, "tokens", (tk_token_rules){0}, &tokens);

    tk_buffer bytes = {0};
    for (size_t i = 0; i < tokens.count; i++) {
        size_t size;
        const char *piece = tk_tokenizer_piece(served->tokenizer, tokens.ids[i], &size);
        tk_buffer_append(&bytes, piece, size);
    }
    json_t *content = bytes.failed ? NULL : tk_repaired_value(tk_buffer_text(&bytes), bytes.size);
    tk_buffer_free(&bytes);
    tk_free(tokens.ids);
    return json_pack("{s:o}", "content", content);
}

static json_t *apply_template(const tk_served_model *served, const tk_fields *body)
{
    json_t *prompt = NULL;
    tk_render_prompt(served, &tk_openai_chat, body, &prompt);
    return json_pack("{s:o}", "prompt", prompt);
}

static json_t *describe_settings(const tk_served_model *served)
{
    const tk_engine_info *info = tk_engine_describe(served->engine);
    const char *source = served->chat_template ? tk_chat_template_source(served->chat_template) : "";
    json_t *params = settings(&served->defaults);
    if (!served->rules.fixed_seed) params = tk_with(params, "seed", json_integer(-1));
    json_t *devices = json_object();
    for (int i = 0; i < info->n_devices; i++)
        devices = tk_with(devices, info->device_names[i], json_string(info->device_descriptions[i]));
    /* clang-format off */
    return json_pack("{s:{s:i, s:o}, s:i, s:s, s:o, s:{s:b, s:b}, s:o, s:s, s:o, s:o, s:s, s:o}",
                     "default_generation_settings", "n_ctx", info->context,
                                                    "params", params,
                     "total_slots", served->rules.max_streams,
                     "model_alias", served->stored.name,
                     "model_path", tk_repaired_value(served->stored.path, strlen(served->stored.path)),
                     "modalities", "vision", served->facts.sees, "audio", false,
                     "chat_template", tk_repaired_value(source, strlen(source)),
                     "tool_call_format", tk_dialect_call_format(served->dialect),
                     "bos_token", tk_piece_value(served->tokenizer, tk_tokenizer_bos(served->tokenizer)),
                     "eos_token", tk_piece_value(served->tokenizer, tk_tokenizer_eos(served->tokenizer)),
                     "build_info", "troika-" TK_VERSION,
                     "devices", devices);
    /* clang-format on */
}

/* Without a model to describe, the reply is that of llama-server's router. */
static void send_settings(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    if (tk_service_main_model(site->service) || tk_site_model_name(site, body, false, exchange)) {
        const tk_served_model *served = tk_site_use_model(site, body, false, exchange);
        if (served) tk_exchange_reply_json(exchange, describe_settings(served));
    } else {
        tk_exchange_reply_json(exchange, json_pack("{s:s, s:i, s:s}", "role", "router", "max_instances",
                                                   site->options->max_loaded, "build_info", "troika-" TK_VERSION));
    }
}

typedef struct {
    const tk_served_model *main_model;
    tk_fault *fault;
} health_check;

/* A device fails for every model. Upstreams that are down fail only their own, and the server can serve the rest. */
static void check_model(void *context, const tk_served_model *served, double expires_in_s)
{
    (void)expires_in_s;
    const health_check *check = context;
    tk_error err;
    const tk_status status = tk_fleet_check(served->fleet, &err);
    if (status == TK_IO || (status != TK_OK && served == check->main_model))
        tk_fault_set(check->fault, 503, status == TK_BUSY ? "no_backend" : "device_failed", NULL, "%s", err.message);
}

static void check_health(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)body;
    health_check check = {tk_service_main_model(site->service), &exchange->fault};
    tk_service_visit_loaded(site->service, check_model, &check);
    tk_exchange_reply_json(exchange, json_pack("{s:s}", "status", "ok"));
}

static const tk_api_route routes[] = {
    {"POST", "/completion", .text = &completion_endpoint},
    {"POST", "/completions", .text = &completion_endpoint},
    {"POST", "/infill", .text = &infill_endpoint},
    {"POST", "/tokenize", .json = tokenize, .takes_any_model = true},
    {"POST", "/detokenize", .json = detokenize, .takes_any_model = true},
    {"POST", "/apply-template", .json = apply_template},
    {"GET", "/props", .site = send_settings},
    {"GET", "/health", .site = check_health, .needs_no_key = true},
    {"GET", "/v1/health", .site = check_health, .needs_no_key = true},
    {"GET", "/metrics", .site = tk_llama_metrics},
    {0},
};

const tk_http_api tk_llama_api = {.routes = routes, .describe_fault = tk_openai_describe_fault};
