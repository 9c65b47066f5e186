/* The disk tier as the engine's thread sees it: what to load, and what to hand to the writer. */
#include <math.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/cache/prefix_disk_internal.h"
#include "file/store/home.h"

#define GIB ((uint64_t)1 << 30)
#define MINUTE_NS (60 * (int64_t)1000000000)
#define READ_RATE_LASTS_NS MINUTE_NS   /* so that a disk that was slow for a moment is tried again */
#define MARK_EVERY_NS (10 * MINUTE_NS) /* marking a file as used is a write too */

/* Requests that agree by chance on a word more than the stored prefix cost no further file. */
enum { MIN_NEW_TOKENS = 8 };

static tk_status start(tk_prefix_disk *disk, tk_error *err)
{
    tk_disk_options *options = &disk->setup.options;
    if (!options->budget_bytes) options->budget_bytes = 4 * GIB;
    if (!options->daily_bytes) options->daily_bytes = 2 * GIB;

    char *usual = NULL;
    if (!options->folder) TK_TRY(tk_home_path("prefixes", &usual, err));
    const tk_status status = tk_prefix_folder_open(&disk->folder, usual ? usual : options->folder,
                                                   disk->setup.fingerprint, disk->setup.shape.page_bytes, err);
    tk_free(usual);
    TK_TRY(status);
    options->folder = disk->folder.path;
    disk->copy = tk_malloc(disk->folder.page_bytes);
    if (!disk->copy) return tk_fail_memory(err, "opening the prefix cache");
    TK_TRY(tk_prefix_survey_take(disk, err));
    tk_prefix_survey_evict(disk, 0, INT64_MAX);
    disk->usage.held_bytes = disk->survey.total_bytes;
    TK_TRY(tk_thread_start(&disk->writer, tk_prefix_disk_run_writer, disk, err));
    disk->has_writer = true;
    return TK_OK;
}

tk_status tk_prefix_disk_create(const tk_prefix_disk_setup *setup, tk_prefix_disk **out, tk_error *err)
{
    *out = NULL;
    tk_prefix_disk *disk = tk_malloc(sizeof *disk);
    if (!disk) return tk_fail_memory(err, "opening the prefix cache");
    *disk = (tk_prefix_disk){.setup = *setup, .folder.fd = -1};
    pthread_mutex_init(&disk->mutex, NULL);
    tk_condition_init(&disk->changed);
    STAILQ_INIT(&disk->waiting);
    STAILQ_INIT(&disk->writing);
    STAILQ_INIT(&disk->written);
    const tk_status status = start(disk, err);
    if (status == TK_OK)
        *out = disk;
    else
        tk_prefix_disk_destroy(disk);
    return status;
}

void tk_prefix_disk_destroy(tk_prefix_disk *disk)
{
    if (!disk) return;
    if (disk->has_writer) {
        tk_prefix_disk_flush(disk);
        pthread_mutex_lock(&disk->mutex);
        disk->stopping = true;
        pthread_cond_broadcast(&disk->changed);
        pthread_mutex_unlock(&disk->mutex);
        pthread_join(disk->writer, NULL);
    }
    for (size_t i = 0; i < disk->index.count; i++) tk_free(disk->index.keys[i]);
    tk_free(disk->index.keys);
    tk_free(disk->waiting_files.keys);
    tk_free(disk->survey.listing.files);
    tk_free(disk->copy);
    tk_prefix_folder_close(&disk->folder);
    pthread_cond_destroy(&disk->changed);
    pthread_mutex_destroy(&disk->mutex);
    tk_free(disk);
}

const char *tk_prefix_disk_folder(const tk_prefix_disk *disk)
{
    return disk->folder.path;
}

tk_prefix_disk_usage tk_prefix_disk_measure(tk_prefix_disk *disk)
{
    pthread_mutex_lock(&disk->mutex);
    const tk_prefix_disk_usage usage = disk->usage;
    pthread_mutex_unlock(&disk->mutex);
    return usage;
}

/* ---- Loading */

static void note_read(tk_prefix_disk *disk, int64_t start_ns)
{
    if (start_ns - disk->last_read_at_ns > READ_RATE_LASTS_NS) disk->n_reads = 0;
    disk->last_read_at_ns = tk_now_ns();
    disk->read_ns[disk->n_reads++ % TK_READ_SAMPLES] = disk->last_read_at_ns - start_ns;
}

/* By most of the latest reads, so that one stall decides nothing. Without a measure, reading is how to get one. */
bool tk_prefix_disk_is_faster(const tk_prefix_disk *disk, double n_tokens, double compute_ns)
{
    if (!(compute_ns > 0) || tk_now_ns() - disk->last_read_at_ns > READ_RATE_LASTS_NS) return true;
    int n_slower = 0;
    for (uint64_t i = 0; i < TK_MIN(disk->n_reads, TK_READ_SAMPLES); i++)
        n_slower += (double)disk->read_ns[i] >= n_tokens * compute_ns;
    return n_slower <= TK_READ_SAMPLES / 2;
}

int tk_prefix_disk_find(tk_prefix_disk *disk, const tk_sequence *sequence, const tk_page_key *key,
                        tk_stored_page *found)
{
    int n_common;
    pthread_mutex_lock(&disk->mutex);
    const tk_stored_page *closest = (tk_stored_page *)tk_prefix_set_closest(&disk->index, key, &n_common);
    if (closest) *found = *closest;
    pthread_mutex_unlock(&disk->mutex);
    return closest ? tk_sequence_usable(sequence, n_common, found->label.n_exact) : 0;
}

bool tk_prefix_disk_make_room(const tk_prefix_disk *disk, size_t n_pages)
{
    const size_t max_pages = tk_kv_pool_usage(disk->setup.pool).max_pages;
    while (tk_kv_pool_usage(disk->setup.pool).used_pages + n_pages > max_pages)
        if (!tk_prefix_cache_evict(disk->setup.memory)) return false;
    return true;
}

bool tk_prefix_disk_read(tk_prefix_disk *disk, const tk_page_key *key, tk_page_label *label, uint8_t *page)
{
    tk_error err;
    const int64_t start_ns = tk_now_ns();
    const tk_stored result = tk_prefix_folder_read(&disk->folder, tk_prefix_id_of(key), label, page, &err);
    if (result == TK_STORED_OK)
        note_read(disk, start_ns);
    else
        tk_prefix_disk_forget(disk, key);
    if (result != TK_STORED_OK && result != TK_STORED_ABSENT) tk_prefix_disk_report(disk, "ignoring it", &err);
    return result == TK_STORED_OK;
}

static bool load(tk_prefix_disk *disk, const tk_stored_page *file, tk_sequence *sequence, int index, int n_tokens)
{
    uint8_t *page;
    tk_error err;
    if (!tk_prefix_disk_make_room(disk, 1) || tk_kv_take(disk->setup.pool, &page, &err) != TK_OK) return false;
    tk_page_label label; /* the index's copy was never checksummed */
    const int before = sequence->length;
    const bool loaded = tk_prefix_disk_read(disk, &file->label.key, &label, page) &&
                        tk_sequence_usable(sequence, n_tokens, label.n_exact) == n_tokens &&
                        tk_sequence_adopt(sequence, index, page, label.key.tokens, n_tokens,
                                          TK_MIN(label.n_exact, n_tokens), &err) == TK_OK;
    tk_kv_release(disk->setup.pool, page);
    pthread_mutex_lock(&disk->mutex);
    disk->usage.loaded_tokens += (uint64_t)(sequence->length - before);
    pthread_mutex_unlock(&disk->mutex);
    return loaded;
}

static tk_prefix_id id_of_full_pages(tk_sequence *sequence)
{
    tk_hashed_pages *hashed = &sequence->hashed;
    if (!hashed->n_pages) hashed->id = sequence->salt;
    for (; hashed->n_pages < sequence->length / TK_PAGE_TOKENS; hashed->n_pages++) {
        const tk_page_key key = tk_page_key_of(hashed->id, sequence->tokens, sequence->length, hashed->n_pages);
        hashed->id = tk_prefix_id_of(&key);
    }
    return hashed->id;
}

bool tk_prefix_disk_extend(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                           double compute_ns, int64_t deadline_ns)
{
    const int at_first = sequence->length;
    while (sequence->length < n_tokens) {
        const int index = sequence->length / TK_PAGE_TOKENS, held = sequence->length % TK_PAGE_TOKENS;
        const tk_page_key key = tk_page_key_of(id_of_full_pages(sequence), tokens, n_tokens, index);
        tk_stored_page file;
        const int n_found = tk_prefix_disk_find(disk, sequence, &key, &file);
        if (n_found <= held) return false;
        /* A whole page counts in full, since it opens the way to the next. */
        const int n_saved = n_found == TK_PAGE_TOKENS ? n_found : n_found - held;
        if (!tk_prefix_disk_is_faster(disk, n_saved, compute_ns > 0 ? compute_ns : file.label.compute_ns)) return false;
        if (sequence->length > at_first && tk_now_ns() >= deadline_ns) return true;
        if (!load(disk, &file, sequence, index, n_found) || n_found < TK_PAGE_TOKENS) return false;
    }
    return false;
}

/* ---- Keeping. The caller holds the mutex. */

/* Decides what the folder needs for one page, and says whether that is anything worth a batch of writes. */
static bool plan_page(tk_prefix_disk *disk, tk_due_page *due)
{
    const tk_page_label *label = &due->file.label;
    int n_common;
    const tk_stored_page *closest = (tk_stored_page *)tk_prefix_set_closest(&disk->index, &label->key, &n_common);
    const int n_new = label->key.n_tokens - n_common;
    if (!closest || (n_new > 0 && (label->key.n_tokens == TK_PAGE_TOKENS || n_new >= MIN_NEW_TOKENS))) {
        if (closest && closest->label.key.n_tokens == n_common) due->n_shorter = n_common;
        return true;
    }
    if (n_new == 0 && closest->label.key.n_tokens == n_common) {
        due->must_write = closest->label.n_exact < label->n_exact;
    } else {
        due->file = (tk_stored_page){closest->label, closest->id, due->file.used_ns}; /* it serves: only mark it */
        due->page = NULL;
    }
    return due->must_write || fabs((double)due->file.used_ns - (double)closest->used_ns) > MARK_EVERY_NS;
}

static tk_due_page *add_entry(tk_prefix_disk *disk, const tk_stored_page *file)
{
    tk_due_page *entry = disk->waiting_files.count < TK_DISK_MAX_WAITING ? tk_malloc(sizeof *entry) : NULL;
    if (!entry) return NULL;
    *entry = (tk_due_page){.file = *file};
    if (!tk_prefix_set_add(&disk->waiting_files, &(tk_page_key *){&entry->file.label.key}, 1)) {
        tk_free(entry);
        return NULL;
    }
    STAILQ_INSERT_TAIL(&disk->waiting, entry, link);
    return entry;
}

/* A file has one entry, with the first page that is offered for it. */
static void submit(tk_prefix_disk *disk, tk_due_page due)
{
    tk_due_page *entry = (tk_due_page *)tk_prefix_set_find(&disk->waiting_files, &due.file.label.key);
    if (!entry && !(entry = add_entry(disk, &due.file))) return;
    entry->file.used_ns = due.file.used_ns;
    if (entry->page || !due.page) return;
    due.link = entry->link;
    *entry = due;
    tk_kv_retain(entry->page);
}

bool tk_prefix_disk_plan_file(tk_prefix_disk *disk, tk_due_page due, bool submits)
{
    const bool needed = !tk_prefix_set_find(&disk->index, &due.file.label.key) || plan_page(disk, &due);
    if (submits) submit(disk, due);
    return needed;
}

/* Window files count as a little older than all of the prefix's other files, without which they are of no use. A pinned
 * one that the sequence does not hold is only marked as used. */
static bool plan_windows(tk_prefix_disk *disk, const tk_sequence *sequence, int row, tk_due_page due, bool submits)
{
    bool needed = false;
    const tk_page_key row_key = due.file.label.key;
    due.file.used_ns -= (int64_t)sequence->kv.count * 1000;
    for (due.part = 1; due.part < disk->setup.shape.n_parts; due.part++) {
        tk_due_page window = due;
        window.file.label.key = tk_part_key(row_key, due.part);
        window.file.id = tk_prefix_id_of(&window.file.label.key);
        window.page = tk_sequence_row(sequence, row)[due.part];
        if (!window.page && !tk_prefix_set_find(&disk->index, &window.file.label.key)) continue;
        needed |= plan_page(disk, &window);
        if (submits) submit(disk, window);
    }
    return needed;
}

bool tk_prefix_disk_plan_prefix(tk_prefix_disk *disk, const tk_sequence *sequence, int n_tokens, double compute_ns,
                                bool submits)
{
    const int64_t now_ns = tk_calendar_ns();
    tk_prefix_id parent = sequence->salt;
    bool needed = false;
    for (int index = 0; index * TK_PAGE_TOKENS < n_tokens; index++) {
        const tk_page_key key = tk_page_key_of(parent, sequence->tokens, n_tokens, index);
        parent = tk_prefix_id_of(&key);
        const tk_page_label label = {key, tk_sequence_exact_in_page(sequence, index, key.n_tokens), (float)compute_ns};
        /* Later pages count as a little older, so that a prefix is evicted from its end. */
        tk_due_page due = {.file = {label, parent, now_ns - (int64_t)index * 1000},
                           .page = tk_sequence_row(sequence, index)[0]};
        if (tk_sequence_is_pinned(sequence, index)) needed |= plan_windows(disk, sequence, index, due, submits);
        if (!disk->setup.shape.has_full) continue;
        needed |= plan_page(disk, &due);
        if (submits) submit(disk, due);
    }
    return needed;
}

void tk_prefix_disk_keep(tk_prefix_disk *disk, const tk_sequence *sequence, int n_tokens, double compute_ns)
{
    if (n_tokens < TK_PAGE_TOKENS || !tk_prefix_disk_is_faster(disk, TK_PAGE_TOKENS, compute_ns)) return;
    pthread_mutex_lock(&disk->mutex);
    /* All of a prefix is marked together, so that its start is never older than its end. */
    if (tk_now_ns() >= disk->resting_until_ns &&
        tk_prefix_disk_plan_prefix(disk, sequence, n_tokens, compute_ns, false)) {
        tk_prefix_disk_plan_prefix(disk, sequence, n_tokens, compute_ns, true);
        pthread_cond_broadcast(&disk->changed);
    }
    pthread_mutex_unlock(&disk->mutex);
}

static void release_pages(const tk_prefix_disk *disk, tk_due_pages *list)
{
    for (tk_due_page *at = STAILQ_FIRST(list); at; at = STAILQ_NEXT(at, link)) {
        if (at->page) tk_kv_release(disk->setup.pool, at->page);
        at->page = NULL;
    }
}

void tk_prefix_disk_release(tk_prefix_disk *disk, bool unwritten)
{
    pthread_mutex_lock(&disk->mutex);
    if (unwritten) {
        release_pages(disk, &disk->waiting);
        release_pages(disk, &disk->writing);
    }
    release_pages(disk, &disk->written);
    for (tk_due_page *done; (done = STAILQ_FIRST(&disk->written)); tk_free(done))
        STAILQ_REMOVE_HEAD(&disk->written, link);
    pthread_mutex_unlock(&disk->mutex);
}

void tk_prefix_disk_flush(tk_prefix_disk *disk)
{
    pthread_mutex_lock(&disk->mutex);
    disk->hurry = true;
    pthread_cond_broadcast(&disk->changed);
    while (!STAILQ_EMPTY(&disk->waiting) || !STAILQ_EMPTY(&disk->writing))
        pthread_cond_wait(&disk->changed, &disk->mutex);
    disk->hurry = false;
    pthread_mutex_unlock(&disk->mutex);
    tk_prefix_disk_release(disk, false);
}
