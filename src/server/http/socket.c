#include "server/http/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool tk_address_is_loopback(const char *text)
{
    unsigned char v4[4];
    struct in6_addr v6;
    if (inet_pton(AF_INET, text, v4) == 1) return v4[0] == 127;
    if (inet_pton(AF_INET6, text, &v6) != 1) return false;
    return IN6_IS_ADDR_LOOPBACK(&v6) || (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == 127);
}

static bool describe(tk_socket *bound)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[64], port[8];
    if (getsockname(bound->fd, (struct sockaddr *)&address, &size) != 0) return false;
    if (getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    bound->loopback = tk_address_is_loopback(host);
    snprintf(bound->url, sizeof bound->url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
    return true;
}

/* Of a name with both kinds of address, such as localhost, more clients try the IPv4 one. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *addresses)
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next)
        if (address->ai_family == AF_INET) return address;
    return addresses;
}

tk_status tk_socket_bind(const char *host, int port, tk_socket *out, tk_error *err)
{
    *out = (tk_socket){.fd = -1};
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses;
    const int problem = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (problem) return tk_fail(err, TK_IO, "cannot listen on %s: %s", host, gai_strerror(problem));

    const struct addrinfo *address = prefer_ipv4(addresses);
    out->fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const bool bound = out->fd >= 0 && setsockopt(out->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                       bind(out->fd, address->ai_addr, address->ai_addrlen) == 0 && describe(out);
    const int reason = errno;
    freeaddrinfo(addresses);
    if (bound) return TK_OK;
    tk_socket_close(out);
    return tk_fail(err, TK_IO, "cannot listen on %s port %d: %s%s", host, port, strerror(reason),
                   reason == EADDRINUSE ? "; choose another with --port" : "");
}

tk_status tk_socket_listen(const tk_socket *bound, tk_error *err)
{
    if (listen(bound->fd, SOMAXCONN) == 0) return TK_OK;
    return tk_fail(err, TK_IO, "cannot listen on %s: %s", bound->url, strerror(errno));
}

void tk_socket_close(tk_socket *bound)
{
    if (bound->fd >= 0) close(bound->fd);
    bound->fd = -1;
}
