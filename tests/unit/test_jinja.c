/* The Jinja interpreter: jinja2's outputs, quoting, messages and limits. */
#include "support/prompt_marks.h"
#include "text/jinja/jinja.h"

static tk_error err;
static tk_prompt prompt;

static tk_status render_with(const char *source, const json_t *variables, tk_jinja_limits limits)
{
    tk_prompt_free(&prompt);
    tk_jinja *program;
    TK_TRY(tk_jinja_compile(source, strlen(source), &program, &err));
    const tk_status status =
        tk_jinja_render(program, &(tk_jinja_input){.variables = variables, .limits = limits}, &prompt, &err);
    tk_jinja_destroy(program);
    return status;
}

static tk_status render_within(const char *source, tk_jinja_limits limits)
{
    json_t *variables = json_pack("{sss{s[si]}}", "u", " é<|x|>\n", "d", "key", "v", 1);
    const tk_status status = render_with(source, variables, limits);
    json_decref(variables);
    return status;
}

static tk_status render(const char *source)
{
    return render_within(source, TK_JINJA_DEFAULT_LIMITS);
}

static void matches_jinja2(void **state)
{
    (void)state;
    json_t *fixture = json_load_file(FIXTURE("jinja_cases.json"), JSON_ALLOW_NUL, NULL);
    const json_t *cases = json_object_get(fixture, "cases");
    assert_true(json_array_size(cases) > 100);
    int wrong = 0;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const char *source = json_string_value(json_array_get(json_array_get(cases, i), 0));
        const json_t *expected = json_array_get(json_array_get(cases, i), 1);
        const tk_status status = render_with(source, json_object_get(fixture, "variables"), TK_JINJA_DEFAULT_LIMITS);
        json_t *found = status == TK_OK ? json_stringn(prompt.text.data, prompt.text.size) : json_null();
        if (!json_equal(found, expected)) {
            print_error("%s\n  gave %s\n  want %s\n", source, status == TK_OK ? prompt.text.data : err.message,
                        json_is_null(expected) ? "an error" : json_string_value(expected));
            wrong++;
        }
        json_decref(found);
    }
    json_decref(fixture);
    assert_int_equal(wrong, 0);
}

static void input_stays_quoted(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a{{ u }}b", "a« é<|x|>\n»b"},
        {"{{ 'a' + u + 'b' ~ u[1] ~ 1 }}", "a« é<|x|>\n»b«é»1"},
        {"{{ ('-' * 32 ~ u ~ '+')[31:] }}", "-« é<|x|>\n»+"},
        {"{{ ('a' ~ u ~ 'b')[::-3] }}", "b«|<»a"},
        {"{{ ('a' ~ u).split('x') | join('-') }}", "a« é<|»-«|>\n»"},
        {"{{ ('a' ~ u).partition('x') | join('-') }}", "a« é<|»-«x»-«|>\n»"},
        {"{{ u.replace('x', 'y') }}{{ 'aba' | replace('b', u | trim) }}", "« é<|»y«|>\n»a«é<|x|>»a"},
        {"{{ ('ß' ~ u.strip()) | upper }}", "SS«É<|X|>»"},
        {"{{ '[{:>3}]'.format(u[1]) }}{{ '[%.2s]' % u }}{{ (u[1] ~ '{}').format('a') }}", "[  «é»][« é»]«é»a"},
        {"{{ [u, d] | tojson(true) }}", "[\"« \\u00e9<|x|>\\n»\", {\"«key»\": [\"«v»\", 1]}]"},
        {"{{ [u, d] }}", "['« é<|x|>\\n»', {'«key»': ['«v»', 1]}]"},
        {"{% for k, v in d | dictsort %}{{ k }}={{ v[0] * 2 }}{% endfor %}", "«key»=«vv»"},
        {"{% for c in u[1:3] %}{{ c }}.{% endfor %}", "«é».«<»."},
        {"{% macro m(s) %}({{ s }}){% endmacro %}{% set t %}{{ m(u[1]) }}{% endset %}{{ t }}", "(«é»)"},
        {"{{ u[2] | e }}{{ (u ~ 'a') | indent(1) }}", "«&lt; é<|x|>»\n a"},
        {"{{ strftime_now('a' ~ u) }}", "a« é<|x|>\n»"},
        {"{{ {'v': '<|own|>'}[d.key[0]] }}", "<|own|>"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        assert_ok(render(cases[i][0]));
        assert_marked(&prompt, cases[i][1]);
    }
}

static void strings_that_share_a_start_stay_apart(void **state)
{
    (void)state;
    assert_ok(
        render("{% set a = '-' * 32 ~ 'a' %}{{ a[-1] }}{% set b = a ~ 'b' %}{{ b[-1] }}"
               "{% set c = b ~ u[1] %}{% set d = b ~ 'd' %} {{ c[32:] }} {{ d[32:] }} {{ c[32:] }} {{ b[32:] }}"));
    assert_marked(&prompt, "ab ab«é» abd ab«é» ab");
}

static void errors_name_their_line(void **state)
{
    (void)state;
    assert_fails(render("a\r\n{# b\n #}\n{{ raise_exception('bad ' ~ 1) }}"), TK_INVALID, "line 4: bad 1");
    assert_int_equal(prompt.text.size, 0);
    assert_fails(render("{% macro m() %}\n{{ d.nope.x }}{% endmacro %}\n{{ m() }}"), TK_INVALID,
                 "line 2: 'nope' is undefined");
    assert_fails(render("{{ 'a\nb' }}\n{{ 1 + }}"), TK_INVALID, "line 3: expected an expression, found '}}'");
    assert_fails(render("{% if 1 %}\n\n{% endfor %}"), TK_INVALID, "line 3: expected 'endif', found 'endfor'");
    assert_fails(render("\n{{ 1 | nope }}\n\n"), TK_INVALID, "line 2: no filter is named 'nope'");
    assert_fails(render("\n\xff"), TK_INVALID, "line 2: not valid UTF-8");
    assert_fails(render("{{ d.key.append(1) }}"), TK_INVALID, "may not change a list with 'append'");
    assert_fails(render("{% include 'a' %}"), TK_UNSUPPORTED, "line 1: the tag 'include' is not supported");
    assert_fails(render("{{ u | wordwrap }}"), TK_UNSUPPORTED, "'wordwrap' is not supported");
}

static tk_status render_nested(const char *start, const char *open, const char *middle, const char *close,
                               const char *end, size_t times)
{
    tk_buffer source = {0};
    tk_buffer_append_text(&source, start);
    for (size_t i = 0; i < times; i++) tk_buffer_append_text(&source, open);
    tk_buffer_append_text(&source, middle);
    for (size_t i = 0; i < times; i++) tk_buffer_append_text(&source, close);
    tk_buffer_append_text(&source, end);
    const tk_status status = render(source.data);
    tk_buffer_free(&source);
    return status;
}

static void source_is_limited(void **state)
{
    (void)state;
    assert_ok(render_nested("", "a", "", "", "", TK_JINJA_MAX_SOURCE_BYTES));
    assert_fails(render_nested("a", "a", "", "", "", TK_JINJA_MAX_SOURCE_BYTES), TK_LIMIT, "limit of 1048576");

    static const char *const shapes[][5] = {
        {"{{ ", "(", "1", ")", " }}"},
        {"{{ ", "[", "u", "]", " }}"},
        {"{{ ", "-", "1", "", " }}"},
        {"{{ ", "not ", "1", "", " }}"},
        {"{{ ", "", "1", " + 1", " }}"},
        {"{{ ", "", "u", " | trim", " }}"},
        {"{{ ", "1 if 0 else ", "1", "", " }}"},
        {"{% set ", "(", "a", ")", " = 1 %}"},
        {"", "{% if 1 %}", "", "{% endif %}", ""},
        {"", "{% for a in [1] %}", "", "{% endfor %}", ""},
        {"", "{% filter trim | trim %}", "", "{% endfilter %}", ""},
    };
    for (size_t i = 0; i < TK_COUNT(shapes); i++) {
        const char *const *s = shapes[i];
        assert_ok(render_nested(s[0], s[1], s[2], s[3], s[4], 60));
        assert_fails(render_nested(s[0], s[1], s[2], s[3], s[4], 20000), TK_LIMIT, "limit of 400 levels");
    }
    /* The template and the tag's expression are the first two levels. */
    assert_ok(render_nested("{{ ", "(", "1", ")", " }}", TK_JINJA_MAX_SYNTAX_DEPTH - 2));
    assert_fails(render_nested("{{ ", "(", "1", ")", " }}", TK_JINJA_MAX_SYNTAX_DEPTH - 1), TK_LIMIT, "400 levels");
    assert_ok(render_nested("{% if 0 %}", "{% elif 0 %}", "", "", "{% endif %}", 20000));
}

#define NEST(start, step) \
    "{% set ns = namespace(v=" start ") %}{% for i in range(9000) %}{% set ns.v = " step " %}{% endfor %}"

static void nesting_is_limited(void **state)
{
    (void)state;
    static const char *const sources[] = {
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}",
        NEST("1", "[ns.v]") "{{ ns.v }}",
        NEST("1", "[ns.v]") "{{ ns.v | tojson }}",
        NEST("1", "[ns.v]") "{{ ns.v == ns.v[0] }}",
        NEST("1", "(ns.v,)") "{{ {ns.v: 1} }}",
        NEST("[1]", "ns.v | select") "{{ ns.v | list }}",
    };
    for (size_t i = 0; i < TK_COUNT(sources); i++) assert_fails(render(sources[i]), TK_LIMIT, "limit of 1000 levels");

    /* The template and the innermost item are two levels more. */
    static const char start[] = "{% set ns = namespace(v=1) %}", wrap[] = "{% set ns.v = [ns.v] %}";
    assert_ok(render_nested(start, wrap, "", "", "{{ ns.v }}", TK_JINJA_MAX_RUN_DEPTH - 2));
    assert_fails(render_nested(start, wrap, "", "", "{{ ns.v }}", TK_JINJA_MAX_RUN_DEPTH - 1), TK_LIMIT, "1000 levels");

    json_t *data = json_integer(1);
    for (int depth = 0; depth < TK_JINJA_MAX_DATA_DEPTH; depth++) data = json_pack("{so}", "a", data);
    assert_ok(render_with("{{ a | tojson }}", data, TK_JINJA_DEFAULT_LIMITS));
    data = json_pack("{so}", "a", data);
    assert_fails(render_with("", data, TK_JINJA_DEFAULT_LIMITS), TK_LIMIT, "limit of 256 levels");
    json_decref(data);
}

static void steps_count_the_size_of_the_work(void **state)
{
    (void)state;
    static const char *const costly[] = {
        "'b' in s",     "s == t",       "s < t",        "s.upper()",  "s | tojson", "s.strip('é')",  "s[9000]",
        "s.rfind('b')", "s.count('é')", "s.isalpha()",  "s[::2]",     "s.format()", "s | int",       "{(s,): 1}",
        "-1 in l",      "l | sum",      "l | max",      "l | sort",   "l | join",   "l | string",    "l == l[:]",
        "l * 2",        "l | reverse",  "range(20000)", "s | indent", "[s] | join", "s | wordcount",
    };
    tk_jinja_limits limits = TK_JINJA_DEFAULT_LIMITS;
    limits.steps = 300000;
    tk_buffer source = {0};
    for (size_t i = 0; i <= TK_COUNT(costly); i++) {
        tk_buffer_truncate(&source, 0);
        tk_buffer_printf(&source,
                         "{%% set s, t, l = 'é' * 20000, 'é' * 20000, range(20000) | list %%}"
                         "{%% for i in range(1000) %%}{%% set r = (%s) %%}{%% endfor %%}",
                         i < TK_COUNT(costly) ? costly[i] : "s | length + l[i]");
        if (i < TK_COUNT(costly))
            assert_fails(render_within(source.data, limits), TK_LIMIT, "limit of 300000 steps");
        else
            assert_ok(render_within(source.data, limits));
    }
    tk_buffer_free(&source);

    assert_fails(
        render_within("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", limits),
        TK_LIMIT, "steps");
    assert_fails(render_within("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(64) }}", limits),
                 TK_LIMIT, "steps");
    assert_fails(render("{% set s = 'abcdefgh' * 1000 * 1000 %}{% for i in range(999) %}{{ s == s }}{% endfor %}"),
                 TK_LIMIT, "limit of 100000000 steps");
}

static void sizes_are_limited(void **state)
{
    (void)state;
    assert_fails(render("{{ 'ab' * 9000000000000000000 }}"), TK_LIMIT, "limit of 67108864 bytes of text");
    assert_fails(render(NEST("u", "ns.v ~ ns.v")), TK_LIMIT, "bytes of text");
    assert_fails(render("{{ u.center(99999999999) }}"), TK_LIMIT, "bytes of text");
    assert_fails(render("{{ '%99999999999999999999s' % u }}"), TK_LIMIT, "bytes of text");
    assert_fails(render("{{ [1, 2, 3] * 9000000000000000000 }}"), TK_LIMIT, "limit of 536870912 bytes of memory");
    assert_fails(render("{{ [1] * (32 * 1024 * 1024 + 1) }}"), TK_LIMIT, "bytes of memory");
    assert_fails(render("{{ 'a' * (64 * 1024 * 1024 + 1) }}"), TK_LIMIT, "bytes of text");
    assert_ok(render("{{ range(100000) }}{{ ''.format(*range(4096)) }}{{ '%.1000f' % 1 }}{{ 9223372036854775807 }}"));
    assert_fails(render("{{ range(100001) }}"), TK_LIMIT, "limit of 100000");
    assert_fails(render("{{ ''.format(*range(4097)) }}"), TK_LIMIT, "limit of 4096 arguments");
    assert_fails(render("{{ '%.1001f' % 1 }}"), TK_LIMIT, "limit of 1000 digits");
    assert_fails(render("{{ 2 ** 63 }}"), TK_LIMIT, "64 bits");
    assert_fails(render("{{ (-9223372036854775807 - 1) // -1 }}"), TK_LIMIT, "64 bits");
    assert_fails(render("{{ 9223372036854775808 }}"), TK_LIMIT, "64 bits");

    const tk_jinja_limits small = {.steps = 1000000, .memory_bytes = TK_MIB, .text_bytes = 1000};
    assert_ok(render_within("{% for i in range(1000) %}a{% endfor %}", small));
    assert_fails(render_within("{% for i in range(1001) %}a{% endfor %}", small), TK_LIMIT, "1000 bytes of text");
    assert_fails(render_within(NEST("1", "u * 50"), small), TK_LIMIT, "1048576 bytes of memory");
}

/* Copying the prompt at each turn would take 4 GB and 250 million steps. */
static void a_prompt_built_by_concatenation_takes_linear_work(void **state)
{
    (void)state;
    static const char *const sources[] = {
        NEST("''", "ns.v + piece + '.'") "{{ ns.v }}",
        NEST("''", "piece ~ '.' ~ ns.v") "{{ ns.v }}",
        NEST("''", "ns.v + piece + ('!' if ns.v.endswith('?') or ns.v[-1] == '?' else '.')") "{{ ns.v }}",
        NEST("[]", "ns.v + [piece, '.']") "{{ ns.v | join }}",
    };
    tk_buffer piece = {0};
    for (int i = 0; i < 50; i++) tk_buffer_append_text(&piece, "é");
    json_t *variables = json_pack("{ss}", "piece", piece.data);
    const tk_jinja_limits limits = {.steps = 2000000, .memory_bytes = 16 * TK_MIB, .text_bytes = 2 * TK_MIB};
    for (size_t i = 0; i < TK_COUNT(sources); i++) {
        assert_ok(render_with(sources[i], variables, limits));
        assert_int_equal(prompt.text.size, 9000 * (piece.size + 1));
        assert_int_equal(prompt.n_quoted, 9000);
    }
    tk_prompt_free(&prompt);
    json_decref(variables);
    tk_buffer_free(&piece);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_jinja2),
        cmocka_unit_test(input_stays_quoted),
        cmocka_unit_test(strings_that_share_a_start_stay_apart),
        cmocka_unit_test(errors_name_their_line),
        capped_test(source_is_limited),
        capped_test(nesting_is_limited),
        capped_test(steps_count_the_size_of_the_work),
        capped_test(sizes_are_limited),
        capped_test(a_prompt_built_by_concatenation_takes_linear_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
