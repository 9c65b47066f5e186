/* The trie lies in depth-first order, so a walk is one pass over an array that jumps over dead branches. */
#include "text/schema/token_trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { MAX_TOKEN_BYTES = 1024 }; /* longer tokens are never allowed; real vocabularies stay far below */

typedef struct {
    int32_t after;       /* the first node that is not below this one */
    int32_t first_token; /* the tokens that end here run up to the next node's first */
    uint16_t depth;      /* the bytes before this one */
    uint8_t byte;
} trie_node;

struct tk_token_trie {
    trie_node *nodes; /* and one more, for its first_token */
    int32_t n_nodes;
    int32_t *tokens;     /* in the order of their pieces */
    uint64_t *turn_ends; /* a set */
    size_t set_words;
};

typedef struct {
    const char *bytes;
    size_t size;
    int32_t token;
} piece;

static void add_to_set(uint64_t *set, int32_t token)
{
    set[token / 64] |= (uint64_t)1 << token % 64;
}

static int compare_pieces(const void *left, const void *right)
{
    const piece *a = left, *b = right;
    const int order = memcmp(a->bytes, b->bytes, TK_MIN(a->size, b->size));
    if (order) return order;
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : a->token - b->token;
}

static size_t shared_bytes(const piece *pieces, int32_t index)
{
    if (index == 0) return 0;
    const piece *a = &pieces[index - 1], *b = &pieces[index];
    size_t size = 0;
    while (size < a->size && size < b->size && a->bytes[size] == b->bytes[size]) size++;
    return size;
}

static bool build(tk_token_trie *trie, piece *pieces, int32_t count)
{
    qsort(pieces, (size_t)count, sizeof *pieces, compare_pieces);
    size_t n_nodes = 0;
    for (int32_t i = 0; i < count; i++) n_nodes += pieces[i].size - shared_bytes(pieces, i);
    trie->nodes = n_nodes < INT32_MAX ? tk_calloc(n_nodes + 1, sizeof *trie->nodes) : NULL;
    if (!trie->nodes) return false;

    int32_t path[MAX_TOKEN_BYTES];
    size_t depth = 0;
    for (int32_t i = 0; i < count; i++) {
        for (const size_t shared = shared_bytes(pieces, i); depth > shared;)
            trie->nodes[path[--depth]].after = trie->n_nodes;
        for (; depth < pieces[i].size; depth++) {
            path[depth] = trie->n_nodes++;
            trie->nodes[path[depth]] =
                (trie_node){.first_token = i, .depth = (uint16_t)depth, .byte = (uint8_t)pieces[i].bytes[depth]};
        }
        trie->tokens[i] = pieces[i].token;
    }
    while (depth > 0) trie->nodes[path[--depth]].after = trie->n_nodes;
    trie->nodes[trie->n_nodes].first_token = count;
    return true;
}

static int32_t gather(tk_token_trie *trie, const tk_tokenizer *tokenizer, const int32_t *shown, size_t n_shown,
                      piece *pieces)
{
    int32_t count = 0;
    for (int32_t token = 0; token < tk_tokenizer_size(tokenizer); token++) {
        bool hidden = tk_tokenizer_is_control(tokenizer, token);
        for (size_t i = 0; i < n_shown; i++) hidden &= token != shown[i];
        piece entry = {.token = token};
        entry.bytes = tk_tokenizer_piece(tokenizer, token, &entry.size);
        if (tk_tokenizer_ends_turn(tokenizer, token))
            add_to_set(trie->turn_ends, token);
        else if (!hidden && entry.size > 0 && entry.size <= MAX_TOKEN_BYTES)
            pieces[count++] = entry;
    }
    return count;
}

tk_status tk_token_trie_create(const tk_tokenizer *tokenizer, const int32_t *shown, size_t n_shown, tk_token_trie **out,
                               tk_error *err)
{
    const size_t size = (size_t)tk_tokenizer_size(tokenizer);
    tk_token_trie *trie = tk_calloc(1, sizeof *trie);
    piece *pieces = tk_calloc(size, sizeof *pieces);
    if (trie) {
        trie->set_words = TK_CEIL_DIV(size, 64);
        trie->turn_ends = tk_calloc(trie->set_words, sizeof *trie->turn_ends);
        trie->tokens = tk_calloc(size, sizeof *trie->tokens);
    }
    const bool built = trie && pieces && trie->turn_ends && trie->tokens &&
                       build(trie, pieces, gather(trie, tokenizer, shown, n_shown, pieces));
    tk_free(pieces);
    if (!built) tk_token_trie_destroy(trie);
    *out = built ? trie : NULL;
    return built ? TK_OK : tk_fail_memory(err, "indexing the vocabulary");
}

void tk_token_trie_destroy(tk_token_trie *trie)
{
    if (!trie) return;
    tk_free(trie->nodes);
    tk_free(trie->tokens);
    tk_free(trie->turn_ends);
    tk_free(trie);
}

size_t tk_token_trie_set_words(const tk_token_trie *trie)
{
    return trie->set_words;
}

void tk_token_trie_allowed(const tk_token_trie *trie, tk_match_cache *cache, tk_match_state state, uint64_t *set)
{
    if (tk_match_may_end(cache, state))
        memcpy(set, trie->turn_ends, trie->set_words * sizeof *set);
    else
        memset(set, 0, trie->set_words * sizeof *set);
    tk_match_state path[MAX_TOKEN_BYTES + 1];
    path[0] = state;
    for (int32_t at = 0; at < trie->n_nodes;) {
        const trie_node *node = &trie->nodes[at];
        const tk_match_state next = tk_match_step(cache, path[node->depth], node->byte);
        if (next == TK_MATCH_DEAD) {
            at = node->after;
            continue;
        }
        path[node->depth + 1] = next;
        for (int32_t i = node->first_token; i < node[1].first_token; i++) add_to_set(set, trie->tokens[i]);
        at++;
    }
}

int32_t tk_token_trie_longest(const tk_token_trie *trie, const char *text)
{
    int32_t longest = -1;
    for (int32_t at = 0, end = trie->n_nodes; at < end && *text;) {
        const trie_node *node = &trie->nodes[at];
        if (node->byte != (uint8_t)*text) {
            at = node->after;
            continue;
        }
        /* Of equal pieces the last, since SentencePiece numbers its raw bytes first. */
        if (node->first_token < node[1].first_token) longest = trie->tokens[node[1].first_token - 1];
        end = node->after;
        at++;
        text++;
    }
    return longest;
}
