/* The text of the sets and their finished items only grow. A small `place` says how much of each counts, so trying
 * a token is copying the place and reading on from it. */
#include "text/schema/sets.h"

#include <string.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/json.h"

enum {
    MAX_OPEN_SETS = 32, /* inside one another */
    /* An item that can go on repeating an earlier one for this long is taken to have a way out. */
    MAX_SEARCH_DEPTH = 128,
    MAX_SEARCH_STEPS = 100000,
};

typedef struct {
    size_t set;        /* where its set starts in the text */
    size_t begin, end; /* in the text */
    uint64_t value;    /* a hash that all spellings of it share */
} item;

typedef struct {
    size_t begin, item_begin; /* where it starts in the text, and where the item being written does */
    size_t first_item;
    int depth;
} open_set;

typedef struct {
    size_t text_size, n_items;
    open_set open[MAX_OPEN_SETS];
    int n_open, depth;
    bool in_string, escaped;
} place;

struct tk_sets {
    tk_match_cache *cache;
    char *text; /* of the sets, without the whitespace between tokens */
    item *items;
    size_t text_capacity, items_capacity;
    place now;
    int search_steps;
};

tk_sets *tk_sets_create(tk_match_cache *cache)
{
    tk_sets *sets = tk_calloc(1, sizeof *sets);
    if (sets) sets->cache = cache;
    return sets;
}

void tk_sets_destroy(tk_sets *sets)
{
    if (!sets) return;
    tk_free(sets->text);
    tk_free(sets->items);
    tk_free(sets);
}

/* As JSON Schema compares values: 1 is 1.0, and the order of properties does not count. */
static uint64_t hash_value(const json_t *value)
{
    if (json_is_string(value)) return XXH3_64bits_withSeed(json_string_value(value), json_string_length(value), 's');
    if (json_is_number(value)) {
        const double number = json_number_value(value) + 0.0; /* -0 is 0 */
        return XXH3_64bits_withSeed(&number, sizeof number, 'n');
    }
    uint64_t hash = json_typeof(value);
    const char *key;
    size_t index, key_bytes;
    json_t *part;
    json_array_foreach (value, index, part) hash = XXH3_64bits_withSeed(&hash, sizeof hash, hash_value(part));
    json_object_keylen_foreach ((json_t *)value, key, key_bytes, part)
        hash += XXH3_64bits_withSeed(key, key_bytes, hash_value(part));
    return hash;
}

static bool run_out_of_memory(tk_sets *self)
{
    self->cache->status = TK_NO_MEMORY;
    return false;
}

/* Files the item of the innermost set, if one is being written. False if the set has it already. */
static bool finish_item(tk_sets *self, place *at)
{
    open_set *set = &at->open[at->n_open - 1];
    item fresh = {set->begin, set->item_begin, at->text_size, 0};
    if (fresh.begin == fresh.end) return true;
    json_t *value = NULL;
    const tk_status status = tk_json_parse(self->text + fresh.begin, fresh.end - fresh.begin, &value, &(tk_error){0});
    if (status == TK_NO_MEMORY) return run_out_of_memory(self);
    fresh.value = value ? hash_value(value) : XXH3_64bits(self->text + fresh.begin, fresh.end - fresh.begin);
    json_decref(value);
    for (size_t i = set->first_item; i < at->n_items; i++)
        if (self->items[i].set == fresh.set && self->items[i].value == fresh.value) return false;
    if (!tk_reserve(&self->items, &self->items_capacity, at->n_items + 1, sizeof fresh)) return run_out_of_memory(self);
    self->items[at->n_items++] = fresh;
    set->item_begin = at->text_size;
    return true;
}

static bool is_between_items(const place *at)
{
    return at->n_open > 0 && !at->in_string && at->depth == at->open[at->n_open - 1].depth;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t';
}

/* The grammar has checked the syntax, so this only finds where items end. */
static bool read_byte(tk_sets *self, place *at, tk_match_state state, uint8_t byte)
{
    const bool opens_set = byte == '[' && !at->in_string && tk_match_opens_set(self->cache, state);
    if (at->n_open == 0 && !opens_set) return true;
    if (opens_set && at->n_open == MAX_OPEN_SETS) return false;
    const bool is_separator = is_between_items(at) && (byte == ',' || byte == ']' || is_space(byte));
    if (is_separator && !finish_item(self, at)) return false; /* a number or a word ends only here */
    if (!at->in_string && is_space(byte)) return true;
    if (!tk_reserve(&self->text, &self->text_capacity, at->text_size + 1, 1)) return run_out_of_memory(self);
    self->text[at->text_size++] = (char)byte;

    bool closes_value = false;
    if (at->in_string) {
        closes_value = byte == '"' && !at->escaped;
        at->escaped = byte == '\\' && !at->escaped;
        at->in_string = !closes_value;
    } else if (byte == '"') {
        at->in_string = true;
    } else if (byte == '[' || byte == '{') {
        at->depth++;
        if (opens_set) at->open[at->n_open++] = (open_set){at->text_size, at->text_size, at->n_items, at->depth};
    } else if (byte == ']' || byte == '}') {
        at->depth--;
        at->n_open -= is_separator;
        closes_value = true;
    } else if (is_separator) {
        at->open[at->n_open - 1].item_begin = at->text_size;
    }
    return !(closes_value && is_between_items(at)) || finish_item(self, at);
}

/* Whether an item that is being written, or comes next, could still turn out as a copy of an earlier one. */
static bool may_repeat(const tk_sets *self, const place *at)
{
    for (const open_set *set = at->open; set < at->open + at->n_open; set++) {
        const size_t size = at->text_size - set->item_begin;
        for (size_t i = set->first_item; i < at->n_items; i++) {
            const item *earlier = &self->items[i];
            if (earlier->set == set->begin && earlier->end - earlier->begin >= size &&
                memcmp(self->text + earlier->begin, self->text + set->item_begin, size) == 0)
                return true;
        }
    }
    return false;
}

/* Looks for text that the grammar allows and that parts from every earlier item. With a list of values there may be
 * none: after ["red", a second "r must lead to "rose", and a comma needs a value that is left. */
static bool has_way_out(tk_sets *self, const place *at, tk_match_state state, int depth)
{
    if (depth == MAX_SEARCH_DEPTH || !may_repeat(self, at)) return true;
    for (int byte = ' '; byte < 256; byte++) {
        if (byte == ' ' && !at->in_string) continue;
        const tk_match_state next = tk_match_step(self->cache, state, (uint8_t)byte);
        if (next == TK_MATCH_DEAD) continue;
        if (++self->search_steps > MAX_SEARCH_STEPS) return true;
        place trial = *at;
        if (read_byte(self, &trial, state, (uint8_t)byte) && has_way_out(self, &trial, next, depth + 1)) return true;
    }
    return false;
}

bool tk_sets_read(tk_sets *sets, tk_match_state state, uint8_t byte)
{
    return read_byte(sets, &sets->now, state, byte);
}

static bool allows(tk_sets *self, tk_match_state state, const char *piece, size_t size)
{
    place trial = self->now;
    for (size_t i = 0; i < size; i++) {
        if (!read_byte(self, &trial, state, (uint8_t)piece[i])) return false;
        state = tk_match_step(self->cache, state, (uint8_t)piece[i]);
        if (state == TK_MATCH_DEAD) return true; /* it ends the turn, which is for the grammar to judge */
    }
    return has_way_out(self, &trial, state, 0);
}

void tk_sets_filter(tk_sets *sets, tk_match_state state, const tk_tokenizer *tokenizer, uint64_t *tokens)
{
    /* Nearly all the vocabulary may be allowed, so most tokens are passed at a glance: outside the sets, those that
     * open none; in a string, those that stay in it and start with a byte that makes the item new. */
    const place *now = &sets->now;
    bool is_safe_start[256];
    for (int byte = 0; byte < 256; byte++) {
        place trial = *now;
        is_safe_start[byte] = now->n_open == 0 || (now->in_string && read_byte(sets, &trial, state, (uint8_t)byte) &&
                                                   !may_repeat(sets, &trial));
    }
    const char unsafe = now->n_open == 0 ? '[' : '"';
    const int32_t n_tokens = tk_tokenizer_size(tokenizer);
    sets->search_steps = 0;
    for (int32_t token = 0; token < n_tokens; token++) {
        const uint64_t bit = (uint64_t)1 << token % 64;
        if (!(tokens[token / 64] & bit)) continue;
        size_t size;
        const char *piece = tk_tokenizer_piece(tokenizer, token, &size);
        if (size == 0 || (is_safe_start[(uint8_t)piece[0]] && !memchr(piece, unsafe, size))) continue;
        if (!allows(sets, state, piece, size)) tokens[token / 64] &= ~bit;
    }
}
