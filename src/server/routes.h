/* The server's handlers: who is let in, which endpoint answers, and the line that is logged. */
#ifndef TK_ROUTES_H
#define TK_ROUTES_H

#include "server/site.h"

/* The site must outlive the daemon that is given these. */
tk_handlers tk_site_handlers(tk_site *site);

#endif
