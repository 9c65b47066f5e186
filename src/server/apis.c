/* The table of APIs. */
#include "server/api.h"

/* clang-format off */
#define EACH_API(API)     \
    API(tk_openai_api)    \
    API(tk_responses_api) \
    API(tk_anthropic_api) \
    API(tk_ollama_api)    \
    API(tk_embeddings_api) \
    API(tk_llama_api)     \
    API(tk_page_api)
/* clang-format on */

#define DECLARE(name) extern const tk_http_api name;
#define LIST(name) &(name),

EACH_API(DECLARE)
const tk_http_api *const tk_http_apis[] = {EACH_API(LIST) NULL};
