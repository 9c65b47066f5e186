#include "server/http/secret.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "file/store/file.h"
#include "file/store/home.h"

static const tk_store_format format = {.kind = "secret", .version = 1};

tk_status tk_secret_make(tk_secret *secret, tk_error *err)
{
    if (getentropy(secret->bytes, sizeof secret->bytes) == 0) return TK_OK;
    return tk_fail(err, TK_IO, "the system gives no random bytes: %s", strerror(errno));
}

static tk_stored load(const char *path, tk_secret *secret, tk_error *err)
{
    tk_store_reader *reader;
    tk_secret found;
    tk_stored result = tk_store_reader_create(path, &format, &reader, err);
    if (result == TK_STORED_OK) result = tk_store_reader_read(reader, &found, sizeof found, err);
    tk_store_reader_destroy(reader);
    if (result == TK_STORED_OK) *secret = found;
    return result;
}

static tk_status store(const char *path, const tk_secret *secret, tk_error *err)
{
    tk_store_writer *writer;
    TK_TRY(tk_store_writer_create(path, &format, &writer, err));
    tk_status status = tk_store_writer_append(writer, secret, sizeof *secret, err);
    if (status == TK_OK) status = tk_store_writer_commit(writer, err);
    tk_store_writer_destroy(writer);
    return status;
}

tk_status tk_secret_share(tk_secret *secret, tk_error *err)
{
    char *path;
    TK_TRY(tk_home_path("cache-secret", &path, err));
    const tk_stored found = load(path, secret, err);
    const bool is_lost = found == TK_STORED_ABSENT || found == TK_STORED_DAMAGED || found == TK_STORED_FOREIGN;
    const tk_status status = is_lost ? store(path, secret, err) : tk_stored_status(found);
    tk_free(path);
    return status;
}
