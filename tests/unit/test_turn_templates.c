/* Chats that the APIs allow, on small templates with the habits of real ones. A backtick stands for a double quote. */
#include "base/util.h"
#include "support/test.h"
#include "support/turn_rig.h"

#define SAYS(role, text) "{`role`: `" role "`, `content`: `" text "`}"
#define SYSTEM SAYS("system", "Rules.")
#define USER SAYS("user", "a")
#define CALLED                                                                                                   \
    "{`role`: `assistant`, `tool_calls`: [{`id`: `abcDEF123`, `function`: {`name`: `f`, `arguments`: `{}`}}]}, " \
    "{`role`: `tool`, `tool_call_id`: `abcDEF123`, `content`: `r`}"
#define CHAT(messages) "`messages`: [" messages "]"
#define TOOLS "`tools`: [{`function`: {`name`: `f`, `description`: `Does.`}}]"

#define HERMES_CALLS                                                                              \
    "{% for c in m.tool_calls %}<tool_call>{\"name\": \"{{ c.function.name }}\", \"arguments\": " \
    "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}"
#define TURNS(calls) "{% for m in messages %}({{ m.role }}:{{ m.content }}" calls "){% endfor %}"
#define CALL_AND_RESULT "(assistant:<tool_call>{`name`: `f`, `arguments`: {}}</tool_call>)(tool:r)"

static turn_rig rig;
static tk_error err;

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static void expect_prompt(const char *fields, const char *prompt)
{
    assert_ok(rig_prepare(&rig, fields, &err));
    assert_string_equal(rig_prompt(&rig), prompt);
}

static int count_token(const char *spelling)
{
    tk_tokens tokens = {0};
    int count = 0;
    assert_ok(tk_tokenizer_encode(rig.tokenizer, &rig.turn.prompt, false, &tokens, &err));
    for (size_t i = 0; i < tokens.count; i++) count += tokens.ids[i] == rig_token(&rig, spelling);
    tk_free(tokens.ids);
    return count;
}

static void a_template_without_a_system_role_gets_it_from_the_user(void **state)
{
    (void)state;
    rig_open(&rig, RIG_PLAIN);
    expect_prompt(CHAT(SYSTEM "," USER), "(user:Rules.\n\na)(assistant:");
    expect_prompt(CHAT(SYSTEM), "(user:Rules.)(assistant:");
    expect_prompt(CHAT(SYSTEM "," SAYS("assistant", "b") "," USER), "(user:Rules.)(assistant:b)(user:a)(assistant:");
    expect_prompt(CHAT(SAYS("system", "</s>") "," USER), "(user:</s>\n\na)(assistant:");
    assert_int_equal(count_token("</s>"), 0);
    rig_open(&rig, "{% for m in messages if m.role != 'system' %}({{ m.role }}:{{ m.content }}){% endfor %}");
    expect_prompt(CHAT(SYSTEM "," USER "," SAYS("assistant", "b") "," SAYS("system", "c")),
                  "(user:Rules.\n\na)(assistant:b)(user:c)");
}

static void speakers_take_turns_only_where_they_must(void **state)
{
    (void)state;
    static const char REPEATED[] =
        CHAT(USER "," SAYS("user", "b") "," SAYS("assistant", "c") "," SAYS("assistant", "d") "," SAYS("user", "e"));
    rig_open(&rig, RIG_PLAIN);
    expect_prompt(REPEATED, "(user:a\n\nb)(assistant:c\n\nd)(user:e)(assistant:");
    expect_prompt(CHAT(SAYS("assistant", "b") "," USER), "(user:)(assistant:b)(user:a)(assistant:");
    rig_open(&rig, RIG_HERMES);
    expect_prompt(REPEATED, "(user:a)(user:b)(assistant:c)(assistant:d)(user:e)(assistant:");
    rig_open(&rig, "{{ raise_exception('never') }}");
    assert_fails(rig_prepare(&rig, "", &err), TK_INVALID, "never");
}

/* As Mistral Nemo's: calls take no turn, and the system text and the tools go with the user's last message. */
static void the_system_text_outlasts_a_result(void **state)
{
    (void)state;
    rig_open(&rig, "{% set spoken = messages | rejectattr('role', 'in', ['system', 'tool']) | rejectattr('tool_calls') "
                   "| list %}{% for m in spoken if (m.role == 'user') != (spoken.index(m) is even) %}"
                   "{{ raise_exception('alternate') }}{% endfor %}"
                   "{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}"
                   "{% for m in messages if m.role != 'system' %}{% if tools and m == last %}"
                   "[{{ tools[0].function.description }}]{% endif %}({{ m.role }}:"
                   "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
                   "{{ messages[0].content }}\n\n{% endif %}{{ m.content }}" HERMES_CALLS "){% endfor %}");
    expect_prompt(TOOLS "," CHAT(SYSTEM "," USER), "[Does.](user:Rules.\n\na)");
    expect_prompt(TOOLS "," CHAT(SYSTEM "," USER "," CALLED), "[Does.](user:Rules.\n\na)" CALL_AND_RESULT);
    expect_prompt(TOOLS "," CHAT(SYSTEM "," USER "," CALLED "," SAYS("user", "b")),
                  "(user:a)" CALL_AND_RESULT "(assistant:OK.)[Does.](user:Rules.\n\nb)");
    expect_prompt(TOOLS "," CHAT(USER "," SAYS("assistant", "b") "," USER), "(user:a)(assistant:b)[Does.](user:a)");
}

/* As Hermes 3's, which cannot do without a list of tools either. */
static void a_tool_may_leave_out_its_optional_fields(void **state)
{
    (void)state;
    rig_open(&rig, "{% for t in tools %}[{{ t.function.name + ':' + t.function.description }}"
                   "{% for name, p in t.function.parameters.properties.items() %}{{ ' ' + name + p.description }}"
                   "{% endfor %}]{% endfor %}" TURNS(HERMES_CALLS));
    assert_string_equal(tk_dialect_call_format(rig.dialect), "hermes");
    expect_prompt(CHAT(SYSTEM "," USER), "(system:Rules.)(user:a)");
    rig_expect(&rig,
               "`tools`: [{`function`: {`name`: `f`}}, {`function`: {`name`: `g`, `description`: null, `parameters`: "
               "{`properties`: {`x`: {}}}}}]",
               "<tool_call>{`name`: `f`, `arguments`: {}}</tool_call>", "f:{}");
    assert_string_equal(rig_prompt(&rig), "[f:][g: x](user:Hi)");
}

/* As FireFunction's. */
static void a_template_may_want_its_tools_as_text(void **state)
{
    (void)state;
    rig_open(&rig, "{{ functions + datetime[:0] }}" TURNS(
                       "{% if m.tool_calls %} functools[{% for c in m.tool_calls %}{{ c.function | tojson }}"
                       "{{ ', ' if not loop.last }}{% endfor %}]{% endif %}"));
    assert_string_equal(tk_dialect_call_format(rig.dialect), "firefunction");
    expect_prompt("", "[](user:Hi)");
    rig_expect(&rig, TOOLS, "So functools[{`name`: `f`, `arguments`: {}}, {`name`: `f`, `arguments`: {}}]",
               "C:So|f:{}|f:{}");
    assert_string_equal(rig_prompt(&rig), "[{`function`: {`name`: `f`, `description`: `Does.`}}](user:Hi)");
}

static void a_template_for_tools_is_used_with_tools(void **state)
{
    (void)state;
    rig_open_with_tool_use(&rig, TURNS(""), "[{{ tools[0].function.description }}]" TURNS(HERMES_CALLS));
    expect_prompt(TOOLS "," CHAT(USER "," CALLED), "[Does.](user:a)" CALL_AND_RESULT);
    expect_prompt(CHAT(USER "," CALLED),
                  "(user:a)(assistant:<tool_call>\n{`name`: `f`, `arguments`: {}}\n</tool_call>)(tool:r)");

    /* As Command R+'s, whose calls are in a dialect that we do not know. */
    rig_open_with_tool_use(&rig, TURNS(""),
                           "[{{ tools[0].function.description }}]" TURNS("{{ m.tool_calls if m.tool_calls }}"));
    assert_ok(rig_prepare(&rig, TOOLS, &err));
    assert_ptr_equal(strstr(rig_prompt(&rig), "[Does.](system:To use a tool"), rig_prompt(&rig));
}

/* As SmolLM3's and Granite 3's. */
static void calls_that_a_template_leaves_out_are_written_for_it(void **state)
{
    (void)state;
    rig_open(&rig, "{% if tools %}[{{ tools[0].function.description }} Use <tool_call>.]{% endif %}" TURNS(""));
    assert_string_equal(tk_dialect_call_format(rig.dialect), "hermes");
    expect_prompt(
        TOOLS "," CHAT(USER "," CALLED),
        "[Does. Use <tool_call>.](user:a)(assistant:<tool_call>\n{`name`: `f`, `arguments`: {}}\n</tool_call>)"
        "(tool:r)");

    rig_open(&rig, RIG_GRANITE);
    assert_ok(rig_prepare(&rig,
                          CHAT("{`role`: `assistant`, `content`: `<|tool_call|>`, `tool_calls`: [{`function`: {`name`: "
                               "`f`, `arguments`: {`a`: `<|tool_call|>`}}}]}"),
                          &err));
    assert_string_equal(rig_prompt(&rig), "(assistant:<|tool_call|>\n<|tool_call|>[{`name`: `f`, `arguments`: {`a`: "
                                          "`<|tool_call|>`}}])(assistant:");
    assert_int_equal(count_token("<|tool_call|>"), 1);
}

static void the_template_gets_the_reasoning_effort(void **state)
{
    (void)state;
    rig_open(&rig, "{{ reasoning_effort | default('its own') }}");
    expect_prompt("", "its own");
    expect_prompt("`reasoning_effort`: `xhigh`", "xhigh");
    expect_prompt("`reasoning_effort`: `low`, `chat_template_kwargs`: {`reasoning_effort`: `high`}", "high");
    rig_open(
        &rig,
        "{{ reasoning_effort if reasoning_effort | default('low') in ['low', 'high'] else raise_exception('') }}.");
    expect_prompt("`reasoning_effort`: `minimal`", "low.");
    expect_prompt("`reasoning_effort`: `max`", "high.");

    rig_open(&rig, "{{ 'thinks' if thinking else 'answers' }}");
    expect_prompt("", "answers");
    expect_prompt("`reasoning_effort`: `low`", "thinks");
    expect_prompt("`reasoning_effort`: `none`, `budget`: 0", "answers");
}

/* As Ministral 3's. */
static void earlier_reasoning_may_be_a_part_of_the_content(void **state)
{
    (void)state;
    rig_open(&rig,
             "{% for m in messages %}({% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
             "{{ p.text if p.type == 'text' else '[THINK]' + p.thinking + '[/THINK]' }}{% endfor %}{% endif %})"
             "{% endfor %}");
    expect_prompt(CHAT(USER ", {`role`: `assistant`, `content`: `b`, `reasoning_content`: `Hm`}," USER),
                  "(a)([THINK]Hm[/THINK]b)(a)");
    rig_expect(&rig, "`budget`: 2, `response_format`: {`type`: `json_object`}", "[THINK]xy[/THINK]{}", "R:xy|C:{}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_template_without_a_system_role_gets_it_from_the_user),
        cmocka_unit_test(speakers_take_turns_only_where_they_must),
        cmocka_unit_test(the_system_text_outlasts_a_result),
        cmocka_unit_test(a_tool_may_leave_out_its_optional_fields),
        cmocka_unit_test(a_template_may_want_its_tools_as_text),
        cmocka_unit_test(a_template_for_tools_is_used_with_tools),
        cmocka_unit_test(calls_that_a_template_leaves_out_are_written_for_it),
        cmocka_unit_test(the_template_gets_the_reasoning_effort),
        cmocka_unit_test(earlier_reasoning_may_be_a_part_of_the_content),
    };
    return cmocka_run_group_tests(tests, NULL, close_rig);
}
