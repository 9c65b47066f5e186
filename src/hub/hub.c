#include "hub/hub.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/memory.h"
#include "file/store/write.h"
#include "hub/catalog/catalog.h"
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

static tk_status pull_ollama(const tk_ollama_name *name, const tk_hub_options *options, char path[PATH_MAX],
                             tk_error *err)
{
    char shown[TK_OLLAMA_NAME_BYTES];
    tk_ollama_name_format(name, shown);
    const tk_status status = tk_hub_is_offline()
                                 ? tk_fail(err, TK_NOT_FOUND, "it is not stored here, and HF_HUB_OFFLINE is set")
                                 : tk_hub_pull_ollama(name, options, path, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", shown);
}

static bool is_on_hugging_face(const tk_ollama_name *name)
{
    return !strcasecmp(name->host, "hf.co") || !strcasecmp(name->host, "huggingface.co");
}

/* Leaves `path` empty unless a model with Ollama's kind of name answers to this one. */
static tk_status find_named(const char *text, tk_origin *origin, char path[PATH_MAX], tk_error *err)
{
    path[0] = '\0';
    tk_stored_model stored;
    tk_status status = tk_catalog_find(NULL, text, &stored, err);
    *origin = stored.origin;
    if (status == TK_OK && stored.origin != TK_ORIGIN_HUB && stored.origin != TK_ORIGIN_HUB_CACHE)
        status = tk_store_path(path, err, "%s", stored.path);
    tk_stored_model_free(&stored);
    return status == TK_NO_MEMORY ? status : TK_OK;
}

/* Two parts are a repository of Hugging Face's, and three without a real host a mistyped path. So is a name without a
 * tag, unless the user has said to pull it. */
static bool is_for_registry(const char *text, const tk_ollama_name *name, bool is_pulled)
{
    if (is_on_hugging_face(name) || tk_hub_names_a_file(text) || !(name->has_tag || is_pulled)) return false;
    return name->has_host ? strpbrk(name->host, ".:") != NULL : !strchr(text, '/');
}

static tk_status resolve_any_name(const char *text, const tk_hub_options *options, char path[PATH_MAX], tk_error *err)
{
    tk_ollama_name name;
    tk_origin origin;
    if (!tk_ollama_name_parse(text, &name)) return resolve_name(text, options, path, err);
    TK_TRY(find_named(text, &origin, path, err));
    if (path[0] && (!options->refresh || tk_hub_is_offline() || origin == TK_ORIGIN_COPY)) return TK_OK;
    const bool came_from_registry = path[0] && !is_on_hugging_face(&name);
    if (!came_from_registry && !is_for_registry(text, &name, options->refresh))
        return resolve_name(text, options, path, err);
    const tk_status status = pull_ollama(&name, options, path, err);
    if (status == TK_OK || name.has_tag || came_from_registry) return status;
    return status == TK_NOT_FOUND ? tk_fail_within(err, status, "the path %s does not exist", text) : status;
}

tk_status tk_hub_pull_for_ollama_client(const char *text, bool is_insecure, const tk_hub_options *options,
                                        tk_error *err)
{
    tk_hub_options pulling = *options;
    pulling.refresh = true;
    tk_ollama_name name;
    tk_origin origin;
    char path[PATH_MAX], address[1024];
    const bool is_valid = tk_ollama_name_parse(text, &name);
    name.is_insecure |= is_insecure;
    TK_TRY(find_named(text, &origin, path, err));
    const bool has_host = is_valid && name.has_host;
    const bool is_stored = path[0] && origin != TK_ORIGIN_COPY;
    if (is_valid && !is_on_hugging_face(&name) && (has_host || is_stored || !strchr(text, '/')))
        return pull_ollama(&name, &pulling, path, err);

    tk_hub_name unused;
    const bool is_address = !strncasecmp(text, "hf.co/", strlen("hf.co/")) || has_host;
    snprintf(address, sizeof address, "%s%s", is_address ? "" : "hf.co/", text);
    if (tk_name_ends_with(address, ":latest")) address[strlen(address) - strlen(":latest")] = '\0';
    if (tk_hub_name_parse(address, &unused, err) != TK_OK && !is_valid)
        return tk_fail(err, TK_INVALID, "\"%.200s\" is not a model's name: want NAME[:TAG] or hf.co/OWNER/REPO[:QUANT]",
                       text);
    const tk_status status = resolve_name(address, &pulling, path, err);
    return status == TK_NOT_FOUND && is_valid && !is_address ? pull_ollama(&name, &pulling, path, err) : status;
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
        TK_TRY(resolve_any_name(name, options, found, err));
    }
    *path = tk_strdup(exists ? name : found);
    return *path ? TK_OK : tk_fail_memory(err, "finding the model");
}
