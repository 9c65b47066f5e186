/* What Ollama's API tells of the one model, and of the server. */
#ifndef TK_OLLAMA_MODELS_H
#define TK_OLLAMA_MODELS_H

#include "server/api.h"

tk_json_endpoint tk_ollama_tags, tk_ollama_ps, tk_ollama_show, tk_ollama_version;

#endif
