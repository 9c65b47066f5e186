/* The interpreter's entry points: source and JSON in, a prompt out. */
#include "text/jinja/jinja.h"

#include "base/memory.h"
#include "text/jinja/eval.h"
#include "text/utf8.h"

struct tk_jinja {
    tkj_context ctx; /* owns the tree */
    tkj_tree tree;
};

typedef struct {
    const char *source;
    size_t size_bytes;
    tkj_tree *tree;
} compile_job;

static void compile(tkj_context *ctx, void *argument)
{
    const compile_job *job = argument;
    tkj_parse(ctx, job->source, job->size_bytes, job->tree);
    tkj_resolve(ctx, job->tree);
}

tk_status tk_jinja_compile(const char *source, size_t size_bytes, tk_jinja **out, tk_error *err)
{
    *out = NULL;
    if (size_bytes > TK_JINJA_MAX_SOURCE_BYTES)
        return tk_fail(err, TK_LIMIT, "%zu bytes are over the limit of %zu", size_bytes, TK_JINJA_MAX_SOURCE_BYTES);
    tk_jinja *program = tk_calloc(1, sizeof *program);
    if (!program) return tk_fail_memory(err, "compiling a template");
    program->ctx.limits = TK_JINJA_DEFAULT_LIMITS;
    const tk_status status =
        tkj_protect(&program->ctx, compile, &(compile_job){source, size_bytes, &program->tree}, err);
    if (status == TK_OK)
        *out = program;
    else
        tk_jinja_destroy(program);
    return status;
}

void tk_jinja_destroy(tk_jinja *program)
{
    if (program) tkj_context_free(&program->ctx);
    tk_free(program);
}

bool tk_jinja_has_literal(const tk_jinja *program, const char *text)
{
    for (size_t i = 0; i < program->tree.literals.count; i++)
        if (tkj_text_is(program->tree.literals.keys[i].text, text)) return true;
    return false;
}

static tkj_value import_string(tkj_context *ctx, const char *bytes, size_t size, bool quoted)
{
    tkj_check_text_size(ctx, size);
    if (tk_utf8_valid_bytes(bytes, size) < size) tkj_fail(ctx, TK_INVALID, "a string in the input is not valid UTF-8");
    return tkj_string(tkj_text_of(ctx, bytes, size, quoted));
}

static bool holds_node(const json_t *array, const json_t *node)
{
    for (size_t i = 0, count = json_array_size(array); i < count; i++)
        if (json_array_get(array, i) == node) return true;
    return false;
}

static tkj_value import_node(tkj_context *ctx, const json_t *node, const tk_jinja_input *input)
{
    const char *bytes = json_string_value(node);
    const size_t size = json_string_length(node), begin = tkj_begin(ctx);
    const tkj_value whole = import_string(ctx, bytes, size, !holds_node(input->unquoted, node));
    size_t written = 0;
    for (size_t i = 0, count = json_array_size(input->markup); i < count; i++) {
        const json_t *range = json_array_get(input->markup, i);
        if (json_array_get(range, 0) != node) continue;
        const size_t from = (size_t)json_integer_value(json_array_get(range, 1));
        const size_t to = (size_t)json_integer_value(json_array_get(range, 2));
        tkj_write_bytes(ctx, bytes + written, from - written, true);
        tkj_write_bytes(ctx, bytes + from, to - from, false);
        written = to;
    }
    if (written == 0) return whole;
    tkj_write_bytes(ctx, bytes + written, size - written, true);
    return tkj_string(tkj_end(ctx, begin));
}

static tkj_value import(tkj_context *ctx, const json_t *json, const tk_jinja_input *input, int depth)
{
    if (depth > TK_JINJA_MAX_DATA_DEPTH)
        tkj_fail(ctx, TK_LIMIT, "the input nests over the limit of %d levels", TK_JINJA_MAX_DATA_DEPTH);
    if (json_is_string(json)) return import_node(ctx, json, input);
    if (json_is_integer(json)) return tkj_int(json_integer_value(json));
    if (json_is_real(json)) return tkj_float(json_real_value(json));
    if (json_is_boolean(json)) return tkj_bool(json_is_true(json));
    if (json_is_array(json)) {
        const tkj_list list = tkj_new_list(ctx, json_array_size(json));
        for (size_t i = 0; i < list.count; i++) list.items[i] = import(ctx, json_array_get(json, i), input, depth + 1);
        return tkj_sequence(ctx, TKJ_LIST, list);
    }
    if (!json_is_object(json)) return tkj_none();
    const tkj_value dict = tkj_new_dict(ctx, TKJ_DICT);
    const char *key;
    size_t key_size;
    json_t *value;
    json_object_keylen_foreach ((json_t *)json, key, key_size, value)
        tkj_dict_set(ctx, dict.dict, import_string(ctx, key, key_size, true), import(ctx, value, input, depth + 1));
    return dict;
}

typedef struct {
    const tkj_tree *tree;
    const tk_jinja_input *input;
} render_job;

static void render(tkj_context *ctx, void *argument)
{
    const render_job *job = argument;
    const tkj_value variables = import(ctx, job->input->variables, job->input, 0);
    if (variables.kind != TKJ_DICT) tkj_fail_type(ctx, "an object of variables", variables);
    tkj_run(ctx, job->tree, variables.dict);
}

static size_t find_mark(const tkj_context *ctx, size_t from, int mark)
{
    const uint8_t *found =
        from < ctx->draft.size ? memchr(ctx->draft.marks + from, mark, ctx->draft.size - from) : NULL;
    return found ? (size_t)(found - ctx->draft.marks) : ctx->draft.size;
}

static bool export_draft(const tkj_context *ctx, tk_prompt *out)
{
    for (size_t begin, end = 0; (begin = find_mark(ctx, end, 1)) < ctx->draft.size;) {
        end = find_mark(ctx, begin, 0);
        if (!tk_reserve(&out->quoted, &out->quoted_capacity, out->n_quoted + 1, sizeof *out->quoted)) return false;
        out->quoted[out->n_quoted++] = (tk_byte_range){begin, end};
    }
    tk_buffer_append(&out->text, ctx->draft.bytes, ctx->draft.size);
    return !out->text.failed;
}

tk_status tk_jinja_render(const tk_jinja *program, const tk_jinja_input *input, tk_prompt *out, tk_error *err)
{
    tkj_context ctx = {.limits = input->limits};
    tk_status status = tkj_protect(&ctx, render, &(render_job){&program->tree, input}, err);
    if (status == TK_OK && !export_draft(&ctx, out)) {
        tk_prompt_free(out);
        status = tk_fail_memory(err, "rendering a template");
    }
    tkj_context_free(&ctx);
    return status;
}
