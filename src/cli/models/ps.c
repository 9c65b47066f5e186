/* troika ps: asks a running server which models it has loaded. */
#include <stdio.h>
#include <string.h>

#include <curl/curl.h>

#include "base/memory.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/models/table.h"
#include "cli/options/address.h"
#include "cli/terminal/output.h"
#include "file/json.h"
#include "file/store/home.h"
#include "server/values.h"

enum { TIMEOUT_S = 10, MAX_REPLY_BYTES = 4 << 20 };

typedef struct {
    tk_common_settings common;
    const char *host;
    int port;
    tk_address address;
} ps_settings;

static tk_status prepare(void *data, tk_error *err)
{
    ps_settings *settings = data;
    return tk_address_choose(settings->host, settings->port, true, &settings->address, err);
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    tk_buffer *body = context;
    tk_buffer_append(body, data, size);
    return body->failed || body->size > MAX_REPLY_BYTES ? 0 : size;
}

static tk_status get(const char *url, tk_buffer *body, tk_error *err)
{
    CURL *curl = curl_easy_init();
    if (!curl) return tk_fail(err, TK_IO, "libcurl failed to start");
    const char *keys = tk_environment("TROIKA_API_KEY");
    if (keys) keys += strspn(keys, ", ");
    char *key = keys ? tk_strndup(keys, strcspn(keys, ", ")) : NULL;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* a proxy for the internet would not reach it, and would see the key */
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, key ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    const CURLcode result = curl_easy_perform(curl);
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    curl_easy_cleanup(curl);
    tk_free(key);
    if (result != CURLE_OK)
        return tk_fail(err, TK_IO, "no server answers at %s (%s): start 'troika serve', or give --host and --port", url,
                       curl_easy_strerror(result));
    if (code == 200) return TK_OK;
    return tk_fail(err, TK_IO, "%s answered HTTP %ld%s", url, code,
                   code == 401 ? ": set TROIKA_API_KEY to its key" : "");
}

static json_t *describe(const json_t *model)
{
    return json_pack("{s:O?, s:O?, s:O?, s:O?}", "name", json_object_get(model, "name"), "size_bytes",
                     json_object_get(model, "size"), "context", json_object_get(model, "context_length"), "expires_at",
                     json_object_get(model, "expires_at"));
}

static json_t *table_row(const json_t *model)
{
    const char *until = json_string_value(json_object_get(model, "expires_at"));
    return json_pack("[O?, o, o, s?]", json_object_get(model, "name"),
                     tk_size_cell((uint64_t)json_integer_value(json_object_get(model, "size"))),
                     json_sprintf("%lld", (long long)json_integer_value(json_object_get(model, "context_length"))),
                     until && strcmp(until, "2200") >= 0 ? "for ever" : until);
}

static tk_status print(const json_t *models, bool json, tk_error *err)
{
    json_t *rows = json ? json_array() : json_pack("[[ssss]]", "NAME", "MEMORY", "CONTEXT", "UNTIL");
    for (size_t i = 0; i < json_array_size(models); i++)
        rows = tk_with_item(rows, (json ? describe : table_row)(json_array_get(models, i)));
    return json ? tk_output_json(rows, err) : tk_table_print(rows, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const ps_settings *settings = data;
    const char *host = settings->address.host;
    host = !strcmp(host, "0.0.0.0") ? "127.0.0.1" : !strcmp(host, "::") ? "::1" : host; /* those mean every address */
    char url[sizeof settings->address.host + 32];
    snprintf(url, sizeof url, strchr(host, ':') ? "http://[%s]:%d/api/ps" : "http://%s:%d/api/ps", host,
             settings->address.port);
    tk_buffer body = {0};
    json_t *reply = NULL;
    tk_status status = get(url, &body, err);
    if (status == TK_OK && (tk_json_parse(tk_buffer_text(&body), body.size, &reply, err) != TK_OK ||
                            !json_is_array(json_object_get(reply, "models"))))
        status = tk_fail(err, TK_INVALID, "%s did not answer with a list of models", url);
    if (status == TK_OK) status = print(json_object_get(reply, "models"), settings->common.json, err);
    json_decref(reply);
    tk_buffer_free(&body);
    return status;
}

static const tk_option options[] = {
    {"--host", "ADDRESS", tk_option_text, offsetof(ps_settings, host),
     .help = "the server's address (default: that of OLLAMA_HOST, or 127.0.0.1)"},
    {"--port", "N", tk_option_int, offsetof(ps_settings, port), "its port (default: that of OLLAMA_HOST, or 8080)", 1,
     65535},
    TK_JSON_OPTION,
    {0},
};
static const tk_option_group groups[] = {{"Options", options, 0}, {0}};
static const ps_settings defaults = {.port = -1};

const tk_command tk_ps_command = {
    .name = "ps",
    .operands = "",
    .summary = "list the models that a server has loaded",
    .details = "Asks a running 'troika serve' which models it has loaded, and until when. Sends TROIKA_API_KEY.\n",
    .takes_files = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
