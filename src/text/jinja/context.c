/* The arena, the limits and the jump that ends a failed compile or render. */
#include "text/jinja/context.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define BLOCK_BYTES ((size_t)64 << 10)

/* Larger requests get a block of their own. Under AddressSanitizer all do, so that it sees their ends. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined __SANITIZE_ADDRESS__ || __has_feature(address_sanitizer)
#define MAX_SHARED_BYTES 0
#else
#define MAX_SHARED_BYTES (BLOCK_BYTES / 8)
#endif

struct tkj_block {
    tkj_block *next;
    uint64_t data[];
};

static void run_until_escape(tkj_context *ctx, void (*work)(tkj_context *, void *), void *argument)
{
    if (setjmp(ctx->escape) == 0) work(ctx, argument);
}

tk_status tkj_protect(tkj_context *ctx, void (*work)(tkj_context *, void *), void *argument, tk_error *err)
{
    /* Python prints numbers and dates the same way whatever the user's locale. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) return tk_fail_memory(err, "working on a template");
    locale_t previous = uselocale(plain);
    ctx->err = err;
    run_until_escape(ctx, work, argument);
    uselocale(previous);
    freelocale(plain);
    return ctx->status;
}

void tkj_context_free(tkj_context *ctx)
{
    while (ctx->blocks) {
        tkj_block *next = ctx->blocks->next;
        tk_free(ctx->blocks);
        ctx->blocks = next;
    }
    tk_free(ctx->draft.bytes);
    tk_free(ctx->draft.marks);
}

void tkj_fail(tkj_context *ctx, tk_status status, const char *format, ...)
{
    char message[sizeof ctx->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ctx->status = tk_fail(ctx->err, status, "%s", message);
    if (ctx->line) tk_fail_within(ctx->err, status, "line %d", ctx->line);
    longjmp(ctx->escape, 1);
}

void tkj_fail_steps(tkj_context *ctx)
{
    tkj_fail(ctx, TK_LIMIT, "over the limit of %" PRIu64 " steps", ctx->limits.steps);
}

void tkj_fail_depth(tkj_context *ctx)
{
    tkj_fail(ctx, TK_LIMIT, "macro calls or values nest over the limit of %d levels", TK_JINJA_MAX_RUN_DEPTH);
}

static void claim_memory(tkj_context *ctx, size_t size_bytes)
{
    if (size_bytes > ctx->limits.memory_bytes - ctx->memory_bytes)
        tkj_fail(ctx, TK_LIMIT, "over the limit of %zu bytes of memory", ctx->limits.memory_bytes);
    ctx->memory_bytes += size_bytes;
}

static void *require(tkj_context *ctx, void *memory)
{
    if (!memory) tkj_fail(ctx, TK_NO_MEMORY, "out of memory");
    return memory;
}

static void *add_block(tkj_context *ctx, size_t size_bytes)
{
    claim_memory(ctx, size_bytes);
    tkj_block *block = require(ctx, tk_calloc(1, sizeof *block + size_bytes));
    block->next = ctx->blocks;
    ctx->blocks = block;
    return block->data;
}

void *tkj_allocate(tkj_context *ctx, size_t count, size_t item_bytes)
{
    size_t size_bytes;
    if (__builtin_mul_overflow(count, item_bytes, &size_bytes)) size_bytes = SIZE_MAX;
    if (size_bytes == 0) size_bytes = 1;
    if (size_bytes > MAX_SHARED_BYTES) return add_block(ctx, size_bytes);

    size_bytes = TK_ROUND_UP(size_bytes, sizeof(uint64_t));
    if (size_bytes > ctx->unused_bytes) {
        ctx->unused = add_block(ctx, BLOCK_BYTES);
        ctx->unused_bytes = BLOCK_BYTES;
    }
    void *memory = ctx->unused;
    ctx->unused += size_bytes;
    ctx->unused_bytes -= size_bytes;
    return memory;
}

void *tkj_grow(tkj_context *ctx, void *array, size_t count, size_t item_bytes)
{
    /* Capacities are 4, 8, 16 and so on. */
    if (count == 0) return tkj_allocate(ctx, 4, item_bytes);
    if (count < 4 || (count & (count - 1))) return array;
    return memcpy(tkj_allocate(ctx, 2 * count, item_bytes), array, count * item_bytes);
}

void tkj_check_text_size(tkj_context *ctx, size_t size_bytes)
{
    if (size_bytes > ctx->limits.text_bytes)
        tkj_fail(ctx, TK_LIMIT, "over the limit of %zu bytes of text", ctx->limits.text_bytes);
}

void tkj_reserve_draft(tkj_context *ctx, size_t more_bytes)
{
    if (ctx->draft.capacity && more_bytes <= ctx->draft.capacity - ctx->draft.size) return;
    tkj_check_text_size(ctx, more_bytes);
    const size_t needed = ctx->draft.size + more_bytes;
    tkj_check_text_size(ctx, needed);
    const size_t capacity = TK_MIN(needed + needed / 2 + 1024, ctx->limits.text_bytes);
    claim_memory(ctx, 2 * (capacity - ctx->draft.capacity));
    ctx->draft.bytes = require(ctx, tk_realloc(ctx->draft.bytes, capacity, 1));
    ctx->draft.marks = require(ctx, tk_realloc(ctx->draft.marks, capacity, 1));
    ctx->draft.capacity = capacity;
}
