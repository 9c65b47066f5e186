/* A page is always more recently used than those under it, so the oldest is a leaf. No page's tokens are the start of a
 * sibling's: the longer replaces the shorter. Snapshots, of which several may lie within one page, have a set of
 * their own. A page's note is its node, so that a long prompt is not looked up from its start for every pass. */
#include "engine/cache/prefix_cache.h"

#include <string.h>
#include <sys/queue.h>

#include "base/memory.h"
#include "engine/cache/prefix_set.h"
#include "engine/cache/window_search.h"

typedef struct node {
    tk_page_key key;
    uint8_t *page; /* NULL in part 0 of a model without full layers */
    int part;
    int n_exact;               /* of its tokens */
    int n_storable;            /* its leading tokens that a sequence without `no_store` has added */
    tk_recurrent_state *state; /* a snapshot's, after the key's tokens; exact if they all are */
    struct node *parent;
    size_t n_children;
    bool is_continued; /* by storable tokens; known only during a visit */
    TAILQ_ENTRY(node) by_age;
} node;

struct tk_prefix_cache {
    tk_kv_pool *pool;
    size_t max_pages;
    size_t n_pages;
    tk_prefix_set set, snapshots;
    TAILQ_HEAD(ages, node) oldest_first;
    uint64_t evicted_tokens;
};

tk_status tk_prefix_cache_create(tk_kv_pool *pool, size_t max_pages, tk_prefix_cache **out, tk_error *err)
{
    *out = tk_malloc(sizeof **out);
    if (!*out) return tk_fail_memory(err, "creating the prefix cache");
    **out = (tk_prefix_cache){.pool = pool, .max_pages = max_pages};
    TAILQ_INIT(&(*out)->oldest_first);
    return TK_OK;
}

void tk_prefix_cache_destroy(tk_prefix_cache *cache)
{
    if (!cache) return;
    tk_prefix_cache_clear(cache);
    tk_free(cache->set.keys);
    tk_free(cache->snapshots.keys);
    tk_free(cache);
}

static tk_prefix_set *set_of(tk_prefix_cache *cache, const node *member)
{
    return member->state ? &cache->snapshots : &cache->set;
}

static size_t state_pages(const node *holder)
{
    return holder->state ? (size_t)holder->state->layout.n_pages : 0;
}

static void release_page(tk_prefix_cache *cache, const node *holder)
{
    if (!holder->page) return;
    cache->n_pages--;
    if (!holder->state) *tk_kv_note(holder->page) = NULL;
    tk_kv_release(cache->pool, holder->page);
}

static void forget(tk_prefix_cache *cache, node *gone)
{
    if (!gone->state && !gone->part) cache->evicted_tokens += (uint64_t)gone->key.n_tokens;
    cache->n_pages -= state_pages(gone);
    tk_recurrent_release(cache->pool, gone->state);
    TAILQ_REMOVE(&cache->oldest_first, gone, by_age);
    release_page(cache, gone);
    tk_free(gone);
}

static void remove_leaf(tk_prefix_cache *cache, node *leaf)
{
    if (leaf->parent) leaf->parent->n_children--;
    tk_prefix_set_remove(set_of(cache, leaf), &leaf->key);
    forget(cache, leaf);
}

void tk_prefix_cache_clear(tk_prefix_cache *cache)
{
    while (cache->set.count) forget(cache, (node *)cache->set.keys[--cache->set.count]);
    while (cache->snapshots.count) forget(cache, (node *)cache->snapshots.keys[--cache->snapshots.count]);
}

static bool is_in_use(const node *leaf)
{
    return leaf->state ? leaf->state->holders > 1 || tk_kv_is_shared(leaf->state->pages[0])
                       : tk_kv_is_shared(leaf->page);
}

bool tk_prefix_cache_evict(tk_prefix_cache *cache)
{
    /* Only the pages of running sequences are passed over. */
    for (node *at = TAILQ_FIRST(&cache->oldest_first); at; at = TAILQ_NEXT(at, by_age)) {
        if (at->n_children || is_in_use(at)) continue;
        remove_leaf(cache, at);
        return true;
    }
    return false;
}

static tk_page_key key_under(const tk_sequence *sequence, const node *parent, const int32_t *tokens, int n_tokens,
                             int index)
{
    return tk_page_key_of(parent ? (tk_prefix_id){{(uintptr_t)parent}} : sequence->salt, tokens, n_tokens, index);
}

/* How many of the sequence's pages, within n_tokens, need no search; and the node of the last, or NULL. */
static int known_pages(const tk_sequence *sequence, int n_tokens, node **last)
{
    for (int n_pages = TK_MIN(sequence->length, n_tokens) / TK_PAGE_TOKENS; n_pages > 0; n_pages--) {
        const uint8_t *page = tk_sequence_row(sequence, n_pages - 1)[0];
        *last = page ? *tk_kv_note(page) : NULL;
        if (*last && (*last)->key.n_tokens == TK_PAGE_TOKENS) return n_pages;
    }
    *last = NULL;
    return 0;
}

tk_status tk_prefix_cache_extend(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                                 tk_error *err)
{
    node *at;
    int index = known_pages(sequence, n_tokens, &at);
    for (int n_common = TK_PAGE_TOKENS; n_common == TK_PAGE_TOKENS && index * TK_PAGE_TOKENS < n_tokens; index++) {
        const tk_page_key key = key_under(sequence, at, tokens, n_tokens, index);
        at = (node *)tk_prefix_set_closest(&cache->set, &key, &n_common);
        if (at) n_common = tk_sequence_usable(sequence, n_common, at->n_exact);
        if (at && index * TK_PAGE_TOKENS + n_common > sequence->length)
            TK_TRY(
                tk_sequence_adopt(sequence, index, at->page, key.tokens, n_common, TK_MIN(at->n_exact, n_common), err));
    }
    return TK_OK;
}

/* How many of the key's tokens a part of its row has, in a form that the sequence may use. */
static int find_part(tk_prefix_cache *cache, const tk_sequence *sequence, tk_page_key key, int part, node **found)
{
    int n_common;
    key = tk_part_key(key, part);
    *found = (node *)tk_prefix_set_closest(&cache->set, &key, &n_common);
    return *found ? tk_sequence_usable(sequence, n_common, (*found)->n_exact) : 0;
}

static int window_tokens(tk_prefix_cache *cache, const tk_sequence *sequence, const tk_page_key *key)
{
    int n_tokens = key->n_tokens;
    node *unused;
    for (int part = 1; n_tokens && part < tk_sequence_shape(sequence)->n_parts; part++) {
        const int n_found = find_part(cache, sequence, *key, part, &unused);
        n_tokens = TK_MIN(n_tokens, n_found);
    }
    return n_tokens;
}

static int longest_with_window(tk_prefix_cache *cache, const tk_sequence *sequence, const int32_t *tokens, int n_tokens)
{
    tk_window_search search = tk_window_search_begin(sequence);
    node *at;
    int row = known_pages(sequence, search.first_row * TK_PAGE_TOKENS, &at);
    for (int n_full = TK_PAGE_TOKENS; n_full == TK_PAGE_TOKENS && row * TK_PAGE_TOKENS < n_tokens; row++) {
        const tk_page_key key = key_under(sequence, at, tokens, n_tokens, row);
        n_full = find_part(cache, sequence, key, 0, &at);
        if (row < search.first_row) continue;
        const int n_window = window_tokens(cache, sequence, &key);
        tk_window_search_add(&search, row, TK_MIN(n_full, n_window));
    }
    return search.length;
}

void tk_prefix_cache_extend_windows(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens)
{
    const tk_kv_shape *shape = tk_sequence_shape(sequence);
    const int length = longest_with_window(cache, sequence, tokens, n_tokens);
    if (length <= sequence->length) return;
    tk_error unused; /* the pass will meet the same lack of memory */
    tk_prefix_cache_extend(cache, sequence, tokens, length, &unused);
    node *at = NULL, *window;
    for (int row = 0; row * TK_PAGE_TOKENS < sequence->length && (at || !row); row++) {
        const tk_page_key key = key_under(sequence, at, tokens, sequence->length, row);
        find_part(cache, sequence, key, 0, &at);
        const bool is_wanted =
            row >= tk_kv_window_start(shape, sequence->length) || tk_sequence_is_pinned(sequence, row);
        if (!is_wanted || tk_sequence_holds_window(sequence, row) ||
            window_tokens(cache, sequence, &key) < key.n_tokens)
            continue;
        for (int part = 1; part < shape->n_parts; part++) {
            find_part(cache, sequence, key, part, &window);
            tk_sequence_adopt_window(sequence, row, part, window->page, window->n_exact);
        }
    }
    tk_sequence_truncate(sequence, sequence->length);
}

int tk_prefix_cache_match(tk_prefix_cache *cache, const tk_sequence *sequence, const int32_t *tokens, int n_tokens)
{
    node *at;
    int length = known_pages(sequence, n_tokens, &at) * TK_PAGE_TOKENS;
    for (int n_common = TK_PAGE_TOKENS; n_common == TK_PAGE_TOKENS && length < n_tokens; length += n_common) {
        const tk_page_key key = key_under(sequence, at, tokens, n_tokens, length / TK_PAGE_TOKENS);
        at = (node *)tk_prefix_set_closest(&cache->set, &key, &n_common);
    }
    return length;
}

int tk_prefix_cache_storable(tk_prefix_cache *cache, const tk_sequence *sequence)
{
    node *at;
    int length = known_pages(sequence, sequence->length, &at) * TK_PAGE_TOKENS;
    for (; at && at->n_storable < TK_PAGE_TOKENS; at = at->parent) length -= TK_PAGE_TOKENS;
    for (int n_common = TK_PAGE_TOKENS; n_common == TK_PAGE_TOKENS && length < sequence->length; length += n_common) {
        const tk_page_key key = key_under(sequence, at, sequence->tokens, sequence->length, length / TK_PAGE_TOKENS);
        const node *snapshot = (node *)tk_prefix_set_find(&cache->snapshots, &key);
        at = (node *)tk_prefix_set_closest(&cache->set, &key, &n_common);
        if (at) n_common = TK_MIN(n_common, at->n_storable);
        if (snapshot && snapshot->n_storable && length + key.n_tokens == sequence->length) return sequence->length;
    }
    return length;
}

static void make_newest(tk_prefix_cache *cache, node *used)
{
    TAILQ_REMOVE(&cache->oldest_first, used, by_age);
    TAILQ_INSERT_TAIL(&cache->oldest_first, used, by_age);
}

static void mark_used(tk_prefix_cache *cache, node *last)
{
    for (; last; last = last->parent) make_newest(cache, last);
}

static bool may_use(const tk_sequence *sequence, const node *held)
{
    return tk_sequence_usable(sequence, held->key.n_tokens, held->n_exact) == held->key.n_tokens;
}

/* The last snapshot within the key's tokens that the sequence may use; or NULL. */
static node *snapshot_in(tk_prefix_cache *cache, const tk_sequence *sequence, tk_page_key key)
{
    node *found;
    while ((found = (node *)tk_prefix_set_longest_start(&cache->snapshots, key)) && !may_use(sequence, found))
        key.n_tokens = found->key.n_tokens - 1;
    return found;
}

void tk_prefix_cache_resume(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens)
{
    node *best = NULL, *page;
    int start = 0; /* of best's page */
    int index = known_pages(sequence, TK_MIN(sequence->state.length, n_tokens), &page);
    for (int n_common; index * TK_PAGE_TOKENS < n_tokens; index++) {
        const tk_page_key key = key_under(sequence, page, tokens, n_tokens, index);
        node *found = snapshot_in(cache, sequence, key);
        if (found) {
            best = found;
            start = index * TK_PAGE_TOKENS;
        }
        page = (node *)tk_prefix_set_closest(&cache->set, &key, &n_common);
        if (n_common < TK_PAGE_TOKENS || !may_use(sequence, page)) break;
    }
    if (!best || start + best->key.n_tokens <= sequence->state.length) return;

    tk_error unused; /* the pass will meet the same lack of memory */
    if (tk_prefix_cache_extend(cache, sequence, tokens, start, &unused) == TK_OK &&
        tk_sequence_adopt(sequence, start / TK_PAGE_TOKENS, best->page, best->key.tokens, best->key.n_tokens,
                          best->n_exact, &unused) == TK_OK)
        tk_sequence_adopt_state(sequence, best->state, best->n_exact == best->key.n_tokens);
    tk_sequence_truncate(sequence, sequence->length);
    mark_used(cache, best);
}

static node *add_node(tk_prefix_cache *cache, node *parent, const tk_page_key *key, tk_recurrent_state *state)
{
    node *added = tk_malloc(sizeof *added);
    if (!added) return NULL;
    *added = (node){.key = *key, .parent = parent, .state = state};
    if (!tk_prefix_set_add(set_of(cache, added), &(tk_page_key *){&added->key}, 1)) {
        tk_free(added);
        return NULL;
    }
    if (parent) parent->n_children++;
    tk_recurrent_retain(state);
    cache->n_pages += state_pages(added);
    TAILQ_INSERT_TAIL(&cache->oldest_first, added, by_age);
    return added;
}

static void hold_page(tk_prefix_cache *cache, node *holder, uint8_t *page, int n_exact)
{
    tk_kv_retain(page);
    release_page(cache, holder);
    cache->n_pages += page != NULL;
    if (page && !holder->state) *tk_kv_note(page) = holder;
    holder->page = page;
    holder->n_exact = n_exact;
}

/* The node that holds `key` afterwards; NULL if memory ran out. */
static node *add_page(tk_prefix_cache *cache, node *parent, const tk_page_key *key, uint8_t *page, int n_exact)
{
    int n_common;
    node *at = (node *)tk_prefix_set_closest(&cache->set, key, &n_common);
    if (at && n_common == key->n_tokens && (at->key.n_tokens > n_common || at->n_exact >= n_exact)) return at;
    if (!at || n_common < at->key.n_tokens) at = add_node(cache, parent, key, NULL);
    if (!at) return NULL;

    at->key = *key; /* no sibling sorts between a key and its continuation */
    hold_page(cache, at, page, n_exact);
    return at;
}

/* `last` is the deepest page that was added, or NULL. False if that is short of the tokens. */
static bool add_pages(tk_prefix_cache *cache, const tk_sequence *sequence, int n_tokens, node **last)
{
    for (int index = known_pages(sequence, n_tokens, last); index * TK_PAGE_TOKENS < n_tokens; index++) {
        if ((size_t)index >= cache->max_pages && tk_sequence_shape(sequence)->has_full) return false;
        const tk_page_key key = key_under(sequence, *last, sequence->tokens, n_tokens, index);
        const int n_exact = tk_sequence_exact_in_page(sequence, index, key.n_tokens);
        node *next = add_page(cache, *last, &key, tk_sequence_row(sequence, index)[0], n_exact);
        if (!next) return false;
        *last = next;
    }
    return true;
}

/* Beside `last` and the pages above it. The earliest end up newest, since more prompts start with them. */
static void add_windows(tk_prefix_cache *cache, const tk_sequence *sequence, int n_tokens, node *last)
{
    int row = -1;
    for (const node *at = last; at; at = at->parent) row++;
    for (node *at = last; at; at = at->parent, row--) {
        if (!tk_sequence_holds_window(sequence, row) || !tk_sequence_is_pinned(sequence, row)) continue;
        const tk_page_key row_key = key_under(sequence, at->parent, sequence->tokens, n_tokens, row);
        const int n_exact = tk_sequence_exact_in_page(sequence, row, row_key.n_tokens);
        for (int part = 1; part < tk_sequence_shape(sequence)->n_parts; part++) {
            const tk_page_key key = tk_part_key(row_key, part);
            node *added = add_page(cache, at->parent, &key, tk_sequence_row(sequence, row)[part], n_exact);
            if (!added) return;
            added->part = part;
            make_newest(cache, added);
        }
    }
}

/* The sequence has added its first n_tokens, as far as `newest`. */
static void settle(tk_prefix_cache *cache, const tk_sequence *sequence, int n_tokens, node *newest)
{
    if (newest && !sequence->no_store) {
        for (node *at = newest->parent; at; at = at->parent) {
            at->n_storable = TK_PAGE_TOKENS;
            n_tokens -= TK_PAGE_TOKENS;
        }
        newest->n_storable = TK_MAX(newest->n_storable, TK_MIN(n_tokens, newest->key.n_tokens));
    }
    mark_used(cache, newest);
    while (cache->n_pages > cache->max_pages) remove_leaf(cache, TAILQ_FIRST(&cache->oldest_first));
}

void tk_prefix_cache_add(tk_prefix_cache *cache, const tk_sequence *sequence, int n_tokens)
{
    node *last;
    add_pages(cache, sequence, n_tokens, &last);
    if (tk_sequence_shape(sequence)->window) add_windows(cache, sequence, n_tokens, last);
    settle(cache, sequence, n_tokens, last);
}

void tk_prefix_cache_add_snapshot(tk_prefix_cache *cache, const tk_sequence *sequence)
{
    const tk_held_state *state = &sequence->state;
    const int index = (state->length - 1) / TK_PAGE_TOKENS;
    node *last, *added = NULL;
    if (add_pages(cache, sequence, index * TK_PAGE_TOKENS, &last)) {
        const tk_page_key key = key_under(sequence, last, sequence->tokens, state->length, index);
        const int n_exact = tk_sequence_exact_at_state(sequence);
        added = (node *)tk_prefix_set_find(&cache->snapshots, &key);
        if (!added || added->n_exact < n_exact) {
            if (added) remove_leaf(cache, added);
            added = add_node(cache, last, &key, state->of);
            if (added) hold_page(cache, added, tk_sequence_row(sequence, index)[0], n_exact);
        }
    }
    settle(cache, sequence, state->length, added ? added : last);
}

typedef struct {
    tk_prefix_id salt;
    int32_t *tokens;
    int n_tokens;
} prefix;

/* The storable tokens up to the node's last. They are NULL if memory runs out. */
static prefix copy_prefix(const node *last)
{
    prefix copy = {.n_tokens = last->n_storable};
    for (const node *at = last->parent; at; at = at->parent) copy.n_tokens += TK_PAGE_TOKENS;
    copy.tokens = tk_calloc((size_t)copy.n_tokens, sizeof *copy.tokens);
    int start = copy.n_tokens;
    for (const node *at = last; at && copy.tokens; at = at->parent) {
        const int count = at == last ? last->n_storable : TK_PAGE_TOKENS;
        start -= count;
        memcpy(copy.tokens + start, at->key.tokens, (size_t)count * sizeof *copy.tokens);
        copy.salt = at->key.parent; /* the first page's is the salt */
    }
    return copy;
}

void tk_prefix_cache_visit_latest(tk_prefix_cache *cache, int most, tk_prefix_visitor *visit, void *context)
{
    node *at;
    TAILQ_FOREACH(at, &cache->oldest_first, by_age) at->is_continued = false;
    TAILQ_FOREACH(at, &cache->oldest_first, by_age)
    {
        if (at->parent && at->n_storable) at->parent->is_continued = true;
    }

    /* They are copied first, since a visit may change their order. */
    prefix *latest = tk_calloc((size_t)most, sizeof *latest);
    int count = 0;
    for (at = TAILQ_LAST(&cache->oldest_first, ages); latest && at && count < most; at = TAILQ_PREV(at, ages, by_age))
        if (at->n_storable && (cache->snapshots.count ? at->state != NULL : !at->is_continued))
            latest[count++] = copy_prefix(at);
    for (int i = 0; i < count; i++) {
        if (latest[i].tokens) visit(context, latest[i].salt, latest[i].tokens, latest[i].n_tokens);
        tk_free(latest[i].tokens);
    }
    tk_free(latest);
}

tk_prefix_cache_usage tk_prefix_cache_measure(const tk_prefix_cache *cache)
{
    return (tk_prefix_cache_usage){cache->n_pages, cache->evicted_tokens, cache->set.comparisons};
}
