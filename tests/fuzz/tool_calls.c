/* Replies. An input is a character from '0' on that picks a family, a letter that picks what the request asks, and a
 * model's reply. After a small letter the reply is parsed as it is, cut in three ways. After a capital it is written
 * under the turn's constraint, as far as it fits. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "base/util.h"
#include "chat/dialect_parts.h"
#include "file/json.h"
#include "support/fuzz.h"
#include "support/turn_rig.h"
#include "text/utf8.h"

#define FUNCTION                                                                                                     \
    "{`name`: `f`, `parameters`: {`properties`: {`s`: {`type`: `string`}, `n`: {`type`: [`integer`, `null`]}, `x`: " \
    "{}}, `additionalProperties`: {`enum`: [true, `a`]}}}"
#define TOOLS "`tools`: [{`function`: " FUNCTION "}, {`function`: {`name`: `now`}}], `streams_calls`: true"

enum { MAX_TOKENS = 250 /* too few to nest past what JSON may */, MASKED_TOKENS = 3, MAX_LOGITS = 512 };

typedef struct {
    bool whole_characters; /* the parser is fed only those */
    tk_buffer events;      /* all but the reports of unfinished calls, with neighbouring texts joined */
    tk_buffer content, call_so_far;
    tk_parsed_kind last_kind;
    char call_id[TK_CALL_ID_BYTES];
    int n_calls;
} transcript;

static void transcript_free(transcript *self)
{
    tk_buffer_free(&self->events);
    tk_buffer_free(&self->content);
    tk_buffer_free(&self->call_so_far);
}

static void note_call(transcript *self, const tk_parsed *event)
{
    if (strcmp(self->call_id, event->call_id) != 0) tk_buffer_truncate(&self->call_so_far, 0);
    snprintf(self->call_id, sizeof self->call_id, "%s", event->call_id);
    FUZZ_REQUIRE(event->call_index == self->n_calls && event->size_bytes >= self->call_so_far.size);
    FUZZ_REQUIRE(memcmp(event->text, tk_buffer_text(&self->call_so_far), self->call_so_far.size) == 0);
    tk_buffer_append(&self->call_so_far, event->text + self->call_so_far.size,
                     event->size_bytes - self->call_so_far.size);
    json_t *arguments;
    tk_json_parse(event->text, event->size_bytes, &arguments, &(tk_error){0});
    FUZZ_REQUIRE(event->kind == TK_PARSED_CALL ? json_is_object(arguments) : !arguments);
    json_decref(arguments);
    self->n_calls += event->kind == TK_PARSED_CALL;
}

static void note(void *context, const tk_parsed *event)
{
    transcript *self = context;
    FUZZ_REQUIRE(event->size_bytes > 0);
    FUZZ_REQUIRE(!self->whole_characters || tk_utf8_valid_bytes(event->text, event->size_bytes) == event->size_bytes);
    if (event->kind == TK_PARSED_CONTENT) tk_buffer_append(&self->content, event->text, event->size_bytes);
    if (event->call_id) note_call(self, event);
    if (event->kind == TK_PARSED_CALL_SO_FAR) return;
    if (event->call_id || !self->events.size || event->kind != self->last_kind)
        tk_buffer_printf(&self->events, "\xff%d%s\xff", event->kind, event->call_id ? event->call_name : "");
    tk_buffer_append(&self->events, event->text, event->size_bytes);
    self->last_kind = event->kind;
}

/* Each piece has up to `most_bytes`, and then the rest of its last character. */
static transcript parse(const tk_parser_options *syntax, const tk_buffer *text, int most_bytes)
{
    tk_error err;
    tk_parser *reply;
    transcript result = {.whole_characters = true};
    tk_random random = {text->size};
    FUZZ_REQUIRE(tk_parser_create(syntax, &reply, &err) == TK_OK);
    for (size_t at = 0, end; at < text->size; at = end) {
        end = at + (size_t)tk_random_int(&random, 1, most_bytes);
        end = TK_MIN(end, text->size);
        while ((text->data[end] & 0xc0) == 0x80) end++;
        FUZZ_REQUIRE(tk_parser_feed(reply, text->data + at, end - at, note, &result, &err) == TK_OK);
    }
    FUZZ_REQUIRE(tk_parser_finish(reply, note, &result, &err) == TK_OK);
    tk_parser_destroy(reply);
    return result;
}

static void parse_alike(const tk_dialect *dialect, unsigned flags, const uint8_t *bytes, size_t size)
{
    static json_t *names;
    if (!names) {
        char *text = rig_quoted("{`f`: " FUNCTION ", `now`: {}}");
        FUZZ_REQUIRE(tk_json_parse(text, strlen(text), &names, &(tk_error){0}) == TK_OK);
        tk_free(text);
    }
    const tk_parser_options syntax = {.think = dialect->think,
                                      .starts_reasoning = flags & 1,
                                      .rules = dialect->rules,
                                      .tools = flags & 4 ? NULL : names,
                                      .content_is_json = flags & 2,
                                      .single_call = flags & 8,
                                      .streams_calls = true};
    tk_buffer text = {0};
    tk_utf8_feed(&(tk_utf8_stream){0}, (const char *)bytes, size, &text);
    transcript whole = parse(&syntax, &text, INT32_MAX - 1);
    for (int most_bytes = 1; most_bytes < 20; most_bytes += 11) {
        transcript cut = parse(&syntax, &text, most_bytes);
        FUZZ_REQUIRE(cut.events.size == whole.events.size &&
                     memcmp(tk_buffer_text(&cut.events), tk_buffer_text(&whole.events), cut.events.size) == 0);
        transcript_free(&cut);
    }
    transcript_free(&whole);
    tk_buffer_free(&text);
}

/* The first token from `wanted` on that the mask lets through. */
static int32_t nearest_allowed(turn_rig *rig, int32_t wanted)
{
    const int32_t n_tokens = tk_tokenizer_size(rig->tokenizer);
    float logits[MAX_LOGITS] = {0};
    FUZZ_REQUIRE(n_tokens <= MAX_LOGITS);
    FUZZ_REQUIRE(tk_constraint_mask(rig->turn.constraint, logits, n_tokens, &(tk_error){0}) == TK_OK);
    while (isinf(logits[wanted])) wanted = (wanted + 1) % n_tokens;
    return wanted;
}

/* Returns whether the reply ended by itself. Masks are slow, so only the last few tokens get one. */
static bool write_constrained(turn_rig *rig, const uint8_t *wanted, size_t size, transcript *result)
{
    tk_error err = {0};
    for (size_t i = 0; i <= TK_MIN(size, MAX_TOKENS); i++) {
        const bool masked = size - i < MASKED_TOKENS;
        int32_t token = i < size ? wanted[i] : tk_tokenizer_eos(rig->tokenizer);
        if (masked) token = nearest_allowed(rig, token);
        const bool fits = fuzz_accepted(tk_constraint_accept(rig->turn.constraint, token, &err), &err);
        FUZZ_REQUIRE(fits || !masked);
        if (!fits) break;
        if (tk_tokenizer_ends_turn(rig->tokenizer, token)) return true;
        size_t piece_bytes;
        const char *piece = tk_tokenizer_piece(rig->tokenizer, token, &piece_bytes);
        FUZZ_REQUIRE(tk_parser_feed(rig->turn.parser, piece, piece_bytes, note, result, &err) == TK_OK);
    }
    return false;
}

/* The parser reads a reply as the constraint meant it. */
static void agree_with_constraint(turn_rig *rig, unsigned choice, const uint8_t *wanted, size_t size)
{
    enum { AUTO, REQUIRED, AS_JSON, BUDGETED, N_REQUESTS };
    static const char *const REQUESTS[N_REQUESTS] = {TOOLS, TOOLS ", `tool_choice`: `required`",
                                                     TOOLS ", `response_format`: {`type`: `json_object`}",
                                                     TOOLS ", `budget`: 5"};
    const unsigned request = choice % N_REQUESTS;
    tk_error err;
    transcript result = {0};
    FUZZ_REQUIRE(rig_prepare(rig, REQUESTS[request], &err) == TK_OK);
    const bool ended = write_constrained(rig, wanted, size, &result);
    FUZZ_REQUIRE(tk_parser_finish(rig->turn.parser, note, &result, &err) == TK_OK);
    const char *content = tk_buffer_text(&result.content), *marker = rig->dialect->rules->open;
    if (ended && request == AS_JSON && result.n_calls == 0) {
        json_t *value;
        FUZZ_REQUIRE(tk_json_parse(content, result.content.size, &value, &err) == TK_OK && json_is_object(value));
        json_decref(value);
    } else if (ended && (request == REQUIRED || request == AS_JSON)) {
        FUZZ_REQUIRE(result.n_calls > 0 && result.content.size == 0);
    } else if (ended && marker) {
        FUZZ_REQUIRE(!memmem(content, result.content.size, marker, strlen(marker)));
    }
    transcript_free(&result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static const char *const TEMPLATES[] = {RIG_HERMES, RIG_LLAMA3, RIG_MISTRAL,        RIG_MISTRAL_ARGS,
                                            RIG_XML,    RIG_PLAIN,  RIG_OPENS_THINKING, RIG_GRANITE,
                                            RIG_LFM,    RIG_GEMMA4, RIG_HARMONY};
    static turn_rig rigs[TK_COUNT(TEMPLATES)];
    if (size_bytes < 2) return 0;
    const size_t family = (uint8_t)(data[0] - '0') % TK_COUNT(TEMPLATES);
    turn_rig *rig = &rigs[family];
    if (!rig->dialect) rig_open(rig, TEMPLATES[family]);
    if (data[1] >= 'A' && data[1] <= 'Z')
        agree_with_constraint(rig, data[1] - 'A', data + 2, size_bytes - 2);
    else
        parse_alike(rig->dialect, (uint8_t)(data[1] - 'a'), data + 2, size_bytes - 2);
    return 0;
}
