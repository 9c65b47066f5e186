/* pack.h's functions for AWQ. Its tensors run along the outputs, so a part is one block of inputs for every column. */
#ifndef TK_AWQ_H
#define TK_AWQ_H

#include "model/weights/pack.h"

int tk_awq_parts(const tk_matrix *from);
size_t tk_awq_scratch_bytes(const tk_matrix *from);
tk_status tk_awq_pack_part(const tk_matrix *from, const tk_packed *to, int part, void *scratch, uint64_t *digest,
                           tk_error *err);

#endif
