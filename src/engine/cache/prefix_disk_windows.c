/* Loads a prefix of a model with window layers from the disk tier. Each window page is a file of its own, keyed like
 * the first page of its row (tk_part_key). */
#include <math.h>

#include "engine/cache/prefix_disk_internal.h"
#include "engine/cache/window_search.h"

/* How many of the key's tokens are stored in every one of parts [first, end). `found` is the last file that has any. */
static int stored_tokens(tk_prefix_disk *disk, const tk_sequence *sequence, const tk_page_key *row_key, int first,
                         int end, tk_stored_page *found)
{
    int n_tokens = row_key->n_tokens;
    for (int part = first; n_tokens && part < end; part++) {
        const tk_page_key key = tk_part_key(*row_key, part);
        const int n_found = tk_prefix_disk_find(disk, sequence, &key, found);
        n_tokens = TK_MIN(n_tokens, n_found);
    }
    return n_tokens;
}

static int longest_with_window(tk_prefix_disk *disk, const tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                               tk_stored_page *found)
{
    const tk_kv_shape *shape = &disk->setup.shape;
    tk_window_search search = tk_window_search_begin(sequence);
    tk_prefix_id parent = sequence->salt;
    for (int row = 0, n_full = TK_PAGE_TOKENS; n_full == TK_PAGE_TOKENS && row * TK_PAGE_TOKENS < n_tokens; row++) {
        const tk_page_key key = tk_page_key_of(parent, tokens, n_tokens, row);
        parent = tk_prefix_id_of(&key);
        if (row < search.first_row) continue;
        if (row >= sequence->length / TK_PAGE_TOKENS)
            n_full = stored_tokens(disk, sequence, &key, 0, shape->has_full, found);
        const int n_window = stored_tokens(disk, sequence, &key, 1, shape->n_parts, found);
        tk_window_search_add(&search, row, TK_MIN(n_full, n_window));
    }
    return search.length;
}

static bool load_part(tk_prefix_disk *disk, tk_sequence *sequence, const tk_page_key *row_key, int row, int part)
{
    tk_stored_page file;
    uint8_t *page;
    tk_error unused;
    if (stored_tokens(disk, sequence, row_key, part, part + 1, &file) < row_key->n_tokens ||
        !tk_prefix_disk_make_room(disk, 1) || tk_kv_take(disk->setup.pool, &page, &unused) != TK_OK)
        return false;
    tk_page_label label; /* the index's copy was never checksummed */
    const bool is_loaded = tk_prefix_disk_read(disk, &file.label.key, &label, page) &&
                           tk_sequence_usable(sequence, row_key->n_tokens, label.n_exact) == row_key->n_tokens;
    if (is_loaded) tk_sequence_adopt_window(sequence, row, part, page, label.n_exact);
    tk_kv_release(disk->setup.pool, page);
    return is_loaded;
}

/* Loads what the sequence lacks of the window at its end, and stops at the first file that fails. */
static void load_window(tk_prefix_disk *disk, tk_sequence *sequence)
{
    const tk_kv_shape *shape = &disk->setup.shape;
    tk_prefix_id parent = sequence->salt;
    for (int row = 0; row * TK_PAGE_TOKENS < sequence->length; row++) {
        const tk_page_key key = tk_page_key_of(parent, sequence->tokens, sequence->length, row);
        parent = tk_prefix_id_of(&key);
        for (int part = 1; row >= tk_kv_window_start(shape, sequence->length) && part < shape->n_parts; part++)
            if (!tk_sequence_row(sequence, row)[part] && !load_part(disk, sequence, &key, row, part)) return;
    }
}

/* Without full layers there is nothing to read before the window. */
static void adopt_tokens(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int length)
{
    const int before = sequence->length;
    tk_error unused;
    for (int row = before / TK_PAGE_TOKENS; sequence->length < length; row++) {
        const int count = TK_MIN(length - row * TK_PAGE_TOKENS, TK_PAGE_TOKENS);
        if (tk_sequence_adopt(sequence, row, NULL, tokens + row * TK_PAGE_TOKENS, count, count, &unused) != TK_OK)
            break;
    }
    pthread_mutex_lock(&disk->mutex);
    disk->usage.loaded_tokens += (uint64_t)(sequence->length - before);
    pthread_mutex_unlock(&disk->mutex);
}

/* Whether reading the files takes less time than computing the tokens that they add. */
static bool pays(const tk_prefix_disk *disk, int n_tokens, double compute_ns)
{
    const tk_kv_shape *shape = &disk->setup.shape;
    const int n_rows = TK_CEIL_DIV(n_tokens, TK_PAGE_TOKENS),
              window_rows = TK_CEIL_DIV(shape->window, TK_PAGE_TOKENS) + 1;
    const int n_files = shape->has_full * n_rows + (shape->n_parts - 1) * TK_MIN(n_rows, window_rows);
    return tk_prefix_disk_is_faster(disk, (double)n_tokens / n_files, compute_ns);
}

bool tk_prefix_disk_extend_windows(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                                   double compute_ns, int64_t deadline_ns)
{
    tk_stored_page file = {0};
    const int length = longest_with_window(disk, sequence, tokens, n_tokens, &file);
    /* Once loading has begun, giving up would lose what it has read. */
    const bool has_begun =
        sequence->length && !tk_sequence_holds_window(sequence, (sequence->length - 1) / TK_PAGE_TOKENS);
    if (length > sequence->length &&
        (has_begun || pays(disk, length - sequence->length, compute_ns > 0 ? compute_ns : file.label.compute_ns))) {
        tk_error unused;
        tk_prefix_cache_extend(disk->setup.memory, sequence, tokens, length, &unused);
        if (!disk->setup.shape.has_full)
            adopt_tokens(disk, sequence, tokens, length);
        else if (tk_prefix_disk_extend(disk, sequence, tokens, length, INFINITY, deadline_ns))
            return true;
        load_window(disk, sequence);
    }
    tk_sequence_truncate(sequence, sequence->length);
    return false;
}
