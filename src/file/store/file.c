#include "file/store/file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/util.h"

#define MAGIC "troika\r\n"

typedef struct {
    char magic[8], kind[16];
    uint32_t version, zero;
    uint64_t fingerprint, body_bytes, body_hash, header_hash;
} file_header;
_Static_assert(sizeof(file_header) == TK_STORE_HEADER_BYTES, "the header has no padding");

static uint64_t hash_of(const file_header *header)
{
    return htole64(XXH3_64bits(header, offsetof(file_header, header_hash)));
}

static file_header header_for(const tk_store_format *format)
{
    file_header header = {.version = htole32(format->version), .fingerprint = htole64(format->fingerprint)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    memcpy(header.kind, format->kind, strnlen(format->kind, sizeof header.kind));
    return header;
}

tk_status tk_stored_status(tk_stored found)
{
    static const tk_status statuses[] = {
        [TK_STORED_OK] = TK_OK,
        [TK_STORED_ABSENT] = TK_NOT_FOUND,
        [TK_STORED_UNREADABLE] = TK_IO,
        [TK_STORED_DAMAGED] = TK_INVALID,
        [TK_STORED_FOREIGN] = TK_INVALID,
        [TK_STORED_NEWER] = TK_UNSUPPORTED,
        [TK_STORED_OTHER_FINGERPRINT] = TK_INVALID,
    };
    return statuses[found];
}

/* ---- Writing */

struct tk_store_writer {
    tk_temporary file;
    file_header header;
    uint64_t body_bytes;
    XXH3_state_t *hash;
};

static XXH3_state_t *start_hash(void)
{
    XXH3_state_t *hash = XXH3_createState();
    if (hash) XXH3_64bits_reset(hash);
    return hash;
}

tk_status tk_store_writer_create(const char *path, const tk_store_format *format, tk_store_writer **out, tk_error *err)
{
    *out = NULL;
    tk_store_writer *writer = tk_calloc(1, sizeof *writer);
    if (!writer) return tk_fail_memory(err, "writing a file");
    writer->header = header_for(format);
    writer->hash = start_hash();
    tk_status status = tk_temporary_open(&writer->file, path, 0600, err);
    if (status == TK_OK && !writer->hash) status = tk_fail_memory(err, "writing a file");
    if (status == TK_OK) status = tk_store_append(writer->file.fd, path, &writer->header, sizeof writer->header, err);
    if (status == TK_OK)
        *out = writer;
    else
        tk_store_writer_destroy(writer);
    return status;
}

tk_status tk_store_writer_append(tk_store_writer *writer, const void *data, size_t size_bytes, tk_error *err)
{
    XXH3_64bits_update(writer->hash, data, size_bytes);
    writer->body_bytes += size_bytes;
    return tk_store_append(writer->file.fd, writer->file.path, data, size_bytes, err);
}

tk_status tk_store_writer_commit(tk_store_writer *writer, tk_error *err)
{
    file_header *header = &writer->header;
    header->body_bytes = htole64(writer->body_bytes);
    header->body_hash = htole64(XXH3_64bits_digest(writer->hash));
    header->header_hash = hash_of(header);
    if (lseek(writer->file.fd, 0, SEEK_SET) != 0)
        return tk_fail(err, TK_IO, "cannot write %s: %s", writer->file.path, strerror(errno));
    TK_TRY(tk_store_append(writer->file.fd, writer->file.path, header, sizeof *header, err));
    return tk_temporary_publish(&writer->file, err);
}

void tk_store_writer_destroy(tk_store_writer *writer)
{
    if (!writer) return;
    tk_temporary_close(&writer->file);
    XXH3_freeState(writer->hash);
    tk_free(writer);
}

/* ---- Reading */

struct tk_store_reader {
    int fd;
    char *path;
    file_header header;
    uint64_t left_bytes;
    XXH3_state_t *hash;
};

static tk_stored found(tk_stored what, const char *path, const char *why, tk_error *err)
{
    tk_fail(err, tk_stored_status(what), "%s %s", path, why);
    return what;
}

static tk_stored cannot_read(const char *path, tk_error *err)
{
    const tk_stored what = errno == ENOENT ? TK_STORED_ABSENT : TK_STORED_UNREADABLE;
    tk_fail(err, TK_IO, "cannot read %s: %s", path, strerror(errno));
    return what;
}

static tk_stored read_exactly(const tk_store_reader *reader, void *data, size_t size_bytes, tk_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        const ssize_t size = read(reader->fd, (char *)data + done, size_bytes - done);
        if (size == 0) return found(TK_STORED_DAMAGED, reader->path, "is damaged: it ends early", err);
        if (size < 0 && errno != EINTR) return cannot_read(reader->path, err);
        if (size > 0) done += (size_t)size;
    }
    return TK_STORED_OK;
}

static tk_stored read_header(tk_store_reader *reader, const tk_store_format *format, tk_error *err)
{
    const file_header wanted = header_for(format), *header = &reader->header;
    const char *path = reader->path;
    struct stat info;
    if (fstat(reader->fd, &info) != 0) return cannot_read(path, err);
    if (!S_ISREG(info.st_mode)) return found(TK_STORED_FOREIGN, path, "is not a plain file", err);
    const size_t size = (size_t)TK_MIN(info.st_size, (off_t)sizeof *header);
    const tk_stored result = read_exactly(reader, &reader->header, size, err);
    if (result != TK_STORED_OK) return result;

    if (memcmp(header->magic, wanted.magic, TK_MIN(size, sizeof wanted.magic)) != 0)
        return found(TK_STORED_FOREIGN, path, "is not a file that troika wrote", err);
    if (size < sizeof *header || header->header_hash != hash_of(header))
        return found(TK_STORED_DAMAGED, path, "is damaged: its header is cut short or altered", err);
    if (memcmp(header->kind, wanted.kind, sizeof wanted.kind) != 0) {
        tk_fail(err, TK_INVALID, "%s holds a %.16s, not a %s", path, header->kind, format->kind);
        return TK_STORED_FOREIGN;
    }
    if (le32toh(header->version) > format->version) {
        tk_fail(err, TK_UNSUPPORTED, "%s has format version %u, and this troika reads up to %u", path,
                le32toh(header->version), format->version);
        return TK_STORED_NEWER;
    }
    if (format->fingerprint && header->fingerprint != wanted.fingerprint)
        return found(TK_STORED_OTHER_FINGERPRINT, path, "was made for another model or machine", err);
    reader->left_bytes = (uint64_t)info.st_size - sizeof *header;
    if (reader->left_bytes != le64toh(header->body_bytes))
        return found(TK_STORED_DAMAGED, path, "is damaged: it does not have the size that it states", err);
    return TK_STORED_OK;
}

tk_stored tk_store_reader_create(const char *path, const tk_store_format *format, tk_store_reader **out, tk_error *err)
{
    *out = NULL;
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* a pipe must not make it wait */
    if (fd < 0) return cannot_read(path, err);
    tk_store_reader *reader = tk_malloc(sizeof *reader);
    if (reader)
        *reader = (tk_store_reader){.fd = fd, .path = tk_strdup(path), .hash = start_hash()};
    else
        close(fd);
    const tk_stored result = reader && reader->path && reader->hash
                                 ? read_header(reader, format, err)
                                 : found(TK_STORED_UNREADABLE, path, "cannot be read: out of memory", err);
    if (result == TK_STORED_OK)
        *out = reader;
    else
        tk_store_reader_destroy(reader);
    return result;
}

void tk_store_reader_destroy(tk_store_reader *reader)
{
    if (!reader) return;
    close(reader->fd);
    XXH3_freeState(reader->hash);
    tk_free(reader->path);
    tk_free(reader);
}

uint32_t tk_store_reader_version(const tk_store_reader *reader)
{
    return le32toh(reader->header.version);
}

uint64_t tk_store_reader_left_bytes(const tk_store_reader *reader)
{
    return reader->left_bytes;
}

tk_stored tk_store_reader_read(tk_store_reader *reader, void *data, size_t size_bytes, tk_error *err)
{
    const tk_stored result = read_exactly(reader, data, size_bytes, err);
    if (result != TK_STORED_OK) return result;
    XXH3_64bits_update(reader->hash, data, size_bytes);
    reader->left_bytes -= TK_MIN(size_bytes, reader->left_bytes);
    if (reader->left_bytes == 0 && XXH3_64bits_digest(reader->hash) != le64toh(reader->header.body_hash))
        return found(TK_STORED_DAMAGED, reader->path, "is damaged: its checksum is wrong", err);
    return TK_STORED_OK;
}

uint32_t tk_store_version_of(const char *path, const tk_store_format *format)
{
    tk_store_reader *reader;
    if (tk_store_reader_create(path, format, &reader, &(tk_error){0}) != TK_STORED_OK) return 0;
    const uint32_t version = tk_store_reader_version(reader);
    tk_store_reader_destroy(reader);
    return version;
}
