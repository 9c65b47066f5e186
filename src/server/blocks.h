/* A reply as a list of blocks of reasoning, text and calls, for the APIs that announce each one's start and end. */
#ifndef TK_BLOCKS_H
#define TK_BLOCKS_H

#include <jansson.h>

#include "base/buffer.h"
#include "chat/parser.h"

typedef struct {
    tk_parsed_kind kind;
    tk_buffer text; /* all so far; of a call, its arguments */
    json_t *call;   /* has its "id" and "name" */
    bool ended;     /* never, for a call that is cut off */
    bool cut;       /* it is a text that the token limit ended */
} tk_reply_block;

/* Start from {0}. */
typedef struct {
    tk_reply_block *items;
    size_t count, capacity;
    bool failed; /* memory ran out */
} tk_blocks;

/* Each is about the last block. */
typedef struct {
    void (*start)(void *context, const tk_reply_block *block);
    void (*extend)(void *context, const tk_reply_block *block, const char *text, size_t size_bytes);
    void (*end)(void *context, const tk_reply_block *block);
    void *context;
} tk_block_writer;

/* What is new in a completion, in the order that a model writes it. */
typedef struct {
    const tk_buffer *reasoning, *content;
    const json_t *calls;
    bool is_last, is_cut;
} tk_block_news;

/* `writer` may be NULL. */
void tk_blocks_take(tk_blocks *blocks, const tk_block_news *news, const tk_block_writer *writer);
void tk_blocks_free(tk_blocks *blocks);

#endif
