/* Embeddings and reranking, in the shapes of OpenAI, Ollama and llama-server. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "engine/embed/vector_text.h"
#include "server/openai/openai.h"
#include "server/values.h"

enum { MAX_INPUTS = 16384 };

typedef struct {
    tk_exchange *exchange;
    const tk_served_model *served;
    tk_fields body;
    tk_embed_batch batch;
    float *results;
    int width, dimensions; /* of a result, and of the part that is sent */
    tk_buffer reply;
} job;

/* False after a fault. */
static bool begin(job *j, const tk_site *site, const json_t *body, tk_exchange *exchange)
{
    *j = (job){.exchange = exchange, .body = {.object = body, .fault = &exchange->fault}};
    j->served = tk_site_use_model(site, body, false, exchange);
    if (!j->served) return false;
    if (!j->served->embedder) {
        tk_fault_set(&exchange->fault, 400, "model_not_supported", "model",
                     "%s generates text, and does not support embeddings or reranking", j->served->stored.name);
        return false;
    }
    j->batch.embedder = j->served->embedder;
    j->width = j->dimensions = tk_embedder_describe(j->batch.embedder).width;
    return true;
}

static void finish(job *j)
{
    if (j->reply.failed) tk_fault_memory(j->body.fault);
    if (!tk_faulted(j->body.fault))
        tk_exchange_reply(j->exchange, 200, "application/json", j->reply.data, j->reply.size);
    tk_embed_batch_free(&j->batch);
    tk_buffer_free(&j->reply);
    tk_free(j->results);
}

static void check(job *j, tk_status status, const tk_error *err, const char *field)
{
    if (status == TK_UNSUPPORTED) tk_site_check_model(j->body.fault, status, err);
    tk_fault_check(j->body.fault, status, err, field);
}

static tk_embed_text text_of(const json_t *string)
{
    return (tk_embed_text){json_string_value(string), json_string_length(string)};
}

static void add_ids(job *j, const char *field, const json_t *list)
{
    const size_t count = json_array_size(list);
    int32_t *ids = tk_calloc(count, sizeof *ids);
    if (!ids) tk_fault_memory(j->body.fault);
    for (size_t i = 0; ids && i < count && !tk_faulted(j->body.fault); i++) {
        const json_t *id = json_array_get(list, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) > INT32_MAX)
            tk_field_refuse(&j->body, field, "must have only token ids in a list of them");
        ids[i] = (int32_t)json_integer_value(id);
    }
    /* LangChain sends the ids of OpenAI's tokenizer through OpenAI's client, and they would embed as other words. */
    if (ids && tk_exchange_header(j->exchange, "X-Stainless-Lang") &&
        !tk_embedder_has_marks(j->batch.embedder, ids, count))
        tk_field_refuse(&j->body, field,
                        "has token ids without this model's start or end token, so they seem to be another "
                        "tokenizer's: send text (in LangChain, set check_embedding_ctx_length=False)");
    tk_error err;
    if (!tk_faulted(j->body.fault)) check(j, tk_embed_add_tokens(&j->batch, ids, count, &err), &err, field);
    tk_free(ids);
}

static void add_input(job *j, const char *field, const json_t *input, bool takes_ids)
{
    tk_error err;
    if (json_is_string(input))
        check(j, tk_embed_add_text(&j->batch, text_of(input), &err), &err, field);
    else if (takes_ids && json_is_array(input))
        add_ids(j, field, input);
    else
        tk_field_refuse(&j->body, field, "must be a string%s or a list of them", takes_ids ? ", token ids," : "");
}

static void check_count(job *j, const char *field, const json_t *list)
{
    if (json_array_size(list) > MAX_INPUTS)
        tk_field_refuse(&j->body, field, "has %zu items; the limit is %d", json_array_size(list), MAX_INPUTS);
}

static void add_inputs(job *j, const char *field, bool takes_ids)
{
    const json_t *input = tk_field(&j->body, field);
    if (!json_is_array(input) || json_is_number(json_array_get(input, 0))) {
        if (input) add_input(j, field, input, takes_ids);
        return;
    }
    check_count(j, field, input);
    for (size_t i = 0; i < json_array_size(input) && !tk_faulted(j->body.fault); i++)
        add_input(j, field, json_array_get(input, i), takes_ids);
}

static bool goes_on(void *context, const char *what, uint64_t done, uint64_t total)
{
    (void)what, (void)done, (void)total;
    const job *j = context;
    return !atomic_load(&j->served->fleet->cancelled) && !tk_exchange_client_left(j->exchange);
}

/* False after a fault. */
static bool run(job *j)
{
    if (tk_faulted(j->body.fault)) return false;
    j->results = tk_calloc(j->batch.count, j->width * sizeof *j->results);
    tk_error err;
    const tk_status status = j->results ? tk_embed_run(&j->batch, &(tk_progress){goes_on, j}, j->results, &err)
                                        : tk_fail_memory(&err, "embedding");
    if (j->batch.n_truncated) {
        char count[24];
        snprintf(count, sizeof count, "%zu", j->batch.n_truncated);
        tk_exchange_add_header(j->exchange, "X-Troika-Truncated", count);
    }
    return tk_fault_check(j->body.fault, status, &err, NULL);
}

/* Starts the reply with the object's members, and leaves it open for more. */
static void open_reply(job *j, json_t *object, const char *next)
{
    tk_write_json(&j->reply, object);
    if (!j->reply.failed) tk_buffer_truncate(&j->reply, j->reply.size - 1);
    tk_buffer_append_text(&j->reply, next);
}

static json_t *openai_envelope(const job *j)
{
    const json_int_t n_tokens = (json_int_t)j->batch.tokens.count;
    return json_pack("{s:s, s:s, s:{s:I, s:I}}", "object", "list", "model", j->served->stored.name, "usage",
                     "prompt_tokens", n_tokens, "total_tokens", n_tokens);
}

static const float *unit_vector(const job *j, size_t index)
{
    float *vector = j->results + index * j->width;
    tk_embed_normalize(vector, j->dimensions);
    return vector;
}

static void answer_openai(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    job j;
    if (!begin(&j, site, body, exchange)) return;
    const bool is_base64 =
        tk_field_choice(&j.body, "encoding_format", (const char *const[]){"float", "base64", NULL}) == 1;
    tk_field_int(&j.body, "dimensions", 1, &j.dimensions);
    if (tk_field_require(&j.body, "input")) add_inputs(&j, "input", true);
    if (!j.batch.count) tk_field_refuse(&j.body, "input", "is empty");
    if (j.dimensions > j.width) tk_field_refuse(&j.body, "dimensions", "must be at most the model's %d", j.width);
    if (run(&j)) {
        open_reply(&j, openai_envelope(&j), ",\"data\":[");
        for (size_t i = 0; i < j.batch.count; i++) {
            tk_buffer_printf(&j.reply, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
            (is_base64 ? tk_vector_append_base64 : tk_vector_append_list)(&j.reply, unit_vector(&j, i), j.dimensions);
            tk_buffer_append_text(&j.reply, "}");
        }
        tk_buffer_append_text(&j.reply, "]}");
    }
    finish(&j);
}

/* Without an input, Ollama only loads the model. */
static bool has_input(const job *j, const char *field)
{
    const json_t *input = tk_field(&j->body, field);
    return !json_is_string(input) || json_string_length(input) > 0;
}

static void answer_ollama(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    job j;
    if (!begin(&j, site, body, exchange)) return;
    j.batch.truncates = true;
    tk_field_bool(&j.body, "truncate", &j.batch.truncates);
    int dimensions = 0;
    tk_field_int(&j.body, "dimensions", 0, &dimensions);
    if (dimensions) j.dimensions = TK_MIN(dimensions, j.width);
    if (has_input(&j, "input")) add_inputs(&j, "input", false);
    if (run(&j)) {
        /* clang-format off */
        open_reply(&j, json_pack("{s:s, s:I, s:I, s:I}",
                                 "model", j.served->stored.name,
                                 "total_duration", (json_int_t)(tk_now_ns() - exchange->start_ns),
                                 "load_duration", (json_int_t)exchange->load_ns,
                                 "prompt_eval_count", (json_int_t)j.batch.tokens.count),
                   ",\"embeddings\":[");
        /* clang-format on */
        for (size_t i = 0; i < j.batch.count; i++) {
            if (i) tk_buffer_append_text(&j.reply, ",");
            tk_vector_append_list(&j.reply, unit_vector(&j, i), j.dimensions);
        }
        tk_buffer_append_text(&j.reply, "]}");
    }
    finish(&j);
}

static void answer_old_ollama(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    job j;
    if (!begin(&j, site, body, exchange)) return;
    j.batch.truncates = true;
    if (json_string_length(tk_field_text(&j.body, "prompt")) > 0) add_inputs(&j, "prompt", false);
    if (run(&j)) {
        tk_buffer_append_text(&j.reply, "{\"embedding\":");
        tk_vector_append_list(&j.reply, j.results, j.batch.count ? j.width : 0);
        tk_buffer_append_text(&j.reply, "}");
    }
    finish(&j);
}

/* Jina's and Cohere's clients may wrap a document's text in an object. */
static json_t *document_at(const json_t *documents, size_t index)
{
    json_t *document = json_array_get(documents, index);
    return json_is_object(document) ? json_object_get(document, "text") : document;
}

static void add_pairs(job *j, const char *field)
{
    const json_t *query = tk_field_require(&j->body, "query") ? tk_field_text(&j->body, "query") : NULL;
    const json_t *documents = tk_field_require(&j->body, field) ? tk_field_array(&j->body, field) : NULL;
    check_count(j, field, documents);
    for (size_t i = 0; i < json_array_size(documents) && !tk_faulted(j->body.fault); i++) {
        tk_error err;
        if (json_is_string(document_at(documents, i)))
            check(j, tk_embed_add_pair(&j->batch, text_of(query), text_of(document_at(documents, i)), &err), &err,
                  field);
        else
            tk_field_refuse(&j->body, field, "must be a list of strings");
    }
}

static int compare_ranks(const void *first, const void *second, void *scores)
{
    const int a = *(const int *)first, b = *(const int *)second;
    const float *of = scores;
    return of[a] != of[b] ? (of[a] < of[b]) - (of[a] > of[b]) : a - b;
}

/* `is_tei` asks for the shape of Hugging Face's Text Embeddings Inference. */
static json_t *rank(const job *j, const json_t *documents, bool is_tei, int top_n)
{
    int *order = tk_calloc(j->batch.count, sizeof *order);
    json_t *results = order ? json_array() : NULL;
    const int count = order ? (int)j->batch.count : 0;
    for (int i = 0; i < count; i++) order[i] = i;
    if (order) qsort_r(order, (size_t)count, sizeof *order, compare_ranks, j->results);
    for (int i = 0; i < TK_MIN(count, top_n); i++) {
        json_t *result = json_pack("{s:i, s:f}", "index", order[i], is_tei ? "score" : "relevance_score",
                                   (double)j->results[order[i]]);
        json_t *text = documents ? document_at(documents, (size_t)order[i]) : NULL;
        if (text)
            result = is_tei ? tk_with(result, "text", json_incref(text))
                            : tk_with(result, "document", json_pack("{s:O}", "text", text));
        results = tk_with_item(results, result);
    }
    tk_free(order);
    return results;
}

static void answer_rerank(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    job j;
    if (!begin(&j, site, body, exchange)) return;
    const bool is_tei = tk_field(&j.body, "texts") != NULL;
    const char *field = is_tei ? "texts" : "documents";
    int top_n = MAX_INPUTS;
    bool returns_texts = false;
    j.batch.truncates = true;
    tk_field_bool(&j.body, "truncate", &j.batch.truncates);
    tk_field_bool(&j.body, is_tei ? "return_text" : "return_documents", &returns_texts);
    tk_field_int(&j.body, "top_n", 0, &top_n);
    add_pairs(&j, field);
    if (run(&j)) {
        json_t *results = rank(&j, returns_texts ? tk_field(&j.body, field) : NULL, is_tei, top_n);
        tk_write_json(&j.reply, is_tei ? results : tk_with(openai_envelope(&j), "results", results));
    }
    finish(&j);
}

static const tk_api_route routes[] = {
    {"POST", "/v1/embeddings", .site = answer_openai},      {"POST", "/api/embed", .site = answer_ollama},
    {"POST", "/api/embeddings", .site = answer_old_ollama}, {"POST", "/v1/rerank", .site = answer_rerank},
    {"POST", "/v1/reranking", .site = answer_rerank},       {"POST", "/rerank", .site = answer_rerank},
    {"POST", "/reranking", .site = answer_rerank},          {0},
};

/* The routes under /api/ get Ollama's errors by their prefix. */
const tk_http_api tk_embeddings_api = {.routes = routes, .describe_fault = tk_openai_describe_fault};
