#include "service/served_model.h"

#include "service/defaults.h"

static tk_status open_template(tk_served_model *model, const tk_template_file *given, tk_error *err)
{
    const tk_status status =
        tk_template_choose(model->file, model->tokenizer, &model->preset, given, &model->chat_template, err);
    return status == TK_NOT_FOUND ? TK_OK : status;
}

static uint64_t count_bytes(const tk_model_file *file)
{
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < tk_model_file_tensor_count(file); i++)
        size_bytes += tk_model_file_tensor(file, i)->size_bytes;
    return size_bytes;
}

tk_status tk_served_model_open(tk_served_model *model, const tk_template_file *template_file, tk_vision_options vision,
                               tk_error *err)
{
    TK_TRY(tk_preset_read(&model->stored, &model->preset, err));
    TK_TRY(tk_model_file_open(model->stored.path, &model->file, err));
    TK_TRY(tk_model_facts_read(model->file, &model->facts, err));
    if (model->stored.origin == TK_ORIGIN_PATH) model->stored.size_bytes = count_bytes(model->file);
    TK_TRY(tk_tokenizer_create(model->file, &model->tokenizer, err));
    TK_TRY(open_template(model, template_file, err));
    TK_TRY(tk_dialect_create(model->chat_template, model->tokenizer, &model->dialect, err));
    vision.stored_path = model->stored.projector_path;
    TK_TRY(tk_vision_open(model->file, &vision, &model->vision, err));
    model->facts.sees = tk_vision_sees(model->vision);
    return tk_generation_defaults(model->file, &model->preset, &model->defaults, err);
}

void tk_served_model_close(tk_served_model *model)
{
    tk_vision_destroy(model->vision);
    tk_dialect_destroy(model->dialect);
    tk_chat_template_destroy(model->chat_template);
    tk_tokenizer_destroy(model->tokenizer);
    tk_model_file_destroy(model->file);
    tk_preset_free(&model->preset);
    tk_stored_model_free(&model->stored);
}
