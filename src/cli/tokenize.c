/* troika tokenize: prints a text's token ids. */
#include <unistd.h>

#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "text/tokenizer.h"

typedef struct {
    tk_common_settings common;
    const char *text, *file;
    bool no_bos;
} tokenize_settings;

#define FIELD(name) offsetof(tokenize_settings, name)

static const tk_option options[] = {
    {"-p, --prompt", "TEXT", tk_option_text, FIELD(text), .help = "the text, as an option"},
    {"-f, --file", "FILE", tk_option_text, FIELD(file), .help = "read the text from a file; - is standard input"},
    {"--no-bos", NULL, tk_option_flag, FIELD(no_bos), .help = "add no BOS token, even if the model asks for one"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    tokenize_settings *settings = data;
    if (!!settings->common.text + !!settings->text + !!settings->file > 1)
        return tk_fail(err, TK_INVALID, "give only one of TEXT, -p and -f");
    if (!settings->text) settings->text = settings->common.text;
    if (settings->text || settings->file) return TK_OK;
    if (isatty(STDIN_FILENO)) return tk_fail(err, TK_INVALID, "tokenize needs a TEXT or -f FILE");
    settings->file = "-";
    return TK_OK;
}

static tk_status read_text(const tokenize_settings *settings, tk_buffer *text, tk_error *err)
{
    if (settings->file)
        TK_TRY(tk_input_read(settings->file, text, err));
    else
        tk_buffer_append_text(text, settings->text);
    if (text->failed) return tk_fail_memory(err, "reading the text");
    if (tk_input_check("the input", text->data, text->size, err) != TK_OK) tk_output_note("note: %s", err->message);
    return TK_OK;
}

static tk_status print_ids(const tk_tokens *tokens, bool json, tk_error *err)
{
    const char *separator = json ? ", " : " ";
    tk_buffer line = {0};
    if (json) tk_buffer_append_text(&line, "[");
    for (size_t i = 0; i < tokens->count; i++) tk_buffer_printf(&line, "%s%d", i ? separator : "", tokens->ids[i]);
    tk_buffer_append_text(&line, json ? "]\n" : "\n");
    return tk_output_buffer(&line, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const tokenize_settings *settings = data;
    tk_prompt prompt = {0};
    tk_model_file *model_file = NULL;
    tk_tokenizer *tokenizer = NULL;
    tk_tokens tokens = {0};

    tk_status status = read_text(settings, &prompt.text, err);
    if (status == TK_OK) status = tk_locate_model_file(settings->common.model, &model_file, err);
    tk_output_wait("tokenizing");
    if (status == TK_OK) status = tk_tokenizer_create(model_file, &tokenizer, err);
    if (status == TK_OK) status = tk_tokenizer_encode(tokenizer, &prompt, !settings->no_bos, &tokens, err);
    if (status == TK_OK) status = print_ids(&tokens, settings->common.json, err);

    tk_free(tokens.ids);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(model_file);
    tk_prompt_free(&prompt);
    return status;
}

static const tk_option_group groups[] = {{"Options", tk_common_options, 0}, {NULL, options, 0}, {0}};
static const tokenize_settings defaults;

const tk_command tk_tokenize_command = {
    .name = "tokenize",
    .operands = "MODEL [TEXT]",
    .summary = "print a text's token ids",
    .details =
        "Prints the token ids of TEXT, a file or standard input. A control token's spelling becomes that token.\n"
        "The model needs no weights: a vocabulary-only GGUF will do.\n",
    .takes_text = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
