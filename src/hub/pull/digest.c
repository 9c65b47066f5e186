#include "hub/pull/digest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <nettle/base16.h>
#include <nettle/version.h>

#include "hub/hub.h"

void tk_hub_digest_start(tk_hub_digest *digest, const tk_hub_file *file)
{
    *digest = (tk_hub_digest){.file = file, .is_sha256 = strlen(file->digest) == TK_SHA256_DIGITS};
    sha256_init(&digest->sha256);
    sha1_init(&digest->sha1);
    char git_header[32]; /* hashed with its NUL */
    const int size = snprintf(git_header, sizeof git_header, "blob %" PRIu64, file->size_bytes);
    sha1_update(&digest->sha1, (size_t)size + 1, (const uint8_t *)git_header);
}

void tk_hub_digest_add(tk_hub_digest *digest, const void *data, size_t size_bytes)
{
    if (digest->is_sha256)
        sha256_update(&digest->sha256, size_bytes, data);
    else
        sha1_update(&digest->sha1, size_bytes, data);
    digest->size_bytes += size_bytes;
}

tk_status tk_hub_digest_read(tk_hub_digest *digest, int fd, const char *path, const tk_progress *progress,
                             tk_error *err)
{
    char label[600], chunk[1 << 16];
    snprintf(label, sizeof label, TK_HUB_CHECKING "%s", digest->file->path);
    for (ssize_t size; (size = read(fd, chunk, sizeof chunk)) != 0;) {
        if (size < 0 && errno == EINTR) continue;
        if (size < 0) return tk_fail(err, TK_IO, "cannot read %s: %s", path, strerror(errno));
        tk_hub_digest_add(digest, chunk, (size_t)size);
        if (!tk_progress_report(progress, label, digest->size_bytes, digest->file->size_bytes))
            return tk_fail(err, TK_CANCELLED, "interrupted");
    }
    return TK_OK;
}

static void finish(tk_hub_digest *digest, char hex[TK_SHA256_DIGITS + 1])
{
    uint8_t sum[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
    if (digest->is_sha256)
        sha256_digest(&digest->sha256, sum);
    else
        sha1_digest(&digest->sha1, sum);
#else
    if (digest->is_sha256)
        sha256_digest(&digest->sha256, SHA256_DIGEST_SIZE, sum);
    else
        sha1_digest(&digest->sha1, SHA1_DIGEST_SIZE, sum);
#endif
    memset(hex, 0, TK_SHA256_DIGITS + 1);
    base16_encode_update(hex, digest->is_sha256 ? SHA256_DIGEST_SIZE : SHA1_DIGEST_SIZE, sum);
}

bool tk_hub_digest_matches(tk_hub_digest *digest)
{
    char hex[TK_SHA256_DIGITS + 1];
    finish(digest, hex);
    return digest->size_bytes == digest->file->size_bytes && strcmp(hex, digest->file->digest) == 0;
}

void tk_hub_sha256(const void *data, size_t size_bytes, char hex[TK_SHA256_DIGITS + 1])
{
    tk_hub_digest digest = {.is_sha256 = true};
    sha256_init(&digest.sha256);
    tk_hub_digest_add(&digest, data, size_bytes);
    finish(&digest, hex);
}
