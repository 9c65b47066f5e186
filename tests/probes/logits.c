/* logits MODEL CONTEXT TOKEN...: writes every position's logits to stdout, as raw floats. */
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/engine.h"

static tk_status write_logits(tk_engine *engine, char **words, int n_tokens, tk_error *err)
{
    const size_t count = (size_t)n_tokens * tk_engine_model(engine)->n_vocab;
    int32_t *tokens = tk_calloc(n_tokens, sizeof *tokens);
    float *logits = tk_calloc(count, sizeof *logits);
    tk_input input = {.tokens = tokens, .n_tokens = n_tokens, .n_outputs = n_tokens};
    tk_status status = tokens && logits ? tk_sequence_create(engine, &input.sequence, err)
                                        : tk_fail_memory(err, "making room for the logits");
    if (status == TK_OK) {
        for (int i = 0; i < n_tokens; i++) tokens[i] = (int32_t)strtol(words[i], NULL, 10);
        status = tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, err);
    }
    if (status == TK_OK && fwrite(logits, sizeof *logits, count, stdout) != count)
        status = tk_fail(err, TK_IO, "cannot write the logits");
    tk_sequence_destroy(input.sequence);
    tk_free(logits);
    tk_free(tokens);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fputs("usage: logits MODEL CONTEXT TOKEN...\n", stderr);
        return 2;
    }
    tk_error err;
    tk_model_file *model_file = NULL;
    tk_engine *engine = NULL;
    const tk_engine_options options = {.context = (int)strtol(argv[2], NULL, 10)};
    tk_status status = tk_model_file_open(argv[1], &model_file, &err);
    if (status == TK_OK) status = tk_engine_create(model_file, &options, &engine, &err);
    if (status == TK_OK) status = write_logits(engine, argv + 3, argc - 3, &err);
    if (status != TK_OK) fprintf(stderr, "%s\n", err.message);
    tk_engine_destroy(engine);
    tk_model_file_destroy(model_file);
    return status != TK_OK;
}
