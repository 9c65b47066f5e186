/* The routes of Ollama's API that change which models are stored. */
#ifndef TK_OLLAMA_STORE_H
#define TK_OLLAMA_STORE_H

#include "server/api.h"

tk_site_endpoint tk_ollama_pull, tk_ollama_copy, tk_ollama_create, tk_ollama_delete, tk_ollama_refuse_upload;

/* Whether this server lets its clients change the store. If not, it sets the fault. */
bool tk_ollama_may_change_store(const tk_site *site, tk_exchange *exchange);

#endif
