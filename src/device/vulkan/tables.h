/* What the codes of some weight types stand for, in the form that shaders/weights.glsl looks them up in. */
#ifndef TK_VK_TABLES_H
#define TK_VK_TABLES_H

#include "kernel/layout.h"

enum { TK_VK_TABLE_WORDS = 8192 }; /* IQ1's */

/* Returns the table's size in bytes, which is 0 for a type without one. */
size_t tk_vk_table_fill(tk_type type, uint32_t out[TK_VK_TABLE_WORDS]);

#endif
