/* Guesses that what followed the last few tokens where they occurred before will follow them again. */
#ifndef TK_LOOKUP_H
#define TK_LOOKUP_H

#include "engine/draft/source.h"

/* For a text of up to `capacity` tokens. NULL if memory runs out. */
tk_guess_source *tk_lookup_create(int capacity);

#endif
