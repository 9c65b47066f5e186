/* What a language model needs in order to take an image tower's rows, besides the rows themselves. */
#ifndef TK_BUILDER_IMAGES_H
#define TK_BUILDER_IMAGES_H

#include "model/builder/builder.h"

enum { TK_MAX_DEEPSTACK = 3 };

/* Reads a list of at most `most` whole numbers, and returns how many it has; 0 if there is none. */
int tk_read_short_list(const tk_settings *settings, const char *key, int *out, int most);

/* M-RoPE: some pairs of the model's rope take turns at an image token's row and column. The two counts are for settings
 * that give none. */
void tk_build_rope_sections(tk_builder *b, int n_for_rows, int n_for_columns);

/* At the end of a layer: adds the part of an image token's row that is meant for it, if the tower gives one. */
void tk_build_deepstack(tk_builder *b);

#endif
