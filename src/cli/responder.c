#include "cli/responder.h"

#include <string.h>

#include "cli/terminal/output.h"
#include "cli/terminal/result.h"

tk_status tk_messages_add(json_t *messages, const char *role, const char *text, size_t size_bytes, tk_error *err)
{
    if (json_array_append_new(messages, json_pack("{s:s, s:s%}", "role", role, "content", text, size_bytes)) != 0)
        return tk_fail_memory(err, "adding a message");
    return TK_OK;
}

tk_status tk_responder_encode(const tk_responder *responder, const char *system, json_t *messages, tk_tokens *out,
                              tk_error *err)
{
    json_t *all = json_array();
    tk_prompt prompt = {0};
    out->count = 0;
    tk_status status = system ? tk_messages_add(all, "system", system, strlen(system), err) : TK_OK;
    if (status == TK_OK && json_array_extend(all, messages) != 0) status = tk_fail_memory(err, "adding a message");
    const tk_chat chat = {.messages = all, .add_generation_prompt = true};
    if (status == TK_OK) status = tk_chat_render(responder->chat_template, &chat, &prompt, err);
    if (status == TK_OK) status = tk_tokenizer_encode(responder->tokenizer, &prompt, true, out, err);
    tk_prompt_free(&prompt);
    json_decref(all);
    return status;
}

tk_status tk_responder_start(tk_responder *responder, const tk_tokens *prompt, tk_generation **out, tk_error *err)
{
    tk_generation_options options = responder->generation;
    options.sampling.seed = tk_sampling_seed(responder->sampling);
    options.starts_text = responder->chat_template != NULL;
    options.logprobs = responder->json;
    responder->seed = options.sampling.seed;
    return tk_generation_create(responder->runner.engine, responder->tokenizer, responder->runner.sequence, prompt,
                                &options, out, err);
}

/* NULL if memory runs out, as for Jansson's own functions. */
static json_t *share_to_json(const tk_reply *reply, tk_phase phase, const tk_engine_info *info)
{
    json_t *share = json_object();
    for (int i = 0; i < info->n_devices; i++)
        tk_json_put(&share, info->device_names[i], json_real(tk_reply_share(reply, phase, i)));
    return share;
}

static json_t *reply_to_json(const tk_responder *responder, const tk_reply *reply)
{
    json_t *tokens = json_array(), *logprobs = json_array();
    for (int i = 0; i < reply->n_tokens; i++) {
        tk_json_put(&tokens, NULL, json_integer(reply->tokens[i]));
        tk_json_put(&logprobs, NULL, json_real(reply->logprobs[i]));
    }
    const tk_engine_info *info = tk_engine_describe(responder->runner.engine);
    /* clang-format off */
    return json_pack("{s:s%, s:o, s:o, s:i, s:i, s:s, s:f, s:f, s:s, s:{s:o, s:o}, s:i, s:i, s:i, s:I}",
                     "text", reply->text, reply->text_bytes,
                     "tokens", tokens,
                     "logprobs", logprobs,
                     "prompt_tokens", reply->prompt_tokens,
                     "cached_tokens", reply->cached_tokens,
                     "finish_reason", tk_finish_name(reply->finish),
                     "first_token_ms", reply->first_token_ms,
                     "total_ms", reply->total_ms,
                     "evidence", info->evidence,
                     "share", "prefill", share_to_json(reply, TK_PHASE_PREFILL, info),
                              "decode", share_to_json(reply, TK_PHASE_DECODE, info),
                     "guessed_tokens", reply->guessed_tokens,
                     "right_guesses", reply->right_guesses,
                     "context", info->context,
                     "seed", (json_int_t)responder->seed);
    /* clang-format on */
}

static tk_status print_text(void *context, const char *text, size_t size_bytes, tk_error *err)
{
    (void)context;
    return tk_output_write(text, size_bytes, err);
}

tk_status tk_responder_reply(const tk_responder *responder, tk_generation *generation, const atomic_bool *cancel,
                             tk_error *err)
{
    const tk_reply *reply = tk_generation_reply(generation);
    const tk_listener listener = {.on_text = responder->json ? NULL : print_text, .cancel = cancel};
    tk_output_wait(responder->json ? "answering" : "reading the prompt");
    const tk_status status = tk_generation_run(generation, &listener, err);
    tk_output_wait(NULL);
    if (status != TK_OK) {
        /* The failure line should not continue the reply's last. */
        if (!responder->json && reply->text_bytes > 0) tk_output_text("\n", &(tk_error){0});
        return status;
    }
    TK_TRY(responder->json ? tk_output_json(reply_to_json(responder, reply), err) : tk_output_text("\n", err));
    if (reply->finish == TK_FINISH_CONTEXT_FULL)
        tk_output_note("note: the reply was cut short: the context of %d tokens is full",
                       reply->prompt_tokens + reply->n_tokens);
    return TK_OK;
}
