/* Streams a model's answer to a question.
 *
 *     cc answer.c $(pkg-config --cflags --libs troika) -o answer
 *     ./answer model.gguf "Why is the sky blue?"
 */
#include <stdio.h>

#include <troika.h>

static bool print_text(void *user, const char *text, size_t size_bytes)
{
    return fwrite(text, 1, size_bytes, user) == size_bytes && fflush(user) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    const troika_message question = {"user", argv[2]};
    troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
    options.max_tokens = 200;
    options.temperature = 0;
    options.on_text = print_text;
    options.user = stdout;

    troika_model *model;
    troika_tokens prompt = {0};
    troika_reply reply = TROIKA_REPLY_INIT;
    troika_error error;
    troika_status status = troika_load(argv[1], NULL, &model, &error);
    if (status == TROIKA_OK) status = troika_tokenize_chat(model, &question, 1, &prompt, &error);
    if (status == TROIKA_OK) status = troika_generate(model, prompt.ids, prompt.count, &options, &reply, &error);

    if (status == TROIKA_OK) {
        puts("");
        fflush(stdout);
        fprintf(stderr, "%d tokens in %.0f ms, the first after %.0f ms\n", reply.n_tokens, reply.total_ms,
                reply.first_token_ms);
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    troika_tokens_free(&prompt);
    troika_unload(model);
    return status == TROIKA_OK ? 0 : 1;
}
