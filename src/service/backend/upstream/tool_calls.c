/* Each call so far is {"index", "id", "name", "arguments"}, and the last of those is a list of pieces. */
#include "service/backend/upstream/tool_calls.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "file/json.h"
#include "service/backend/body.h"

enum { MAX_CALLS = 1024 };

static bool keep_first(json_t *call, const char *key, json_t *value)
{
    return json_string_length(value) == 0 || json_object_get(call, key) || json_object_set(call, key, value) == 0;
}

/* The call that a piece continues, or NULL. A stream's pieces share an index, but servers start that at 0 or 1, leave
 * it out, or give every call the same. */
static json_t *find_call(const json_t *calls, const json_t *piece)
{
    const json_t *index = json_object_get(piece, "index"), *id = json_object_get(piece, "id");
    const bool has_name = json_string_length(json_object_get(json_object_get(piece, "function"), "name")) > 0;
    for (size_t i = json_array_size(calls); i-- > 0;) {
        json_t *call = json_array_get(calls, i);
        if (json_is_integer(index) && !json_equal(index, json_object_get(call, "index"))) continue;
        if (!has_name || !json_object_get(call, "name")) return call;
        const json_t *known_id = json_object_get(call, "id");
        const bool same = known_id && json_string_length(id) > 0 ? json_equal(id, known_id) : json_is_integer(index);
        return same ? call : NULL;
    }
    return NULL;
}

static tk_status take_piece(json_t *calls, const json_t *piece, bool is_streamed, tk_error *err)
{
    json_t *call = is_streamed ? find_call(calls, piece) : NULL;
    if (!call) {
        if (json_array_size(calls) == MAX_CALLS)
            return tk_fail(err, TK_IO, "its reply is over the limit of %d tool calls", MAX_CALLS);
        call = json_pack("{s:O*, s:[]}", "index", json_object_get(piece, "index"), "arguments");
        if (json_array_append_new(calls, call) != 0) return tk_fail_memory(err, "reading a reply");
    }
    const json_t *function = json_object_get(piece, "function");
    json_t *arguments = json_object_get(function, "arguments");
    const bool kept = keep_first(call, "id", json_object_get(piece, "id")) &&
                      keep_first(call, "name", json_object_get(function, "name")) &&
                      (!arguments || json_is_null(arguments) ||
                       json_array_append(json_object_get(call, "arguments"), arguments) == 0);
    return kept ? TK_OK : tk_fail_memory(err, "reading a reply");
}

tk_status tk_tool_calls_take(json_t **calls, const json_t *pieces, bool is_streamed, tk_error *err)
{
    if (!*calls && json_array_size(pieces) > 0) *calls = json_array();
    for (size_t i = 0; i < json_array_size(pieces); i++)
        TK_TRY(take_piece(*calls, json_array_get(pieces, i), is_streamed, err));
    return TK_OK;
}

/* Some servers send the arguments as an object, and some send nothing for a tool that takes none. */
static tk_status join_arguments(const json_t *call, bool may_be_cut, tk_buffer *text, tk_error *err)
{
    const json_t *pieces = json_object_get(call, "arguments");
    tk_buffer_truncate(text, 0);
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (json_is_string(piece))
            tk_buffer_append(text, json_string_value(piece), json_string_length(piece));
        else
            tk_body_write(text, piece);
    }
    if (text->size == 0 && !may_be_cut) tk_buffer_append_text(text, "{}");
    json_t *arguments;
    if (text->failed || tk_json_parse(text->data, text->size, &arguments, err) == TK_NO_MEMORY)
        return tk_fail_memory(err, "reading a reply");
    const bool is_whole = json_is_object(arguments) && json_object_get(call, "name");
    json_decref(arguments);
    return is_whole
               ? TK_OK
               : tk_fail(err, TK_IO, "it made a tool call without a name, or whose arguments are not a JSON object");
}

static void give_call(const json_t *call, int index, const tk_buffer *arguments, const tk_reply_listener *listener)
{
    char own_id[32];
    snprintf(own_id, sizeof own_id, "call_%016" PRIx64, tk_random_seed());
    const char *id = json_string_value(json_object_get(call, "id"));
    const tk_reply_call head = {index, id ? id : own_id, .name = json_string_value(json_object_get(call, "name"))};
    listener->hear(listener->context, &(tk_reply_event){TK_REPLY_CALL, arguments->data, arguments->size, .call = head});
}

tk_status tk_tool_calls_give(const json_t *calls, size_t most, bool is_cut, const tk_reply_listener *listener,
                             tk_error *err)
{
    tk_buffer arguments = {0};
    tk_status status = TK_OK;
    for (size_t i = 0; status == TK_OK && i < json_array_size(calls) && i < most; i++) {
        const bool may_be_cut = is_cut && i + 1 == json_array_size(calls);
        status = join_arguments(json_array_get(calls, i), may_be_cut, &arguments, err);
        if (status == TK_OK && listener) give_call(json_array_get(calls, i), (int)i, &arguments, listener);
        if (status == TK_IO && may_be_cut) status = TK_OK;
    }
    tk_buffer_free(&arguments);
    return status;
}
