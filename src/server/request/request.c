#include "server/request/request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "server/request/samplers.h"
#include "server/values.h"

#define MAX_SETTING 1e6 /* of a temperature or penalty, as on the command line */
#define MAX_BIAS 1e6
#define MAX_BIASES (1 << 20)

static const tk_unsupported unsupported[] = {
    /* OpenAI's */
    {"n", "1"},
    {"best_of", "1"},
    /* llama-server's */
    {"n_cmpl", "1"},
    {"grammar", NULL},
    {"lora", NULL},
    {"image_data", NULL},
    {"post_sampling_probs", "false"},
    {"response_fields", NULL},
    /* vLLM's */
    {"use_beam_search", "false"},
    {"stop_token_ids", NULL},
    {"include_stop_str_in_output", "false"},
    {"bad_words", NULL},
    {"prompt_logprobs", NULL},
    {"structured_outputs", NULL},
    {"guided_json", NULL},
    {"guided_regex", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {"allowed_token_ids", NULL},
    {"truncate_prompt_tokens", NULL},
    {"skip_special_tokens", "true"},
    {0},
};

static const tk_unsupported unsupported_with_prompt[] = {
    {"response_format", "{\"type\": \"text\"}"},
    {"tools", NULL},
    {"add_special_tokens", "true"},
    {0},
};

void tk_api_request_init(tk_api_request *request, const tk_served_model *served)
{
    *request =
        (tk_api_request){.generation = served->defaults, .chat.reasoning_budget = served->rules.reasoning_budget};
    if (!served->rules.fixed_seed) request->generation.sampling.seed = (uint32_t)tk_random_seed();
    request->takes_images = tk_vision_sees(served->vision);
}

void tk_api_request_free(tk_api_request *request)
{
    tk_free(request->prompt.ids);
    tk_free(request->biases);
    json_decref(request->kept);
}

json_t *tk_api_request_keep(tk_api_request *request, json_t *value, tk_fault *fault)
{
    if (!request->kept) request->kept = json_array();
    if (json_array_append_new(request->kept, value) == 0) return value;
    tk_fault_memory(fault);
    return NULL;
}

static void read_seed(const tk_fields *body, uint64_t *seed)
{
    const json_t *value = tk_field(body, "seed");
    if (value && !json_is_integer(value)) tk_field_refuse(body, "seed", "must be a whole number of at most 63 bits");
    if (value)
        *seed = json_integer_value(value) == -1 ? (uint32_t)tk_random_seed() : (uint64_t)json_integer_value(value);
}

static void read_sampling(const tk_fields *body, tk_sampler_options *sampling)
{
    tk_field_float(body, "temperature", 0, MAX_SETTING, &sampling->temperature);
    tk_field_int(body, "top_k", -1, &sampling->top_k);
    tk_field_float(body, "top_p", 0, 1, &sampling->top_p);
    tk_field_float(body, "min_p", 0, 1, &sampling->min_p);
    tk_field_int(body, "repeat_last_n", -1, &sampling->penalty_window);
    tk_field_float(body, "repetition_penalty", 1e-3, MAX_SETTING, &sampling->repeat_penalty);
    tk_field_float(body, "repeat_penalty", 1e-3, MAX_SETTING, &sampling->repeat_penalty);
    tk_field_float(body, "presence_penalty", -MAX_SETTING, MAX_SETTING, &sampling->presence_penalty);
    tk_field_float(body, "frequency_penalty", -MAX_SETTING, MAX_SETTING, &sampling->frequency_penalty);
    read_seed(body, &sampling->seed);
}

json_t *tk_with_sampling(json_t *object, const tk_sampler_options *sampling)
{
    object = tk_with(object, "temperature", json_real(sampling->temperature));
    object = tk_with(object, "top_k", json_integer(sampling->top_k));
    object = tk_with(object, "top_p", json_real(sampling->top_p));
    object = tk_with(object, "min_p", json_real(sampling->min_p));
    object = tk_with(object, "repeat_last_n", json_integer(sampling->penalty_window));
    object = tk_with(object, "repeat_penalty", json_real(sampling->repeat_penalty));
    object = tk_with(object, "presence_penalty", json_real(sampling->presence_penalty));
    object = tk_with(object, "frequency_penalty", json_real(sampling->frequency_penalty));
    return tk_with(object, "seed", json_integer((json_int_t)sampling->seed));
}

void tk_read_stops(const tk_fields *body, const char *name, tk_api_request *request)
{
    const json_t *stop = tk_field(body, name);
    if (!stop) return;
    const size_t count = json_is_array(stop) ? json_array_size(stop) : 1;
    request->generation.stops = request->stops;
    request->generation.n_stops = 0;
    if (count > TK_MAX_STOPS) tk_field_refuse(body, name, "has %zu strings; the limit is %d", count, TK_MAX_STOPS);
    for (size_t i = 0; i < count && !tk_faulted(body->fault); i++) {
        const json_t *item = json_is_array(stop) ? json_array_get(stop, i) : stop;
        const char *text = json_string_value(item);
        if (!text)
            tk_field_refuse(body, name, "must be a string or an array of strings");
        else if (json_string_length(item) > TK_MAX_STOP_BYTES || json_string_length(item) != strlen(text))
            tk_field_refuse(body, name, "must have strings of at most %d bytes, without \\u0000", TK_MAX_STOP_BYTES);
        else if (*text)
            request->stops[request->generation.n_stops++] = text;
    }
}

/* A stop string could end the reply inside a call, which would then be neither whole nor cut off by a limit. */
void tk_stream_long_calls(tk_api_request *request)
{
    request->chat.streams_calls = request->stream && request->generation.n_stops == 0;
}

static bool is_token(const tk_served_model *served, const tk_fields *body, const char *name, long long id)
{
    const int n_vocab = tk_engine_model(served->engine)->n_vocab;
    if (id >= 0 && id < n_vocab) return true;
    tk_field_refuse(body, name, "has the token id %lld; the model's are 0 to %d", id, n_vocab - 1);
    return false;
}

static void encode(const tk_served_model *served, const tk_fields *body, const char *name, const json_t *text,
                   tk_token_rules rules, tk_tokens *out)
{
    tk_byte_range all = {0, json_string_length(text)};
    const tk_prompt prompt = {
        .text = {.data = (char *)json_string_value(text), .size = all.end},
        .quoted = &all,
        .n_quoted = rules.plain_text && all.end > 0,
    };
    tk_error err;
    tk_fault_check(body->fault, tk_tokenizer_encode(served->tokenizer, &prompt, rules.add_bos, out, &err), &err, name);
}

static void append_part(const tk_served_model *served, const tk_fields *body, const char *name, const json_t *part,
                        tk_token_rules rules, tk_tokens *out)
{
    if (json_is_string(part))
        encode(served, body, name, part, rules, out);
    else if (!json_is_integer(part))
        tk_field_refuse(body, name, "must be a string, or an array of strings and token ids");
    else if (!tk_reserve(&out->ids, &out->capacity, out->count + 1, sizeof *out->ids))
        tk_fault_memory(body->fault);
    else if (is_token(served, body, name, json_integer_value(part)))
        out->ids[out->count++] = (int32_t)json_integer_value(part);
}

static void append_parts(const tk_served_model *served, const tk_fields *body, const char *name, const json_t *value,
                         tk_token_rules rules, tk_tokens *out)
{
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count && !tk_faulted(body->fault); i++, rules.add_bos = false)
        append_part(served, body, name, json_is_array(value) ? json_array_get(value, i) : value, rules, out);
}

void tk_read_tokens(const tk_served_model *served, const tk_fields *body, const char *name, tk_token_rules rules,
                    tk_tokens *out)
{
    append_parts(served, body, name, tk_field(body, name), rules, out);
}

static void add_bias(const tk_served_model *served, const tk_fields *body, long long id, const json_t *value,
                     tk_api_request *request)
{
    tk_generation_options *generation = &request->generation;
    const double bias = json_is_false(value) ? -INFINITY : json_number_value(value);
    if ((!json_is_false(value) && !json_is_number(value)) || bias > MAX_BIAS)
        tk_field_refuse(body, "logit_bias", "must give each token a number up to %g, or false to ban it", MAX_BIAS);
    if (generation->n_biases == MAX_BIASES) tk_field_refuse(body, "logit_bias", "has over %d tokens", MAX_BIASES);
    if (!is_token(served, body, "logit_bias", id) || tk_faulted(body->fault)) return;
    if (!tk_reserve(&request->biases, &request->bias_capacity, (size_t)generation->n_biases + 1,
                    sizeof *request->biases)) {
        tk_fault_memory(body->fault);
        return;
    }
    request->biases[generation->n_biases++] = (tk_logit_bias){(int32_t)id, bias < -MAX_BIAS ? -INFINITY : (float)bias};
    generation->biases = request->biases;
}

/* OpenAI's {"id": bias}. */
static void read_bias_object(const tk_served_model *served, const tk_fields *body, json_t *biases,
                             tk_api_request *request)
{
    const char *key;
    json_t *value;
    json_object_foreach (biases, key, value) {
        char *end;
        const long long id = strtoll(key, &end, 10);
        if (end == key || *end) tk_field_refuse(body, "logit_bias", "has the key \"%.40s\", which is no token id", key);
        add_bias(served, body, id, value, request);
        if (tk_faulted(body->fault)) return;
    }
}

/* llama-server's [[id or text, bias]]. */
static void read_bias_pairs(const tk_served_model *served, const tk_fields *body, const json_t *pairs,
                            tk_api_request *request)
{
    tk_tokens tokens = {0};
    for (size_t i = 0; i < json_array_size(pairs) && !tk_faulted(body->fault); i++) {
        const json_t *pair = json_array_get(pairs, i), *target = json_array_get(pair, 0);
        if (json_array_size(pair) != 2 || (!json_is_integer(target) && !json_is_string(target)))
            tk_field_refuse(body, "logit_bias", "must have pairs of a token id or a text, and a bias");
        tokens.count = 0;
        append_parts(served, body, "logit_bias", target, (tk_token_rules){0}, &tokens);
        for (size_t j = 0; j < tokens.count; j++)
            add_bias(served, body, tokens.ids[j], json_array_get(pair, 1), request);
    }
    tk_free(tokens.ids);
}

static void read_biases(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    json_t *biases = tk_field(body, "logit_bias");
    if (!biases) return;
    request->generation.n_biases = 0;
    if (json_is_object(biases))
        read_bias_object(served, body, biases, request);
    else if (json_is_array(biases))
        read_bias_pairs(served, body, biases, request);
    else
        tk_field_refuse(body, "logit_bias", "must be an object from token ids to biases");
}

void tk_read_generation(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_generation_options *generation = &request->generation;
    tk_fields_refuse_unsupported(body, unsupported);
    if (!request->takes_suffix) tk_fields_refuse_unsupported(body, (tk_unsupported[]){{"suffix", NULL}, {0}});
    if (!request->echo) tk_fields_refuse_unsupported(body, (tk_unsupported[]){{"echo", "false"}, {0}});

    tk_field_int(body, "max_tokens", -1, &generation->max_tokens);
    tk_field_int(body, "max_completion_tokens", -1, &generation->max_tokens);
    tk_field_int(body, "n_predict", -2, &generation->max_tokens);
    tk_field_bool(body, "ignore_eos", &generation->ignore_eos);
    read_sampling(body, &generation->sampling);
    const json_t *seed = tk_field(body, "seed");
    if (seed) request->is_seeded = json_integer_value(seed) != -1;
    tk_refuse_lacking_samplers(body, &generation->sampling);
    tk_read_stops(body, "stop", request);
    read_biases(served, body, request);

    bool cache_prompt = !request->no_cache;
    tk_field_bool(body, "cache_prompt", &cache_prompt);
    request->no_cache = !cache_prompt;
    bool store = !request->no_store;
    tk_field_bool(body, "store", &store);
    request->no_store = !store;
    tk_field_bool(body, "stream", &request->stream);
    const tk_fields stream_options = tk_field_object(body, "stream_options");
    tk_field_bool(&stream_options, "include_usage", &request->stream_usage);
}

void tk_read_top_logprobs(const tk_fields *body, const char *name, tk_api_request *request)
{
    tk_field_int(body, name, 0, &request->top_logprobs);
    if (request->top_logprobs > TK_MAX_TOP_LOGPROBS)
        tk_field_refuse(body, name, "must be at most %d", TK_MAX_TOP_LOGPROBS);
}

bool tk_is_prompt_list(const json_t *prompt)
{
    for (size_t i = 0; i < json_array_size(prompt); i++)
        if (json_is_number(json_array_get(prompt, i))) return false;
    return json_array_size(prompt) > 0;
}

void tk_read_prompt(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_fields_refuse_unsupported(body, unsupported_with_prompt);
    request->schema = tk_field_object(body, "json_schema").object;
    tk_field_require(body, "prompt");
    const json_t *prompt = tk_field(body, "prompt");
    if (tk_is_prompt_list(prompt)) {
        if (json_array_size(prompt) > 1)
            tk_field_unsupported(body, "prompt",
                                 "is a list of %zu prompts, which only /v1/completions takes, unstreamed",
                                 json_array_size(prompt));
        prompt = json_array_get(prompt, 0);
    }
    if (json_string_length(prompt) > 0) {
        request->prompt_text = prompt;
        return;
    }
    append_parts(served, body, "prompt", prompt, (tk_token_rules){.add_bos = true}, &request->prompt);
    if (request->prompt.count == 0) tk_field_refuse(body, "prompt", "is empty");
}

void tk_apply_preset(const tk_served_model *served, tk_api_request *request, tk_fault *fault)
{
    const json_t **messages = &request->chat.messages;
    if (json_array_size(*messages) > 0 && tk_preset_starts_chats(&served->preset) && !tk_faulted(fault))
        *messages = tk_api_request_keep(request, tk_preset_start_chat(&served->preset, *messages), fault);
}
