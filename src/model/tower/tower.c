/* Finds which tower a file has and where its settings are, and runs that tower's builder. */
#include "model/tower/tower.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "model/tower/blocks.h"

typedef struct {
    void (*build)(tk_tower_builder *);
    const char *text_architectures;
    const char *names; /* an mmproj's projector type, folders' model types, and Ollama's architectures */
} family;

static const family families[] = {
    {tk_idefics3_tower_build, " llama smolvlm ", " idefics3 smolvlm "},
    {tk_gemma3_tower_build, "gemma3", " gemma3 "},
    {tk_qwen3vl_tower_build, " qwen3vl qwen3vlmoe qwen35 qwen35moe ",
     " qwen3vl_merger qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe qwen3vl qwen3vlmoe qwen35 "
     "qwen35moe "},
    {tk_gemma4_tower_build, "gemma4", " gemma4v gemma4 "},
};

static const family *find_family(const char *name)
{
    char spaced[sizeof(tk_word) + 2];
    snprintf(spaced, sizeof spaced, " %s ", name);
    for (const family *entry = families; entry < families + TK_COUNT(families); entry++)
        if (strstr(entry->names, spaced)) return entry;
    return NULL;
}

bool tk_tower_is_supported(const char *projector_type)
{
    return find_family(projector_type) != NULL;
}

bool tk_tower_is_in(const tk_model_file *model_file)
{
    static const char *const marks[] = {"vision_model.", "vision_tower.", "visual."};
    for (size_t i = 0; i < tk_model_file_tensor_count(model_file); i++) {
        const char *name = tk_model_file_tensor(model_file, i)->name;
        if (strncmp(name, "v.", 2) == 0) return true;
        for (size_t j = 0; j < TK_COUNT(marks); j++)
            if (strstr(name, marks[j])) return true;
    }
    json_t *config = NULL; /* a folder without weights can still be planned */
    if (!tk_model_file_tensor_count(model_file))
        tk_model_file_read_json(model_file, "config.json", &config, &(tk_error){0});
    const bool is_configured = json_is_object(json_object_get(config, "vision_config"));
    json_decref(config);
    return is_configured;
}

/* Returns the family's name. */
static tk_word locate_in_gguf(tk_tower_builder *t)
{
    const tk_settings *top = &t->b.outer;
    const tk_word architecture = tk_settings_word(top, "general.architecture", "");
    const bool is_mmproj = strcmp(architecture.text, "clip") == 0;
    tk_settings text = *top;
    snprintf(text.prefix, sizeof text.prefix, "%s.", architecture.text);
    snprintf(t->b.settings.prefix, sizeof t->b.settings.prefix, "%s.vision.", architecture.text);
    t->processor = t->b.settings;
    t->text_width =
        tk_settings_int(&text, is_mmproj ? "vision.projection_dim" : "embedding_length", TK_REQUIRED, 1, TK_MAX_WIDTH);
    if (!is_mmproj) return architecture;
    return tk_settings_word(&text, tk_settings_either(&text, "vision.projector_type", "projector_type"), "");
}

static tk_word locate_in_folder(tk_tower_builder *t, const json_t *processor)
{
    const tk_settings *top = &t->b.outer, text = tk_settings_within(top, "text_config");
    t->b.settings = tk_settings_within(top, "vision_config");
    t->processor = (tk_settings){.json = processor, .prefix = "the image processor's ", .first = top->first};
    t->text_width = tk_settings_int(&text, "hidden_size", 2304, 1, TK_MAX_WIDTH); /* only Gemma's may leave it out */
    return tk_settings_word(top, "model_type", "");
}

static void finish(tk_tower_builder *t)
{
    tk_builder *b = &t->b;
    tk_op op = tk_build_op(b, TK_OP_SCALE, "image_rows", TK_SLOT_IMAGE_ROWS, TK_SLOT_IMAGE_ROWS);
    op.gives_hidden = true; /* which a matmul cannot */
    tk_build_append(b, op);
    b->model->architecture = "image tower";
    b->model->width = op.out_width;
    b->model->role = TK_ROLE_TOWER;
    b->model->attends_both_ways = true;
    b->model->rows_in_output = tk_tower_patches_in_token(t->tower);
    b->model->trained_context = TK_MAX_CONTEXT;
}

static void build(const tk_model_file *model_file, const tk_settings *top, const json_t *processor, tk_model *model)
{
    tk_tower_builder t = {.b = {.settings = *top, .outer = *top, .model = model}, .tower = model->tower};
    *t.tower = (tk_tower){.n_parts = 1, .n_frames = 1, .mean = {0.5F, 0.5F, 0.5F}, .deviation = {0.5F, 0.5F, 0.5F}};
    const tk_word name = top->gguf ? locate_in_gguf(&t) : locate_in_folder(&t, processor);
    const family *chosen = find_family(name.text);
    if (!chosen) {
        top->first->status = tk_fail(top->first->err, TK_UNSUPPORTED,
                                     "the image tower \"%s\" is not supported: troika runs those of SmolVLM, Qwen3-VL, "
                                     "Qwen3.5, Gemma 3 and Gemma 4",
                                     name.text);
        return;
    }
    t.tower->text_architectures = chosen->text_architectures;
    tk_bind_start(&t.b.binder, model_file, top);
    chosen->build(&t);
    finish(&t);
    tk_bind_release(&t.b.binder);
}

/* Newer folders keep it within the whole processor's file. *out is NULL if there is none. */
static tk_status read_processor(const tk_model_file *model_file, json_t **out, tk_error *err)
{
    json_t *whole;
    tk_status status = tk_model_file_read_json(model_file, "processor_config.json", &whole, err);
    if (status != TK_OK && status != TK_NOT_FOUND) return status;
    *out = json_incref(json_object_get(whole, "image_processor"));
    json_decref(whole);
    status = *out ? TK_OK : tk_model_file_read_json(model_file, "preprocessor_config.json", out, err);
    return status == TK_NOT_FOUND ? TK_OK : status;
}

tk_status tk_tower_create(const tk_model_file *model_file, tk_model **out, tk_error *err)
{
    *out = NULL;
    const tk_gguf *gguf = tk_model_file_gguf(model_file);
    json_t *config = NULL, *processor = NULL;
    if (!gguf) TK_TRY(tk_model_file_read_json(model_file, "config.json", &config, err));

    tk_first_error first = {gguf ? TK_OK : read_processor(model_file, &processor, err), err};
    tk_model *model = tk_calloc(1, sizeof *model);
    if (model) model->tower = tk_calloc(1, sizeof *model->tower);
    if (!model || !model->tower)
        TK_FAIL_FIRST_MEMORY(&first);
    else if (first.status == TK_OK)
        build(model_file, &(tk_settings){.gguf = gguf, .json = config, .first = &first}, processor, model);
    json_decref(config);
    json_decref(processor);
    if (first.status == TK_OK) {
        tk_model_set_cache_type(model, false);
        *out = model;
        return TK_OK;
    }
    tk_model_destroy(model);
    return first.status == TK_IO ? TK_IO : tk_fail_within(err, first.status, "%s", tk_model_file_path(model_file));
}
