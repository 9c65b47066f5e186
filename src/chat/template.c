/* Finds a model's chat template and special tokens, and prepares a conversation for it as transformers does. */
#include "chat/template.h"

#include <string.h>

#include "base/memory.h"
#include "chat/formats.h"
#include "file/json_value.h"
#include "text/jinja/jinja.h"
#include "text/utf8.h"

/* A value earns enough for a template to scan the whole conversation once for each message. */
enum { BASE_STEPS = 1000000, STEPS_PER_VALUE = 50000, STEPS_PER_BYTE = 100 };

/* Templates build control tokens from these, as in '<|' + message.role + '|>', so they are not quoted. */
static const char *const ordinary_roles[] = {"system", "developer", "user",    "assistant",  "model",
                                             "tool",   "function",  "ipython", "observation"};

typedef enum { DEFAULT, TOOL_USE, N_VARIANTS } variant;

static const struct {
    const char *name, *gguf_key, *file;
} variants[N_VARIANTS] = {
    {"default", "tokenizer.chat_template", "chat_template.jinja"},
    {"tool_use", "tokenizer.chat_template.tool_use", "additional_chat_templates/tool_use.jinja"},
};

struct tk_chat_template {
    tk_jinja *programs[N_VARIANTS]; /* at least one */
    char *source;                   /* of the first of them */
    json_t *special_tokens;         /* bos_token and the like: a string, or null where the model says it has none */
    json_t *unquoted;               /* a string for each of ordinary_roles, then the special tokens */
};

static tk_status no_memory(tk_error *err)
{
    return tk_fail_memory(err, "preparing the chat template");
}

/* *out is NULL if the file is absent. */
static tk_status read_optional_json(const tk_model_file *model_file, const char *name, json_t **out, tk_error *err)
{
    *out = NULL;
    const tk_status status = tk_model_file_read_json(model_file, name, out, err);
    return status == TK_NOT_FOUND ? TK_OK : status;
}

static bool has_program(const tk_chat_template *self)
{
    return self->programs[DEFAULT] || self->programs[TOOL_USE];
}

static tk_status compile(tk_chat_template *self, variant which, const char *source, size_t size, tk_error *err)
{
    if (self->programs[which]) return TK_OK;
    const tk_status status = tk_jinja_compile(source, size, &self->programs[which], err);
    if (status != TK_OK) return tk_fail_within(err, status, "%schat template", which == TOOL_USE ? "tool_use " : "");
    if (!self->source) self->source = tk_strndup(source, size);
    return self->source ? TK_OK : no_memory(err);
}

static tk_status compile_from_gguf(tk_chat_template *self, const tk_gguf *gguf, tk_error *err)
{
    for (variant which = DEFAULT; which < N_VARIANTS; which++) {
        const tk_gguf_value *value = tk_gguf_find(gguf, variants[which].gguf_key);
        tk_gguf_string source;
        if (!value) continue;
        if (tk_gguf_is_array(value) || !tk_gguf_text(value, 0, &source))
            return tk_fail(err, TK_INVALID, "%s is not a string", variants[which].gguf_key);
        if (source.size) TK_TRY(compile(self, which, source.data, source.size, err));
    }
    return TK_OK;
}

static tk_status compile_usual_format(tk_chat_template *self, const tk_gguf *gguf, const tk_tokenizer *tokenizer,
                                      tk_error *err)
{
    tk_buffer source = {0};
    tk_chat_format_of_file(gguf, tokenizer, &source);
    tk_status status = source.failed ? no_memory(err) : TK_OK;
    if (status == TK_OK && source.size) status = compile(self, DEFAULT, source.data, source.size, err);
    tk_buffer_free(&source);
    return status;
}

static tk_status compile_from_file(tk_chat_template *self, variant which, const tk_model_file *model_file,
                                   tk_error *err)
{
    tk_buffer source = {0};
    tk_status status = tk_model_file_read_text(model_file, variants[which].file, &source, err);
    if (status == TK_OK && source.size) status = compile(self, which, source.data, source.size, err);
    tk_buffer_free(&source);
    return status == TK_NOT_FOUND ? TK_OK : status;
}

/* The field holds one template, a list of {"name", "template"}, or an object of templates by name. */
static const json_t *find_in_field(const json_t *field, variant which)
{
    if (json_is_object(field)) return json_object_get(field, variants[which].name);
    if (!json_is_array(field)) return which == DEFAULT ? field : NULL;
    for (size_t i = 0; i < json_array_size(field); i++) {
        const json_t *entry = json_array_get(field, i);
        if (tk_value_says(json_object_get(entry, "name"), variants[which].name))
            return json_object_get(entry, "template");
    }
    return NULL;
}

static tk_status compile_from_json(tk_chat_template *self, const tk_model_file *model_file, const char *name,
                                   tk_error *err)
{
    json_t *file;
    tk_status status = read_optional_json(model_file, name, &file, err);
    for (variant which = DEFAULT; status == TK_OK && which < N_VARIANTS; which++) {
        const json_t *source = find_in_field(json_object_get(file, "chat_template"), which);
        if (json_string_length(source))
            status = compile(self, which, json_string_value(source), json_string_length(source), err);
        else if (tk_value_given(source) && !json_is_string(source))
            status = tk_fail(err, TK_INVALID, "chat_template in %s is not a string", name);
    }
    json_decref(file);
    return status;
}

static tk_status compile_own(tk_chat_template *self, const tk_model_file *model_file, const tk_tokenizer *tokenizer,
                             tk_error *err)
{
    const tk_gguf *gguf = tk_model_file_gguf(model_file);
    if (gguf) {
        TK_TRY(compile_from_gguf(self, gguf, err));
        if (!has_program(self)) TK_TRY(compile_usual_format(self, gguf, tokenizer, err));
    } else {
        TK_TRY(compile_from_file(self, DEFAULT, model_file, err));
        TK_TRY(compile_from_file(self, TOOL_USE, model_file, err));
        if (!has_program(self)) TK_TRY(compile_from_json(self, model_file, "chat_template.json", err));
        if (!has_program(self)) TK_TRY(compile_from_json(self, model_file, "tokenizer_config.json", err));
    }
    if (has_program(self)) return TK_OK;
    return tk_fail(err, TK_NOT_FOUND, "%s has no chat template", tk_model_file_path(model_file));
}

/* Takes the fields named *_token, each a string or an object with its "content", unless they are already known. */
static bool add_named_tokens(tk_chat_template *self, json_t *fields)
{
    const char *name;
    json_t *value;
    json_object_foreach (fields, name, value) {
        const char *suffix = strrchr(name, '_');
        json_t *token = json_is_object(value) ? json_object_get(value, "content") : value;
        if (!suffix || strcmp(suffix, "_token") != 0 || !(json_is_string(token) || json_is_null(token))) continue;
        if (json_is_string(json_object_get(self->special_tokens, name))) continue;
        if (json_object_set(self->special_tokens, name, token) != 0) return false;
    }
    return true;
}

static tk_status add_tokens_from_file(tk_chat_template *self, const tk_model_file *model_file, const char *name,
                                      tk_error *err)
{
    json_t *file;
    TK_TRY(read_optional_json(model_file, name, &file, err));
    const bool added =
        add_named_tokens(self, file) && add_named_tokens(self, json_object_get(file, "extra_special_tokens"));
    json_decref(file);
    return added ? TK_OK : no_memory(err);
}

static tk_status add_token_by_id(tk_chat_template *self, const tk_tokenizer *tokenizer, const char *name, int64_t id,
                                 tk_error *err)
{
    if (id < 0 || id >= tk_tokenizer_size(tokenizer) || json_object_get(self->special_tokens, name)) return TK_OK;
    size_t size;
    const char *piece = tk_tokenizer_piece(tokenizer, (int32_t)id, &size);
    if (tk_utf8_valid_bytes(piece, size) < size) return TK_OK; /* part of a character, which no template could write */
    return json_object_set_new(self->special_tokens, name, json_stringn(piece, size)) == 0 ? TK_OK : no_memory(err);
}

static tk_status add_special_tokens(tk_chat_template *self, const tk_model_file *model_file,
                                    const tk_tokenizer *tokenizer, tk_error *err)
{
    static const struct {
        const char *name, *key;
    } gguf_tokens[] = {
        {"unk_token", "tokenizer.ggml.unknown_token_id"},
        {"pad_token", "tokenizer.ggml.padding_token_id"},
        {"sep_token", "tokenizer.ggml.seperator_token_id"}, /* as GGUF spells it */
        {"mask_token", "tokenizer.ggml.mask_token_id"},
    };
    TK_TRY(add_tokens_from_file(self, model_file, "tokenizer_config.json", err));
    TK_TRY(add_tokens_from_file(self, model_file, "special_tokens_map.json", err));
    TK_TRY(add_token_by_id(self, tokenizer, "bos_token", tk_tokenizer_bos(tokenizer), err));
    TK_TRY(add_token_by_id(self, tokenizer, "eos_token", tk_tokenizer_eos(tokenizer), err));
    const tk_gguf *gguf = tk_model_file_gguf(model_file);
    for (size_t i = 0; gguf && i < TK_COUNT(gguf_tokens); i++) {
        int64_t id;
        if (tk_gguf_int(tk_gguf_find(gguf, gguf_tokens[i].key), 0, &id))
            TK_TRY(add_token_by_id(self, tokenizer, gguf_tokens[i].name, id, err));
    }
    return TK_OK;
}

static tk_status list_unquoted(tk_chat_template *self, tk_error *err)
{
    for (size_t i = 0; i < TK_COUNT(ordinary_roles); i++)
        if (json_array_append_new(self->unquoted, json_string(ordinary_roles[i])) != 0) return no_memory(err);
    const char *name;
    json_t *token;
    json_object_foreach (self->special_tokens, name, token)
        if (json_array_append(self->unquoted, token) != 0) return no_memory(err);
    return TK_OK;
}

tk_status tk_chat_template_create(const tk_model_file *model_file, const tk_tokenizer *tokenizer, const char *source,
                                  tk_chat_template **out, tk_error *err)
{
    *out = NULL;
    tk_chat_template *self = tk_calloc(1, sizeof *self);
    if (!self) return no_memory(err);
    self->special_tokens = json_object();
    self->unquoted = json_array();
    tk_status status = self->special_tokens && self->unquoted ? TK_OK : no_memory(err);
    if (status == TK_OK)
        status = source ? compile(self, DEFAULT, source, strlen(source), err)
                        : compile_own(self, model_file, tokenizer, err);
    if (status == TK_OK) status = add_special_tokens(self, model_file, tokenizer, err);
    if (status == TK_OK) status = list_unquoted(self, err);
    if (status == TK_OK)
        *out = self;
    else
        tk_chat_template_destroy(self);
    return status;
}

void tk_chat_template_destroy(tk_chat_template *chat_template)
{
    if (!chat_template) return;
    for (variant which = DEFAULT; which < N_VARIANTS; which++) tk_jinja_destroy(chat_template->programs[which]);
    json_decref(chat_template->special_tokens);
    json_decref(chat_template->unquoted);
    tk_free(chat_template->source);
    tk_free(chat_template);
}

const char *tk_chat_template_source(const tk_chat_template *chat_template)
{
    return chat_template->source;
}

bool tk_chat_template_has_tool_use(const tk_chat_template *chat_template)
{
    return chat_template->programs[TOOL_USE] != NULL;
}

static bool copy_unless_null(json_t *to, const json_t *from)
{
    const char *key;
    size_t key_size;
    json_t *value;
    json_object_keylen_foreach ((json_t *)from, key, key_size, value)
        if (!json_is_null(value) && json_object_setn(to, key, key_size, value) != 0) return false;
    return true;
}

json_t *tk_chat_reasoning(const json_t *message)
{
    for (size_t i = 0; i < TK_COUNT(TK_REASONING_KEYS); i++) {
        json_t *reasoning = json_object_get(message, TK_REASONING_KEYS[i]);
        if (tk_value_given(reasoning)) return reasoning;
    }
    return NULL;
}

/* The unquoted string for the message's role, or NULL if the role is not an ordinary one. */
static json_t *ordinary_role(const tk_chat_template *self, const json_t *message, bool knows_developer)
{
    const json_t *role = json_object_get(message, "role");
    if (!knows_developer && tk_value_says(role, "developer")) return json_array_get(self->unquoted, 0);
    for (size_t i = 0; i < TK_COUNT(ordinary_roles); i++)
        if (tk_value_says(role, ordinary_roles[i])) return json_array_get(self->unquoted, i);
    return NULL;
}

/* As transformers does, this drops null fields and offers the reasoning under both names that templates read. */
static bool add_message(const tk_chat_template *self, json_t *messages, const json_t *message, bool knows_developer)
{
    json_t *copy = json_object(), *reasoning = tk_chat_reasoning(message);
    json_t *role = ordinary_role(self, message, knows_developer);
    return json_array_append_new(messages, copy) == 0 &&
           (!reasoning || json_object_set(copy, "thinking", reasoning) == 0) && copy_unless_null(copy, message) &&
           (!reasoning || json_object_set(copy, "reasoning_content", reasoning) == 0) &&
           (!role || json_object_set(copy, "role", role) == 0);
}

static bool fill_variables(const tk_chat_template *self, const tk_chat *chat, bool knows_developer, json_t *variables)
{
    if (!copy_unless_null(variables, self->special_tokens) ||
        json_object_set(variables, "documents", json_null()) != 0 ||
        (chat->variables && json_object_update(variables, (json_t *)chat->variables) != 0) ||
        json_object_set(variables, "tools", chat->tools ? (json_t *)chat->tools : json_null()) != 0 ||
        json_object_set(variables, "add_generation_prompt", json_boolean(chat->add_generation_prompt)) != 0)
        return false;
    json_t *messages = json_array();
    if (json_object_set_new(variables, "messages", messages) != 0) return false;
    for (size_t i = 0; i < json_array_size(chat->messages); i++)
        if (!add_message(self, messages, json_array_get(chat->messages, i), knows_developer)) return false;
    return true;
}

static tk_status check_objects(const json_t *array, const char *name, tk_error *err)
{
    if (!json_is_array(array)) return tk_fail(err, TK_INVALID, "%s is not an array", name);
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!json_is_object(json_array_get(array, i)))
            return tk_fail(err, TK_INVALID, "%s[%zu] is not an object", name, i);
    return TK_OK;
}

/* Takes from `*unearned` the steps that a value earns. Stopping at zero also bounds the recursion. */
static void earn_steps(const json_t *value, uint64_t *unearned)
{
    *unearned -= TK_MIN(*unearned, STEPS_PER_VALUE + STEPS_PER_BYTE * (uint64_t)json_string_length(value));
    for (size_t i = 0; *unearned && i < json_array_size(value); i++) earn_steps(json_array_get(value, i), unearned);
    json_t *object = (json_t *)value;
    for (void *at = json_object_iter(object); *unearned && at; at = json_object_iter_next(object, at))
        earn_steps(json_object_iter_value(at), unearned);
}

/* The steps allowed grow with the input, so that a runaway template is refused at once on a short conversation. */
static tk_jinja_limits limits_for(const json_t *variables)
{
    tk_jinja_limits limits = TK_JINJA_DEFAULT_LIMITS;
    uint64_t unearned = limits.steps - BASE_STEPS;
    earn_steps(variables, &unearned);
    limits.steps -= unearned;
    return limits;
}

tk_status tk_chat_render(const tk_chat_template *chat_template, const tk_chat *chat, tk_prompt *out, tk_error *err)
{
    TK_TRY(check_objects(chat->messages, "messages", err));
    if (!json_array_size(chat->messages)) return tk_fail(err, TK_INVALID, "the conversation has no messages");
    if (chat->tools) TK_TRY(check_objects(chat->tools, "tools", err));
    if (chat->variables && !json_is_object(chat->variables))
        return tk_fail(err, TK_INVALID, "the template's variables are not an object");
    const tk_jinja *program =
        chat_template->programs[chat->tools && chat_template->programs[TOOL_USE] ? TOOL_USE : DEFAULT];
    if (!program) return tk_fail(err, TK_INVALID, "the model has a chat template only for conversations with tools");

    json_t *variables = json_object();
    tk_status status;
    if (variables && fill_variables(chat_template, chat, tk_jinja_has_literal(program, "developer"), variables)) {
        const tk_jinja_input input = {variables, chat_template->unquoted, limits_for(variables), chat->markup};
        status = tk_jinja_render(program, &input, out, err);
        if (status != TK_OK) tk_fail_within(err, status, "chat template");
    } else {
        status = no_memory(err);
    }
    json_decref(variables);
    return status;
}
