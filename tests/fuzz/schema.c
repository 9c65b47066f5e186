/* JSON schemas. An input is a schema, then a form feed and the text that a model would like to write. The schema is
 * compiled as a response format and as a tool's, and followed as near to that text as it allows. */
#include <string.h>

#include "base/util.h"
#include "chat/dialect_parts.h"
#include "file/json.h"
#include "support/fuzz.h"
#include "support/turn_rig.h"
#include "text/schema/facets.h"
#include "text/schema/schema.h"
#include "text/schema/sets.h"

enum { MAX_TOKENS = 48, WORK_ALLOWED = 20000, MAX_SET_WORDS = 8 };

static turn_rig rig;

static bool has(const uint64_t *set, int32_t token)
{
    return set[token / 64] >> token % 64 & 1;
}

/* `sets` follows the token too, unless it is NULL. */
static tk_match_state after_token(tk_match_cache *cache, tk_sets *sets, tk_match_state state, int32_t token)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(rig.tokenizer, token, &size);
    for (size_t i = 0; i < size && state != TK_MATCH_DEAD; i++) {
        FUZZ_REQUIRE(!sets || tk_sets_read(sets, state, (uint8_t)piece[i]));
        state = tk_match_step(cache, state, (uint8_t)piece[i]);
    }
    return state;
}

/* The wanted byte's token; or, once the text is used up, one that closes something; or the next that is allowed. */
static int32_t choose(const uint64_t *allowed, const uint8_t *wanted)
{
    const int32_t size = tk_tokenizer_size(rig.tokenizer);
    for (const char *closer = "\"]},:0"; !wanted && *closer; closer++)
        if (has(allowed, *closer)) return *closer;
    for (int32_t i = 0; i < size; i++) {
        const int32_t token = ((wanted ? *wanted : '!') + i) % size;
        if (has(allowed, token)) return token;
    }
    return -1;
}

static void require_json(const tk_buffer *text, bool is_object)
{
    json_t *value;
    FUZZ_REQUIRE(tk_json_parse(text->data, text->size, &value, &(tk_error){0}) == TK_OK);
    FUZZ_REQUIRE(!is_object || json_is_object(value));
    json_decref(value);
}

static void walk(const tk_grammar *grammar, tk_node_id rule, bool is_object, const uint8_t *wanted, size_t n_wanted)
{
    tk_match_cache cache = {.grammar = grammar};
    tk_match_state state = tk_match_start(&cache, rule);
    tk_sets *sets = tk_sets_create(&cache);
    tk_buffer text = {0};
    for (size_t i = 0; i < MAX_TOKENS && cache.status == TK_OK; i++) {
        FUZZ_REQUIRE(state != TK_MATCH_DEAD);
        const bool may_end = tk_match_may_end(&cache, state);
        if (may_end) require_json(&text, is_object);
        uint64_t allowed[MAX_SET_WORDS];
        tk_token_trie_allowed(rig.dialect->trie, &cache, state, allowed);
        if (grammar->has_sets) tk_sets_filter(sets, state, rig.tokenizer, allowed);
        const int32_t token = choose(allowed, i < n_wanted ? wanted + i : NULL);
        /* A set may ask for more items than there are values. */
        if (cache.status != TK_OK || (token < 0 && grammar->has_sets)) break;
        FUZZ_REQUIRE(token >= 0); /* no dead end */
        if (i < n_wanted && !grammar->has_sets)
            FUZZ_REQUIRE((token == wanted[i]) == (after_token(&cache, NULL, state, wanted[i]) != TK_MATCH_DEAD));
        if (tk_tokenizer_ends_turn(rig.tokenizer, token)) {
            FUZZ_REQUIRE(may_end);
            break;
        }
        size_t size;
        const char *piece = tk_tokenizer_piece(rig.tokenizer, token, &size);
        tk_buffer_append(&text, piece, size);
        state = after_token(&cache, sets, state, token);
    }
    tk_buffer_free(&text);
    tk_sets_destroy(sets);
    tk_match_free(&cache);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!rig.dialect) rig_open(&rig, RIG_PLAIN);
    FUZZ_REQUIRE(tk_token_trie_set_words(rig.dialect->trie) <= MAX_SET_WORDS);
    const uint8_t *end = memchr(data, '\f', size_bytes);
    const size_t schema_bytes = end ? (size_t)(end - data) : size_bytes;
    json_t *schema;
    tk_error err = {0};
    if (tk_json_parse((const char *)data, schema_bytes, &schema, &err) != TK_OK) return 0;
    for (int is_tool = 0; is_tool < 2; is_tool++) {
        tk_grammar grammar;
        tk_grammar_init(&grammar);
        grammar.work = TK_SCHEMA_MAX_WORK - WORK_ALLOWED;
        tk_node_id rule;
        const tk_schema_options options = {.strict = !is_tool, .is_arguments = is_tool};
        const bool compiled = fuzz_accepted(tk_schema_compile(&grammar, schema, options, &rule, &err), &err);
        FUZZ_REQUIRE(compiled || options.strict);
        if (compiled) walk(&grammar, rule, is_tool, end ? end + 1 : data, end ? size_bytes - schema_bytes - 1 : 0);
        tk_grammar_free(&grammar);
    }
    json_decref(schema);
    return 0;
}
