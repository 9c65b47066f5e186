#include "cli/options/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "file/store/home.h"

enum { USUAL_PORT = 8080, OLLAMA_PORT = 11434, HTTP_PORT = 80, MAX_PORT = 65535 };

/* As Ollama reads it: [http://]HOST[:PORT][/PATH], perhaps in quotes. With no HOST before the colon, it is every
 * address. */
static tk_status read_ollama_host(const char *value, tk_address *out, tk_error *err)
{
    const char *start = value + strspn(value, " \t\"'");
    const bool has_scheme = !strncmp(start, "http://", strlen("http://"));
    if (has_scheme) start += strlen("http://");
    if (strstr(start, "://")) return tk_fail(err, TK_INVALID, "OLLAMA_HOST \"%s\": troika speaks only http://", value);

    char text[sizeof out->host];
    snprintf(text, sizeof text, "%.*s", (int)strcspn(start, "/ \t\r\n\"'"), start);
    char *host = text, *bracket = *text == '[' ? strchr(text, ']') : NULL;
    char *colon = strchr(bracket ? bracket : text, ':');
    if (colon && strchr(colon + 1, ':')) colon = NULL; /* an IPv6 address without brackets */
    out->port = has_scheme ? HTTP_PORT : OLLAMA_PORT;
    if (colon) {
        char *end;
        const long port = strtol(colon + 1, &end, 10);
        if (*end || port < 0 || port > MAX_PORT)
            return tk_fail(err, TK_INVALID, "OLLAMA_HOST \"%s\": the port must be from 0 to %d", value, MAX_PORT);
        if (end > colon + 1) out->port = (int)port;
        *colon = '\0';
    }
    if (bracket) {
        host++;
        *bracket = '\0';
    }
    if (*host || colon) snprintf(out->host, sizeof out->host, "%s", *host ? host : "0.0.0.0");
    return TK_OK;
}

tk_status tk_address_choose(const char *host, int port, bool reads_ollama_host, tk_address *out, tk_error *err)
{
    *out = (tk_address){"127.0.0.1", USUAL_PORT};
    const char *variable = reads_ollama_host && (!host || port < 0) ? tk_environment("OLLAMA_HOST") : NULL;
    if (variable) TK_TRY(read_ollama_host(variable, out, err));
    if (host && snprintf(out->host, sizeof out->host, "%s", host) >= (int)sizeof out->host)
        return tk_fail(err, TK_INVALID, "--host is over the limit of %zu bytes", sizeof out->host - 1);
    if (port >= 0) out->port = port;
    return TK_OK;
}
