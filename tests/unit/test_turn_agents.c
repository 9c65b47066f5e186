/* What agents need of a turn: calls in tags, long calls as they come, and a reply that the client begins. A backtick
 * stands for a double quote. */
#include "base/util.h"
#include "support/test.h"
#include "support/turn_rig.h"

#define TOOL(schema) "`tools`: [{`function`: {`name`: `f`, `parameters`: " schema "}}]"
#define TAG(name, value) "<parameter=" name ">\n" value "\n</parameter>\n"
#define CALL(tags) "<tool_call>\n<function=f>\n" tags "</function>\n</tool_call>"
#define BEGUN(fields) \
    "`continues`: true, `messages`: [{`role`: `user`, `content`: `Hi`}, {`role`: `assistant`, " fields "}]"

static turn_rig rig;

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static void types_a_tag_by_its_schema(void **state)
{
    (void)state;
    static const struct {
        const char *schema, *written, *json; /* NULL if it is masked */
    } VALUES[] = {
        {"{`type`: `string`}", "12", "`12`"},
        {"{`type`: `string`}", "null", "`null`"},
        {"{`type`: `string`}", "", "``"},
        {"{`type`: `string`}", "\n `é`\\\t\1\n", "`\\n \\`é\\`\\\\\\t\\u0001\\n`"},
        {"{`type`: `string`}", "a</parameter>\n</param</tool_call>", "`a</parameter>\\n</param</tool_call>`"},
        {"{`type`: `string`}", "\xff", NULL},
        {"{`type`: `string`, `maxLength`: 2}", "éé", "`éé`"},
        {"{`type`: `string`, `maxLength`: 2}", "abc", NULL},
        {"{`type`: `string`, `minLength`: 1}", "", NULL},
        {"{`type`: `string`, `pattern`: `^a.$`}", "a`", "`a\\``"},
        {"{`type`: `string`, `pattern`: `^a.$`}", "b", NULL},
        {"{`type`: `integer`}", "-12", "-12"},
        {"{`type`: `integer`}", "twelve", NULL},
        {"{`type`: `number`}", "1.50", "1.50"},
        {"{`type`: `boolean`}", "true", "true"},
        {"{`type`: `boolean`}", "False", "false"},
        {"{`type`: [`string`, `null`]}", "None", "null"},
        {"{`type`: [`string`, `null`]}", "Non", "`Non`"},
        {"{`type`: [`string`, `null`]}", "1", "`1`"},
        {"{`anyOf`: [{`type`: `integer`, `minimum`: 5}, {`type`: `string`}]}", "7", "7"},
        {"{`anyOf`: [{`type`: `integer`, `minimum`: 5}, {`type`: `string`}]}", "3", "`3`"},
        {"{`enum`: [`1`, 2]}", "1", "`1`"},
        {"{`enum`: [`1`, 2]}", "2", "2"},
        {"{`enum`: [`1`, 2]}", "3", NULL},
        {"{`$ref`: `#/$defs/list`}", "[`a`,\n `b`]", "[`a`,\n `b`]"},
        {"{`$ref`: `#/$defs/list`}", "[1]", NULL},
        {"{}", "{`a`: true}", "{`a`: true}"},
        {"{}", "{`a`: tru}", "`{\\`a\\`: tru}`"},
        {"{}", "`a`", "`\\`a\\``"},
    };
    rig_open(&rig, RIG_XML);
    assert_string_equal(tk_dialect_call_format(rig.dialect), "xml");
    for (size_t i = 0; i < TK_COUNT(VALUES); i++) {
        char *fields = tk_format(TOOL("{`properties`: {`v`: %s}, `$defs`: {`list`: {`items`: {`type`: `string`}}}}"),
                                 VALUES[i].schema);
        char *reply = tk_format(CALL(TAG("v", "%s")), VALUES[i].written);
        char *events = tk_format("f:{`v`: %s}", VALUES[i].json ? VALUES[i].json : "");
        if (VALUES[i].json)
            rig_expect(&rig, fields, reply, events);
        else if (rig_accepts(&rig, fields, reply))
            fail_msg("not masked: %s", reply);
        tk_free(fields);
        tk_free(reply);
        tk_free(events);
    }
}

static void holds_tags_to_their_object(void **state)
{
    (void)state;
    static const char PAIR[] =
        TOOL("{`properties`: {`a`: {`type`: `string`}, `b`: {`type`: `integer`}}, `required`: [`b`]}");
    rig_open(&rig, RIG_XML);
    rig_expect(&rig, PAIR, CALL(TAG("b", "1") TAG("a", "1")), "f:{`b`: 1, `a`: `1`}");
    rig_expect(&rig, PAIR, CALL("<parameter=a>\n</parameter>\n" TAG("b", "1")), "f:{`a`: ``, `b`: 1}");
    rig_expect(&rig, PAIR, "So <fun.\n<function=f>\n" TAG("b", "1") "</function>\n</tool_call>",
               "C:So <fun.|f:{`b`: 1}");
    assert_false(rig_accepts(&rig, PAIR, "<tool_call><function=g"));
    assert_false(rig_accepts(&rig, PAIR, CALL(TAG("a", "x"))));
    assert_false(rig_accepts(&rig, PAIR, CALL(TAG("b", "1") TAG("b", "1"))));
    assert_false(rig_accepts(&rig, PAIR, CALL(TAG("b", "1") TAG("c", "1"))));
    rig_expect(&rig, TOOL("{`additionalProperties`: {`type`: `integer`}}"), CALL(TAG("x`", "1")), "f:{`x\\``: 1}");
    rig_expect(&rig, TOOL("{`const`: {}}"), CALL(TAG("x", "1") TAG("y", "z")), "f:{`x`: 1, `y`: `z`}");

    tk_error err;
    assert_ok(rig_prepare(
        &rig,
        "`messages`: [{`role`: `assistant`, `tool_calls`: [{`function`: {`name`: `f`, `arguments`: `{\\`cut`}}]}]",
        &err));
    assert_string_equal(rig_prompt(&rig), "(assistant:" CALL("") ")(assistant:");
}

static void reports_a_long_call_but_never_as_whole(void **state)
{
    (void)state;
    static const struct {
        const char *source, *before, *after, *last; /* `last` makes the call whole */
    } FORMATS[] = {
        {RIG_HERMES, "<tool_call>{`name`: `f`, `arguments`: {`a`: `", "`} ", "}"},
        {RIG_LLAMA3, "{`name`: `f`, `parameters`: {`a`: `", "`}", "}"},
        {RIG_MISTRAL, "[TOOL_CALLS][{`name`: `f`, `arguments`: {`a`: `", "`}, `id`: `abcDEF123`", "}"},
        {RIG_MISTRAL_ARGS, "[TOOL_CALLS]f[ARGS]{`a`: `", "`", "}"},
        {RIG_XML, "<tool_call>\n<function=f>\n<parameter=a>\n", "\n</parameter>\n</function", ">"},
    };
    char *value = tk_format("%0*d", 2 * TK_LONG_CALL_BYTES, 0), *whole = tk_format("f:{`a`: `%s`}", value);
    for (size_t i = 0; i < 3 * TK_COUNT(FORMATS); i++) {
        const bool streams = i % 3 > 0, is_cut = i % 3 == 2;
        tk_error err;
        rig_open(&rig, FORMATS[i / 3].source);
        assert_ok(rig_prepare(&rig, streams ? TOOL("{}") ", `streams_calls`: true" : TOOL("{}"), &err));
        assert_true(rig_write(&rig, FORMATS[i / 3].before) && rig_write(&rig, "0"));
        assert_int_equal(rig.call_so_far.size, 0);
        assert_true(rig_write(&rig, value + 1));
        assert_int_equal(rig.call_so_far.size, streams ? strlen("{`a`: `") + strlen(value) : 0);
        assert_true(rig_write(&rig, FORMATS[i / 3].after));
        assert_null(strchr(tk_buffer_text(&rig.call_so_far), '}'));
        assert_true(is_cut || rig_write(&rig, FORMATS[i / 3].last));
        assert_string_equal(rig_finish(&rig), is_cut ? "" : whole);
    }
    tk_free(value);
    tk_free(whole);
}

static void continues_the_last_message(void **state)
{
    (void)state;
    static const struct {
        const char *source, *fields, *prompt, *reply, *events;
    } CASES[] = {
        {RIG_PLAIN, BEGUN("`content`: `One, `"), "One, ", " two", "C: two"},
        {RIG_PLAIN, BEGUN("`content`: `One <tool`") ", " TOOL("{}"), "One <tool", "s", "C:s"},
        {RIG_PLAIN, BEGUN("`content`: `<tool_call>{\\`name\\`: `") ", " TOOL("{}"),
         "<tool_call>{`name`: ", "`f`, `arguments`: {}}</tool_call>", "f:{}"},
        {RIG_PLAIN, BEGUN("`content`: `{`") ", `response_format`: {`type`: `json_object`}", "{", "}", "C:}"},
        {RIG_HERMES, BEGUN("`content`: null"), "", "<think>a</think>b", "R:a|C:b"},
        {RIG_HERMES, BEGUN("`content`: [{`type`: `text`, `text`: `A`}]"), "<think></think>A", "b", "C:b"},
        {RIG_HERMES, BEGUN("`reasoning_content`: `Hm `"), "<think>\nHm ", "a</think>b", "R:a|C:b"},
        {RIG_HERMES, BEGUN("`reasoning_content`: `Hm`, `content`: `A`"), "<think>\nHm\n</think>\n\nA", " b", "C: b"},
        {RIG_OPENS_THINKING, BEGUN("`content`: `A`"), "<think>\n</think>\n\nA", "b", "C:b"},
        {RIG_OPENS_THINKING, BEGUN("`content`: `<think>Hm`"), "<think>Hm", "a</think>b", "R:a|C:b"},
    };
    for (size_t i = 0; i < TK_COUNT(CASES); i++) {
        rig_open(&rig, CASES[i].source);
        rig_expect(&rig, CASES[i].fields, CASES[i].reply, CASES[i].events);
        assert_string_equal(strstr(rig_prompt(&rig), "Hi)(assistant:") + strlen("Hi)(assistant:"), CASES[i].prompt);
        assert_int_equal(rig.turn.continues, *CASES[i].prompt != '\0');
    }

    tk_error err;
    assert_fails(rig_prepare(&rig, BEGUN("`content`: `No`") ", `response_format`: {`type`: `json_object`}", &err),
                 TK_INVALID, "no reply that starts so");
    assert_fails(rig_prepare(&rig, BEGUN("`content`: 1"), &err), TK_INVALID, "messages[1]");
    assert_ok(rig_prepare(&rig, BEGUN("`content`: `</s>`"), &err));
    tk_tokens tokens = {0};
    assert_ok(tk_tokenizer_encode(rig.tokenizer, &rig.turn.prompt, false, &tokens, &err));
    assert_int_equal(tokens.ids[tokens.count - 1], '>');
    tk_free(tokens.ids);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_a_tag_by_its_schema),
        cmocka_unit_test(holds_tags_to_their_object),
        cmocka_unit_test(reports_a_long_call_but_never_as_whole),
        cmocka_unit_test(continues_the_last_message),
    };
    return cmocka_run_group_tests(tests, NULL, close_rig);
}
