/* The markers form a trie. A byte that leaves the trie is read as if the text began with it, or with the byte before.
 */
#include "chat/calls/free_text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "chat/calls/marker.h"

enum { MAX_FIRST_BYTES = 4 };

/* Where each byte leads. */
typedef struct {
    tk_node_id to[256];
} byte_table;

/* A marker with a tool's name written into it. */
typedef struct {
    char *text;
    tk_node_id next;
} word;

typedef struct {
    word *items;
    size_t count;
} word_list;

typedef struct {
    tk_grammar *grammar;
    bool may_end;
    byte_table start;                   /* when nothing has matched */
    char first_bytes[MAX_FIRST_BYTES];  /* of the markers */
    byte_table second[MAX_FIRST_BYTES]; /* after each of those */
    size_t n_first_bytes;
} watcher;

static int compare_words(const void *left, const void *right)
{
    return strcmp(((const word *)left)->text, ((const word *)right)->text);
}

/* Sorted, so that words with a common start are neighbours. */
static word_list list_words(tk_call_grammar *self, const tk_trigger *triggers, size_t count, bool only_first)
{
    word_list words = {tk_calloc(count * (self->n_tools + 1), sizeof(word)), 0};
    bool failed = !words.items;
    for (const tk_trigger *trigger = triggers; trigger < triggers + count; trigger++) {
        const char *marker = trigger->marker, *name = marker ? strchr(marker, *TK_NAME) : NULL;
        if (!marker || trigger->only_first != only_first) continue;
        for (size_t i = 0; i < (name ? self->n_tools : 1) && !failed; i++) {
            char *text = name ? tk_format("%.*s%s%s", (int)(name - marker), marker, self->tools[i].name, name + 1)
                              : tk_strdup(marker);
            if (text) words.items[words.count++] = (word){text, name ? self->tools[i].after_name : trigger->next};
            failed = !text;
        }
    }
    if (failed) self->grammar->status = TK_NO_MEMORY;
    if (words.count) qsort(words.items, words.count, sizeof(word), compare_words);
    return words;
}

static void free_words(word_list words)
{
    for (size_t i = 0; i < words.count; i++) tk_free(words.items[i].text);
    tk_free(words.items);
}

/* Takes from the list the words that have the same byte at `depth` as its first. */
static word_list take_group(word_list *words, size_t depth)
{
    word_list group = {words->items, 0};
    while (group.count < words->count && group.items[group.count].text[depth] == group.items->text[depth])
        group.count++;
    words->items += group.count;
    words->count -= group.count;
    return group;
}

static void add_table(const watcher *self, tk_node_id choice, const byte_table *table)
{
    tk_grammar *grammar = self->grammar;
    for (int low = 0, high; low < 256; low = high + 1) {
        for (high = low; high < 255 && table->to[high + 1] == table->to[low];) high++;
        tk_grammar_add_way(grammar, choice, tk_grammar_byte(grammar, (uint8_t)low, (uint8_t)high, table->to[low]));
    }
    if (self->may_end) tk_grammar_add_way(grammar, choice, TK_NODE_RETURN);
}

/* Sends each byte that the words have at `depth` to a new node, or to what follows a word that ends with it. */
static void add_branches(const watcher *self, word_list words, size_t depth, byte_table *table)
{
    while (words.count) {
        const word *first = take_group(&words, depth).items;
        table->to[(uint8_t)first->text[depth]] =
            first->text[depth + 1] ? tk_grammar_choice(self->grammar) : first->next;
    }
}

static void fill(const watcher *self, tk_node_id node, word_list words, size_t depth, byte_table table, bool in_gap);

/* Fills the nodes that add_branches() made. */
static void fill_branches(const watcher *self, word_list words, size_t depth, const byte_table *table)
{
    while (words.count) {
        const word_list group = take_group(&words, depth);
        const char *text = group.items->text + depth, *first = memchr(self->first_bytes, *text, self->n_first_bytes);
        if (!text[1]) continue;
        const bool in_gap = text[1] == *TK_GAP;
        fill(self, table->to[(uint8_t)*text], group, depth + 1 + in_gap,
             first ? self->second[first - self->first_bytes] : self->start, in_gap);
    }
}

/* `table` says where a byte leads that goes on with none of the words. */
static void fill(const watcher *self, tk_node_id node, word_list words, size_t depth, byte_table table, bool in_gap)
{
    for (const char *space = TK_SPACES; in_gap && *space; space++) table.to[(uint8_t)*space] = node;
    add_branches(self, words, depth, &table);
    add_table(self, node, &table);
    fill_branches(self, words, depth, &table);
}

/* The first two levels come before the rest, which falls back on them. */
static tk_node_id watch(watcher *self, word_list words)
{
    const tk_node_id none_matched = tk_grammar_choice(self->grammar);
    for (int byte = 0; byte < 256; byte++) self->start.to[byte] = none_matched;
    add_branches(self, words, 0, &self->start);
    add_table(self, none_matched, &self->start);
    word_list groups[MAX_FIRST_BYTES];
    for (size_t i = 0; words.count; self->n_first_bytes = ++i) {
        assert(i < MAX_FIRST_BYTES);
        groups[i] = take_group(&words, 0);
        self->first_bytes[i] = *groups[i].items->text;
        self->second[i] = self->start;
        add_branches(self, groups[i], 1, &self->second[i]);
        add_table(self, self->start.to[(uint8_t)self->first_bytes[i]], &self->second[i]);
    }
    for (size_t i = 0; i < self->n_first_bytes; i++) fill_branches(self, groups[i], 1, &self->second[i]);
    return none_matched;
}

tk_node_id tk_free_text(tk_call_grammar *self, const tk_trigger *triggers, size_t count, bool may_end)
{
    const word_list anywhere = list_words(self, triggers, count, false),
                    first = list_words(self, triggers, count, true);
    watcher watching = {.grammar = self->grammar, .may_end = may_end};
    tk_node_id text = watch(&watching, anywhere);
    if (first.count) {
        text = tk_grammar_choice(self->grammar);
        fill(&watching, text, first, 0, watching.start, true);
    }
    free_words(anywhere);
    free_words(first);
    return text;
}
