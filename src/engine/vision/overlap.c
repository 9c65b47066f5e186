#include "engine/vision/overlap.h"

#include <string.h>

#include "base/clock.h"
#include "engine/internal.h"

#define SMALLEST_GAIN 0.01 /* of the tower's and the text's time: about what planning the further passes costs */

void tk_tile_overlap_free(tk_tile_overlap *overlap)
{
    tk_plan_free(&overlap->tower_plan);
    tk_plan_free(&overlap->text_plan);
    tk_predictor_free(&overlap->predictor);
}

/* Tiles are alike, so fewer of them follow the start of the plan for all. The result borrows from that. */
static tk_plan plan_for_tiles(const tk_tile_overlap *overlap, int n_tiles)
{
    tk_plan plan = overlap->tower_plan;
    plan.n_micro_batches = n_tiles;
    plan.in_flight = TK_MIN(plan.in_flight, n_tiles);
    return plan;
}

static tk_pass_shape tower_shape(const tk_engine *tower, const tk_image_tile *tile, int n_tiles)
{
    return tk_tower_pass_shape(tower->model, n_tiles, (tile->end - tile->begin) * tower->model->rows_in_output);
}

static tk_status predict_tiles(tk_tile_overlap *overlap, const tk_engine *tower, const tk_image_tile *tile, int n_tiles,
                               double *seconds, tk_error *err)
{
    *seconds = 0;
    if (!n_tiles) return TK_OK;
    const tk_plan plan = plan_for_tiles(overlap, n_tiles);
    const tk_planned_pass pass = {&tower->placer.planner.costs, &plan, tower_shape(tower, tile, n_tiles)};
    return tk_predict_alone(&overlap->predictor, pass, seconds, err);
}

/* A plan may hold only the start of a long text, and the rest is taken to go as fast. */
static tk_status predict_text(tk_tile_overlap *overlap, tk_engine *engine, tk_range rows, double *seconds,
                              tk_error *err)
{
    *seconds = 0;
    tk_planned_pass pass = {&engine->placer.planner.costs, NULL, {tk_range_size(rows), 1, .depth = rows.begin}};
    if (!pass.shape.n_tokens) return TK_OK;
    TK_TRY(tk_placer_plan(&engine->placer, pass.shape, &pass.plan, err));
    TK_TRY(tk_predict_alone(&overlap->predictor, pass, seconds, err));
    *seconds *= (double)pass.shape.n_tokens / tk_plan_tokens(pass.plan);
    return TK_OK;
}

/* Planning takes time too, so only one division is tried. The text runs beside the tiles that are last in flight
 * together, or beside all of them if more of it comes before the image than the others would add. */
static int count_before(const tk_image_tile *tiles, int n_tiles, tk_range rows)
{
    const int count = TK_MAX(n_tiles - TK_MAX_IN_FLIGHT, 0);
    const bool adds_most = tiles[count].begin - tiles->begin > tiles->begin - rows.begin;
    return adds_most && tiles[count].begin <= rows.end ? count : 0;
}

/* Sets the plans and the saving, and says whether to overlap. `early` are the rows that would be read meanwhile. */
static tk_status judge(tk_tile_overlap *overlap, tk_engine *engine, const tk_image_tile *tiles, int n_tiles,
                       int n_before, tk_range rows, tk_range early, bool *overlaps, tk_error *err)
{
    tk_engine *tower = engine->tower;
    const bool is_forced = engine->placer.policy.kind == TK_POLICY_OVERLAP;
    const tk_plan *plan;
    TK_TRY(tk_placer_plan(&tower->placer, tower_shape(tower, tiles, n_tiles), &plan, err));
    if (plan->n_micro_batches != n_tiles) return TK_OK;
    TK_TRY(tk_plan_copy(&overlap->tower_plan, plan, err));
    overlap->tower_devices = tower->placer.planner.devices;

    double tower_s, text_s, before_s, rest_s;
    TK_TRY(predict_tiles(overlap, tower, tiles, n_tiles, &tower_s, err));
    const tk_graph *graph = &overlap->predictor.simulators->graph;
    double busy_s[TK_MAX_DEVICES];
    memcpy(busy_s, graph->busy_s, sizeof busy_s);
    TK_TRY(predict_text(overlap, engine, rows, &text_s, err));
    /* Sharing saves no more than the early rows take, or than the busiest device is idle. */
    double most_s = text_s * tk_range_size(early) / tk_range_size(rows);
    for (int d = 0; d < TK_MAX_DEVICES; d++) most_s = TK_MIN(most_s, tower_s + text_s - busy_s[d] - graph->busy_s[d]);
    const double least_s = SMALLEST_GAIN * (tower_s + text_s);
    if (!is_forced && most_s < least_s) return TK_OK;

    const tk_pass_shape shape = {tk_range_size(early), .depth = early.begin};
    TK_TRY(tk_placer_plan(&engine->placer, shape, &plan, err));
    if (tk_plan_tokens(plan) != shape.n_tokens) return TK_OK;
    TK_TRY(tk_plan_copy(&overlap->text_plan, plan, err));
    /* A run cannot be interrupted, so a long one would keep the tower from feeding its accelerator. */
    if (overlap->tower_plan.slice_s) overlap->text_plan.slice_s = overlap->tower_plan.slice_s;

    const tk_plan later = plan_for_tiles(overlap, n_tiles - n_before);
    const tk_planned_pass host = {&tower->placer.planner.costs, &later, tower_shape(tower, tiles, n_tiles - n_before)};
    const tk_planned_pass guest = {&engine->placer.planner.costs, &overlap->text_plan, shape};
    tk_shared_times shared;
    TK_TRY(tk_predict_shared(&overlap->predictor, host, guest, &shared, err));
    TK_TRY(predict_tiles(overlap, tower, tiles, n_before, &before_s, err));
    TK_TRY(predict_text(overlap, engine, (tk_range){early.end, rows.end}, &rest_s, err));
    overlap->saved_s = tower_s + text_s - (before_s + shared.both_s + rest_s);
    *overlaps = is_forced || overlap->saved_s > least_s;
    return TK_OK;
}

static bool may_overlap(const tk_engine *engine, int n_rows)
{
    const tk_placer *placer = &engine->placer;
    const unsigned devices = placer->planner.devices;
    /* With window layers, a plan may be no longer than the workspace. */
    return (placer->policy.kind == TK_POLICY_AUTO || placer->policy.kind == TK_POLICY_OVERLAP) &&
           devices & (devices - 1) && n_rows >= TK_FEWEST_ROWS_TO_OVERLAP &&
           (!engine->model->kv.window || n_rows <= engine->info.micro_batch);
}

tk_status tk_tile_overlap_plan(tk_tile_overlap *overlap, tk_engine *engine, const tk_pictures *pictures,
                               tk_tile_pass tiles, tk_range rows, tk_error *err)
{
    overlap->before = overlap->beside = tiles;
    overlap->n_rows = overlap->beside.count = 0;
    const tk_image_tile *first = &pictures->tiles[tiles.first];
    const int n_before = count_before(first, tiles.count, rows);
    const tk_range early = {rows.begin, TK_MIN(first[n_before].begin, rows.end)};
    if (!may_overlap(engine, tk_range_size(early))) return TK_OK;

    bool overlaps = false;
    const int64_t start_ns = tk_now_ns();
    TK_TRY(judge(overlap, engine, first, tiles.count, n_before, rows, early, &overlaps, err));
    engine->planning_s += (double)(tk_now_ns() - start_ns) * 1e-9;
    if (!overlaps) return TK_OK;
    overlap->n_rows = tk_range_size(early);
    overlap->before.count = n_before;
    overlap->beside.first += n_before;
    overlap->beside.count = tiles.count - n_before;
    return TK_OK;
}

static tk_status encode(const tk_tile_overlap *overlap, tk_engine *engine, tk_pictures *pictures, tk_tile_pass pass,
                        tk_error *err)
{
    const tk_plan plan = plan_for_tiles(overlap, pass.count);
    if (overlap->n_rows && overlap->tower_devices == engine->tower->placer.planner.devices) pass.plan = &plan;
    return tk_engine_encode(engine, pictures, &pass, err);
}

tk_status tk_tile_overlap_encode_before(const tk_tile_overlap *overlap, tk_engine *engine, tk_pictures *pictures,
                                        tk_error *err)
{
    return overlap->before.count ? encode(overlap, engine, pictures, overlap->before, err) : TK_OK;
}

typedef struct {
    tk_engine *engine;
    tk_pass pass;
    tk_error *err;
    tk_status status;
    bool has_run;
} text_pass;

static void run_text(void *context)
{
    text_pass *text = context;
    text->status = tk_engine_forward(text->engine, &text->pass, text->err);
    text->has_run = true;
}

tk_status tk_tile_overlap_run(const tk_tile_overlap *overlap, tk_engine *engine, tk_pictures *pictures,
                              const tk_pass *text, bool *is_encoded, tk_error *err)
{
    text_pass guest = {engine, *text, .err = err};
    guest.pass.plan = &overlap->text_plan;
    tk_tile_pass tiles = overlap->beside;
    tiles.guest = (tk_guest){engine, run_text, &guest};
    *is_encoded = encode(overlap, engine, pictures, tiles, &(tk_error){0}) == TK_OK;
    return guest.has_run ? guest.status : tk_engine_forward(engine, text, err);
}
