/* Images in a step: the tiles that a job's rows reach go through the tower first. Those that the prefix cache has
 * passed over never do. */
#include "engine/batch/scheduler_internal.h"
#include "engine/vision/encode.h"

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

static tk_status encode_from(tk_scheduler *scheduler, tk_job *job, int first, tk_error *err)
{
    tk_pictures *pictures = &job->pictures;
    tk_tile_pass pass = {first, 1, scheduler->cancel, tk_generation_work(job->generation)};
    TK_TRY(tk_engine_ready_tower(scheduler->engine, pictures->vision, scheduler->cancel, err));
    const int most = TK_MIN(tk_engine_tiles_in_pass(scheduler->engine), scheduler->is_solo ? INT32_MAX : SHARED_TILES);
    while (pass.count < most && (size_t)first + pass.count < pictures->n_tiles &&
           pictures->sources[first + pass.count].picture == pictures->sources[first].picture &&
           !has_rows(scheduler, job, first + pass.count))
        pass.count++;
    TK_TRY(tk_engine_encode(scheduler->engine, pictures, &pass, err));

    job->n_encoded += pass.count;
    scheduler->counts.image_tiles += (uint64_t)pass.count;
    const size_t share_bytes = tk_engine_describe(scheduler->engine)->budget_bytes / TILE_CACHE_SHARE;
    for (int i = first; job->uses_cache && i < first + pass.count; i++)
        tk_tile_cache_add(&scheduler->tiles, job->sequence, pictures, i, TK_MIN(TILE_CACHE_BYTES, share_bytes));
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
        tk_scheduler_set_pass(scheduler, &job, 1);
        const tk_status status = encode_from(scheduler, job, i, err);
        tk_scheduler_set_pass(scheduler, NULL, 0);
        TK_TRY(status);
        may_encode = scheduler->is_solo && tile->end - begin < READY_TOKENS;
    }
    job->n_rows = end - begin;
    return TK_OK;
}
