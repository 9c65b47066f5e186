/* A tokenizer from GGUF metadata. The file only names its pre-tokenizer, so what each name means is listed here. */
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "text/tokenizer/parts.h"

#define KEY(name) "tokenizer.ggml." name

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define WHITESPACE "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PLAIN_WORDS(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" WHITESPACE
#define MARKED_WORDS CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" WHITESPACE
#define CASED_WORDS(ending, digits)                                                                       \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits "|" SYMBOLS "[\\r\\n/" \
               "]*|" WHITESPACE

typedef struct {
    const char *names[5];
    const char *patterns[6]; /* each cuts up the words of the one before */
    bool nfc, whole_words, adds_bos;
} known_pre_tokenizer;

static const known_pre_tokenizer known_pre_tokenizers[] = {
    {.names = {"llama-bpe", "llama3", "llama-v3", "lfm2"},
     .patterns = {PLAIN_WORDS("\\p{N}{1,3}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = {"dbrx", "smaug-bpe"}, .patterns = {PLAIN_WORDS("\\p{N}{1,3}")}},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {PLAIN_WORDS("\\p{N}")}, .nfc = true},
    {.names = {"qwen35"}, .patterns = {MARKED_WORDS}, .nfc = true},
    {.names = {"tekken", "pixtral"}, .patterns = {CASED_WORDS("", "\\p{N}")}, .whole_words = true, .adds_bos = true},
    {.names = {"gpt-4o"}, .patterns = {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {.names = {"smollm", "starcoder", "refact"}, .patterns = {TK_DIGIT_PATTERN, TK_GPT2_PATTERN}},
    {.names = {"gpt-2", "roberta-bpe", "granite-docling"}, .patterns = {TK_GPT2_PATTERN}},
    {.names = {"deepseek-coder"},
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", TK_DIGIT_PATTERN},
     .adds_bos = true},
};

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };

typedef struct {
    char text[128];
} short_text;

/* Empty if the key is absent or no string. */
static short_text read_name(const tk_gguf *gguf, const char *key)
{
    short_text name;
    tk_gguf_string value = {"", 0};
    tk_gguf_text(tk_gguf_find(gguf, key), 0, &value);
    snprintf(name.text, sizeof name.text, "%.*s", (int)TK_MIN(value.size, sizeof name.text - 1), value.data);
    return name;
}

static bool read_flag(const tk_gguf *gguf, const char *key, bool fallback)
{
    int64_t value = fallback;
    tk_gguf_int(tk_gguf_find(gguf, key), 0, &value);
    return value != 0;
}

/* Leaves *id alone if the key is absent. */
static tk_status read_id(const tk_gguf *gguf, const char *key, size_t index, const tk_vocab *vocab, int32_t *id,
                         tk_error *err)
{
    const tk_gguf_value *value = tk_gguf_find(gguf, key);
    int64_t number;
    if (!value) return TK_OK;
    if (!tk_gguf_int(value, index, &number)) return tk_fail(err, TK_INVALID, "%s is not an integer", key);
    const bool none = number == -1 || number == UINT32_MAX;
    if (!none && (number < 0 || number >= vocab->size))
        return tk_fail(err, TK_INVALID, "%s is %lld, outside the vocabulary of %d tokens", key, (long long)number,
                       vocab->size);
    *id = none ? -1 : (int32_t)number;
    return TK_OK;
}

static bool has_llama3_vocabulary(const tk_gguf *gguf)
{
    static const char END[] = "<|eot_id|>";
    tk_gguf_string token;
    return tk_gguf_text(tk_gguf_find(gguf, KEY("tokens")), 128009, &token) && token.size == strlen(END) &&
           memcmp(token.data, END, token.size) == 0;
}

/* Ollama's converter writes "default" for a tokenizer that it does not know, and early files name none. Where all
 * models of an architecture split alike, that says which it is. */
static short_text read_pre_tokenizer_name(const tk_gguf *gguf)
{
    static const struct {
        const char *architecture;
        short_text name;
    } usual[] = {
        {"gptoss", {"gpt-4o"}}, {"gpt-oss", {"gpt-4o"}},   {"mistral3", {"tekken"}}, {"lfm2", {"lfm2"}},
        {"lfm2moe", {"lfm2"}},  {"qwen2", {"qwen2"}},      {"qwen3", {"qwen2"}},     {"qwen3moe", {"qwen2"}},
        {"qwen3vl", {"qwen2"}}, {"qwen3vlmoe", {"qwen2"}}, {"qwen35", {"qwen35"}},   {"qwen35moe", {"qwen35"}},
    };
    const short_text name = read_name(gguf, KEY("pre")), architecture = read_name(gguf, "general.architecture");
    if (name.text[0] && strcmp(name.text, "default") != 0) return name;
    for (size_t i = 0; i < TK_COUNT(usual); i++)
        if (strcmp(architecture.text, usual[i].architecture) == 0) return usual[i].name;
    return has_llama3_vocabulary(gguf) ? (short_text){"llama-bpe"} : name;
}

static tk_status choose_pre_tokenizer(const tk_gguf *gguf, const known_pre_tokenizer **out, tk_error *err)
{
    const short_text name = read_pre_tokenizer_name(gguf);
    char supported[512] = "";
    for (size_t i = 0; i < TK_COUNT(known_pre_tokenizers); i++) {
        *out = &known_pre_tokenizers[i];
        for (const char *const *known = (*out)->names; *known; known++) {
            if (strcmp(*known, name.text) == 0) return TK_OK;
            const size_t used = strlen(supported);
            snprintf(supported + used, sizeof supported - used, "%s%s", used ? ", " : "", *known);
        }
    }
    if (!name.text[0])
        return tk_fail(err, TK_UNSUPPORTED,
                       "the pre-tokenizer is not named in " KEY("pre") ": convert the model again");
    return tk_fail(err, TK_UNSUPPORTED, "pre-tokenizer \"%s\" is not supported; these are: %s", name.text, supported);
}

static tk_status set_up_byte_level(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const known_pre_tokenizer *known;
    TK_TRY(choose_pre_tokenizer(gguf, &known, err));
    tokenizer->bpe.byte_level = true;
    tokenizer->bpe.whole_words = known->whole_words;
    tokenizer->adds_bos = known->adds_bos;
    if (read_flag(gguf, KEY("normalizer.nfc"), known->nfc))
        TK_TRY(tk_pipeline_add(&tokenizer->normalizer, (tk_text_step){TK_STEP_NORMALIZE, .form = TK_NFC}, err));
    for (const char *const *pattern = known->patterns; *pattern; pattern++)
        TK_TRY(tk_pipeline_add(&tokenizer->pre_tokenizer, (tk_text_step){TK_STEP_SPLIT, .pattern = *pattern}, err));
    return TK_OK;
}

/* Gemma 4 spells as SentencePiece does, but merges by rank. Ollama's files say so only in the pre-tokenizer. */
static bool is_gemma4(const tk_gguf *gguf)
{
    return strcmp(read_name(gguf, KEY("model")).text, "gemma4") == 0 ||
           strcmp(read_name(gguf, KEY("pre")).text, "gemma4") == 0;
}

static tk_status set_up_sentencepiece(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    tokenizer->bpe.byte_fallback = tokenizer->bpe.fuse_unknown = true;
    tokenizer->adds_bos = true;
    TK_TRY(tk_pipeline_add_metaspace(&tokenizer->normalizer, "never", err));
    /* No Gemma has the prefix, and Ollama's files do not say so. */
    const bool is_gemma = is_gemma4(gguf) || strncmp(read_name(gguf, "general.architecture").text, "gemma", 5) == 0;
    if (is_gemma || !read_flag(gguf, KEY("add_space_prefix"), true)) return TK_OK;
    const short_text scheme = read_name(gguf, KEY("metaspace.prepend_scheme"));
    if (scheme.text[0]) return tk_pipeline_add_metaspace(&tokenizer->pre_tokenizer, scheme.text, err);
    const tk_text_step prefix = {TK_STEP_PREFIX, .text = TK_SPACE_MARK, .rule = TK_PREFIX_ALWAYS};
    return tk_pipeline_add(&tokenizer->pre_tokenizer, prefix, err);
}

/* Converters fill the vocabulary up to the model's size with these, and old ones gave them other types. */
static bool is_padding(tk_gguf_string spelling, int32_t id)
{
    char padding[32];
    const size_t size = (size_t)snprintf(padding, sizeof padding, "[PAD%d]", id);
    return spelling.size == size && memcmp(spelling.data, padding, size) == 0;
}

/* Converters turn the marks in Gemma's runs of spaces into plain spaces. This turns them back, and has the token match
 * either way. */
static tk_status spell_with_marks(tk_vocab *vocab, int32_t id, tk_gguf_string spelling, tk_error *err)
{
    tk_buffer marked = {0};
    for (size_t i = 0; i < spelling.size; i++)
        if (spelling.data[i] == ' ')
            tk_buffer_append_text(&marked, TK_SPACE_MARK);
        else
            tk_buffer_append(&marked, spelling.data + i, 1);
    const tk_status status = marked.failed ? tk_fail_memory(err, "reading the vocabulary")
                                           : tk_vocab_spell(vocab, id, marked.data, marked.size, err);
    tk_buffer_free(&marked);
    vocab->tokens[id].matches_normalized = true;
    return status;
}

static tk_status read_token(tk_tokenizer *tokenizer, int32_t id, tk_gguf_string spelling, int64_t type, tk_error *err)
{
    tk_vocab *vocab = &tokenizer->vocab;
    if (type == TYPE_NORMAL || type == TYPE_BYTE) return tk_vocab_spell(vocab, id, spelling.data, spelling.size, err);
    if (type == TYPE_UNUSED || is_padding(spelling, id)) return TK_OK;
    if (type != TYPE_UNKNOWN && type != TYPE_CONTROL && type != TYPE_USER_DEFINED)
        return tk_fail(err, TK_INVALID, "token %d has type %lld: want 1 to 6", id, (long long)type);
    if (type == TYPE_USER_DEFINED && !tokenizer->bpe.byte_level && memchr(spelling.data, ' ', spelling.size))
        TK_TRY(spell_with_marks(vocab, id, spelling, err));
    else
        TK_TRY(tk_vocab_spell(vocab, id, spelling.data, spelling.size, err));
    tk_vocab_mark_added(vocab, id, type != TYPE_USER_DEFINED);
    return TK_OK;
}

static tk_status read_tokens(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const tk_gguf_value *tokens = tk_gguf_find(gguf, KEY("tokens")), *types = tk_gguf_find(gguf, KEY("token_type"));
    if (!tokens) return tk_fail(err, TK_INVALID, KEY("tokens") " is missing");
    TK_TRY(tk_vocab_init(&tokenizer->vocab, tk_gguf_length(tokens), err));
    for (int32_t id = 0; id < tokenizer->vocab.size; id++) {
        tk_gguf_string spelling;
        int64_t type = TYPE_NORMAL;
        if (!tk_gguf_text(tokens, (size_t)id, &spelling))
            return tk_fail(err, TK_INVALID, KEY("tokens") " is not a list of strings");
        if (types && !tk_gguf_int(types, (size_t)id, &type))
            return tk_fail(err, TK_INVALID, KEY("token_type") " has no integer for token %d", id);
        TK_TRY(read_token(tokenizer, id, spelling, type, err));
    }
    tk_vocab_index(&tokenizer->vocab);
    return TK_OK;
}

/* SentencePiece's usual token, for a file that gives no id. Gemma's <s> and </s> are HTML tags, and it has others. */
static int32_t find_default(const tk_vocab *vocab, const char *gemma_spelling, const char *spelling)
{
    int32_t id = tk_vocab_find(vocab, gemma_spelling, strlen(gemma_spelling));
    if (id < 0) id = tk_vocab_find(vocab, spelling, strlen(spelling));
    return id >= 0 && vocab->tokens[id].kind != TK_TOKEN_ADDED ? id : -1;
}

static tk_status read_other_ends(tk_vocab *vocab, const tk_gguf *gguf, tk_error *err)
{
    static const char *const KEYS[] = {KEY("eot_token_id"),     KEY("eom_token_id"),     KEY("eos_token_ids"),
                                       KEY("fim_pad_token_id"), KEY("fim_rep_token_id"), KEY("fim_sep_token_id")};
    for (size_t i = 0; i < TK_COUNT(KEYS); i++) {
        const tk_gguf_value *value = tk_gguf_find(gguf, KEYS[i]);
        for (size_t index = 0; value && index < tk_gguf_length(value); index++) {
            int32_t id = -1;
            TK_TRY(read_id(gguf, KEYS[i], index, vocab, &id, err));
            if (id >= 0) tk_vocab_mark_end(vocab, id);
        }
    }
    return TK_OK;
}

static tk_status read_named_tokens(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    tk_vocab *vocab = &tokenizer->vocab;
    if (!tokenizer->bpe.byte_level) {
        tokenizer->bos = find_default(vocab, "<bos>", "<s>");
        tokenizer->eos = find_default(vocab, "<eos>", "</s>");
        tokenizer->bpe.unknown = find_default(vocab, "<unk>", "<unk>");
        TK_TRY(read_id(gguf, KEY("unknown_token_id"), 0, vocab, &tokenizer->bpe.unknown, err));
    }
    TK_TRY(read_id(gguf, KEY("bos_token_id"), 0, vocab, &tokenizer->bos, err));
    TK_TRY(read_id(gguf, KEY("eos_token_id"), 0, vocab, &tokenizer->eos, err));
    if (tokenizer->eos >= 0) tk_vocab_mark_end(vocab, tokenizer->eos);
    TK_TRY(read_other_ends(vocab, gguf, err));
    const tk_gguf_value *suppressed = tk_gguf_find(gguf, KEY("suppress_tokens"));
    int64_t id;
    for (size_t i = 0; tk_gguf_int(suppressed, i, &id); i++) TK_TRY(tk_tokenizer_suppress(tokenizer, id, err));
    if (tokenizer->bos >= 0) tk_vocab_mark_named(vocab, tokenizer->bos);
    tokenizer->adds_bos =
        tokenizer->bos >= 0 && (is_gemma4(gguf) || read_flag(gguf, KEY("add_bos_token"), tokenizer->adds_bos));
    if (read_flag(gguf, KEY("add_eos_token"), false)) tokenizer->closer = tokenizer->eos;
    tokenizer->doubles_separator = true; /* of pairs, only WordPiece's have a single one */
    tk_tokenizer_mark_known(tokenizer);
    return TK_OK;
}

/* Phi-3's added tokens swallow the whitespace after them, which GGUF has no field for. Some conversions call its
 * architecture llama, so the model's name counts too. */
static void restore_phi3_stripping(tk_vocab *vocab, const tk_gguf *gguf)
{
    const short_text name = read_name(gguf, "general.name"), architecture = read_name(gguf, "general.architecture");
    if (strcmp(architecture.text, "phi3") != 0 && !strcasestr(name.text, "phi-3") && !strcasestr(name.text, "phi 3") &&
        !strcasestr(name.text, "phi3"))
        return;
    for (int32_t id = 0; id < vocab->size; id++)
        vocab->tokens[id].strips_right = vocab->tokens[id].matches_raw && !tk_vocab_is_spelled(vocab, id, "<unk>") &&
                                         !tk_vocab_is_spelled(vocab, id, "<s>") &&
                                         !tk_vocab_is_spelled(vocab, id, "<|endoftext|>");
}

static bool read_merge(const void *list, size_t index, tk_spelling pair[2])
{
    tk_gguf_string line;
    return tk_gguf_text(list, index, &line) && tk_bpe_split_merge(line.data, line.size, pair);
}

static tk_status read_merges(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const tk_gguf_value *merges = tk_gguf_find(gguf, KEY("merges"));
    if (!merges) return tk_fail(err, TK_INVALID, KEY("merges") " is missing");
    return tk_bpe_read_merges(&tokenizer->bpe, &tokenizer->vocab, read_merge, merges, tk_gguf_length(merges), err);
}

static tk_status read_scores(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const tk_gguf_value *scores = tk_gguf_find(gguf, KEY("scores"));
    TK_TRY(tk_bpe_reserve_scores(&tokenizer->bpe, &tokenizer->vocab, err));
    for (int32_t id = 0; id < tokenizer->vocab.size; id++) {
        double score;
        if (!tk_gguf_number(scores, (size_t)id, &score) || isnan(score))
            return tk_fail(err, TK_INVALID, KEY("scores") " has no number for token %d", id);
        tk_bpe_set_score(&tokenizer->bpe, id, (float)score);
    }
    return TK_OK;
}

static int32_t find_spelled(const tk_vocab *vocab, const char *spelling)
{
    return tk_vocab_find(vocab, spelling, strlen(spelling));
}

/* Converters drop the ## of a continuation, and mark the other tokens instead. */
static tk_status read_wordpiece(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const bool lowers = read_flag(gguf, KEY("normalizer.lowercase"), true);
    const tk_bert_rules rules = {true, true, read_flag(gguf, KEY("normalizer.strip_accents"), lowers), lowers};
    TK_TRY(tk_pipeline_add_bert_normalizer(&tokenizer->normalizer, rules, err));
    TK_TRY(tk_pipeline_add_bert_split(&tokenizer->pre_tokenizer, err));
    TK_TRY(read_tokens(tokenizer, gguf, err));
    const tk_vocab *vocab = &tokenizer->vocab;
    tokenizer->subwords = (tk_subwords){TK_WORDPIECE, find_spelled(vocab, "[UNK]"), .start_mark = TK_SPACE_MARK,
                                        .continuation_mark = "", .max_characters = TK_WORDPIECE_CHARACTERS};
    tokenizer->bos = find_spelled(vocab, "[CLS]");
    tokenizer->closer = find_spelled(vocab, "[SEP]");
    TK_TRY(read_id(gguf, KEY("unknown_token_id"), 0, vocab, &tokenizer->subwords.unknown, err));
    if (tokenizer->bos < 0) TK_TRY(read_id(gguf, KEY("bos_token_id"), 0, vocab, &tokenizer->bos, err));
    TK_TRY(read_id(gguf, KEY("seperator_token_id"), 0, vocab, &tokenizer->closer, err)); /* spelled so */
    tokenizer->adds_bos = tokenizer->bos >= 0;
    return TK_OK;
}

static tk_status set_up_unigram(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const tk_gguf_value *bytes = tk_gguf_find(gguf, KEY("precompiled_charsmap"));
    tk_buffer map = {0};
    int64_t byte;
    for (size_t i = 0; tk_gguf_int(bytes, i, &byte); i++) tk_buffer_append(&map, &(uint8_t){(uint8_t)byte}, 1);
    TK_TRY(tk_pipeline_add_charsmap(&tokenizer->normalizer, map, err));
    tk_pipeline *words = &tokenizer->pre_tokenizer;
    if (read_flag(gguf, KEY("remove_extra_whitespaces"), false))
        TK_TRY(tk_pipeline_add(
            words, (tk_text_step){TK_STEP_SPLIT, .pattern = TK_SPACES_PATTERN, .behavior = TK_SPLIT_REMOVED}, err));
    return tk_pipeline_add_metaspace(words, read_flag(gguf, KEY("add_space_prefix"), true) ? "always" : "never", err);
}

/* The format calls it "t5", but of its users troika runs only XLM-RoBERTa, which always has both ends. */
static tk_status read_unigram(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    TK_TRY(set_up_unigram(tokenizer, gguf, err));
    TK_TRY(read_tokens(tokenizer, gguf, err));
    TK_TRY(read_named_tokens(tokenizer, gguf, err));
    tokenizer->adds_bos = tokenizer->bos >= 0;
    tokenizer->closer = tokenizer->eos;
    float *scores = tk_calloc((size_t)tokenizer->vocab.size, sizeof *scores);
    tokenizer->subwords = (tk_subwords){TK_UNIGRAM, tokenizer->bpe.unknown, .scores = scores};
    if (!scores) return tk_fail_memory(err, "reading the vocabulary");
    const tk_gguf_value *stored = tk_gguf_find(gguf, KEY("scores"));
    for (int32_t id = 0; id < tokenizer->vocab.size; id++) {
        double score;
        if (!tk_gguf_number(stored, (size_t)id, &score))
            return tk_fail(err, TK_INVALID, KEY("scores") " has no number for token %d", id);
        scores[id] = (float)score;
    }
    return TK_OK;
}

tk_status tk_tokenizer_read_gguf(tk_tokenizer *tokenizer, const tk_gguf *gguf, tk_error *err)
{
    const short_text model = read_name(gguf, KEY("model"));
    const bool byte_level = strcmp(model.text, "gpt2") == 0;
    if (!model.text[0]) return tk_fail(err, TK_INVALID, "there is no tokenizer: " KEY("model") " is missing");
    if (strcmp(model.text, "bert") == 0) return read_wordpiece(tokenizer, gguf, err);
    if (strcmp(model.text, "t5") == 0) return read_unigram(tokenizer, gguf, err);
    if (!byte_level && strcmp(model.text, "llama") != 0 && strcmp(model.text, "gemma4") != 0)
        return tk_fail(err, TK_UNSUPPORTED,
                       "tokenizer \"%s\" is not supported; these are: gpt2, llama, gemma4, bert, t5", model.text);
    TK_TRY(byte_level ? set_up_byte_level(tokenizer, gguf, err) : set_up_sentencepiece(tokenizer, gguf, err));
    TK_TRY(read_tokens(tokenizer, gguf, err));
    tk_bpe_find_bytes(&tokenizer->bpe, &tokenizer->vocab);
    TK_TRY(read_named_tokens(tokenizer, gguf, err));
    if (byte_level || is_gemma4(gguf)) return read_merges(tokenizer, gguf, err);
    restore_phi3_stripping(&tokenizer->vocab, gguf);
    return read_scores(tokenizer, gguf, err);
}
