/* The environment variables of Hugging Face's own client, read as it reads them. */
#ifndef TK_HUB_SETTINGS_H
#define TK_HUB_SETTINGS_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

bool tk_hub_is_offline(void);

/* How long a connection may be silent. */
int tk_hub_timeout_s(void);

/* Each appends to an empty buffer. The token and the cache folder stay empty if there is none. */
void tk_hub_endpoint(tk_buffer *endpoint);
void tk_hub_shared_cache(tk_buffer *folder);
tk_status tk_hub_token(tk_buffer *token, tk_error *err);

#endif
