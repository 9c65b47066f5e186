/* A recurrent model's snapshots in the disk tier. One is a file for the KV page in which it lies and a file for each
 * page of its state, so the folder's limits and checks apply as they are. It is used only if all of them can be read.
 *
 * Their keys are no ordinary page's: the first has its parent's bits inverted, and the others one negative token. */
#include "base/clock.h"
#include "engine/cache/prefix_disk_internal.h"

static tk_page_key head_key(tk_prefix_id parent, const int32_t *tokens, int n_tokens, int index)
{
    return tk_page_key_of((tk_prefix_id){{~parent.words[0], ~parent.words[1]}}, tokens, n_tokens, index);
}

static tk_page_key part_key(tk_prefix_id head, int part)
{
    return (tk_page_key){.parent = head, .n_tokens = 1, .tokens = {-1 - part}};
}

static tk_prefix_id id_after(tk_prefix_id parent, const int32_t *tokens, int index)
{
    const tk_page_key key = tk_page_key_of(parent, tokens, (index + 1) * TK_PAGE_TOKENS, index);
    return tk_prefix_id_of(&key);
}

static bool may_use(const tk_sequence *sequence, const tk_page_label *label)
{
    return tk_sequence_usable(sequence, label->key.n_tokens, label->n_exact) == label->key.n_tokens;
}

/* The caller holds the mutex. */
static bool is_whole(tk_prefix_disk *disk, const tk_sequence *sequence, const tk_stored_page *head)
{
    for (int part = 0; part < disk->setup.recurrent.n_pages; part++) {
        const tk_page_key key = part_key(head->id, part);
        const tk_stored_page *file = (tk_stored_page *)tk_prefix_set_find(&disk->index, &key);
        if (!file || !may_use(sequence, &file->label)) return false;
    }
    return may_use(sequence, &head->label);
}

typedef struct {
    int length; /* 0 for none */
    tk_page_label head;
} snapshot;

/* The last one within the tokens that the sequence may use. */
static snapshot find(tk_prefix_disk *disk, const tk_sequence *sequence, const int32_t *tokens, int n_tokens)
{
    snapshot best = {0};
    tk_prefix_id parent = sequence->salt;
    pthread_mutex_lock(&disk->mutex);
    for (int index = 0; index * TK_PAGE_TOKENS < n_tokens; index++) {
        if (index) parent = id_after(parent, tokens, index - 1);
        tk_page_key key = head_key(parent, tokens, n_tokens, index);
        const tk_stored_page *head;
        while ((head = (tk_stored_page *)tk_prefix_set_longest_start(&disk->index, key)) &&
               !is_whole(disk, sequence, head))
            key.n_tokens = head->label.key.n_tokens - 1;
        if (head) best = (snapshot){index * TK_PAGE_TOKENS + head->label.key.n_tokens, head->label};
    }
    pthread_mutex_unlock(&disk->mutex);
    return best;
}

static int page_start(int length)
{
    return (length - 1) / TK_PAGE_TOKENS * TK_PAGE_TOKENS;
}

static bool read_state(tk_prefix_disk *disk, const tk_sequence *sequence, const tk_page_key *head,
                       const tk_recurrent_state *state, bool *is_exact)
{
    const tk_prefix_id id = tk_prefix_id_of(head);
    for (int part = 0; part < state->layout.n_pages; part++) {
        const tk_page_key key = part_key(id, part);
        tk_page_label label;
        if (!tk_prefix_disk_read(disk, &key, &label, state->pages[part]) || !may_use(sequence, &label)) return false;
        *is_exact &= label.n_exact > 0;
    }
    return true;
}

/* The sequence has the pages before the snapshot's. */
static void load(tk_prefix_disk *disk, tk_sequence *sequence, const snapshot *stored)
{
    tk_kv_pool *pool = disk->setup.pool;
    const tk_page_key *key = &stored->head.key;
    uint8_t *page;
    tk_error unused;
    if (!tk_prefix_disk_make_room(disk, 1 + (size_t)disk->setup.recurrent.n_pages) ||
        tk_kv_take(pool, &page, &unused) != TK_OK)
        return;
    tk_recurrent_state *state;
    tk_page_label label;
    bool is_exact = true;
    if (tk_recurrent_take(pool, &disk->setup.recurrent, &state, &unused) == TK_OK &&
        tk_prefix_disk_read(disk, key, &label, page) && may_use(sequence, &label) &&
        read_state(disk, sequence, key, state, &is_exact) &&
        tk_sequence_adopt(sequence, page_start(stored->length) / TK_PAGE_TOKENS, page, key->tokens, key->n_tokens,
                          label.n_exact, &unused) == TK_OK) {
        tk_sequence_adopt_state(sequence, state, is_exact);
        pthread_mutex_lock(&disk->mutex);
        disk->usage.loaded_tokens += (uint64_t)key->n_tokens;
        pthread_mutex_unlock(&disk->mutex);
    }
    tk_recurrent_release(pool, state);
    tk_kv_release(pool, page);
}

/* Whether reading its files takes less time than computing the tokens that it adds. */
static bool pays(const tk_prefix_disk *disk, int n_tokens, double compute_ns)
{
    const int n_files = TK_CEIL_DIV(n_tokens, TK_PAGE_TOKENS) + disk->setup.recurrent.n_pages;
    return tk_prefix_disk_is_faster(disk, (double)n_tokens / n_files, compute_ns);
}

bool tk_prefix_disk_resume(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                           double compute_ns, int64_t deadline_ns)
{
    /* Where a file is missing or damaged, an earlier snapshot may still be within reach. */
    for (snapshot stored; (stored = find(disk, sequence, tokens, n_tokens)).length > sequence->state.length;
         n_tokens = TK_MIN(stored.length - 1, sequence->length + TK_PAGE_TOKENS)) {
        if (!pays(disk, stored.length - sequence->state.length, compute_ns > 0 ? compute_ns : stored.head.compute_ns))
            break;
        const int start = page_start(stored.length);
        tk_error unused;
        tk_prefix_cache_extend(disk->setup.memory, sequence, tokens, start, &unused);
        if (tk_prefix_disk_extend(disk, sequence, tokens, start, compute_ns, deadline_ns)) return true;
        if (sequence->length >= start) load(disk, sequence, &stored);
    }
    tk_sequence_truncate(sequence, sequence->length);
    return false;
}

/* The caller holds the mutex. The files of a snapshot that is not the sequence's own are only marked as used. */
static bool plan(tk_prefix_disk *disk, const tk_sequence *sequence, const snapshot *kept, bool submits)
{
    const int start = page_start(kept->length), index = start / TK_PAGE_TOKENS;
    const tk_recurrent_state *own = kept->length == sequence->state.length ? sequence->state.of : NULL;
    /* Older than its pages, without which it is of no use. */
    const int64_t used_ns = tk_calendar_ns() - (int64_t)(index + 1) * 1000;
    bool needed = tk_prefix_disk_plan_prefix(disk, sequence, start, kept->head.compute_ns, submits);

    const tk_prefix_id id = tk_prefix_id_of(&kept->head.key);
    const tk_due_page head = {.file = {kept->head, id, used_ns},
                              .page = own ? tk_sequence_row(sequence, index)[0] : NULL};
    needed |= tk_prefix_disk_plan_file(disk, head, submits);
    for (int part = 0; part < disk->setup.recurrent.n_pages; part++) {
        const tk_page_label label = {part_key(id, part), own && kept->head.n_exact == kept->head.key.n_tokens, 0};
        const tk_due_page due = {.file = {label, tk_prefix_id_of(&label.key), used_ns},
                                 .page = own ? own->pages[part] : NULL,
                                 .state_bytes = tk_recurrent_used_bytes(&disk->setup.recurrent, part)};
        needed |= tk_prefix_disk_plan_file(disk, due, submits);
    }
    return needed;
}

void tk_prefix_disk_keep_snapshot(tk_prefix_disk *disk, const tk_sequence *sequence, double compute_ns)
{
    const int length = sequence->state.length;
    if (length < TK_PAGE_TOKENS || !pays(disk, length, compute_ns)) return;
    /* A state is as large as thousands of tokens' pages, so writing each turn's would soon use up the day's writes. */
    snapshot kept = find(disk, sequence, sequence->tokens, length);
    if (kept.length == length || kept.length < length - length / 4) {
        tk_prefix_id parent = sequence->salt;
        const int index = page_start(length) / TK_PAGE_TOKENS;
        for (int i = 0; i < index; i++) parent = id_after(parent, sequence->tokens, i);
        kept = (snapshot){length,
                          {head_key(parent, sequence->tokens, length, index), tk_sequence_exact_at_state(sequence),
                           (float)compute_ns}};
    }
    pthread_mutex_lock(&disk->mutex);
    if (tk_now_ns() >= disk->resting_until_ns && plan(disk, sequence, &kept, false)) {
        plan(disk, sequence, &kept, true);
        pthread_cond_broadcast(&disk->changed);
    }
    pthread_mutex_unlock(&disk->mutex);
}
