/* A feed-forward block of many experts, of which a router chooses a few for each token. */
#ifndef TK_EXPERTS_H
#define TK_EXPERTS_H

#include "model/builder/builder.h"

/* Reads their sizes. `defaults` and `width`, each expert's, are config.json's. With `shared_width`, every token also
 * goes through one more expert. */
void tk_experts_read(tk_builder *b, tk_experts defaults, int width, int shared_width);

/* RESIDUAL += the block's result for NORMED. */
void tk_build_experts(tk_builder *b);

#endif
