/* Follows a reply through its grammar, and closes its reasoning when the budget is spent. */
#include "chat/constraint.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "chat/grammar.h"
#include "chat/parser.h"
#include "text/schema/sets.h"

/* Free text and unbounded strings come back to the same few states, so their masks are computed once. */
enum { N_CACHED_MASKS = 16 };

typedef struct {
    tk_match_state state; /* TK_MATCH_DEAD while unused */
    uint64_t last_use;
} cached_mask;

struct tk_constraint {
    const tk_dialect *dialect;
    tk_reply_grammar rules;
    tk_match_cache cache;
    tk_match_state state;
    tk_sets *unique_items; /* NULL unless the schema has uniqueItems */

    cached_mask masks[N_CACHED_MASKS];
    uint64_t *token_sets; /* one for each of those, and one more to narrow by `unique_items` */
    uint64_t n_uses;

    tk_parser *parser;    /* tells where the reasoning starts and ends */
    int reasoning_left;   /* in tokens; negative for no limit */
    char closing[32];     /* the text that is forced once none are left */
    size_t closing_bytes; /* of it, those written */
};

static tk_status start(tk_constraint *self, const tk_demands *demands, tk_thinking thinking, tk_error *err)
{
    const tk_dialect *dialect = self->dialect;
    TK_TRY(tk_dialect_index_tokens(dialect, err));
    self->token_sets =
        tk_calloc((N_CACHED_MASKS + 1) * tk_token_trie_set_words(dialect->trie), sizeof *self->token_sets);
    if (!self->token_sets) return tk_fail_memory(err, "making a constraint");
    const bool calls_matter = dialect->rules->reasoning_end || dialect->rules->read_header; /* to where reasoning is */
    const tk_parser_options options = {.rules = dialect->rules,
                                       .think = dialect->think,
                                       .starts_reasoning = thinking == TK_THINKING_OPENED,
                                       .tools = calls_matter ? demands->callable : NULL};
    TK_TRY(tk_parser_create(&options, &self->parser, err));
    TK_TRY(tk_reply_grammar_build(dialect, demands, &self->rules, err));
    self->cache.grammar = &self->rules.grammar;
    if (self->rules.grammar.has_sets && !(self->unique_items = tk_sets_create(&self->cache)))
        return tk_fail_memory(err, "making a constraint");
    tk_node_id rule = self->rules.answer;
    if (thinking == TK_THINKING_OPENED) rule = self->rules.reasoning;
    if (thinking == TK_THINKING_UNKNOWN && dialect->reasons) rule = self->rules.either;
    self->state = tk_match_start(&self->cache, rule);
    snprintf(self->closing, sizeof self->closing, "%s%s", dialect->think->padding, dialect->think->close);
    return tk_match_check(&self->cache, err);
}

tk_status tk_constraint_create(const tk_dialect *dialect, const tk_demands *demands, tk_thinking thinking,
                               int reasoning_budget, tk_constraint **out, tk_error *err)
{
    tk_constraint *self = *out = tk_calloc(1, sizeof *self);
    if (!self) return tk_fail_memory(err, "making a constraint");
    self->dialect = dialect;
    self->reasoning_left = reasoning_budget;
    const tk_status status = start(self, demands, thinking, err);
    if (status != TK_OK) {
        tk_constraint_destroy(self);
        *out = NULL;
    }
    return status;
}

void tk_constraint_destroy(tk_constraint *constraint)
{
    if (!constraint) return;
    tk_grammar_free(&constraint->rules.grammar);
    tk_match_free(&constraint->cache);
    tk_parser_destroy(constraint->parser);
    tk_sets_destroy(constraint->unique_items);
    tk_free(constraint->token_sets);
    tk_free(constraint);
}

static bool must_close_reasoning(const tk_constraint *self)
{
    return self->reasoning_left == 0 && tk_parser_is_reasoning(self->parser);
}

static const uint64_t *allowed_tokens(tk_constraint *self)
{
    const tk_token_trie *trie = self->dialect->trie;
    size_t slot = 0;
    for (size_t i = 0; i < N_CACHED_MASKS && self->masks[slot].state != self->state; i++) {
        if (self->masks[i].state == self->state || self->masks[i].last_use < self->masks[slot].last_use) slot = i;
    }
    uint64_t *set = self->token_sets + slot * tk_token_trie_set_words(trie);
    if (self->masks[slot].state != self->state) tk_token_trie_allowed(trie, &self->cache, self->state, set);
    self->masks[slot] = (cached_mask){self->state, ++self->n_uses};
    if (!self->unique_items) return set;
    uint64_t *narrowed = self->token_sets + N_CACHED_MASKS * tk_token_trie_set_words(trie);
    memcpy(narrowed, set, tk_token_trie_set_words(trie) * sizeof *set);
    tk_sets_filter(self->unique_items, self->state, self->dialect->tokenizer, narrowed);
    return narrowed;
}

/* Returns whether any token is left. */
static bool keep_only(const uint64_t *set, size_t n_words, float *logits, size_t n_logits)
{
    bool any = false;
    for (size_t first = 0; first < n_logits; first += 64) {
        const size_t count = TK_MIN(n_logits - first, 64);
        const uint64_t present = UINT64_MAX >> (64 - count),
                       word = first / 64 < n_words ? set[first / 64] & present : 0;
        any |= word != 0;
        if (word == 0) {
            for (size_t i = 0; i < count; i++) logits[first + i] = -INFINITY;
        } else {
            for (uint64_t banned = ~word & present; banned; banned &= banned - 1)
                logits[first + (size_t)__builtin_ctzll(banned)] = -INFINITY;
        }
    }
    return any;
}

tk_status tk_constraint_mask(tk_constraint *constraint, float *logits, int n_logits, tk_error *err)
{
    const tk_token_trie *trie = constraint->dialect->trie;
    bool any = false;
    if (must_close_reasoning(constraint)) {
        const int32_t forced = tk_token_trie_longest(trie, constraint->closing + constraint->closing_bytes);
        for (int token = 0; token < n_logits; token++) {
            if (token != forced) logits[token] = -INFINITY;
        }
        any = forced >= 0 && forced < n_logits;
    } else if (constraint->state != TK_MATCH_DEAD) {
        any = keep_only(allowed_tokens(constraint), tk_token_trie_set_words(trie), logits, (size_t)n_logits);
    }
    TK_TRY(tk_match_check(&constraint->cache, err));
    return any ? TK_OK : tk_fail(err, TK_UNSUPPORTED, "the model has no token for the text that must come next");
}

static tk_status read_byte(tk_constraint *self, char byte, tk_error *err)
{
    const bool was_reasoning = tk_parser_is_reasoning(self->parser);
    if (!tk_parser_is_past_reasoning(self->parser)) TK_TRY(tk_parser_skip(self->parser, &byte, 1, err));
    /* The opening tag is also free text, but from here on only the parser's reading of it counts. */
    if (!was_reasoning && tk_parser_is_reasoning(self->parser))
        self->state = tk_match_start(&self->cache, self->rules.reasoning);
    else if (self->unique_items && !tk_sets_read(self->unique_items, self->state, (uint8_t)byte))
        self->state = TK_MATCH_DEAD;
    else
        self->state = tk_match_step(&self->cache, self->state, (uint8_t)byte);
    return TK_OK;
}

tk_status tk_constraint_skip(tk_constraint *constraint, const char *text, size_t size_bytes, tk_error *err)
{
    for (size_t i = 0; i < size_bytes && constraint->state != TK_MATCH_DEAD; i++) {
        TK_TRY(read_byte(constraint, text[i], err));
        if (constraint->state != TK_MATCH_DEAD) tk_match_trim(&constraint->cache, &constraint->state);
    }
    TK_TRY(tk_match_check(&constraint->cache, err));
    if (constraint->state != TK_MATCH_DEAD) return TK_OK;
    return tk_fail(err, TK_INVALID,
                   "the last message is the assistant's, to be continued, but no reply that starts so fits the tools "
                   "or the format");
}

tk_status tk_constraint_accept(tk_constraint *constraint, int32_t token, tk_error *err)
{
    const tk_dialect *dialect = constraint->dialect;
    size_t size;
    const char *piece = tk_tokenizer_piece(dialect->tokenizer, token, &size);
    bool fits = constraint->state != TK_MATCH_DEAD;
    if (fits && tk_tokenizer_ends_turn(dialect->tokenizer, token)) {
        if (tk_match_may_end(&constraint->cache, constraint->state)) return TK_OK;
        fits = false;
    }
    if (tk_tokenizer_is_control(dialect->tokenizer, token)) fits &= tk_dialect_shows_token(dialect, token);
    if (must_close_reasoning(constraint)) {
        fits &= token == tk_token_trie_longest(dialect->trie, constraint->closing + constraint->closing_bytes);
        if (fits) constraint->closing_bytes += size;
    } else if (constraint->reasoning_left > 0 && tk_parser_is_reasoning(constraint->parser)) {
        constraint->reasoning_left--;
    }
    for (size_t i = 0; i < size && fits; i++) {
        TK_TRY(read_byte(constraint, piece[i], err));
        fits = constraint->state != TK_MATCH_DEAD;
    }
    if (fits && tk_match_trim(&constraint->cache, &constraint->state)) {
        for (size_t i = 0; i < N_CACHED_MASKS; i++) constraint->masks[i] = (cached_mask){0};
    }
    TK_TRY(tk_match_check(&constraint->cache, err));
    return fits && size > 0 ? TK_OK : tk_fail(err, TK_INVALID, "token %d does not fit the reply's constraint", token);
}
