/* Tokenizers. An input is one of three things, by how it starts:
 * - "GGUF": a vocabulary;
 * - "{": a tokenizer.json, then a form feed and the side files' settings, then another and a text;
 * - else a byte that picks one of the fixtures' families, and a text for it. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/util.h"
#include "chat/turn.h"
#include "support/fuzz.h"
#include "text/utf8.h"

static const char SAMPLE[] = " ab abab<s>It's  12345\r\n\te\u0301\u0323 \uac01\ufdfa\xff\xe2\x96 <|end|> \u2581a</s>";

typedef struct {
    const char *data;
    size_t size;
} bytes;

/* What a family's tokens must spell. */
typedef enum { THE_TEXT, ITS_NFC, ALL_BUT_SPACES } promise;

static const struct {
    const char *name;
    promise spells;
} FAMILIES[] = {{"llama-bpe", THE_TEXT},     {"tekken", THE_TEXT},    {"gpt-4o", THE_TEXT},
                {"smollm", THE_TEXT},        {"qwen2", ITS_NFC},      {"gemma", ALL_BUT_SPACES},
                {"mistral", ALL_BUT_SPACES}, {"phi3", ALL_BUT_SPACES}};

static tk_tokenizer *load(const char *path)
{
    tk_error err = {0};
    tk_model_file *model_file;
    tk_tokenizer *tokenizer = NULL;
    if (!fuzz_accepted(tk_model_file_open(path, &model_file, &err), &err)) return NULL;
    fuzz_accepted(tk_tokenizer_create(model_file, &tokenizer, &err), &err);
    tk_model_file_destroy(model_file);
    return tokenizer;
}

/* Encodes the text with its first `n_quoted` bytes quoted, and decodes the tokens. */
static bool encode(const tk_tokenizer *tokenizer, bytes text, size_t n_quoted, tk_tokens *tokens, tk_buffer *decoded)
{
    tk_error err = {0};
    tk_prompt prompt = {.quoted = &(tk_byte_range){0, n_quoted}, .n_quoted = n_quoted > 0};
    tk_buffer_append(&prompt.text, text.data, text.size);
    tokens->count = 0;
    const bool done = fuzz_accepted(tk_tokenizer_encode(tokenizer, &prompt, false, tokens, &err), &err);
    tk_buffer_free(&prompt.text);
    tk_buffer_truncate(decoded, 0);
    for (size_t i = 0, size; i < tokens->count; i++) {
        FUZZ_REQUIRE(tokens->ids[i] >= 0 && tokens->ids[i] < tk_tokenizer_size(tokenizer));
        const char *piece = tk_tokenizer_piece(tokenizer, tokens->ids[i], &size);
        tk_buffer_append(decoded, piece, size);
    }
    return done;
}

/* Any token that a mask lets through must fit. */
static void constrain(const tk_tokenizer *tokenizer)
{
    tk_error err = {0};
    tk_dialect *dialect;
    tk_constraint *constraint;
    FUZZ_REQUIRE(tk_dialect_create(NULL, tokenizer, &dialect, &err) == TK_OK);
    FUZZ_REQUIRE(tk_dialect_constrain(dialect, json_true(), &constraint, &err) == TK_OK);
    float logits[64] = {0};
    if (fuzz_accepted(tk_constraint_mask(constraint, logits, TK_COUNT(logits), &err), &err)) {
        int32_t token = 0;
        while (isinf(logits[token])) token++;
        FUZZ_REQUIRE(tk_constraint_accept(constraint, token, &err) == TK_OK);
    }
    tk_constraint_destroy(constraint);
    tk_dialect_destroy(dialect);
}

static void use_file(const char *path, bytes text)
{
    tk_tokenizer *tokenizer = load(path);
    if (!tokenizer) return;
    FUZZ_REQUIRE(tk_tokenizer_bos(tokenizer) < tk_tokenizer_size(tokenizer));
    FUZZ_REQUIRE(tk_tokenizer_bos(tokenizer) >= 0 || !tk_tokenizer_adds_bos(tokenizer));
    FUZZ_REQUIRE(tk_tokenizer_eos(tokenizer) < 0 || tk_tokenizer_ends_turn(tokenizer, tk_tokenizer_eos(tokenizer)));
    tk_buffer all = {0}, decoded = {0};
    tk_tokens tokens = {0};
    tk_buffer_append(&all, text.data, text.size);
    tk_buffer_append_text(&all, SAMPLE);
    for (int32_t id = 0; id < TK_MIN(tk_tokenizer_size(tokenizer), 40); id++) {
        size_t size;
        const char *piece = tk_tokenizer_piece(tokenizer, id, &size);
        tk_buffer_append(&all, piece, size);
    }
    encode(tokenizer, (bytes){all.data, all.size}, text.size / 2, &tokens, &decoded);
    constrain(tokenizer);
    tk_free(tokens.ids);
    tk_buffer_free(&all);
    tk_buffer_free(&decoded);
    tk_tokenizer_destroy(tokenizer);
}

static bytes take_section(bytes *input)
{
    const char *end = memchr(input->data, '\f', input->size);
    const bytes section = {input->data, end ? (size_t)(end - input->data) : input->size};
    const size_t used = section.size + (end != NULL);
    *input = (bytes){input->data + used, input->size - used};
    return section;
}

/* An id in the millions makes a vocabulary that large, which is slow and finds nothing. */
static bool has_long_number(bytes text)
{
    size_t n_digits = 0;
    for (size_t i = 0; i < text.size && n_digits < 5; i++) n_digits = isdigit((uint8_t)text.data[i]) ? n_digits + 1 : 0;
    return n_digits == 5;
}

static void use_folder(bytes input)
{
    const bytes model = take_section(&input), given = take_section(&input);
    const bytes settings = given.size ? given : (bytes){"{}", 2};
    if (has_long_number(model) || has_long_number(settings)) return;
    fuzz_file("tokenizer.json", model.data, model.size);
    fuzz_file("tokenizer_config.json", settings.data, settings.size);
    fuzz_file("generation_config.json", settings.data, settings.size);
    use_file(fuzz_folder(), input);
}

static void drop_spaces(tk_buffer *text)
{
    size_t size = 0;
    for (size_t at = 0; at < text->size; at++) {
        if (strncmp(text->data + at, "\u2581", 3) == 0)
            at += 2;
        else if (text->data[at] != ' ')
            text->data[size++] = text->data[at];
    }
    tk_buffer_truncate(text, size);
}

/* utf8proc's own way over a whole text. It knows no broken bytes, and takes U+11A7 for a final consonant. */
static bool put_nfc(bytes text, tk_buffer *out)
{
    if (tk_utf8_valid_bytes(text.data, text.size) < text.size || memmem(text.data, text.size, "\u11a7", 3))
        return false;
    utf8proc_uint8_t *normal;
    const utf8proc_ssize_t size = utf8proc_map((const utf8proc_uint8_t *)text.data, (utf8proc_ssize_t)text.size,
                                               &normal, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    FUZZ_REQUIRE(size >= 0);
    tk_buffer_append(out, normal, (size_t)size);
    free(normal);
    return true;
}

static void require_spelling(promise spells, bytes text, tk_buffer *decoded)
{
    /* Added tokens interrupt normalizing, and some swallow whitespace. */
    bool comparable = spells == THE_TEXT || !memchr(text.data, '<', text.size);
    tk_buffer expected = {0};
    if (spells == ITS_NFC)
        comparable = comparable && put_nfc(text, &expected);
    else
        tk_buffer_append(&expected, text.data, text.size);
    if (spells == ALL_BUT_SPACES) {
        drop_spaces(&expected);
        drop_spaces(decoded);
    }
    FUZZ_REQUIRE(!comparable || (decoded->size == expected.size &&
                                 memcmp(tk_buffer_text(decoded), tk_buffer_text(&expected), expected.size) == 0));
    tk_buffer_free(&expected);
}

static const tk_tokenizer *fixture(size_t family, bool gguf)
{
    static tk_tokenizer *loaded[TK_COUNT(FAMILIES)][2];
    char path[4096];
    snprintf(path, sizeof path, TK_SOURCE_DIR "/tests/fixtures/tokenizers/%s/%s", FAMILIES[family].name,
             gguf ? "vocab.gguf" : "");
    if (!loaded[family][gguf]) loaded[family][gguf] = load(path);
    FUZZ_REQUIRE(loaded[family][gguf]);
    return loaded[family][gguf];
}

static void use_text(uint8_t choice, bytes text)
{
    const size_t family = choice % TK_COUNT(FAMILIES);
    const bool quoted = choice / TK_COUNT(FAMILIES) % 2;
    tk_tokens tokens[2] = {0};
    tk_buffer decoded = {0};
    for (int gguf = 0; gguf < 2; gguf++) {
        const tk_tokenizer *tokenizer = fixture(family, gguf);
        FUZZ_REQUIRE(encode(tokenizer, text, quoted ? text.size : 0, &tokens[gguf], &decoded));
        require_spelling(FAMILIES[family].spells, text, &decoded);
        for (size_t i = 0; quoted && i < tokens[gguf].count; i++)
            FUZZ_REQUIRE(!tk_tokenizer_is_control(tokenizer, tokens[gguf].ids[i]));
    }
    /* A SentencePiece GGUF has scores in place of merges, and cannot say all that its folder does. */
    if (FAMILIES[family].spells != ALL_BUT_SPACES) {
        FUZZ_REQUIRE(tokens[0].count == tokens[1].count);
        for (size_t i = 0; i < tokens[0].count; i++) FUZZ_REQUIRE(tokens[0].ids[i] == tokens[1].ids[i]);
    }
    tk_free(tokens[0].ids);
    tk_free(tokens[1].ids);
    tk_buffer_free(&decoded);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    const bytes input = {(const char *)data, size_bytes};
    if (size_bytes < 4) return 0;
    if (memcmp(data, "GGUF", 4) == 0) {
        use_file(fuzz_file("vocab.gguf", data, size_bytes), (bytes){"", 0});
        remove(fuzz_file("vocab.gguf", "", 0));
    } else if (data[0] == '{') {
        use_folder(input);
    } else {
        use_text(data[0], (bytes){input.data + 1, size_bytes - 1});
    }
    return 0;
}
