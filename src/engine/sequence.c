#include "engine/sequence.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "engine/internal.h"

tk_status tk_sequence_create(tk_engine *engine, tk_sequence **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (!*out) return tk_fail_memory(err, "starting a sequence");
    (*out)->engine = engine;
    return TK_OK;
}

void tk_sequence_destroy(tk_sequence *sequence)
{
    if (!sequence) return;
    tk_sequence_truncate(sequence, 0);
    tk_free(sequence->kv.pages);
    tk_free(sequence->tokens);
    tk_free(sequence);
}

int tk_sequence_length(const tk_sequence *sequence)
{
    return sequence->length;
}

const tk_kv_shape *tk_sequence_shape(const tk_sequence *sequence)
{
    return &sequence->engine->model->kv;
}

/* ---- Window pages */

bool tk_sequence_holds_window(const tk_sequence *sequence, int row)
{
    for (int part = 1; part < tk_sequence_shape(sequence)->n_parts; part++)
        if (!tk_sequence_row(sequence, row)[part]) return false;
    return true;
}

void tk_sequence_pin(tk_sequence *sequence, int length)
{
    for (int i = 0; i < sequence->n_pins; i++)
        if (sequence->pins[i] == length) return;
    if (length > 0 && sequence->n_pins < TK_MAX_PINS) sequence->pins[sequence->n_pins++] = length;
}

void tk_sequence_unpin(tk_sequence *sequence)
{
    sequence->n_pins = 0;
    if (!sequence->snapshot.of) sequence->snapshot.length = 0;
}

/* Whether going on from `length`, or from up to a page before it, reads this row. */
static bool is_near(const tk_sequence *sequence, int row, int length)
{
    return row * TK_PAGE_TOKENS < length &&
           row >= tk_kv_window_start(tk_sequence_shape(sequence), length - TK_PAGE_TOKENS);
}

bool tk_sequence_is_pinned(const tk_sequence *sequence, int row)
{
    for (int i = 0; i < sequence->n_pins; i++)
        if (is_near(sequence, row, sequence->pins[i])) return true;
    return is_near(sequence, row, sequence->snapshot.length);
}

static void release_parts(tk_sequence *sequence, int row, int first_part)
{
    uint8_t **pages = tk_sequence_row(sequence, row);
    for (int part = first_part; part < tk_sequence_shape(sequence)->n_parts; part++) {
        tk_kv_release(sequence->engine->kv, pages[part]);
        pages[part] = NULL;
    }
}

/* `reached` is where a pass has come to. If that pass fails, the sequence goes on from its own length. */
static void release_old_windows(tk_sequence *sequence, int reached)
{
    const tk_kv_shape *shape = tk_sequence_shape(sequence);
    for (int row = 0; shape->window && row < tk_kv_window_start(shape, reached - TK_PAGE_TOKENS); row++)
        if (tk_sequence_row(sequence, row)[1] && !is_near(sequence, row, sequence->length) &&
            !tk_sequence_is_pinned(sequence, row))
            release_parts(sequence, row, 1);
}

/* The budget has no room for pinned pages, so the pins give way when the pool runs out. */
static void unpin_if_short(tk_sequence *sequence, int reached)
{
    if (!tk_sequence_shape(sequence)->window || tk_kv_pool_reserve(sequence->engine->kv, 1)) return;
    tk_sequence_unpin(sequence);
    release_old_windows(sequence, reached);
}

tk_status tk_sequence_slide(tk_sequence *sequence, int begin, int end, tk_error *err)
{
    release_old_windows(sequence, begin);
    for (int row = begin / TK_PAGE_TOKENS; begin < end && row * TK_PAGE_TOKENS < end; row++) {
        uint8_t **pages = tk_sequence_row(sequence, row);
        for (int part = 1; part < tk_sequence_shape(sequence)->n_parts; part++) {
            if (pages[part]) continue;
            unpin_if_short(sequence, begin);
            TK_TRY(tk_kv_take(sequence->engine->kv, &pages[part], err));
        }
    }
    return TK_OK;
}

void tk_sequence_adopt_window(tk_sequence *sequence, int row, int part, uint8_t *page, int n_exact)
{
    tk_kv_retain(page);
    tk_kv_release(sequence->engine->kv, tk_sequence_row(sequence, row)[part]);
    tk_sequence_row(sequence, row)[part] = page;
    if (n_exact < TK_PAGE_TOKENS)
        sequence->exact_length = TK_MIN(sequence->exact_length, row * TK_PAGE_TOKENS + n_exact);
}

/* The greatest length, up to the sequence's own, whose window is held. */
static int last_whole_window(const tk_sequence *sequence)
{
    const tk_kv_shape *shape = tk_sequence_shape(sequence);
    int length = sequence->length;
    for (int row = TK_CEIL_DIV(length, TK_PAGE_TOKENS) - 1; row >= tk_kv_window_start(shape, length); row--)
        if (!tk_sequence_holds_window(sequence, row)) length = row * TK_PAGE_TOKENS;
    return length;
}

/* ---- All kinds of state */

static void hold(const tk_sequence *sequence, tk_held_state *holder, tk_held_state state)
{
    tk_recurrent_retain(state.of);
    tk_recurrent_release(sequence->engine->kv, holder->of);
    *holder = state;
}

void tk_sequence_snapshot(tk_sequence *sequence)
{
    hold(sequence, &sequence->snapshot, sequence->state);
    sequence->snapshot.length = sequence->length;
}

void tk_sequence_snapshot_ahead(tk_sequence *sequence, int n_tokens)
{
    tk_engine *engine = sequence->engine;
    assert(n_tokens > 0 && !sequence->next_snapshot.of);
    if (tk_recurrent_take(engine->kv, &engine->recurrent, &sequence->next_snapshot.of, &(tk_error){0}) == TK_OK)
        sequence->next_snapshot.length = sequence->length + n_tokens;
}

void tk_sequence_forget_snapshot(tk_sequence *sequence)
{
    hold(sequence, &sequence->snapshot, (tk_held_state){0});
}

void tk_sequence_adopt_state(tk_sequence *sequence, tk_recurrent_state *state, bool is_exact)
{
    hold(sequence, &sequence->state, (tk_held_state){state, sequence->length, is_exact});
}

static void drop_next_state(tk_sequence *sequence)
{
    tk_recurrent_release(sequence->engine->kv, sequence->next_state);
    sequence->next_state = NULL;
    hold(sequence, &sequence->next_snapshot, (tk_held_state){0});
}

static void keep_rows(tk_sequence *sequence, size_t count)
{
    while (sequence->kv.count > count) release_parts(sequence, (int)--sequence->kv.count, 0);
}

static bool has_room(tk_sequence *sequence, int length)
{
    const size_t n_pages = TK_CEIL_DIV((size_t)length, TK_PAGE_TOKENS) * tk_sequence_shape(sequence)->n_parts;
    return tk_reserve(&sequence->tokens, &sequence->token_capacity, (size_t)length, sizeof *sequence->tokens) &&
           tk_reserve(&sequence->kv.pages, &sequence->kv.capacity, n_pages, sizeof *sequence->kv.pages);
}

/* It has no pages yet. */
static uint8_t **add_row(tk_sequence *sequence)
{
    uint8_t **pages = tk_sequence_row(sequence, (int)sequence->kv.count++);
    return memset(pages, 0, tk_sequence_shape(sequence)->n_parts * sizeof *pages);
}

void tk_sequence_truncate(tk_sequence *sequence, int length)
{
    sequence->length = TK_MAX(TK_MIN(length, sequence->length), 0);
    sequence->length = last_whole_window(sequence);
    if (sequence->snapshot.length > sequence->length) tk_sequence_forget_snapshot(sequence);
    if (!tk_model_can_rewind(sequence->engine->model)) {
        drop_next_state(sequence);
        if (sequence->state.length > sequence->length) hold(sequence, &sequence->state, sequence->snapshot);
        sequence->length = sequence->state.length;
    }
    if (sequence->hashed.n_pages > sequence->length / TK_PAGE_TOKENS) sequence->hashed = (tk_hashed_pages){0};
    sequence->exact_length = TK_MIN(sequence->exact_length, sequence->length);
    keep_rows(sequence, TK_CEIL_DIV((size_t)sequence->length, TK_PAGE_TOKENS));
}

/* The row that the next token joins, if it has earlier tokens; or NULL. */
static uint8_t **open_row(const tk_sequence *sequence)
{
    return sequence->length % TK_PAGE_TOKENS ? tk_sequence_row(sequence, sequence->length / TK_PAGE_TOKENS) : NULL;
}

size_t tk_sequence_pages_held(const tk_sequence *sequence)
{
    size_t n_pages = 0;
    for (size_t i = 0; i < sequence->kv.count * tk_sequence_shape(sequence)->n_parts; i++)
        n_pages += sequence->kv.pages[i] != NULL;
    return n_pages;
}

size_t tk_sequence_pages_needed(const tk_sequence *sequence, int n_more)
{
    if (n_more <= 0) return 0;
    const tk_kv_shape *shape = tk_sequence_shape(sequence);
    const int new_tokens =
        TK_ROUND_UP(sequence->length + n_more, TK_PAGE_TOKENS) - (int)sequence->kv.count * TK_PAGE_TOKENS;
    size_t n_pages = tk_kv_pages_for(shape, new_tokens, sequence->engine->info.micro_batch);
    for (int part = 0; open_row(sequence) && part < shape->n_parts; part++)
        n_pages += tk_kv_is_shared(open_row(sequence)[part]);
    return n_pages + (size_t)sequence->engine->recurrent.n_pages;
}

tk_status tk_sequence_adopt(tk_sequence *sequence, int index, uint8_t *page, const int32_t *tokens, int n_tokens,
                            int n_exact, tk_error *err)
{
    const int start = index * TK_PAGE_TOKENS;
    assert(start <= sequence->length && n_tokens > 0);
    if (!has_room(sequence, start + n_tokens)) return tk_fail_memory(err, "extending a sequence");
    tk_kv_retain(page);
    keep_rows(sequence, (size_t)index);
    add_row(sequence)[0] = page;
    memcpy(sequence->tokens + start, tokens, (size_t)n_tokens * sizeof *tokens);
    sequence->length = start + n_tokens;
    if (sequence->hashed.n_pages > index) sequence->hashed = (tk_hashed_pages){0};
    if (sequence->exact_length >= start) sequence->exact_length = start + n_exact;
    return TK_OK;
}

tk_status tk_sequence_reserve(tk_sequence *sequence, int n_more, tk_error *err)
{
    if (n_more <= 0) return TK_OK;
    tk_engine *engine = sequence->engine;
    const tk_kv_shape *shape = tk_sequence_shape(sequence);
    const int length = sequence->length + n_more;
    if (!has_room(sequence, length)) return tk_fail_memory(err, "extending a sequence");
    uint8_t **open = open_row(sequence);
    for (int part = !shape->has_full; open && part < shape->n_parts; part++) {
        if (tk_kv_is_shared(open[part])) unpin_if_short(sequence, sequence->length);
        TK_TRY(tk_kv_own(engine->kv, &open[part], err));
        tk_kv_outdate(engine->kv, open[part], sequence->length % TK_PAGE_TOKENS);
    }
    if (engine->recurrent.n_pages) {
        assert(sequence->state.length == sequence->length && !sequence->next_state);
        TK_TRY(tk_recurrent_take(engine->kv, &engine->recurrent, &sequence->next_state, err));
    }
    while (sequence->kv.count * TK_PAGE_TOKENS < (size_t)length) {
        uint8_t **pages = add_row(sequence);
        if (!shape->has_full) continue;
        unpin_if_short(sequence, sequence->length);
        TK_TRY(tk_kv_take(engine->kv, pages, err));
    }
    return TK_OK;
}

void tk_sequence_commit(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact)
{
    if (n_tokens) memcpy(sequence->tokens + sequence->length, tokens, (size_t)n_tokens * sizeof *tokens);
    exact &= sequence->exact_length == sequence->length && (!sequence->state.of || sequence->state.is_exact);
    if (exact) sequence->exact_length += n_tokens;
    sequence->length += n_tokens;
    if (sequence->next_state) tk_sequence_adopt_state(sequence, sequence->next_state, exact);
    sequence->next_snapshot.is_exact = exact;
    if (sequence->next_snapshot.of) hold(sequence, &sequence->snapshot, sequence->next_snapshot);
    drop_next_state(sequence);
    release_old_windows(sequence, sequence->length);
}
