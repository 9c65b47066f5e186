/* The files of one revision of a repository. */
#ifndef TK_HUB_LISTING_H
#define TK_HUB_LISTING_H

#include <stdint.h>

#include "base/error.h"
#include "hub/pull/http.h"

enum { TK_SHA1_DIGITS = 40, TK_SHA256_DIGITS = 64 };

typedef struct {
    char *path; /* relative, and cannot lead out of a folder */
    uint64_t size_bytes;
    /* In hex: the SHA-256 of an LFS file, or git's SHA-1. Empty where the hub hides it, as for gated files. */
    char digest[TK_SHA256_DIGITS + 1];
    bool chosen;    /* for this download */
    bool sought;    /* the caches have been searched for it */
    char *copy;     /* a local file with that digest, or NULL */
    tk_buffer head; /* its first bytes, as far as they have been looked at */
} tk_hub_file;

/* Start from {0}. */
typedef struct {
    char commit[TK_SHA1_DIGITS + 1];
    tk_hub_file *files; /* sorted by path */
    size_t count, capacity;
} tk_hub_listing;

/* The main branch of the repository `id`, from the hub. */
tk_status tk_hub_listing_fetch(tk_http *http, const char *id, tk_hub_listing *listing, tk_error *err);

/* The paths and sizes under a local folder. What cannot be read is left out. */
tk_status tk_hub_listing_scan(const char *folder, tk_hub_listing *listing, tk_error *err);

tk_hub_file *tk_hub_listing_find(const tk_hub_listing *listing, const char *path); /* NULL if absent */
void tk_hub_listing_free(tk_hub_listing *listing);

#endif
