/* Templates. An input is a template, which is rendered over a small conversation. */
#include <string.h>

#include "file/json.h"
#include "support/fuzz.h"
#include "text/jinja/jinja.h"
#include "text/utf8.h"

/* A character of the users' that a template can spell only by itself or by an escape. */
#define TRACER "\ue000"

static const char VARIABLES[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief" TRACER ".\\n\"},"
    "{\"role\": \"user\", \"content\": \"Stra\u00dfe <b>" TRACER "</b> \u03a3\u03a3 \\\"it's\\\"\\r\\n12.5 {0} %s\"},"
    "{\"role\": \"assistant\", \"content\": \"<think>a</think>b\", \"tool_calls\": [{\"id\": \"1\", \"function\": "
    "{\"name\": \"f\", \"arguments\": {\"" TRACER "\": [1, -2.5e-7, null, true]}}}]},"
    "{\"role\": \"tool\", \"content\": [{\"type\": \"text\", \"text\": \"\"}]}],"
    "\"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {}}}}],"
    "\"u\": \"a " TRACER " b,c\", \"n\": 7, \"bos_token\": \"<s>\", \"add_generation_prompt\": true}";

static bool is_quoted(const tk_prompt *prompt, size_t offset)
{
    for (size_t i = 0; i < prompt->n_quoted; i++)
        if (prompt->quoted[i].begin <= offset && offset < prompt->quoted[i].end) return true;
    return false;
}

static void check_prompt(const tk_prompt *prompt, bool may_spell_tracer)
{
    const char *text = tk_buffer_text(&prompt->text);
    const size_t size = prompt->text.size;
    FUZZ_REQUIRE(tk_utf8_valid_bytes(text, size) == size);
    for (size_t i = 0; i < prompt->n_quoted; i++) {
        FUZZ_REQUIRE(prompt->quoted[i].begin < prompt->quoted[i].end && prompt->quoted[i].end <= size);
        FUZZ_REQUIRE(i == 0 || prompt->quoted[i - 1].end < prompt->quoted[i].begin);
    }
    if (may_spell_tracer) return;
    for (const char *at = text; (at = memmem(at, (size_t)(text + size - at), TRACER, strlen(TRACER))); at++)
        FUZZ_REQUIRE(is_quoted(prompt, (size_t)(at - text)));
}

static bool render(const tk_jinja *program, tk_prompt *out)
{
    static json_t *variables;
    tk_error err = {0};
    FUZZ_REQUIRE(variables || tk_json_parse(VARIABLES, strlen(VARIABLES), &variables, &err) == TK_OK);
    const tk_jinja_input input = {.variables = variables,
                                  .limits = {.steps = 10000, .memory_bytes = TK_MIB, .text_bytes = 16384}};
    const bool done = fuzz_accepted(tk_jinja_render(program, &input, out, &err), &err);
    FUZZ_REQUIRE(done || (!out->text.data && !out->quoted));
    return done;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    tk_error err = {0};
    tk_jinja *program;
    if (!fuzz_accepted(tk_jinja_compile((const char *)data, size_bytes, &program, &err), &err)) return 0;
    tk_prompt first = {0}, second = {0};
    if (render(program, &first)) {
        check_prompt(&first, memchr(data, '\\', size_bytes) || memchr(data, TRACER[0], size_bytes));
        /* A render leaves nothing behind in the program. */
        if (!memmem(data, size_bytes, "strftime_now", strlen("strftime_now")))
            FUZZ_REQUIRE(render(program, &second) && first.text.size == second.text.size &&
                         memcmp(first.text.data, second.text.data, first.text.size) == 0);
    }
    tk_prompt_free(&first);
    tk_prompt_free(&second);
    tk_jinja_destroy(program);
    return 0;
}
