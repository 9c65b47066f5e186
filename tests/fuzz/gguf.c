/* A GGUF header, or the headers of two parts one after the other, from parsing to running. */
#include <string.h>

#include "file/tensor/gguf.h"
#include "support/model_file.h"

#define FIRST_PART "m-00001-of-00002.gguf"
#define SECOND_PART "m-00002-of-00002.gguf"

/* The model reads no arrays of strings, so one of the tokenizer's stands for those. */
static void check_tokens(const tk_gguf *gguf, const uint8_t *data, size_t size_bytes)
{
    const tk_gguf_value *tokens = tk_gguf_find(gguf, "tokenizer.ggml.tokens");
    tk_gguf_string text;
    int64_t integer;
    double number;
    for (size_t i = 0; i <= tk_gguf_length(tokens); i++) {
        if (tk_gguf_text(tokens, i, &text)) FUZZ_REQUIRE(memmem(data, size_bytes, text.data, text.size));
        if (tk_gguf_int(tokens, i, &integer))
            FUZZ_REQUIRE(tk_gguf_number(tokens, i, &number) && number == (double)integer);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    tk_error err = {""};
    tk_gguf *gguf;
    bool needs_more;
    if (!fuzz_accepted(tk_gguf_parse(data, size_bytes, &gguf, &needs_more, &err), &err)) {
        FUZZ_REQUIRE(!fuzz_model_file(fuzz_file(FIRST_PART, data, size_bytes)));
        return 0;
    }
    FUZZ_REQUIRE(!needs_more);
    check_tokens(gguf, data, size_bytes);
    tk_gguf_destroy(gguf);

    const uint8_t *end = data + size_bytes, *second = memmem(data + 1, size_bytes - 1, "GGUF", 4);
    if (second) fuzz_file_with_tensors(SECOND_PART, second, (size_t)(end - second));
    fuzz_model_file(fuzz_file_with_tensors(FIRST_PART, data, (size_t)((second ? second : end) - data)));
    fuzz_remove(SECOND_PART);
    return 0;
}
