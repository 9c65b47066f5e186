#include "hub/local.h"

#include "base/memory.h"
#include "file/model_file.h"
#include "file/store/write.h"
#include "hub/pull/quants.h"

enum { FOLDER_RANK = INT_MAX - 1, NO_RANK = INT_MAX }; /* after every quant, as on the hub */

typedef struct {
    char *path;
    int rank;
} best_copy;

/* Opening it finds a missing part or shard, and a file that was cut short. */
static tk_status consider(const char *path, int rank, best_copy *best, tk_error *err)
{
    if (rank >= best->rank) return TK_OK;
    tk_model_file *model_file;
    const tk_status status = tk_model_file_open(path, &model_file, err);
    if (status != TK_OK) return status == TK_NO_MEMORY ? status : TK_OK;
    const size_t count = tk_model_file_tensor_count(model_file);
    bool runs = count > 0;
    for (size_t i = 0; runs && tk_model_file_gguf(model_file) && i < count; i++)
        runs = tk_model_file_tensor(model_file, i)->type < TK_TYPE_COUNT;
    tk_model_file_destroy(model_file);
    if (!runs) return TK_OK;
    best->rank = rank;
    return tk_store_path(best->path, err, "%s", path);
}

static tk_status consider_quants(const char *folder, const tk_hub_quants *quants, const char *wanted, best_copy *best,
                                 tk_error *err)
{
    const tk_hub_quant *named = *wanted ? tk_hub_quants_find(quants, wanted) : NULL;
    for (size_t i = 0; i < quants->count; i++) {
        const tk_hub_quant *quant = &quants->items[i];
        if (*wanted && quant != named) continue;
        char path[PATH_MAX];
        TK_TRY(tk_store_path(path, err, "%s/%s", folder, quant->file->path));
        TK_TRY(consider(path, quant->rank, best, err));
    }
    return TK_OK;
}

/* We fetch these before the weights, but Hugging Face's client fetches whatever it is asked for. */
bool tk_hub_has_side_files(const tk_hub_snapshot *snapshot, const tk_hub_listing *listing)
{
    return tk_hub_listing_find(listing, "config.json") && tk_hub_listing_find(listing, "tokenizer.json") &&
           (snapshot->ours || tk_hub_listing_find(listing, "tokenizer_config.json"));
}

static tk_status search(const tk_hub_snapshot *snapshot, const char *wanted, best_copy *best, tk_error *err)
{
    tk_hub_listing listing = {0};
    tk_hub_quants quants = {0};
    tk_status status = tk_hub_listing_scan(snapshot->folder, &listing, err);
    if (status == TK_OK) status = tk_hub_quants_list(&listing, &quants, err);
    if (status == TK_OK) status = consider_quants(snapshot->folder, &quants, wanted, best, err);
    if (status == TK_OK && !*wanted && tk_hub_has_side_files(snapshot, &listing))
        status = consider(snapshot->folder, FOLDER_RANK, best, err);
    tk_free(quants.items);
    tk_hub_listing_free(&listing);
    return status;
}

tk_status tk_hub_find_local(const tk_hub_cache *cache, const char *quant, char path[PATH_MAX], tk_error *err)
{
    path[0] = '\0';
    best_copy best = {path, NO_RANK};
    for (size_t i = 0; i < cache->count && cache->snapshots[i].standing != TK_SNAPSHOT_ANY_BRANCH; i++)
        TK_TRY(search(&cache->snapshots[i], quant, &best, err));
    return TK_OK;
}
