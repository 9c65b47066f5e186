/* Images in a step: the tiles that a job's rows reach go through the tower first. Those that the prefix cache has
 * passed over never do. A job that runs alone may leave some to be encoded beside its pass. */
#include "engine/batch/scheduler_internal.h"

enum {
    SHARED_TILES = 4,      /* in a pass of the tower that others may be waiting for; enough to overlap */
    READY_TOKENS = 2048,   /* a solo caller's tiles are encoded this far ahead, so that its passes are long */
    TILE_CACHE_SHARE = 32, /* of the engine's budget */
};

#define TILE_CACHE_BYTES (64 * TK_MIB) /* a megapixel, for a Qwen3-VL of 8B */

static bool has_rows(tk_scheduler *scheduler, tk_job *job, int tile)
{
    return job->pictures.tiles[tile].rows ||
           (job->uses_cache && tk_tile_cache_find(&scheduler->tiles, job->sequence, &job->pictures, tile));
}

static tk_status ready_pass(tk_scheduler *scheduler, tk_job *job, int first, tk_tile_pass *pass, tk_error *err)
{
    const tk_pictures *pictures = &job->pictures;
    *pass = (tk_tile_pass){first, 1, scheduler->cancel, .multiply_adds = tk_generation_work(job->generation)};
    TK_TRY(tk_engine_ready_tower(scheduler->engine, pictures->vision, scheduler->cancel, err));
    const int most = TK_MIN(tk_engine_tiles_in_pass(scheduler->engine), scheduler->is_solo ? INT32_MAX : SHARED_TILES);
    while (pass->count < most && (size_t)first + pass->count < pictures->n_tiles &&
           pictures->sources[first + pass->count].picture == pictures->sources[first].picture &&
           !has_rows(scheduler, job, first + pass->count))
        pass->count++;
    return TK_OK;
}

static void keep_tiles(tk_scheduler *scheduler, tk_job *job, const tk_tile_pass *pass)
{
    job->n_encoded += pass->count;
    scheduler->counts.image_tiles += (uint64_t)pass->count;
    const size_t share_bytes = tk_engine_describe(scheduler->engine)->budget_bytes / TILE_CACHE_SHARE;
    for (int i = pass->first; job->uses_cache && i < pass->first + pass->count; i++)
        tk_tile_cache_add(&scheduler->tiles, job->sequence, &job->pictures, i, TK_MIN(TILE_CACHE_BYTES, share_bytes));
}

/* Divides the tower's next pass, and runs the part that the job's rows wait for. Other jobs' tokens would be late as
 * the tower's guests, so beside them no rows are offered. */
static tk_status encode_from(tk_scheduler *scheduler, tk_job *job, int first, tk_range rows, tk_error *err)
{
    tk_tile_overlap *overlap = &scheduler->overlap;
    const bool is_reached = job->pictures.tiles[first].begin < rows.end;
    if (scheduler->n_running > 1) rows.end = rows.begin;
    tk_tile_pass pass;
    tk_scheduler_set_pass(scheduler, &job, 1);
    tk_status status = ready_pass(scheduler, job, first, &pass, err);
    if (status == TK_OK) status = tk_tile_overlap_plan(overlap, scheduler->engine, &job->pictures, pass, rows, err);
    if (status == TK_OK && is_reached)
        status = tk_tile_overlap_encode_before(overlap, scheduler->engine, &job->pictures, err);
    if (status == TK_OK && is_reached) keep_tiles(scheduler, job, &overlap->before);
    tk_scheduler_set_pass(scheduler, NULL, 0);
    return status;
}

/* Tiles that the next steps will reach may be encoded beside these rows. */
static tk_status look_ahead(tk_scheduler *scheduler, tk_job *job, tk_range rows, tk_error *err)
{
    const unsigned devices = tk_engine_describe(scheduler->engine)->devices_in_use;
    if (scheduler->n_running > 1 || scheduler->overlap.n_rows || !(devices & (devices - 1))) return TK_OK;
    const tk_image_tile *tiles = job->pictures.tiles;
    for (int i = 0; (size_t)i < job->pictures.n_tiles && tiles[i].begin < rows.end + READY_TOKENS; i++)
        if (tiles[i].begin >= rows.end && !has_rows(scheduler, job, i))
            return encode_from(scheduler, job, i, rows, err);
    return TK_OK;
}

tk_status tk_scheduler_encode(tk_scheduler *scheduler, tk_job *job, tk_error *err)
{
    const int begin = job->sequence->length;
    int end = begin + job->n_rows;
    bool may_encode = true;
    for (int i = 0; (size_t)i < job->pictures.n_tiles && job->pictures.tiles[i].begin < end; i++) {
        tk_image_tile *tile = &job->pictures.tiles[i];
        if (tile->end <= begin) {
            tk_tile_drop_rows(tile);
            continue;
        }
        /* Tokens that see each other go through one pass. */
        if (tile->mask != TK_TILE_CAUSAL && tile->end > end) end = tile->begin > begin ? tile->begin : tile->end;
        if (tile->begin == end || has_rows(scheduler, job, i)) continue;
        if (!may_encode) {
            end = tile->begin;
            break;
        }
        TK_TRY(encode_from(scheduler, job, i, (tk_range){begin, end}, err));
        if (scheduler->overlap.n_rows) end = begin + scheduler->overlap.n_rows;
        may_encode = scheduler->is_solo && tile->end - begin < READY_TOKENS;
    }
    job->n_rows = end - begin;
    return look_ahead(scheduler, job, (tk_range){begin, end}, err);
}

tk_status tk_scheduler_forward_beside_tiles(tk_scheduler *scheduler, tk_job *job, const tk_pass *pass, tk_error *err)
{
    bool is_encoded;
    const tk_status status =
        tk_tile_overlap_run(&scheduler->overlap, scheduler->engine, &job->pictures, pass, &is_encoded, err);
    if (is_encoded) keep_tiles(scheduler, job, &scheduler->overlap.beside);
    return status;
}
