/* Per-layer embeddings: each token brings a short input for every layer, which that layer gates into the residual. */
#ifndef TK_LAYER_INPUTS_H
#define TK_LAYER_INPUTS_H

#include "model/builder/builder.h"

/* Sets the width of LAYER_INPUTS, which is 0 in a model that has none. */
void tk_layer_inputs_read(tk_builder *b);

/* LAYER_INPUTS = a projection of the embedding in RESIDUAL, plus the token's row of a table that stays in the file. */
void tk_build_layer_inputs(tk_builder *b);

/* BRANCH = the projection of this layer's input, gated by RESIDUAL. It follows the layer's attention. */
void tk_build_layer_input_block(tk_builder *b);

#endif
