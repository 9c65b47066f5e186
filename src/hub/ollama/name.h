/* Ollama's names of models: [[host/]namespace/]model[:tag]. */
#ifndef TK_OLLAMA_NAME_H
#define TK_OLLAMA_NAME_H

#include <stdbool.h>

#define TK_OLLAMA_REGISTRY "registry.ollama.ai"

enum { TK_OLLAMA_HOST_BYTES = 255, TK_OLLAMA_PART_BYTES = 80, TK_OLLAMA_NAME_BYTES = 512 };

/* No part is empty, has a slash or starts with a dot, so each is safe as the name of a file. */
typedef struct {
    char host[TK_OLLAMA_HOST_BYTES + 1], space[TK_OLLAMA_PART_BYTES + 1], model[TK_OLLAMA_PART_BYTES + 1],
        tag[TK_OLLAMA_PART_BYTES + 1];
    bool has_host, has_tag; /* as it was written */
    bool is_insecure;       /* it started with http:// */
} tk_ollama_name;

/* Fills in the parts that are left out. False if `text` is not such a name. */
bool tk_ollama_name_parse(const char *text, tk_ollama_name *out);

/* With its tag, and without the usual host and namespace: "qwen3:4b". */
void tk_ollama_name_format(const tk_ollama_name *name, char out[TK_OLLAMA_NAME_BYTES]);

/* Where it is under a folder of names: "registry.ollama.ai/library/qwen3/4b". The second function goes back. */
void tk_ollama_name_to_path(const tk_ollama_name *name, char out[TK_OLLAMA_NAME_BYTES]);
bool tk_ollama_name_from_path(const char *path, tk_ollama_name *out);

#endif
