#include "chat/calls/call.h"

#include "base/memory.h"
#include "base/random.h"
#include "file/json.h"
#include "text/schema/json_text.h"
#include "text/schema/match.h"
#include "text/schema/schema.h"

void *tk_call_scan_state(tk_call_scan *call, size_t size_bytes)
{
    if (!call->state) call->state = tk_calloc(1, size_bytes);
    call->out_of_memory |= !call->state;
    return call->state;
}

void tk_call_scan_free(tk_call_scan *call)
{
    if (call->state && call->free_state) call->free_state(call->state);
    tk_free(call->state);
    tk_buffer_free(&call->arguments);
    *call = (tk_call_scan){0};
}

void tk_call_scan_append_escaped(tk_call_scan *call, const char *text, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++) {
        char escape[TK_JSON_ESCAPE_BYTES];
        if (tk_json_escape((unsigned char)text[i], escape))
            tk_buffer_printf(&call->arguments, "\\%s", escape);
        else
            tk_buffer_append(&call->arguments, text + i, 1);
    }
}

json_t *tk_call_scan_parse(tk_call_scan *call, const char *text, size_t size_bytes)
{
    json_t *value = NULL;
    call->out_of_memory |= tk_json_parse(text, size_bytes, &value, &(tk_error){0}) == TK_NO_MEMORY;
    return value;
}

static bool fits_rule(tk_match_cache *cache, tk_node_id rule, const tk_buffer *text)
{
    tk_match_state state = tk_match_start(cache, rule);
    for (size_t i = 0; i < text->size && state != TK_MATCH_DEAD; i++) {
        tk_match_trim(cache, &state);
        state = tk_match_step(cache, state, (uint8_t)text->data[i]);
    }
    return state != TK_MATCH_DEAD && tk_match_may_end(cache, state);
}

/* The arguments are spelt anew, since a schema's grammar allows only some of JSON's spellings. */
bool tk_call_scan_fits_schema(tk_call_scan *call)
{
    const json_t *schema = json_object_get(json_object_get(call->tools, call->name), "parameters");
    json_t *arguments = tk_call_scan_parse(call, tk_buffer_text(&call->arguments), call->arguments.size);
    if (!arguments) return false;
    tk_buffer text = {0};
    tk_json_spell(&text, arguments);
    json_decref(arguments);

    tk_grammar grammar;
    tk_grammar_init(&grammar);
    tk_match_cache cache = {.grammar = &grammar};
    tk_node_id rule;
    const bool compiled = !text.failed && grammar.status == TK_OK &&
                          tk_schema_compile(&grammar, json_is_object(schema) ? schema : NULL,
                                            (tk_schema_options){.is_arguments = true}, &rule, &(tk_error){0}) == TK_OK;
    const bool fits = compiled && fits_rule(&cache, rule, &text);
    call->out_of_memory |= !compiled || cache.status == TK_NO_MEMORY;
    tk_match_free(&cache);
    tk_grammar_free(&grammar);
    tk_buffer_free(&text);
    return fits;
}

void tk_call_id_spell(uint64_t seed, char *id, size_t length)
{
    static const char SYMBOLS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    tk_random random = {seed};
    for (size_t i = 0; i < length; i++) id[i] = SYMBOLS[tk_random_int(&random, 0, sizeof SYMBOLS - 2)];
    id[length] = '\0';
}
