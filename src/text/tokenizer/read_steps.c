/* The normalizer, pre-tokenizer and post-processor of a tokenizer.json. */
#include <nettle/base64.h>

#include "base/util.h"
#include "text/tokenizer/parts.h"

#define MAX_NESTING 8

static const char *const form_names[] = {[TK_NFC] = "NFC", [TK_NFD] = "NFD", [TK_NFKC] = "NFKC", [TK_NFKD] = "NFKD"};

static const char *const behavior_names[] = {
    [TK_SPLIT_ISOLATED] = "Isolated",
    [TK_SPLIT_REMOVED] = "Removed",
    [TK_SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
    [TK_SPLIT_WITH_NEXT] = "MergedWithNext",
    [TK_SPLIT_CONTIGUOUS] = "Contiguous",
};

typedef tk_status (*step_reader)(tk_tokenizer *tokenizer, const json_t *node, const char *type, tk_error *err);

static int index_of(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0) return (int)i;
    return -1;
}

static tk_status read_string(const json_t *node, const char *key, const char **out, tk_error *err)
{
    const json_t *value = json_object_get(node, key);
    *out = json_string_value(value);
    if (!*out) return tk_fail(err, TK_INVALID, "\"%s\" is missing or not a string", key);
    if (strlen(*out) != json_string_length(value)) return tk_fail(err, TK_UNSUPPORTED, "\"%s\" holds a NUL", key);
    return TK_OK;
}

static bool read_flag(const json_t *node, const char *key, bool fallback)
{
    const json_t *value = json_object_get(node, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

static tk_status read_pattern(const json_t *node, tk_text_step *step, tk_error *err)
{
    const json_t *pattern = json_object_get(node, "pattern");
    step->literal = json_object_get(pattern, "String") != NULL;
    return read_string(pattern, step->literal ? "String" : "Regex", &step->pattern, err);
}

static tk_status read_bert_normalizer(tk_pipeline *pipeline, const json_t *node, tk_error *err)
{
    const bool lowers = read_flag(node, "lowercase", true);
    const tk_bert_rules rules = {read_flag(node, "clean_text", true), read_flag(node, "handle_chinese_chars", true),
                                 read_flag(node, "strip_accents", lowers), lowers};
    return tk_pipeline_add_bert_normalizer(pipeline, rules, err);
}

static tk_status read_charsmap(tk_pipeline *pipeline, const json_t *node, tk_error *err)
{
    const char *text;
    TK_TRY(read_string(node, "precompiled_charsmap", &text, err));
    tk_buffer map = {0};
    tk_buffer_append_text(&map, text); /* for room: the bytes are fewer than their spelling */
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t size = map.size;
    if (!map.failed && size &&
        !(base64_decode_update(&decoder, &size, (uint8_t *)map.data, map.size, text) &&
          base64_decode_final(&decoder))) {
        tk_buffer_free(&map);
        return tk_fail(err, TK_INVALID, "precompiled_charsmap is not base64");
    }
    tk_buffer_truncate(&map, size);
    return tk_pipeline_add_charsmap(pipeline, map, err);
}

static tk_status read_normalizer(tk_tokenizer *tokenizer, const json_t *node, const char *type, tk_error *err)
{
    const int form = index_of(type, form_names, TK_COUNT(form_names));
    tk_text_step step;
    if (form >= 0) {
        step = (tk_text_step){TK_STEP_NORMALIZE, .form = (tk_normal_form)form};
    } else if (strcmp(type, "Replace") == 0) {
        step = (tk_text_step){.kind = TK_STEP_REPLACE};
        TK_TRY(read_pattern(node, &step, err));
        TK_TRY(read_string(node, "content", &step.text, err));
    } else if (strcmp(type, "Prepend") == 0) {
        step = (tk_text_step){TK_STEP_PREFIX, .rule = TK_PREFIX_ALWAYS};
        TK_TRY(read_string(node, "prepend", &step.text, err));
    } else if (strcmp(type, "Strip") == 0) {
        step = (tk_text_step){TK_STEP_STRIP, .left = read_flag(node, "strip_left", true),
                              .right = read_flag(node, "strip_right", true)};
    } else if (strcmp(type, "BertNormalizer") == 0) {
        return read_bert_normalizer(&tokenizer->normalizer, node, err);
    } else if (strcmp(type, "Precompiled") == 0) {
        return read_charsmap(&tokenizer->normalizer, node, err);
    } else {
        return tk_fail(err, TK_UNSUPPORTED,
                       "\"%.60s\" is not supported; these are: NFC, NFD, NFKC, NFKD, Replace, Prepend, Strip, "
                       "BertNormalizer, Precompiled, Sequence",
                       type);
    }
    return tk_pipeline_add(&tokenizer->normalizer, step, err);
}

static tk_status read_split(tk_pipeline *pipeline, const json_t *node, tk_error *err)
{
    const char *name;
    TK_TRY(read_string(node, "behavior", &name, err));
    const int behavior = index_of(name, behavior_names, TK_COUNT(behavior_names));
    if (behavior < 0) return tk_fail(err, TK_UNSUPPORTED, "Split behavior \"%.60s\" is not supported", name);
    tk_text_step step = {TK_STEP_SPLIT, .behavior = (tk_split_behavior)behavior,
                         .invert = read_flag(node, "invert", false)};
    TK_TRY(read_pattern(node, &step, err));
    return tk_pipeline_add(pipeline, step, err);
}

static tk_status read_byte_level(tk_pipeline *pipeline, const json_t *node, tk_error *err)
{
    if (read_flag(node, "add_prefix_space", true))
        TK_TRY(
            tk_pipeline_add(pipeline, (tk_text_step){TK_STEP_PREFIX, .text = " ", .rule = TK_PREFIX_IF_MISSING}, err));
    if (!read_flag(node, "use_regex", true)) return TK_OK;
    return tk_pipeline_add(pipeline, (tk_text_step){TK_STEP_SPLIT, .pattern = TK_GPT2_PATTERN}, err);
}

static tk_status read_digits(tk_pipeline *pipeline, const json_t *node, tk_error *err)
{
    const char *pattern = read_flag(node, "individual_digits", false) ? TK_DIGIT_PATTERN : TK_DIGIT_PATTERN "+";
    return tk_pipeline_add(pipeline, (tk_text_step){TK_STEP_SPLIT, .pattern = pattern}, err);
}

static tk_status read_metaspace(tk_pipeline *pipeline, const json_t *node, tk_error *err)
{
    const char *mark, *scheme = json_string_value(json_object_get(node, "prepend_scheme"));
    TK_TRY(read_string(node, "replacement", &mark, err));
    if (strcmp(mark, TK_SPACE_MARK) != 0)
        return tk_fail(err, TK_UNSUPPORTED, "Metaspace replacement \"%.60s\" is not supported", mark);
    if (!read_flag(node, "add_prefix_space", true)) scheme = "never"; /* how older files say it */
    TK_TRY(tk_pipeline_add_metaspace(pipeline, scheme ? scheme : "always", err));
    if (!read_flag(node, "split", true)) return TK_OK;
    const tk_text_step split = {TK_STEP_SPLIT, .pattern = mark, .literal = true, .behavior = TK_SPLIT_WITH_NEXT};
    return tk_pipeline_add(pipeline, split, err);
}

static tk_status read_pre_tokenizer(tk_tokenizer *tokenizer, const json_t *node, const char *type, tk_error *err)
{
    tk_pipeline *pipeline = &tokenizer->pre_tokenizer;
    /* A later step would see the bytes' spellings, which are never written out here. */
    if (tokenizer->bpe.byte_level)
        return tk_fail(err, TK_UNSUPPORTED, "\"%.60s\" after ByteLevel is not supported", type);
    if (strcmp(type, "Split") == 0) return read_split(pipeline, node, err);
    if (strcmp(type, "Digits") == 0) return read_digits(pipeline, node, err);
    if (strcmp(type, "Metaspace") == 0) return read_metaspace(pipeline, node, err);
    if (strcmp(type, "BertPreTokenizer") == 0) return tk_pipeline_add_bert_split(pipeline, err);
    if (strcmp(type, "WhitespaceSplit") == 0)
        return tk_pipeline_add(
            pipeline, (tk_text_step){TK_STEP_SPLIT, .pattern = TK_SPACES_PATTERN, .behavior = TK_SPLIT_REMOVED}, err);
    if (strcmp(type, "ByteLevel") == 0 && tokenizer->subwords.kind)
        return tk_fail(err, TK_UNSUPPORTED, "ByteLevel is supported only with BPE");
    if (strcmp(type, "ByteLevel") == 0) {
        tokenizer->bpe.byte_level = true;
        return read_byte_level(pipeline, node, err);
    }
    return tk_fail(err, TK_UNSUPPORTED,
                   "\"%.60s\" is not supported; these are: Split, ByteLevel, Digits, Metaspace, "
                   "BertPreTokenizer, WhitespaceSplit, Sequence",
                   type);
}

static tk_status read_id(const tk_tokenizer *tokenizer, const json_t *id, const char *name, int32_t *out, tk_error *err)
{
    if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= tokenizer->vocab.size)
        return tk_fail(err, TK_INVALID, "\"%.60s\" is not one id within the vocabulary", name);
    *out = (int32_t)json_integer_value(id);
    return TK_OK;
}

static tk_status read_template_token(const tk_tokenizer *tokenizer, const json_t *node, const json_t *item,
                                     int32_t *out, tk_error *err)
{
    const char *name;
    TK_TRY(read_string(json_object_get(item, "SpecialToken"), "id", &name, err));
    const json_t *ids = json_object_get(json_object_get(json_object_get(node, "special_tokens"), name), "ids");
    return read_id(tokenizer, json_array_size(ids) == 1 ? json_array_get(ids, 0) : NULL, name, out, err);
}

static bool is_text(const json_t *items, size_t index)
{
    return json_object_get(json_array_get(items, index), "Sequence") != NULL;
}

/* The template must be the text, with at most one token before it and one after. */
static tk_status read_template(tk_tokenizer *tokenizer, const json_t *node, tk_error *err)
{
    const json_t *single = json_object_get(node, "single"), *pair = json_object_get(node, "pair");
    const size_t count = json_array_size(single), text = is_text(single, 0) ? 0 : 1;
    if (!is_text(single, text) || count > text + 2)
        return tk_fail(err, TK_UNSUPPORTED,
                       "a TemplateProcessing that adds more than a BOS and an end is not supported");
    if (text) TK_TRY(read_template_token(tokenizer, node, json_array_get(single, 0), &tokenizer->bos, err));
    tokenizer->adds_bos |= text;
    if (count == text + 1) return TK_OK;
    tokenizer->doubles_separator = is_text(pair, text + 3);
    return read_template_token(tokenizer, node, json_array_get(single, text + 1), &tokenizer->closer, err);
}

/* Older files' way to say the same. Each token is its spelling and its id. */
static tk_status read_cls_and_sep(tk_tokenizer *tokenizer, const json_t *node, bool is_roberta, tk_error *err)
{
    tokenizer->adds_bos = true;
    tokenizer->doubles_separator = is_roberta;
    TK_TRY(read_id(tokenizer, json_array_get(json_object_get(node, "cls"), 1), "cls", &tokenizer->bos, err));
    return read_id(tokenizer, json_array_get(json_object_get(node, "sep"), 1), "sep", &tokenizer->closer, err);
}

static tk_status read_post_processor(tk_tokenizer *tokenizer, const json_t *node, const char *type, tk_error *err)
{
    if (strcmp(type, "TemplateProcessing") == 0) return read_template(tokenizer, node, err);
    if (strcmp(type, "BertProcessing") == 0) return read_cls_and_sep(tokenizer, node, false, err);
    if (strcmp(type, "RobertaProcessing") == 0) return read_cls_and_sep(tokenizer, node, true, err);
    if (strcmp(type, "ByteLevel") == 0) return TK_OK; /* changes offsets only */
    return tk_fail(err, TK_UNSUPPORTED,
                   "\"%.60s\" is not supported; these are: TemplateProcessing, BertProcessing, "
                   "RobertaProcessing, ByteLevel, Sequence",
                   type);
}

static tk_status read_tree(tk_tokenizer *tokenizer, const json_t *node, const char *list_key, step_reader read_step,
                           int depth, tk_error *err)
{
    if (!node || json_is_null(node)) return TK_OK;
    const char *type;
    TK_TRY(read_string(node, "type", &type, err));
    if (strcmp(type, "Sequence") != 0) return read_step(tokenizer, node, type, err);
    if (depth == MAX_NESTING) return tk_fail(err, TK_LIMIT, "sequences nest over %d deep", MAX_NESTING);
    const json_t *list = json_object_get(node, list_key);
    if (!json_is_array(list)) return tk_fail(err, TK_INVALID, "\"%s\" is missing or not a list", list_key);
    for (size_t i = 0; i < json_array_size(list); i++)
        TK_TRY(read_tree(tokenizer, json_array_get(list, i), list_key, read_step, depth + 1, err));
    return TK_OK;
}

tk_status tk_tokenizer_read_steps(tk_tokenizer *tokenizer, const json_t *root, tk_error *err)
{
    static const struct {
        const char *key, *list_key;
        step_reader read_step;
    } sections[] = {
        {"normalizer", "normalizers", read_normalizer},
        {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
        {"post_processor", "processors", read_post_processor},
    };
    for (size_t i = 0; i < TK_COUNT(sections); i++) {
        const json_t *node = json_object_get(root, sections[i].key);
        const tk_status status = read_tree(tokenizer, node, sections[i].list_key, sections[i].read_step, 0, err);
        if (status != TK_OK) return tk_fail_within(err, status, "%s", sections[i].key);
    }
    return TK_OK;
}
