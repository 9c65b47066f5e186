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
    tk_free(sequence->tokens);
    tk_free(sequence);
}

int tk_sequence_length(const tk_sequence *sequence)
{
    return sequence->length;
}

const int32_t *tk_sequence_tokens(const tk_sequence *sequence)
{
    return sequence->tokens;
}

static void hold(const tk_sequence *sequence, tk_held_state *holder, tk_held_state state)
{
    tk_recurrent_retain(state.of);
    tk_recurrent_release(sequence->engine->kv, holder->of);
    *holder = state;
}

void tk_sequence_mark(tk_sequence *sequence)
{
    hold(sequence, &sequence->mark, sequence->state);
}

void tk_sequence_adopt_state(tk_sequence *sequence, tk_recurrent_state *state, bool is_exact)
{
    hold(sequence, &sequence->state, (tk_held_state){state, sequence->length, is_exact});
}

static void drop_next_state(tk_sequence *sequence)
{
    tk_recurrent_release(sequence->engine->kv, sequence->next_state);
    sequence->next_state = NULL;
}

void tk_sequence_truncate(tk_sequence *sequence, int length)
{
    sequence->length = TK_MAX(TK_MIN(length, sequence->length), 0);
    if (!tk_model_can_rewind(sequence->engine->model)) {
        drop_next_state(sequence);
        if (sequence->mark.length > sequence->length) hold(sequence, &sequence->mark, (tk_held_state){0});
        if (sequence->state.length > sequence->length) hold(sequence, &sequence->state, sequence->mark);
        sequence->length = sequence->state.length;
    }
    if (sequence->hashed.n_pages > sequence->length / TK_PAGE_TOKENS) sequence->hashed = (tk_hashed_pages){0};
    sequence->exact_length = TK_MIN(sequence->exact_length, sequence->length);
    tk_kv_shrink(sequence->engine->kv, &sequence->kv, sequence->length);
}

static bool writes_shared_page(const tk_sequence *sequence, int n_more)
{
    return n_more > 0 && sequence->length % TK_PAGE_TOKENS &&
           tk_kv_is_shared(sequence->kv.pages[sequence->length / TK_PAGE_TOKENS]);
}

size_t tk_sequence_pages_needed(const tk_sequence *sequence, int n_more)
{
    const size_t n_pages = TK_CEIL_DIV((size_t)sequence->length + n_more, TK_PAGE_TOKENS);
    const int state_pages = n_more > 0 ? sequence->engine->recurrent.n_pages : 0;
    return n_pages - sequence->kv.count + writes_shared_page(sequence, n_more) + (size_t)state_pages;
}

tk_status tk_sequence_adopt(tk_sequence *sequence, int index, uint8_t *page, const int32_t *tokens, int n_tokens,
                            int n_exact, tk_error *err)
{
    tk_kv_pages *kv = &sequence->kv;
    const int start = index * TK_PAGE_TOKENS;
    assert(start <= sequence->length && n_tokens > 0);
    if (!tk_reserve(&sequence->tokens, &sequence->token_capacity, (size_t)start + n_tokens, sizeof *tokens) ||
        !tk_reserve(&kv->pages, &kv->capacity, (size_t)index + 1, sizeof page))
        return tk_fail_memory(err, "extending a sequence");
    tk_kv_retain(page);
    while (kv->count > (size_t)index) tk_kv_release(sequence->engine->kv, kv->pages[--kv->count]);
    kv->pages[kv->count++] = page;
    memcpy(sequence->tokens + start, tokens, (size_t)n_tokens * sizeof *tokens);
    sequence->length = start + n_tokens;
    if (sequence->hashed.n_pages > index) sequence->hashed = (tk_hashed_pages){0};
    if (sequence->exact_length >= start) sequence->exact_length = start + n_exact;
    return TK_OK;
}

tk_status tk_sequence_reserve(tk_sequence *sequence, int n_more, tk_error *err)
{
    const int length = sequence->length + n_more;
    if (!tk_reserve(&sequence->tokens, &sequence->token_capacity, (size_t)length, sizeof *sequence->tokens))
        return tk_fail_memory(err, "extending a sequence");
    if (writes_shared_page(sequence, n_more))
        TK_TRY(tk_kv_own(sequence->engine->kv, &sequence->kv.pages[sequence->length / TK_PAGE_TOKENS], err));
    if (n_more > 0 && sequence->length % TK_PAGE_TOKENS)
        tk_kv_outdate(sequence->engine->kv, sequence->kv.pages[sequence->length / TK_PAGE_TOKENS],
                      sequence->length % TK_PAGE_TOKENS);
    tk_engine *engine = sequence->engine;
    if (n_more > 0 && engine->recurrent.n_pages) {
        assert(sequence->state.length == sequence->length && !sequence->next_state);
        TK_TRY(tk_recurrent_take(engine->kv, &engine->recurrent, &sequence->next_state, err));
    }
    return tk_kv_grow(sequence->engine->kv, &sequence->kv, length, err);
}

void tk_sequence_commit(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact)
{
    if (n_tokens) memcpy(sequence->tokens + sequence->length, tokens, (size_t)n_tokens * sizeof *tokens);
    exact &= sequence->exact_length == sequence->length && (!sequence->state.of || sequence->state.is_exact);
    if (exact) sequence->exact_length += n_tokens;
    sequence->length += n_tokens;
    if (sequence->next_state) tk_sequence_adopt_state(sequence, sequence->next_state, exact);
    drop_next_state(sequence);
}
