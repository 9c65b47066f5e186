/* Checking a file's bytes against the checksum that the hub lists. */
#ifndef TK_HUB_DIGEST_H
#define TK_HUB_DIGEST_H

#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "base/progress.h"
#include "hub/pull/listing.h"

typedef struct {
    const tk_hub_file *file;
    bool is_sha256;
    struct sha1_ctx sha1;
    struct sha256_ctx sha256;
    uint64_t size_bytes; /* taken so far */
} tk_hub_digest;

void tk_hub_digest_start(tk_hub_digest *digest, const tk_hub_file *file);
void tk_hub_digest_add(tk_hub_digest *digest, const void *data, size_t size_bytes);

/* Adds all from the file's position to its end. `path` is for the message. */
tk_status tk_hub_digest_read(tk_hub_digest *digest, int fd, const char *path, const tk_progress *progress,
                             tk_error *err);

/* Ends the digest. */
bool tk_hub_digest_matches(tk_hub_digest *digest);

void tk_hub_sha256(const void *data, size_t size_bytes, char hex[TK_SHA256_DIGITS + 1]);

#endif
