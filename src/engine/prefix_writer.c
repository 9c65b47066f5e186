/* The disk tier's writing thread. It takes the pages that are due in batches, and for each batch locks the folder and
 * looks at it afresh, since other processes write there too. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/prefix_disk_internal.h"

#define SECOND_NS ((int64_t)1000000000)
#define DAY_NS (86400 * SECOND_NS)
#define GATHER_NS (SECOND_NS / 4) /* before a batch, for requests that arrive together */
#define REST_NS (60 * SECOND_NS)

enum { MAX_FILES = 65536 }; /* bounds the index, and the time to list the folder, when pages are small */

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

/* ---- The index */

/* Drops the entries whose files have gone, and sets `known` for the files of the others. */
static void match_index(tk_prefix_disk *disk, const tk_page_files *listing, bool *known)
{
    tk_prefix_set *index = &disk->index;
    size_t n_kept = 0;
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
}

static void add_to_index(tk_prefix_disk *disk, const tk_page_file *file)
{
    tk_stored_page *entry = tk_malloc(sizeof *entry);
    if (!entry) return;
    *entry = (tk_stored_page){.id = file->id, .used_ns = file->used_ns};
    tk_error err;
    const tk_stored result = tk_prefix_folder_read(&disk->folder, file->id, &entry->label, NULL, &err);
    if (result != TK_STORED_OK && result != TK_STORED_ABSENT) tk_prefix_disk_report(disk, "ignoring it", &err);
    pthread_mutex_lock(&disk->mutex);
    if (result != TK_STORED_OK || !tk_prefix_set_add(&disk->index, &entry->label.key)) tk_free(entry);
    pthread_mutex_unlock(&disk->mutex);
}

static tk_status refresh_index(tk_prefix_disk *disk, tk_error *err)
{
    tk_page_files listing = {0};
    tk_status status = tk_prefix_folder_list(&disk->folder, &listing, err);
    bool *known = tk_calloc(listing.count, sizeof *known);
    if (status == TK_OK && !known) status = tk_fail_memory(err, "listing the prefix cache");
    if (status == TK_OK) {
        sort(&listing, by_name);
        pthread_mutex_lock(&disk->mutex);
        match_index(disk, &listing, known);
        disk->usage.held_bytes = listing.total_bytes;
        pthread_mutex_unlock(&disk->mutex);
        for (size_t i = 0; i < listing.count; i++)
            if (!known[i] && listing.files[i].fingerprint == disk->folder.fingerprint)
                add_to_index(disk, &listing.files[i]);
    }
    tk_free(known);
    tk_free(listing.files);
    return status;
}

/* ---- The budget */

typedef struct {
    tk_page_files listing; /* oldest first */
    size_t n_passed;       /* of those, by eviction */
    size_t n_files;        /* in the folder now */
    uint64_t total_bytes;
} survey;

static tk_status take_survey(const tk_prefix_disk *disk, survey *out, tk_error *err)
{
    tk_page_files *listing = &out->listing;
    TK_TRY(tk_prefix_folder_list(&disk->folder, listing, err));
    /* A board without a clock battery can start in the past, and must still evict. */
    const int64_t future_ns = tk_calendar_ns() + 60 * SECOND_NS;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].used_ns > future_ns) listing->files[i].used_ns = 0;
    sort(listing, by_age);
    out->n_files = listing->count;
    out->total_bytes = listing->total_bytes;
    return TK_OK;
}

/* Removes files last used before `used_ns` until n_more further ones fit. False if they do not. */
static bool make_room(const tk_prefix_disk *disk, survey *folder, size_t n_more, int64_t used_ns)
{
    const uint64_t more_bytes = n_more * tk_prefix_folder_file_bytes(&disk->folder);
    while (folder->total_bytes + more_bytes > disk->setup.options.budget_bytes ||
           folder->n_files + n_more > MAX_FILES) {
        if (folder->n_passed == folder->listing.count) return false;
        const tk_page_file *oldest = &folder->listing.files[folder->n_passed];
        if (oldest->used_ns >= used_ns) return false;
        folder->n_passed++;
        if (!tk_prefix_folder_remove(&disk->folder, oldest->fingerprint, oldest->id)) continue;
        folder->n_files--;
        folder->total_bytes -= oldest->size_bytes;
    }
    return true;
}

tk_status tk_prefix_disk_tidy(tk_prefix_disk *disk, tk_error *err)
{
    tk_store_clean(disk->folder.path);
    survey folder = {0};
    const tk_status status = take_survey(disk, &folder, err);
    if (status == TK_OK) make_room(disk, &folder, 0, INT64_MAX);
    tk_free(folder.listing.files);
    return status == TK_OK ? refresh_index(disk, err) : status;
}

/* ---- Writing */

static tk_status check_floor(const tk_prefix_disk *disk, tk_error *err)
{
    const uint64_t free_bytes = tk_prefix_folder_free_bytes(&disk->folder), floor = disk->setup.options.floor_bytes;
    if (free_bytes >= floor && free_bytes - floor >= tk_prefix_folder_file_bytes(&disk->folder)) return TK_OK;
    return tk_fail(err, TK_LIMIT, "%s has %.0f MiB free, and %.0f MiB are to stay free", disk->folder.path,
                   (double)free_bytes / TK_MIB, (double)floor / TK_MIB);
}

/* The copy lets the engine's thread take its page back at any time. False if it has. */
static bool copy_page(tk_prefix_disk *disk, const tk_due_page *due)
{
    pthread_mutex_lock(&disk->mutex);
    const bool held = due->page != NULL;
    if (held) memcpy(disk->copy, due->page, disk->folder.page_bytes);
    pthread_mutex_unlock(&disk->mutex);
    /* The rest of the page is from a prompt that was not reused. */
    if (held && due->state_bytes) memset(disk->copy + due->state_bytes, 0, disk->folder.page_bytes - due->state_bytes);
    if (held && !due->state_bytes) tk_kv_erase(disk->setup.shape, disk->copy, due->file.label.key.n_tokens);
    return held;
}

static tk_status write_page(tk_prefix_disk *disk, const tk_due_page *due, survey *folder, tk_error *err)
{
    const uint64_t file_bytes = tk_prefix_folder_file_bytes(&disk->folder);
    TK_TRY(tk_prefix_folder_write(&disk->folder, &due->file.label, disk->copy, err));
    tk_prefix_folder_touch(&disk->folder, due->file.id, due->file.used_ns);
    tk_prefix_disk_forget(disk, &due->file.label.key); /* the next refresh reads the new label */
    if (!tk_prefix_folder_remove(&disk->folder, disk->folder.fingerprint, due->shorter)) {
        folder->n_files++;
        folder->total_bytes += file_bytes;
    }
    pthread_mutex_lock(&disk->mutex);
    disk->usage.written_bytes += file_bytes;
    pthread_mutex_unlock(&disk->mutex);
    return TK_OK;
}

/* Writes up to n_allowed pages. `n_tried` counts a failed write too, since it also wears the card. */
static tk_status write_pages(tk_prefix_disk *disk, uint64_t n_allowed, uint64_t *n_tried, tk_error *err)
{
    survey folder = {0};
    bool all_fit = true;
    tk_status status = take_survey(disk, &folder, err);
    for (const tk_due_page *due = STAILQ_FIRST(&disk->writing); due && status == TK_OK && *n_tried < n_allowed;
         due = STAILQ_NEXT(due, link)) {
        if (!due->must_write || !copy_page(disk, due)) continue;
        if (!make_room(disk, &folder, 1, due->file.used_ns)) {
            all_fit = false;
            continue;
        }
        status = check_floor(disk, err);
        *n_tried += status == TK_OK;
        if (status == TK_OK) status = write_page(disk, due, &folder, err);
    }
    tk_free(folder.listing.files);
    if (status != TK_OK || all_fit) return status;
    return tk_fail(err, TK_LIMIT, "the prefixes in use need more than the disk budget of %.0f MiB",
                   (double)disk->setup.options.budget_bytes / TK_MIB);
}

/* Marks the files that exist as used, and counts the pages to write. */
static uint64_t mark_files(tk_prefix_disk *disk)
{
    uint64_t n_to_write = 0;
    for (tk_due_page *due = STAILQ_FIRST(&disk->writing); due; due = STAILQ_NEXT(due, link)) {
        if (!tk_prefix_folder_touch(&disk->folder, due->file.id, due->file.used_ns)) due->must_write = true;
        n_to_write += due->must_write;
    }
    return n_to_write;
}

/* The day's record is charged first and corrected after, so that a crash cannot hide what was written. */
static tk_status write_batch(tk_prefix_disk *disk, tk_error *err)
{
    const uint64_t n_wanted = mark_files(disk);
    if (!n_wanted) return TK_OK;
    tk_store_clean(disk->folder.path);
    TK_TRY(check_floor(disk, err));

    const int64_t day = tk_calendar_ns() / DAY_NS;
    const uint64_t file_bytes = tk_prefix_folder_file_bytes(&disk->folder), cap = disk->setup.options.daily_bytes;
    uint64_t spent;
    const tk_stored record = tk_prefix_folder_read_spent(&disk->folder, day, &spent, err);
    if (record != TK_STORED_OK && record != TK_STORED_ABSENT) tk_prefix_disk_report(disk, "starting it anew", err);
    const uint64_t n_allowed = TK_MIN(n_wanted, (cap - TK_MIN(spent, cap)) / file_bytes);
    if (n_allowed) {
        TK_TRY(tk_prefix_folder_write_spent(&disk->folder, day, spent + n_allowed * file_bytes, err));
        uint64_t n_tried = 0;
        const tk_status status = write_pages(disk, n_allowed, &n_tried, err);
        tk_error unused; /* then the day is only overcharged */
        if (n_tried < n_allowed)
            tk_prefix_folder_write_spent(&disk->folder, day, spent + n_tried * file_bytes, &unused);
        TK_TRY(status);
    }
    if (n_allowed == n_wanted) return TK_OK;
    return tk_fail(err, TK_LIMIT, "today's writes have reached the cap of %.0f MiB", (double)cap / TK_MIB);
}

static bool run_batch(tk_prefix_disk *disk)
{
    tk_error err;
    tk_status status = tk_prefix_folder_lock(&disk->folder, &err);
    if (status == TK_OK) status = write_batch(disk, &err);
    tk_prefix_folder_unlock(&disk->folder);
    if (status != TK_OK) tk_prefix_disk_report(disk, "storing nothing more for a minute", &err);
    if (refresh_index(disk, &err) != TK_OK && status == TK_OK) tk_prefix_disk_report(disk, "going on", &err);
    return status == TK_OK;
}

void *tk_prefix_disk_run_writer(void *argument)
{
    tk_prefix_disk *disk = argument;
    pthread_mutex_lock(&disk->mutex);
    while (!disk->stopping) {
        if (STAILQ_EMPTY(&disk->waiting)) {
            pthread_cond_wait(&disk->changed, &disk->mutex);
            continue;
        }
        const int64_t start_ns = tk_now_ns() + GATHER_NS;
        while (!disk->hurry && tk_condition_wait_until(&disk->changed, &disk->mutex, start_ns)) continue;
        STAILQ_CONCAT(&disk->writing, &disk->waiting);
        pthread_mutex_unlock(&disk->mutex);
        const bool succeeded = run_batch(disk);
        pthread_mutex_lock(&disk->mutex);
        if (!succeeded) disk->resting_until_ns = tk_now_ns() + REST_NS;
        STAILQ_CONCAT(&disk->written, &disk->writing);
        pthread_cond_broadcast(&disk->changed);
    }
    pthread_mutex_unlock(&disk->mutex);
    return NULL;
}
