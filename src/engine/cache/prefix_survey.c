/* What the disk tier knows of its folder: the index of this model's pages, and every model's files by age.
 *
 * A listing takes time in proportion to the folder, so one serves for many batches. Whatever is written or used after
 * it is younger than all that it lists, so the first listed file that still has its time is the oldest. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/cache/prefix_disk_internal.h"

#define CLOCK_SLACK_NS (60 * (int64_t)1000000000)

static int by_age(const void *a, const void *b)
{
    const int64_t first = ((const tk_page_file *)a)->used_ns, second = ((const tk_page_file *)b)->used_ns;
    return (first > second) - (first < second);
}

static int by_name(const void *a, const void *b)
{
    return memcmp(a, b, offsetof(tk_page_file, size_bytes));
}

static void sort(tk_page_files *listing, int (*order)(const void *, const void *))
{
    if (listing->count) qsort(listing->files, listing->count, sizeof *listing->files, order);
}

/* A board without a clock battery can start in the past, and must still evict. */
static int64_t believable(int64_t used_ns)
{
    return used_ns > tk_calendar_ns() + CLOCK_SLACK_NS ? 0 : used_ns;
}

static void count_removal(tk_folder_survey *survey, uint64_t size_bytes)
{
    survey->n_files -= TK_MIN(survey->n_files, 1);
    survey->total_bytes -= TK_MIN(survey->total_bytes, size_bytes);
}

/* ---- The index */

/* Drops the entries whose files have gone, and sets `known` for the files of the others. */
static void match_index(tk_prefix_disk *disk, const tk_page_files *listing, bool *known)
{
    tk_prefix_set *index = &disk->index;
    size_t n_kept = 0;
    pthread_mutex_lock(&disk->mutex);
    for (size_t i = 0; i < index->count; i++) {
        tk_stored_page *entry = (tk_stored_page *)index->keys[i];
        const tk_page_file wanted = {.fingerprint = disk->folder.fingerprint, .id = entry->id};
        const tk_page_file *file =
            listing->count ? bsearch(&wanted, listing->files, listing->count, sizeof wanted, by_name) : NULL;
        if (!file) {
            tk_free(entry);
            continue;
        }
        known[file - listing->files] = true;
        entry->used_ns = file->used_ns;
        index->keys[n_kept++] = &entry->label.key;
    }
    index->count = n_kept;
    pthread_mutex_unlock(&disk->mutex);
}

/* False if the file cannot be used. */
static bool read_label(tk_prefix_disk *disk, const tk_page_file *file, tk_page_label *label)
{
    tk_error err;
    const tk_stored result = tk_prefix_folder_read(&disk->folder, file->id, label, NULL, &err);
    if (result == TK_STORED_OK || result == TK_STORED_ABSENT) return result == TK_STORED_OK;
    tk_prefix_disk_report(disk, "ignoring it", &err);
    if (result != TK_STORED_UNREADABLE) count_removal(&disk->survey, file->size_bytes);
    return false;
}

/* The key of a new entry for the index; or NULL. */
static tk_page_key *read_entry(tk_prefix_disk *disk, const tk_page_file *file)
{
    tk_stored_page *entry = tk_malloc(sizeof *entry);
    if (!entry) return NULL;
    *entry = (tk_stored_page){.id = file->id, .used_ns = file->used_ns};
    if (read_label(disk, file, &entry->label)) return &entry->label.key;
    tk_free(entry);
    return NULL;
}

static void add_entries(tk_prefix_disk *disk, tk_page_key **keys, size_t count)
{
    pthread_mutex_lock(&disk->mutex);
    const bool added = tk_prefix_set_add(&disk->index, keys, count);
    pthread_mutex_unlock(&disk->mutex);
    for (size_t i = 0; !added && i < count; i++) tk_free(keys[i]);
}

static tk_status refresh_index(tk_prefix_disk *disk, tk_page_files *listing, tk_error *err)
{
    bool *known = tk_calloc(listing->count, sizeof *known);
    tk_page_key **keys = known ? tk_calloc(listing->count, sizeof *keys) : NULL;
    if (!keys) {
        tk_free(known);
        return tk_fail_memory(err, "listing the prefix cache");
    }
    match_index(disk, listing, known);
    size_t n_new = 0;
    for (size_t i = 0; i < listing->count; i++) {
        if (known[i] || listing->files[i].fingerprint != disk->folder.fingerprint) continue;
        keys[n_new] = read_entry(disk, &listing->files[i]);
        n_new += keys[n_new] != NULL;
    }
    add_entries(disk, keys, n_new);
    tk_free(keys);
    tk_free(known);
    return TK_OK;
}

void tk_prefix_survey_note(tk_prefix_disk *disk, const tk_stored_page *file)
{
    pthread_mutex_lock(&disk->mutex);
    tk_stored_page *entry = (tk_stored_page *)tk_prefix_set_find(&disk->index, &file->label.key);
    if (entry) entry->used_ns = file->used_ns;
    pthread_mutex_unlock(&disk->mutex);
    if (entry) return;
    const tk_page_file unknown = {disk->folder.fingerprint, file->id, tk_prefix_folder_file_bytes(&disk->folder),
                                  file->used_ns};
    tk_page_key *key = read_entry(disk, &unknown);
    if (key) add_entries(disk, &key, 1);
}

/* ---- The budget */

/* The files of one fingerprint have one version, so the first speaks for the rest. The listing is in order of name. */
static void remove_outdated(tk_prefix_disk *disk, tk_page_files *listing)
{
    size_t n_kept = 0;
    uint64_t fingerprint = 0;
    bool is_outdated = false;
    for (size_t i = 0; i < listing->count; i++) {
        const tk_page_file file = listing->files[i];
        if (file.fingerprint != fingerprint)
            is_outdated =
                file.fingerprint != disk->folder.fingerprint && tk_prefix_folder_is_outdated(&disk->folder, &file);
        fingerprint = file.fingerprint;
        if (is_outdated && tk_prefix_folder_remove(&disk->folder, file.fingerprint, file.id))
            listing->total_bytes -= file.size_bytes;
        else
            listing->files[n_kept++] = file;
    }
    listing->count = n_kept;
}

tk_status tk_prefix_survey_take(tk_prefix_disk *disk, tk_error *err)
{
    pthread_mutex_lock(&disk->mutex);
    disk->usage.listings++;
    pthread_mutex_unlock(&disk->mutex);
    tk_store_clean(disk->folder.path);

    tk_folder_survey *survey = &disk->survey;
    tk_page_files *listing = &survey->listing;
    TK_TRY(tk_prefix_folder_list(&disk->folder, listing, err));
    sort(listing, by_name);
    remove_outdated(disk, listing);
    survey->n_passed = 0;
    survey->n_files = listing->count;
    survey->total_bytes = listing->total_bytes;
    TK_TRY(refresh_index(disk, listing, err));
    for (size_t i = 0; i < listing->count; i++) listing->files[i].used_ns = believable(listing->files[i].used_ns);
    sort(listing, by_age);
    return TK_OK;
}

static void remove_file(tk_prefix_disk *disk, const tk_page_file *file)
{
    if (tk_prefix_folder_remove(&disk->folder, file->fingerprint, file->id))
        count_removal(&disk->survey, file->size_bytes);
}

void tk_prefix_survey_remove(tk_prefix_disk *disk, const tk_page_key *key)
{
    tk_prefix_disk_forget(disk, key);
    remove_file(disk, &(tk_page_file){disk->folder.fingerprint, tk_prefix_id_of(key),
                                      .size_bytes = tk_prefix_folder_file_bytes(&disk->folder)});
}

bool tk_prefix_survey_evict(tk_prefix_disk *disk, size_t n_more, int64_t used_ns)
{
    tk_folder_survey *survey = &disk->survey;
    const uint64_t more_bytes = n_more * tk_prefix_folder_file_bytes(&disk->folder);
    while (survey->total_bytes + more_bytes > disk->setup.options.budget_bytes ||
           survey->n_files + n_more > TK_DISK_MAX_FILES) {
        if (survey->n_passed == survey->listing.count) return false;
        const tk_page_file *listed = &survey->listing.files[survey->n_passed];
        if (listed->used_ns >= used_ns) return false;
        survey->n_passed++;
        tk_page_file file = *listed;
        if (!tk_prefix_folder_look_at(&disk->folder, &file) || believable(file.used_ns) != listed->used_ns) continue;
        tk_page_label label;
        if (file.fingerprint == disk->folder.fingerprint && read_label(disk, &file, &label))
            tk_prefix_disk_forget(disk, &label.key);
        remove_file(disk, &file);
    }
    return true;
}
