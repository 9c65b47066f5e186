#include "file/store/document.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "file/json.h"

#define MAX_DOCUMENT_BYTES (64 * TK_MIB)

typedef struct {
    char format[32], fingerprint[17];
} labels;

static labels labels_for(const tk_store_format *format)
{
    labels text;
    snprintf(text.format, sizeof text.format, "troika-%s", format->kind);
    snprintf(text.fingerprint, sizeof text.fingerprint, "%016" PRIx64, format->fingerprint);
    return text;
}

static int append_dumped(const char *text, size_t size_bytes, void *buffer)
{
    tk_buffer_append(buffer, text, size_bytes);
    return 0;
}

/* Field by field: json_object_update() and json_pack()'s "s*" leave out what they have no memory for. */
static bool fill(json_t *document, const tk_store_format *format, const json_t *content)
{
    const labels label = labels_for(format);
    if (!document || !content || json_object_set_new(document, "format", json_string(label.format)) != 0 ||
        json_object_set_new(document, "version", json_integer(format->version)) != 0 ||
        (format->fingerprint && json_object_set_new(document, "fingerprint", json_string(label.fingerprint)) != 0))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)content, key, value) {
        if (!json_object_get(document, key) && json_object_set(document, key, value) != 0) return false;
    }
    return true;
}

tk_status tk_document_write(const char *path, const tk_store_format *format, const json_t *content, tk_error *err)
{
    json_t *document = json_object();
    tk_buffer text = {0};
    const bool dumped =
        fill(document, format, content) && json_dump_callback(document, append_dumped, &text, JSON_INDENT(2)) == 0;
    tk_buffer_append_text(&text, "\n");
    const tk_status status = dumped && !text.failed ? tk_store_write(path, text.data, text.size, err)
                                                    : tk_fail_memory(err, "writing a file");
    tk_buffer_free(&text);
    json_decref(document);
    return status;
}

static bool has_text(const json_t *document, const char *key, const char *wanted)
{
    const char *text = json_string_value(json_object_get(document, key));
    return text && !strcmp(text, wanted);
}

static tk_stored check(const char *name, const json_t *document, const tk_store_format *format, tk_error *err)
{
    const labels label = labels_for(format);
    if (!has_text(document, "format", label.format)) {
        tk_fail(err, TK_INVALID, "%s is not a %s: its \"format\" is not \"%s\"", name, format->kind, label.format);
        return TK_STORED_FOREIGN;
    }
    const long long version = json_integer_value(json_object_get(document, "version"));
    if (version < 1) {
        tk_fail(err, TK_INVALID, "%s is damaged: its \"version\" is not a whole number from 1", name);
        return TK_STORED_DAMAGED;
    }
    if (version > format->version) {
        tk_fail(err, TK_UNSUPPORTED, "%s has format version %lld, and this troika reads up to %u", name, version,
                format->version);
        return TK_STORED_NEWER;
    }
    if (format->fingerprint && !has_text(document, "fingerprint", label.fingerprint)) {
        tk_fail(err, TK_INVALID, "%s was made for another model or machine", name);
        return TK_STORED_OTHER_FINGERPRINT;
    }
    return TK_STORED_OK;
}

tk_stored tk_document_parse(const char *name, const char *text, size_t size_bytes, const tk_store_format *format,
                            json_t **out, tk_error *err)
{
    *out = NULL;
    json_t *document;
    const tk_status status = tk_json_parse(text, size_bytes, &document, err);
    if (status != TK_OK) {
        const bool may_be_sound = status == TK_NO_MEMORY;
        tk_fail_within(err, status, "%s %s", name, may_be_sound ? "cannot be read" : "is damaged");
        return may_be_sound ? TK_STORED_UNREADABLE : TK_STORED_DAMAGED;
    }
    const tk_stored result = check(name, document, format, err);
    if (result == TK_STORED_OK)
        *out = document;
    else
        json_decref(document);
    return result;
}

tk_stored tk_document_read(const char *path, const tk_store_format *format, json_t **out, tk_error *err)
{
    *out = NULL;
    tk_buffer text = {0};
    const tk_status status = tk_file_read(path, MAX_DOCUMENT_BYTES, &text, err);
    const tk_stored result = status == TK_OK
                                 ? tk_document_parse(path, tk_buffer_text(&text), text.size, format, out, err)
                             : status == TK_NOT_FOUND ? TK_STORED_ABSENT
                             : status == TK_LIMIT     ? TK_STORED_FOREIGN
                                                      : TK_STORED_UNREADABLE;
    tk_buffer_free(&text);
    return result;
}
