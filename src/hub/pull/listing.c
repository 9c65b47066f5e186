#include "hub/pull/listing.h"

#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "file/file_name.h"
#include "file/json.h"

enum { MAX_PAGES = 100, MAX_FILES = 100000, MAX_PATH_BYTES = 500, MAX_DEPTH = 8 };
#define MAX_FILE_BYTES ((json_int_t)1 << 44) /* so that no sum of sizes overflows */

static bool is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool is_safe_path(const char *path)
{
    for (const char *c = path; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7F || *c == '\\') return false;
    return strlen(path) <= MAX_PATH_BYTES && tk_name_stays_inside(path);
}

static tk_status add(tk_hub_listing *listing, const char *path, uint64_t size_bytes, const char *digest, tk_error *err)
{
    tk_hub_file file = {.path = tk_strdup(path), .size_bytes = size_bytes};
    if (!file.path || !tk_reserve(&listing->files, &listing->capacity, listing->count + 1, sizeof file)) {
        tk_free(file.path);
        return tk_fail_memory(err, "listing a repository");
    }
    memcpy(file.digest, digest, strlen(digest) + 1);
    listing->files[listing->count++] = file;
    return TK_OK;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const tk_hub_file *)a)->path, ((const tk_hub_file *)b)->path);
}

static void sort(tk_hub_listing *listing)
{
    if (listing->count) qsort(listing->files, listing->count, sizeof *listing->files, compare_paths);
}

static tk_status add_entry(tk_hub_listing *listing, const json_t *entry, tk_error *err)
{
    const char *type = json_string_value(json_object_get(entry, "type"));
    const char *path = json_string_value(json_object_get(entry, "path"));
    const json_t *size = json_object_get(entry, "size"), *lfs = json_object_get(entry, "lfs");
    if (!type || strcmp(type, "file") != 0 || !path || !is_safe_path(path)) return TK_OK;
    if (listing->count == MAX_FILES)
        return tk_fail(err, TK_LIMIT, "the repository is over the limit of %d files", MAX_FILES);
    if (!json_is_integer(size) || json_integer_value(size) < 0 || json_integer_value(size) > MAX_FILE_BYTES)
        return tk_fail(err, TK_INVALID, "the hub lists no plausible size for %s", path);
    const bool is_lfs = json_is_object(lfs);
    const char *digest = json_string_value(json_object_get(is_lfs ? lfs : entry, "oid"));
    if (!is_hex(digest, is_lfs ? TK_SHA256_DIGITS : TK_SHA1_DIGITS)) digest = "";
    return add(listing, path, (uint64_t)json_integer_value(size), digest, err);
}

static tk_status fail_foreign(tk_error *err)
{
    return tk_fail(err, TK_INVALID, "the reply is not that of a model hub: check HF_ENDPOINT and the proxy");
}

/* Takes over `target`, which is NULL if memory ran out. */
static tk_status get_json(tk_http *http, char *target, tk_buffer *next_query, json_t **out, tk_error *err)
{
    *out = NULL;
    if (!target) return tk_fail_memory(err, "listing a repository");
    tk_buffer body = {0};
    tk_status status = tk_http_get_document(http, target, &body, next_query, err);
    if (status == TK_OK) {
        status = tk_json_parse(tk_buffer_text(&body), body.size, out, err);
        if (status != TK_OK && status != TK_NO_MEMORY) status = fail_foreign(err);
    }
    tk_buffer_free(&body);
    tk_free(target);
    return status;
}

static tk_status fetch_commit(tk_http *http, const char *id, tk_hub_listing *listing, tk_error *err)
{
    json_t *model;
    TK_TRY(get_json(http, tk_format("/api/models/%s", id), NULL, &model, err));
    const char *commit = json_string_value(json_object_get(model, "sha"));
    const bool valid = is_hex(commit, TK_SHA1_DIGITS);
    if (valid) memcpy(listing->commit, commit, sizeof listing->commit);
    json_decref(model);
    return valid ? TK_OK : fail_foreign(err);
}

static tk_status fetch_page(tk_http *http, const char *id, tk_buffer *query, tk_hub_listing *listing, tk_error *err)
{
    json_t *entries;
    TK_TRY(get_json(http, tk_format("/api/models/%s/tree/%s?%s", id, listing->commit, tk_buffer_text(query)), query,
                    &entries, err));
    tk_status status = json_is_array(entries) ? TK_OK : fail_foreign(err);
    for (size_t i = 0; status == TK_OK && i < json_array_size(entries); i++)
        status = add_entry(listing, json_array_get(entries, i), err);
    json_decref(entries);
    return status;
}

tk_status tk_hub_listing_fetch(tk_http *http, const char *id, tk_hub_listing *listing, tk_error *err)
{
    /* Everything else is asked for by commit, so an upload meanwhile cannot mix two revisions. */
    TK_TRY(fetch_commit(http, id, listing, err));
    tk_buffer query = {0};
    tk_buffer_append_text(&query, "recursive=true");
    tk_status status = query.failed ? tk_fail_memory(err, "listing a repository") : TK_OK;
    for (int page = 0; status == TK_OK && query.size; page++)
        status = page < MAX_PAGES ? fetch_page(http, id, &query, listing, err)
                                  : tk_fail(err, TK_LIMIT, "the list of files is over the limit of %d pages", page);
    tk_buffer_free(&query);
    sort(listing);
    return status;
}

tk_status tk_hub_listing_scan(const char *folder, tk_hub_listing *listing, tk_error *err)
{
    char *roots[] = {(char *)folder, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk) return tk_fail_memory(err, "listing a folder");
    tk_status status = TK_OK;
    for (FTSENT *entry; status == TK_OK && (entry = fts_read(walk));) {
        if (entry->fts_level >= MAX_DEPTH) fts_set(walk, entry, FTS_SKIP);
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            status = add(listing, entry->fts_path + strlen(folder) + 1, (uint64_t)entry->fts_statp->st_size, "", err);
    }
    fts_close(walk);
    sort(listing);
    return status;
}

tk_hub_file *tk_hub_listing_find(const tk_hub_listing *listing, const char *path)
{
    const tk_hub_file key = {.path = (char *)path};
    return listing->count ? bsearch(&key, listing->files, listing->count, sizeof key, compare_paths) : NULL;
}

void tk_hub_listing_free(tk_hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        tk_free(listing->files[i].path);
        tk_free(listing->files[i].copy);
        tk_buffer_free(&listing->files[i].head);
    }
    tk_free(listing->files);
    *listing = (tk_hub_listing){0};
}
