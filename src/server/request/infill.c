/* The prompt is laid out as llama-server's is, since editors' plug-ins are tuned to that:
 *
 *     REPO myproject\n  (FILE name\n text)...  FILE filename\n  [BOS] PREFIX prefix prompt SUFFIX suffix MIDDLE
 *
 * What changes least comes first, so that the prefix cache holds everything up to the cursor. */
#include "server/request/infill.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

enum { PREFIX, SUFFIX, MIDDLE, REPO, FILE_NAME, N_MARKS };

enum {
    NEAR_TOKENS = 2048, /* of the prefix and suffix together; llama-server's default batch */
    CUT_STEP = 128,     /* a long prefix loses its start in such steps, so that most keystrokes leave it the same */
};

static const struct {
    const char *keys[2]; /* in a GGUF, new and old */
    const char *spellings[8];
} known_marks[N_MARKS] = {
    [PREFIX] = {{"fim_pre", "prefix"},
                {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
                 "<|code_prefix|>"}},
    [SUFFIX] = {{"fim_suf", "suffix"},
                {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
                 "<|code_suffix|>"}},
    [MIDDLE] = {{"fim_mid", "middle"},
                {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
                 "<|code_middle|>"}},
    [REPO] = {{"fim_rep"}, {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    [FILE_NAME] = {{"fim_sep"}, {"<|file_sep|>"}},
};

/* -1 if the model has none. */
static int32_t find_mark(const tk_served_model *served, int mark)
{
    const tk_gguf *gguf = tk_model_file_gguf(served->file);
    for (size_t i = 0; gguf && i < TK_COUNT(known_marks->keys) && known_marks[mark].keys[i]; i++) {
        char key[64];
        snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", known_marks[mark].keys[i]);
        int64_t id;
        if (tk_gguf_int(tk_gguf_find(gguf, key), 0, &id) && id >= 0 && id < served->facts.n_vocab) return (int32_t)id;
    }
    int32_t id = -1;
    for (const char *const *spelling = known_marks[mark].spellings; *spelling && id < 0; spelling++)
        id = tk_tokenizer_find(served->tokenizer, *spelling);
    return id;
}

bool tk_can_infill(const tk_served_model *served)
{
    return find_mark(served, PREFIX) >= 0 && find_mark(served, SUFFIX) >= 0 && find_mark(served, MIDDLE) >= 0;
}

bool tk_has_suffix(const tk_fields *body)
{
    return json_string_length(tk_field_text(body, "suffix")) > 0;
}

typedef struct {
    const tk_served_model *served;
    const tk_fields *body;
    tk_tokens extra, prefix, prompt, suffix;
} parts;

static void append(const parts *p, tk_tokens *out, const int32_t *ids, size_t first, size_t end)
{
    if (first == end) return;
    if (!tk_reserve(&out->ids, &out->capacity, out->count + end - first, sizeof *ids)) {
        tk_fault_memory(p->body->fault);
        return;
    }
    memcpy(out->ids + out->count, ids + first, (end - first) * sizeof *ids);
    out->count += end - first;
}

static void append_mark(const parts *p, tk_tokens *out, int mark)
{
    const int32_t id = find_mark(p->served, mark);
    append(p, out, &id, 0, 1);
}

static void append_field(const parts *p, tk_tokens *out, const tk_fields *holder, const char *name)
{
    tk_read_tokens(p->served, holder, name, (tk_token_rules){.plain_text = true}, out);
}

/* `mark` may be -1. */
static void append_heading(parts *p, int mark, const char *text)
{
    if (mark >= 0) append_mark(p, &p->extra, mark);
    json_t *holder = json_pack("{s:s+}", "filename", text, "\n");
    if (!holder) tk_fault_memory(p->body->fault);
    append_field(p, &p->extra, &(tk_fields){.object = holder, .fault = p->body->fault}, "filename");
    json_decref(holder);
}

static void read_extra(parts *p)
{
    const bool names_files = find_mark(p->served, FILE_NAME) >= 0;
    if (find_mark(p->served, REPO) >= 0) append_heading(p, REPO, "myproject");
    for (tk_field_items files = {.holder = p->body, .name = "input_extra"}; tk_field_next(&files);) {
        const char *name = tk_field_word(&files.item, "filename");
        if (names_files)
            append_heading(p, FILE_NAME, name ? name : "tmp");
        else
            append_heading(p, -1, "\n\n--- snippet ---\n");
        if (tk_field_require(&files.item, "text") && tk_field_text(&files.item, "text"))
            append_field(p, &p->extra, &files.item, "text");
    }
    if (names_files) append_heading(p, FILE_NAME, "filename");
}

/* Where to start so that at most `room` of `count` tokens remain. */
static size_t start_within(size_t count, size_t room)
{
    const size_t step = TK_MAX(TK_MIN(CUT_STEP, room / 4), 1);
    return count <= room ? 0 : TK_ROUND_UP(count - room, step);
}

/* Of the room near the cursor, the prefix gets three quarters. The other files get what the context has left. */
static void assemble(parts *p, tk_api_request *request)
{
    const tk_served_model *served = p->served;
    const size_t context = (size_t)tk_engine_describe(served->engine)->context;
    const size_t n_reply = TK_MIN((size_t)TK_MAX(request->generation.max_tokens, 0), context / 4);
    const size_t near_tokens = TK_MIN(NEAR_TOKENS, context - TK_MAX(n_reply, context / 4));
    const size_t suffix_room = near_tokens / 4 - TK_MIN(near_tokens / 4, 2 + p->prompt.count);
    const size_t extra_room = context - TK_MIN(context, near_tokens + TK_MAX(2 * n_reply, context / 8));

    tk_tokens *out = &request->prompt;
    append(p, out, p->extra.ids, start_within(p->extra.count, extra_room), p->extra.count);
    append(p, out, &(int32_t){tk_tokenizer_bos(served->tokenizer)}, 0, tk_tokenizer_adds_bos(served->tokenizer));
    append_mark(p, out, PREFIX);
    append(p, out, p->prefix.ids, start_within(p->prefix.count, near_tokens / 4 * 3), p->prefix.count);
    append(p, out, p->prompt.ids, 0, p->prompt.count);
    append_mark(p, out, SUFFIX);
    append(p, out, p->suffix.ids, 0, TK_MIN(p->suffix.count, suffix_room));
    append_mark(p, out, MIDDLE);
}

static void free_parts(parts *p)
{
    tk_free(p->extra.ids);
    tk_free(p->prefix.ids);
    tk_free(p->prompt.ids);
    tk_free(p->suffix.ids);
}

static bool check_model(const tk_served_model *served, const tk_fields *body, const char *name)
{
    if (!tk_can_infill(served))
        tk_field_unsupported(body, name, "needs a code model: %s does not support insert, or fill-in-the-middle",
                             served->stored.name);
    return !tk_faulted(body->fault);
}

void tk_read_infill(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_field_require(body, "input_prefix");
    tk_field_require(body, "input_suffix");
    if (!check_model(served, body, "input_suffix")) return;
    parts p = {.served = served, .body = body};
    request->schema = tk_field_object(body, "json_schema").object;
    read_extra(&p);
    append_field(&p, &p.prefix, body, "input_prefix");
    append_field(&p, &p.prompt, body, "prompt");
    append_field(&p, &p.suffix, body, "input_suffix");
    assemble(&p, request);
    free_parts(&p);
}

/* These clients choose how much to send, so nothing is cut and no file is named. */
void tk_read_suffixed_prompt(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    if (request->echo) tk_field_unsupported(body, "suffix", "is not supported with echo");
    if (tk_is_prompt_list(tk_field(body, "prompt")) && json_array_size(tk_field(body, "prompt")) > 1)
        tk_field_unsupported(body, "suffix", "is not supported with a streamed list of prompts");
    if (!check_model(served, body, "suffix")) return;
    const parts p = {.served = served, .body = body};
    request->schema = tk_field_object(body, "json_schema").object;
    tk_tokens *out = &request->prompt;
    append(&p, out, &(int32_t){tk_tokenizer_bos(served->tokenizer)}, 0, tk_tokenizer_adds_bos(served->tokenizer));
    append_mark(&p, out, PREFIX);
    append_field(&p, out, body, "prompt");
    append_mark(&p, out, SUFFIX);
    append_field(&p, out, body, "suffix");
    append_mark(&p, out, MIDDLE);
}
