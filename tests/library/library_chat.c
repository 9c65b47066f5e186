/* For tests/cli/test_same_reply.py: library_chat MODEL SEED N_TOKENS STOP SYSTEM QUESTION answers with the model's own
 * sampling. It prints the reasoning, the answer, the text as written, the tokens and the finish, with 0xff after each.
 */
#include <stdio.h>
#include <stdlib.h>

#include <troika.h>

static bool print(void *user, const char *text, size_t size_bytes)
{
    return fwrite(text, 1, size_bytes, user) == size_bytes;
}

static bool print_reply(troika_model *model, troika_tokens prompt, troika_generate_options options, troika_error *error)
{
    troika_reply reply = TROIKA_REPLY_INIT;
    options.user = stdout;
    options.on_reasoning = print;
    if (troika_generate(model, prompt.ids, prompt.count, &options, &reply, error) != TROIKA_OK) return false;
    putchar(0xff);
    print(stdout, reply.text, reply.text_bytes);
    putchar(0xff);
    options.on_reasoning = NULL;
    options.on_text = print;
    if (troika_generate(model, prompt.ids, prompt.count, &options, &reply, error) != TROIKA_OK) return false;
    putchar(0xff);
    for (int i = 0; i < reply.n_tokens; i++) printf("%d ", reply.tokens[i]);
    printf("\xff%s\xff", reply.finish == TROIKA_FINISH_STOP_STRING ? "stop" : "length");
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 7) return 2;
    const troika_message messages[] = {{"system", argv[5]}, {"user", argv[6]}};
    troika_load_options loading = TROIKA_LOAD_OPTIONS_INIT;
    loading.threads = 1;
    loading.devices = "cpu";
    troika_model *model;
    troika_tokens prompt = {0};
    troika_error error;
    bool succeeded = troika_load(argv[1], &loading, &model, &error) == TROIKA_OK &&
                     troika_tokenize_chat(model, messages, 2, &prompt, &error) == TROIKA_OK;
    if (succeeded) {
        troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
        troika_use_model_sampling(model, &options);
        options.seed = (uint32_t)strtoul(argv[2], NULL, 10);
        options.max_tokens = (int32_t)strtol(argv[3], NULL, 10);
        options.stops = (const char *[]){argv[4], NULL};
        options.flags = TROIKA_GENERATE_IGNORE_EOS;
        succeeded = print_reply(model, prompt, options, &error);
    }
    if (!succeeded) fprintf(stderr, "%s\n", error.message);
    troika_tokens_free(&prompt);
    troika_unload(model);
    return !succeeded;
}
