/* Picks a model file's architecture and runs its builder. */
#include "model/model.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "model/arch/architectures.h"
#include "model/arch/draft_heads.h"
#include "model/pooler.h"

typedef struct {
    const char *name, *alias, *outer;
    void (*build)(tk_builder *);
} architecture;

#define ROW(build, name, alias, outer) {name, alias, outer, build},
static const architecture architectures[] = {TK_ARCHITECTURES(ROW)};

static bool is_named(const char *name, const char *candidate)
{
    return candidate && strcmp(name, candidate) == 0;
}

static const architecture *find_architecture(const char *name)
{
    for (const architecture *entry = architectures; entry < architectures + TK_COUNT(architectures); entry++)
        if (is_named(name, entry->name) || is_named(name, entry->alias) || is_named(name, entry->outer)) return entry;
    return NULL;
}

tk_status tk_model_check_architecture(const char *name, tk_error *err)
{
    if (find_architecture(name)) return TK_OK;
    if (is_named(name, "clip"))
        return tk_fail(err, TK_UNSUPPORTED, "it is an image tower, not a model: run the model that it belongs to");
    char supported[TK_COUNT(architectures) * 32];
    size_t used = 0;
    for (size_t i = 0; i < TK_COUNT(architectures); i++)
        used += snprintf(supported + used, sizeof supported - used, "%s%s", i ? ", " : "", architectures[i].name);
    return tk_fail(err, TK_UNSUPPORTED, "architecture \"%.64s\" is not supported: troika runs %s", name, supported);
}

static void build(const tk_model_file *model_file, const tk_settings *top, tk_model *model)
{
    tk_first_error *first = top->first;
    const char *name_key = tk_settings_key(top, "general.architecture", "model_type");
    if (!tk_settings_has(top, name_key)) tk_settings_refuse(top, name_key, TK_INVALID, "want an architecture's name");
    const tk_word name = tk_settings_word(top, name_key, "");
    if (first->status == TK_OK) first->status = tk_model_check_architecture(name.text, first->err);
    if (first->status != TK_OK) return;

    const architecture *chosen = find_architecture(name.text);
    model->architecture = chosen->name;
    tk_builder builder = {.settings = *top, .outer = *top, .model = model};
    if (top->gguf)
        snprintf(builder.settings.prefix, sizeof builder.settings.prefix, "%s.", name.text);
    else if (is_named(name.text, chosen->outer) && tk_settings_has(top, "text_config"))
        builder.settings = tk_settings_within(top, "text_config");
    if (model->role == TK_ROLE_MTP_LAYER) {
        builder.build_draft_head = tk_build_mtp_layer;
        if (chosen->build != tk_qwen35_build && chosen->build != tk_qwen35moe_build)
            TK_FAIL_FIRST(first, TK_UNSUPPORTED, "a %s's MTP layer is not supported, only Qwen3.5's", chosen->name);
    }
    tk_bind_start(&builder.binder, model_file, top);
    chosen->build(&builder);
    tk_bind_check_all_used(&builder.binder, chosen->name);
    tk_bind_release(&builder.binder);
}

static tk_status create(const tk_model_file *model_file, tk_model_role role, tk_model **out, tk_error *err)
{
    *out = NULL;
    const tk_gguf *gguf = tk_model_file_gguf(model_file);
    json_t *config = NULL;
    if (!gguf) TK_TRY(tk_model_file_read_json(model_file, "config.json", &config, err));

    tk_first_error first = {TK_OK, err};
    tk_model *model = tk_calloc(1, sizeof *model);
    if (model) model->role = role;
    if (model)
        build(model_file, &(tk_settings){.gguf = gguf, .json = config, .first = &first}, model);
    else
        TK_FAIL_FIRST_MEMORY(&first);
    json_decref(config);
    if (first.status == TK_OK) {
        tk_model_set_cache_type(model, false);
        *out = model;
        return TK_OK;
    }
    tk_model_destroy(model);
    /* A failed read names its file already. */
    return first.status == TK_IO ? TK_IO : tk_fail_within(err, first.status, "%s", tk_model_file_path(model_file));
}

tk_status tk_model_create(const tk_model_file *model_file, tk_model **out, tk_error *err)
{
    return create(model_file, TK_ROLE_WHOLE, out, err);
}

bool tk_model_file_has_mtp_layer(const tk_model_file *model_file)
{
    for (size_t i = 0; i < tk_model_file_tensor_count(model_file); i++)
        if (tk_name_ends_with(tk_model_file_tensor(model_file, i)->name, ".nextn.eh_proj.weight")) return true;
    return tk_model_file_find(model_file, "mtp.fc.weight") != NULL;
}

tk_status tk_model_create_mtp_layer(const tk_model_file *model_file, tk_model **out, tk_error *err)
{
    return create(model_file, TK_ROLE_MTP_LAYER, out, err);
}

void tk_model_destroy(tk_model *model)
{
    if (!model) return;
    for (int i = 0; i < model->n_ops; i++) tk_free((float *)model->ops[i].vector);
    for (int i = 0; i < model->n_ropes; i++) {
        tk_free(model->ropes[i].frequencies);
        tk_free(model->ropes[i].long_frequencies);
    }
    tk_pooler_destroy(model->pooler);
    tk_free(model->tower);
    tk_free(model->positions.rows);
    tk_free(model->segments.rows);
    tk_free(model->ops);
    tk_free(model->matrices);
    tk_free(model->layers);
    tk_free(model);
}

void tk_model_set_cache_type(tk_model *model, bool is_q8_0)
{
    model->kv = tk_kv_lay_out(model->layers, model->n_layers, is_q8_0);
}

void tk_model_set_context(tk_model *model, int context)
{
    for (tk_rope *rope = model->ropes; rope < model->ropes + model->n_ropes; rope++)
        if (rope->long_frequencies && context > rope->short_context)
            memcpy(rope->frequencies, rope->long_frequencies, rope->dims / 2 * sizeof *rope->frequencies);
}
