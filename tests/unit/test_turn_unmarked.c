/* Text that looks like a call and is none, and calls that stand where none is expected. A backtick stands for a double
 * quote, and a tilde for a backtick. */
#include "base/util.h"
#include "support/test.h"
#include "support/turn_rig.h"

#define TOOLS                                                                                                      \
    "`tools`: [{`function`: {`name`: `add`, `parameters`: {`properties`: {`b`: {`type`: `integer`}}, `required`: " \
    "[`b`]}}}, {`function`: {`name`: `now`}}]"
#define ADD "{`name`: `add`, `arguments`: {`b`: 1}}"
#define XML_ADD "<function=add>\n<parameter=b>\n1\n</parameter>\n</function>\n</tool_call>"
#define ADDED "add:{`b`: 1}"

static turn_rig rig;

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

/* Under the mask, and at every cut. */
static void expect(const char *reply, const char *events)
{
    rig_expect(&rig, TOOLS, reply, events);
    rig_expect_at_every_cut(&rig, TOOLS, reply, events);
}

static void expect_text(const char *label, const char *before, const char *text, const char *after)
{
    char *reply = tk_format("%s%s%s", before, text, after),
         *events = tk_format("%s:%s%s", label, text, *after ? "|C:Yes" : "");
    expect(reply, events);
    tk_free(reply);
    tk_free(events);
}

static void prose_may_quote_a_function_tag(void **state)
{
    (void)state;
    rig_open(&rig, RIG_XML);
    expect_text("C", "", "Write <function=NAME> and then its parameters.", "");
    expect_text("C", "", "<function=sub>\n<parameter=b>\n1\n</parameter>\n</function>", "");
    expect_text("C", "", "The tag is <function=add>, or <function=adder>\nor <function=ad", "");
    expect("See <function=x>.\n" XML_ADD, "C:See <function=x>.|" ADDED);
}

static void reasoning_may_mention_a_call(void **state)
{
    (void)state;
    rig_open(&rig, RIG_XML);
    expect_text("R", "<think>", "I could write <tool_call> here, but will not.", "</think>Yes");
    expect_text("R", "<think>", "No need for <tool_call>", "\n</think>Yes");
    expect_text("R", "<think>", "As in <tool_call>\n<function=NAME>\n, say.", "</think>Yes");
    expect("<think>Use <tool_call>.\n<tool_call>\n" XML_ADD, "R:Use <tool_call>.|" ADDED);
    expect("<think>So <tool_call><tool_call>" XML_ADD, "R:So <tool_call>|" ADDED);
    expect("<think>So\n" XML_ADD, "R:So|" ADDED);
    assert_false(rig_accepts(&rig, TOOLS, "<think><tool_call><tool_call>\n<function=add>\nx"));
    assert_false(rig_accepts(&rig, TOOLS, "<think><tool_call></think><tool_call>x"));
    char *opens_thinking = tk_format("%s<think>", RIG_XML);
    rig_open(&rig, opens_thinking);
    tk_free(opens_thinking);
    rig_expect(&rig, TOOLS ", `tool_choice`: `required`", "<tool_call>? <tool_call>\n" XML_ADD,
               "R:<tool_call>?|" ADDED);
}

static void a_call_in_reasoning_counts_only_at_the_end_of_the_turn(void **state)
{
    (void)state;
    static const struct {
        const char *source, *call, *invalid;
    } FORMATS[] = {
        {RIG_HERMES, "<tool_call>\n" ADD "\n</tool_call>", "<tool_call>{`name`: `add`, `arguments`: {}}</tool_call>"},
        {RIG_PLAIN, "<tool_call>" ADD, "<tool_call>{`name`: `sub`, `arguments`: {}}"},
        {RIG_LLAMA3, "{`name`: `add`, `parameters`: {`b`: 1}}", "{`name`: `add`, `parameters`: {`b`: 1}"},
        {RIG_MISTRAL, "[TOOL_CALLS][" ADD "]", "[TOOL_CALLS][{`name`: `add`, `arguments`: {`b`: `1`}}]"},
        {RIG_MISTRAL_ARGS, "[TOOL_CALLS]add[ARGS]{`b`: 1}", "[TOOL_CALLS] is the marker"},
    };
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        rig_open(&rig, FORMATS[i].source);
        char *ended = tk_format("<think>Hm.\n%s\n", FORMATS[i].call),
             *drafted = tk_format("Hm. %s No.", FORMATS[i].call);
        char *again = tk_format("<think>%s\n%s", drafted, FORMATS[i].call), *events = tk_format("R:%s|" ADDED, drafted);
        expect(ended, "R:Hm.|" ADDED);
        expect(again, events);
        expect_text("R", "<think>", drafted, "");
        expect_text("R", "<think>", FORMATS[i].call, "</think>Yes");
        expect_text("R", "<think>", FORMATS[i].invalid, "");

        assert_true(rig_accepts(&rig, TOOLS, ended));
        tk_parser_cut_short(rig.turn.parser);
        assert_null(strstr(rig_finish(&rig), ADDED));
        char *const made[] = {ended, drafted, again, events};
        for (size_t j = 0; j < TK_COUNT(made); j++) tk_free(made[j]);
    }
    rig_open(&rig, RIG_HERMES);
    expect("<think><tool_call>" ADD "</tool_call>\n<tool_call>" ADD "</tool_call>", ADDED "|" ADDED);
    rig_expect(&rig, TOOLS ", `parallel_tool_calls`: false", "<think><tool_call>" ADD "<tool_call>" ADD,
               "R:<tool_call>" ADD "|" ADDED);
}

static void an_answer_that_is_only_a_calls_json_is_that_call(void **state)
{
    (void)state;
    static const char *const SOURCES[] = {RIG_HERMES, RIG_PLAIN, RIG_LLAMA3, RIG_MISTRAL, RIG_MISTRAL_ARGS, RIG_XML};
    for (size_t i = 0; i < TK_COUNT(SOURCES); i++) {
        rig_open(&rig, SOURCES[i]);
        expect(" " ADD, ADDED);
        expect("~~~json\n" ADD "\n~~~\n", ADDED);
        expect("<think>Hm</think>\n~~~\n{\n  `parameters` : {`b`: 1},\n  `name`: `add`\n}~~~", "R:Hm|" ADDED);
        expect_text("C", "", "{`name`: `Ada`, `arguments`: {`b`: 1}}", "");
        expect_text("C", "", "~~~json\n{`name`: `add`, `arguments`: {`b`: `one`}}\n~~~", "");
        expect_text("C", "", "~~~json\n" ADD "\n~~~\nis how.", "");
        expect_text("C", "", "Like so: " ADD, "");
        if (SOURCES[i] != RIG_LLAMA3) expect_text("C", "", ADD " is how.", "");
        rig_expect(&rig, "", ADD, "C:" ADD);
    }
}

static void other_text_is_not_held_back(void **state)
{
    (void)state;
    static const char *const STARTS[] = {"{`name`: `A", "{`x", "~~~c\nint", "<think>Use <tool_call> t"};
    tk_error err;
    rig_open(&rig, RIG_HERMES);
    for (size_t i = 0; i < TK_COUNT(STARTS); i++) {
        assert_ok(rig_prepare(&rig, TOOLS, &err));
        assert_true(rig_write(&rig, STARTS[i]));
        assert_true(rig.events.size > 0 && rig.events.data[rig.events.size - 1] == STARTS[i][strlen(STARTS[i]) - 1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prose_may_quote_a_function_tag),
        cmocka_unit_test(reasoning_may_mention_a_call),
        cmocka_unit_test(a_call_in_reasoning_counts_only_at_the_end_of_the_turn),
        cmocka_unit_test(an_answer_that_is_only_a_calls_json_is_that_call),
        cmocka_unit_test(other_text_is_not_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, close_rig);
}
