#include "model/state/recurrent.h"

#include "base/memory.h"

tk_recurrent_layout tk_recurrent_lay_out(const tk_recurrent_shape *shape, size_t page_bytes)
{
    if (!shape->n_layers) return (tk_recurrent_layout){0};
    tk_recurrent_layout layout = {.block_bytes = tk_recurrent_block_bytes(shape),
                                  .n_blocks = shape->n_layers * shape->n_value_heads};
    layout.blocks_in_page = (int)TK_MIN(page_bytes / layout.block_bytes, (size_t)layout.n_blocks);
    if (layout.blocks_in_page) layout.n_pages = TK_CEIL_DIV(layout.n_blocks, layout.blocks_in_page);
    return layout;
}

size_t tk_recurrent_used_bytes(const tk_recurrent_layout *layout, int index)
{
    return (size_t)TK_MIN(layout->n_blocks - index * layout->blocks_in_page, layout->blocks_in_page) *
           layout->block_bytes;
}

tk_status tk_recurrent_take(tk_kv_pool *pool, const tk_recurrent_layout *layout, tk_recurrent_state **out,
                            tk_error *err)
{
    *out = NULL;
    tk_recurrent_state *state = tk_calloc(1, sizeof *state + (size_t)layout->n_pages * sizeof *state->pages);
    if (!state) return tk_fail_memory(err, "extending a sequence");
    state->holders = 1;
    state->layout = *layout;
    tk_status status = TK_OK;
    for (int i = 0; status == TK_OK && i < layout->n_pages; i++) status = tk_kv_take(pool, &state->pages[i], err);
    if (status == TK_OK)
        *out = state;
    else
        tk_recurrent_release(pool, state);
    return status;
}

tk_recurrent_state *tk_recurrent_retain(tk_recurrent_state *state)
{
    if (state) state->holders++;
    return state;
}

void tk_recurrent_release(tk_kv_pool *pool, tk_recurrent_state *state)
{
    if (!state || --state->holders) return;
    for (int i = state->layout.n_pages - 1; i >= 0; i--)
        if (state->pages[i]) tk_kv_release(pool, state->pages[i]);
    tk_free(state);
}
