#include "hub/hub.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "hub/local.h"
#include "hub/pull/pull.h"
#include "hub/settings.h"

static tk_status pull_listed(tk_hub_repo *repo, char path[PATH_MAX], tk_error *err)
{
    tk_hub_quants quants;
    TK_TRY(tk_hub_quants_list(&repo->listing, &quants, err));
    tk_status status;
    if (quants.count)
        status = tk_hub_pull_gguf(repo, &quants, path, err);
    else if (repo->name->quant[0])
        status =
            tk_fail(err, TK_NOT_FOUND, "the repository has no GGUF files: leave out ':%s' (--quant quantises at load)",
                    repo->name->quant);
    else
        status = tk_hub_pull_safetensors(repo, path, err);
    tk_free(quants.items);
    return status;
}

static tk_status pull(const tk_hub_name *name, const tk_hub_options *options, const tk_hub_cache *cache,
                      char path[PATH_MAX], tk_error *err)
{
    tk_hub_repo repo = {.name = name, .options = options, .cache = cache};
    tk_status status = tk_http_create(&options->progress, &repo.http, err);
    if (status == TK_OK) status = tk_hub_listing_fetch(repo.http, name->id, &repo.listing, err);
    if (status == TK_OK) status = pull_listed(&repo, path, err);
    if (status == TK_OK) status = tk_hub_cache_set_pulled(cache, repo.listing.commit, err);
    tk_hub_listing_free(&repo.listing);
    tk_http_destroy(repo.http);
    return status;
}

static tk_status find_or_pull(const tk_hub_name *name, const tk_hub_options *options, const tk_hub_cache *cache,
                              char path[PATH_MAX], tk_error *err)
{
    const bool offline = tk_hub_is_offline();
    if (offline || !options->refresh) {
        TK_TRY(tk_hub_find_local(cache, name->quant, path, err));
        if (path[0]) return TK_OK;
    }
    if (offline) return tk_fail(err, TK_NOT_FOUND, "no whole copy that runs is here, and HF_HUB_OFFLINE is set");
    return pull(name, options, cache, path, err);
}

static tk_status resolve_name(const char *text, const tk_hub_options *options, char path[PATH_MAX], tk_error *err)
{
    tk_hub_name name;
    TK_TRY(tk_hub_name_parse(text, &name, err));
    tk_hub_cache cache;
    tk_status status = tk_hub_cache_open(&name, &cache, err);
    if (status == TK_OK) status = find_or_pull(&name, options, &cache, path, err);
    tk_hub_cache_free(&cache);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", text);
}

tk_status tk_hub_resolve(const char *name, const tk_hub_options *options, char **path, tk_error *err)
{
    *path = NULL;
    char found[PATH_MAX];
    const bool exists = access(name, F_OK) == 0;
    if (!exists) {
        const int cause = errno;
        /* In a working folder that cannot be searched, every hub name would look like a forbidden path. */
        if (cause != ENOENT && cause != ENOTDIR && (name[0] == '/' || access(".", X_OK) == 0))
            return tk_fail(err, TK_IO, "cannot open %.500s: %s", name, strerror(cause));
        TK_TRY(resolve_name(name, options, found, err));
    }
    *path = tk_strdup(exists ? name : found);
    return *path ? TK_OK : tk_fail_memory(err, "finding the model");
}
