/* Usage: chat_probe MODEL < CHATS. Each line is a JSON object with "messages", and optionally "tools", "variables",
 * "add_generation_prompt" and a "template" to use instead of the model's. For each, prints a line of JSON: "text" and
 * the "quoted" byte ranges, or "error" and whether it is "unsupported" or a "limit". */
#include <stdio.h>
#include <stdlib.h>

#include "chat/template.h"
#include "file/json.h"

static tk_status render(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const json_t *request,
                        tk_prompt *prompt, tk_error *err)
{
    const char *source = json_string_value(json_object_get(request, "template"));
    tk_chat_template *chat_template;
    TK_TRY(tk_chat_template_create(model_file, tokenizer, source, &chat_template, err));
    const tk_chat chat = {
        .messages = json_object_get(request, "messages"),
        .tools = json_object_get(request, "tools"),
        .variables = json_object_get(request, "variables"),
        .add_generation_prompt = json_is_true(json_object_get(request, "add_generation_prompt")),
    };
    const tk_status status = tk_chat_render(chat_template, &chat, prompt, err);
    tk_chat_template_destroy(chat_template);
    return status;
}

static json_t *describe(const tk_prompt *prompt)
{
    json_t *quoted = json_array();
    for (size_t i = 0; i < prompt->n_quoted; i++)
        json_array_append_new(
            quoted, json_pack("[II]", (json_int_t)prompt->quoted[i].begin, (json_int_t)prompt->quoted[i].end));
    return json_pack("{ss%so}", "text", tk_buffer_text(&prompt->text), prompt->text.size, "quoted", quoted);
}

static void answer(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const char *line, size_t size)
{
    tk_error err;
    tk_prompt prompt = {0};
    json_t *request = NULL;
    tk_status status = tk_json_parse(line, size, &request, &err);
    if (status == TK_OK) status = render(model_file, tokenizer, request, &prompt, &err);
    json_t *reply = status == TK_OK ? describe(&prompt)
                                    : json_pack("{sssbsb}", "error", err.message, "unsupported",
                                                status == TK_UNSUPPORTED, "limit", status == TK_LIMIT);
    json_dumpf(reply, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(reply);
    json_decref(request);
    tk_prompt_free(&prompt);
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    tk_error err;
    tk_model_file *model_file = NULL;
    tk_tokenizer *tokenizer = NULL;
    tk_status status = tk_model_file_open(argv[1], &model_file, &err);
    if (status == TK_OK) status = tk_tokenizer_create(model_file, &tokenizer, &err);
    if (status != TK_OK) fprintf(stderr, "%s\n", err.message);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; status == TK_OK && (size = getline(&line, &capacity, stdin)) > 0;)
        answer(model_file, tokenizer, line, (size_t)size);
    free(line);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(model_file);
    return status != TK_OK;
}
