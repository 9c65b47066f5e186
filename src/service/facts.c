#include "service/facts.h"

#include "model/model.h"

static const tk_model_facts unknown = {.architecture = "", .weight_type = ""};

static void count_weights(const tk_model *model, tk_model_facts *facts)
{
    int64_t counts[TK_TYPE_COUNT] = {0};
    tk_type commonest = TK_F32;
    for (int i = 0; i < model->n_matrices; i++) {
        const tk_matrix *matrix = &model->matrices[i];
        counts[matrix->type] += (int64_t)matrix->k * matrix->n;
        facts->n_parameters += (int64_t)matrix->k * matrix->n;
        if (counts[matrix->type] > counts[commonest]) commonest = matrix->type;
    }
    facts->weight_type = tk_type_describe(commonest).name;
}

tk_status tk_model_facts_read(const tk_model_file *model_file, tk_model_facts *out, tk_error *err)
{
    *out = unknown;
    out->is_gguf = tk_model_file_gguf(model_file) != NULL;
    tk_model *model;
    TK_TRY(tk_model_create(model_file, &model, err));
    out->runs = true;
    out->generates = !model->pooler;
    out->architecture = model->architecture;
    out->trained_context = model->trained_context;
    out->n_layers = model->n_layers;
    out->n_vocab = model->n_vocab;
    out->width = model->width;
    count_weights(model, out);
    tk_model_destroy(model);
    return TK_OK;
}

tk_model_facts tk_model_facts_at(const char *path)
{
    tk_model_facts facts = unknown;
    tk_model_file *model_file;
    tk_error unused;
    if (tk_model_file_open(path, &model_file, &unused) != TK_OK) return facts;
    tk_model_facts_read(model_file, &facts, &unused);
    tk_model_file_destroy(model_file);
    return facts;
}
