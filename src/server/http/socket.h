/* The server's socket. It is bound before the model loads, so that a taken port fails at once, and listens only
 * afterwards, so that a port that answers is a server that is ready. */
#ifndef TK_SOCKET_H
#define TK_SOCKET_H

#include <stdbool.h>

#include "base/error.h"

typedef struct {
    int fd;
    bool loopback;
    char url[96]; /* such as http://127.0.0.1:8080 */
} tk_socket;

/* Port 0 takes a free one. */
tk_status tk_socket_bind(const char *host, int port, tk_socket *out, tk_error *err);
tk_status tk_socket_listen(const tk_socket *bound, tk_error *err);
void tk_socket_close(tk_socket *bound); /* may be repeated, and may follow a failed bind */

/* Whether `text` is an IPv4 or IPv6 address of this machine's loopback. */
bool tk_address_is_loopback(const char *text);

#endif
