/* troika embed: prints the embeddings of texts. */
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/planning.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "engine/embed/embedder.h"
#include "engine/embed/vector_text.h"

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    const char *file;
} embed_settings;

#define FIELD(name) offsetof(embed_settings, name)

static const tk_option options[] = {
    {"-f, --file", "FILE", tk_option_text, FIELD(file),
     .help = "embed each line of a file that is not blank; - is standard input"},
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), 0, "cut each text to this many tokens"),
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    embed_settings *settings = data;
    if (settings->common.n_texts && settings->file) return tk_fail(err, TK_INVALID, "give either TEXT or -f");
    if (!settings->common.n_texts && !settings->file) {
        if (isatty(STDIN_FILENO)) return tk_fail(err, TK_INVALID, "embed needs a TEXT or -f FILE");
        settings->file = "-";
    }
    return tk_planning_check(&settings->planning, err);
}

static tk_status read_lines(const char *path, tk_buffer *lines, tk_error *err)
{
    TK_TRY(tk_input_read_text(path, lines, err));
    tk_input_unify_line_ends(lines);
    if (strspn(tk_buffer_text(lines), " \t\n") < lines->size) return TK_OK;
    return tk_fail(err, TK_INVALID, "%s has no text to embed", tk_input_name(path));
}

static tk_status add_texts(const embed_settings *settings, const char *lines, tk_embed_batch *batch, tk_error *err)
{
    for (int i = 0; i < settings->common.n_texts; i++) {
        const tk_embed_text text = {settings->common.texts[i], strlen(settings->common.texts[i])};
        TK_TRY(tk_input_check("the text", text.data, text.size, err));
        TK_TRY(tk_embed_add_text(batch, text, err));
    }
    for (size_t size; *lines; lines += size + (lines[size] == '\n')) {
        size = strcspn(lines, "\n");
        if (strspn(lines, " \t") < size) TK_TRY(tk_embed_add_text(batch, (tk_embed_text){lines, size}, err));
    }
    return TK_OK;
}

static tk_status print_vectors(const tk_embed_batch *batch, const float *vectors, bool json, tk_error *err)
{
    const int width = tk_embedder_describe(batch->embedder).width;
    if (json) TK_TRY(tk_output_text("{\"embeddings\": [", err));
    for (size_t i = 0; i < batch->count; i++) {
        tk_buffer line = {0};
        tk_vector_append_list(&line, vectors + i * width, width);
        if (!json)
            tk_buffer_append_text(&line, "\n");
        else if (i + 1 < batch->count)
            tk_buffer_append_text(&line, ", ");
        else
            tk_buffer_printf(&line, "], \"tokens\": %zu, \"truncated\": %zu}\n", batch->tokens.count,
                             batch->n_truncated);
        TK_TRY(tk_output_buffer(&line, err));
    }
    return TK_OK;
}

static tk_status embed(const embed_settings *settings, const tk_embed_batch *batch, tk_error *err)
{
    const tk_embedder_info info = tk_embedder_describe(batch->embedder);
    if (batch->n_truncated)
        tk_output_note("note: %zu of %zu texts were cut to the limit of %d tokens", batch->n_truncated, batch->count,
                       info.max_tokens);
    float *vectors = tk_calloc(batch->count, info.width * sizeof *vectors);
    if (!vectors) return tk_fail_memory(err, "embedding");
    const tk_progress progress = tk_output_count_progress();
    tk_status status = tk_embed_run(batch, &progress, vectors, err);
    if (status == TK_OK) status = print_vectors(batch, vectors, settings->common.json, err);
    tk_free(vectors);
    return status;
}

static tk_status execute(const void *data, tk_error *err)
{
    const embed_settings *settings = data;
    tk_buffer lines = {0};
    tk_model_file *model_file = NULL;
    tk_tokenizer *tokenizer = NULL;
    tk_runner runner = {0};
    tk_embed_batch batch = {.truncates = true};

    tk_status status = settings->file ? read_lines(settings->file, &lines, err) : TK_OK;
    if (status == TK_OK) status = tk_locate_runnable(settings->common.model, &model_file, err);
    if (status == TK_OK) status = tk_tokenizer_create(model_file, &tokenizer, err);
    if (status == TK_OK) status = tk_runner_open(&runner, model_file, &settings->planning, err);
    if (status == TK_OK) status = tk_embedder_create(model_file, runner.engine, tokenizer, &batch.embedder, err);
    if (status == TK_OK) status = add_texts(settings, tk_buffer_text(&lines), &batch, err);
    if (status == TK_OK) {
        tk_runner_announce(&runner, settings->common.model, &settings->planning);
        status = embed(settings, &batch, err);
    }

    tk_embed_batch_free(&batch);
    tk_embedder_destroy(batch.embedder);
    status = tk_runner_close(&runner, status, err);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(model_file);
    tk_buffer_free(&lines);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const embed_settings defaults;

const tk_command tk_embed_command = {
    .name = "embed",
    .operands = "MODEL [TEXT...]",
    .summary = "print the embeddings of texts",
    .details = "Prints one line of numbers for each TEXT, or for each line of a file or of standard input.\n"
               "A text that is longer than the model's limit loses its end.\n",
    .takes_texts = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
