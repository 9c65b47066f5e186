/* The tables that `list` and `ps` print. */
#ifndef TK_CLI_TABLE_H
#define TK_CLI_TABLE_H

#include <stdint.h>

#include <jansson.h>

#include "base/error.h"

/* `rows` is an array of arrays of strings, with the titles first. It is released, and NULL means out of memory. */
tk_status tk_table_print(json_t *rows, tk_error *err);

json_t *tk_size_cell(uint64_t size_bytes); /* "4.4 GiB" */

#endif
