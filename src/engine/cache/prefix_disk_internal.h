/* What the disk tier's two threads share. */
#ifndef TK_PREFIX_DISK_INTERNAL_H
#define TK_PREFIX_DISK_INTERNAL_H

#include <sys/queue.h>

#include "base/thread.h"
#include "engine/cache/prefix_disk.h"
#include "engine/cache/prefix_folder.h"

/* A file of this fingerprint, as last seen. */
typedef struct {
    tk_page_label label;
    tk_prefix_id id;
    int64_t used_ns;
} tk_stored_page;

/* A page whose file is to be marked as used, or written if it is absent. */
typedef struct tk_due_page {
    tk_stored_page file;
    uint8_t *page;      /* held; NULL once the engine's thread has taken it back */
    bool must_write;    /* the file is absent, or less exact */
    int n_shorter;      /* the tokens of a file that holds only the start of this page; or 0 */
    int part;           /* of its row */
    size_t state_bytes; /* that a page of a recurrent state uses; 0 for keys and values */
    STAILQ_ENTRY(tk_due_page) link;
} tk_due_page;

typedef STAILQ_HEAD(tk_due_pages, tk_due_page) tk_due_pages;

/* The folder, for all models: as it was last listed, and with this process's changes since. */
typedef struct {
    tk_page_files listing; /* oldest first */
    size_t n_passed;       /* of those, by eviction */
    size_t n_files;
    uint64_t total_bytes;
} tk_folder_survey;

enum { TK_READ_SAMPLES = 5 };

struct tk_prefix_disk {
    tk_prefix_disk_setup setup; /* with the defaults filled in */
    tk_prefix_folder folder;
    pthread_t writer;
    bool has_writer;

    /* The writer's. */
    uint8_t *copy; /* the page that it is writing */
    tk_folder_survey survey;

    /* The engine's thread's: how long the latest pages took to read. */
    int64_t read_ns[TK_READ_SAMPLES], last_read_at_ns;
    uint64_t n_reads;

    pthread_mutex_t mutex; /* guards the rest, and is never held across a system call on a file */
    pthread_cond_t changed;
    tk_prefix_set index;                    /* of tk_stored_page */
    tk_due_pages waiting, writing, written; /* only the writer changes the second list */
    tk_prefix_set waiting_files;            /* the first list again, by key */
    int64_t resting_until_ns;               /* after a limit or a fault, nothing is kept for a while */
    bool hurry, stopping;
    tk_prefix_disk_usage usage;
};

static inline int64_t tk_calendar_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* These take the mutex themselves. */
void tk_prefix_disk_report(tk_prefix_disk *disk, const char *consequence, const tk_error *fault);
void tk_prefix_disk_forget(tk_prefix_disk *disk, const tk_page_key *key);

/* By the latest reads: whether a page is read sooner than this many tokens are computed. */
bool tk_prefix_disk_is_faster(const tk_prefix_disk *disk, double n_tokens, double compute_ns);

/* Reads a file into a page, and the label that was checksummed with it. A file that fails is forgotten. */
bool tk_prefix_disk_read(tk_prefix_disk *disk, const tk_page_key *key, tk_page_label *label, uint8_t *page);

/* How many of the key's tokens the closest file can supply. */
int tk_prefix_disk_find(tk_prefix_disk *disk, const tk_sequence *sequence, const tk_page_key *key,
                        tk_stored_page *found);

/* Evicts from memory until the pool has this many pages free. False if it cannot. */
bool tk_prefix_disk_make_room(const tk_prefix_disk *disk, size_t n_pages);

/* The caller of these holds the mutex. They say whether the writer is needed, and with `submits` hand it the work: a
 * sequence's first n_tokens, or a page that has a file to itself. */
bool tk_prefix_disk_plan_prefix(tk_prefix_disk *disk, const tk_sequence *sequence, int n_tokens, double compute_ns,
                                bool submits);
bool tk_prefix_disk_plan_file(tk_prefix_disk *disk, tk_due_page due, bool submits);

/* The rest is the writer's, and for before it starts. */

/* Lists the folder, which brings the survey and the index up to date. Removes what killed writers left, and
 * outdated files. */
tk_status tk_prefix_survey_take(tk_prefix_disk *disk, tk_error *err);

/* Removes files last used before `used_ns` until n_more further ones fit. False if the listed ones are not enough. */
bool tk_prefix_survey_evict(tk_prefix_disk *disk, size_t n_more, int64_t used_ns);

/* Removes the file of one of this fingerprint's pages, if there is one. */
void tk_prefix_survey_remove(tk_prefix_disk *disk, const tk_page_key *key);

/* Tells the index of a file that has been marked as used, or written. */
void tk_prefix_survey_note(tk_prefix_disk *disk, const tk_stored_page *file);

void *tk_prefix_disk_run_writer(void *argument);

#endif
