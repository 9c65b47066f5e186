#include "engine/vision/encode.h"

#include <string.h>

#include "base/memory.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "engine/vision/patches.h"

enum { MAX_TILES_IN_PASS = 17 }; /* a square photograph's, for SmolVLM */

static bool goes_on_loading(void *cancel, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)what, (void)done_bytes, (void)total_bytes;
    return !cancel || !atomic_load((const atomic_bool *)cancel);
}

static tk_status load(tk_engine *engine, const tk_vision *vision, const atomic_bool *cancel, tk_error *err)
{
    if (engine->binding.account.has_own_budget && !vision->budget_bytes)
        return tk_fail(err, TK_NO_MEMORY, "too little memory: --memory has no room for it beside the model");
    const tk_engine_options shared = {.machine = &engine->machine,
                                      .runtime = tk_engine_runtime(engine),
                                      .policy = *engine->policy ? engine->policy : NULL,
                                      .trace = engine->is_tracing,
                                      .progress = {goes_on_loading, (void *)cancel}};
    int tile_rows;
    const tk_engine_options options = tk_vision_engine_options(vision, &shared, &tile_rows);
    tk_engine *tower;
    tk_status status = tk_engine_create(vision->file, &options, &tower, err);
    while (status == TK_NO_MEMORY && tk_account_ask_for_room(&engine->binding.account))
        status = tk_engine_create(vision->file, &options, &tower, err);
    TK_TRY(status);
    status = tk_patches_load_positions(tower->model, tk_layout_most_tokens(&vision->rules), err);
    if (status != TK_OK) {
        tk_engine_destroy(tower);
        return status;
    }
    tower->owner = engine;
    tower->placer.log = tower->log = engine->log;
    engine->tower = tower;
    return TK_OK;
}

tk_status tk_engine_ready_tower(tk_engine *engine, const tk_vision *vision, const atomic_bool *cancel, tk_error *err)
{
    const tk_status status = engine->tower ? TK_OK : load(engine, vision, cancel, err);
    if (status != TK_OK) return tk_fail_within(err, status, "loading the image tower");
    if (strcmp(engine->tower->policy, engine->policy) == 0) return TK_OK;
    return tk_engine_set_policy(engine->tower, *engine->policy ? engine->policy : NULL, err);
}

/* More tiles than are in flight only keep the devices busier at the ends of a pass, which a tight budget cannot afford.
 */
int tk_engine_tiles_in_pass(const tk_engine *engine)
{
    const tk_engine *tower = engine->tower;
    const int in_flight = tower->info.micro_batch / tower->info.context;
    const size_t n_fitting = tk_kv_pool_usage(tower->kv).max_pages / TK_CEIL_DIV(tower->info.context, TK_PAGE_TOKENS);
    const int wanted = in_flight == 1 || tower->binding.account.has_own_budget ? in_flight : MAX_TILES_IN_PASS;
    return (int)TK_MIN(n_fitting, (size_t)wanted);
}

static tk_status open_sheet(tk_pictures *pictures, int index, tk_error *err)
{
    if (pictures->sheet.whole.pixels && pictures->sheet_picture == index) return TK_OK;
    tk_sheet_free(&pictures->sheet);
    const tk_picture *picture = &pictures->items[index];
    tk_image image;
    TK_TRY(tk_image_decode(picture->file.data, picture->file.size, &image, err));
    pictures->sheet_picture = index;
    const tk_status status =
        tk_sheet_make(&image, &picture->layout, pictures->vision->rules.filter, &pictures->sheet, err);
    if (status != TK_OK) tk_sheet_free(&pictures->sheet);
    return status;
}

/* What one pass of the tower takes and gives. Start from {0}. */
typedef struct {
    tk_input inputs[MAX_TILES_IN_PASS];
    tk_image_tile patches[MAX_TILES_IN_PASS];
    int32_t *tokens; /* all zero, since nothing reads them */
    float *rows;
} tower_pass;

static tk_status add_input(tk_engine *tower, const tk_pictures *pictures, tk_tile_source source, tk_input *input,
                           tk_image_tile *patches, tk_error *err)
{
    const tk_layout *layout = &pictures->items[source.picture].layout;
    *patches = (tk_image_tile){.end = input->n_tokens,
                               .width = tk_patch_floats(tower->model->tower),
                               .columns = layout->tokens.width,
                               .block = pictures->vision->rules.block,
                               .is_exact = true};
    patches->rows = tk_calloc((size_t)patches->end, (size_t)patches->width * sizeof *patches->rows);
    if (!patches->rows) return tk_fail_memory(err, "cutting an image into patches");
    if (tower->machine.evidence != TK_SIMULATED) {
        size_t row_bytes;
        const uint8_t *pixels = tk_sheet_tile(&pictures->sheet, layout, source.index, &row_bytes);
        tk_patches_fill(tower->model, pixels, row_bytes, patches);
    }
    input->tiles = (tk_image_tiles){patches, 1};
    return tk_sequence_create(tower, &input->sequence, err);
}

static tk_status run(tk_engine *tower, tk_pictures *pictures, const tk_tile_pass *pass, tower_pass *work, tk_error *err)
{
    tk_image_tile *tiles = pictures->tiles + pass->first;
    const int n_tokens = tiles->end - tiles->begin, n_patches = n_tokens * tower->model->rows_in_output;
    const size_t tile_bytes = (size_t)n_tokens * tiles->width * sizeof(float);
    work->tokens = tk_calloc((size_t)n_patches, sizeof *work->tokens);
    work->rows = tk_calloc((size_t)pass->count, tile_bytes);
    if (!work->tokens || !work->rows) return tk_fail_memory(err, "encoding an image");
    for (int i = 0; i < pass->count; i++) {
        work->inputs[i] = (tk_input){NULL, work->tokens, n_patches, n_tokens, .mask = TK_MASK_BOTH_WAYS};
        TK_TRY(
            add_input(tower, pictures, pictures->sources[pass->first + i], &work->inputs[i], &work->patches[i], err));
    }
    TK_TRY(tk_engine_forward(tower,
                             &(tk_pass){work->inputs, pass->count, .multiply_adds = pass->multiply_adds,
                                        .cancel = pass->cancel, .plan = pass->plan, .hidden = work->rows,
                                        .guest = pass->guest},
                             err));
    for (int i = 0; i < pass->count; i++) {
        tk_tile_drop_rows(&tiles[i]);
        tiles[i].rows = tk_malloc(tile_bytes);
        if (!tiles[i].rows) return tk_fail_memory(err, "encoding an image");
        memcpy(tiles[i].rows, (const char *)work->rows + i * tile_bytes, tile_bytes);
        tiles[i].is_exact = work->inputs[i].sequence->exact_length == n_patches;
    }
    return TK_OK;
}

tk_status tk_engine_encode(tk_engine *engine, tk_pictures *pictures, const tk_tile_pass *pass, tk_error *err)
{
    const tk_tile_source last = pictures->sources[pass->first + pass->count - 1];
    if (engine->machine.evidence != TK_SIMULATED) TK_TRY(open_sheet(pictures, last.picture, err));
    tower_pass work = {0};
    const tk_status status = run(engine->tower, pictures, pass, &work, err);
    for (int i = 0; i < pass->count; i++) {
        tk_sequence_destroy(work.inputs[i].sequence);
        tk_tile_drop_rows(&work.patches[i]);
    }
    tk_free(work.tokens);
    tk_free(work.rows);
    if (last.index == pictures->items[last.picture].layout.n_tiles - 1) tk_sheet_free(&pictures->sheet);
    return status;
}
