/* The limits of tools and schemas, at and just past their values. A backtick stands for a double quote. */
#include "base/util.h"
#include "file/json.h"
#include "support/test.h"
#include "support/turn_rig.h"
#include "text/schema/match.h"
#include "text/schema/schema.h"

#define TOOL(schema) "`tools`: [{`function`: {`name`: `f`, `parameters`: " schema "}}]"
#define FORMAT "`response_format`: {`type`: `json_object`, `schema`: "

static turn_rig rig;
static tk_error err;

/* A text in which `open` and `close` repeat. Each '@' in `open` becomes the number of its copy. */
typedef struct {
    const char *start, *open, *middle, *close, *end;
} shape;

static char *spell(shape parts, size_t times)
{
    tk_buffer text = {0};
    tk_buffer_append_text(&text, parts.start);
    for (size_t i = 0; i < times; i++) {
        for (const char *at = parts.open; *at; at++) {
            if (*at == '@')
                tk_buffer_printf(&text, "%zu", i);
            else
                tk_buffer_append(&text, at, 1);
        }
    }
    tk_buffer_append_text(&text, parts.middle);
    for (size_t i = 0; *parts.close && i < times; i++) tk_buffer_append_text(&text, parts.close);
    tk_buffer_append_text(&text, parts.end);
    return text.data;
}

static tk_status prepare(shape parts, size_t times)
{
    char *fields = spell(parts, times);
    const tk_status status = rig_prepare(&rig, fields, &err);
    tk_free(fields);
    return status;
}

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static void one_more_than_the_limit_is_refused(void **state)
{
    (void)state;
    static const struct {
        shape parts;
        size_t most;
        tk_status status;
        const char *words;
    } LIMITS[] = {
        {{"`tools`: [", "{`function`: {`name`: `f@`}}, ", "{`function`: {`name`: `g`}}", "", "]"},
         1023,
         TK_LIMIT,
         "1024"},
        {{"`tools`: [{`function`: {`name`: `", "f", "", "", "`}}]"}, 128, TK_INVALID, "128 bytes"},
        {{FORMAT "{`anyOf`: [", "{`enum`: []},", "{`type`: `null`}", "", "]}}"}, 49998, TK_LIMIT, "50000 subschemas"},
        {{FORMAT "{`allOf`: [", "{`type`: `null`},", "{}", "", "]}}"}, 32, TK_LIMIT, "32 schemas"},
        {{FORMAT, "{`allOf`: [", "{}", "]}", "}"}, 64, TK_LIMIT, "64 deep"},
        {{FORMAT "{`properties`: {", "`@`: true,", "`a`: true", "", "}}}"}, 4999, TK_LIMIT, "5000 \"properties\""},
        {{FORMAT "{`enum`: [", "@,", "null", "", "]}}"}, 9999, TK_LIMIT, "limit is 10000"},
        {{FORMAT "{`pattern`: `^", "a", "$", "", "`}}"}, 16382, TK_LIMIT, "16384 bytes"},
        {{FORMAT "{`pattern`: `", "(", "a", ")", "`}}"}, 64, TK_LIMIT, "64 deep"},
        {{FORMAT "{`pattern`: `[", "a", "", "", "]`}}"}, 4096, TK_LIMIT, "4096 ranges"},
        {{FORMAT "{`pattern`: `^(?<", "n", ">){1001}", "", "$`}}"}, 989, TK_LIMIT, "1000000 bytes"},
    };
    rig_open(&rig, RIG_HERMES);
    for (size_t i = 0; i < TK_COUNT(LIMITS); i++) {
        assert_ok(prepare(LIMITS[i].parts, LIMITS[i].most));
        assert_fails(prepare(LIMITS[i].parts, LIMITS[i].most + 1), LIMITS[i].status, LIMITS[i].words);
    }
    assert_fails(rig_prepare(&rig, FORMAT "{`pattern`: `^\\\\w{50000}`}}", &err), TK_LIMIT, "250000 transitions");
    assert_fails(prepare((shape){FORMAT "{`const`: `", "0123456789", "", "", "`}}"}, 200000), TK_LIMIT,
                 "2000000 grammar nodes");
}

static void what_a_model_may_write_is_bounded(void **state)
{
    (void)state;
    static const struct {
        const char *fields;
        shape reply;
        size_t most;
    } BOUNDS[] = {
        {FORMAT "true}", {"", "9", "", "", ""}, 19},
        {FORMAT "true}", {"0.", "9", "", "", ""}, 20},
        {FORMAT "true}", {"1e", "9", "", "", ""}, 2},
        {FORMAT "true}", {"[\n\n", " ", "", "", "]"}, 32},
    };
    rig_open(&rig, RIG_HERMES);
    for (size_t i = 0; i < TK_COUNT(BOUNDS); i++) {
        for (size_t past = 0; past < 2; past++) {
            char *reply = spell(BOUNDS[i].reply, BOUNDS[i].most + past);
            assert_int_equal(rig_accepts(&rig, BOUNDS[i].fields, reply), !past);
            tk_free(reply);
        }
    }
    const shape arguments = {"`tools`: [{`function`: {`name`: `f`, `parameters`: {`properties`: {", "`@`: true,",
                             "`z`: true", "", "}}}}]"};
    for (size_t count = 64; count <= 65; count++) {
        assert_ok(prepare(arguments, count - 1));
        assert_int_equal(rig_write(&rig, "<tool_call>{`name`: `f`, `arguments`: {`z`: 1, `0`"), count == 64);
    }
}

static size_t steps_to_compile(shape parts, size_t times)
{
    char *text = spell(parts, times), *quoted = rig_quoted(text);
    json_t *schema;
    tk_grammar grammar;
    tk_node_id rule;
    tk_grammar_init(&grammar);
    assert_ok(tk_json_parse(quoted, strlen(quoted), &schema, &err));
    assert_ok(tk_schema_compile(&grammar, schema, (tk_schema_options){.strict = true}, &rule, &err));
    const size_t steps = grammar.work;
    tk_grammar_free(&grammar);
    json_decref(schema);
    tk_free(quoted);
    tk_free(text);
    return steps;
}

/* Each of these takes long and leaves a small grammar, so a schema could hold thousands of them. */
static void steps_count_work_that_leaves_no_trace(void **state)
{
    (void)state;
    assert_in_range(steps_to_compile((shape){"{`pattern`: `^(){10000}$`}", "", "", "", ""}, 0), 50000, 200000);
    assert_in_range(steps_to_compile((shape){"{`pattern`: `a{100}b`, `enum`: [1, `", "a", "", "", "`]}"}, 200), 4000,
                    40000);
    assert_in_range(steps_to_compile((shape){"{`maxLength`: 1, `enum`: [1, `", "a", "", "", "`]}"}, 160000), 10000,
                    20000);
}

/* A loop that counts its rounds, and reads `text` in each. */
static tk_node_id counting_loop(tk_grammar *grammar, const char *text)
{
    const tk_node_id loop = tk_grammar_choice(grammar);
    tk_grammar_add_way(grammar, loop, TK_NODE_RETURN);
    tk_grammar_add_way(
        grammar, loop,
        tk_grammar_counter(grammar, TK_STEP_COUNT_BELOW, UINT64_MAX, tk_grammar_text(grammar, text, loop)));
    return loop;
}

/* States fill most of the memory, which is quick. The rest goes to one search that would never end. */
static void following_a_schema_takes_bounded_memory(void **state)
{
    (void)state;
    tk_grammar grammar;
    tk_grammar_init(&grammar);
    const tk_node_id reading = counting_loop(&grammar, "a"), endless = counting_loop(&grammar, "");
    assert_ok(tk_grammar_seal(&grammar, &err));
    tk_match_cache cache = {.grammar = &grammar};
    tk_match_state at = tk_match_start(&cache, reading);
    for (int i = 0; i < 110000 && at != TK_MATCH_DEAD; i++) at = tk_match_step(&cache, at, 'a');
    assert_ok(tk_match_check(&cache, &err));
    assert_int_equal(tk_match_start(&cache, endless), TK_MATCH_DEAD);
    assert_fails(tk_match_check(&cache, &err), TK_LIMIT, "128 MiB");
    tk_match_free(&cache);
    tk_grammar_free(&grammar);
}

static void a_result_is_sought_among_256(void **state)
{
    (void)state;
    const shape history = {
        "`messages`: [{`role`: `assistant`, `tool_calls`: [{`id`: `a`, `function`: {`name`: `f`}}]},",
        "{`role`: `tool`, `content`: `@`},", "{`role`: `tool`, `tool_call_id`: `a`, `content`: `own`}", "", "]"};
    rig_open(&rig, RIG_LLAMA3);
    assert_ok(prepare(history, 255));
    assert_non_null(strstr(rig_prompt(&rig), "})(tool:own)"));
    assert_ok(prepare(history, 256));
    assert_non_null(strstr(rig_prompt(&rig), "})(tool:0)"));
}

/* Reading again what is held back, for each new byte, would take minutes. */
static void text_that_is_held_back_is_read_once(void **state)
{
    (void)state;
    enum { RUN_BYTES = 300000 };
    static const struct {
        const char *source, *before, *unit, *after;
    } RUNS[] = {
        {RIG_HERMES, "", "\n", "a"}, {RIG_HERMES, "<think>a", " ", "b"}, {RIG_HERMES, "a", "\n", "b"},
        {RIG_LLAMA3, "{", " ", "}"}, {RIG_XML, "<function=", "f", "\n"},
    };
    for (size_t i = 0; i < TK_COUNT(RUNS); i++) {
        rig_open(&rig, RUNS[i].source);
        assert_ok(rig_prepare(&rig, TOOL("{}"), &err));
        rig_parse(&rig, RUNS[i].before, strlen(RUNS[i].before));
        for (int n = 0; n < RUN_BYTES; n++) rig_parse(&rig, RUNS[i].unit, 1);
        rig_parse(&rig, RUNS[i].after, 1);
        assert_in_range(strlen(rig_finish(&rig)), RUN_BYTES + 3, RUN_BYTES + 13);
    }
    const shape begun = {"`continues`: true, `budget`: 9, `messages`: [{`role`: `user`, `content`: ``}, {`role`: "
                         "`assistant`, `content`: `",
                         " ", "", "", "`}]"};
    assert_ok(prepare(begun, RUN_BYTES));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        capped_test(one_more_than_the_limit_is_refused),    capped_test(what_a_model_may_write_is_bounded),
        capped_test(steps_count_work_that_leaves_no_trace), capped_test(following_a_schema_takes_bounded_memory),
        capped_test(a_result_is_sought_among_256),          capped_test(text_that_is_held_back_is_read_once),
    };
    return cmocka_run_group_tests(tests, NULL, close_rig);
}
