/* The reply parser. Text waits in one buffer until its meaning cannot change, whatever follows. */
#include "chat/parser.h"

#include <string.h>
#include <sys/random.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "chat/calls/json_call.h"
#include "chat/dialects/rules.h"

enum { LONG_ID_LENGTH = TK_CALL_ID_BYTES - sizeof "call_" };

typedef enum {
    BEFORE_REASONING,
    IN_REASONING,
    IN_DRAFT, /* calls inside the reasoning. They count only if the turn ends just after them */
    BEFORE_HEADER,
    BEFORE_CONTENT,
    IN_BARE_CALL, /* an answer that may be a call's JSON and nothing else */
    IN_CONTENT,
    IN_CALL,
    AFTER_CALL,
} phase;

struct tk_parser {
    tk_parser_options options; /* owns its tools, which are NULL if there are none */
    phase phase;
    bool drops_space; /* whitespace at the start of the waiting text only set off a marker */
    bool is_cut_short;
    bool only_finds_answer;
    tk_buffer waiting;

    /* Each counts from the start of the waiting text. */
    size_t skipped_bytes;  /* from tk_parser_skip() */
    size_t searched_bytes; /* in which nothing starts that ends the reasoning */
    size_t plain_bytes;    /* in which no draft starts */

    struct {
        size_t at; /* of the call being read, or else of what follows the last */
        bool in_call, has_call;
    } draft;
    tk_call_scan call;
    bool call_may_be_content;
    char call_id[TK_CALL_ID_BYTES];
    int n_calls;
    tk_random ids;
};

typedef struct {
    tk_parser *parser;
    const tk_dialect_rules *rules;
    const json_t *tools;
    const char *text; /* what is waiting */
    size_t size;
    bool is_last;
    tk_parser_handler *handler; /* NULL while skipping */
    void *context;
    bool out_of_memory;
} pass;

typedef struct {
    tk_verdict verdict;
    size_t at; /* the end of the text, for TK_NO */
    const char *marker;
} match;

tk_status tk_parser_create(const tk_parser_options *options, tk_parser **out, tk_error *err)
{
    tk_parser *parser = *out = tk_calloc(1, sizeof *parser);
    if (!parser) return tk_fail_memory(err, "making a reply parser");
    parser->options = *options;
    parser->options.tools = NULL;
    if (json_object_size(options->tools) == 0) return TK_OK;
    parser->options.tools = json_deep_copy(options->tools);
    const bool has_tools = parser->options.tools != NULL;
    if (has_tools && getentropy(&parser->ids, sizeof parser->ids) == 0) return TK_OK;
    tk_parser_destroy(parser);
    *out = NULL;
    return has_tools ? tk_fail(err, TK_IO, "the system gives no random bytes for the ids of tool calls")
                     : tk_fail_memory(err, "making a reply parser");
}

tk_status tk_parser_copy(const tk_parser *parser, tk_parser **out, tk_error *err)
{
    tk_parser_options options = parser->options;
    options.tools = NULL;
    TK_TRY(tk_parser_create(&options, out, err));
    tk_parser *copy = *out;
    copy->phase = parser->phase == IN_DRAFT        ? IN_REASONING
                  : parser->phase > BEFORE_CONTENT ? IN_CONTENT
                                                   : parser->phase;
    copy->only_finds_answer = true;
    copy->drops_space = parser->drops_space;
    copy->skipped_bytes = parser->skipped_bytes;
    tk_buffer_append(&copy->waiting, tk_buffer_text(&parser->waiting), parser->waiting.size);
    return TK_OK; /* a failed append is reported by the first feed */
}

void tk_parser_destroy(tk_parser *parser)
{
    if (!parser) return;
    json_decref((json_t *)parser->options.tools);
    tk_buffer_free(&parser->waiting);
    tk_call_scan_free(&parser->call);
    tk_free(parser);
}

void tk_parser_cut_short(tk_parser *parser)
{
    parser->is_cut_short = true;
}

bool tk_parser_is_reasoning(const tk_parser *parser)
{
    return parser->phase == BEFORE_REASONING ? parser->options.starts_reasoning : parser->phase <= IN_DRAFT;
}

bool tk_parser_is_past_reasoning(const tk_parser *parser)
{
    return parser->phase > BEFORE_HEADER;
}

static size_t leading_space(const pass *self)
{
    return strspn(self->text, TK_SPACES);
}

static void drop(pass *self, size_t size)
{
    tk_parser *parser = self->parser;
    self->text += size;
    self->size -= size;
    parser->skipped_bytes -= TK_MIN(size, parser->skipped_bytes);
    parser->searched_bytes -= TK_MIN(size, parser->searched_bytes);
    parser->plain_bytes -= TK_MIN(size, parser->plain_bytes);
}

static void send_text(pass *self, tk_parsed_kind kind, size_t size)
{
    const size_t skipped = self->parser->skipped_bytes;
    if (size > skipped && self->handler)
        self->handler(self->context,
                      &(tk_parsed){.kind = kind, .text = self->text + skipped, .size_bytes = size - skipped});
    drop(self, size);
}

static void send_call(pass *self, tk_parsed_kind kind)
{
    tk_parser *parser = self->parser;
    const tk_buffer *arguments = &parser->call.arguments;
    const tk_parsed event = {
        kind, arguments->data, arguments->size, parser->n_calls, parser->call_id, parser->call.name};
    if (!self->handler) return;
    parser->n_calls += kind == TK_PARSED_CALL;
    self->handler(self->context, &event);
}

/* Returns true, so that a phase can end with it. */
static bool enter(pass *self, phase next, size_t n_dropped, bool drops_space)
{
    drop(self, n_dropped);
    self->parser->phase = next;
    self->parser->drops_space = drops_space;
    return true;
}

static tk_verdict continues_with(const pass *self, size_t at, const char *marker)
{
    const tk_verdict verdict = tk_marker_starts(marker, self->tools, self->text + at, self->size - at);
    return verdict == TK_NOT_YET && self->is_last ? TK_NO : verdict;
}

static match match_at(const pass *self, size_t at, const char *const *markers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const tk_verdict verdict = continues_with(self, at, markers[i]);
        if (verdict != TK_NO) return (match){verdict, at, markers[i]};
    }
    return (match){TK_NO, self->size, NULL};
}

/* The first place from `at` on where one of the markers starts, or may yet. */
static match find(const pass *self, size_t at, const char *const *markers, size_t count)
{
    match found = {TK_NO, self->size, NULL};
    while (at < self->size && found.verdict == TK_NO) found = match_at(self, at++, markers, count);
    return found;
}

/* Sends the text before the match, less the whitespace that touches it. Returns how much of that is left waiting. */
static size_t send_up_to(pass *self, tk_parsed_kind kind, match found)
{
    const bool keeps_space = found.verdict == TK_NO && self->is_last && kind == TK_PARSED_CONTENT;
    size_t end = found.at;
    while (!keeps_space && end > 0 && self->text[end - 1] && strchr(TK_SPACES, self->text[end - 1])) end--;
    send_text(self, kind, end);
    return found.at - end;
}

/* The call's text starts at `at`. */
static void start_call(pass *self, size_t at)
{
    tk_parser *parser = self->parser;
    const tk_dialect_rules *rules = self->rules;
    tk_call_scan_free(&parser->call);
    parser->call.tools = self->tools;
    parser->call.at = continues_with(self, at, rules->open) == TK_YES ? strlen(rules->open) : 0;
    parser->call_may_be_content = false;
    tk_call_id_spell(tk_random_next(&parser->ids), stpcpy(parser->call_id, rules->short_ids ? "" : "call_"),
                     rules->short_ids ? TK_SHORT_ID_LENGTH : LONG_ID_LENGTH);
}

static bool enter_call(pass *self, size_t n_dropped)
{
    start_call(self, n_dropped);
    return enter(self, IN_CALL, n_dropped, false);
}

static void note_memory(pass *self)
{
    self->out_of_memory |= self->parser->call.out_of_memory || self->parser->call.arguments.failed;
}

static tk_verdict read_more_of_call(pass *self, size_t at)
{
    tk_call_scan *call = &self->parser->call;
    tk_verdict verdict = self->rules->read_call(call, self->text + at, self->size - at);
    if (verdict == TK_YES) { /* a reader need not check all of JSON's syntax, nor how deep it nests */
        json_t *arguments = tk_call_scan_parse(call, tk_buffer_text(&call->arguments), call->arguments.size);
        if (!json_is_object(arguments)) verdict = TK_NO;
        json_decref(arguments);
    }
    note_memory(self);
    return verdict;
}

/* What may follow a call: something to drop, of `*size` bytes, after which another call may start. */
static tk_verdict read_link(const pass *self, size_t at, size_t *size, bool *starts_call)
{
    const tk_dialect_rules *rules = self->rules;
    const char *const links[] = {rules->closers[0], rules->closers[1], rules->separator, rules->open};
    tk_verdict best = TK_NO;
    for (size_t i = 0; i < TK_COUNT(links) && best != TK_YES; i++) {
        const tk_verdict verdict = tk_marker_starts(links[i], NULL, self->text + at, self->size - at);
        best = TK_MAX(best, verdict);
        *size = verdict == TK_YES && links[i] != rules->open ? strlen(links[i]) : 0;
        *starts_call = i >= TK_COUNT(rules->closers);
    }
    return best;
}

/* Whether text that no marker commits to may turn out to be a call. What the client wrote never does. */
static bool may_guess(const pass *self)
{
    return self->tools && self->handler && self->parser->skipped_bytes == 0;
}

static bool read_opening_tag(pass *self)
{
    const tk_parser_options *options = &self->parser->options;
    const size_t space = leading_space(self);
    const tk_verdict opens = continues_with(self, space, options->think->open);
    if (opens == TK_NOT_YET) return false;
    if (opens == TK_YES) return enter(self, IN_REASONING, space + strlen(options->think->open), true);
    return enter(self, options->starts_reasoning ? IN_REASONING : BEFORE_HEADER, 0, options->starts_reasoning);
}

static match find_reasoning_end(pass *self)
{
    const char *const ends[] = {self->parser->options.think->close, self->tools ? self->rules->reasoning_end : NULL};
    const match end = find(self, self->parser->searched_bytes, ends, TK_COUNT(ends));
    self->parser->searched_bytes = end.at;
    return end;
}

static bool read_reasoning(pass *self)
{
    tk_parser *parser = self->parser;
    const tk_dialect_rules *rules = self->rules;
    const char *const starts[] = {rules->open, rules->unmarked_start, rules->reply_starts[0], rules->reply_starts[1]};
    const match end = find_reasoning_end(self);
    if (end.verdict != TK_YES && may_guess(self)) {
        const match start = find(self, parser->plain_bytes, starts, TK_COUNT(starts));
        if (start.at < end.at) {
            parser->draft.at = send_up_to(self, TK_PARSED_REASONING, start);
            if (start.verdict == TK_NOT_YET) return false;
            parser->draft.in_call = true;
            parser->draft.has_call = false;
            start_call(self, parser->draft.at);
            return enter(self, IN_DRAFT, 0, false);
        }
    }
    const size_t space = send_up_to(self, TK_PARSED_REASONING, end);
    if (end.verdict != TK_YES) return false;
    return enter(self, BEFORE_HEADER, space + (end.marker == rules->reasoning_end ? 0 : strlen(end.marker)), true);
}

/* TK_YES while the text so far is whole calls that fit their schemas, and nothing else. */
static tk_verdict follow_draft(pass *self)
{
    tk_parser *parser = self->parser;
    for (size_t *at = &parser->draft.at;;) {
        if (parser->draft.in_call) {
            const tk_verdict verdict = read_more_of_call(self, *at);
            if (verdict != TK_YES) return verdict;
            const bool fits = tk_call_scan_fits_schema(&parser->call);
            note_memory(self);
            if (!fits) return TK_NO;
            *at += parser->call.at;
            parser->draft.has_call = true;
        }
        parser->draft.in_call = false;
        *at += strspn(self->text + *at, TK_SPACES);
        if (*at == self->size) return TK_YES;
        size_t size;
        bool starts_call;
        const tk_verdict linked = read_link(self, *at, &size, &starts_call);
        if (linked != TK_YES) return linked;
        if (starts_call && parser->options.single_call) return TK_NO;
        *at += size;
        parser->draft.in_call = starts_call;
        if (starts_call) start_call(self, *at);
    }
}

static bool read_draft(pass *self)
{
    tk_parser *parser = self->parser;
    const tk_verdict verdict = find_reasoning_end(self).verdict == TK_YES ? TK_NO : follow_draft(self);
    if (verdict != TK_NO && !self->is_last) return false;
    if (verdict == TK_YES && !parser->is_cut_short) return enter_call(self, leading_space(self));
    parser->plain_bytes = parser->draft.at + !parser->draft.has_call;
    return enter(self, IN_REASONING, 0, false);
}

static bool read_header(pass *self)
{
    const size_t space = leading_space(self);
    tk_section section;
    const tk_verdict verdict =
        self->rules->read_header
            ? self->rules->read_header(self->tools, self->text + space, self->size - space, self->is_last, &section)
            : TK_NO;
    if (verdict != TK_YES) return verdict == TK_NO && enter(self, BEFORE_CONTENT, 0, false);
    if (section.kind == TK_SECTION_CALL) return enter_call(self, space + section.header_bytes);
    const phase next = section.kind == TK_SECTION_REASONING ? IN_REASONING : BEFORE_CONTENT;
    return enter(self, next, space + section.header_bytes, true);
}

static bool read_content_start(pass *self)
{
    tk_parser *parser = self->parser;
    if (!self->tools) return enter(self, IN_CONTENT, 0, false);
    const char *const starts[] = {self->rules->open, self->rules->reply_starts[0], self->rules->reply_starts[1]};
    const match start = match_at(self, leading_space(self), starts, TK_COUNT(starts));
    if (start.verdict == TK_NOT_YET) return false;
    if (start.verdict == TK_YES) {
        enter_call(self, start.at);
        parser->call_may_be_content = parser->options.content_is_json && start.marker != self->rules->open;
        return true;
    }
    if (parser->options.content_is_json || parser->n_calls > 0 || !may_guess(self))
        return enter(self, IN_CONTENT, 0, false);
    start_call(self, 0);
    return enter(self, IN_BARE_CALL, 0, false);
}

static bool read_bare_call(pass *self)
{
    tk_parser *parser = self->parser;
    const bool ends_turn = self->is_last && !parser->is_cut_short;
    const tk_verdict verdict = tk_json_call_read_answer(&parser->call, self->text, self->size, ends_turn);
    note_memory(self);
    if (verdict == TK_NOT_YET && !self->is_last) return false;
    if (verdict == TK_YES) send_call(self, TK_PARSED_CALL);
    return enter(self, IN_CONTENT, verdict == TK_YES ? self->size : 0, false);
}

static bool read_content(pass *self)
{
    const tk_parser *parser = self->parser;
    const tk_dialect_rules *rules = self->rules;
    if (parser->options.content_is_json || parser->only_finds_answer || (!self->tools && !rules->section_end)) {
        send_text(self, TK_PARSED_CONTENT, self->size);
        return false;
    }
    const char *const markers[] = {rules->section_end, rules->open, rules->unmarked_start};
    const match found = find(self, 0, markers, self->tools ? TK_COUNT(markers) : 1);
    const size_t space = send_up_to(self, TK_PARSED_CONTENT, found);
    if (found.verdict != TK_YES) return false;
    if (found.marker == rules->section_end) return enter(self, BEFORE_HEADER, space + strlen(found.marker), true);
    return enter_call(self, space);
}

static bool read_call(pass *self)
{
    tk_parser *parser = self->parser;
    const tk_call_scan *call = &parser->call;
    const tk_verdict verdict = read_more_of_call(self, 0);
    if (verdict == TK_YES) {
        send_call(self, TK_PARSED_CALL);
        return enter(self, AFTER_CALL, call->at, true);
    }
    /* A call that was cut off is dropped, unless it may as well be the JSON that was asked for. */
    if (verdict == TK_NOT_YET && !(self->is_last && parser->call_may_be_content)) {
        if (parser->options.streams_calls && !parser->call_may_be_content && call->arguments.size >= TK_LONG_CALL_BYTES)
            send_call(self, TK_PARSED_CALL_SO_FAR);
        return false;
    }
    size_t size = TK_MAX(call->at, 1); /* so that the same text does not start a call again */
    while ((self->text[size] & 0xc0) == 0x80) size++;
    send_text(self, TK_PARSED_CONTENT, size);
    return enter(self, IN_CONTENT, 0, false);
}

/* Drops what closes a call or joins it to the next, even if it is cut off. */
static bool read_call_end(pass *self)
{
    size_t size;
    bool starts_call;
    const tk_verdict linked = read_link(self, 0, &size, &starts_call);
    if (linked != TK_YES) return linked == TK_NO && enter(self, IN_CONTENT, 0, false);
    return starts_call ? enter_call(self, size) : enter(self, AFTER_CALL, size, true);
}

/* Each returns true if the phase has changed, and false if it must wait for more text. */
static bool (*const READERS[])(pass *) = {
    [BEFORE_REASONING] = read_opening_tag,
    [IN_REASONING] = read_reasoning,
    [IN_DRAFT] = read_draft,
    [BEFORE_HEADER] = read_header,
    [BEFORE_CONTENT] = read_content_start,
    [IN_BARE_CALL] = read_bare_call,
    [IN_CONTENT] = read_content,
    [IN_CALL] = read_call,
    [AFTER_CALL] = read_call_end,
};

static tk_status run(tk_parser *parser, bool is_last, tk_parser_handler *handler, void *context, tk_error *err)
{
    tk_buffer *buffer = &parser->waiting;
    pass self = {.parser = parser,
                 .rules = parser->options.rules,
                 .tools = parser->options.tools,
                 .text = tk_buffer_text(buffer),
                 .size = buffer->size,
                 .is_last = is_last,
                 .handler = handler,
                 .context = context};
    do {
        if (parser->drops_space) drop(&self, leading_space(&self));
        if (self.size > 0) parser->drops_space = false;
    } while (self.size > 0 && READERS[parser->phase](&self));
    if (self.size < buffer->size) memmove(buffer->data, self.text, self.size);
    tk_buffer_truncate(buffer, self.size);
    return self.out_of_memory || buffer->failed ? tk_fail_memory(err, "reading a reply") : TK_OK;
}

/* Whitespace outside a call waits for what follows it, and more of it settles nothing. */
static bool only_prolongs_space(const tk_parser *parser, size_t from)
{
    const tk_buffer *waiting = &parser->waiting;
    return parser->phase != IN_CALL && from > 0 && !waiting->failed &&
           from - 1 + strspn(waiting->data + from - 1, TK_SPACES) == waiting->size;
}

tk_status tk_parser_feed(tk_parser *parser, const char *text, size_t size_bytes, tk_parser_handler *handler,
                         void *context, tk_error *err)
{
    const size_t from = parser->waiting.size;
    tk_buffer_append(&parser->waiting, text, size_bytes);
    if (only_prolongs_space(parser, from)) return TK_OK; /* or a long run of it would be read again for each piece */
    return run(parser, false, handler, context, err);
}

tk_status tk_parser_finish(tk_parser *parser, tk_parser_handler *handler, void *context, tk_error *err)
{
    return run(parser, true, handler, context, err);
}

tk_status tk_parser_skip(tk_parser *parser, const char *text, size_t size_bytes, tk_error *err)
{
    TK_TRY(tk_parser_feed(parser, text, size_bytes, NULL, NULL, err));
    parser->skipped_bytes = parser->waiting.size;
    return TK_OK;
}
