/* Downloading only what will run. */
#ifndef TK_SERVICE_DOWNLOADS_H
#define TK_SERVICE_DOWNLOADS_H

#include "hub/hub.h"

/* With these options, a model whose architecture or tokenizer troika lacks is refused from its headers. */
tk_hub_options tk_runnable_hub_options(tk_progress progress);

#endif
