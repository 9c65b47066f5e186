/* The reply parser. Text waits in one buffer until its meaning cannot change, whatever follows. */
#include "chat/parser.h"

#include <string.h>
#include <sys/random.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "chat/tools/parser.h"
#include "chat/tools/tagged_call.h"
#include "file/json.h"
#include "file/json_value.h"

enum { MAX_HEADER_BYTES = 2 * TK_MAX_TOOL_NAME_BYTES, LONG_ID_LENGTH = TK_CALL_ID_BYTES - sizeof "call_" };

typedef enum {
    BEFORE_REASONING,
    IN_REASONING,
    BEFORE_CONTENT,
    IN_CONTENT,
    IN_CALL,
    AFTER_CALL,
} phase;

/* Finds the end of the JSON object in a call. Offsets count from the call's marker. */
typedef struct {
    size_t header, object;            /* where the text after the marker starts, and the object */
    size_t inner, inner_end, n_inner; /* the object's last member that is a container, and how many are */
    size_t at, depth;
    bool in_string, escaped;
} call_scan;

struct tk_parser {
    tk_parser_options syntax;
    json_t *names;
    phase phase;
    bool drops_space; /* whitespace at the start of the waiting text only set off a marker */
    bool is_cut_short;
    tk_buffer waiting;
    size_t skipped_bytes; /* at the start of that, from tk_parser_skip() */
    call_scan scan;
    tk_tagged_call tagged;
    const char *call_name; /* once it is known */
    char call_id[TK_CALL_ID_BYTES];
    int n_calls;
    tk_random ids;
};

typedef struct {
    tk_parser *reply;
    const char *text; /* what is waiting */
    size_t size;
    bool is_last;
    tk_parser_handler *handler;
    void *context;
    tk_status status;
} pass;

void tk_call_id_spell(uint64_t seed, char *id, size_t length)
{
    static const char SYMBOLS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    tk_random random = {seed};
    for (size_t i = 0; i < length; i++) id[i] = SYMBOLS[tk_random_int(&random, 0, sizeof SYMBOLS - 2)];
    id[length] = '\0';
}

tk_status tk_parser_create(const tk_parser_options *syntax, tk_parser **out, tk_error *err)
{
    tk_parser *reply = *out = tk_calloc(1, sizeof *reply);
    if (!reply) return tk_fail_memory(err, "making a reply parser");
    reply->syntax = *syntax;
    reply->syntax.names = NULL;
    if (json_object_size(syntax->names) == 0) return TK_OK;
    reply->names = json_deep_copy(syntax->names);
    if (reply->names && getentropy(&reply->ids, sizeof reply->ids) == 0) return TK_OK;
    const bool has_names = reply->names != NULL;
    tk_parser_destroy(reply);
    *out = NULL;
    return has_names ? tk_fail(err, TK_IO, "the system gives no random bytes for the ids of tool calls")
                     : tk_fail_memory(err, "making a reply parser");
}

void tk_parser_cut_short(tk_parser *reply)
{
    reply->is_cut_short = true;
}

tk_status tk_parser_copy(const tk_parser *reply, tk_parser **out, tk_error *err)
{
    TK_TRY(tk_parser_create(&reply->syntax, out, err));
    tk_parser *copy = *out;
    copy->phase = TK_MIN(reply->phase, IN_CONTENT);
    copy->drops_space = reply->drops_space;
    copy->skipped_bytes = reply->skipped_bytes;
    tk_buffer_append(&copy->waiting, tk_buffer_text(&reply->waiting), reply->waiting.size);
    return TK_OK; /* a failed append is reported by the first feed */
}

void tk_parser_destroy(tk_parser *reply)
{
    if (!reply) return;
    json_decref(reply->names);
    tk_buffer_free(&reply->waiting);
    tk_tagged_call_free(&reply->tagged);
    tk_free(reply);
}

bool tk_parser_is_reasoning(const tk_parser *reply)
{
    return reply->phase == IN_REASONING || (reply->phase == BEFORE_REASONING && reply->syntax.starts_reasoning);
}

static bool is_space(char byte)
{
    return byte && strchr(TK_SPACES, byte);
}

static size_t leading_space(const pass *self)
{
    return strspn(self->text, TK_SPACES);
}

static void drop(pass *self, size_t size)
{
    self->text += size;
    self->size -= size;
    self->reply->skipped_bytes -= TK_MIN(size, self->reply->skipped_bytes);
}

static void send_text(pass *self, tk_parsed_kind kind, size_t size)
{
    const size_t skipped = self->reply->skipped_bytes;
    if (size > skipped)
        self->handler(self->context,
                      &(tk_parsed){.kind = kind, .text = self->text + skipped, .size_bytes = size - skipped});
    drop(self, size);
}

/* Returns true, so that a phase can end with it. */
static bool enter(pass *self, phase next, size_t n_dropped, bool drops_space)
{
    drop(self, n_dropped);
    self->reply->phase = next;
    self->reply->drops_space = drops_space;
    return true;
}

static bool enter_call(pass *self, size_t n_dropped, size_t marker_bytes)
{
    tk_parser *reply = self->reply;
    reply->scan = (call_scan){.header = marker_bytes, .at = marker_bytes};
    tk_tagged_call_free(&reply->tagged);
    reply->tagged.at = marker_bytes;
    reply->call_name = NULL;
    const bool is_short = reply->syntax.format == TK_CALLS_MISTRAL || reply->syntax.format == TK_CALLS_MISTRAL_ARGS;
    tk_call_id_spell(tk_random_next(&reply->ids), stpcpy(reply->call_id, is_short ? "" : "call_"),
                     is_short ? TK_MISTRAL_ID_LENGTH : LONG_ID_LENGTH);
    return enter(self, IN_CALL, n_dropped, false);
}

static tk_verdict continues_with(const pass *self, size_t at, const char *marker, bool skips_space)
{
    for (; *marker; at++) {
        if (at == self->size) return self->is_last ? TK_NO : TK_NOT_YET;
        if (!(skips_space && is_space(self->text[at])) && self->text[at] != *marker++) return TK_NO;
    }
    return TK_YES;
}

/* Sends the text before either marker, less the whitespace that touches it; `other` may be NULL. Returns true if one
 * was found, and is now at the start; otherwise whatever may yet lead up to one is left waiting. */
static bool send_up_to(pass *self, tk_parsed_kind kind, const char *marker, const char *other)
{
    size_t at = 0;
    tk_verdict found = TK_NO;
    while (at < self->size && (found = continues_with(self, at, marker, false)) == TK_NO &&
           (!other || (found = continues_with(self, at, other, false)) == TK_NO))
        at++;
    size_t end = at;
    const bool keeps_space = found == TK_NO && self->is_last && kind == TK_PARSED_CONTENT;
    while (!keeps_space && end > 0 && is_space(self->text[end - 1])) end--;
    send_text(self, kind, end);
    if (found == TK_YES) drop(self, at - end);
    return found == TK_YES;
}

static bool read_opening_tag(pass *self)
{
    const tk_parser_options *syntax = &self->reply->syntax;
    const size_t space = leading_space(self);
    const tk_verdict opens = continues_with(self, space, syntax->think.open, false);
    if (opens == TK_NOT_YET) return false;
    if (opens == TK_YES) return enter(self, IN_REASONING, space + strlen(syntax->think.open), true);
    return enter(self, syntax->starts_reasoning ? IN_REASONING : BEFORE_CONTENT, 0, syntax->starts_reasoning);
}

static bool read_reasoning(pass *self)
{
    const tk_parser_options *syntax = &self->reply->syntax;
    const char *tag = syntax->think.close;
    if (!send_up_to(self, TK_PARSED_REASONING, tag, syntax->call_in_reasoning)) return false;
    return enter(self, BEFORE_CONTENT, continues_with(self, 0, tag, false) == TK_YES ? strlen(tag) : 0, true);
}

static bool read_content_start(pass *self)
{
    const tk_parser *reply = self->reply;
    if (!reply->names) return enter(self, IN_CONTENT, 0, false);
    const char *const starts[] = {tk_call_marker(reply->syntax.format), TK_LLAMA3_SHORT_START, TK_LLAMA3_LONG_START};
    const size_t space = leading_space(self), n_starts = reply->syntax.format == TK_CALLS_LLAMA3 ? 3 : 1;
    for (size_t i = 0; i < n_starts; i++) {
        const tk_verdict starts_call = continues_with(self, space, starts[i], i > 0);
        if (starts_call == TK_NOT_YET) return false;
        if (starts_call == TK_YES) return enter_call(self, space, i == 0 ? strlen(starts[0]) : 0);
    }
    return enter(self, IN_CONTENT, 0, false);
}

static bool read_content(pass *self)
{
    const tk_parser *reply = self->reply;
    const char *marker = tk_call_marker(reply->syntax.format);
    if (!reply->names || reply->syntax.content_is_json) {
        send_text(self, TK_PARSED_CONTENT, self->size);
        return false;
    }
    if (!send_up_to(self, TK_PARSED_CONTENT, marker, tk_call_unmarked_start(reply->syntax.format))) return false;
    return enter_call(self, 0, continues_with(self, 0, marker, false) == TK_YES ? strlen(marker) : 0);
}

/* Moves the scan past the call's object (TK_YES), or past too much text without one (TK_NO). */
static tk_verdict scan_call(call_scan *scan, const char *text, size_t size)
{
    while (scan->at < size) {
        const char byte = text[scan->at++];
        if (scan->depth == 0) {
            scan->object = scan->at - 1;
            scan->depth = byte == '{';
            const bool ends_character = scan->at == size || (text[scan->at] & 0xc0) != 0x80;
            if (byte != '{' && scan->at > MAX_HEADER_BYTES && ends_character) return TK_NO;
        } else if (scan->in_string) {
            scan->in_string = scan->escaped || byte != '"';
            scan->escaped = !scan->escaped && byte == '\\';
        } else if (byte == '"') {
            scan->in_string = true;
        } else if (byte == '{' || byte == '[') {
            if (++scan->depth > 2) continue;
            scan->inner = scan->at - 1;
            scan->n_inner++;
        } else if (byte == '}' || byte == ']') {
            if (--scan->depth == 0) return TK_YES;
            if (scan->depth == 1) scan->inner_end = scan->at;
        }
    }
    return TK_NOT_YET;
}

/* NULL if it is not JSON. */
static json_t *parse(pass *self, const char *text, size_t size)
{
    json_t *value = NULL;
    if (tk_json_parse(text, size, &value, &(tk_error){0}) == TK_NO_MEMORY) self->status = TK_NO_MEMORY;
    return value;
}

/* The known tool that the scanned text calls, or NULL. */
static const char *called_tool(const pass *self, const json_t *object)
{
    const tk_parser *reply = self->reply;
    const call_scan *scan = &reply->scan;
    const char *header = self->text + scan->header, *name;
    size_t name_bytes;
    if (reply->syntax.format == TK_CALLS_MISTRAL_ARGS) {
        name = header + strspn(header, TK_SPACES);
        name_bytes = strcspn(name, "[{");
        if (name[name_bytes] != '[') return NULL;
    } else {
        const char *filler = reply->syntax.format == TK_CALLS_MISTRAL ? TK_SPACES "[" : TK_SPACES;
        const json_t *arguments = json_object_get(object, "arguments");
        if (!arguments) arguments = json_object_get(object, "parameters");
        if (header[strspn(header, filler)] != '{' || !json_is_object(arguments) || scan->n_inner != 1) return NULL;
        name = json_string_value(json_object_get(object, "name"));
        name_bytes = json_string_length(json_object_get(object, "name"));
    }
    return name ? tk_value_key(reply->names, name, name_bytes) : NULL;
}

static void send_call(pass *self, tk_parsed_kind kind, const char *arguments, size_t size)
{
    tk_parser *reply = self->reply;
    const tk_parsed event = {kind, arguments, size, reply->n_calls, reply->call_id, reply->call_name};
    reply->n_calls += kind == TK_PARSED_CALL;
    self->handler(self->context, &event);
}

static bool is_long_call(const pass *self, size_t size)
{
    return self->reply->syntax.streams_calls && size >= TK_LONG_CALL_BYTES;
}

static void send_json_so_far(pass *self)
{
    tk_parser *reply = self->reply;
    const call_scan *scan = &reply->scan;
    const bool only_arguments = reply->syntax.format == TK_CALLS_MISTRAL_ARGS;
    const size_t begin = only_arguments ? scan->object : scan->inner;
    const bool inside = only_arguments ? scan->depth > 0 : scan->depth > 1 && scan->n_inner == 1;
    if (!inside || !is_long_call(self, scan->at - begin)) return;
    if (!reply->call_name) { /* the text before the arguments tells, once it is closed */
        char *closed = tk_format("%.*s{}}", (int)(begin - scan->object), self->text + scan->object);
        if (!closed) self->status = TK_NO_MEMORY;
        json_t *object = closed ? parse(self, closed, strlen(closed)) : NULL;
        reply->call_name = called_tool(self, object);
        json_decref(object);
        tk_free(closed);
    }
    if (reply->call_name) send_call(self, TK_PARSED_CALL_SO_FAR, self->text + begin, scan->at - begin);
}

/* Sends the arguments as the model wrote them. */
static tk_verdict read_json_call(pass *self, size_t *size)
{
    tk_parser *reply = self->reply;
    call_scan *scan = &reply->scan;
    const tk_verdict ended = scan_call(scan, self->text, self->size);
    *size = scan->at;
    /* A call that was cut off is dropped, unless it may as well be the JSON that was asked for. */
    const bool may_be_content =
        reply->syntax.content_is_json && reply->syntax.format == TK_CALLS_LLAMA3 && scan->header == 0;
    if (ended == TK_NOT_YET && may_be_content) return self->is_last ? TK_NO : TK_NOT_YET;
    if (ended == TK_NOT_YET) send_json_so_far(self);
    if (ended != TK_YES) return ended;

    json_t *object = parse(self, self->text + scan->object, scan->at - scan->object);
    reply->call_name = object ? called_tool(self, object) : NULL;
    json_decref(object);
    if (!reply->call_name) return TK_NO;
    if (reply->syntax.format == TK_CALLS_MISTRAL_ARGS)
        send_call(self, TK_PARSED_CALL, self->text + scan->object, scan->at - scan->object);
    else
        send_call(self, TK_PARSED_CALL, self->text + scan->inner, scan->inner_end - scan->inner);
    return TK_YES;
}

static tk_verdict read_tagged_call(pass *self, size_t *size)
{
    tk_parser *reply = self->reply;
    tk_tagged_call *call = &reply->tagged;
    const tk_buffer *arguments = &call->arguments;
    const tk_verdict ended = tk_tagged_call_scan(call, reply->names, self->text, self->size);
    *size = call->at;
    reply->call_name = call->name;
    if (call->out_of_memory) self->status = TK_NO_MEMORY;
    if (ended == TK_NOT_YET && is_long_call(self, arguments->size))
        send_call(self, TK_PARSED_CALL_SO_FAR, arguments->data, arguments->size);
    if (ended != TK_YES) return ended;

    json_t *object = parse(self, tk_buffer_text(arguments), arguments->size); /* it may nest too deeply */
    if (!object) return TK_NO;
    json_decref(object);
    send_call(self, TK_PARSED_CALL, arguments->data, arguments->size);
    return TK_YES;
}

static bool read_call(pass *self)
{
    size_t size;
    const tk_verdict is_call =
        self->reply->syntax.format == TK_CALLS_XML ? read_tagged_call(self, &size) : read_json_call(self, &size);
    if (is_call == TK_NOT_YET) return false;
    if (is_call == TK_YES) return enter(self, AFTER_CALL, size, true);
    send_text(self, TK_PARSED_CONTENT, TK_MAX(size, 1)); /* so that the same text does not start a call again */
    return enter(self, IN_CONTENT, 0, false);
}

/* Drops what closes a call or joins it to the next, even if it is cut off. */
static bool read_call_end(pass *self)
{
    const tk_call_format format = self->reply->syntax.format;
    const char *marker = tk_call_marker(format);
    const char *closer = tk_calls_have_tags(format) ? TK_HERMES_CLOSE : format == TK_CALLS_MISTRAL ? "]" : NULL;
    if (format == TK_CALLS_MISTRAL && self->text[0] == ',') return enter_call(self, 1, 0);
    pass unfinished = *self;
    unfinished.is_last = false;
    const tk_verdict closes = closer ? continues_with(&unfinished, 0, closer, false) : TK_NO;
    const tk_verdict opens = continues_with(&unfinished, 0, marker, false);
    if (closes == TK_YES) return enter(self, AFTER_CALL, strlen(closer), true);
    if (opens == TK_YES) return enter_call(self, 0, strlen(marker));
    return closes == TK_NO && opens == TK_NO && enter(self, IN_CONTENT, 0, false);
}

/* Each returns true if the phase has changed, and false if it must wait for more text. */
static bool (*const READERS[])(pass *) = {
    [BEFORE_REASONING] = read_opening_tag, [IN_REASONING] = read_reasoning, [BEFORE_CONTENT] = read_content_start,
    [IN_CONTENT] = read_content,           [IN_CALL] = read_call,           [AFTER_CALL] = read_call_end,
};

static tk_status run(tk_parser *reply, bool is_last, tk_parser_handler *handler, void *context, tk_error *err)
{
    tk_buffer *buffer = &reply->waiting;
    pass self = {reply, tk_buffer_text(buffer), buffer->size, is_last, handler, context, TK_OK};
    do {
        if (reply->drops_space) drop(&self, leading_space(&self));
        if (self.size > 0) reply->drops_space = false;
    } while (self.size > 0 && READERS[reply->phase](&self));
    if (self.size < buffer->size) memmove(buffer->data, self.text, self.size);
    tk_buffer_truncate(buffer, self.size);
    return self.status == TK_OK && !buffer->failed ? TK_OK : tk_fail_memory(err, "reading a reply");
}

/* Whitespace outside a call waits for what follows it, and more of it settles nothing. */
static bool only_prolongs_space(const tk_parser *reply, size_t from)
{
    const tk_buffer *waiting = &reply->waiting;
    return reply->phase != IN_CALL && from > 0 && !waiting->failed &&
           from - 1 + strspn(waiting->data + from - 1, TK_SPACES) == waiting->size;
}

tk_status tk_parser_feed(tk_parser *reply, const char *text, size_t size_bytes, tk_parser_handler *handler,
                         void *context, tk_error *err)
{
    const size_t from = reply->waiting.size;
    tk_buffer_append(&reply->waiting, text, size_bytes);
    if (only_prolongs_space(reply, from)) return TK_OK; /* or a long run of it would be read again for each piece */
    return run(reply, false, handler, context, err);
}

tk_status tk_parser_finish(tk_parser *reply, tk_parser_handler *handler, void *context, tk_error *err)
{
    return run(reply, true, handler, context, err);
}

static void ignore(void *context, const tk_parsed *event)
{
    (void)context;
    (void)event;
}

tk_status tk_parser_skip(tk_parser *reply, const char *text, size_t size_bytes, tk_error *err)
{
    TK_TRY(tk_parser_feed(reply, text, size_bytes, ignore, NULL, err));
    reply->skipped_bytes = reply->waiting.size;
    reply->n_calls = 0;
    return TK_OK;
}
