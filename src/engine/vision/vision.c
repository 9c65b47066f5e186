#include "engine/vision/vision.h"

#include <string.h>

#include <nettle/sha2.h>

#include "base/memory.h"
#include "base/util.h"
#include "hub/mmproj.h"
#include "model/weights/fingerprint.h"

static bool is_listed(const char *names, const char *name)
{
    const char *found = strstr(names, name);
    return found && strchr(" ", found[strlen(name)]);
}

static tk_status check_match(const tk_model *tower_model, const tk_model *text, tk_error *err)
{
    const tk_tower *tower = tower_model->tower;
    int n_parts = 1;
    for (int i = 0; i < text->n_ops; i++) n_parts += text->ops[i].kind == TK_OP_ADD_GIVEN;
    if (tower_model->width != tower->n_parts * text->width)
        return tk_fail(err, TK_INVALID, "it is for a model of width %d, and this one's is %d",
                       tower_model->width / tower->n_parts, text->width);
    if (!is_listed(tower->text_architectures, text->architecture) || tower->n_parts > n_parts ||
        (n_parts > 1 && tower->n_parts == 1))
        return tk_fail(err, TK_INVALID, "it is not for a model of the architecture %s", text->architecture);
    return TK_OK;
}

static void drop_tower(tk_vision *vision)
{
    tk_model_destroy(vision->description);
    tk_model_file_destroy(vision->own_file);
    *vision = (tk_vision){0};
}

/* Without a path, the tower is within the model's file. */
static tk_status take_tower(tk_vision *vision, const tk_model_file *model_file, const char *path, tk_error *err)
{
    drop_tower(vision);
    if (path) TK_TRY(tk_model_file_open(path, &vision->own_file, err));
    vision->file = path ? vision->own_file : model_file;
    if (!tk_tower_is_in(vision->file)) return tk_fail(err, TK_INVALID, "%s holds no image tower", path);
    TK_TRY(tk_tower_create(vision->file, &vision->description, err));
    tk_model *text;
    TK_TRY(tk_model_create(model_file, &text, err));
    vision->has_image_positions = text->has_image_positions;
    const tk_status status = check_match(vision->description, text, err);
    tk_model_destroy(text);
    return status == TK_OK ? TK_OK
                           : tk_fail_within(err, status, "the image tower %s", tk_model_file_path(vision->file));
}

static tk_status find_tower(tk_vision *vision, const tk_model_file *model_file, tk_error *err)
{
    if (tk_tower_is_in(model_file)) return take_tower(vision, model_file, NULL, err);
    if (!tk_model_file_gguf(model_file))
        return tk_fail(err, TK_UNSUPPORTED, "this model takes no images: it has no image tower");
    tk_mmproj_list beside;
    tk_status status = tk_mmproj_list_beside(tk_model_file_path(model_file), &beside, err);
    if (status == TK_OK)
        status = tk_fail(err, TK_UNSUPPORTED,
                         "this model takes no images: no mmproj file for it is beside it, and none was named");
    for (int i = 0; i < beside.count && status != TK_OK && status != TK_NO_MEMORY; i++)
        status = take_tower(vision, model_file, beside.paths[i], err);
    tk_mmproj_list_free(&beside);
    return status;
}

/* The file's place and time stand for its weights, which would take seconds to read. */
static void identify(tk_vision *vision)
{
    const tk_matrix *first = vision->description->matrices;
    const char *path = tk_model_file_path(vision->file);
    const tk_layout_rules *rules = &vision->rules;
    const uint64_t numbers[] = {first->tensor ? tk_matrix_changed_ns(first) : 0,
                                vision->quantizes,
                                vision->tower->mask,
                                (uint64_t)rules->longest_edge,
                                (uint64_t)rules->min_tokens,
                                (uint64_t)rules->max_tokens};
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof TK_VERSION, (const uint8_t *)TK_VERSION);
    sha256_update(&hash, sizeof numbers, (const uint8_t *)numbers);
    sha256_update(&hash, sizeof vision->tower->mean, (const uint8_t *)vision->tower->mean);
    sha256_update(&hash, sizeof vision->tower->deviation, (const uint8_t *)vision->tower->deviation);
    sha256_update(&hash, strlen(path), (const uint8_t *)path);
    sha256_digest(&hash, sizeof vision->identity, vision->identity);
}

static tk_status settle(tk_vision *vision, const tk_vision_options *options, tk_error *err)
{
    const tk_tower *tower = vision->tower = vision->description->tower;
    vision->quantizes = options->quantizes;
    vision->rules = tower->rules;
    if (options->max_tokens) tk_layout_limit(&vision->rules, options->max_tokens);
    /* A tile is one micro-batch, and a thin one must not run off the end of a table of positions. */
    int most = TK_MAX_MICRO_BATCH / tk_tower_patches_in_token(tower);
    if (tower->position_kind == TK_POSITIONS_BY_AXIS) most = TK_MIN(most, tower->positions.n / 2 / tower->rules.block);
    if (vision->rules.max_tokens > most && most > 0) tk_layout_limit(&vision->rules, most);
    if (tk_layout_most_tokens(&vision->rules) > most)
        return tk_fail(err, TK_LIMIT, "a tile of this image tower has %d tokens: want at most %d",
                       tk_layout_most_tokens(&vision->rules), most);
    identify(vision);
    return TK_OK;
}

tk_status tk_vision_open(const tk_model_file *model_file, const tk_vision_options *options, tk_vision **out,
                         tk_error *err)
{
    tk_vision *vision = *out = tk_calloc(1, sizeof *vision);
    if (!vision) return tk_fail_memory(err, "opening the image tower");
    tk_error why;
    const char *path = options->path ? options->path : options->stored_path;
    tk_status status = options->is_forbidden ? tk_fail(&why, TK_UNSUPPORTED, "images are turned off by --no-mmproj")
                       : path                ? take_tower(vision, model_file, path, &why)
                                             : find_tower(vision, model_file, &why);
    if (status == TK_OK) status = settle(vision, options, &why);
    if (status == TK_OK) return TK_OK;
    drop_tower(vision);
    *vision = (tk_vision){.status = TK_UNSUPPORTED, .refusal = why};
    if (status != TK_NO_MEMORY && (!options->path || options->is_forbidden)) return TK_OK;
    tk_vision_destroy(vision);
    *out = NULL;
    *err = why;
    return status;
}

void tk_vision_destroy(tk_vision *vision)
{
    if (!vision) return;
    drop_tower(vision);
    tk_free(vision);
}

tk_status tk_vision_check(const tk_vision *vision, tk_error *err)
{
    if (!vision) return tk_fail(err, TK_UNSUPPORTED, "this model takes no images");
    return vision->status == TK_OK ? TK_OK : tk_fail(err, vision->status, "%s", vision->refusal.message);
}

tk_engine_options tk_vision_engine_options(const tk_vision *vision, const tk_engine_options *model_options,
                                           int *tile_rows)
{
    *tile_rows = tk_layout_most_tokens(&vision->rules) * tk_tower_patches_in_token(vision->tower);
    tk_engine_options options = *model_options;
    options.role = TK_ROLE_TOWER;
    options.context = *tile_rows;
    options.micro_batches = tile_rows;
    options.n_micro_batches = 1;
    options.quant = vision->quantizes ? "q8_0" : NULL;
    options.cache_type = NULL;
    options.memory_bytes = vision->budget_bytes;
    options.reclaimable_bytes = 0;
    options.log = (tk_log){0}; /* the language model's engine reports the devices */
    return options;
}

void tk_vision_share_budget(tk_vision *vision, const tk_model_file *model_file, tk_engine_options *options)
{
    if (!tk_vision_sees(vision) || !options->memory_bytes) return;
    int tile_rows;
    tk_engine_options tower_options = tk_vision_engine_options(vision, options, &tile_rows), rest = *options;
    tower_options.memory_bytes = options->memory_bytes;
    size_t size_bytes;
    tk_error unused;
    if (tk_engine_measure(vision->file, &tower_options, &size_bytes, &unused) != TK_OK) return;
    size_bytes += size_bytes / 8 + 4 * TK_MIB; /* for the devices' scratch memory */
    if (size_bytes >= options->memory_bytes) return;
    rest.memory_bytes -= size_bytes;
    if (tk_engine_measure(model_file, &rest, &(size_t){0}, &unused) != TK_OK) return;
    vision->budget_bytes = size_bytes;
    options->memory_bytes = rest.memory_bytes;
}
