/* A feed-forward block of many experts, of which a router chooses a few for each token. */
#ifndef TK_EXPERTS_H
#define TK_EXPERTS_H

#include "model/builder/builder.h"

/* Reads their sizes. `defaults` and `width`, each expert's, are config.json's; a GGUF takes the width only in
 * gpt-oss. With `shared_width`, every token also
 * goes through one more expert. */
void tk_experts_read(tk_builder *b, tk_experts defaults, int width, int shared_width);

/* RESIDUAL += the block's result for NORMED. */
void tk_build_experts(tk_builder *b);

/* out = the experts' result for NORMED, as chosen by the router's scores for `router_in`. `route_vector` names the
 * vector of TK_OP_ROUTE, or is NULL. */
void tk_build_routed_experts(tk_builder *b, tk_slot out, tk_slot router_in, const tk_weight_name *route_vector);

#endif
