/* The list of models, which OpenAI's API and Anthropic's have at the same paths. It has the fields of both. */
#ifndef TK_OPENAI_MODELS_H
#define TK_OPENAI_MODELS_H

#include "server/api.h"

#define TK_MODEL_PATH "/v1/models/"

tk_site_endpoint tk_openai_list_models, tk_openai_describe_model; /* the second takes TK_MODEL_PATH and a name */

#endif
