/* A tokenizer from a Hugging Face folder: tokenizer.json, and the side files that name the BOS and the ends. */
#include <stdlib.h>

#include "base/util.h"
#include "file/json_value.h"
#include "text/tokenizer/parts.h"

/* The side files are in order of trust. */
enum { TOKENIZER, SENTENCE_CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, GENERATION_CONFIG, MODEL_CONFIG, N_FILES };

static const char *const file_names[N_FILES] = {"tokenizer.json",         "sentence_bert_config.json",
                                                "tokenizer_config.json",  "special_tokens_map.json",
                                                "generation_config.json", "config.json"};

static bool is_flagged(const json_t *node, const char *key)
{
    return json_is_true(json_object_get(node, key));
}

/* -1 unless it is an id that a vocabulary could have. */
static int32_t as_id(const json_t *value)
{
    const json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    return id >= 0 && id < TK_VOCAB_MAX_TOKENS ? (int32_t)id : -1;
}

static int32_t key_as_id(const char *key)
{
    char *end;
    const long id = strtol(key, &end, 10);
    return end != key && !*end && id >= 0 && id < TK_VOCAB_MAX_TOKENS ? (int32_t)id : -1;
}

static tk_status check_wordpiece(tk_subwords *subwords, const json_t *model, tk_error *err)
{
    if (!json_is_object(json_object_get(model, "vocab"))) return tk_fail(err, TK_INVALID, "WordPiece has no \"vocab\"");
    if (!tk_value_says(json_object_get(model, "continuing_subword_prefix"), "##"))
        return tk_fail(err, TK_UNSUPPORTED, "WordPiece is supported only with the continuing_subword_prefix ##");
    const int32_t most = as_id(json_object_get(model, "max_input_chars_per_word"));
    *subwords = (tk_subwords){TK_WORDPIECE, .start_mark = "", .continuation_mark = "##",
                              .max_characters = most < 0 ? TK_WORDPIECE_CHARACTERS : (size_t)most};
    return TK_OK;
}

static tk_status check_unigram(tk_subwords *subwords, const json_t *model, tk_error *err)
{
    if (!json_is_array(json_object_get(model, "vocab"))) return tk_fail(err, TK_INVALID, "Unigram has no \"vocab\"");
    if (is_flagged(model, "byte_fallback"))
        return tk_fail(err, TK_UNSUPPORTED, "Unigram with byte_fallback is not supported");
    *subwords = (tk_subwords){TK_UNIGRAM, .unknown = as_id(json_object_get(model, "unk_id"))};
    return TK_OK;
}

/* Old files do not name the model's type. */
static tk_status check_model(tk_subwords *subwords, const json_t *model, tk_error *err)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const char *type = json_string_value(json_object_get(model, "type"));
    if (type ? !strcmp(type, "WordPiece") : json_object_get(model, "max_input_chars_per_word") != NULL)
        return check_wordpiece(subwords, model, err);
    if (type ? !strcmp(type, "Unigram") : json_is_array(json_object_get(model, "vocab")))
        return check_unigram(subwords, model, err);
    if (type && strcmp(type, "BPE") != 0)
        return tk_fail(err, TK_UNSUPPORTED, "model \"%.60s\" is not supported; these are: BPE, WordPiece, Unigram",
                       type);
    if (!json_is_object(json_object_get(model, "vocab")) || !json_is_array(json_object_get(model, "merges")))
        return tk_fail(err, TK_INVALID, "there is no \"model\" with a \"vocab\" and \"merges\"");
    for (size_t i = 0; i < TK_COUNT(affixes); i++)
        if (json_string_length(json_object_get(model, affixes[i])))
            return tk_fail(err, TK_UNSUPPORTED, "%s is not supported", affixes[i]);
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return tk_fail(err, TK_UNSUPPORTED, "dropout is not supported");
    return TK_OK;
}

static size_t count_ids(json_t *spellings, const json_t *added, json_t *configured)
{
    int32_t highest = (int32_t)TK_MIN(json_array_size(spellings), INT32_MAX) - 1; /* Unigram's is a list */
    const char *key;
    json_t *value;
    json_object_foreach (spellings, key, value) highest = TK_MAX(highest, as_id(value));
    json_object_foreach (configured, key, value) highest = TK_MAX(highest, key_as_id(key));
    for (size_t i = 0; i < json_array_size(added); i++)
        highest = TK_MAX(highest, as_id(json_object_get(json_array_get(added, i), "id")));
    return (size_t)highest + 1;
}

static bool is_free_for(const tk_vocab *vocab, int32_t id, const char *spelling, size_t size)
{
    const tk_token *token = &vocab->tokens[id];
    return token->kind == TK_TOKEN_UNUSED ||
           (token->spelling_size == size && memcmp(tk_vocab_spelling(vocab, id), spelling, size) == 0);
}

static tk_status spell(tk_vocab *vocab, int32_t id, const char *spelling, size_t size, tk_error *err)
{
    if (id < 0)
        return tk_fail(err, TK_INVALID, "token \"%.80s\" has no id from 0 to %d", spelling, TK_VOCAB_MAX_TOKENS - 1);
    if (!is_free_for(vocab, id, spelling, size))
        return tk_fail(err, TK_INVALID, "id %d belongs to both \"%.*s\" and \"%.80s\"", id,
                       TK_MIN(vocab->tokens[id].spelling_size, 80), tk_vocab_spelling(vocab, id), spelling);
    return vocab->tokens[id].kind == TK_TOKEN_UNUSED ? tk_vocab_spell(vocab, id, spelling, size, err) : TK_OK;
}

static tk_status read_added_token(tk_vocab *vocab, int32_t id, const json_t *node, tk_error *err)
{
    const json_t *content = json_object_get(node, "content"), *normalized = json_object_get(node, "normalized");
    if (!json_is_string(content)) return tk_fail(err, TK_INVALID, "an added token has no \"content\"");
    if (is_flagged(node, "single_word"))
        return tk_fail(err, TK_UNSUPPORTED, "added token \"%.80s\": single_word is not supported",
                       json_string_value(content));
    TK_TRY(spell(vocab, id, json_string_value(content), json_string_length(content), err));
    tk_token *token = &vocab->tokens[id];
    const bool special = is_flagged(node, "special") || token->kind == TK_TOKEN_CONTROL;
    tk_vocab_mark_added(vocab, id, special);
    token->strips_left = is_flagged(node, "lstrip");
    token->strips_right = is_flagged(node, "rstrip");
    token->matches_normalized = json_is_boolean(normalized) ? json_is_true(normalized) : !special;
    token->matches_raw = !token->matches_normalized;
    return TK_OK;
}

static tk_status read_scored_tokens(tk_tokenizer *tokenizer, const json_t *list, tk_error *err)
{
    float *scores = tokenizer->subwords.scores = tk_calloc((size_t)tokenizer->vocab.size, sizeof *scores);
    if (!scores) return tk_fail_memory(err, "reading the vocabulary");
    for (size_t id = 0; id < json_array_size(list); id++) {
        const json_t *entry = json_array_get(list, id), *text = json_array_get(entry, 0);
        if (!json_is_string(text) || !json_is_number(json_array_get(entry, 1)))
            return tk_fail(err, TK_INVALID, "token %zu is not a spelling and a score", id);
        TK_TRY(spell(&tokenizer->vocab, (int32_t)id, json_string_value(text), json_string_length(text), err));
        scores[id] = (float)json_number_value(json_array_get(entry, 1));
    }
    return TK_OK;
}

static tk_status read_tokens(tk_tokenizer *tokenizer, json_t *const files[N_FILES], tk_error *err)
{
    tk_vocab *vocab = &tokenizer->vocab;
    json_t *spellings = json_object_get(json_object_get(files[TOKENIZER], "model"), "vocab");
    json_t *configured = json_object_get(files[TOKENIZER_CONFIG], "added_tokens_decoder");
    const json_t *added = json_object_get(files[TOKENIZER], "added_tokens");
    TK_TRY(tk_vocab_init(vocab, count_ids(spellings, added, configured), err));
    if (tokenizer->subwords.kind == TK_UNIGRAM) TK_TRY(read_scored_tokens(tokenizer, spellings, err));

    const char *key;
    size_t key_size;
    json_t *value;
    json_object_keylen_foreach (spellings, key, key_size, value) TK_TRY(spell(vocab, as_id(value), key, key_size, err));
    for (size_t i = 0; i < json_array_size(added); i++) {
        value = json_array_get(added, i);
        TK_TRY(read_added_token(vocab, as_id(json_object_get(value, "id")), value, err));
    }
    /* Some models list a few added tokens only here. Where the two files spell an id differently, the first wins. */
    json_object_foreach (configured, key, value) {
        const int32_t id = key_as_id(key);
        const json_t *content = json_object_get(value, "content");
        if (id >= 0 && json_is_string(content) &&
            is_free_for(vocab, id, json_string_value(content), json_string_length(content)))
            TK_TRY(read_added_token(vocab, id, value, err));
    }
    tk_vocab_index(vocab);
    return TK_OK;
}

/* A side file spells a token as a string or as an object with "content". -1 if the vocabulary lacks it. */
static int32_t find_spelled(const tk_vocab *vocab, const json_t *value)
{
    if (json_is_object(value)) value = json_object_get(value, "content");
    return json_is_string(value) ? tk_vocab_find(vocab, json_string_value(value), json_string_length(value)) : -1;
}

/* Reads the token, or list of tokens, that one side file names as its BOS or its ends. Sets *first if it is -1. */
static tk_status read_named(tk_vocab *vocab, json_t *const files[N_FILES], int file, bool ends, int32_t *first,
                            tk_error *err)
{
    static const char *const keys[2][2] = {{"bos_token", "bos_token_id"}, {"eos_token", "eos_token_id"}};
    const bool by_id = file == GENERATION_CONFIG || file == MODEL_CONFIG;
    const char *key = keys[ends][by_id];
    const json_t *value = json_object_get(files[file], key);
    if (!tk_value_given(value)) value = json_object_get(json_object_get(files[file], "text_config"), key);
    const size_t count = json_is_array(value) ? json_array_size(value) : tk_value_given(value);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (json_integer_value(item) == -1) continue; /* says "none" */
        const int32_t id = by_id ? as_id(item) : find_spelled(vocab, item);
        if (id < 0 || id >= vocab->size)
            return tk_fail(err, TK_INVALID, "%s: %s is not in the vocabulary of %d tokens", file_names[file], key,
                           vocab->size);
        if (*first < 0) *first = id;
        if (ends) tk_vocab_mark_end(vocab, id);
    }
    return TK_OK;
}

static tk_status read_named_tokens(tk_tokenizer *tokenizer, json_t *const files[N_FILES], tk_error *err)
{
    tk_vocab *vocab = &tokenizer->vocab;
    /* config.json often keeps a base model's ids, so generation_config.json overrules it, as in transformers. */
    const bool overruled = tk_value_given(json_object_get(files[GENERATION_CONFIG], "eos_token_id"));
    for (int file = TOKENIZER_CONFIG; file < N_FILES; file++) {
        if (tokenizer->bos < 0) TK_TRY(read_named(vocab, files, file, false, &tokenizer->bos, err));
        if (file != MODEL_CONFIG || !overruled) TK_TRY(read_named(vocab, files, file, true, &tokenizer->eos, err));
    }
    const json_t *suppressed = json_object_get(files[GENERATION_CONFIG], "suppress_tokens");
    for (size_t i = 0; i < json_array_size(suppressed); i++)
        TK_TRY(tk_tokenizer_suppress(tokenizer, as_id(json_array_get(suppressed, i)), err));
    if (tokenizer->bos < 0) return TK_OK;
    tk_vocab_mark_named(vocab, tokenizer->bos);
    tokenizer->adds_bos |= is_flagged(files[TOKENIZER_CONFIG], "add_bos_token");
    return TK_OK;
}

static void read_options(tk_tokenizer *tokenizer, const json_t *model)
{
    tk_bpe *bpe = &tokenizer->bpe;
    bpe->byte_fallback = is_flagged(model, "byte_fallback");
    bpe->whole_words = is_flagged(model, "ignore_merges");
    bpe->fuse_unknown = is_flagged(model, "fuse_unk");
    bpe->unknown = find_spelled(&tokenizer->vocab, json_object_get(model, "unk_token"));
    if (tokenizer->subwords.kind == TK_WORDPIECE) tokenizer->subwords.unknown = bpe->unknown;
    tk_bpe_find_bytes(bpe, &tokenizer->vocab);
}

/* Older files write "a b", newer ones ["a", "b"]. */
static bool read_merge(const void *list, size_t index, tk_spelling pair[2])
{
    const json_t *merge = json_array_get(list, index);
    if (json_is_string(merge)) return tk_bpe_split_merge(json_string_value(merge), json_string_length(merge), pair);
    for (size_t i = 0; i < 2; i++) {
        const json_t *half = json_array_get(merge, i);
        pair[i] = (tk_spelling){json_string_value(half), json_string_length(half)};
    }
    return json_array_size(merge) == 2 && pair[0].data && pair[1].data;
}

static tk_status read_files(tk_tokenizer *tokenizer, json_t *const files[N_FILES], tk_error *err)
{
    const json_t *model = json_object_get(files[TOKENIZER], "model"), *merges = json_object_get(model, "merges");
    tk_status status = check_model(&tokenizer->subwords, model, err);
    if (status == TK_OK) status = read_tokens(tokenizer, files, err);
    if (status == TK_OK && is_flagged(files[SENTENCE_CONFIG], "do_lower_case"))
        status = tk_pipeline_add_bert_normalizer(&tokenizer->normalizer, (tk_bert_rules){.lowers = true}, err);
    if (status == TK_OK) status = tk_tokenizer_read_steps(tokenizer, files[TOKENIZER], err);
    if (status == TK_OK) {
        read_options(tokenizer, model);
        TK_TRY(read_named_tokens(tokenizer, files, err)); /* names its own files */
        tk_tokenizer_mark_known(tokenizer);
        if (tokenizer->subwords.kind) return TK_OK;
        status =
            tk_bpe_read_merges(&tokenizer->bpe, &tokenizer->vocab, read_merge, merges, json_array_size(merges), err);
    }
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", file_names[TOKENIZER]);
}

tk_status tk_tokenizer_read_folder(tk_tokenizer *tokenizer, const tk_model_file *model_file, tk_error *err)
{
    json_t *files[N_FILES] = {0};
    tk_status status = TK_OK;
    for (int file = 0; file < N_FILES && status == TK_OK; file++) {
        status = tk_model_file_read_json(model_file, file_names[file], &files[file], err);
        if (status == TK_NOT_FOUND && file != TOKENIZER) status = TK_OK;
    }
    if (status == TK_OK) {
        status = read_files(tokenizer, files, err);
        if (status != TK_OK) tk_fail_within(err, status, "%s", tk_model_file_path(model_file));
    }
    for (int file = 0; file < N_FILES; file++) json_decref(files[file]);
    return status;
}
