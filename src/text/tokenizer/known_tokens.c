/* Tokens with a role of their own. Most are known by their spelling, since files often flag them wrongly or not at all.
 */
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/tokenizer/parts.h"

/* Each of these is a control token whatever its type in the file. */
static const char *const ENDS[] = {
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<end_of_utterance>",
    "<eos>",
    "<｜end▁of▁sentence｜>",
    /* After these, a model that fills in code goes on with another file. */
    "<|fim_pad|>",
    "<|fim_repo|>",
    "<|repo_name|>",
    "<|file_sep|>",
    "<fim_pad>",
    "<fim-pad>",
    "<fim-repo>",
    "<reponame>",
};
static const char *const MARKERS[] = {
    "<start_of_turn>", "<|turn>",      "<|think|>",    "<|channel>",       "<channel|>", "<|tool>",
    "<tool|>",         "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>",
};

/* These may also be ordinary text, so they count only where the file says that they are control tokens. */
static const char *const ENDS_IF_CONTROL[] = {"</s>", "<EOT>", "[EOT]", "[EOS]", "<PAD>", "<REPO>"};

static tk_token *find(tk_vocab *vocab, const char *spelling)
{
    const int32_t id = tk_vocab_find(vocab, spelling, strlen(spelling));
    return id >= 0 ? &vocab->tokens[id] : NULL;
}

static void make_control(tk_token *token)
{
    if (token->kind == TK_TOKEN_NORMAL) token->matches_raw = true;
    token->kind = TK_TOKEN_CONTROL;
}

static void unmark_end(tk_tokenizer *tokenizer, const char *spelling)
{
    tk_token *token = find(&tokenizer->vocab, spelling);
    if (token && token - tokenizer->vocab.tokens != tokenizer->eos) token->ends_turn = false;
}

void tk_tokenizer_mark_known(tk_tokenizer *tokenizer)
{
    tk_vocab *vocab = &tokenizer->vocab;
    for (size_t i = 0; i < TK_COUNT(MARKERS); i++) {
        tk_token *token = find(vocab, MARKERS[i]);
        if (token) make_control(token);
    }
    for (size_t i = 0; i < TK_COUNT(ENDS); i++) {
        tk_token *token = find(vocab, ENDS[i]);
        if (!token) continue;
        make_control(token);
        token->ends_turn = true;
    }
    for (size_t i = 0; i < TK_COUNT(ENDS_IF_CONTROL); i++) {
        tk_token *token = find(vocab, ENDS_IF_CONTROL[i]);
        if (token && token->kind == TK_TOKEN_CONTROL) token->ends_turn = true;
    }
    /* To Gemma, </s> is an HTML tag. In Harmony, <|end|> ends one message of a reply. */
    if (find(vocab, "<start_of_turn>") || find(vocab, "<|turn>")) unmark_end(tokenizer, "</s>");
    if (find(vocab, "<|return|>") && find(vocab, "<|call|>")) unmark_end(tokenizer, "<|end|>");
}

tk_status tk_tokenizer_suppress(tk_tokenizer *tokenizer, int64_t id, tk_error *err)
{
    tk_tokens *list = &tokenizer->suppressed;
    if (id < 0 || id >= tokenizer->vocab.size) return TK_OK;
    if (!tk_reserve(&list->ids, &list->capacity, list->count + 1, sizeof *list->ids))
        return tk_fail_memory(err, "reading the vocabulary");
    list->ids[list->count++] = (int32_t)id;
    return TK_OK;
}
