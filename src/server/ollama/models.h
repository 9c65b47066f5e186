/* The routes of Ollama's API that describe models. `troika show` prints the same description. */
#ifndef TK_OLLAMA_MODELS_H
#define TK_OLLAMA_MODELS_H

#include "server/api.h"

tk_site_endpoint tk_ollama_tags, tk_ollama_ps, tk_ollama_show, tk_ollama_version;

/* The reply of /api/show, for a model that is open and has `context` tokens. NULL if memory runs out. */
json_t *tk_ollama_describe(const tk_served_model *served, int context);

#endif
