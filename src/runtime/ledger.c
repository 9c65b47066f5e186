#include "runtime/ledger.h"

#include "base/system/budget.h"
#include "base/util.h"

static size_t minus(size_t a, size_t b)
{
    return a - TK_MIN(a, b);
}

static size_t committed_bytes(const tk_account *account)
{
    return account->fixed_bytes + TK_MAX(minus(account->kv_bytes, account->cached_bytes), account->least_kv_bytes);
}

typedef struct {
    size_t committed_bytes, cached_bytes, untouched_bytes;
    size_t unused_bytes; /* of the least KV memory */
    size_t n_accounts;
} totals;

/* The caller holds the mutex. */
static totals add_up(const tk_ledger *ledger)
{
    totals all = {0};
    for (const tk_account *at = LIST_FIRST(&ledger->accounts); at; at = LIST_NEXT(at, link)) {
        all.committed_bytes += committed_bytes(at);
        all.cached_bytes += minus(at->fixed_bytes + at->kv_bytes, committed_bytes(at));
        all.untouched_bytes += at->untouched_bytes;
        all.unused_bytes += minus(at->least_kv_bytes, at->kv_bytes);
        all.n_accounts++;
    }
    return all;
}

void tk_ledger_init(tk_ledger *ledger)
{
    *ledger = (tk_ledger){.admission = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void tk_ledger_free(tk_ledger *ledger)
{
    pthread_mutex_destroy(&ledger->admission);
    pthread_mutex_destroy(&ledger->mutex);
}

void tk_ledger_set_budget(tk_ledger *ledger, size_t budget_bytes)
{
    pthread_mutex_lock(&ledger->mutex);
    ledger->budget_bytes = budget_bytes;
    pthread_mutex_unlock(&ledger->mutex);
}

void tk_ledger_set_reclaimer(tk_ledger *ledger, tk_reclaimer reclaimer)
{
    ledger->reclaimer = reclaimer;
}

size_t tk_ledger_available(tk_ledger *ledger)
{
    pthread_mutex_lock(&ledger->mutex);
    const totals all = add_up(ledger);
    const size_t size_bytes = ledger->budget_bytes ? minus(ledger->budget_bytes, all.committed_bytes)
                                                   : minus(tk_budget_default_bytes() + all.cached_bytes,
                                                           all.untouched_bytes + all.unused_bytes);
    pthread_mutex_unlock(&ledger->mutex);
    return size_bytes;
}

void tk_ledger_begin_admission(tk_ledger *ledger)
{
    pthread_mutex_lock(&ledger->admission);
}

void tk_ledger_end_admission(tk_ledger *ledger)
{
    pthread_mutex_unlock(&ledger->admission);
}

static bool may_grow(const tk_account *account, size_t size_bytes, bool is_needed)
{
    const tk_ledger *ledger = account->ledger;
    const bool is_reserved = account->kv_bytes + size_bytes <= account->least_kv_bytes;
    if (is_needed && (is_reserved || account->has_own_budget)) return true;
    const totals all = add_up(ledger);
    const size_t others_bytes = all.committed_bytes - committed_bytes(account);
    if (ledger->budget_bytes && !account->has_own_budget && !is_reserved &&
        others_bytes + account->fixed_bytes + account->kv_bytes + size_bytes > ledger->budget_bytes)
        return false;
    const size_t free_bytes = minus(tk_memory_free_bytes(), all.untouched_bytes);
    return free_bytes >= size_bytes + tk_memory_headroom(is_needed ? 0 : free_bytes + account->kv_bytes);
}

static bool try_to_take(tk_account *account, size_t size_bytes, bool is_needed)
{
    pthread_mutex_lock(&account->ledger->mutex);
    const bool is_granted = may_grow(account, size_bytes, is_needed);
    if (is_granted) {
        account->kv_bytes += size_bytes;
        account->untouched_bytes += size_bytes;
    }
    pthread_mutex_unlock(&account->ledger->mutex);
    return is_granted;
}

bool tk_account_ask_for_room(const tk_account *account)
{
    const tk_reclaimer *reclaimer = &account->ledger->reclaimer;
    return reclaimer->make_room && reclaimer->make_room(reclaimer->context, account);
}

static bool take(tk_quota *quota, size_t size_bytes, bool is_needed)
{
    tk_account *account = (tk_account *)quota;
    while (!try_to_take(account, size_bytes, is_needed))
        if (!is_needed || !tk_account_ask_for_room(account)) return false;
    return true;
}

static void give_back(tk_quota *quota, size_t size_bytes)
{
    tk_account *account = (tk_account *)quota;
    pthread_mutex_lock(&account->ledger->mutex);
    account->kv_bytes -= size_bytes;
    account->cached_bytes = minus(account->cached_bytes, size_bytes);
    pthread_mutex_unlock(&account->ledger->mutex);
}

void tk_account_open(tk_account *account, tk_ledger *ledger)
{
    *account = (tk_account){.quota = {take, give_back}, .ledger = ledger};
    pthread_mutex_lock(&ledger->mutex);
    LIST_INSERT_HEAD(&ledger->accounts, account, link);
    pthread_mutex_unlock(&ledger->mutex);
}

void tk_account_close(tk_account *account)
{
    pthread_mutex_lock(&account->ledger->mutex);
    LIST_REMOVE(account, link);
    pthread_mutex_unlock(&account->ledger->mutex);
}

void tk_account_reserve(tk_account *account, size_t fixed_bytes, size_t least_kv_bytes, bool has_own_budget)
{
    pthread_mutex_lock(&account->ledger->mutex);
    account->fixed_bytes = account->untouched_bytes = fixed_bytes;
    account->least_kv_bytes = least_kv_bytes;
    account->has_own_budget = has_own_budget;
    pthread_mutex_unlock(&account->ledger->mutex);
}

void tk_account_settle(tk_account *account)
{
    pthread_mutex_lock(&account->ledger->mutex);
    account->untouched_bytes = 0;
    pthread_mutex_unlock(&account->ledger->mutex);
}

size_t tk_account_committed(const tk_account *account)
{
    pthread_mutex_lock(&account->ledger->mutex);
    const size_t size_bytes = committed_bytes(account);
    pthread_mutex_unlock(&account->ledger->mutex);
    return size_bytes;
}

/* A cache may fill its model's own reserve. Of the budget that no model has reserved, it may have what the other caches
 * leave, and at least an equal share. */
static size_t share_of_budget(const tk_account *account, const totals *all)
{
    const size_t spare_bytes = minus(account->ledger->budget_bytes, all->committed_bytes);
    const size_t own_bytes = minus(account->fixed_bytes + account->kv_bytes, committed_bytes(account));
    const size_t reserve_bytes = minus(account->least_kv_bytes, account->kv_bytes - account->cached_bytes);
    return reserve_bytes +
           TK_MAX(minus(spare_bytes, all->cached_bytes - own_bytes), spare_bytes / TK_MAX(all->n_accounts, 1));
}

size_t tk_account_cache_limit(tk_account *account, size_t cached_bytes, size_t pool_bytes, bool has_own_size)
{
    tk_ledger *ledger = account->ledger;
    const size_t free_bytes = tk_memory_free_bytes() + cached_bytes;
    pthread_mutex_lock(&ledger->mutex);
    account->cached_bytes = TK_MIN(cached_bytes, account->kv_bytes);
    const totals all = add_up(ledger);
    size_t limit_bytes = TK_MIN(minus(free_bytes, all.untouched_bytes + tk_memory_headroom(free_bytes)), pool_bytes);
    if (!account->has_own_budget && ledger->budget_bytes)
        limit_bytes = TK_MIN(limit_bytes, share_of_budget(account, &all));
    else if (!account->has_own_budget && !has_own_size)
        limit_bytes /= 2;
    pthread_mutex_unlock(&ledger->mutex);
    return limit_bytes;
}
