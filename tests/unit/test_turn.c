/* Tool calls and reasoning: the prompt, the mask and the parsed reply. A backtick stands for a double quote. */
#include <stdlib.h>

#include "base/random.h"
#include "base/util.h"
#include "file/json.h"
#include "support/test.h"
#include "support/turn_rig.h"

#define ADD                                                                                                          \
    "{`type`: `function`, `function`: {`name`: `add`, `parameters`: {`properties`: {`b`: {`type`: `integer`}, `a`: " \
    "{`anyOf`: [{`const`: 0.1}, {`type`: `string`}]}}, `required`: [`b`]}}}"
#define NOW "{`type`: `function`, `function`: {`name`: `now`}}"
#define TOOLS "`tools`: [" ADD ", " NOW "]"
#define REQUIRED TOOLS ", `tool_choice`: `required`"
#define AS_JSON "`response_format`: {`type`: `json_object`}"

#define CALL(id, arguments) \
    "{`id`: `" id "`, `type`: `function`, `function`: {`name`: `add`, `arguments`: `" arguments "`}}"
#define ROUND_TRIP                                                                                                 \
    "`messages`: [{`role`: `user`, `content`: `Hi`}, {`role`: `assistant`, `content`: null, `tool_calls`: [" CALL( \
        "abcDEF123",                                                                                               \
        "{\\`b\\`:1}") ", " CALL("call_2",                                                                         \
                                 "") "]}, {`role`: `tool`, `tool_call_id`: `call_2`, `content`: "                  \
                                     "`two`}, {`role`: `tool`, `tool_call_id`: `abcDEF123`, `content`: `one`}]"

#define ARGUMENTS "{`a`: `}\\`</tool_call>é`, `b`: 1}"
#define ADD_EVENT "add:" ARGUMENTS

static const struct {
    const char *source, *name;
    const char *marker;
    const char *add, *now, *both; /* calls; NULL if there cannot be two */
} FORMATS[] = {
#define HERMES_ADD "<tool_call>\n{`name`: `add`, `arguments`: " ARGUMENTS "}\n</tool_call>"
#define HERMES_NOW "<tool_call>{`name`:`now`,`arguments`:{}}</tool_call>"
    {RIG_HERMES, "hermes", "<tool_call>", HERMES_ADD, HERMES_NOW, HERMES_ADD "\n" HERMES_NOW},
    {RIG_PLAIN, "described", "<tool_call>", HERMES_ADD, HERMES_NOW, HERMES_ADD HERMES_NOW},
    {RIG_LLAMA3, "llama3", "<|python_tag|>", "{`name`: `add`, `parameters`: " ARGUMENTS "}",
     "<|python_tag|>{`type`: `function`, `name`: `now`, `parameters`: {}}", NULL},
    {RIG_MISTRAL, "mistral", "[TOOL_CALLS]", "[TOOL_CALLS][{`name`: `add`, `arguments`: " ARGUMENTS "}]",
     "[TOOL_CALLS] [{`name`: `now`, `arguments`: {}, `id`: `abcDEF123`}]",
     "[TOOL_CALLS][{`name`: `add`, `arguments`: " ARGUMENTS "}, {`name`: `now`, `arguments`: {}}]"},
    {RIG_MISTRAL_ARGS, "mistral-args", "[TOOL_CALLS]", "[TOOL_CALLS]add[ARGS]" ARGUMENTS,
     "[TOOL_CALLS]now[CALL_ID]abcDEF123[ARGS]{}", "[TOOL_CALLS]add[ARGS]" ARGUMENTS "[TOOL_CALLS]now[ARGS]{}"},
#define XML_ADD                                                                                                      \
    "<tool_call>\n<function=add>\n<parameter=a>\n}`</tool_call>é\n</parameter>\n<parameter=b>\n1\n</parameter>\n</" \
    "function>\n</tool_call>"
#define XML_NOW "<tool_call><function=now>\n</function></tool_call>"
    {RIG_XML, "xml", "<tool_call>", XML_ADD, XML_NOW, XML_ADD "\n" XML_NOW},
};

static turn_rig rig;

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static void expect_prompt(const char *fields, const char *prompt)
{
    tk_error err;
    assert_ok(rig_prepare(&rig, fields, &err));
    assert_string_equal(rig_prompt(&rig), prompt);
}

static void reads_calls_in_every_format(void **state)
{
    (void)state;
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        rig_open(&rig, FORMATS[i].source);
        assert_string_equal(tk_dialect_call_format(rig.dialect), FORMATS[i].name);
        rig_expect(&rig, TOOLS, FORMATS[i].add, ADD_EVENT);
        rig_expect(&rig, TOOLS, " Just {`name`: 1} <tool [TOOL \n", "C: Just {`name`: 1} <tool [TOOL \n");
        char *announced = tk_format("One moment.\n\n%s", FORMATS[i].now);
        rig_expect(&rig, TOOLS, announced, "C:One moment.|now:{}");
        tk_free(announced);
        if (!FORMATS[i].both) continue;
        rig_expect(&rig, TOOLS, FORMATS[i].both, ADD_EVENT "|now:{}");
        assert_int_equal(rig.n_calls, 2);
        assert_string_not_equal(rig.call_ids[0], rig.call_ids[1]);
        assert_false(rig_accepts(&rig, TOOLS ", `parallel_tool_calls`: false", FORMATS[i].both));
        rig_expect(&rig, TOOLS ", `parallel_tool_calls`: false", FORMATS[i].now, "now:{}");
    }
}

static void follows_tool_choice(void **state)
{
    (void)state;
    static const char NAMED[] = TOOLS ", `tool_choice`: {`type`: `function`, `function`: {`name`: `now`}}";
    static const char NONE[] = TOOLS ", `tool_choice`: `none`";
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        rig_open(&rig, FORMATS[i].source);
        rig_expect(&rig, REQUIRED, FORMATS[i].add, ADD_EVENT);
        assert_false(rig_accepts(&rig, REQUIRED, "No."));
        assert_false(rig_accepts(&rig, REQUIRED, ""));
        rig_expect(&rig, NAMED, FORMATS[i].now, "now:{}");
        assert_false(rig_accepts(&rig, NAMED, FORMATS[i].add));
        rig_expect(&rig, NONE, "No.", "C:No.");
        if (rig_accepts(&rig, NONE, FORMATS[i].add)) /* without a marker, it is only JSON */
            assert_string_equal(rig_finish(&rig), "C:{`name`: `add`, `parameters`: " ARGUMENTS "}");
        assert_false(rig_accepts(&rig, NONE, FORMATS[i].now));
        assert_null(strstr(rig_prompt(&rig), "add"));

        rig_expect(&rig, TOOLS ", " AS_JSON, FORMATS[i].now, "now:{}");
        char *content = tk_format("C:{`name`: `%s`}", FORMATS[i].marker);
        rig_expect(&rig, TOOLS ", " AS_JSON, content + strlen("C:"), content);
        tk_free(content);
        assert_false(rig_accepts(&rig, TOOLS ", " AS_JSON, "No."));
    }
}

static void constrains_a_call_once_it_starts(void **state)
{
    (void)state;
    static const char *const BAD[] = {
        "<tool_call>{`name`: `sub",
        "<tool_call>{`name`: `add`, `arguments`: {}",
        "<<tool_call>x",
        "<tool_call>{`name`: `add`, `arguments`: {`b`: `",
        "<tool_call>{`name`: `add`, `arguments`: {`b`: 1, `b`",
        "<tool_call>{`name`: `now`, `arguments`: {`",
        "<tool_call>{`name`: `now`, `arguments`: {}}</s>",
        "<tool_call>{`name`: `now`, `arguments`: {}}</tool_call> And",
    };
    tk_error err;
    rig_open(&rig, RIG_HERMES);
    for (size_t i = 0; i < TK_COUNT(BAD); i++) {
        assert_ok(rig_prepare(&rig, TOOLS, &err));
        if (rig_write(&rig, BAD[i])) fail_msg("not masked: %s", BAD[i]);
    }
    assert_ok(rig_prepare(&rig, TOOLS, &err));
    assert_true(rig_write(&rig, "Text >x <tool_call"));
    assert_true(rig_allows(&rig, rig_token(&rig, ">{")));
    assert_false(rig_allows(&rig, rig_token(&rig, ">x")));

    rig_open(&rig, RIG_LLAMA3);
    assert_false(rig_accepts(&rig, TOOLS, " { `name` : `add`, `parameters`: {}}"));
    rig_expect(&rig, TOOLS, "{`names`: 1}", "C:{`names`: 1}");
}

static void relaxes_tool_schemas_unless_strict(void **state)
{
    (void)state;
#define ODD(strict, schema) "`tools`: [{`function`: {`name`: `f`, `strict`: " strict ", `parameters`: " schema "}}]"
#define UNENFORCEABLE                                                                                              \
    "{`properties`: {`a`: {`type`: `string`, `pattern`: `(?!x)`, `format`: `path`, `not`: {}, `required`: true}, " \
    "`b`: {`$ref`: `gone`}, `c`: {`type`: `any`}}}"
#define F(arguments) "<tool_call>{`name`: `f`, `arguments`: " arguments "}</tool_call>"
    tk_error err;
    rig_open(&rig, RIG_HERMES);
    rig_expect(&rig, ODD("false", UNENFORCEABLE), F("{`c`: [], `b`: 1, `a`: `x`}"), "f:{`c`: [], `b`: 1, `a`: `x`}");
    assert_false(rig_accepts(&rig, ODD("false", UNENFORCEABLE), F("{`a`: 1}")));
    assert_fails(rig_prepare(&rig, ODD("true", UNENFORCEABLE), &err), TK_UNSUPPORTED, "parameters of \"f\"");
    rig_expect(&rig, ODD("false", "{`type`: `string`}"), F("{`z`: 1}"), "f:{`z`: 1}");
    rig_expect(&rig, ODD("null", "{`$ref`: `#`}"), F("{`z`: 1}"), "f:{`z`: 1}");
    assert_false(rig_accepts(&rig, ODD("false", "{`$ref`: `#`}"), F("1")));
    assert_fails(rig_prepare(&rig, ODD("true", "{`type`: `string`}"), &err), TK_INVALID, "no object satisfies");
}

static void drops_a_call_that_is_cut_off(void **state)
{
    (void)state;
    tk_error err;
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        rig_open(&rig, FORMATS[i].source);
        char *text = rig_quoted(FORMATS[i].add);
        const char *end_tag = strstr(text, "</function>");
        const size_t whole = (size_t)((end_tag ? strchr(end_tag, '>') : strrchr(text, '}')) - text) + 1;
        for (size_t size = strlen(FORMATS[i].marker); size <= strlen(text); size++) {
            assert_ok(rig_prepare(&rig, TOOLS, &err));
            rig_parse(&rig, text, size);
            assert_string_equal(rig_finish(&rig), size < whole ? "" : ADD_EVENT);
        }
        tk_free(text);
    }
}

static void append_random_reply(tk_random *random, size_t format, tk_buffer *out)
{
    static const char *const BITS[] = {"<think>",   "</think>", "</th", "<", " ", "\n",       "word",         "{",
                                       "}",         "`",        "\\",   "[", "]", "{`name`:", "</tool_call>", ",",
                                       "<function="};
    const char *const calls[] = {FORMATS[format].marker, FORMATS[format].add, FORMATS[format].now};
    for (int n = tk_random_int(random, 0, 7); n > 0; n--) {
        const int bit = tk_random_int(random, -5, TK_COUNT(BITS) - 1);
        tk_buffer_append_text(out, bit < 0 ? calls[-bit % 3] : BITS[bit]);
    }
}

static void parses_alike_at_every_split(void **state)
{
    (void)state;
    tk_error err;
    tk_random random = {5};
    for (size_t format = 0; format <= TK_COUNT(FORMATS); format++) {
        rig_open(&rig, format < TK_COUNT(FORMATS) ? FORMATS[format].source : RIG_OPENS_THINKING);
        for (int round = 0; round < 30; round++) {
            const char *fields = round % 5 == 0 ? "" : round % 5 == 1 ? TOOLS ", " AS_JSON : TOOLS;
            tk_buffer made = {0};
            append_random_reply(&random, format % TK_COUNT(FORMATS), &made);
            char *text = rig_quoted(tk_buffer_text(&made)), *whole = NULL;
            for (size_t cut = 0; cut <= made.size + 1; cut++) { /* the last round goes byte by byte */
                assert_ok(rig_prepare(&rig, fields, &err));
                for (size_t at = 0; cut > made.size && at < made.size; at++) rig_parse(&rig, text + at, 1);
                if (cut <= made.size) rig_parse(&rig, text, cut);
                if (cut <= made.size) rig_parse(&rig, text + cut, made.size - cut);
                const char *events = rig_finish(&rig);
                if (!whole) whole = tk_strdup(events);
                if (strcmp(events, whole) != 0) fail_msg("%s cut at %zu gives %s, not %s", text, cut, events, whole);
            }
            tk_free(whole);
            tk_free(text);
            tk_buffer_free(&made);
        }
    }
}

static void gives_the_template_its_tools_whole(void **state)
{
    (void)state;
    rig_open(&rig, RIG_HERMES);
    expect_prompt(TOOLS, "[" ADD ", " NOW "](user:Hi)(assistant:");
}

static void adapts_history_to_the_template(void **state)
{
    (void)state;
    tk_error err;
    rig_open(&rig, RIG_HERMES);
    expect_prompt(ROUND_TRIP,
                  "(user:Hi)(assistant:<tool_call>{`name`: `add`, `arguments`: {`b`: 1}}</tool_call><tool_call>"
                  "{`name`: `add`, `arguments`: {}}</tool_call>)(tool:two)(tool:one)(assistant:");
    expect_prompt("`messages`: [{`role`: `developer`, `content`: [{`type`: `text`, `text`: `a`}, {`type`: `text`, "
                  "`text`: `b`}]}]",
                  "(system:a\nb)(assistant:");
    rig_open(&rig, RIG_LLAMA3);
    expect_prompt(ROUND_TRIP, "(user:Hi)(assistant:{`name`: `add`, `parameters`: {`b`: 1}})(tool:one)"
                              "(assistant:{`name`: `add`, `parameters`: {}})(tool:two)(assistant:");
    expect_prompt("`messages`: [{`role`: `assistant`, `content`: `a`, `tool_calls`: []}, {`role`: `assistant`, "
                  "`tool_calls`: null}]",
                  "(assistant:a)(assistant:)(assistant:");
    rig_open(&rig, RIG_MISTRAL);
    assert_ok(rig_prepare(&rig, ROUND_TRIP, &err));
    const char *id = strstr(rig_prompt(&rig), ":two)") - 9;
    char *expected = tk_format("(:Hi)(:[TOOL_CALLS][{`name`: `add`, `arguments`: {`b`:1}, `id`: `abcDEF123`}, {`name`: "
                               "`add`, `arguments`: {}, `id`: `%.9s`}])(%.9s:two)(abcDEF123:one)",
                               id, id);
    assert_string_equal(rig_prompt(&rig), expected);
    tk_free(expected);
}

#define SAYS(role, text) "{`role`: `" role "`, `content`: `" text "`}"

static void gives_one_system_message_to_a_template_that_takes_no_more(void **state)
{
    (void)state;
    static const char CHAT[] =
        "`messages`: [" SAYS("system", "a") "," SAYS("developer", "b") "," SAYS("user", "c") "," SAYS(
            "assistant", "d") "," SAYS("developer", "e") "," SAYS("user", "f") "," SAYS("developer", "g") "]";
    static const char JOINED[] = "(system:a\n\nb)(user:c)(assistant:d)(user:e\n\nf\n\ng)";
    rig_open(&rig, RIG_HERMES);
    expect_prompt(CHAT, "(system:a)(system:b)(user:c)(assistant:d)(system:e)(user:f)(system:g)(assistant:");
    rig_open(&rig,
             "{% for m in messages %}{% if m.role != 'system' or loop.first %}({{ m.role }}:{{ m.content }}){% endif %}"
             "{% endfor %}");
    expect_prompt(CHAT, JOINED);
    rig_open(&rig, "{% for m in messages %}{{ raise_exception('not first') if m.role == 'system' and not loop.first }}"
                   "({{ m.role }}:{{ m.content }}){% endfor %}");
    expect_prompt(CHAT, JOINED);
    expect_prompt("`messages`: [" SAYS("user", "a") "," SAYS("system", "b") "]", "(user:a\n\nb)");
}

static void describes_tools_where_the_template_cannot(void **state)
{
    (void)state;
    tk_error err;
    rig_open(&rig, RIG_PLAIN);
    expect_prompt(ROUND_TRIP,
                  "(user:Hi)(assistant:<tool_call>\n{`name`: `add`, `arguments`: {`b`:1}}\n</tool_call>"
                  "<tool_call>\n{`name`: `add`, `arguments`: {}}\n</tool_call>)(user:The tool returned:\ntwo\n\n"
                  "The tool returned:\none\n\nUse this result to answer me.)(assistant:");
    assert_ok(rig_prepare(&rig, TOOLS ", " ROUND_TRIP, &err));
    assert_non_null(strstr(rig_prompt(&rig), "answer me, or call another tool if you need more.)(assistant:"));
    assert_false(rig_accepts(&rig, REQUIRED, HERMES_NOW "\n" HERMES_NOW)); /* the newline leads small models to loop */
    static const char WITH_SYSTEM[] =
        TOOLS ", `messages`: [{`role`: `system`, `content`: `Rules.`}, {`role`: `user`, `content`: `Hi`}]";
    assert_ok(rig_prepare(&rig, WITH_SYSTEM, &err));
    assert_non_null(strstr(rig_prompt(&rig), "(user:Rules.\n\nThese tools"));
    assert_non_null(
        strstr(rig_prompt(&rig), "{`const`: 0.1}, {`type`: `string`}]}}, `required`: [`b`]}}\n{`name`: `now`}\n"));
    assert_non_null(strstr(rig_prompt(&rig), ".\n\nHi)(assistant:"));
    rig_open(&rig, RIG_OPENS_THINKING);
    assert_ok(rig_prepare(&rig, WITH_SYSTEM, &err));
    assert_non_null(strstr(rig_prompt(&rig), "(system:Rules.\n\nThese tools"));
    assert_non_null(strstr(rig_prompt(&rig), ".)(user:Hi)(assistant:"));
}

static void keeps_quoted_markers_as_text(void **state)
{
    (void)state;
    tk_error err;
    rig_open(&rig, RIG_MISTRAL_ARGS);
    assert_ok(rig_prepare(&rig,
                          "`messages`: [{`role`: `assistant`, `tool_calls`: [" CALL(
                              "1", "{\\`a\\`: \\`[ARGS]\\`}") "]}, "
                                                              "{`role`: `tool`, `content`: `[ARGS]`}]",
                          &err));
    tk_tokens tokens = {0};
    assert_ok(tk_tokenizer_encode(rig.tokenizer, &rig.turn.prompt, false, &tokens, &err));
    int n_markers = 0;
    for (size_t i = 0; i < tokens.count; i++) n_markers += tokens.ids[i] == rig_token(&rig, "[ARGS]");
    assert_int_equal(n_markers, 1);
    tk_free(tokens.ids);
    assert_true(tk_dialect_shows_token(rig.dialect, rig_token(&rig, "[ARGS]")));
    assert_false(tk_dialect_shows_token(rig.dialect, rig_token(&rig, "<|python_tag|>")));

    rig_open(&rig, "{{ messages[0].content }}");
    rig_expect(&rig, "`messages`: [{`role`: `user`, `content`: `<think>`}]", "a", "C:a");
}

static void splits_off_reasoning(void **state)
{
    (void)state;
    rig_open(&rig, RIG_HERMES);
    rig_expect(&rig, "", "\n<think>\nHm </th.\n</think>\n\nYes <think>. ", "R:Hm </th.|C:Yes <think>. ");
    assert_null(rig.turn.constraint);
    rig_expect(&rig, "", "<think>\n\n</think>\n\nYes", "C:Yes");
    rig_expect(&rig, "", "<think>Cut off </thi", "R:Cut off </thi");
    rig_expect(&rig, "", " <thin", "C: <thin");
    rig_expect(&rig, TOOLS, "<think>Use <tool_call>x</think>\n" HERMES_NOW, "R:Use <tool_call>x|now:{}");
    rig_expect(&rig, REQUIRED, "<think>Hm</think>\n\n" HERMES_NOW, "R:Hm|now:{}");
    rig_expect(&rig, AS_JSON, "<think>Hm</think>\n\n{}", "R:Hm|C:{}");
    rig_expect(&rig, AS_JSON, "{}", "C:{}");
    assert_false(rig_accepts(&rig, AS_JSON, "<think>Hm"));
    assert_false(rig_accepts(&rig, AS_JSON, "<think>Hm</think>x"));

    rig_open(&rig, RIG_OPENS_THINKING);
    rig_expect(&rig, "", "Hm\n</think>\nYes", "R:Hm|C:Yes");
    rig_expect(&rig, "", "<think>Hm</think>Yes", "R:Hm|C:Yes");
    rig_expect(&rig, AS_JSON, "{}</think>{`a`: 1}", "R:{}|C:{`a`: 1}");
    assert_false(rig_accepts(&rig, AS_JSON, "{}"));

    rig_open(&rig, RIG_PLAIN);
    assert_false(rig_accepts(&rig, AS_JSON, "<think></think>{}"));
}

static void limits_reasoning(void **state)
{
    (void)state;
    tk_error err;
    rig_open(&rig, RIG_HERMES);
    rig_expect(&rig, "`budget`: 3", "<think>123x\n</think>Any length.", "R:123x|C:Any length.");
    rig_expect(&rig, "`budget`: 30", "<think>x</think>Yes", "R:x|C:Yes");
    rig_expect(&rig, "`budget`: 1", "No reasoning at all.", "C:No reasoning at all.");
    assert_ok(rig_prepare(&rig, "`budget`: 2, " AS_JSON, &err));
    assert_true(rig_write(&rig, "<think>yz"));
    for (int32_t token = 0; token < tk_tokenizer_size(rig.tokenizer); token++)
        assert_int_equal(rig_allows(&rig, token), token == '\n');
    assert_true(rig_write(&rig, "\n</think>\n{}</s>"));

    expect_prompt("`budget`: 0, `chat_template_kwargs`: {`enable_thinking`: true}",
                  "(user:Hi)(assistant:<think></think>");
    expect_prompt("`chat_template_kwargs`: {`enable_thinking`: false}", "(user:Hi)(assistant:<think></think>");
    assert_false(rig_accepts(&rig, "`budget`: 0", "<think>x</think>"));

    rig_open(&rig, RIG_OPENS_THINKING);
    rig_expect(&rig, "`budget`: 2", "xy\n</think>Yes", "R:xy|C:Yes");
    assert_false(rig_accepts(&rig, "`budget`: 2", "xyz\n</think>Yes"));
    rig_expect(&rig, "`budget`: 0", "Yes", "C:Yes");
    assert_string_equal(rig_prompt(&rig), "(user:Hi)(assistant:<think>\n</think>\n\n");
}

static void names_the_faulty_field(void **state)
{
    (void)state;
    static const struct {
        const char *fields;
        tk_status status;
        const char *words;
    } FAULTS[] = {
        {"`messages`: []", TK_INVALID, "messages must be"},
        {"`messages`: [1]", TK_INVALID, "messages[0]: \"role\""},
        {"`messages`: [{`role`: `narrator`, `content`: ``}]", TK_INVALID, "narrator"},
        {"`messages`: [{`role`: `user`}]", TK_INVALID, "\"content\""},
        {"`messages`: [{`role`: `user`, `content`: [{`type`: `image_url`}]}]", TK_UNSUPPORTED, "image_url"},
        {"`messages`: [{`role`: `user`, `content`: [`a`]}]", TK_INVALID, "content part"},
        {"`messages`: [{`role`: `assistant`, `tool_calls`: [{}]}]", TK_INVALID, "tool_calls[0].function.name"},
        {"`messages`: [{`role`: `assistant`, `content`: `a`}]", TK_INVALID, "user and assistant take turns"},
        {"`tools`: {}", TK_INVALID, "tools must be"},
        {"`tools`: [{`type`: `web_search`}]", TK_UNSUPPORTED, "tools[0]"},
        {"`tools`: [{`function`: {`name`: `a[`}}]", TK_INVALID, "function.name"},
        {"`tools`: [" NOW ", " NOW "]", TK_INVALID, "tools[1]: an earlier tool"},
        {"`tool_choice`: `required`", TK_INVALID, "no tools"},
        {TOOLS ", `tool_choice`: `any`", TK_INVALID, "tool_choice must be"},
        {TOOLS ", `tool_choice`: {`function`: {`name`: `sub`}}", TK_INVALID, "\"sub\""},
        {"`response_format`: {`type`: `yaml`}", TK_INVALID, "response_format.type"},
        {"`response_format`: {`type`: `json_schema`}", TK_INVALID, "schema is missing"},
        {"`chat_template_kwargs`: []", TK_INVALID, "chat_template_kwargs"},
    };
    tk_error err;
    rig_open(&rig, RIG_PLAIN);
    for (size_t i = 0; i < TK_COUNT(FAULTS); i++)
        assert_fails(rig_prepare(&rig, FAULTS[i].fields, &err), FAULTS[i].status, FAULTS[i].words);
    assert_ok(rig_prepare(&rig, "`tools`: [], `tool_choice`: null, `response_format`: {`type`: `text`}", &err));
    assert_null(rig.turn.constraint);
}

static long allocations_left;

static void *fail_once(size_t size_bytes)
{
    return allocations_left-- == 0 ? NULL : malloc(size_bytes);
}

static void a_lack_of_memory_never_changes_the_prompt(void **state)
{
    (void)state;
    tk_error err;
    json_t *body;
    char *text = rig_quoted("{" ROUND_TRIP ", " TOOLS ", `variables`: {`enable_thinking`: false}}");
    assert_ok(tk_json_parse(text, strlen(text), &body, &err));
    const tk_turn_request request = {.messages = json_object_get(body, "messages"),
                                     .tools = json_object_get(body, "tools"),
                                     .variables = json_object_get(body, "variables"),
                                     .reasoning_budget = TK_REASONING_UNLIMITED};
    for (size_t i = 0; i < 3; i++) { /* history as it is, spelt out, and with one call in a turn */
        rig_open(&rig, FORMATS[i].source);
        assert_ok(tk_turn_prepare(rig.dialect, &request, &rig.turn, &err));
        long n_spared = 0;
        do {
            tk_turn turn;
            allocations_left = n_spared++;
            json_set_alloc_funcs(fail_once, free);
            const tk_status status = tk_turn_prepare(rig.dialect, &request, &turn, &err);
            json_set_alloc_funcs(malloc, free);
            if (status != TK_NO_MEMORY)
                assert_string_equal(tk_buffer_text(&turn.prompt.text), rig.turn.prompt.text.data);
            tk_turn_free(&turn);
        } while (allocations_left < 0);
        assert_true(n_spared > 50);
    }
    json_decref(body);
    tk_free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_calls_in_every_format),
        cmocka_unit_test(follows_tool_choice),
        cmocka_unit_test(constrains_a_call_once_it_starts),
        cmocka_unit_test(relaxes_tool_schemas_unless_strict),
        cmocka_unit_test(drops_a_call_that_is_cut_off),
        cmocka_unit_test(parses_alike_at_every_split),
        cmocka_unit_test(gives_the_template_its_tools_whole),
        cmocka_unit_test(adapts_history_to_the_template),
        cmocka_unit_test(gives_one_system_message_to_a_template_that_takes_no_more),
        cmocka_unit_test(describes_tools_where_the_template_cannot),
        cmocka_unit_test(keeps_quoted_markers_as_text),
        cmocka_unit_test(splits_off_reasoning),
        cmocka_unit_test(limits_reasoning),
        cmocka_unit_test(names_the_faulty_field),
        cmocka_unit_test(a_lack_of_memory_never_changes_the_prompt),
    };
    return cmocka_run_group_tests(tests, NULL, close_rig);
}
