#include "cli/models/table.h"

#include <string.h>

#include "base/util.h"
#include "cli/terminal/output.h"

enum { MAX_COLUMNS = 8, GAP = 3 };

/* As one printable line, since names come from files and from other servers. */
static tk_error cell_text(const json_t *row, size_t column)
{
    tk_error line;
    const char *text = json_string_value(json_array_get(row, column));
    tk_fail(&line, TK_OK, "%s", text ? text : "-");
    return line;
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++) count += (*text & 0xC0) != 0x80;
    return count;
}

tk_status tk_table_print(json_t *rows, tk_error *err)
{
    const size_t n_columns = TK_MIN(json_array_size(json_array_get(rows, 0)), MAX_COLUMNS);
    int widths[MAX_COLUMNS] = {0};
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row)
        for (size_t c = 0; c < n_columns; c++) {
            const tk_error cell = cell_text(row, c);
            widths[c] = TK_MAX(widths[c], count_characters(cell.message));
        }
    tk_buffer out = {.failed = !rows};
    json_array_foreach (rows, i, row)
        for (size_t c = 0; c < n_columns; c++) {
            const tk_error cell = cell_text(row, c);
            if (c + 1 < n_columns)
                tk_buffer_printf(&out, "%s%*s", cell.message, widths[c] + GAP - count_characters(cell.message), "");
            else
                tk_buffer_printf(&out, "%s\n", cell.message);
        }
    json_decref(rows);
    return tk_output_buffer(&out, err);
}

json_t *tk_size_cell(uint64_t size_bytes)
{
    const double mib = (double)size_bytes / TK_MIB;
    return mib < 1024 ? json_sprintf("%.1f MiB", mib) : json_sprintf("%.1f GiB", mib / 1024);
}
