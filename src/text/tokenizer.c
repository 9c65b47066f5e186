/* Puts a tokenizer together, and takes text through its parts. */
#include "text/tokenizer.h"

#include "base/util.h"
#include "text/tokenizer/parts.h"

typedef struct {
    tk_added_set *set;
    int32_t id;
} pending_token;

typedef struct {
    const tk_tokenizer *tokenizer;
    tk_pipeline_run normalizer, pre_tokenizer;
    tk_bpe_scratch scratch;
    tk_subwords_scratch subwords_scratch;
    tk_tokens *out;
} encoder;

static tk_status insert_normalized(void *context, tk_text_span text, tk_error *err)
{
    const pending_token *token = context;
    return tk_added_insert(token->set, token->id, text.data, text.size, err);
}

/* A token that matches normalized text is sought in its own normalized form. */
static tk_status gather_added_tokens(tk_tokenizer *tokenizer, tk_error *err)
{
    const tk_vocab *vocab = &tokenizer->vocab;
    pending_token pending = {.set = &tokenizer->normalized_added};
    tk_pipeline_run run = {&tokenizer->normalizer, tk_matcher_create(), insert_normalized, .context = &pending};
    tk_status status = run.matcher ? TK_OK : tk_fail_memory(err, "reading the added tokens");
    for (int32_t id = 0; id < vocab->size && status == TK_OK; id++) {
        const tk_token *token = &vocab->tokens[id];
        const tk_text_span spelling = {.data = tk_vocab_spelling(vocab, id), .size = token->spelling_size};
        pending.id = id;
        if (token->matches_raw) status = tk_added_insert(&tokenizer->raw_added, id, spelling.data, spelling.size, err);
        if (token->matches_normalized && status == TK_OK) status = tk_pipeline_feed(&run, spelling, err);
    }
    tk_matcher_destroy(run.matcher);
    tk_pipeline_run_free(&run);
    tk_added_seal(&tokenizer->raw_added);
    tk_added_seal(&tokenizer->normalized_added);
    return status;
}

static tk_status load(tk_tokenizer *tokenizer, const tk_model_file *model_file, tk_error *err)
{
    const tk_gguf *gguf = tk_model_file_gguf(model_file);
    tokenizer->bos = tokenizer->eos = tokenizer->closer = tokenizer->bpe.unknown = -1;
    if (!gguf) TK_TRY(tk_tokenizer_read_folder(tokenizer, model_file, err));
    tk_status status = gguf ? tk_tokenizer_read_gguf(tokenizer, gguf, err) : TK_OK;
    if (status == TK_OK && tokenizer->subwords.kind)
        status = tk_subwords_finish(&tokenizer->subwords, &tokenizer->vocab, err);
    else if (status == TK_OK)
        tk_bpe_find_parts(&tokenizer->bpe, &tokenizer->vocab);
    if (status == TK_OK) status = tk_vocab_make_pieces(&tokenizer->vocab, tokenizer->bpe.byte_level, err);
    if (status == TK_OK) status = gather_added_tokens(tokenizer, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", tk_model_file_path(model_file));
}

tk_status tk_tokenizer_create(const tk_model_file *model_file, tk_tokenizer **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (!*out) return tk_fail_memory(err, "loading the tokenizer");
    const tk_status status = load(*out, model_file, err);
    if (status != TK_OK) {
        tk_tokenizer_destroy(*out);
        *out = NULL;
    }
    return status;
}

void tk_tokenizer_destroy(tk_tokenizer *tokenizer)
{
    if (!tokenizer) return;
    tk_vocab_free(&tokenizer->vocab);
    tk_added_free(&tokenizer->raw_added);
    tk_added_free(&tokenizer->normalized_added);
    tk_pipeline_free(&tokenizer->normalizer);
    tk_pipeline_free(&tokenizer->pre_tokenizer);
    tk_bpe_free(&tokenizer->bpe);
    tk_free(tokenizer->subwords.scores);
    tk_free(tokenizer->suppressed.ids);
    tk_free(tokenizer);
}

/* Emits the set's tokens, and hands the text between them to `rest`. */
static tk_status encode_around(encoder *self, const tk_added_set *set, tk_text_span span, tk_pipeline_run *rest,
                               tk_error *err)
{
    size_t at = 0;
    for (tk_added_match match; tk_added_find(set, &self->tokenizer->vocab, span, at, &match); at = match.end) {
        TK_TRY(tk_pipeline_feed(rest, tk_span_slice(span, at, match.begin), err));
        if (!tk_tokens_push(self->out, match.id)) return tk_fail_memory(err, "tokenizing");
    }
    return tk_pipeline_feed(rest, tk_span_slice(span, at, span.size), err);
}

static tk_status encode_normalized(void *context, tk_text_span text, tk_error *err)
{
    encoder *self = context;
    return encode_around(self, &self->tokenizer->normalized_added, text, &self->pre_tokenizer, err);
}

static tk_status encode_word(void *context, tk_text_span word, tk_error *err)
{
    encoder *self = context;
    const tk_tokenizer *tokenizer = self->tokenizer;
    const bool is_done =
        tokenizer->subwords.kind
            ? tk_subwords_encode(&tokenizer->subwords, &tokenizer->vocab, (tk_spelling){word.data, word.size},
                                 &self->subwords_scratch, self->out)
            : tk_bpe_encode(&tokenizer->bpe, &tokenizer->vocab, word.data, word.size, &self->scratch, self->out);
    return is_done ? TK_OK : tk_fail_memory(err, "tokenizing");
}

/* One flag for each byte of the text. NULL if memory ran out. */
static char *flag_quoted_bytes(const tk_prompt *prompt)
{
    char *flags = tk_calloc(prompt->text.size, 1);
    for (size_t i = 0; flags && i < prompt->n_quoted; i++) {
        const size_t begin = prompt->quoted[i].begin, end = TK_MIN(prompt->quoted[i].end, prompt->text.size);
        if (begin < end) memset(flags + begin, 1, end - begin);
    }
    return flags;
}

static tk_status encode_text(const tk_tokenizer *tokenizer, const tk_prompt *prompt, tk_tokens *out, tk_error *err)
{
    tk_matcher *matcher = tk_matcher_create();
    char *quoted = prompt->n_quoted ? flag_quoted_bytes(prompt) : NULL;
    encoder self = {
        .tokenizer = tokenizer,
        .normalizer = {&tokenizer->normalizer, matcher, encode_normalized, .context = &self},
        .pre_tokenizer = {&tokenizer->pre_tokenizer, matcher, encode_word, .context = &self},
        .out = out,
    };
    const tk_text_span text = {tk_buffer_text(&prompt->text), quoted, prompt->text.size, .starts_prompt = true};
    const tk_status status = matcher && (quoted || !prompt->n_quoted)
                                 ? encode_around(&self, &tokenizer->raw_added, text, &self.normalizer, err)
                                 : tk_fail_memory(err, "tokenizing");
    tk_pipeline_run_free(&self.normalizer);
    tk_pipeline_run_free(&self.pre_tokenizer);
    tk_bpe_scratch_free(&self.scratch);
    tk_free(self.subwords_scratch.paths);
    tk_matcher_destroy(matcher);
    tk_free(quoted);
    return status;
}

/* Removes the copies of the token at `first` that follow it directly. */
static void drop_repeats(tk_tokens *tokens, size_t first)
{
    size_t rest = first + 1;
    while (rest < tokens->count && tokens->ids[rest] == tokens->ids[first]) rest++;
    memmove(tokens->ids + first + 1, tokens->ids + rest, (tokens->count - rest) * sizeof *tokens->ids);
    tokens->count -= rest - (first + 1);
}

tk_status tk_tokenizer_encode(const tk_tokenizer *tokenizer, const tk_prompt *prompt, bool add_bos, tk_tokens *out,
                              tk_error *err)
{
    if (prompt->text.size > TK_TOKENIZER_MAX_TEXT_BYTES)
        return tk_fail(err, TK_LIMIT, "the text has %zu bytes: the tokenizer's limit is %zu MiB", prompt->text.size,
                       TK_TOKENIZER_MAX_TEXT_BYTES / TK_MIB);
    const size_t first = out->count;
    add_bos = add_bos && tokenizer->adds_bos;
    if (add_bos && !tk_tokens_push(out, tokenizer->bos)) return tk_fail_memory(err, "tokenizing");
    const tk_status status = encode_text(tokenizer, prompt, out, err);
    if (status != TK_OK)
        out->count = first;
    else if (add_bos)
        drop_repeats(out, first);
    return status;
}

static const tk_token *token_of(const tk_tokenizer *tokenizer, int32_t id)
{
    static const tk_token unused;
    return id >= 0 && id < tokenizer->vocab.size ? &tokenizer->vocab.tokens[id] : &unused;
}

const char *tk_tokenizer_piece(const tk_tokenizer *tokenizer, int32_t id, size_t *size_bytes)
{
    const tk_token *token = token_of(tokenizer, id);
    *size_bytes = token->piece_size;
    return tokenizer->vocab.text.data + token->piece_at;
}

int32_t tk_tokenizer_find(const tk_tokenizer *tokenizer, const char *spelling)
{
    return tk_vocab_find(&tokenizer->vocab, spelling, strlen(spelling));
}

int32_t tk_tokenizer_size(const tk_tokenizer *tokenizer)
{
    return tokenizer->vocab.size;
}

int32_t tk_tokenizer_bos(const tk_tokenizer *tokenizer)
{
    return tokenizer->bos;
}

int32_t tk_tokenizer_eos(const tk_tokenizer *tokenizer)
{
    return tokenizer->eos;
}

int32_t tk_tokenizer_closer(const tk_tokenizer *tokenizer)
{
    return tokenizer->closer;
}

bool tk_tokenizer_doubles_separator(const tk_tokenizer *tokenizer)
{
    return tokenizer->doubles_separator;
}

bool tk_tokenizer_adds_bos(const tk_tokenizer *tokenizer)
{
    return tokenizer->adds_bos;
}

bool tk_tokenizer_adds_space(const tk_tokenizer *tokenizer)
{
    return tk_pipeline_adds_space(&tokenizer->normalizer) || tk_pipeline_adds_space(&tokenizer->pre_tokenizer);
}

bool tk_tokenizer_is_control(const tk_tokenizer *tokenizer, int32_t id)
{
    return token_of(tokenizer, id)->kind == TK_TOKEN_CONTROL;
}

const tk_tokens *tk_tokenizer_suppressed(const tk_tokenizer *tokenizer)
{
    return &tokenizer->suppressed;
}

bool tk_tokenizer_ends_turn(const tk_tokenizer *tokenizer, int32_t id)
{
    return token_of(tokenizer, id)->ends_turn;
}
