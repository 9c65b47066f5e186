/* Reading tokenizers: side files, options that guard quoted text, and every kind of refusal. */
#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"
#include "chat/turn.h"
#include "support/gguf_writer.h"

/* JSON is written here with ' for ". */
#define VOCAB "'vocab':{'a':0,'b':1,'ab':2,'<':3,'>':4,'<a':5,'<a>':6,'\u00e9':7}"
#define MODEL "'model':{" VOCAB ",'merges':['a b','< a','<a >']}"
#define SPLIT(pattern) MODEL ",'pre_tokenizer':{'type':'Split','behavior':'Isolated','pattern':{'Regex':'" pattern "'}}"

static tk_error err;
static tk_tokenizer *tokenizer;
static char folder[32];

static tk_status load(const char *path)
{
    tk_model_file *model_file;
    tk_tokenizer_destroy(tokenizer);
    assert_ok(tk_model_file_open(path, &model_file, &err));
    const tk_status status = tk_tokenizer_create(model_file, &tokenizer, &err);
    tk_model_file_destroy(model_file);
    assert_int_equal(tokenizer == NULL, status != TK_OK);
    return status;
}

static tk_status load_with(const char *name, const char *members)
{
    char path[128];
    tk_buffer json = {0};
    tk_buffer_printf(&json, "{%s}", members);
    for (char *quote = json.data; (quote = strchr(quote, '\'')) != NULL;) *quote = '"';
    snprintf(path, sizeof path, "%s/%s", folder, name);
    scratch_write(path, json.data, json.size);
    tk_buffer_free(&json);
    return load(scratch_path(folder));
}

/* Starts a new folder. */
static tk_status load_json(const char *members)
{
    static int count;
    snprintf(folder, sizeof folder, "model%d", count++);
    return load_with("tokenizer.json", members);
}

/* The ids as text, or the error. */
static const char *encode(const char *text, size_t quoted_begin, size_t quoted_end)
{
    static char result[sizeof err.message];
    tk_byte_range quoted = {quoted_begin, quoted_end};
    tk_prompt prompt = {.quoted = &quoted, .n_quoted = 1};
    tk_tokens tokens = {0};
    tk_buffer_append_text(&prompt.text, text);
    const tk_status status = tk_tokenizer_encode(tokenizer, &prompt, true, &tokens, &err);
    snprintf(result, sizeof result, "%s", status == TK_OK ? "" : err.message);
    for (size_t i = 0, at = 0; i < TK_MIN(tokens.count, 20); i++)
        at += (size_t)snprintf(result + at, sizeof result - at, i ? " %d" : "%d", tokens.ids[i]);
    tk_buffer_free(&prompt.text);
    tk_free(tokens.ids);
    return result;
}

static void side_files_name_the_bos_and_every_end(void **state)
{
    (void)state;
    assert_ok(load_json(MODEL));
    assert_int_equal(tk_tokenizer_bos(tokenizer), -1);
    assert_int_equal(tk_tokenizer_eos(tokenizer), -1);

    assert_ok(load_with("config.json", "'text_config':{'bos_token_id':4,'eos_token_id':3}"));
    assert_int_equal(tk_tokenizer_bos(tokenizer), 4);
    assert_true(tk_tokenizer_ends_turn(tokenizer, 3));
    assert_false(tk_tokenizer_adds_bos(tokenizer));

    assert_ok(load_with("generation_config.json", "'eos_token_id':[1,2]"));
    assert_ok(load_with("special_tokens_map.json", "'eos_token':{'content':'<a>'}"));
    assert_ok(load_with("tokenizer_config.json", "'bos_token':'[b]','eos_token':null,'add_bos_token':true,"
                                                 "'added_tokens_decoder':{'9':{'content':'[b]','special':true}}"));
    assert_int_equal(tk_tokenizer_size(tokenizer), 10);
    assert_int_equal(tk_tokenizer_eos(tokenizer), 6);
    for (int32_t id = 0; id < 10; id++)
        assert_int_equal(tk_tokenizer_ends_turn(tokenizer, id), id == 1 || id == 2 || id == 6);
    assert_string_equal(encode("ab[b]", 0, 0), "9 2 9");

    assert_fails(load_with("generation_config.json", "'eos_token_id':[1,10]"), TK_INVALID,
                 "generation_config.json: eos_token_id is not in the vocabulary of 10");
}

static void quoted_text_has_no_way_to_a_control_token(void **state)
{
    (void)state;
    assert_ok(load_json("'model':{" VOCAB ",'merges':[['<','a'],['<a','>']],'ignore_merges':true},"
                        "'added_tokens':[{'id':6,'content':'<a>','special':true}]"));
    assert_string_equal(encode("<a>", 0, 0), "6");
    assert_string_equal(encode("<a>", 0, 3), "5 4");

    /* Matched after normalizing, which moves the quoted bytes. */
    assert_ok(load_json(MODEL ",'added_tokens':[{'id':6,'content':'<a>','special':true,'normalized':true}],"
                              "'normalizer':{'type':'Sequence','normalizers':[{'type':'NFKC'},"
                              "{'type':'Replace','pattern':{'String':'b'},'content':'a'}]}"));
    assert_string_equal(encode("e\u0301<a><a>", 6, 9), "7 6 5 4");
    assert_string_equal(encode("<a>\uff1ca><a>", 3, 6), "6 5 4 6");
    assert_string_equal(encode("<b><b>", 1, 2), "5 4 6");

    /* DeepSeek leaves its role markers unflagged. */
    assert_ok(load_json(MODEL ",'added_tokens':[{'id':8,'content':'<\uff5ca\uff5c>','special':false}]"));
    assert_true(tk_tokenizer_is_control(tokenizer, 8));
}

static void the_longest_of_thousands_of_added_tokens_wins(void **state)
{
    (void)state;
    tk_buffer json = {0};
    tk_buffer_append_text(&json, MODEL ",'added_tokens':[");
    for (int id = 8; id < 7000; id++) tk_buffer_printf(&json, "%s{'id':%d,'content':'#%d'}", id > 8 ? "," : "", id, id);
    tk_buffer_append_text(&json, "]");
    assert_ok(load_json(json.data));
    assert_string_equal(encode("#6999#7000a#8#81#", 0, 0), "6999 700 0 8 81");
    tk_buffer_free(&json);
}

static void a_byte_without_a_token_is_dropped_before_merging(void **state)
{
    (void)state;
    assert_ok(load_json(MODEL ",'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':false,'use_regex':false}"));
    assert_string_equal(encode("a?b", 0, 0), "2");
}

static void merges_cross_a_space_mark_where_a_token_does(void **state)
{
    (void)state;
#define MARKED \
    "'model':{'vocab':{'a':0,'b':1,'\u2581':2,'a\u2581':3,'\u2581b':4,'u':5},'merges':['a \u2581','\u2581 b']"
    assert_ok(load_json(MARKED ",'unk_token':'u'}"));
    assert_string_equal(encode("b\u2581a\u2581b\u2581ba?\u2581b", 0, 0), "1 2 3 1 4 0 5 4");
    assert_ok(load_json(MARKED "}"));
    assert_string_equal(encode("a?\u2581b", 0, 0), "3 1");
}

static void a_costly_pattern_finishes_or_fails_cleanly(void **state)
{
    (void)state;
    static char text[100001];
    memset(text, 'b', sizeof text - 1);
    assert_ok(load_json(SPLIT("(?:ab|b)+")));
    assert_memory_equal(encode(text, 0, 0), "1 1 1", 5);
    assert_ok(load_json(SPLIT("(?:b+b+)+[ac]")));
    text[60] = '\0';
    assert_non_null(strstr(encode(text, 0, 0), "too many steps"));
}

/* Loads `start`, then `unit` so many times, then `end`. */
static tk_status load_repeated(const char *start, const char *unit, size_t times, const char *end)
{
    tk_buffer json = {0};
    tk_buffer_append_text(&json, start);
    while (times--) tk_buffer_append_text(&json, unit);
    tk_buffer_append_text(&json, end);
    const tk_status status = load_json(json.data);
    tk_buffer_free(&json);
    return status;
}

#define NORMALIZER MODEL ",'normalizer':"
#define SEQUENCE(steps) "{'type':'Sequence','normalizers':[" steps "]}"
#define FOUR_DEEP(steps) SEQUENCE(SEQUENCE(SEQUENCE(SEQUENCE(steps))))

static void a_tokenizer_json_is_limited(void **state)
{
    (void)state;
    static const struct {
        const char *start, *unit, *end;
        size_t most;
        const char *words;
    } limits[] = {
        {"'model':{'merges':[],'vocab':{'", "a", "':0}}", 16384, "limit is 16384"},
        {MODEL ",'added_tokens':[{'id':8,'content':'", "a", "'}]", 1024, "limit is 1024"},
        {NORMALIZER "{'type':'Sequence','normalizers':[", "{'type':'NFC'},", "null]}", 32, "32 steps"},
    };
    for (size_t i = 0; i < TK_COUNT(limits); i++) {
        assert_ok(load_repeated(limits[i].start, limits[i].unit, limits[i].most, limits[i].end));
        assert_fails(load_repeated(limits[i].start, limits[i].unit, limits[i].most + 1, limits[i].end), TK_LIMIT,
                     limits[i].words);
    }
    assert_ok(load_json(NORMALIZER FOUR_DEEP(FOUR_DEEP(""))));
    assert_fails(load_json(NORMALIZER SEQUENCE(FOUR_DEEP(FOUR_DEEP("")))), TK_LIMIT, "8 deep");
    assert_ok(load_json("'model':{'vocab':{'a':3999999},'merges':[]}"));
    assert_string_equal(encode("a", 0, 0), "3999999");
    assert_fails(load_json("'model':{'vocab':{'a':0,'b':4000000},'merges':[]}"), TK_INVALID, "no id from 0 to 3999999");
}

static tk_status encode_run(size_t size)
{
    tk_prompt prompt = {.text = {.data = tk_malloc(size), .size = size}};
    tk_tokens tokens = {0};
    memset(prompt.text.data, 'b', size);
    const tk_status status = tk_tokenizer_encode(tokenizer, &prompt, false, &tokens, &err);
    tk_prompt_free(&prompt);
    tk_free(tokens.ids);
    return status;
}

static void work_on_a_text_is_limited(void **state)
{
    (void)state;
    assert_ok(load_json(MODEL ",'pre_tokenizer':{'type':'Split','behavior':'Removed','pattern':{'Regex':'b+'}}"));
    assert_ok(encode_run(TK_TOKENIZER_MAX_TEXT_BYTES));
    assert_ok(load_json(SPLIT("(?:ab|b)+")));
    assert_fails(encode_run(4 * TK_MIB), TK_LIMIT, "128 MiB");

    static const char replace[] = NORMALIZER "{'type':'Replace','pattern':{'Regex':'b{64}'},'content':'";
    assert_ok(load_repeated(replace, "a", 16 * 64 + 1, "'}"));
    assert_ok(encode_run(64 * (size_t)64));
    assert_fails(encode_run(65 * (size_t)64), TK_LIMIT, "grows over 16 times");
    assert_ok(load_repeated(replace, "a", 16 * (size_t)64, "'}"));
    assert_fails(encode_run(8 * TK_MIB + 1), TK_LIMIT, "past 128 MiB");
}

static void a_constraint_allows_tokens_of_up_to_1024_bytes(void **state)
{
    (void)state;
    for (size_t size = 1024; size <= 1025; size++) {
        tk_dialect *dialect;
        tk_constraint *constraint;
        float logits[2] = {0};
        assert_ok(load_repeated("'model':{'merges':[],'vocab':{'[':0,'", "[", size, "':1}}"));
        assert_ok(tk_dialect_create(NULL, tokenizer, &dialect, &err));
        assert_ok(tk_dialect_constrain(dialect, json_true(), &constraint, &err));
        assert_ok(tk_constraint_mask(constraint, logits, 2, &err));
        assert_int_equal(isfinite(logits[1]) != 0, size == 1024);
        tk_constraint_destroy(constraint);
        tk_dialect_destroy(dialect);
    }
}

static void a_bad_tokenizer_json_is_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *members;
        tk_status status;
        const char *words;
    } cases[] = {
        {"", TK_INVALID, "tokenizer.json: there is no \"model\""},
        {"'model':{'type':'WordLevel'}", TK_UNSUPPORTED, "WordLevel"},
        {"'model':{'type':'Unigram','vocab':[['a']]}", TK_INVALID, "token 0 is not a spelling and a score"},
        {"'model':{'type':'Unigram','vocab':[['a',0]],'unk_id':1}", TK_INVALID, "no token for unknown text"},
        {MODEL ",'normalizer':{'type':'Precompiled','precompiled_charsmap':'/wAAAAAAAAA='}", TK_INVALID, "cut short"},
        {"'model':{'vocab':{},'merges':[]}", TK_INVALID, "empty"},
        {"'model':{'vocab':{'a':0,'b':-1},'merges':[]}", TK_INVALID, "\"b\" has no id"},
        {"'model':{'vocab':{'a':0,'b':0},'merges':[]}", TK_INVALID, "id 0 belongs to both"},
        {"'model':{" VOCAB ",'merges':['a b','b a']}", TK_INVALID, "merge 2 needs \"ba\""},
        {"'model':{" VOCAB ",'merges':['a z']}", TK_INVALID, "merge 1 needs \"z\""},
        {"'model':{" VOCAB ",'merges':['ab']}", TK_INVALID, "merge 1 is not a pair"},
        {"'model':{" VOCAB ",'merges':[['a',1]]}", TK_INVALID, "merge 1 is not a pair"},
        {"'model':{" VOCAB ",'merges':[],'dropout':0.1}", TK_UNSUPPORTED, "dropout"},
        {"'model':{" VOCAB ",'merges':[],'end_of_word_suffix':'</w>'}", TK_UNSUPPORTED, "end_of_word_suffix"},
        {MODEL ",'added_tokens':[{'id':0,'content':'z'}]", TK_INVALID, "id 0 belongs to both"},
        {MODEL ",'added_tokens':[{'id':8}]", TK_INVALID, "content"},
        {MODEL ",'added_tokens':[{'id':8,'content':'z','single_word':true}]", TK_UNSUPPORTED, "single_word"},
        {MODEL ",'normalizer':{'type':'Lowercase'}", TK_UNSUPPORTED, "normalizer: \"Lowercase\""},
        {MODEL ",'normalizer':{'type':'Sequence'}", TK_INVALID, "normalizers"},
        {MODEL ",'pre_tokenizer':{'type':'Whitespace'}", TK_UNSUPPORTED, "pre_tokenizer: \"Whitespace\""},
        {MODEL ",'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'ByteLevel'},{'type':'Digits'}]}",
         TK_UNSUPPORTED, "\"Digits\" after ByteLevel"},
        {MODEL ",'pre_tokenizer':{'type':'Metaspace','replacement':'\u2581','prepend_scheme':'last'}", TK_UNSUPPORTED,
         "last"},
        {MODEL ",'post_processor':{'type':'BertProcessing'}", TK_INVALID, "\"cls\" is not one id"},
        {MODEL ",'post_processor':{'type':'TemplateProcessing','single':[{'Sequence':{}},{},{}]}", TK_UNSUPPORTED,
         "more than a BOS"},
        {MODEL ",'post_processor':{'type':'TemplateProcessing','single':[{'SpecialToken':{'id':'z'}},{'Sequence':{}}],"
               "'special_tokens':{'z':{'ids':[8]}}}",
         TK_INVALID, "\"z\" is not one id"},
        {SPLIT("(a"), TK_INVALID, "parenthesis"},
        {SPLIT("a*"), TK_UNSUPPORTED, "empty"},
        {SPLIT("\\\\h"), TK_UNSUPPORTED, "syntax at \"\\h"},
        {SPLIT("\\\\p{Han}"), TK_UNSUPPORTED, "syntax at \"\\p{Han}"},
        {SPLIT("[a&&b]"), TK_UNSUPPORTED, "syntax at \"&&"},
        {SPLIT("a{1,3}+"), TK_UNSUPPORTED, "syntax at \"{1,3}+"},
        {SPLIT("(?m:.)"), TK_UNSUPPORTED, "syntax at \"(?m"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++)
        assert_fails(load_json(cases[i].members), cases[i].status, cases[i].words);
}

typedef struct {
    const char *model, *pre, *merge; /* NULL leaves the key out */
    const char *id_key;
    uint32_t id, type_of_ab;
    const char *architecture;
} gguf_spec;

static tk_status load_gguf(gguf_spec spec)
{
    static const char *const spellings[] = {"a", "b", "ab", "[PAD3]"};
    tk_buffer file = {0};
    gguf_begin(&file, 0, 2 + !!spec.model + !!spec.pre + !!spec.merge + !!spec.id_key + !!spec.architecture);
    const char *const strings[][2] = {{"tokenizer.ggml.model", spec.model},
                                      {"tokenizer.ggml.pre", spec.pre},
                                      {"general.architecture", spec.architecture}};
    for (size_t i = 0; i < TK_COUNT(strings); i++) {
        if (!strings[i][1]) continue;
        gguf_put_key(&file, strings[i][0], GGUF_STRING);
        gguf_put_string(&file, strings[i][1]);
    }
    gguf_put_array_key(&file, "tokenizer.ggml.tokens", GGUF_STRING, 4);
    for (size_t i = 0; i < 4; i++) gguf_put_string(&file, spellings[i]);
    gguf_put_array_key(&file, "tokenizer.ggml.token_type", GGUF_I32, 4);
    const uint32_t types[] = {1, 1, spec.type_of_ab ? spec.type_of_ab : 1, 4};
    for (size_t i = 0; i < 4; i++) gguf_put(&file, types[i], 4);
    if (spec.merge) {
        gguf_put_array_key(&file, "tokenizer.ggml.merges", GGUF_STRING, 1);
        gguf_put_string(&file, spec.merge);
    }
    if (spec.id_key) gguf_put_u32_key(&file, spec.id_key, spec.id);
    const char *path = scratch_write("vocab.gguf", file.data, file.size);
    tk_buffer_free(&file);
    return load(path);
}

static void gguf_names_its_ends_and_pads_its_vocabulary(void **state)
{
    (void)state;
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    for (size_t i = 0; i < TK_COUNT(keys); i++) {
        assert_ok(load_gguf((gguf_spec){"gpt2", "qwen2", "a b", keys[i], .id = 1}));
        assert_true(tk_tokenizer_ends_turn(tokenizer, 1));
        assert_false(tk_tokenizer_ends_turn(tokenizer, 0));
        assert_int_equal(tk_tokenizer_eos(tokenizer), i == 0 ? 1 : -1);
    }
    size_t size;
    tk_tokenizer_piece(tokenizer, 3, &size);
    assert_int_equal(size, 0);
    assert_string_equal(encode("ab[PAD3]", 0, 0), "2");
}

/* Ollama's files name no pre-tokenizer, or "default". */
static void an_architecture_tells_an_unnamed_pre_tokenizer(void **state)
{
    (void)state;
    static const char *const architectures[] = {"gptoss", "mistral3", "lfm2", "qwen3", "qwen3vl", "qwen35"};
    for (size_t i = 0; i < 2 * TK_COUNT(architectures); i++) {
        assert_ok(
            load_gguf((gguf_spec){"gpt2", i % 2 ? "default" : NULL, "a b", .architecture = architectures[i / 2]}));
        assert_string_equal(encode("ab", 0, 0), "2");
    }
    assert_fails(load_gguf((gguf_spec){"gpt2", "default", "a b", .architecture = "llama"}), TK_UNSUPPORTED, "default");
}

enum { NORMAL = 1, CONTROL = 3, USER_DEFINED = 4 };

typedef struct {
    const char *spelling;
    uint32_t type;
    bool is_control, ends_turn; /* as expected */
} known_token;

/* The first token is the EOS. The one merge is "a b", and `listed` ends a turn by its id. */
static void load_tokens(const char *model, const known_token *tokens, size_t count, const char *key, uint32_t listed)
{
    tk_buffer file = {0};
    gguf_begin(&file, 0, 8);
    gguf_put_key(&file, "general.architecture", GGUF_STRING);
    gguf_put_string(&file, "gemma3");
    gguf_put_key(&file, "tokenizer.ggml.model", GGUF_STRING);
    gguf_put_string(&file, model);
    gguf_put_u32_key(&file, "tokenizer.ggml.eos_token_id", 0);
    gguf_put_array_key(&file, "tokenizer.ggml.tokens", GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) gguf_put_string(&file, tokens[i].spelling);
    gguf_put_array_key(&file, "tokenizer.ggml.token_type", GGUF_I32, count);
    for (size_t i = 0; i < count; i++) gguf_put(&file, tokens[i].type, 4);
    gguf_put_array_key(&file, "tokenizer.ggml.scores", GGUF_F32, count);
    for (size_t i = 0; i < count; i++) gguf_put(&file, 0, 4);
    gguf_put_array_key(&file, "tokenizer.ggml.merges", GGUF_STRING, 1);
    gguf_put_string(&file, "a b");
    if (strstr(key, "_ids")) {
        gguf_put_array_key(&file, key, GGUF_I32, 2);
        gguf_put(&file, 0, 4);
        gguf_put(&file, listed, 4);
    } else {
        gguf_put_u32_key(&file, key, listed);
    }
    assert_ok(load(scratch_write("known.gguf", file.data, file.size)));
    tk_buffer_free(&file);
}

static void expect_roles(const known_token *tokens, size_t count)
{
    for (int32_t id = 0; id < (int32_t)count; id++) {
        if (tk_tokenizer_is_control(tokenizer, id) != tokens[id].is_control ||
            tk_tokenizer_ends_turn(tokenizer, id) != tokens[id].ends_turn)
            fail_msg("wrong role for %s", tokens[id].spelling);
    }
}

static void turn_markers_count_whatever_their_type(void **state)
{
    (void)state;
    static const known_token GEMMA[] = {
        {"<eos>", CONTROL, true, true},        {"<start_of_turn>", NORMAL, true, false},
        {"<end_of_turn>", NORMAL, true, true}, {"</s>", NORMAL, false, false},
        {"a", NORMAL, false, false},           {"\u2581", NORMAL, false, false},
    };
    load_tokens("llama", GEMMA, TK_COUNT(GEMMA), "tokenizer.ggml.eot_token_id", 0);
    expect_roles(GEMMA, TK_COUNT(GEMMA));
    assert_string_equal(encode("<start_of_turn>a<end_of_turn>", 0, 0), "1 4 2");
    assert_string_equal(encode("<end_of_turn>", 0, 1), ""); /* quoted, it is letters that this vocabulary lacks */

    assert_ok(
        load_json("'model':{'vocab':{'<eos>':0,'<start_of_turn>':1,'<end_of_turn>':2,'</s>':3,'a':4},'merges':[]}"));
    expect_roles(GEMMA, 5);
    assert_string_equal(encode("<start_of_turn>a<end_of_turn>", 0, 0), "1 4 2");
}

static void tokens_that_start_another_file_end_a_turn(void **state)
{
    (void)state;
    static const known_token CODER[] = {
        {"<|im_end|>", CONTROL, true, true},       {"<listed>", CONTROL, true, true},
        {"<|fim_pad|>", USER_DEFINED, true, true}, {"<|repo_name|>", NORMAL, true, true},
        {"<|file_sep|>", CONTROL, true, true},     {"<reponame>", CONTROL, true, true},
        {"<|fim_prefix|>", CONTROL, true, false},  {"<|im_start|>", CONTROL, true, false},
        {"<PAD>", NORMAL, false, false},
    };
    static const char *const KEYS[] = {"tokenizer.ggml.eos_token_ids", "tokenizer.ggml.fim_pad_token_id",
                                       "tokenizer.ggml.fim_rep_token_id", "tokenizer.ggml.fim_sep_token_id"};
    for (size_t i = 0; i < TK_COUNT(KEYS); i++) {
        load_tokens("llama", CODER, TK_COUNT(CODER), KEYS[i], 1);
        expect_roles(CODER, TK_COUNT(CODER));
    }
    assert_ok(
        load_json(MODEL ",'added_tokens':[{'id':8,'content':'<|file_sep|>'},{'id':9,'content':'<|fim_prefix|>'}]"));
    assert_true(tk_tokenizer_ends_turn(tokenizer, 8));
    assert_false(tk_tokenizer_ends_turn(tokenizer, 9));
}

static void gemma_4_merges_by_rank_and_guards_its_markers(void **state)
{
    (void)state;
    static const known_token GEMMA[] = {
        {"<eos>", CONTROL, true, true},
        {"<bos>", CONTROL, true, false},
        {"a", NORMAL, false, false},
        {"b", NORMAL, false, false},
        {"ab", NORMAL, false, false},
        {"\u2581", NORMAL, false, false},
        {"\u2581a", NORMAL, false, false},
        {"<|turn>", CONTROL, true, false},
        {"<turn|>", CONTROL, true, true},
        {"<|tool_response>", USER_DEFINED, true, true},
        {"<channel|>", USER_DEFINED, true, false},
        {"</s>", CONTROL, true, false},
    };
    load_tokens("gemma4", GEMMA, TK_COUNT(GEMMA), "tokenizer.ggml.eot_token_id", 0);
    expect_roles(GEMMA, TK_COUNT(GEMMA));
    assert_string_equal(encode("ab a<turn|>", 0, 0), "1 4 5 2 8");
}

static void a_bad_gguf_vocabulary_is_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        gguf_spec spec;
        tk_status status;
        const char *words;
    } cases[] = {
        {{.model = NULL}, TK_INVALID, "vocab.gguf: there is no tokenizer"},
        {{.model = "rwkv"}, TK_UNSUPPORTED, "\"rwkv\""},
        {{.model = "gpt2"}, TK_UNSUPPORTED, "tokenizer.ggml.pre"},
        {{"gpt2", .pre = "default"}, TK_UNSUPPORTED, "\"default\" is not supported; these are: llama-bpe"},
        {{"gpt2", .pre = "qwen2"}, TK_INVALID, "merges is missing"},
        {{"gpt2", "qwen2", .merge = "ab"}, TK_INVALID, "merge 1 is not a pair"},
        {{"gpt2", "qwen2", .merge = "b b"}, TK_INVALID, "merge 1 needs \"bb\""},
        {{"gpt2", "qwen2", "a b", "tokenizer.ggml.bos_token_id", .id = 4}, TK_INVALID, "bos_token_id is 4"},
        {{"gpt2", "qwen2", "a b", .type_of_ab = 9}, TK_INVALID, "token 2 has type 9"},
        {{.model = "llama"}, TK_INVALID, "scores"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++)
        assert_fails(load_gguf(cases[i].spec), cases[i].status, cases[i].words);
}

/* A list is counted before it is read, so one of bytes will do for one of strings. */
static tk_status load_long_list(const char *key, size_t length)
{
    const bool has_tokens = strcmp(key, "tokenizer.ggml.tokens") != 0;
    tk_buffer file = {0};
    gguf_begin(&file, 0, 3 + has_tokens);
    gguf_put_key(&file, "tokenizer.ggml.model", GGUF_STRING);
    gguf_put_string(&file, "gpt2");
    gguf_put_key(&file, "tokenizer.ggml.pre", GGUF_STRING);
    gguf_put_string(&file, "gpt-2");
    if (has_tokens) {
        gguf_put_array_key(&file, "tokenizer.ggml.tokens", GGUF_STRING, 1);
        gguf_put_string(&file, "a");
    }
    gguf_put_array_key(&file, key, GGUF_U8, length);
    const char *path = scratch_write("long.gguf", file.data, file.size);
    assert_int_equal(truncate(path, (off_t)(file.size + length)), 0);
    tk_buffer_free(&file);
    return load(path);
}

static void a_gguf_vocabulary_is_limited(void **state)
{
    (void)state;
    assert_fails(load_long_list("tokenizer.ggml.tokens", 4000000), TK_INVALID, "not a list of strings");
    assert_fails(load_long_list("tokenizer.ggml.tokens", 4000001), TK_LIMIT, "limit is 4000000");
    assert_fails(load_long_list("tokenizer.ggml.merges", 16000000), TK_INVALID, "merge 1 is not a pair");
    assert_fails(load_long_list("tokenizer.ggml.merges", 16000001), TK_LIMIT, "limit is 16000000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(side_files_name_the_bos_and_every_end),
        cmocka_unit_test(quoted_text_has_no_way_to_a_control_token),
        cmocka_unit_test(the_longest_of_thousands_of_added_tokens_wins),
        cmocka_unit_test(a_byte_without_a_token_is_dropped_before_merging),
        cmocka_unit_test(merges_cross_a_space_mark_where_a_token_does),
        capped_test(a_costly_pattern_finishes_or_fails_cleanly),
        capped_test(a_tokenizer_json_is_limited),
        capped_test(work_on_a_text_is_limited),
        capped_test(a_constraint_allows_tokens_of_up_to_1024_bytes),
        capped_test(a_gguf_vocabulary_is_limited),
        cmocka_unit_test(a_bad_tokenizer_json_is_refused_by_name),
        cmocka_unit_test(an_architecture_tells_an_unnamed_pre_tokenizer),
        cmocka_unit_test(gguf_names_its_ends_and_pads_its_vocabulary),
        cmocka_unit_test(turn_markers_count_whatever_their_type),
        cmocka_unit_test(tokens_that_start_another_file_end_a_turn),
        cmocka_unit_test(gemma_4_merges_by_rank_and_guards_its_markers),
        cmocka_unit_test(a_bad_gguf_vocabulary_is_refused_by_name),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tk_tokenizer_destroy(tokenizer);
    return failures;
}
