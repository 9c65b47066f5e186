#include "service/backend/rkllm/message.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

void tk_rkllm_send(int socket, const tk_rkllm_message *message)
{
    while (send(socket, message, sizeof *message, MSG_NOSIGNAL) < 0 && errno == EINTR) continue;
}

void tk_rkllm_receive(int socket, int wait_ms, tk_rkllm_message *out)
{
    out->kind = TK_RKLLM_SAYS_NOTHING;
    if (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, wait_ms) <= 0) return;
    const ssize_t size = recv(socket, out, sizeof *out, MSG_DONTWAIT);
    if (size == sizeof *out) {
        if (out->kind == TK_RKLLM_SAYS_TOKEN) out->token.text[sizeof out->token.text - 1] = '\0';
        if (out->kind == TK_RKLLM_SAYS_FAILED) out->failed.error.message[sizeof out->failed.error.message - 1] = '\0';
    } else {
        const bool closed = size == 0 || (size < 0 && errno != EINTR && errno != EAGAIN);
        out->kind = closed ? TK_RKLLM_SAYS_CLOSED : TK_RKLLM_SAYS_NOTHING;
    }
}
