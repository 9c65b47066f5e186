/* The memory, limits and failure path of one compile or render.
 *
 * All memory belongs to the context and is released with it. So a failure has nothing to clean up on its way out, and
 * tkj_fail() jumps straight back to tkj_protect(): any function that takes a context may not return. */
#ifndef TK_JINJA_CONTEXT_H
#define TK_JINJA_CONTEXT_H

#include <setjmp.h>
#include <stdnoreturn.h>

#include "text/jinja/jinja.h"

typedef struct tkj_block tkj_block;

typedef struct {
    tk_jinja_limits limits;
    uint64_t steps;
    size_t memory_bytes;
    int depth;
    int line; /* being worked on; 0 for none */

    tkj_block *blocks;
    char *unused; /* in the block that serves small requests */
    size_t unused_bytes;

    /* A stack of strings being written, with the output at the bottom. `marks` is 1 for each quoted byte. */
    struct {
        char *bytes;
        uint8_t *marks;
        size_t size, capacity;
    } draft;

    jmp_buf escape;
    tk_status status;
    tk_error *err;
} tkj_context;

/* Runs `work` in the C locale and returns how it ended. */
tk_status tkj_protect(tkj_context *ctx, void (*work)(tkj_context *, void *), void *argument, tk_error *err);
void tkj_context_free(tkj_context *ctx);

noreturn void tkj_fail(tkj_context *ctx, tk_status status, const char *format, ...) TK_PRINTF(3);
noreturn void tkj_fail_steps(tkj_context *ctx);
noreturn void tkj_fail_depth(tkj_context *ctx);

/* Zeroed. */
void *tkj_allocate(tkj_context *ctx, size_t count, size_t item_bytes);
#define TKJ_NEW(ctx, type) ((type *)tkj_allocate(ctx, 1, sizeof(type)))

/* Returns `array`, or a copy of it, with room for item number `count`. The array must have grown only through this
 * function, from NULL, since its capacity is implied by `count`. */
void *tkj_grow(tkj_context *ctx, void *array, size_t count, size_t item_bytes);

void tkj_check_text_size(tkj_context *ctx, size_t size_bytes);
void tkj_reserve_draft(tkj_context *ctx, size_t more_bytes);

static inline void tkj_spend(tkj_context *ctx, uint64_t steps)
{
    ctx->steps += steps;
    if (ctx->steps > ctx->limits.steps) tkj_fail_steps(ctx);
}

/* For bytes that are copied, compared or scanned in bulk. */
static inline void tkj_spend_bytes(tkj_context *ctx, size_t size_bytes)
{
    tkj_spend(ctx, 1 + size_bytes / 16);
}

/* Every recursive function brackets itself with these, which bounds the C stack. */
static inline void tkj_descend(tkj_context *ctx)
{
    tkj_spend(ctx, 1);
    if (++ctx->depth > TK_JINJA_MAX_RUN_DEPTH) tkj_fail_depth(ctx);
}

static inline void tkj_ascend(tkj_context *ctx)
{
    ctx->depth--;
}

#endif
