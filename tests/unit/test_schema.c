/* What a JSON schema lets a model write, and which schemas are refused. A backtick stands for a double quote. */
#include <math.h>

#include "base/random.h"
#include "base/util.h"
#include "support/test.h"
#include "support/turn_rig.h"

static turn_rig rig;

static int open_rig(void **state)
{
    (void)state;
    rig_open(&rig, RIG_PLAIN);
    return 0;
}

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static tk_status prepare(const char *schema, tk_error *err)
{
    char *fields = tk_format("`response_format`: {`type`: `json_schema`, `json_schema`: {`schema`: %s}}", schema);
    const tk_status status = rig_prepare(&rig, fields, err);
    tk_free(fields);
    return status;
}

/* The texts of each list are separated by '|'. */
static const struct {
    const char *schema, *good, *bad;
} CASES[] = {
    {"true", "null|-0.5e+10|[1, {`a`: [true]}]|\n\n`x`", "01|1.|+1|[1,]|{`a`}|nul|1 |  1|\n\n\n1|NaN"},
    {"{`type`: `string`}", "``|`é😀\\n\\u00e9\\ud83d\\ude00\\/`",
     "`\n`|`\\x`|`\\ud83d`|`\\ude00`|`\xc3`|`\xc0\x80`|`\xed\xa0\x80`|`\xf4\x90\x80\x80`|`\x80`"},
    {"{`minLength`: 2, `maxLength`: 3}", "`ab`|`é😀\\n`|`\\ud83d\\ude00a`", "`é`|`abab`|`\\ud83d\\ude00`"},
    {"{`pattern`: `^(ab)+\\\\d?$`, `minLength`: 3, `maxLength`: 4}", "`ab1`|`abab`", "`ab`|`abab1`|`aba`"},
    {"{`pattern`: `a\\`\\\\n`}", "`a\\`\\n`|`xa\\`\\ny`", "`a`"},
    {"{`format`: `date`, `pattern`: `^2`}", "`2024-02-29`", "`2023-02-29`|`1999-01-01`"},
    {"{`format`: `uri`, `minLength`: 1, `maxLength`: 2083}", "`https://example.org/a?b#c`|`http://[::1]:80`",
     "`example`|`a:b`|`http://`|`http://a.1`|`http://a:65536`|`http://xn--a`"},
    {"{`format`: `uri`, `pattern`: `^s3:`}", "`s3://a/b`", "`http://a`"},
    {"{`format`: `uri`, `enum`: [`urn:a`]}", "`urn:a`", "`http://a`"},
    {"{`format`: `ipv4network`}", "`10.0.0.0/8`|`172.16.0.0/12`|`1.2.3.4/32`|`0.0.0.0/0`",
     "`1.2.3.4/24`|`1.0.0.0/7`|`a`"},
    {"{`format`: `ipv6network`}", "`2001:db8::/32`|`fe80::/10`|`fe80::/64`|`::1/128`", "`fe80::/8`|`1::1/64`|`::/129`"},
    {"{`format`: `ipvanyinterface`}", "`1.2.3.4/24`|`1::1/64`", "`1.2.3.4/33`"},
    {"{`pattern`: `(?i)^é[a-c][^x]$`}", "`éay`|`ÉCY`", "`éaX`|`édy`"},
    {"{`pattern`: `^(?i:(?!ab)a.){2}c(?s).$`}", "`Acaac\\n`", "`ABaac1`|`aaaaC1`|`a\\naac1`"},
    {"{`pattern`: `^\\\\p{Lu}[\\\\p{L}\\\\pN]+\\\\P{L}$`}", "`Éa中1-`", "`éa-`|`A--`|`Aaa`"},
    {"{`type`: `integer`, `minimum`: -12, `exclusiveMaximum`: 120}", "-12|0|99|119", "-13|120|1.5|-0|012"},
    {"{`type`: `number`, `exclusiveMinimum`: 0, `maximum`: 0.3}", "0.3|0.300|0.0001", "0|0.0|0.301|-0.1|1"},
    {"{`maximum`: 1, `exclusiveMaximum`: true}", "0.999|-5", "1|0.99999999999999999999"},
    {"{`type`: `integer`, `multipleOf`: 6, `allOf`: [{`multipleOf`: 4}]}", "0|12|-36", "6|8"},
    {"{`type`: [`null`, `boolean`]}", "null|true|false", "0"},
    {"{`enum`: [`a`, `abab`, 0.1, 7, null], `maxLength`: 2, `maximum`: 1}", "`a`|0.1|null", "`abab`|7"},
    {"{`const`: {`a`: [1, `é`]}}", "{`a`: [1, `é`]}", "{}"},
    {"{`properties`: {`a`: {}, `b`: {}, `c`: {}}, `required`: [`b`]}", "{`b`:1}|{\n  `a`: 1,\n  `b`: 2, `c`: 3\n}",
     "{}|{`a`:1}|{`b`:1,`a`:1}|{`b`:1,`b`:1}|{`b`:1,}|{`b`:1,`d`:1}|1"},
    {"{`properties`: {`ab`: {`type`: `null`}}, `additionalProperties`: {`type`: `integer`}, `required`: [`z`]}",
     "{`z`:1}|{`ab`:null,`z`:1,`a`:2,`abab`:3,``:4}", "{`z`:null}|{`z`:1,`ab`:1}|{`z`:1,`\\u0061b`:1}|{`z`:1,`z`:1}"},
    {"{`properties`: {`a`: false, `b`: {`enum`: []}}}", "{}|{ }", "{`a`:1}|{`b`:1}"},
    {"{`prefixItems`: [{`const`: 1}, {`const`: 2}], `items`: {`const`: 3}, `minItems`: 1, `maxItems`: 4}",
     "[1]|[1,2]|[1, 2, 3, 3]", "[]|[2]|[1,3]|[1,2,3,3,3]"},
    {"{`items`: [{`const`: 1}], `additionalItems`: false}", "[]|[1]", "[1,1]"},
    {"{`type`: `array`, `minItems`: 3}", "[1,2,3]|[1,2,3,4,5]", "[1,2]"},
    {"{`type`: `array`, `maxItems`: 0}", "[]", "[1]"},
    {"{`type`: `string`, `anyOf`: [{`maxLength`: 1}, {`minLength`: 3}]}", "`a`|`abc`", "`ab`|1"},
    {"{`oneOf`: [{`properties`: {`k`: {`const`: 1}, `x`: {}}, `required`: [`k`]},"
     "{`properties`: {`k`: {`const`: 2}}, `required`: [`k`]}, {`type`: `array`, `required`: [`k`]}], `type`: `object`}",
     "{`k`:1,`x`:0}|{`k`:2}", "{`k`:2,`x`:0}|{`k`:3}"},
    {"{`allOf`: [{`properties`: {`a`: {`minimum`: 1}}}, {`properties`: {`a`: {`maximum`: 2}}, `required`: [`a`]}]}",
     "{`a`:1}|{`a`:2}", "{}|{`a`:0}|{`a`:3}"},
    {"{`$ref`: `#/$defs/a%20~1`, `$defs`: {`a /`: {`items`: {`$ref`: `#`}, `maxItems`: 2}}}", "[]|[[[],[[]]],[]]",
     "[1]|[[[],[],[]]]|[[]"},
    {"{`type`: `integer`, `title`: `x`, `x-unit`: 1, `format`: `int32`, `uniqueItems`: false}", "5", "`5`"},
    {"{`format`: `path`}", "`/tmp/a b`|``", "1"},
    {"{`format`: `uuid4`}", "`123e4567-e89b-42d3-a456-426614174000`", "`123e4567-e89b-12d3-a456-426614174000`"},
    {"{`type`: `object`, `properties`: {}}", "{}|{`a`: 1, `b`: []}", "[]"},
    {"{`properties`: {}, `additionalProperties`: false}", "{}", "{`a`: 1}"},
    {"{`propertyNames`: {`enum`: [`red`, 1]}, `additionalProperties`: {`const`: 1}}", "{}|{`red`: 1}",
     "{`r`:1}|{1:1}|{`red`:2}"},
    {"{`patternProperties`: {`^a`: {`type`: `null`}}}", "{`ab`: null}", "{`ab`: 1}"},
    {"{`minProperties`: 1, `maxProperties`: 2}", "{`a`:1}|{`a`:1, `b`:2}", "{}|{`a`:1,`b`:2,`c`:3}"},

    /* Pydantic's Decimal, with and without a count of digits; Zod's email; a password. */
    {"{`pattern`: `^(?!^[-+.]*$)[+-]?0*\\\\d*\\\\.?\\\\d*$`}", "`1`|`-.5`|`+0.`", "``|`-`|`+.`|`1a`"},
    {"{`pattern`: `^(?!^[-+.]*$)[+-]?0*(?:\\\\d{0,2}$|(?=[\\\\d.]{1,5}0*$)\\\\d{0,2}\\\\.\\\\d{0,2}0*$)`}",
     "`12.34`|`7`", "`.`|`123`|`1.234`"},
    {"{`format`: `email`, `pattern`: "
     "`^(?!\\\\.)(?!.*\\\\.\\\\.)([\\\\w'+\\\\-\\\\.]*)[\\\\w+-]@([A-Za-z0-9][A-Za-z0-9\\\\-]*\\\\.)+[A-Za-z]{2,}$`}",
     "`a.b@example.org`", "`.a@example.org`|`a..b@example.org`"},
    {"{`pattern`: `^(?=.*[a-z])(?=.*[A-Z])(?=.*\\\\d).{4,}$`, `maxLength`: 5}", "`1aA-`|`--Aa1`",
     "`aA1`|`aaaa1`|`aAaA`"},
    {"{`pattern`: `^((?!ab).)*(?<!a)$`}", "``|`ba1`", "`1ab1`|`ba`"},

    {"{`multipleOf`: 0.5}", "0|2|-1.5|7.50", "0.2|1.25|1.51"},
    {"{`multipleOf`: 0.01, `minimum`: 0.07, `maximum`: 20}", "0.07|19.99|20|3.1", "0.06|1.001|20.01"},
    {"{`type`: `integer`, `multipleOf`: 1000}", "0|1000|-42000", "100|1500|1000.0"},
    {"{`type`: `integer`, `multipleOf`: 2.5}", "5|-10", "2|2.5"},
    {"{`type`: `integer`, `multipleOf`: 86400}", "86400|31536000", "86401|43200"},
    {"{`type`: `integer`, `multipleOf`: 1048576}", "1048576|104857600", "1048577|524288"},
    {"{`type`: `integer`, `multipleOf`: 997}", "997|997000000", "998"},
    {"{`multipleOf`: 3.14159}", "3.14159|-31.4159", "3.14"},
    {"{`enum`: [0.3, 0.35, 1], `multipleOf`: 0.1}", "0.3|1", "0.35"},

    {"{`items`: {`type`: `string`}, `uniqueItems`: true}", "[]|[`a`, `ab`, ``, `],\\``]",
     "[`a`,`a`]|[``,`b`, ``]|[`a`,`\\u0061`]"},
    {"{`items`: {`enum`: [`ab`, `abab`, 1, 12]}, `uniqueItems`: true, `minItems`: 4}", "[`ab`,1,12,`abab`]",
     "[1,12,1,`ab`]"},
    {"{`uniqueItems`: true, `items`: {`anyOf`: [{`$ref`: `#`}, {`type`: [`object`, `number`]}]}}",
     "[[1],[1,2],1,{`a`:[1,1]}]", "[1,1.0]|[[2,2]]|[[1],[ 1 ]]|[{`a`:1,`b`:2},{`b`:2,`a`:1}]"},
    {"{`items`: {`uniqueItems`: true}}", "[[1],[1]]", "[[1],[1,1]]"},
};

static void check_texts(const char *schema, const char *texts, bool expected)
{
    tk_error err;
    while (*texts) {
        const size_t size = strcspn(texts, "|");
        char *text = tk_strndup(texts, size);
        assert_ok(prepare(schema, &err));
        if ((rig_write(&rig, text) && rig_write(&rig, "</s>")) != expected)
            fail_msg("%s should %s %s", schema, expected ? "take" : "refuse", text);
        tk_free(text);
        texts += size + (texts[size] == '|');
    }
}

static void takes_valid_texts_and_no_others(void **state)
{
    (void)state;
    for (size_t i = 0; i < TK_COUNT(CASES); i++) {
        check_texts(CASES[i].schema, CASES[i].good, true);
        check_texts(CASES[i].schema, CASES[i].bad, false);
    }
}

/* Returns whether the walk ended. An empty mask fails the test, as does a token that passes it but not the grammar. */
static bool walk(tk_random *random)
{
    tk_error err;
    const int32_t size = tk_tokenizer_size(rig.tokenizer);
    for (int step = 0; step < 200; step++) {
        float logits[512] = {0};
        assert_ok(tk_constraint_mask(rig.turn.constraint, logits, size, &err));
        int32_t token = (uint8_t) "\"]},"[tk_random_int(random, 0, 3)];
        while (isinf(logits[token]) || tk_random_int(random, 0, 1)) token = tk_random_int(random, 0, size - 1);
        rig_take(&rig, token);
        if (tk_tokenizer_ends_turn(rig.tokenizer, token)) return true;
    }
    return false;
}

static void random_walks_never_get_stuck(void **state)
{
    (void)state;
    tk_error err;
    tk_random random = {1};
    for (size_t i = 0; i < TK_COUNT(CASES); i++) {
        const char *schema = CASES[i].schema;
        const bool is_slow = strstr(schema, "multipleOf") || strstr(schema, "network") || strstr(schema, "p{");
        const int n_walks = is_slow ? 2 : 20;
        for (int n = 0; n < n_walks; n++) {
            assert_ok(prepare(schema, &err));
            if (!walk(&random)) continue;
            json_t *value = json_loadb(rig.events.data + strlen("C:"), rig.events.size - strlen("C:"),
                                       JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
            if (!value && !strstr(rig.events.data, "\\u0000")) fail_msg("not JSON: %s", rig.events.data);
            json_decref(value);
        }
    }
}

static void masks_what_could_not_be_finished(void **state)
{
    (void)state;
    static const char *const DEAD_ENDS[][3] = {
        {"{`pattern`: `^(x|abc)+$`, `maxLength`: 3}", "`x", "a"},
        {"{`pattern`: `^(x|abc)$`, `minLength`: 2}", "`", "x"},
        {"{`pattern`: `^(x|a(\\\\ud800|bb))$`, `maxLength`: 2}", "`", "a"},
        {"{`type`: `integer`, `minimum`: 10, `maximum`: 25}", "", "3"},
        {"{`properties`: {`a`: {}, `b`: {`$ref`: `#/$defs/b`}}, `$defs`: {`b`: {`items`: {`$ref`: `#/$defs/b`}, "
         "`minItems`: 1}}}",
         "{`a`:1", ","},
        {"{`anyOf`: [{`type`: `null`}, {`prefixItems`: [{}], `items`: false, `minItems`: 2}]}", "", "["},
        {"{`items`: {`type`: `boolean`}, `uniqueItems`: true}", "[true,", "t"},
        {"{`items`: {`type`: `boolean`}, `uniqueItems`: true}", "[true, false ", ","},
        {"{`items`: {`enum`: [`red`, `rose`]}, `uniqueItems`: true}", "[`red`, `r", "e"},
        {"{`items`: {`type`: `integer`, `minimum`: 1, `maximum`: 10}, `uniqueItems`: true}", "[1,10,", "1"},
        {"{`type`: `string`}", "`", "<|hidden|>"},
        {"{`maxLength`: 1}", "`a", "\xc3"},
        {"{`maxLength`: 5}", "`ab", "abab"},
        {"{`type`: `array`}", "[\n                                ", " "},
    };
    tk_error err;
    for (size_t i = 0; i < TK_COUNT(DEAD_ENDS); i++) {
        assert_ok(prepare(DEAD_ENDS[i][0], &err));
        assert_true(rig_write(&rig, DEAD_ENDS[i][1]));
        if (rig_allows(&rig, rig_token(&rig, DEAD_ENDS[i][2]))) fail_msg("%s has a dead end", DEAD_ENDS[i][0]);
    }
}

static void refuses_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *schema;
        tk_status status;
        const char *words;
    } REFUSED[] = {
        {"{`items`: {`not`: {}}}", TK_UNSUPPORTED, "response_format: the keyword \"not\""},
        {"{`uniqueItems`: 1}", TK_INVALID, "uniqueItems"},
        {"{`patternProperties`: {`a`: {}, `b`: {}}}", TK_UNSUPPORTED, "patternProperties"},
        {"{`minProperties`: 2}", TK_UNSUPPORTED, "minProperties"},
        {"{`properties`: {`a`: {}}, `propertyNames`: {`const`: `b`}}", TK_UNSUPPORTED, "propertyNames"},
        {"{`multipleOf`: 0}", TK_INVALID, "\"multipleOf\" must be above 0"},
        {"{`multipleOf`: 1e-30}", TK_UNSUPPORTED, "too many digits"},
        {"{`pattern`: `(?!.*a.{30}$)`}", TK_LIMIT, "too large"},
        {"{`pattern`: `(a)\\\\1`}", TK_UNSUPPORTED, "\\1"},
        {"{`pattern`: `(?m)a`}", TK_UNSUPPORTED, "flags"},
        {"{`pattern`: `\\\\p{Han}`}", TK_UNSUPPORTED, "general category"},
        {"{`pattern`: `\\\\p{L`}", TK_INVALID, "ends inside"},
        {"{`pattern`: `(a`}", TK_INVALID, "not closed"},
        {"{`pattern`: `[a`}", TK_INVALID, "ends inside"},
        {"{`pattern`: `((a{999}){999}){999}`}", TK_LIMIT, "too large"},
        {"{`oneOf`: [{`type`: `integer`}, {`type`: `number`}]}", TK_UNSUPPORTED, "\"oneOf\""},
        {"{`const`: {}, `required`: [`a`]}", TK_UNSUPPORTED, "\"required\""},
        {"{`$ref`: `other.json`}", TK_UNSUPPORTED, "other.json"},
        {"{`$ref`: ``}", TK_UNSUPPORTED, "$ref"},
        {"{`$ref`: `#/$defs/gone`}", TK_INVALID, "#/$defs/gone"},
        {"{`$ref`: `#`}", TK_LIMIT, "circle"},
        {"{`anyOf`: [{`$ref`: `#`}, {`type`: `null`}]}", TK_LIMIT, "circle"},
        {"{`type`: `text`}", TK_INVALID, "\"type\" must be"},
        {"{`minLength`: -1}", TK_INVALID, "\"minLength\" must be"},
        {"{`required`: [1]}", TK_INVALID, "\"required\""},
        {"{`properties`: {`a`: `string`}}", TK_INVALID, "a schema must be"},
        {"{`type`: `integer`, `minimum`: 1.2, `maximum`: 1.8}", TK_INVALID, "no value satisfies"},
        {"{`properties`: {`a`: {`$ref`: `#`}}, `required`: [`a`]}", TK_INVALID, "no value satisfies"},
    };
    tk_error err;
    for (size_t i = 0; i < TK_COUNT(REFUSED); i++)
        assert_fails(prepare(REFUSED[i].schema, &err), REFUSED[i].status, REFUSED[i].words);
}

static void refuses_schemas_that_explode(void **state)
{
    (void)state;
    tk_error err;
    tk_buffer schema = {0};
    tk_buffer_append_text(&schema, "{`$ref`: `#/$defs/0`, `$defs`: {");
    for (int i = 0; i < 30; i++)
        tk_buffer_printf(&schema, "`%d`: {`allOf`: [{`$ref`: `#/$defs/%d`}, {`$ref`: `#/$defs/%d`}]}, ", i, i + 1,
                         i + 1);
    tk_buffer_append_text(&schema, "`30`: {}}}");
    assert_fails(prepare(schema.data, &err), TK_LIMIT, "steps");

    tk_buffer_truncate(&schema, 0);
    tk_buffer_append_text(&schema, "{`allOf`: [{}");
    for (int i = 0; i < 14; i++) tk_buffer_append_text(&schema, ", {`anyOf`: [{}, {}, {}]}");
    tk_buffer_append_text(&schema, "]}");
    assert_fails(prepare(schema.data, &err), TK_LIMIT, "subschemas");
    tk_buffer_free(&schema);
}

/* Each character is a new state, so the matcher's cache is trimmed on the way, with callers on the stack. */
static void counts_on_through_a_long_string(void **state)
{
    (void)state;
    tk_error err;
    assert_ok(
        prepare("{`items`: {`items`: {`anyOf`: [{`maxLength`: 12000}, {`maxLength`: 11990}]}, `maxItems`: 2}}", &err));
    assert_true(rig_write(&rig, "[[``,`"));
    for (int i = 0; i < 12000; i++) {
        if (i % 500 == 0) assert_true(rig_allows(&rig, 'x'));
        rig_take(&rig, 'x');
    }
    assert_false(rig_allows(&rig, 'x'));
    assert_true(rig_write(&rig, "`"));
    assert_false(rig_allows(&rig, ','));
    assert_true(rig_write(&rig, "],[]]</s>"));
}

/* Every branch is alive until its own length. Each costs a few steps for a character, which the cap checks. */
static void follows_thousands_of_branches_at_once(void **state)
{
    (void)state;
    tk_error err;
    tk_buffer schema = {0};
    tk_buffer_append_text(&schema, "{`anyOf`: [false");
    for (int i = 1; i <= 2000; i++)
        tk_buffer_printf(
            &schema, ", {`properties`: {`s`: {`maxLength`: %d}, `n`: {`const`: %d}}, `required`: [`s`, `n`]}", i, i);
    tk_buffer_append_text(&schema, "]}");
    for (int length = 64; length <= 65; length++) {
        assert_ok(prepare(schema.data, &err));
        assert_true(rig_write(&rig, "{`s`:`"));
        for (int i = 0; i < length; i++) assert_true(rig_write(&rig, "x"));
        assert_int_equal(rig_write(&rig, "`,`n`:64}</s>"), length == 64);
    }
    tk_buffer_free(&schema);
}

static void only_a_tools_own_empty_properties_mean_no_keys(void **state)
{
    (void)state;
    const char *tools = "`tools`: [{`type`: `function`, `function`: {`name`: `f`, `parameters`: {`properties`: {}}}},"
                        "{`type`: `function`, `function`: {`name`: `g`, `parameters`: {`properties`: "
                        "{`o`: {`type`: `object`, `properties`: {}}}}}}]";
    assert_true(rig_accepts(&rig, tools, "<tool_call>\n{`name`: `g`, `arguments`: {`o`: {`a`: 1}}}\n</tool_call>"));
    assert_true(rig_accepts(&rig, tools, "<tool_call>\n{`name`: `f`, `arguments`: {}}\n</tool_call>"));
    assert_false(rig_accepts(&rig, tools, "<tool_call>\n{`name`: `f`, `arguments`: {`a`: 1}}\n</tool_call>"));
}

static void constrains_a_completion_without_a_template(void **state)
{
    (void)state;
    tk_error err;
    tk_dialect *dialect;
    tk_constraint *constraint;
    json_t *schema = json_pack("{si}", "const", 7);
    assert_ok(tk_dialect_create(NULL, rig.tokenizer, &dialect, &err));
    assert_ok(tk_dialect_constrain(dialect, schema, &constraint, &err));
    json_decref(schema);
    assert_ok(tk_constraint_accept(constraint, '7', &err));
    assert_fails(tk_constraint_accept(constraint, '7', &err), TK_INVALID, "does not fit");
    tk_constraint_destroy(constraint);
    tk_dialect_destroy(dialect);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_valid_texts_and_no_others),
        cmocka_unit_test(random_walks_never_get_stuck),
        cmocka_unit_test(masks_what_could_not_be_finished),
        capped_test(refuses_by_name),
        capped_test(refuses_schemas_that_explode),
        capped_test(counts_on_through_a_long_string),
        capped_test(follows_thousands_of_branches_at_once),
        cmocka_unit_test(only_a_tools_own_empty_properties_mean_no_keys),
        cmocka_unit_test(constrains_a_completion_without_a_template),
    };
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
