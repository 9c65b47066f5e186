/* The disk tier's folder: one stored file for each KV page, and a record of what was written today.
 *
 * A page's file is FINGERPRINT-ID.kv, where the id is a hash of every token up to the page's last. So conversations
 * that start alike share files, as do processes, and a conversation that grows adds only its new pages. A file's
 * modification time is when it was last used. Other files are neither counted nor touched. Thread-safe. */
#ifndef TK_PREFIX_FOLDER_H
#define TK_PREFIX_FOLDER_H

#include "engine/cache/prefix_set.h"
#include "file/store/file.h"

typedef struct {
    char *path;
    int fd;
    uint64_t fingerprint;
    size_t page_bytes;
} tk_prefix_folder;

/* Makes the folder if it is absent. It is to be closed after a failure too. */
tk_status tk_prefix_folder_open(tk_prefix_folder *folder, const char *path, uint64_t fingerprint, size_t page_bytes,
                                tk_error *err);
void tk_prefix_folder_close(tk_prefix_folder *folder);

/* Keeps other processes from writing, waiting a few seconds for one that is. Readers need no lock. */
tk_status tk_prefix_folder_lock(const tk_prefix_folder *folder, tk_error *err);
void tk_prefix_folder_unlock(const tk_prefix_folder *folder);

/* The id of the prefix that ends with this page. */
tk_prefix_id tk_prefix_id_of(const tk_page_key *key);

/* What a file says of its page. */
typedef struct {
    tk_page_key key;
    int n_exact;
    float compute_ns; /* what a token took to compute when the page was written; 0 if unknown */
} tk_page_label;

uint64_t tk_prefix_folder_file_bytes(const tk_prefix_folder *folder);

/* Reads the label and, unless `page` is NULL, the page. Only then is more than the key verified. A file that this
 * version cannot use is removed, since it would keep a sound one from being written. */
tk_stored tk_prefix_folder_read(const tk_prefix_folder *folder, tk_prefix_id id, tk_page_label *label, uint8_t *page,
                                tk_error *err);
tk_status tk_prefix_folder_write(const tk_prefix_folder *folder, const tk_page_label *label, const uint8_t *page,
                                 tk_error *err);

/* Sets a file's time, in nanoseconds since 1970. False if it is absent. */
bool tk_prefix_folder_touch(const tk_prefix_folder *folder, tk_prefix_id id, int64_t used_ns);
bool tk_prefix_folder_remove(const tk_prefix_folder *folder, uint64_t fingerprint, tk_prefix_id id);

typedef struct {
    uint64_t fingerprint;
    tk_prefix_id id;
    uint64_t size_bytes;
    int64_t used_ns;
} tk_page_file;

/* Start from {0}; release `files` with tk_free(). */
typedef struct {
    tk_page_file *files;
    size_t count, capacity;
    uint64_t total_bytes;
} tk_page_files;

/* This user's page files, for every model, in no order. */
tk_status tk_prefix_folder_list(const tk_prefix_folder *folder, tk_page_files *out, tk_error *err);

/* Whether the file is of version 1. Its fingerprint was made from samples of the weights, so no model has it now. */
bool tk_prefix_folder_is_outdated(const tk_prefix_folder *folder, const tk_page_file *file);

/* Brings a listed file's size and time up to date. False if it is gone. */
bool tk_prefix_folder_look_at(const tk_prefix_folder *folder, tk_page_file *file);

/* When a file last came or went; 0 if that is unknown. */
int64_t tk_prefix_folder_changed_ns(const tk_prefix_folder *folder);

uint64_t tk_prefix_folder_free_bytes(const tk_prefix_folder *folder);

/* The bytes written on a day, counted from 1970 in UTC; 0 unless the result is TK_STORED_OK. */
tk_stored tk_prefix_folder_read_spent(const tk_prefix_folder *folder, int64_t day, uint64_t *spent_bytes,
                                      tk_error *err);
tk_status tk_prefix_folder_write_spent(const tk_prefix_folder *folder, int64_t day, uint64_t spent_bytes,
                                       tk_error *err);

#endif
