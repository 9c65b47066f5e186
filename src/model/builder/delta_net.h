/* Gated DeltaNet: a layer that keeps a matrix for each head, of a fixed size, in place of keys and values. */
#ifndef TK_DELTA_NET_H
#define TK_DELTA_NET_H

#include "model/builder/builder.h"

/* Reads which layers are recurrent, and their sizes. */
void tk_delta_net_read(tk_builder *b);

/* BRANCH = the layer's result for NORMED. */
void tk_build_delta_net(tk_builder *b);

#endif
