/* Stored files: each says what it holds, in which format version and for what, and is whole or absent.
 *
 * A binary file is a 64-byte header and a body. The header's numbers are little-endian:
 *
 *     0 "troika\r\n"   8 kind, NUL-padded   24 version (u32)   28 zero (u32)   32 fingerprint
 *     40 the body's size   48 the body's XXH3   56 the XXH3 of the 56 bytes before
 *
 * That layout holds for good: a version changes only the body. Readers pass over the zero.
 *
 * These files may hold prompts, so only their owner can read them. Several processes may write one path at once: the
 * last to finish wins. */
#ifndef TK_STORE_FILE_H
#define TK_STORE_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "file/store/write.h"

enum { TK_STORE_HEADER_BYTES = 64 };

typedef struct {
    const char *kind;     /* at most 16 bytes: "prefix", "profile" */
    uint32_t version;     /* the one written, and the newest read; from 1 */
    uint64_t fingerprint; /* of the model, devices or layout that the content is for; 0 in a reader accepts any */
} tk_store_format;

/* What reading found. All but the first come with a message that names the file. */
typedef enum {
    TK_STORED_OK,
    TK_STORED_ABSENT,
    TK_STORED_UNREADABLE, /* an I/O error, or no memory: the file may be sound */
    TK_STORED_DAMAGED,
    TK_STORED_FOREIGN, /* not troika's, or another kind */
    TK_STORED_NEWER,
    TK_STORED_OTHER_FINGERPRINT,
} tk_stored;

/* For a caller that cannot go on without the file. */
tk_status tk_stored_status(tk_stored found);

typedef struct tk_store_writer tk_store_writer;

/* Starts a file under a temporary name beside `path`, making its folders. */
tk_status tk_store_writer_create(const char *path, const tk_store_format *format, tk_store_writer **out, tk_error *err);
tk_status tk_store_writer_append(tk_store_writer *writer, const void *data, size_t size_bytes, tk_error *err);
tk_status tk_store_writer_commit(tk_store_writer *writer, tk_error *err); /* syncs and renames */
void tk_store_writer_destroy(tk_store_writer *writer);                    /* without a commit, leaves nothing */

typedef struct tk_store_reader tk_store_reader;

/* Checks the header, and that the file has the size it states. */
tk_stored tk_store_reader_create(const char *path, const tk_store_format *format, tk_store_reader **out, tk_error *err);
void tk_store_reader_destroy(tk_store_reader *reader);
uint64_t tk_store_reader_left_bytes(const tk_store_reader *reader);

/* Older versions open too, so whoever raises a format's version asks this before reading the body. */
uint32_t tk_store_reader_version(const tk_store_reader *reader);

/* The same for a file that is not open. 0 if it cannot be opened. */
uint32_t tk_store_version_of(const char *path, const tk_store_format *format);

/* Reads the body's next bytes; asking for more than are left means damage. The read that reaches the end verifies the
 * checksum, so nothing is to be trusted before it. */
tk_stored tk_store_reader_read(tk_store_reader *reader, void *data, size_t size_bytes, tk_error *err);

#endif
