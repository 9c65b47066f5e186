/* The dialects of Gemma 4, gpt-oss, LFM2 and Granite 3. A backtick stands for a double quote. */
#include "base/util.h"
#include "support/test.h"
#include "support/turn_rig.h"

#define TOOL(schema) "`tools`: [{`function`: {`name`: `f`, `parameters`: " schema "}}, {`function`: {`name`: `f.now`}}]"
#define TOOLS TOOL("{`properties`: {`s`: {`type`: `string`}, `n`: {`type`: `integer`}}, `required`: [`n`]}")
#define REQUIRED TOOLS ", `tool_choice`: `required`"
#define AS_JSON "`response_format`: {`type`: `json_object`}"
#define ARGUMENTS "{`s`: `é\\`}`, `n`: 1}"
#define CALLED "f:" ARGUMENTS
#define Q "<|`|>"
#define NEXT "<|end|><|start|>assistant"
#define ANALYSIS "<|channel|>analysis<|message|>"
#define FINAL "<|channel|>final<|message|>"

static turn_rig rig;
static tk_error err;

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static void expect(const char *fields, const char *reply, const char *events)
{
    rig_expect(&rig, fields, reply, events);
    rig_expect_at_every_cut(&rig, fields, reply, events);
}

static void reads_and_forces_calls(void **state)
{
    (void)state;
    static const struct {
        const char *source, *name;
        const char *call, *two_calls, *lacks_n; /* NULL if there cannot be two */
    } DIALECTS[] = {
        {RIG_GEMMA4, "gemma4", "<|tool_call>call:f{s:" Q "é`}" Q ",n:1}<tool_call|>",
         "<|tool_call>call:f.now{}<tool_call|><|tool_call>call:f.now{}<tool_call|>",
         "<|tool_call>call:f{}<tool_call|>"},
        {RIG_LFM, "lfm", "<|tool_call_start|>[f(s='é`}', n=1)]<|tool_call_end|>",
         "<|tool_call_start|>[f.now(), f.now()]<|tool_call_end|>", "<|tool_call_start|>[f()]<|tool_call_end|>"},
        {RIG_GRANITE, "granite", "<|tool_call|>[{`name`: `f`, `arguments`: " ARGUMENTS "}]",
         "<|tool_call|>[{`name`: `f.now`, `arguments`: {}}, {`name`: `f.now`, `arguments`: {}}]",
         "<|tool_call|>[{`name`: `f`, `arguments`: {}}]"},
        {RIG_HARMONY, "harmony", "<|channel|>commentary to=functions.f <|constrain|>json<|message|>" ARGUMENTS, NULL,
         "<|channel|>commentary to=functions.f<|message|>{}"},
        {RIG_HARMONY, "harmony", " to=functions.f<|channel|>commentary json<|message|>" ARGUMENTS, NULL,
         " to=functions.f<|channel|>commentary json<|message|>{}"},
    };
    for (size_t i = 0; i < TK_COUNT(DIALECTS); i++) {
        rig_open(&rig, DIALECTS[i].source);
        assert_string_equal(tk_dialect_call_format(rig.dialect), DIALECTS[i].name);
        expect(TOOLS, DIALECTS[i].call, CALLED);
        rig_expect(&rig, REQUIRED, DIALECTS[i].call, CALLED);
        rig_expect(&rig, TOOLS ", " AS_JSON, DIALECTS[i].call, CALLED);
        assert_false(rig_accepts(&rig, TOOLS, DIALECTS[i].lacks_n));
        assert_false(rig_accepts(&rig, TOOLS ", `tool_choice`: `none`", DIALECTS[i].call));
        assert_false(rig_accepts(&rig, TOOLS ", `tool_choice`: {`function`: {`name`: `f.now`}}", DIALECTS[i].call));
        assert_false(rig_accepts(&rig, REQUIRED, DIALECTS[i].two_calls ? "No." : FINAL "No."));

        assert_ok(rig_prepare(&rig, TOOLS, &err));
        rig_parse(&rig, DIALECTS[i].lacks_n, strcspn(DIALECTS[i].lacks_n, "{(") + 1);
        assert_string_equal(rig_finish(&rig), "");
        if (!DIALECTS[i].two_calls) continue;
        expect(TOOLS, DIALECTS[i].two_calls, "f.now:{}|f.now:{}");
        assert_false(rig_accepts(&rig, TOOLS ", `parallel_tool_calls`: false", DIALECTS[i].two_calls));
    }
}

typedef struct {
    const char *schema, *written, *json; /* NULL if it is masked */
} value_case;

static void expect_values(const char *before, const char *after, const value_case *cases, size_t count)
{
    for (const value_case *value = cases; value < cases + count; value++) {
        char *fields = tk_format(TOOL("{`properties`: {`v`: %s}}"), value->schema);
        char *reply = tk_format("%s%s%s", before, value->written, after);
        char *events = tk_format("f:{`v`: %s}", value->json ? value->json : "");
        if (value->json)
            expect(fields, reply, events);
        else if (rig_accepts(&rig, fields, reply))
            fail_msg("not masked: %s", reply);
        tk_free(fields);
        tk_free(reply);
        tk_free(events);
    }
}

static void holds_gemmas_values_to_their_schema(void **state)
{
    (void)state;
    static const value_case VALUES[] = {
        {"{`type`: `string`}", Q "a\n\\n<|`" Q, "`a\\n\\\\n<|\\``"},
        {"{`type`: `string`}", Q Q, "``"},
        {"{`type`: `string`}", "`a`", NULL},
        {"{`maxLength`: 2}", Q "éé" Q, "`éé`"},
        {"{`maxLength`: 2}", Q "abc" Q, NULL},
        {"{`pattern`: `^a.$`}", Q "a`" Q, "`a\\``"},
        {"{`pattern`: `^a.$`}", Q "b" Q, NULL},
        {"{`enum`: [`a`, {`b c`: [1, null]}]}", "{" Q "b c" Q ":[1,null]}", "{`b c`: [1, null]}"},
        {"{`enum`: [`a`]}", Q "b" Q, NULL},
        {"{`type`: `number`}", "-1.5e3", "-1.5e3"},
        {"{`type`: [`boolean`, `null`]}", "None", "null"},
        {"{`type`: `object`}", "{true:{x-y:[true]}, 1: 2}", "{`true`: {`x-y`: [true]}, `1`: 2}"},
        {"{`properties`: {`a:b`: {}}, `required`: [`a:b`]}", "{" Q "a:b" Q ":1}", "{`a:b`: 1}"},
        {"{`items`: {`type`: `integer`}}", "[1," Q "2" Q "]", NULL},
    };
    rig_open(&rig, RIG_GEMMA4);
    expect_values("<|tool_call>call:f{v:", "}<tool_call|>", VALUES, TK_COUNT(VALUES));
}

static void holds_pythons_values_to_their_schema(void **state)
{
    (void)state;
    static const value_case VALUES[] = {
        {"{`type`: `string`}", "`it's \\`\\u00e9\\\\`", "`it's \\`\\u00e9\\\\`"},
        {"{`type`: `string`}", "'it\\'s `\n)]'", "`it's \\`\\n)]`"},
        {"{`type`: `string`}", "'it's'", NULL},
        {"{`maxLength`: 2}", "'abc'", NULL},
        {"{`pattern`: `^a.$`}", "'ab'", "`ab`"},
        {"{`pattern`: `^a.$`}", "'a''", NULL},
        {"{`enum`: [`a'`, 2]}", "'a\\''", "`a'`"},
        {"{`enum`: [`a'`, 2]}", "`a'`", "`a'`"},
        {"{`type`: `boolean`}", "False", "false"},
        {"{`type`: `boolean`}", "true", "true"},
        {"{`type`: `object`}", "{'a': [None, 1.5], `b`: {}}", "{`a`: [null, 1.5], `b`: {}}"},
        {"{`properties`: {`a`: {`type`: `integer`}}}", "{'a': 1}", "{`a`: 1}"},
        {"{`properties`: {`a`: {`type`: `integer`}}}", "{a: 1}", NULL},
    };
    rig_open(&rig, RIG_LFM);
    expect_values("<|tool_call_start|>[f(v=", ")]<|tool_call_end|>", VALUES, TK_COUNT(VALUES));

    assert_ok(rig_prepare(&rig,
                          "`messages`: [{`role`: `assistant`, `tool_calls`: [{`function`: {`name`: `f`, `arguments`: "
                          "{`s`: `a\\`'\\n`, `a b`: {`c`: [true, null]}}}}, {`function`: {`name`: `g`}}]}]",
                          &err));
    assert_string_equal(rig_prompt(&rig), "(assistant:<|tool_call_start|>[f(s=`a\\`'\\n`, `a b`={`c`: [True, None]}), "
                                          "g()]<|tool_call_end|>)(assistant:");
}

static void gemma_thinks_in_a_channel(void **state)
{
    (void)state;
    rig_open(&rig, RIG_GEMMA4);
    assert_true(tk_dialect_reasons(rig.dialect));
    expect("", "<|channel>thought\nHm <channel.\n<channel|>Yes", "R:Hm <channel.|C:Yes");
    expect(REQUIRED, "<|channel>thought\nHm<channel|><|tool_call>call:f{n:1}<tool_call|>", "R:Hm|f:{`n`: 1}");
    expect(TOOLS, "<|channel>thought\nHm\n<|tool_call>call:f{n:1}<tool_call|>", "R:Hm|f:{`n`: 1}");
    rig_expect(&rig, "`budget`: 3, " AS_JSON, "<|channel>thought\nxy\n<channel|> {}", "R:xy|C:{}");
    rig_expect(&rig, "`budget`: 0, " AS_JSON, "{}", "C:{}");
}

static void harmony_sorts_its_messages_by_their_headers(void **state)
{
    (void)state;
    rig_open(&rig, RIG_HARMONY);
    expect("", ANALYSIS "Hm" NEXT FINAL "Yes ", "R:Hm|C:Yes ");
    expect("", ANALYSIS "Hm" NEXT "<|channel|>commentary to=browser.open<|message|>{}", "R:Hm{}");
    expect("", ANALYSIS "Hm" NEXT "<|channel|>fin", "R:Hm");
    expect(TOOLS,
           ANALYSIS "Hm" NEXT "<|channel|>commentary<|message|>So." NEXT
                    "<|channel|>analysis to=functions.f.now<|message|>{}",
           "R:Hm|C:So.|f.now:{}");
    expect(AS_JSON, ANALYSIS "Hm" NEXT "<|channel|>final <|constrain|>json<|message|>{`a`: `<|end|>`}",
           "R:Hm|C:{`a`: `<|end|>`}");
    assert_false(rig_accepts(&rig, AS_JSON, "{}"));
    assert_false(rig_accepts(&rig, TOOLS, "<|channel|>commentary to=browser.open<|message|>{}"));
    rig_expect(&rig, "`budget`: 2", ANALYSIS "xy" NEXT FINAL "Yes", "R:xy|C:Yes");
    rig_expect(&rig, "`budget`: 0", ANALYSIS NEXT FINAL "Yes", "C:Yes");
    assert_false(rig_accepts(&rig, "`budget`: 0", ANALYSIS NEXT ANALYSIS));

    tk_constraint *completion;
    assert_ok(tk_dialect_constrain(rig.dialect, json_true(), &completion, &err));
    assert_ok(tk_constraint_accept(completion, '1', &err));
    tk_constraint_destroy(completion);
}

static void harmony_takes_earlier_turns_and_a_begun_answer(void **state)
{
    (void)state;
    rig_open(&rig, RIG_HARMONY);
    assert_ok(
        rig_prepare(&rig,
                    "`messages`: [{`role`: `assistant`, `reasoning_content`: `Hm`, `content`: `So.`, `tool_calls`: "
                    "[{`function`: {`name`: `f`}}]}]",
                    &err));
    assert_non_null(strstr(rig_prompt(&rig), ANALYSIS "Hm\n\nSo." NEXT " to=functions.f"));
    rig_expect(
        &rig,
        "`continues`: true, `messages`: [{`role`: `user`, `content`: `Hi`}, {`role`: `assistant`, `content`: `A`}]",
        "b", "C:b");
    assert_string_equal(rig_prompt(&rig), "<|start|>user<|message|>Hi" NEXT FINAL "A");
}

static void granites_response_tags_are_dropped(void **state)
{
    (void)state;
    rig_open(&rig, RIG_GRANITE);
    expect("", "<think>Hm</think>\n<response>Yes</response>", "R:Hm|C:Yes");
    expect("", "<resp", "C:<resp");
}

static void a_long_call_is_reported_as_json(void **state)
{
    (void)state;
    static const char *const STARTS[][2] = {
        {RIG_GEMMA4, "<|tool_call>call:f{s:" Q},
        {RIG_LFM, "<|tool_call_start|>[f(s='"},
        {RIG_HARMONY, "<|channel|>commentary to=functions.f<|message|>{`s`: `"},
    };
    char *value = tk_format("%0*d", TK_LONG_CALL_BYTES, 0), *so_far = tk_format("{\"s\": \"%s", value);
    for (size_t i = 0; i < TK_COUNT(STARTS); i++) {
        rig_open(&rig, STARTS[i][0]);
        assert_ok(rig_prepare(&rig, TOOLS ", `streams_calls`: true", &err));
        assert_true(rig_write(&rig, STARTS[i][1]) && rig_write(&rig, value));
        assert_string_equal(tk_buffer_text(&rig.call_so_far), so_far);
    }
    tk_free(value);
    tk_free(so_far);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_and_forces_calls),
        cmocka_unit_test(holds_gemmas_values_to_their_schema),
        cmocka_unit_test(holds_pythons_values_to_their_schema),
        cmocka_unit_test(gemma_thinks_in_a_channel),
        cmocka_unit_test(harmony_sorts_its_messages_by_their_headers),
        cmocka_unit_test(harmony_takes_earlier_turns_and_a_begun_answer),
        cmocka_unit_test(granites_response_tags_are_dropped),
        cmocka_unit_test(a_long_call_is_reported_as_json),
    };
    return cmocka_run_group_tests(tests, NULL, close_rig);
}
