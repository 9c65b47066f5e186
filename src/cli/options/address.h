/* Where a server listens: --host and --port, then OLLAMA_HOST, then 127.0.0.1 and 8080. */
#ifndef TK_ADDRESS_H
#define TK_ADDRESS_H

#include <stdbool.h>

#include "base/error.h"

typedef struct {
    char host[256];
    int port;
} tk_address;

/* `host` is NULL and `port` negative where the option was not given. Failures are wrong usage. */
tk_status tk_address_choose(const char *host, int port, bool reads_ollama_host, tk_address *out, tk_error *err);

#endif
