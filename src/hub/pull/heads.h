/* Picks the MTP layer or assistant that a repository keeps in a file beside a model. */
#ifndef TK_HUB_HEADS_H
#define TK_HUB_HEADS_H

#include "hub/pull/quants.h"

/* Of the files named mtp-*.gguf in the quant's folder or at the top, the one that is most like it; or NULL. */
tk_hub_file *tk_hub_find_head(const tk_hub_listing *listing, const tk_hub_quant *quant);

#endif
