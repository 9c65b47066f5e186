#include "server/page/markdown.h"

#include <md4c-html.h>

#include "base/util.h"

/* The page shows a longer reply as plain text. Links that repeat one long address make the HTML grow quadratically. */
enum { MAX_TEXT_BYTES = 128 * 1024, MAX_HTML_BYTES = 16 * MAX_TEXT_BYTES };

static void append(const MD_CHAR *text, MD_SIZE size_bytes, void *context)
{
    tk_buffer *html = context;
    if (html->size <= MAX_HTML_BYTES) tk_buffer_append(html, text, size_bytes);
}

void tk_page_render_markdown(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)site;
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const json_t *text = tk_field_require(&fields, "text") ? tk_field_text(&fields, "text") : NULL;
    if (json_string_length(text) > MAX_TEXT_BYTES)
        tk_field_refuse(&fields, "text", "has %zu bytes; the limit is %d", json_string_length(text), MAX_TEXT_BYTES);
    if (tk_faulted(fields.fault)) return;

    tk_buffer html = {0};
    const int status = md_html(json_string_value(text), (MD_SIZE)json_string_length(text), append, &html,
                               MD_DIALECT_GITHUB | MD_FLAG_NOHTML, 0);
    if (status != 0 || html.failed) {
        tk_fault_memory(fields.fault);
    } else if (html.size > MAX_HTML_BYTES) {
        tk_field_refuse(&fields, "text", "makes more than %d bytes of HTML", MAX_HTML_BYTES);
    } else {
        tk_exchange_add_header(exchange, "Content-Security-Policy", "default-src 'none'; sandbox");
        tk_exchange_reply(exchange, 200, "text/html; charset=utf-8", tk_buffer_text(&html), html.size);
    }
    tk_buffer_free(&html);
}
