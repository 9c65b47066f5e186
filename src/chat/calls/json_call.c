#include "chat/calls/json_call.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "chat/parser.h"
#include "file/json_value.h"

#define FENCE "```"

/* Finds the end of a JSON object. Offsets count from the start of the call. */
typedef struct {
    size_t object;                    /* where it starts */
    size_t inner, inner_end, n_inner; /* its last member that is a container, and how many are */
    size_t depth;
    bool in_string, escaped, is_whole;
} object_scan;

static bool is_one_of(char byte, const char *bytes)
{
    return byte && strchr(bytes, byte);
}

/* Moves past the object, before which only `filler` may stand. It stops early at a byte that no JSON could have there,
 * so that prose is not held back for long. */
static tk_verdict scan_object(tk_call_scan *call, object_scan *scan, const char *filler, const char *text, size_t size)
{
    for (; call->at < size && !scan->is_whole; call->at++) {
        const char byte = text[call->at];
        if (scan->depth == 0) {
            if (byte != '{' && !is_one_of(byte, filler)) return TK_NO;
            scan->object = call->at;
            scan->depth = byte == '{';
        } else if (scan->in_string) {
            if ((unsigned char)byte < ' ') return TK_NO;
            scan->in_string = scan->escaped || byte != '"';
            scan->escaped = !scan->escaped && byte == '\\';
        } else if (byte == '"') {
            scan->in_string = true;
        } else if (byte == '{' || byte == '[') {
            if (++scan->depth > 2) continue;
            scan->inner = call->at;
            scan->n_inner++;
        } else if (byte == '}' || byte == ']') {
            scan->is_whole = --scan->depth == 0;
            if (scan->depth == 1) scan->inner_end = call->at + 1;
        } else if (!isalnum((unsigned char)byte) && !is_one_of(byte, TK_SPACES ":,.+-")) {
            return TK_NO;
        }
    }
    return scan->is_whole ? TK_YES : TK_NOT_YET;
}

static void extend_arguments(tk_call_scan *call, const char *text, size_t begin, size_t end)
{
    const size_t known = call->arguments.size;
    tk_buffer_append(&call->arguments, text + begin + known, end - begin - known);
}

/* The tool that the object calls, or NULL. */
static const char *called_tool(tk_call_scan *call, const char *text, size_t size)
{
    json_t *object = tk_call_scan_parse(call, text, size);
    const json_t *name = json_object_get(object, "name"), *arguments = json_object_get(object, "arguments");
    if (!arguments) arguments = json_object_get(object, "parameters");
    const char *tool = json_is_string(name) && json_is_object(arguments)
                           ? tk_value_key(call->tools, json_string_value(name), json_string_length(name))
                           : NULL;
    json_decref(object);
    return tool;
}

/* The text before the arguments tells the name, once it is closed. Only a long call needs it this early. */
static void read_so_far(tk_call_scan *call, const object_scan *scan, const char *text)
{
    if (scan->depth < 2 || scan->n_inner != 1 || call->at - scan->inner < TK_LONG_CALL_BYTES) return;
    if (!call->name) {
        char *closed = tk_format("%.*s{}}", (int)(scan->inner - scan->object), text + scan->object);
        call->out_of_memory |= !closed;
        if (closed) call->name = called_tool(call, closed, strlen(closed));
        tk_free(closed);
    }
    if (call->name) extend_arguments(call, text, scan->inner, call->at);
}

static tk_verdict read_object(tk_call_scan *call, const char *filler, const char *text, size_t size)
{
    object_scan *scan = tk_call_scan_state(call, sizeof *scan);
    if (!scan) return TK_NO;
    if (scan->is_whole) return call->name ? TK_YES : TK_NO;
    const tk_verdict ended = scan_object(call, scan, filler, text, size);
    if (ended == TK_NOT_YET) read_so_far(call, scan, text);
    if (ended != TK_YES) return ended;
    call->name = scan->n_inner == 1 ? called_tool(call, text + scan->object, call->at - scan->object) : NULL;
    if (!call->name) return TK_NO;
    extend_arguments(call, text, scan->inner, scan->inner_end);
    return TK_YES;
}

tk_verdict tk_json_call_read(tk_call_scan *call, const char *text, size_t size_bytes)
{
    return read_object(call, TK_SPACES, text, size_bytes);
}

tk_verdict tk_json_call_read_item(tk_call_scan *call, const char *text, size_t size_bytes)
{
    return read_object(call, TK_SPACES "[", text, size_bytes);
}

tk_verdict tk_json_call_read_arguments(tk_call_scan *call, const char *text, size_t size_bytes)
{
    object_scan *scan = tk_call_scan_state(call, sizeof *scan);
    if (!scan) return TK_NO;
    const tk_verdict ended = scan_object(call, scan, TK_SPACES, text, size_bytes);
    if (ended == TK_YES || (ended == TK_NOT_YET && scan->depth > 0))
        extend_arguments(call, text, scan->object, call->at);
    return ended;
}

/* Moves to the object's brace if the answer opens as a call does. Any other JSON is thus let through at once. */
static tk_verdict read_answer_start(tk_call_scan *call, const char *text, size_t size)
{
#define KEY(name) "{" TK_GAP "\"" name "\"" TK_GAP ":" TK_GAP
    static const char *const STARTS[] = {KEY("name") "\"" TK_NAME "\"", KEY("arguments") "{", KEY("parameters") "{",
                                         KEY("type") "\"function\""};
    size_t at = strspn(text, TK_SPACES);
    const tk_verdict fenced = tk_marker_starts(FENCE, NULL, text + at, size - at);
    if (fenced == TK_NOT_YET) return TK_NOT_YET;
    if (fenced == TK_YES) {
        at += strlen(FENCE);
        for (const size_t last = at + strlen("tool_call");
             at < last && (isalpha((uint8_t)text[at]) || text[at] == '_');)
            at++; /* the language */
        at += strspn(text + at, TK_SPACES);
    }
    tk_verdict best = TK_NO;
    for (size_t i = 0; i < TK_COUNT(STARTS); i++) {
        const tk_verdict verdict = tk_marker_starts(STARTS[i], call->tools, text + at, size - at);
        best = TK_MAX(best, verdict);
    }
    if (best == TK_YES) call->at = at;
    return best;
}

tk_verdict tk_json_call_read_answer(tk_call_scan *call, const char *text, size_t size_bytes, bool ends_turn)
{
    tk_verdict verdict = call->state ? TK_YES : read_answer_start(call, text, size_bytes);
    if (verdict == TK_YES) verdict = tk_json_call_read(call, text, size_bytes);
    if (verdict != TK_YES) return verdict;
    size_t end = call->at + strspn(text + call->at, TK_SPACES);
    if (text[strspn(text, TK_SPACES)] == *FENCE) {
        verdict = tk_marker_starts(FENCE, NULL, text + end, size_bytes - end);
        if (verdict != TK_YES) return verdict;
        end += strlen(FENCE);
    }
    if (end + strspn(text + end, TK_SPACES) < size_bytes) return TK_NO;
    if (!ends_turn) return TK_NOT_YET;
    return tk_call_scan_fits_schema(call) ? TK_YES : TK_NO;
}

tk_node_id tk_json_call_members(tk_call_grammar *self, tk_node_id next)
{
    const tk_node_id arguments = tk_call_grammar_key(self, "\"arguments\"", TK_NODE_RETURN);
    const tk_node_id parameters = tk_call_grammar_key(self, "\"parameters\"", TK_NODE_RETURN);
    const tk_node_id between = tk_json_text_comma(&self->text, tk_grammar_either(self->grammar, arguments, parameters));
    const tk_node_id named = tk_call_grammar_named(self, "\"", between, next);
    return tk_call_grammar_key(self, "\"name\"", tk_grammar_text(self->grammar, "\"", named));
}

tk_node_id tk_json_call_object(tk_call_grammar *self, tk_node_id members)
{
    return tk_call_grammar_spaced(self, "{", tk_json_text_space(&self->text, members));
}

tk_node_id tk_json_call_items(tk_call_grammar *self, tk_node_id extra)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id call = tk_grammar_choice(grammar);
    tk_node_id end = tk_call_grammar_spaced(self, "]", TK_NODE_RETURN);
    if (!self->demands->single_call) end = tk_grammar_either(grammar, end, tk_grammar_text(grammar, ",", call));
    end = tk_call_grammar_spaced(self, "}", end);
    end = tk_grammar_either(grammar, end, tk_grammar_call(grammar, extra, end));
    tk_grammar_add_way(grammar, call, tk_json_call_object(self, tk_json_call_members(self, end)));
    return call;
}

void tk_json_call_write(tk_buffer *out, const json_t *function)
{
    const json_t *arguments = json_object_get(function, "arguments");
    tk_buffer_append_text(out, "{\"name\": ");
    tk_json_spell(out, json_object_get(function, "name"));
    tk_buffer_append_text(out, ", \"arguments\": ");
    if (json_is_string(arguments))
        tk_buffer_append(out, json_string_value(arguments), json_string_length(arguments));
    else
        tk_json_spell(out, arguments);
    tk_buffer_append_text(out, "}");
}
