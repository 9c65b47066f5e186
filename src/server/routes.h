/* The server's handlers: who is let in, which endpoint answers, and the line that is logged. */
#ifndef TK_ROUTES_H
#define TK_ROUTES_H

#include "base/log.h"
#include "server/http/access.h"
#include "server/http/http.h"
#include "server/service.h"

typedef struct {
    tk_service service;
    tk_access access;
    tk_log log; /* gets paths, statuses, counts and times, and nothing else that a client wrote */
} tk_site;

/* The site must outlive the daemon that is given these. */
tk_handlers tk_site_handlers(tk_site *site);

#endif
