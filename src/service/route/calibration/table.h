/* Named columns of a CSV file, as spreadsheets save it: commas, semicolons or tabs; quotes; any line ends; titles above
 * the header; empty rows; other columns; numbers with a decimal comma or grouped digits. */
#ifndef TK_ROUTE_TABLE_H
#define TK_ROUTE_TABLE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

#define TK_TABLE_MAX_WANTED 8
#define TK_TABLE_MAX_ROWS 100000

typedef enum { TK_COLUMN_TEXT, TK_COLUMN_WHOLE, TK_COLUMN_REAL } tk_column_kind;

typedef struct {
    const char *name; /* matched by its letters and digits alone, in any case */
    tk_column_kind kind;
} tk_column;

typedef struct {
    size_t line;
    size_t cells[TK_TABLE_MAX_WANTED]; /* offsets into the table's `texts` */
} tk_table_row;

typedef struct {
    size_t n_rows;

    /* Private. */
    const tk_column *columns;
    int n_columns, positions[TK_TABLE_MAX_WANTED];
    char separator;
    char decimal_mark; /* 0 if nothing in the file shows it */
    tk_buffer texts;
    tk_table_row *rows;
    size_t row_capacity;
} tk_table;

/* Borrows `columns`. The caller frees `out`, after a failure too. */
tk_status tk_table_parse(const char *text, size_t size_bytes, const tk_column *columns, int n_columns, tk_table *out,
                         tk_error *err);
void tk_table_free(tk_table *table);

/* Without its quotes and the space around it. `column` indexes the wanted columns. */
const char *tk_table_text(const tk_table *table, size_t row, int column);
tk_status tk_table_number(const tk_table *table, size_t row, int column, double *out, tk_error *err);

/* TK_INVALID, as: line 3, column 2 (p): "x" and then `complaint`. */
tk_status tk_table_refuse(const tk_table *table, size_t row, int column, const char *complaint, tk_error *err);

#endif
