/* What troika shows of itself: the chat page, and the state of the back ends. */
#include "server/openai/openai.h"

/* The build turns page.html into these bytes. */
extern const unsigned char tk_page[];
extern const size_t tk_page_bytes;

static void send_page(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)site, (void)body;
    tk_exchange_add_header(exchange, "Content-Security-Policy",
                           "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
                           "connect-src 'self'; form-action 'none'; frame-ancestors 'none'");
    tk_exchange_reply(exchange, 200, "text/html; charset=utf-8", (const char *)tk_page, tk_page_bytes);
}

static json_t *describe_backends(const tk_served_model *served, const tk_fields *body)
{
    (void)body;
    return tk_fleet_describe(served->fleet);
}

static const tk_api_route routes[] = {
    {"GET", "/", .site = send_page, .needs_no_key = true},
    {"GET", "/route", .json = describe_backends, .takes_any_model = true},
    {0},
};

const tk_http_api tk_page_api = {.routes = routes, .describe_fault = tk_openai_describe_fault};
