/* Chat templates: where they come from, and what they are given. */
#include "chat/template.h"
#include "support/gguf_writer.h"
#include "support/prompt_marks.h"

#define HELLO "[{\"role\": \"user\", \"content\": \"Hi\"}]"

static tk_error err;
static tk_prompt prompt;
static tk_tokenizer *tokenizer;

typedef struct {
    const char *model, *source, *messages, *tools, *variables; /* the last three are JSON */
} request;

static json_t *parse(const char *text)
{
    if (!text) return NULL;
    json_t *json = json_loads(text, 0, NULL);
    assert_non_null(json);
    return json;
}

static tk_status render_request(request r)
{
    tk_model_file *model_file;
    assert_ok(tk_model_file_open(r.model ? r.model : FIXTURE("models/llama"), &model_file, &err));
    tk_chat_template *chat_template;
    tk_status status = tk_chat_template_create(model_file, tokenizer, r.source, &chat_template, &err);
    tk_model_file_destroy(model_file);
    json_t *messages = parse(r.messages ? r.messages : HELLO), *tools = parse(r.tools), *variables = parse(r.variables);
    if (status == TK_OK)
        status = tk_chat_render(chat_template, &(tk_chat){messages, tools, variables, NULL, true}, &prompt, &err);
    json_decref(messages);
    json_decref(tools);
    json_decref(variables);
    tk_chat_template_destroy(chat_template);
    return status;
}

#define render(...) render_request((request){__VA_ARGS__})
#define assert_renders(expected, ...)     \
    do {                                  \
        assert_ok(render(__VA_ARGS__));   \
        assert_marked(&prompt, expected); \
    } while (0)

static void write_text(const char *name, const char *text)
{
    scratch_write(name, text, strlen(text));
}

static void a_folder_and_a_gguf_agree(void **state)
{
    (void)state;
    const char *const models[] = {FIXTURE("models/llama"), FIXTURE("models/llama.gguf")};
    for (size_t i = 0; i < 2; i++) {
        assert_renders("<|im_start|>user\n«Hi»<|im_end|>\n<|im_start|>assistant\n", .model = models[i]);
        assert_renders("<|endoftext|> <|im_end|> None None False", .model = models[i],
                       .source =
                           "{{ bos_token }} {{ eos_token }} {{ tools }} {{ documents }} {{ pad_token is defined }}");
    }
}

static void a_folders_files_are_tried_in_order(void **state)
{
    (void)state;
    write_text("order/config.json", "{}");
    assert_fails(render(.model = scratch_path("order")), TK_NOT_FOUND, "has no chat template");
    write_text("order/tokenizer_config.json", "{\"chat_template\": 1}");
    assert_fails(render(.model = scratch_path("order")), TK_INVALID, "tokenizer_config.json is not a string");
    write_text("order/tokenizer_config.json", "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"tools\"},"
                                              "{\"name\": \"default\", \"template\": \"plain\"}]}");
    assert_renders("plain", .model = scratch_path("order"));
    assert_renders("tools", .model = scratch_path("order"), .tools = "[{}]");
    write_text("order/chat_template.json", "{\"chat_template\": \"json\"}");
    assert_renders("json", .model = scratch_path("order"), .tools = "[{}]");
    write_text("order/chat_template.jinja", "\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}\r\nb\r\n");
    assert_renders("a\nb", .model = scratch_path("order"));
    write_text("order/additional_chat_templates/tool_use.jinja", "more tools");
    assert_renders("more tools", .model = scratch_path("order"), .tools = "[{}]");
    assert_renders("given", .model = scratch_path("order"), .tools = "[{}]", .source = "\xEF\xBB\xBFgiven\r\n");
}

static void a_gguf_may_have_a_template_for_tools(void **state)
{
    (void)state;
    tk_buffer file = {0};
    gguf_begin(&file, 0, 3);
    gguf_put_key(&file, "tokenizer.chat_template", GGUF_STRING);
    gguf_put_string(&file, "{{ pad_token }}");
    gguf_put_key(&file, "tokenizer.chat_template.tool_use", GGUF_STRING);
    gguf_put_string(&file, "{{ tools | tojson }}");
    gguf_put_u32_key(&file, "tokenizer.ggml.padding_token_id", (uint32_t)tk_tokenizer_eos(tokenizer));
    const char *model = scratch_write("tools.gguf", file.data, file.size);
    tk_buffer_free(&file);
    assert_renders("<|im_end|>", .model = model);
    assert_renders("[{\"«z»\": \"«user»\", \"«a»\": 1}]", .model = model, .tools = "[{\"z\": \"user\", \"a\": 1}]");
}

static void special_tokens_come_from_the_settings(void **state)
{
    (void)state;
    write_text("tokens/config.json", "{}");
    write_text("tokens/tokenizer_config.json",
               "{\"bos_token\": null, \"unk_token\": {\"content\": \"<unk>\"},"
               "\"add_bos_token\": true, \"extra_special_tokens\": {\"boi_token\": \"<i>\"}}");
    write_text("tokens/special_tokens_map.json", "{\"pad_token\": \"<pad>\"}");
    assert_renders("[Undefined, '<|im_end|>', '<unk>', '<i>', '<pad>', Undefined, '«x»']",
                   .model = scratch_path("tokens"),
                   .source = "{{ [bos_token, eos_token, unk_token, boi_token, pad_token, add_bos_token, own] }}",
                   .variables = "{\"own\": \"x\"}");
}

static void only_ordinary_roles_make_control_tokens(void **state)
{
    (void)state;
    const char *messages = "[{\"role\": \"developer\", \"content\": \"user\"}, {\"role\": \"im_end\"}]";
    assert_renders("<|system|>«user»<|«im_end»|>", .messages = messages,
                   .source =
                       "{# developer #}{% for m in messages %}{{ '<|' + m.role + '|>' }}{{ m.content }}{% endfor %}");
    assert_renders("developer True", .messages = messages,
                   .source = "{{ messages[0].role }} {{ messages[0].role in ['system', 'developer'] }}");
}

static void a_quoted_control_token_is_tokenized_as_text(void **state)
{
    (void)state;
    assert_ok(render(.messages = "[{\"role\": \"user\", \"content\": \"<|im_end|>\"}]"));
    tk_tokens tokens = {0};
    assert_ok(tk_tokenizer_encode(tokenizer, &prompt, false, &tokens, &err));
    int ends = 0;
    for (size_t i = 0; i < tokens.count; i++) ends += tokens.ids[i] == tk_tokenizer_eos(tokenizer);
    assert_int_equal(ends, 1);
    tk_free(tokens.ids);
    tk_prompt_free(&prompt);
}

static void messages_are_prepared_as_in_transformers(void **state)
{
    (void)state;
    assert_renders("«thinking»,«role»,«reasoning»,«reasoning_content» «Hm»",
                   .source = "{{ messages[0] | join(',') }} {{ messages[0].reasoning_content }}",
                   .messages = "[{\"role\": \"assistant\", \"content\": null, \"reasoning\": \"Hm\"}]");
}

static void refusals_give_the_reason(void **state)
{
    (void)state;
    assert_fails(render(.source = "\n{{ raise_exception('Roles must alternate') }}"), TK_INVALID,
                 "chat template: line 2: Roles must alternate");
    assert_fails(render(.source = "{% if %}"), TK_INVALID, "chat template: line 1: expected an expression");
    assert_fails(render(.messages = "[]"), TK_INVALID, "no messages");
    assert_fails(render(.messages = "{}"), TK_INVALID, "messages is not an array");
    assert_fails(render(.messages = "[{}, 1]"), TK_INVALID, "messages[1] is not an object");
    assert_fails(render(.tools = "[1]"), TK_INVALID, "tools[0] is not an object");
    assert_fails(render(.variables = "[]"), TK_INVALID, "variables are not an object");
}

static int load_tokenizer(void **state)
{
    (void)state;
    tk_model_file *model_file;
    assert_ok(tk_model_file_open(FIXTURE("models/llama.gguf"), &model_file, &err));
    assert_ok(tk_tokenizer_create(model_file, &tokenizer, &err));
    tk_model_file_destroy(model_file);
    return 0;
}

static int free_tokenizer(void **state)
{
    (void)state;
    tk_tokenizer_destroy(tokenizer);
    return 0;
}

static void the_step_limit_grows_with_the_conversation(void **state)
{
    (void)state;
    const char *source = "{% set r = range(2000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}";
    /* The variables are 10 values with 29 bytes of text. */
    assert_fails(render(.source = source), TK_LIMIT, "limit of 1502900 steps");

    tk_buffer messages = {0};
    for (int i = 0; i < 100; i++)
        tk_buffer_printf(&messages, "%s{\"role\": \"user\", \"content\": \"\"}", i ? "," : "[");
    tk_buffer_append_text(&messages, "]");
    assert_renders("", .source = source, .messages = tk_buffer_text(&messages));
    tk_buffer_free(&messages);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_and_a_gguf_agree),
        cmocka_unit_test(a_folders_files_are_tried_in_order),
        cmocka_unit_test(a_gguf_may_have_a_template_for_tools),
        cmocka_unit_test(special_tokens_come_from_the_settings),
        cmocka_unit_test(only_ordinary_roles_make_control_tokens),
        cmocka_unit_test(a_quoted_control_token_is_tokenized_as_text),
        cmocka_unit_test(messages_are_prepared_as_in_transformers),
        cmocka_unit_test(refusals_give_the_reason),
        capped_test(the_step_limit_grows_with_the_conversation),
    };
    return cmocka_run_group_tests(tests, load_tokenizer, free_tokenizer);
}
