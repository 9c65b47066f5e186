/* Small models that guess another model's next tokens from its hidden rows. Each is made of that model's own kind of
 * layer, which `layer` builds. Their input is ready embeddings: a token's embedding in that model, then a hidden row.
 */
#ifndef TK_DRAFT_HEADS_H
#define TK_DRAFT_HEADS_H

#include "model/builder/builder.h"

void tk_build_mtp_layer(tk_builder *b, void (*layer)(tk_builder *));
void tk_build_assistant(tk_builder *b, void (*layer)(tk_builder *));

#endif
