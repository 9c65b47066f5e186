/* Adding names to troika's own store, and removing them. No other store is ever written. Other processes, and other
 * threads, may be doing the same. */
#ifndef TK_CATALOG_CHANGES_H
#define TK_CATALOG_CHANGES_H

#include "hub/catalog/preset.h"
#include "hub/ollama/manifest.h"
#include "hub/ollama/name.h"

/* Gives the name to a model whose blobs have been downloaded, in place of any other of ours. `text` is the manifest as
 * the registry sent it. */
tk_status tk_catalog_add_pulled(const tk_ollama_name *name, const tk_buffer *text, const tk_ollama_manifest *manifest,
                                tk_error *err);

/* Likewise, to the weights of `source` with `preset`. The copy links to the files, so it takes no room. It outlives a
 * source of ours, but not one in another program's store. */
tk_status tk_catalog_copy(const tk_stored_model *source, const tk_preset *preset, const tk_ollama_name *name,
                          tk_error *err);

/* Finds the model as tk_catalog_find() does, and removes it with the files that no other model needs. TK_UNSUPPORTED if
 * it is another program's, and TK_INVALID if the name could mean several. The caller frees `removed`, after a failure
 * too. */
tk_status tk_catalog_remove(const char *models_dir, const char *name, tk_stored_model *removed, tk_error *err);

#endif
