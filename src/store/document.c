#include "store/document.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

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

tk_status tk_document_write(const char *path, const tk_store_format *format, const json_t *content, tk_error *err)
{
    const labels label = labels_for(format);
    json_t *document = json_pack("{s:s, s:I, s:s*}", "format", label.format, "version", (json_int_t)format->version,
                                 "fingerprint", format->fingerprint ? label.fingerprint : NULL);
    tk_buffer text = {0};
    const bool dumped = document && json_object_update_missing(document, (json_t *)content) == 0 &&
                        json_dump_callback(document, append_dumped, &text, JSON_INDENT(2)) == 0;
    tk_buffer_append_text(&text, "\n");
    const tk_status status = dumped && !text.failed ? tk_store_write_private(path, text.data, text.size, err)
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
    const size_t mark = sizeof BYTE_ORDER_MARK - 1;
    const size_t skipped = size_bytes >= mark && !memcmp(text, BYTE_ORDER_MARK, mark) ? mark : 0;
    json_error_t why;
    json_t *document = json_loadb(text + skipped, size_bytes - skipped, JSON_DECODE_ANY, &why);
    if (!document) {
        tk_fail(err, TK_INVALID, "%s is damaged: line %d: %s", name, why.line, why.text);
        return TK_STORED_DAMAGED;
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
    const tk_status status = tk_file_read(path, TK_DOCUMENT_MAX_BYTES, &text, err);
    const tk_stored result = status == TK_OK
                                 ? tk_document_parse(path, tk_buffer_text(&text), text.size, format, out, err)
                             : status == TK_NOT_FOUND ? TK_STORED_ABSENT
                             : status == TK_LIMIT     ? TK_STORED_FOREIGN
                                                      : TK_STORED_UNREADABLE;
    tk_buffer_free(&text);
    return result;
}
