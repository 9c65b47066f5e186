/* The disk tier's writing thread. It takes the pages that are due in batches, each under the folder's lock, and lists
 * the folder again if another process has been there. */
#include <string.h>

#include "base/clock.h"
#include "engine/cache/prefix_disk_internal.h"
#include "engine/cache/prefix_fingerprint.h"

#define SECOND_NS ((int64_t)1000000000)
#define DAY_NS (86400 * SECOND_NS)
#define GATHER_NS (SECOND_NS / 4) /* before a batch, for requests that arrive together */
#define REST_NS (60 * SECOND_NS)

/* What tells of another process's writes. The folder's time alone is too coarse, and the day's record misses removals.
 */
typedef struct {
    int64_t changed_ns;
    uint64_t spent_bytes;
} folder_stamp;

typedef struct {
    int64_t day;
    uint64_t spent_bytes; /* as the day's record has it */
    bool has_listed_again;
} batch;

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
    if (held && !due->state_bytes) tk_kv_erase(&disk->setup.shape, due->part, disk->copy, due->file.label.key.n_tokens);
    return held;
}

static tk_status write_page(tk_prefix_disk *disk, const tk_due_page *due, tk_error *err)
{
    const tk_page_key *key = &due->file.label.key;
    const uint64_t file_bytes = tk_prefix_folder_file_bytes(&disk->folder);
    tk_prefix_survey_remove(disk, key); /* a less exact one */
    TK_TRY(tk_prefix_folder_write(&disk->folder, &due->file.label, disk->copy, err));
    disk->survey.n_files++;
    disk->survey.total_bytes += file_bytes;
    tk_prefix_folder_touch(&disk->folder, due->file.id, due->file.used_ns);
    tk_prefix_survey_note(disk, &due->file);
    if (due->n_shorter) {
        const tk_page_key shorter = tk_page_key_of(key->parent, key->tokens, due->n_shorter, 0);
        tk_prefix_survey_remove(disk, &shorter);
    }
    pthread_mutex_lock(&disk->mutex);
    disk->usage.written_bytes += file_bytes;
    pthread_mutex_unlock(&disk->mutex);
    return TK_OK;
}

/* Once the listed files are used up, those that have come since are listed. */
static tk_status find_room(tk_prefix_disk *disk, batch *work, const tk_due_page *due, bool *fits, tk_error *err)
{
    *fits = tk_prefix_survey_evict(disk, 1, due->file.used_ns);
    if (*fits || work->has_listed_again) return TK_OK;
    work->has_listed_again = true;
    TK_TRY(tk_prefix_survey_take(disk, err));
    *fits = tk_prefix_survey_evict(disk, 1, due->file.used_ns);
    return TK_OK;
}

/* Writes up to n_allowed pages. `n_tried` counts a failed write too, since it also wears the card. */
static tk_status write_pages(tk_prefix_disk *disk, batch *work, uint64_t n_allowed, uint64_t *n_tried, tk_error *err)
{
    bool all_fit = true, fits;
    for (const tk_due_page *due = STAILQ_FIRST(&disk->writing); due && *n_tried < n_allowed;
         due = STAILQ_NEXT(due, link)) {
        if (!due->must_write || !copy_page(disk, due)) continue;
        TK_TRY(find_room(disk, work, due, &fits, err));
        all_fit &= fits;
        if (!fits) continue;
        TK_TRY(check_floor(disk, err));
        ++*n_tried;
        TK_TRY(write_page(disk, due, err));
    }
    if (all_fit) return TK_OK;
    return tk_fail(err, TK_LIMIT, "the prefixes in use need more than the disk budget of %.0f MiB",
                   (double)disk->setup.options.budget_bytes / TK_MIB);
}

/* Marks the files that exist as used, and counts the pages to write. */
static uint64_t mark_files(tk_prefix_disk *disk)
{
    uint64_t n_to_write = 0;
    for (tk_due_page *due = STAILQ_FIRST(&disk->writing); due; due = STAILQ_NEXT(due, link)) {
        if (tk_prefix_folder_touch(&disk->folder, due->file.id, due->file.used_ns)) {
            tk_prefix_survey_note(disk, &due->file);
        } else {
            tk_prefix_disk_forget(disk, &due->file.label.key);
            due->must_write = true;
        }
        n_to_write += due->must_write;
    }
    return n_to_write;
}

static tk_status record(const tk_prefix_disk *disk, batch *work, uint64_t spent_bytes, tk_error *err)
{
    TK_TRY(tk_prefix_folder_write_spent(&disk->folder, work->day, spent_bytes, err));
    work->spent_bytes = spent_bytes;
    return TK_OK;
}

/* The day's record is charged first and corrected after, so that a crash cannot hide what was written. */
static tk_status write_within_cap(tk_prefix_disk *disk, batch *work, uint64_t n_wanted, tk_error *err)
{
    TK_TRY(check_floor(disk, err));
    const uint64_t file_bytes = tk_prefix_folder_file_bytes(&disk->folder), cap = disk->setup.options.daily_bytes;
    const uint64_t spent = work->spent_bytes, n_allowed = TK_MIN(n_wanted, (cap - TK_MIN(spent, cap)) / file_bytes);
    if (n_allowed) {
        TK_TRY(record(disk, work, spent + n_allowed * file_bytes, err));
        uint64_t n_tried = 0;
        const tk_status status = write_pages(disk, work, n_allowed, &n_tried, err);
        tk_error unused; /* then the day is only overcharged */
        if (n_tried < n_allowed) record(disk, work, spent + n_tried * file_bytes, &unused);
        TK_TRY(status);
    }
    if (n_allowed == n_wanted) return TK_OK;
    return tk_fail(err, TK_LIMIT, "today's writes have reached the cap of %.0f MiB", (double)cap / TK_MIB);
}

/* `stamp` is the folder's as this process last left it; zero at first, and after a failure. */
static tk_status write_batch(tk_prefix_disk *disk, folder_stamp *stamp, tk_error *err)
{
    if (disk->setup.source && tk_prefix_source_stamp(disk->setup.source) != disk->setup.source_stamp)
        return tk_fail(err, TK_IO, "the model's file has changed since it was loaded, so restart troika");
    const folder_stamp left = *stamp;
    *stamp = (folder_stamp){0};
    batch work = {.day = tk_calendar_ns() / DAY_NS};
    tk_error fault;
    const tk_stored found = tk_prefix_folder_read_spent(&disk->folder, work.day, &work.spent_bytes, &fault);
    if (!left.changed_ns || left.changed_ns != tk_prefix_folder_changed_ns(&disk->folder) ||
        left.spent_bytes != work.spent_bytes)
        TK_TRY(tk_prefix_survey_take(disk, err));

    const uint64_t n_wanted = mark_files(disk);
    if (n_wanted && found != TK_STORED_OK && found != TK_STORED_ABSENT)
        tk_prefix_disk_report(disk, "starting it anew", &fault);
    if (n_wanted) TK_TRY(write_within_cap(disk, &work, n_wanted, err));
    *stamp = (folder_stamp){tk_prefix_folder_changed_ns(&disk->folder), work.spent_bytes};
    return TK_OK;
}

static bool run_batch(tk_prefix_disk *disk, folder_stamp *stamp)
{
    tk_error err;
    tk_status status = tk_prefix_folder_lock(&disk->folder, &err);
    if (status == TK_OK) status = write_batch(disk, stamp, &err);
    tk_prefix_folder_unlock(&disk->folder);
    if (status != TK_OK) tk_prefix_disk_report(disk, "storing nothing more for a minute", &err);
    return status == TK_OK;
}

void *tk_prefix_disk_run_writer(void *argument)
{
    tk_prefix_disk *disk = argument;
    folder_stamp stamp = {0};
    pthread_mutex_lock(&disk->mutex);
    while (!disk->stopping) {
        if (STAILQ_EMPTY(&disk->waiting)) {
            pthread_cond_wait(&disk->changed, &disk->mutex);
            continue;
        }
        const int64_t start_ns = tk_now_ns() + GATHER_NS;
        while (!disk->hurry && tk_condition_wait_until(&disk->changed, &disk->mutex, start_ns)) continue;
        STAILQ_CONCAT(&disk->writing, &disk->waiting);
        disk->waiting_files.count = 0;
        pthread_mutex_unlock(&disk->mutex);
        const bool succeeded = run_batch(disk, &stamp);
        pthread_mutex_lock(&disk->mutex);
        if (!succeeded) disk->resting_until_ns = tk_now_ns() + REST_NS;
        disk->usage.held_bytes = disk->survey.total_bytes;
        STAILQ_CONCAT(&disk->written, &disk->writing);
        pthread_cond_broadcast(&disk->changed);
    }
    pthread_mutex_unlock(&disk->mutex);
    return NULL;
}
