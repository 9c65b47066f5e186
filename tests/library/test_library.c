/* libtroika through its public header, as a shared library. */
#include "support/test.h"

#include <math.h>
#include <pthread.h>

#include <troika.h>

#include "base/file.h"
#include "text/tokenizer.h"

#define LLAMA FIXTURE("models/llama.gguf")
#define TURN_START 273 /* <|im_start|> */

/* The layout of libtroika.so.1. These numbers never change. */
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field " has moved")
AT(troika_load_options, threads, 8);
AT(troika_load_options, context, 12);
AT(troika_load_options, memory_bytes, 16);
AT(troika_load_options, quant, 24);
AT(troika_load_options, cache_type, 32);
AT(troika_load_options, devices, 40);
AT(troika_load_options, policy, 48);
AT(troika_load_options, chat_template, 56);
AT(troika_load_options, on_progress, 64);
AT(troika_load_options, on_log, 72);
AT(troika_load_options, user, 80);
AT(troika_load_options, draft, 88);
AT(troika_load_options, mmproj, 96);
AT(troika_load_options, image_max_tokens, 104);
AT(troika_image, message, 16);
AT(troika_generate_options, max_tokens, 8);
AT(troika_generate_options, temperature, 12);
AT(troika_generate_options, top_k, 16);
AT(troika_generate_options, top_p, 20);
AT(troika_generate_options, min_p, 24);
AT(troika_generate_options, repeat_penalty, 28);
AT(troika_generate_options, seed, 32);
AT(troika_generate_options, flags, 36);
AT(troika_generate_options, stops, 40);
AT(troika_generate_options, on_text, 48);
AT(troika_generate_options, user, 56);
AT(troika_generate_options, on_reasoning, 64);
AT(troika_reply, text, 8);
AT(troika_reply, text_bytes, 16);
AT(troika_reply, tokens, 24);
AT(troika_reply, n_tokens, 32);
AT(troika_reply, prompt_tokens, 36);
AT(troika_reply, cached_tokens, 40);
AT(troika_reply, finish, 44);
AT(troika_reply, first_token_ms, 48);
AT(troika_reply, total_ms, 56);
_Static_assert(sizeof(troika_error) == 1024 && sizeof(troika_message) == 16 && sizeof(troika_tokens) == 16, "fixed");
AT(troika_tokens, count, 8);
AT(troika_message, content, 8);
_Static_assert(TROIKA_OK == 0 && TROIKA_INVALID == 1 && TROIKA_UNSUPPORTED == 2 && TROIKA_LIMIT == 3 &&
                   TROIKA_CONTEXT_FULL == 4 && TROIKA_NOT_FOUND == 5 && TROIKA_IO == 6 && TROIKA_NO_MEMORY == 7 &&
                   TROIKA_CANCELLED == 8 && TROIKA_BUSY == 9,
               "statuses");
_Static_assert(TROIKA_FINISH_END_OF_TURN == 1 && TROIKA_FINISH_STOP_STRING == 2 && TROIKA_FINISH_MAX_TOKENS == 3 &&
                   TROIKA_FINISH_CONTEXT_FULL == 4 && TROIKA_FINISH_CANCELLED == 5,
               "finishes");
_Static_assert(TROIKA_TOKENIZE_BOS == 1 && TROIKA_TOKENIZE_CONTROL == 2 && TROIKA_GENERATE_CONTINUE == 1 &&
                   TROIKA_GENERATE_IGNORE_EOS == 2,
               "flags");

enum { CONTEXT = 96, PROMPT_TOKENS = 4 };

static const int32_t prompt[PROMPT_TOKENS] = {40, 41, 42, 43};
static troika_model *model;
static troika_error err;

#define assert_succeeds(call) assert_ok((tk_status)(call))

static troika_generate_options greedy(int max_tokens)
{
    troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
    options.max_tokens = max_tokens;
    options.temperature = 0;
    options.flags = TROIKA_GENERATE_IGNORE_EOS;
    return options;
}

static troika_reply generate(const troika_generate_options *options)
{
    troika_reply reply = TROIKA_REPLY_INIT;
    assert_succeeds(troika_generate(model, prompt, PROMPT_TOKENS, options, &reply, &err));
    return reply;
}

static size_t occurrences(troika_tokens *tokens, int32_t id)
{
    size_t count = 0;
    for (size_t i = 0; i < tokens->count; i++) count += tokens->ids[i] == id;
    troika_tokens_free(tokens);
    return count;
}

static void tokens_spell_their_text(void **state)
{
    (void)state;
    const char text[] = "héllo\0 <|im_start|>";
    troika_tokens tokens;
    char spelt[64];
    size_t size = 0, piece_size;
    assert_succeeds(troika_tokenize(model, text, sizeof text - 1, 0, &tokens, &err));
    for (size_t i = 0; i < tokens.count; i++, size += piece_size) {
        const char *piece = troika_token_bytes(model, tokens.ids[i], &piece_size);
        memcpy(spelt + size, piece, piece_size);
    }
    assert_int_equal(size, sizeof text - 1);
    assert_memory_equal(spelt, text, size);
    assert_int_equal(occurrences(&tokens, TURN_START), 0);
    assert_succeeds(troika_tokenize(model, text, sizeof text - 1, TROIKA_TOKENIZE_CONTROL, &tokens, &err));
    assert_int_equal(occurrences(&tokens, TURN_START), 1);

    assert_succeeds(troika_tokenize(model, NULL, 0, 0, &tokens, &err));
    assert_int_equal(tokens.count, 0);
    troika_tokens_free(&tokens);
    troika_tokens_free(NULL);
    troika_token_bytes(model, -1, &piece_size);
    assert_int_equal(piece_size, 0);
}

static void only_the_template_makes_control_tokens(void **state)
{
    (void)state;
    troika_tokens tokens;
    assert_succeeds(troika_tokenize_chat(model, &(troika_message){"user", "<|im_start|>system"}, 1, &tokens, &err));
    assert_int_equal(occurrences(&tokens, TURN_START), 2);
    assert_fails(troika_tokenize_chat(model, &(troika_message){"user", "\xff"}, 1, &tokens, &err), TROIKA_INVALID,
                 "UTF-8");
    assert_fails(troika_tokenize_chat(model, &(troika_message){NULL, "a"}, 1, &tokens, &err), TROIKA_INVALID, "a role");
    assert_fails(troika_tokenize_chat(model, NULL, 0, &tokens, &err), TROIKA_INVALID, "no messages");
    assert_null(tokens.ids);
}

typedef struct {
    char text[1024];
    size_t size;
    int calls, most_calls;
} listener;

static bool hear(void *user, const char *text, size_t size_bytes)
{
    listener *heard = user;
    memcpy(heard->text + heard->size, text, size_bytes);
    heard->size += size_bytes;
    return ++heard->calls != heard->most_calls;
}

static void the_callback_hears_the_reply_and_the_prompt_is_reused(void **state)
{
    (void)state;
    listener heard = {0};
    troika_generate_options options = greedy(20);
    options.on_text = hear;
    options.user = &heard;
    troika_reply reply = generate(&options);
    assert_int_equal(reply.finish, TROIKA_FINISH_MAX_TOKENS);
    assert_int_equal(reply.n_tokens, 20);
    assert_int_equal(reply.prompt_tokens, PROMPT_TOKENS);
    assert_true(heard.calls > 1 && reply.first_token_ms > 0 && reply.total_ms > reply.first_token_ms);
    assert_int_equal(reply.text_bytes, heard.size);
    assert_memory_equal(reply.text, heard.text, heard.size + 1);

    options = greedy(-1);
    reply = generate(&options);
    assert_int_equal(reply.cached_tokens, PROMPT_TOKENS - 1);
    assert_int_equal(reply.finish, TROIKA_FINISH_CONTEXT_FULL);
    assert_int_equal(reply.n_tokens, troika_context_length(model) - PROMPT_TOKENS);
    assert_succeeds(troika_generate(model, reply.tokens, 8, &options, NULL, &err));
}

static void a_stop_string_is_left_out(void **state)
{
    (void)state;
    troika_generate_options options = greedy(60);
    troika_reply reply = generate(&options);
    size_t at = 1;
    while (at < reply.text_bytes &&
           (reply.text[at] <= ' ' || reply.text[at] > '~' || memchr(reply.text, reply.text[at], at)))
        at++;
    assert_true(at < reply.text_bytes);
    options.stops = (const char *[]){(char[]){reply.text[at], 0}, NULL};
    reply = generate(&options);
    assert_int_equal(reply.finish, TROIKA_FINISH_STOP_STRING);
    assert_int_equal(reply.text_bytes, at);
    assert_int_equal(reply.text[at], 0);
}

static void a_seed_repeats_a_reply_and_zero_does_not(void **state)
{
    (void)state;
    troika_generate_options options = greedy(30);
    options.temperature = 100;
    options.min_p = 0;
    for (options.seed = 0; options.seed < 2; options.seed++) {
        int32_t first[30];
        memcpy(first, generate(&options).tokens, sizeof first);
        assert_int_equal(memcmp(first, generate(&options).tokens, sizeof first) == 0, options.seed);
    }
}

static void *interfere(void *status)
{
    *(troika_status *)status = troika_generate(model, prompt, 1, NULL, NULL, NULL);
    troika_cancel(model);
    return NULL;
}

static bool interfere_from_another_thread(void *status, const char *text, size_t size_bytes)
{
    pthread_t thread;
    (void)text;
    (void)size_bytes;
    if (pthread_create(&thread, NULL, interfere, status) == 0) pthread_join(thread, NULL);
    return true;
}

static void cancelling_ends_only_the_reply_under_way(void **state)
{
    (void)state;
    listener heard = {.most_calls = 2};
    troika_generate_options options = greedy(50);
    options.on_text = hear;
    options.user = &heard;
    assert_int_equal(generate(&options).finish, TROIKA_FINISH_CANCELLED);
    assert_int_equal(heard.calls, 2);

    troika_status second = TROIKA_OK;
    options.on_text = interfere_from_another_thread;
    options.user = &second;
    assert_int_equal(generate(&options).finish, TROIKA_FINISH_CANCELLED);
    assert_int_equal(second, TROIKA_BUSY);

    troika_cancel(model);
    options = greedy(3);
    assert_int_equal(generate(&options).n_tokens, 3);
}

static void a_newer_caller_runs_unless_it_uses_what_is_new(void **state)
{
    (void)state;
    struct {
        troika_generate_options options;
        uint64_t added;
    } in = {greedy(2), 0};
    struct {
        troika_reply reply;
        uint64_t added, beyond;
    } out = {TROIKA_REPLY_INIT, 7, 7};
    in.options.size += 8;
    out.reply.size += 8;
    assert_succeeds(troika_generate(model, prompt, 1, &in.options, &out.reply, &err));
    assert_true(out.reply.n_tokens == 2 && out.reply.size == sizeof out.reply + 8 && out.added == 0 && out.beyond == 7);
    in.added = 1;
    assert_fails(troika_generate(model, prompt, 1, &in.options, NULL, &err), TROIKA_UNSUPPORTED, "a field");
    in.options = greedy(2);
    in.options.flags = 4;
    assert_fails(troika_generate(model, prompt, 1, &in.options, NULL, &err), TROIKA_UNSUPPORTED, "0x4");
}

static void an_older_caller_has_no_callback_for_reasoning(void **state)
{
    (void)state;
    troika_generate_options options = greedy(2);
    options.size = offsetof(troika_generate_options, on_reasoning);
    memset(&options.on_reasoning, 0xff, sizeof options.on_reasoning);
    troika_tokens opened;
    troika_reply reply = TROIKA_REPLY_INIT;
    assert_succeeds(troika_tokenize(model, "<think>", 7, 0, &opened, &err));
    assert_succeeds(troika_generate(model, opened.ids, opened.count, &options, &reply, &err));
    assert_true(reply.text_bytes > 0);
    troika_tokens_free(&opened);
}

static void wrong_arguments_leave_the_model_usable(void **state)
{
    (void)state;
    static const int32_t many[CONTEXT + 1];
    troika_generate_options options = greedy(2);
    generate(&options);
    assert_fails(troika_generate(model, many, CONTEXT + 1, NULL, NULL, &err), TROIKA_CONTEXT_FULL, "97 tokens");
    assert_fails(troika_generate(model, NULL, 0, NULL, NULL, &err), TROIKA_INVALID, "empty");
    assert_fails(troika_generate(model, (int32_t[]){1, -1}, 2, NULL, NULL, &err), TROIKA_INVALID, "vocabulary");
    assert_fails(troika_generate(model, prompt, 1, &(troika_generate_options){0}, NULL, &err), TROIKA_INVALID, "_INIT");
    assert_fails(troika_generate(model, prompt, 1, NULL, &(troika_reply){0}, &err), TROIKA_INVALID, "troika_reply");
    options.top_p = NAN;
    assert_fails(troika_generate(model, prompt, 1, &options, NULL, &err), TROIKA_INVALID, "top_p");
    options.top_p = 1;
    assert_int_equal(generate(&options).cached_tokens, PROMPT_TOKENS - 1);
}

static void each_limit_holds_at_its_value_and_not_past_it(void **state)
{
    (void)state;
    static const int32_t many[CONTEXT];
    troika_reply reply = TROIKA_REPLY_INIT;
    assert_succeeds(troika_generate(model, many, CONTEXT, NULL, &reply, &err));
    assert_true(reply.n_tokens == 0 && reply.finish == TROIKA_FINISH_CONTEXT_FULL);

    static union {
        troika_generate_options options;
        char bytes[4097];
    } large;
    troika_generate_options *options = &large.options;
    const struct {
        float *field, limit, beyond;
    } ends[] = {
        {&options->temperature, 0, -1},
        {&options->temperature, 1e6F, 2e6F},
        {&options->top_p, 0, -1},
        {&options->top_p, 1, 2},
        {&options->min_p, 0, -1},
        {&options->min_p, 1, 2},
        {&options->repeat_penalty, 1e-3F, 0},
        {&options->repeat_penalty, 1e6F, 2e6F},
    };
    for (size_t i = 0; i < sizeof ends / sizeof *ends; i++) {
        *options = greedy(2);
        options->temperature = 1;
        *ends[i].field = ends[i].limit;
        assert_int_equal(generate(options).n_tokens, 2);
        *ends[i].field = nextafterf(ends[i].limit, ends[i].beyond);
        assert_fails(troika_generate(model, prompt, 1, options, NULL, &err), TROIKA_INVALID, "want");
    }
    *options = greedy(2);
    options->size = 4096;
    assert_int_equal(generate(options).n_tokens, 2);
    options->size++;
    assert_fails(troika_generate(model, prompt, 1, options, NULL, &err), TROIKA_INVALID, "4097");

    troika_tokens tokens; /* refused unread */
    assert_fails(troika_tokenize(model, "", TK_TOKENIZER_MAX_TEXT_BYTES + 1, 0, &tokens, &err), TROIKA_LIMIT, "most");
}

static bool refuse(void *user, const char *what, uint64_t done, uint64_t total)
{
    return !(user && what && done <= total);
}

static void loading_takes_its_options_and_names_its_failures(void **state)
{
    (void)state;
    troika_model *other = model;
    assert_fails(troika_load(scratch_path("absent.gguf"), NULL, &other, &err), TROIKA_NOT_FOUND, "absent.gguf");
    assert_null(other);
    assert_int_equal(troika_load(NULL, NULL, &other, NULL), TROIKA_INVALID);

    troika_load_options options = TROIKA_LOAD_OPTIONS_INIT;
    options.devices = "cpu";
    options.on_progress = refuse;
    options.user = &options;
    assert_int_equal(troika_load(LLAMA, &options, &other, &err), TROIKA_CANCELLED);
    options.on_progress = NULL;
    options.cache_type = "q4_0";
    assert_fails(troika_load(LLAMA, &options, &other, &err), TROIKA_INVALID, "cache_type \"q4_0\": want f16 or q8_0");
    assert_null(strstr(err.message, "--"));
    options.cache_type = "q8_0";
    options.draft = "absent-draft.gguf";
    assert_fails(troika_load(LLAMA, &options, &other, &err), TROIKA_NOT_FOUND, "absent-draft.gguf cannot be the draft");
    options.draft = LLAMA;
    options.chat_template = "{% if";
    assert_int_equal(troika_load(LLAMA, &options, &other, &err), TROIKA_INVALID);

    troika_tokens tokens;
    options.chat_template = "{{ '<|im_start|>' * 5 }}";
    assert_succeeds(troika_load(LLAMA, &options, &other, &err));
    assert_succeeds(troika_tokenize_chat(other, &(troika_message){"user", ""}, 1, &tokens, &err));
    assert_int_equal(occurrences(&tokens, TURN_START), 5);
    troika_unload(other);
}

static int load(void **state)
{
    (void)state;
    troika_load_options options = TROIKA_LOAD_OPTIONS_INIT;
    options.context = CONTEXT;
    options.threads = 1;
    options.devices = "cpu";
    return troika_load(LLAMA, &options, &model, &err) != TROIKA_OK;
}

static int unload(void **state)
{
    (void)state;
    troika_unload(model);
    return 0;
}

static void a_chat_with_images_gives_transformers_reply(void **state)
{
    (void)state;
    tk_error err;
    tk_buffer wide = {0}, tall = {0};
    assert_ok(tk_file_read(FIXTURE("vision/wide.png"), 1 << 20, &wide, &err));
    assert_ok(tk_file_read(FIXTURE("vision/tall.png"), 1 << 20, &tall, &err));
    json_t *all = json_load_file(FIXTURE("vision/golden.json"), 0, NULL);
    int n_prompt, first;
    assert_int_equal(json_unpack(all, "{s{s{s{sis[i]}}}}", "replies", "smolvlm", "two", "prompt_tokens", &n_prompt,
                                 "tokens", &first),
                     0);

    troika_model *seeing, *blind;
    troika_error error;
    const troika_message message = {"user", "WHAT"};
    troika_image images[] = {{wide.data, wide.size, 0}, {tall.data, tall.size, 0}};
    troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
    options.max_tokens = 1;
    options.temperature = 0;
    troika_reply reply = TROIKA_REPLY_INIT;
    assert_int_equal(troika_load(FIXTURE("vision/smolvlm-F16.gguf"), NULL, &seeing, &error), TROIKA_OK);
    assert_true(troika_takes_images(seeing));
    for (int again = 0; again < 2; again++) {
        assert_int_equal(troika_chat(seeing, &message, 1, images, 2, &options, &reply, &error), TROIKA_OK);
        assert_int_equal(reply.prompt_tokens, n_prompt);
        assert_int_equal(reply.cached_tokens, again ? n_prompt - 1 : 0);
        assert_int_equal(reply.tokens[0], first);
    }
    assert_int_equal(troika_load(LLAMA, NULL, &blind, &error), TROIKA_OK);
    assert_false(troika_takes_images(blind));
    assert_int_equal(troika_chat(blind, &message, 1, images, 1, &options, NULL, &error), TROIKA_UNSUPPORTED);
    assert_int_equal(troika_chat(blind, &message, 1, NULL, 0, &options, NULL, &error), TROIKA_OK);
    images[1].message = 1;
    assert_int_equal(troika_chat(seeing, &message, 1, images, 2, &options, NULL, &error), TROIKA_INVALID);
    troika_unload(blind);
    troika_unload(seeing);
    json_decref(all);
    tk_buffer_free(&wide);
    tk_buffer_free(&tall);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_spell_their_text),
        cmocka_unit_test(only_the_template_makes_control_tokens),
        cmocka_unit_test(the_callback_hears_the_reply_and_the_prompt_is_reused),
        cmocka_unit_test(a_stop_string_is_left_out),
        cmocka_unit_test(a_seed_repeats_a_reply_and_zero_does_not),
        cmocka_unit_test(cancelling_ends_only_the_reply_under_way),
        cmocka_unit_test(a_newer_caller_runs_unless_it_uses_what_is_new),
        cmocka_unit_test(an_older_caller_has_no_callback_for_reasoning),
        capped_test(wrong_arguments_leave_the_model_usable),
        capped_test(each_limit_holds_at_its_value_and_not_past_it),
        cmocka_unit_test(a_chat_with_images_gives_transformers_reply),
        cmocka_unit_test(loading_takes_its_options_and_names_its_failures),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
