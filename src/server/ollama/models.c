#include "server/ollama/models.h"

#include <string.h>

#include <xxhash.h>

#include "server/values.h"

/* Clients compare this with the releases of Ollama that brought what they need. This one brought /v1/messages. */
#define OLLAMA_VERSION "0.14.0"

/* Also gives the type that most of them have in the file. */
static int64_t count_weights(const tk_model *model, tk_type *commonest)
{
    int64_t counts[TK_TYPE_COUNT] = {0}, total = 0;
    *commonest = TK_F32;
    for (int i = 0; i < model->n_matrices; i++) {
        const tk_matrix *matrix = &model->matrices[i];
        counts[matrix->type] += (int64_t)matrix->k * matrix->n;
        total += (int64_t)matrix->k * matrix->n;
        if (counts[matrix->type] > counts[*commonest]) *commonest = matrix->type;
    }
    return total;
}

static json_t *details(const tk_service *service)
{
    const tk_model *model = tk_engine_model(service->engine);
    tk_type type;
    const double count = (double)count_weights(model, &type);
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:[s], s:o, s:s}",
                     "parent_model", "",
                     "format", service->is_gguf ? "gguf" : "safetensors",
                     "family", model->architecture,
                     "families", model->architecture,
                     "parameter_size", count < 1e9 ? json_sprintf("%.2fM", count / 1e6) : json_sprintf("%.1fB", count / 1e9),
                     "quantization_level", tk_type_describe(type).name);
    /* clang-format on */
}

/* Clients add ":latest" to a name without a tag, and then look for that in the list. */
static json_t *listed_model(const tk_service *service)
{
    const char *name = service->model_name, *tag = strchr(name, ':') ? "" : ":latest";
    const size_t size_bytes = tk_engine_describe(service->engine)->weight_bytes;
    const XXH128_hash_t hash = XXH3_128bits_withSeed(name, strlen(name), size_bytes);
    /* clang-format off */
    return json_pack("{s:s+, s:s+, s:o, s:I, s:o, s:o}",
                     "name", name, tag,
                     "model", name, tag,
                     "modified_at", tk_time_value(service->created_s),
                     "size", (json_int_t)size_bytes,
                     "digest", json_sprintf("%016jx%016jx", (uintmax_t)hash.high64, (uintmax_t)hash.low64),
                     "details", details(service));
    /* clang-format on */
}

json_t *tk_ollama_tags(const tk_service *service, const tk_fields *body)
{
    (void)body;
    return json_pack("{s:[o]}", "models", listed_model(service));
}

json_t *tk_ollama_ps(const tk_service *service, const tk_fields *body)
{
    (void)body;
    json_t *model = tk_with(listed_model(service), "expires_at", json_string("2999-01-01T00:00:00Z"));
    model = tk_with(model, "context_length", json_integer(tk_engine_describe(service->engine)->context));
    return json_pack("{s:[o]}", "models", tk_with(model, "size_vram", json_integer(0)));
}

json_t *tk_ollama_show(const tk_service *service, const tk_fields *body)
{
    (void)body;
    const tk_model *model = tk_engine_model(service->engine);
    const int context = tk_engine_describe(service->engine)->context; /* agents size their history by it */
    const char *source = service->chat_template ? tk_chat_template_source(service->chat_template) : "";
    tk_type unused;
    /* clang-format off */
    return json_pack("{s:s, s:o, s:o, s:o, s:{s:s, s:s, s:I, s+:i, s+:i}, s:[s, s*, s*], s:o}",
                     "modelfile", "",
                     "parameters", json_sprintf("num_ctx %d", context),
                     "template", tk_repaired_value(source, strlen(source)),
                     "details", details(service),
                     "model_info", "general.architecture", model->architecture,
                                   "general.basename", service->model_name,
                                   "general.parameter_count", (json_int_t)count_weights(model, &unused),
                                   model->architecture, ".context_length", context,
                                   model->architecture, ".block_count", model->n_layers,
                     "capabilities", "completion",
                                     service->chat_template ? "tools" : NULL,
                                     tk_dialect_reasons(service->dialect) ? "thinking" : NULL,
                     "modified_at", tk_time_value(service->created_s));
    /* clang-format on */
}

json_t *tk_ollama_version(const tk_service *service, const tk_fields *body)
{
    (void)service, (void)body;
    return json_pack("{s:s, s:s}", "version", OLLAMA_VERSION, "troika", TK_VERSION);
}
