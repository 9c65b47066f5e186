/* Finds out whether a model embeds or reranks, and binds its pooler (model/pooler.h). */
#ifndef TK_POOLING_H
#define TK_POOLING_H

#include "model/builder/builder.h"
#include "model/pooler.h"

/* Gives the model a pooler if its files describe one, or if it attends both ways and so cannot generate. A GGUF says
 * so in its pooling type, and a folder in sentence-transformers' modules.json. The model's context may shrink to the
 * length that they give. */
void tk_build_pooler(tk_builder *b);

/* Makes the model a reranker: `output` gives its score from the pooled row, after `dense` and tanh unless that is
 * NULL. Both are modules' full names. */
void tk_build_classifier(tk_builder *b, tk_pooler_rows rows, const char *dense, const char *output);

#endif
