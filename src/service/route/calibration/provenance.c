#include "service/route/calibration/provenance.h"

#include <stdlib.h>
#include <string.h>

#include "file/store/document.h"
#include "file/store/write.h"

#define NOTE_PATH "%s.about.json"

static tk_store_format format_for(uint64_t fingerprint)
{
    return (tk_store_format){.kind = "observations", .version = 1, .fingerprint = fingerprint};
}

tk_provenance tk_provenance_read(const char *path)
{
    tk_provenance found = {.evidence = "unstated"};
    const tk_store_format format = format_for(0);
    char note_path[PATH_MAX];
    json_t *note;
    tk_error unused;
    if (tk_store_path(note_path, &unused, NOTE_PATH, path) != TK_OK ||
        tk_document_read(note_path, &format, &note, &unused) != TK_STORED_OK)
        return found;
    const char *fingerprint, *evidence;
    if (json_unpack(note, "{s:s, s:s}", "fingerprint", &fingerprint, "evidence", &evidence) == 0 &&
        strlen(evidence) < sizeof found.evidence) {
        found.fingerprint = strtoull(fingerprint, NULL, 16);
        memcpy(found.evidence, evidence, strlen(evidence) + 1);
    }
    json_decref(note);
    return found;
}

tk_status tk_provenance_write(const char *path, const tk_provenance *provenance, tk_error *err)
{
    char note_path[PATH_MAX];
    TK_TRY(tk_store_path(note_path, err, NOTE_PATH, path));
    const tk_store_format format = format_for(provenance->fingerprint);
    json_t *content = json_pack("{s:s}", "evidence", provenance->evidence);
    const tk_status status = tk_document_write(note_path, &format, content, err);
    json_decref(content);
    return status;
}
