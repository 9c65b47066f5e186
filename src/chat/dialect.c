#include "chat/dialect_parts.h"

#include <string.h>

#include "base/util.h"
#include "chat/dialects/table.h"
#include "chat/prompt/probe.h"

static bool has_token(const tk_dialect *dialect, const char *spelling)
{
    return tk_tokenizer_find(dialect->tokenizer, spelling) >= 0;
}

/* Tags that come with headers make sense only in their own dialect, which a model without a template may still have. */
static const tk_dialect_rules *find_think_tags(const tk_dialect *dialect)
{
    if (dialect->rules->think.open) return dialect->rules;
    const char *source = dialect->chat_template ? tk_chat_template_source(dialect->chat_template) : "";
    for (size_t i = 0; i < TK_COUNT(TK_ALL_DIALECTS); i++) {
        const tk_dialect_rules *rules = TK_ALL_DIALECTS[i];
        if (!rules->think.open) continue;
        if (rules->read_header ? !dialect->chat_template && has_token(dialect, rules->tokens[0])
                               : has_token(dialect, rules->think.close) || strstr(source, rules->think.close))
            return rules;
    }
    return &tk_think_dialect;
}

static void show(tk_dialect *dialect, const char *marker)
{
    const int32_t token = marker ? tk_tokenizer_find(dialect->tokenizer, marker) : -1;
    if (tk_tokenizer_is_control(dialect->tokenizer, token) && !tk_dialect_shows_token(dialect, token))
        dialect->shown[dialect->n_shown++] = token;
}

static tk_status learn(tk_dialect *dialect, tk_error *err)
{
    const tk_chat_template *chat_template = dialect->chat_template;
    if (chat_template) TK_TRY(tk_probe_habits(chat_template, &dialect->with_tools, &dialect->without_tools, err));
    dialect->rules = dialect->with_tools.rules;
    const tk_dialect_rules *thinker = find_think_tags(dialect);
    if (thinker->read_header) dialect->rules = thinker;
    dialect->think = &thinker->think;
    dialect->reasons = thinker == dialect->rules || has_token(dialect, dialect->think->close);
    if (chat_template)
        TK_TRY(tk_probe_reasoning(chat_template, &dialect->without_tools, dialect->think, &dialect->reasons, err));

    const tk_dialect_rules *rules = dialect->rules;
    const char *const markers[] = {dialect->think->open, dialect->think->close, rules->open,
                                   rules->closers[0],    rules->closers[1],     rules->section_end};
    for (size_t i = 0; i < TK_COUNT(markers); i++) show(dialect, markers[i]);
    if (thinker != rules) show(dialect, thinker->tokens[0]);
    for (size_t i = 0; i < TK_DIALECT_MAX_TOKENS; i++) show(dialect, rules->tokens[i]);
    return TK_OK;
}

tk_status tk_dialect_index_tokens(const tk_dialect *dialect, tk_error *err)
{
    tk_dialect *self = (tk_dialect *)dialect;
    pthread_mutex_lock(&self->trie_lock);
    const tk_status status =
        self->trie ? TK_OK : tk_token_trie_create(self->tokenizer, self->shown, self->n_shown, &self->trie, err);
    pthread_mutex_unlock(&self->trie_lock);
    return status;
}

const int32_t *tk_dialect_markers(const tk_dialect *dialect, int *count)
{
    *count = (int)dialect->n_shown;
    return dialect->shown;
}

tk_status tk_dialect_create(const tk_chat_template *chat_template, const tk_tokenizer *tokenizer, tk_dialect **out,
                            tk_error *err)
{
    tk_dialect *dialect = *out = tk_calloc(1, sizeof *dialect);
    if (!dialect) return tk_fail_memory(err, "examining the chat template");
    *dialect = (tk_dialect){.chat_template = chat_template,
                            .tokenizer = tokenizer,
                            .with_tools = {.rules = &tk_hermes_dialect, .describes_calls = true},
                            .trie_lock = PTHREAD_MUTEX_INITIALIZER};
    const tk_status status = learn(dialect, err);
    if (status != TK_OK) {
        tk_dialect_destroy(dialect);
        *out = NULL;
    }
    return status;
}

void tk_dialect_destroy(tk_dialect *dialect)
{
    if (!dialect) return;
    tk_token_trie_destroy(dialect->trie);
    tk_free(dialect);
}

const char *tk_dialect_call_format(const tk_dialect *dialect)
{
    return dialect->with_tools.describes_calls ? "described" : dialect->rules->name;
}

bool tk_dialect_reasons(const tk_dialect *dialect)
{
    return dialect->reasons;
}

bool tk_dialect_hides_think_tags(const tk_dialect *dialect)
{
    return tk_tokenizer_is_control(dialect->tokenizer, tk_tokenizer_find(dialect->tokenizer, dialect->think->close));
}

bool tk_dialect_shows_token(const tk_dialect *dialect, int32_t token)
{
    for (size_t i = 0; i < dialect->n_shown; i++) {
        if (dialect->shown[i] == token) return true;
    }
    return false;
}
