/* oneOf is followed as anyOf, which is right only where its branches cannot both match. */
#ifndef TK_SCHEMA_ONE_OF_H
#define TK_SCHEMA_ONE_OF_H

#include "text/schema/facets.h"

/* For facets with no open choice: TK_UNSUPPORTED unless every value that we write for them is sure to fail the
 * branches of each oneOf that were not taken. */
tk_status tk_one_of_check(const tk_schema_reader *reader, const tk_facets *facets);

#endif
