/* The one ledger of a runtime's memory, with an account for each model. Thread-safe.
 *
 * A model reserves its fixed memory (weights, working buffers, the devices' copies) and a minimum of KV pages, which
 * are never refused. It takes further pages as it goes, while the budget and the system have them to spare. Pages that
 * only a prefix cache holds count as free, since each cache is cut back to its limit within a second.
 *
 * Without a budget, the ledger follows what the system and the cgroup have free at each moment, so that several
 * programs can share a machine. */
#ifndef TK_LEDGER_H
#define TK_LEDGER_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/quota.h"

typedef struct tk_ledger tk_ledger;

/* The fields of both structs are the ledger's own, but for the quota. Neither may move. */
typedef struct tk_account {
    tk_quota quota; /* for the KV pool */
    tk_ledger *ledger;
    bool has_own_budget;
    size_t fixed_bytes, least_kv_bytes;
    size_t kv_bytes, cached_bytes; /* the second is a part of the first */
    size_t untouched_bytes;        /* granted, but not yet counted by the system */
    LIST_ENTRY(tk_account) link;
} tk_account;

/* Asked before an account is refused a page that it needs. Returns true if it has freed memory, and is then asked
 * again if that was too little. It runs on the thread that wants the page, with no lock of the ledger's held. */
typedef struct {
    bool (*make_room)(void *context, const tk_account *account);
    void *context;
} tk_reclaimer;

struct tk_ledger {
    pthread_mutex_t admission, mutex;
    size_t budget_bytes;
    tk_reclaimer reclaimer;
    LIST_HEAD(, tk_account) accounts;
};

void tk_ledger_init(tk_ledger *ledger);
void tk_ledger_free(tk_ledger *ledger);

/* The most that all models may take together; 0 for none. */
void tk_ledger_set_budget(tk_ledger *ledger, size_t budget_bytes);

void tk_ledger_set_reclaimer(tk_ledger *ledger, tk_reclaimer reclaimer); /* while no model is bound */

/* What one more model could have now. It fits if tk_engine_measure() gives no more than this. */
size_t tk_ledger_available(tk_ledger *ledger);

/* Around asking what is available and reserving it, so that two models are not promised the same memory. */
void tk_ledger_begin_admission(tk_ledger *ledger);
void tk_ledger_end_admission(tk_ledger *ledger);

void tk_account_open(tk_account *account, tk_ledger *ledger);
void tk_account_close(tk_account *account);

/* A model that `has_own_budget` keeps within that by itself, so it is refused only what it can do without. */
void tk_account_reserve(tk_account *account, size_t fixed_bytes, size_t least_kv_bytes, bool has_own_budget);

/* Asks the reclaimer for memory that is not for KV pages. Returns whether it has freed any. */
bool tk_account_ask_for_room(const tk_account *account);

/* Says that what was granted has been written, so that the system's own count includes it. */
void tk_account_settle(tk_account *account);

/* How much more would be available if this model were unloaded. */
size_t tk_account_committed(const tk_account *account);

/* Notes how much of the model's KV memory is only cache, and returns the most that should be. Unless the user has set
 * a budget or the cache's size, that is half of what would be free without it, and at most half of `pool_bytes`. */
size_t tk_account_cache_limit(tk_account *account, size_t cached_bytes, size_t pool_bytes, bool has_own_size);

#endif
