/* Markdown to HTML for the chat page. */
#ifndef TK_PAGE_MARKDOWN_H
#define TK_PAGE_MARKDOWN_H

#include "server/api.h"

/* Takes {"text"}. HTML in the text stays text, but a link may have any address, which the page checks. */
void tk_page_render_markdown(const tk_site *site, json_t *body, tk_exchange *exchange);

#endif
