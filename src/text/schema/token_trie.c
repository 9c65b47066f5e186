/* A trie lies in depth-first order, so a walk is one pass over an array that jumps over dead branches.
 *
 * Most tokens are plain: a few whole characters that need no escape in a JSON string. They have a trie of their own,
 * which is not walked where the grammar takes any such text, as it does nearly everywhere inside a string. */
#include "text/schema/token_trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "text/utf8.h"

enum {
    MAX_TOKEN_BYTES = 1024, /* longer tokens are never allowed; real vocabularies stay far below */
    MAX_PLAIN_CHARACTERS = 16,
    MAX_PLAIN_STATES = 4, /* if plain text of one length leads to more, walking is as cheap as proving */
};

typedef struct {
    int32_t after;       /* the first node that is not below this one */
    int32_t first_token; /* the tokens that end here run up to the next node's first */
    uint16_t depth;      /* the bytes before this one */
    uint8_t byte;
} trie_node;

typedef struct {
    trie_node *nodes; /* and one more, for its first_token */
    int32_t n_nodes;
    int32_t *tokens; /* in the order of their pieces */
} flat_trie;

struct tk_token_trie {
    flat_trie plain, others;
    uint64_t *plain_set, *turn_ends;
    size_t set_words;
};

typedef struct {
    const char *bytes;
    size_t size;
    int32_t token;
} piece;

typedef struct {
    tk_match_state states[MAX_PLAIN_STATES];
    int count;
} state_list;

/* The plain characters: the two ends of each byte's range. */
static const char *const PLAIN_FORMS[] = {
    " !",
    "#[",
    "]\x7f",
    "\xc2\xdf\x80\xbf",
    "\xe0\xe0\xa0\xbf\x80\xbf",
    "\xe1\xec\x80\xbf\x80\xbf",
    "\xed\xed\x80\x9f\x80\xbf",
    "\xee\xef\x80\xbf\x80\xbf",
    "\xf0\xf0\x90\xbf\x80\xbf\x80\xbf",
    "\xf1\xf3\x80\xbf\x80\xbf\x80\xbf",
    "\xf4\xf4\x80\x8f\x80\xbf\x80\xbf",
};

static bool is_plain(piece entry)
{
    for (size_t at = 0, n_characters = 0; at < entry.size; n_characters++) {
        const uint8_t byte = (uint8_t)entry.bytes[at];
        const size_t size = tk_utf8_char_size(entry.bytes + at, entry.size - at);
        if (!size || byte < ' ' || byte == '"' || byte == '\\' || n_characters == MAX_PLAIN_CHARACTERS) return false;
        at += size;
    }
    return true;
}

static void add_to_set(uint64_t *set, int32_t token)
{
    set[(uint32_t)token / 64] |= (uint64_t)1 << (uint32_t)token % 64;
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

static bool build(flat_trie *trie, piece *pieces, int32_t count)
{
    qsort(pieces, (size_t)count, sizeof *pieces, compare_pieces);
    size_t n_nodes = 0;
    for (int32_t i = 0; i < count; i++) n_nodes += pieces[i].size - shared_bytes(pieces, i);
    trie->nodes = n_nodes < INT32_MAX ? tk_calloc(n_nodes + 1, sizeof *trie->nodes) : NULL;
    trie->tokens = tk_calloc((size_t)count, sizeof *trie->tokens);
    if (!trie->nodes || !trie->tokens) return false;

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

/* `pieces` has room for the vocabulary: the plain ones fill it from the front, and the others from the back. */
static bool build_both(tk_token_trie *trie, const tk_tokenizer *tokenizer, const int32_t *shown, size_t n_shown,
                       piece *pieces)
{
    const int32_t size = tk_tokenizer_size(tokenizer);
    int32_t n_plain = 0, n_others = 0;
    for (int32_t token = 0; token < size; token++) {
        piece entry = {.token = token};
        entry.bytes = tk_tokenizer_piece(tokenizer, token, &entry.size);
        bool hidden = tk_tokenizer_is_control(tokenizer, token);
        for (size_t i = 0; i < n_shown; i++) hidden &= token != shown[i];
        if (tk_tokenizer_ends_turn(tokenizer, token)) {
            add_to_set(trie->turn_ends, token);
        } else if (hidden || entry.size == 0 || entry.size > MAX_TOKEN_BYTES) {
            continue;
        } else if (is_plain(entry)) {
            add_to_set(trie->plain_set, token);
            pieces[n_plain++] = entry;
        } else {
            pieces[size - ++n_others] = entry;
        }
    }
    return build(&trie->plain, pieces, n_plain) && build(&trie->others, pieces + size - n_others, n_others);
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
        trie->plain_set = tk_calloc(trie->set_words, sizeof *trie->plain_set);
    }
    const bool built =
        trie && pieces && trie->turn_ends && trie->plain_set && build_both(trie, tokenizer, shown, n_shown, pieces);
    tk_free(pieces);
    if (!built) tk_token_trie_destroy(trie);
    *out = built ? trie : NULL;
    return built ? TK_OK : tk_fail_memory(err, "indexing the vocabulary");
}

void tk_token_trie_destroy(tk_token_trie *trie)
{
    if (!trie) return;
    tk_free(trie->plain.nodes);
    tk_free(trie->plain.tokens);
    tk_free(trie->others.nodes);
    tk_free(trie->others.tokens);
    tk_free(trie->plain_set);
    tk_free(trie->turn_ends);
    tk_free(trie);
}

size_t tk_token_trie_set_words(const tk_token_trie *trie)
{
    return trie->set_words;
}

/* Whether every character of the form may follow the state. Adds the states that they lead to. */
static bool takes_form(tk_match_cache *cache, tk_match_state state, const char *form, state_list *reached)
{
    if (!*form) {
        for (int i = 0; i < reached->count; i++) {
            if (reached->states[i] == state) return true;
        }
        if (reached->count == MAX_PLAIN_STATES) return false;
        reached->states[reached->count++] = state;
        return true;
    }
    tk_match_state previous = TK_MATCH_UNKNOWN;
    for (int byte = (uint8_t)form[0]; byte <= (uint8_t)form[1]; byte++) {
        const tk_match_state next = tk_match_step(cache, state, (uint8_t)byte);
        if (next == TK_MATCH_DEAD || (next != previous && !takes_form(cache, next, form + 2, reached))) return false;
        previous = next;
    }
    return true;
}

static bool takes_all_plain_text(tk_match_cache *cache, tk_match_state state)
{
    state_list current = {{state}, 1};
    for (int length = 0; length < MAX_PLAIN_CHARACTERS; length++) {
        state_list reached = {0};
        for (int i = 0; i < current.count; i++) {
            for (size_t form = 0; form < TK_COUNT(PLAIN_FORMS); form++) {
                if (!takes_form(cache, current.states[i], PLAIN_FORMS[form], &reached)) return false;
            }
        }
        current = reached;
    }
    return true;
}

static void walk(const flat_trie *trie, tk_match_cache *cache, tk_match_state state, uint64_t *set)
{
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

void tk_token_trie_allowed(const tk_token_trie *trie, tk_match_cache *cache, tk_match_state state, uint64_t *set)
{
    const bool may_end = tk_match_may_end(cache, state), all_plain = takes_all_plain_text(cache, state);
    for (size_t i = 0; i < trie->set_words; i++)
        set[i] = (may_end ? trie->turn_ends[i] : 0) | (all_plain ? trie->plain_set[i] : 0);
    if (!all_plain) walk(&trie->plain, cache, state, set);
    walk(&trie->others, cache, state, set);
}

/* Raises `longest` and its size, if this trie has a longer token that the text starts with. */
static void find_longer(const flat_trie *trie, const char *text, int32_t *longest, size_t *size)
{
    for (int32_t at = 0, end = trie->n_nodes; at < end && text[trie->nodes[at].depth];) {
        const trie_node *node = &trie->nodes[at];
        if (node->byte != (uint8_t)text[node->depth]) {
            at = node->after;
            continue;
        }
        if (node->first_token < node[1].first_token && node->depth >= *size) {
            /* Of equal pieces the last, since SentencePiece numbers its raw bytes first. */
            *longest = trie->tokens[node[1].first_token - 1];
            *size = node->depth + 1U;
        }
        end = node->after;
        at++;
    }
}

int32_t tk_token_trie_longest(const tk_token_trie *trie, const char *text)
{
    int32_t longest = -1;
    size_t size = 0;
    find_longer(&trie->plain, text, &longest, &size);
    find_longer(&trie->others, text, &longest, &size);
    return longest;
}
