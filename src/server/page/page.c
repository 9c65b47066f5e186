/* What troika shows of itself: the chat page, and the state of the back ends. */
#include <string.h>

#include "base/util.h"
#include "server/openai/openai.h"
#include "server/page/markdown.h"

#define FILES_PATH "/page/"

/* The page may run its own scripts alone, reach this server alone, and make no HTML from a string. */
#define POLICY                                                                                            \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "   \
    "trusted-types 'none'"

/* Those of assets/, and Prism (cmake/page.cmake). */
static const struct {
    const char *name, *text;
} files[] = {
#include "page_files.inc"
};

static const char *content_type(const char *name)
{
    const char *ending = strrchr(name, '.');
    if (!strcmp(ending, ".js")) return "text/javascript; charset=utf-8";
    if (!strcmp(ending, ".css")) return "text/css; charset=utf-8";
    return !strcmp(ending, ".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

static void send_file(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)site, (void)body;
    const char *name = exchange->path[1] ? exchange->path + strlen(FILES_PATH) : "index.html";
    for (size_t i = 0; i < TK_COUNT(files); i++) {
        if (strcmp(files[i].name, name) != 0) continue;
        tk_exchange_add_header(exchange, "Content-Security-Policy", POLICY);
        tk_exchange_reply(exchange, 200, content_type(name), files[i].text, strlen(files[i].text));
        return;
    }
    tk_fault_set(&exchange->fault, 404, "unknown_url", NULL, "the page has no file %.200s", name);
}

static json_t *describe_backends(const tk_served_model *served, const tk_fields *body)
{
    (void)body;
    return tk_fleet_describe(served->fleet);
}

static const tk_api_route routes[] = {
    {"GET", "/", .site = send_file, .needs_no_key = true},
    {"POST", FILES_PATH "markdown", .site = tk_page_render_markdown},
    {"GET", FILES_PATH "*", .site = send_file, .needs_no_key = true},
    {"GET", "/route", .json = describe_backends, .takes_any_model = true},
    {0},
};

const tk_http_api tk_page_api = {.routes = routes, .describe_fault = tk_openai_describe_fault};
