/* Usage: tokenizer_probe MODEL < TEXTS. Each text is its size in decimal, a newline, then its bytes. For each, prints
 * a line with the ids (BOS included if the model asks for one), a semicolon, and their pieces in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>

#include "text/tokenizer.h"

static bool read_text(tk_buffer *text)
{
    char line[32];
    if (!fgets(line, sizeof line, stdin)) return false;
    tk_buffer_truncate(text, 0);
    for (unsigned long left = strtoul(line, NULL, 10); left > 0; left--) {
        const char byte = (char)getchar();
        tk_buffer_append(text, &byte, 1);
    }
    return true;
}

static void print_tokens(const tk_tokenizer *tokenizer, const tk_tokens *tokens)
{
    for (size_t i = 0; i < tokens->count; i++) printf("%d ", tokens->ids[i]);
    putchar(';');
    for (size_t i = 0; i < tokens->count; i++) {
        size_t size;
        const char *piece = tk_tokenizer_piece(tokenizer, tokens->ids[i], &size);
        for (size_t j = 0; j < size; j++) printf("%02x", (unsigned char)piece[j]);
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    tk_error err;
    tk_model_file *model_file = NULL;
    tk_tokenizer *tokenizer = NULL;
    tk_prompt prompt = {0};
    tk_tokens tokens = {0};
    tk_status status = tk_model_file_open(argv[1], &model_file, &err);
    if (status == TK_OK) status = tk_tokenizer_create(model_file, &tokenizer, &err);
    tk_model_file_destroy(model_file);
    while (status == TK_OK && read_text(&prompt.text)) {
        tokens.count = 0;
        status = tk_tokenizer_encode(tokenizer, &prompt, true, &tokens, &err);
        if (status == TK_OK) print_tokens(tokenizer, &tokens);
    }
    if (status != TK_OK) fprintf(stderr, "%s\n", err.message);
    tk_free(tokens.ids);
    tk_prompt_free(&prompt);
    tk_tokenizer_destroy(tokenizer);
    return status != TK_OK;
}
