/* The random bytes from which, with an API key, that key's cache salt is made. Salts are stored with prefixes and sent
 * to upstreams. Without the secret, nobody who sees one can test guesses of the key. */
#ifndef TK_SECRET_H
#define TK_SECRET_H

#include <stdint.h>

#include "base/error.h"

typedef struct {
    uint8_t bytes[32];
} tk_secret;

tk_status tk_secret_make(tk_secret *secret, tk_error *err);

/* Takes the secret that TROIKA_HOME has, so that keys find their prefixes after a restart. If it has none that is
 * sound, stores this one. A failure leaves `secret` as it was. */
tk_status tk_secret_share(tk_secret *secret, tk_error *err);

#endif
