/* Reading a matrix's rows as its type has them, however the file stores them (tk_matrix_storage). */
#ifndef TK_ROWS_H
#define TK_ROWS_H

#include "model/weights/matrix.h"

/* Not for AWQ. `out` gets `count` rows, end to end. */
tk_status tk_matrix_read_rows(const tk_matrix *matrix, int first, int count, void *out, tk_error *err);

#endif
