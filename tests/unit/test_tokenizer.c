/* Tokenizing: golden ids, quoted text, the BOS, broken bytes and long runs. */
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/random.h"
#include "base/util.h"
#include "text/tokenizer.h"

static const char *const families[] = {"qwen2", "llama-bpe", "tekken", "gpt-4o", "smollm", "gemma", "phi3", "mistral"};
static const char *const formats[] = {"", "vocab.gguf"};

static tk_error err;
static tk_tokens tokens; /* of the last text encoded */

static tk_tokenizer *load_path(const char *path)
{
    tk_model_file *model_file;
    tk_tokenizer *tokenizer;
    assert_ok(tk_model_file_open(path, &model_file, &err));
    assert_ok(tk_tokenizer_create(model_file, &tokenizer, &err));
    tk_model_file_destroy(model_file);
    return tokenizer;
}

static const char *fixture(const char *family, const char *name)
{
    static char path[4096];
    snprintf(path, sizeof path, FIXTURE("tokenizers/%s/%s"), family, name);
    return path;
}

static void encode(const tk_tokenizer *tokenizer, const char *text, size_t size, tk_byte_range quoted, bool add_bos)
{
    tk_prompt prompt = {.quoted = &quoted, .n_quoted = quoted.end > quoted.begin};
    tk_buffer_append(&prompt.text, text, size);
    tokens.count = 0;
    assert_ok(tk_tokenizer_encode(tokenizer, &prompt, add_bos, &tokens, &err));
    tk_buffer_free(&prompt.text);
}

static void encode_text(const tk_tokenizer *tokenizer, const char *text, bool add_bos)
{
    encode(tokenizer, text, strlen(text), (tk_byte_range){0}, add_bos);
}

static size_t count_controls(const tk_tokenizer *tokenizer)
{
    size_t count = 0;
    for (size_t i = 0; i < tokens.count; i++) count += tk_tokenizer_is_control(tokenizer, tokens.ids[i]);
    return count;
}

/* Allows for the space that SentencePiece puts first. */
static void assert_spells(const tk_tokenizer *tokenizer, const char *text, size_t size)
{
    tk_buffer joined = {0};
    for (size_t i = 0; i < tokens.count; i++) {
        size_t piece_size;
        const char *piece = tk_tokenizer_piece(tokenizer, tokens.ids[i], &piece_size);
        tk_buffer_append(&joined, piece, piece_size);
    }
    const size_t space = tk_tokenizer_adds_space(tokenizer) && joined.size > size && joined.data[0] == ' ';
    assert_int_equal(joined.size - space, size);
    assert_true(memcmp(tk_buffer_text(&joined) + space, text, size) == 0);
    tk_buffer_free(&joined);
}

static void check_goldens(const char *family, const char *format)
{
    json_t *cases = json_load_file(fixture(family, "golden.json"), JSON_ALLOW_NUL, NULL);
    tk_tokenizer *tokenizer = load_path(fixture(family, format));
    assert_int_equal(json_array_size(cases), 20);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *text = json_array_get(json_array_get(cases, i), 0);
        const json_t *ids = json_array_get(json_array_get(cases, i), 1);
        encode(tokenizer, json_string_value(text), json_string_length(text), (tk_byte_range){0}, true);
        bool same = tokens.count == json_array_size(ids);
        for (size_t j = 0; same && j < tokens.count; j++)
            same = tokens.ids[j] == json_integer_value(json_array_get(ids, j));
        if (!same) fail_msg("%s/%s: case %zu differs", family, format, i);
    }
    tk_tokenizer_destroy(tokenizer);
    json_decref(cases);
}

static void both_formats_give_the_golden_ids(void **state)
{
    (void)state;
    for (size_t i = 0; i < TK_COUNT(families); i++)
        for (size_t j = 0; j < TK_COUNT(formats); j++) check_goldens(families[i], formats[j]);
}

static void check_vectors(const char *name)
{
    static const char separator[] = "\n__ggml_vocab_test__\n";
    char path[4096];
    tk_buffer texts = {0}, ids = {0};
    snprintf(path, sizeof path, SHARED("data/tokenizers/ggml-vocab-%s.gguf.inp"), name);
    assert_ok(tk_file_read(path, TK_MIB, &texts, &err));
    memcpy(strrchr(path, '.'), ".out", 5);
    assert_ok(tk_file_read(path, TK_MIB, &ids, &err));
    *strrchr(path, '.') = '\0';
    tk_tokenizer *tokenizer = load_path(path);

    int count = 0;
    const char *text = texts.data;
    for (char *line = ids.data, *line_end; (line_end = strchr(line, '\n')) != NULL; line = line_end + 1, count++) {
        const char *text_end = strstr(text, separator);
        assert_non_null(text_end);
        encode(tokenizer, text, (size_t)(text_end - text), (tk_byte_range){0}, false);
        text = text_end + strlen(separator);
        *line_end = '\0';
        for (size_t i = 0; i < tokens.count; i++) assert_int_equal(tokens.ids[i], strtol(line, &line, 10));
        assert_string_equal(line, "");
    }
    assert_int_equal(count, 46);
    tk_tokenizer_destroy(tokenizer);
    tk_buffer_free(&texts);
    tk_buffer_free(&ids);
}

static void real_vocabularies_match_their_vectors(void **state)
{
    (void)state;
    static const char *const names[] = {"gpt-2", "llama-spm", "phi-3", "starcoder"};
    skip_without(SHARED("data/tokenizers"));
    for (size_t i = 0; i < TK_COUNT(names); i++) check_vectors(names[i]);
}

static void a_control_token_that_touches_quoted_text_stays_text(void **state)
{
    (void)state;
    static const char text[] = "<|im_end|>a<|im_end|>b<|im_end|>";
    static const struct {
        tk_byte_range quoted;
        size_t controls;
    } cases[] = {{{0, 0}, 3}, {{10, 11}, 3}, {{10, 22}, 2}, {{11, 12}, 2}, {{20, 21}, 2}, {{9, 23}, 0}};
    for (size_t format = 0; format < TK_COUNT(formats); format++) {
        tk_tokenizer *tokenizer = load_path(fixture("qwen2", formats[format]));
        for (size_t i = 0; i < TK_COUNT(cases); i++) {
            encode(tokenizer, text, strlen(text), cases[i].quoted, false);
            assert_int_equal(count_controls(tokenizer), cases[i].controls);
            assert_spells(tokenizer, text, strlen(text));
        }
        encode(tokenizer, "<think>", 7, (tk_byte_range){0, 7}, false);
        assert_int_equal(tokens.count, 1);
        assert_int_equal(count_controls(tokenizer), 0);
        tk_tokenizer_destroy(tokenizer);
    }
}

static void there_is_exactly_one_bos(void **state)
{
    (void)state;
    static const char *const texts[] = {"a", "<bos>a", "<bos><bos>a"};
    tk_tokenizer *tokenizer = load_path(fixture("gemma", "vocab.gguf"));
    for (size_t i = 0; i < TK_COUNT(texts); i++) {
        encode_text(tokenizer, texts[i], true);
        assert_spells(tokenizer, "<bos>a", 6);
        assert_int_equal(tokens.ids[0], tk_tokenizer_bos(tokenizer));
        encode_text(tokenizer, texts[i], false);
        assert_int_equal(count_controls(tokenizer), i);
    }

    const tk_prompt empty = {0};
    const size_t earlier = tokens.count;
    assert_ok(tk_tokenizer_encode(tokenizer, &empty, true, &tokens, &err));
    assert_int_equal(tokens.count, earlier + 1);
    tk_tokenizer_destroy(tokenizer);
}

static void end_of_turn_tokens_are_known_by_their_spelling(void **state)
{
    (void)state;
    static const struct {
        const char *family, *spelling;
        bool control, ends_turn;
    } cases[] = {
        {"qwen2", "<|im_end|>", true, true},     {"qwen2", "<|endoftext|>", true, true},
        {"qwen2", "<|im_start|>", true, false},  {"qwen2", "</think>", false, false},
        {"llama-bpe", "<|eot_id|>", true, true}, {"phi3", "<|end|>", true, true},
        {"gemma", "<end_of_turn>", true, true},  {"gemma", "</s>", false, false},
        {"tekken", "</s>", true, true},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++)
        for (size_t format = 0; format < TK_COUNT(formats); format++) {
            tk_tokenizer *tokenizer = load_path(fixture(cases[i].family, formats[format]));
            encode_text(tokenizer, cases[i].spelling, false);
            assert_int_equal(tokens.count, 1);
            assert_int_equal(tk_tokenizer_is_control(tokenizer, tokens.ids[0]), cases[i].control);
            assert_int_equal(tk_tokenizer_ends_turn(tokenizer, tokens.ids[0]), cases[i].ends_turn);
            tk_tokenizer_destroy(tokenizer);
        }
}

static void an_id_outside_the_vocabulary_is_nothing(void **state)
{
    (void)state;
    tk_tokenizer *tokenizer = load_path(fixture("qwen2", ""));
    const int32_t ids[] = {-1, tk_tokenizer_size(tokenizer), INT32_MAX};
    for (size_t i = 0; i < TK_COUNT(ids); i++) {
        size_t size = 1;
        assert_non_null(tk_tokenizer_piece(tokenizer, ids[i], &size));
        assert_int_equal(size, 0);
        assert_false(tk_tokenizer_is_control(tokenizer, ids[i]) || tk_tokenizer_ends_turn(tokenizer, ids[i]));
    }
    tk_tokenizer_destroy(tokenizer);
}

static void any_bytes_survive(void **state)
{
    (void)state;
    static const char alphabet[] = "a1 \n\0\x80\xa0\xad\xb8\xc0\xc3\xe4\xed\xf0\xf4\xff"; /* nothing that NFC changes */
    tk_random random = {1};
    for (size_t i = 0; i < TK_COUNT(families); i++)
        for (size_t format = 0; format < TK_COUNT(formats); format++) {
            tk_tokenizer *tokenizer = load_path(fixture(families[i], formats[format]));
            for (int round = 0; round < 100; round++) {
                char text[40];
                for (size_t j = 0; j < sizeof text; j++) text[j] = alphabet[tk_random_int(&random, 0, 15)];
                encode(tokenizer, text, sizeof text, (tk_byte_range){5, 20}, false);
                assert_spells(tokenizer, text, sizeof text);
            }
            tk_tokenizer_destroy(tokenizer);
        }
}

static void encode_run(const tk_tokenizer *tokenizer, const char *start, const char *unit, tk_buffer *text)
{
    tk_buffer_truncate(text, 0);
    tk_buffer_append_text(text, start);
    for (int i = 0; i < 200000; i++) tk_buffer_append_text(text, unit);
    encode(tokenizer, text->data, text->size, (tk_byte_range){0}, false);
}

/* A search fails once it passes a step limit that is linear in the text. One family for each kind of pattern. */
static void long_runs_stay_within_the_step_limit(void **state)
{
    (void)state;
    static const char *const names[] = {"qwen2", "gpt-4o", "smollm", "gemma"};
    static const char *const runs[][2] = {{"", "A"},      {"", " "},   {"", "\n"},  {"", "7"},    {"", "\u4e2d"},
                                          {"", "\u0301"}, {"", " \n"}, {"\n", " "}, {"", "\xff"}, {"", "<"}};
    tk_buffer text = {0};
    for (size_t i = 0; i < TK_COUNT(names); i++) {
        tk_tokenizer *tokenizer = load_path(fixture(names[i], "vocab.gguf"));
        for (size_t j = 0; j < TK_COUNT(runs); j++) {
            encode_run(tokenizer, runs[j][0], runs[j][1], &text);
            assert_spells(tokenizer, text.data, text.size);
        }
        tk_tokenizer_destroy(tokenizer);
    }
    tk_buffer_free(&text);
}

static void a_long_run_of_marks_is_put_in_order(void **state)
{
    (void)state;
    tk_tokenizer *tokenizer = load_path(fixture("qwen2", "vocab.gguf"));
    tk_buffer text = {0};
    encode_run(tokenizer, "", "\u0301\u0323", &text);
    tk_buffer_truncate(&text, 0);
    for (int i = 0; i < 400000; i++) tk_buffer_append_text(&text, i < 200000 ? "\u0323" : "\u0301");
    assert_spells(tokenizer, text.data, text.size);
    tk_buffer_free(&text);
    tk_tokenizer_destroy(tokenizer);
}

static void text_past_the_limit_is_refused(void **state)
{
    (void)state;
    tk_tokenizer *tokenizer = load_path(fixture("gemma", ""));
    tk_prompt prompt = {.text.size = TK_TOKENIZER_MAX_TEXT_BYTES + 1};
    prompt.text.data = tk_calloc(prompt.text.size + 1, 1);
    tokens.count = 0;
    assert_fails(tk_tokenizer_encode(tokenizer, &prompt, true, &tokens, &err), TK_LIMIT, "32 MiB");
    assert_int_equal(tokens.count, 0);
    tk_prompt_free(&prompt);
    tk_tokenizer_destroy(tokenizer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_formats_give_the_golden_ids),
        cmocka_unit_test(real_vocabularies_match_their_vectors),
        cmocka_unit_test(a_control_token_that_touches_quoted_text_stays_text),
        cmocka_unit_test(there_is_exactly_one_bos),
        cmocka_unit_test(end_of_turn_tokens_are_known_by_their_spelling),
        cmocka_unit_test(an_id_outside_the_vocabulary_is_nothing),
        cmocka_unit_test(any_bytes_survive),
        capped_test(long_runs_stay_within_the_step_limit),
        capped_test(a_long_run_of_marks_is_put_in_order),
        capped_test(text_past_the_limit_is_refused),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tk_free(tokens.ids);
    return failures;
}
