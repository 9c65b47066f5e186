#include "server/blocks.h"

#include "base/memory.h"

/* The last block, unless it has ended. */
static tk_reply_block *open_block(const tk_blocks *blocks)
{
    tk_reply_block *last = blocks->count ? &blocks->items[blocks->count - 1] : NULL;
    return last && !last->ended ? last : NULL;
}

static void end(tk_reply_block *block, const tk_block_writer *writer)
{
    block->ended = true;
    if (writer) writer->end(writer->context, block);
}

static void end_text(const tk_blocks *blocks, bool cut, const tk_block_writer *writer)
{
    tk_reply_block *block = open_block(blocks);
    if (!block || block->kind == TK_PARSED_CALL) return;
    block->cut = cut;
    end(block, writer);
}

/* Adds the text to the open block if `continues`, or else to a new one. NULL if memory runs out. */
static tk_reply_block *add(tk_blocks *blocks, tk_reply_block fresh, bool continues, const char *text, size_t size_bytes,
                           const tk_block_writer *writer)
{
    tk_reply_block *block = open_block(blocks);
    if (!block || block->kind != fresh.kind || !continues) {
        end_text(blocks, false, writer);
        blocks->failed |= !tk_reserve(&blocks->items, &blocks->capacity, blocks->count + 1, sizeof *blocks->items);
        if (blocks->failed) return NULL;
        block = &blocks->items[blocks->count++];
        *block = fresh;
        json_incref(block->call);
        if (writer) writer->start(writer->context, block);
    }
    tk_buffer_append(&block->text, text, size_bytes);
    blocks->failed |= block->text.failed;
    if (writer && size_bytes) writer->extend(writer->context, block, text, size_bytes);
    return block;
}

void tk_blocks_take(tk_blocks *blocks, const tk_block_news *news, const tk_block_writer *writer)
{
    if (news->reasoning->size)
        add(blocks, (tk_reply_block){.kind = TK_PARSED_REASONING}, true, news->reasoning->data, news->reasoning->size,
            writer);
    if (news->content->size)
        add(blocks, (tk_reply_block){.kind = TK_PARSED_CONTENT}, true, news->content->data, news->content->size,
            writer);
    for (size_t i = 0; i < json_array_size(news->calls); i++) {
        json_t *call = json_array_get(news->calls, i);
        const json_t *arguments = json_object_get(call, "arguments");
        tk_reply_block *block = add(blocks, (tk_reply_block){.kind = TK_PARSED_CALL, .call = call},
                                    json_is_true(json_object_get(call, "continued")), json_string_value(arguments),
                                    json_string_length(arguments), writer);
        if (block && !json_is_true(json_object_get(call, "unfinished"))) end(block, writer);
    }
    if (news->is_last) end_text(blocks, news->is_cut, writer);
}

void tk_blocks_free(tk_blocks *blocks)
{
    for (size_t i = 0; i < blocks->count; i++) {
        tk_buffer_free(&blocks->items[i].text);
        json_decref(blocks->items[i].call);
    }
    tk_free(blocks->items);
}
