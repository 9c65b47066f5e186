#include "service/route/calibration/table.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_ROWS_ABOVE_HEADER = 100, MAX_NUMBER_BYTES = 64 };

#define DIGITS "0123456789"

/* A place in the file, at the start of a line. */
typedef struct {
    const char *at, *end;
    size_t line;
    char separator;
} cursor;

typedef struct {
    tk_buffer cells; /* one after another, each ending with a NUL */
    int n_cells;
    bool ended;
} record;

/* Returns the size of the line that the cursor was at, with the first byte of its end. */
static size_t next_line(cursor *c)
{
    const char *start = c->at;
    while (c->at < c->end && *c->at != '\n' && *c->at != '\r') c->at++;
    c->at += c->at < c->end;
    const size_t size = (size_t)(c->at - start);
    c->at += c->at < c->end && c->at[-1] == '\r' && *c->at == '\n';
    c->line++;
    return size;
}

#ifdef TK_WITHOUT_LIBCSV
static tk_status read_record(cursor *c, record *row, tk_error *err)
{
    (void)c, (void)row;
    return tk_fail(err, TK_UNSUPPORTED, "this troika was built without libcsv; install that, and run make again");
}
#else
#include <csv.h>

static void take_cell(void *bytes, size_t size, void *context)
{
    record *row = context;
    char *text = bytes;
    while (size > 0 && isspace((unsigned char)text[size - 1])) size--;
    while (size > 0 && *text == ' ') text++, size--;
    for (size_t i = 0; i < size; i++)
        if (!text[i]) text[i] = '\x1a'; /* A NUL would end the cell unseen. No column accepts this in its place. */
    tk_buffer_append(&row->cells, text, size);
    tk_buffer_append(&row->cells, "", 1);
    row->n_cells++;
}

static void end_record(int terminator, void *context)
{
    (void)terminator;
    ((record *)context)->ended = true;
}

/* libcsv counts no lines, so it is given one at a time. It is strict, since a stray quote would swallow later rows. */
static tk_status read_record(cursor *c, record *row, tk_error *err)
{
    const size_t line = c->line;
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)c->separator);
    tk_buffer_truncate(&row->cells, 0);
    row->n_cells = 0;
    row->ended = false;
    while (!row->ended && c->at < c->end && !csv_error(&parser)) {
        const char *text = c->at;
        csv_parse(&parser, text, next_line(c), take_cell, end_record, row);
    }
    const char *complaint = csv_error(&parser) ? "a quote is in the middle of the cell" : "the quote is never closed";
    if (!csv_error(&parser)) csv_fini(&parser, take_cell, end_record, row);
    const int error = csv_error(&parser);
    csv_free(&parser);
    if (error == CSV_EPARSE)
        return tk_fail(err, TK_INVALID, "line %zu, column %d: %s", line, row->n_cells + 1, complaint);
    return error || row->cells.failed ? tk_fail_memory(err, "reading a table") : TK_OK;
}
#endif

static const char *next_name_letter(const char *text)
{
    while (*text && !isalnum((unsigned char)*text)) text++;
    return text;
}

static bool is_name(const char *cell, const char *name)
{
    for (;; cell++, name++) {
        cell = next_name_letter(cell), name = next_name_letter(name);
        if (tolower((unsigned char)*cell) != *name) return false;
        if (!*name) return true;
    }
}

typedef struct {
    cursor after;
    size_t line;
    int positions[TK_TABLE_MAX_WANTED]; /* from 1; 0 where the column is missing */
    int n_found, n_cells;
    const char *repeated;
} header;

static header match_header(const record *row, const tk_table *table)
{
    header found = {.n_cells = row->n_cells};
    const char *cell = row->cells.data;
    for (int position = 1; position <= row->n_cells; position++, cell += strlen(cell) + 1)
        for (int i = 0; i < table->n_columns; i++) {
            if (!is_name(cell, table->columns[i].name)) continue;
            if (found.positions[i]) found.repeated = table->columns[i].name;
            found.n_found += !found.positions[i];
            found.positions[i] = position;
        }
    return found;
}

/* The header is the first row that has the most of the wanted names. A title above it need not be valid CSV. */
static tk_status find_header(cursor c, const tk_table *table, record *row, header *best, tk_error *err)
{
    *best = (header){0};
    for (; c.line <= MAX_ROWS_ABOVE_HEADER + 1 && c.at < c.end && best->n_found < table->n_columns; next_line(&c))
        for (const char *separator = ",;\t"; *separator; separator++) {
            cursor after = {c.at, c.end, c.line, *separator};
            const tk_status status = read_record(&after, row, err);
            if (status != TK_OK && status != TK_INVALID) return status;
            header found = match_header(row, table);
            found.after = after;
            found.line = c.line;
            if (row->ended && found.n_found > best->n_found) *best = found;
        }
    if (best->repeated)
        return tk_fail(err, TK_INVALID, "line %zu: the header names the column %s twice", best->line, best->repeated);
    if (best->n_found == table->n_columns) return TK_OK;

    tk_buffer *missing = &row->cells;
    tk_buffer_truncate(missing, 0);
    for (int i = 0; i < table->n_columns; i++)
        if (!best->positions[i]) tk_buffer_printf(missing, "%s%s", missing->size ? ", " : "", table->columns[i].name);
    if (best->n_found == 0)
        return tk_fail(err, TK_INVALID, "found no CSV header with the columns %s", tk_buffer_text(missing));
    return tk_fail(err, TK_INVALID, "line %zu: the header has no column %s", best->line, tk_buffer_text(missing));
}

static tk_status read_row(cursor *c, int header_cells, record *cells, tk_table *table, tk_error *err)
{
    tk_table_row row = {.line = c->line}; /* offset 0 is the empty text */
    TK_TRY(read_record(c, cells, err));
    bool empty = true;
    const char *cell = cells->cells.data;
    for (int position = 1; position <= cells->n_cells; position++, cell += strlen(cell) + 1) {
        if (!*cell) continue;
        if (position > header_cells)
            return tk_fail(err, TK_INVALID, "line %zu, column %d: \"%.40s\" is past the header's last column", row.line,
                           position, cell);
        empty = false;
        for (int i = 0; i < table->n_columns; i++) {
            if (table->positions[i] != position) continue;
            row.cells[i] = table->texts.size;
            tk_buffer_append(&table->texts, cell, strlen(cell) + 1);
        }
    }
    if (empty) return TK_OK;
    if (table->n_rows == TK_TABLE_MAX_ROWS)
        return tk_fail(err, TK_LIMIT, "line %zu: over the limit of %d rows", row.line, TK_TABLE_MAX_ROWS);
    if (!tk_reserve(&table->rows, &table->row_capacity, table->n_rows + 1, sizeof row))
        return tk_fail_memory(err, "reading a table");
    table->rows[table->n_rows++] = row;
    return TK_OK;
}

/* The size of the mark at `text` if it can only group digits: a space of any width, or an apostrophe, in UTF-8 or in
 * Windows-1252, which is what Excel's plain CSV is in. */
static size_t grouping_bytes(const char *text)
{
    static const char *const marks[] = {" ",    "'",    "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89", "\xe2\x80\x99",
                                        "\xa0", "\x92", NULL};
    for (const char *const *mark = marks; *mark; mark++)
        if (!strncmp(text, *mark, strlen(*mark))) return strlen(*mark);
    return 0;
}

/* Reads `text` as it is meant where `decimal_mark` is used. False if it would be no number there. */
static bool read_number(const char *text, char decimal_mark, tk_column_kind kind, double *value)
{
    char plain[MAX_NUMBER_BYTES];
    if (strlen(text) >= sizeof plain) return false;
    char *out = plain;
    if (*text == '-' || *text == '+') *out++ = *text++;
    size_t digits = strspn(text, DIGITS);
    const bool may_group = digits >= 1 && digits <= 3 && *text != '0';
    const char *const first_mark = text + digits; /* one number groups with one mark, so 1 234,567 has decimals */
    for (;;) {
        out = mempcpy(out, text, digits);
        text += digits;
        const size_t mark = *text == (decimal_mark == '.' ? ',' : '.') ? 1 : grouping_bytes(text);
        if (!mark) break;
        if (strncmp(text, first_mark, mark) != 0) return false;
        text += mark;
        digits = strspn(text, DIGITS);
        if (!may_group || digits != 3) return false;
    }
    if (*text == decimal_mark) *out++ = '.', text++;
    if (text[strspn(text, DIGITS "eE+-")]) return false;
    memcpy(out, text, strlen(text) + 1);
    *value = strtod(plain, &out);
    return out != plain && !*out && isfinite(*value) && (kind != TK_COLUMN_WHOLE || *value == floor(*value));
}

/* 1,024 may be a thousand or one, so the mark is the one that more of the numbers need. */
static char infer_decimal_mark(const tk_table *table)
{
    long for_point = 0;
    double unused;
    for (size_t row = 0; row < table->n_rows; row++)
        for (int i = 0; i < table->n_columns; i++) {
            const tk_column_kind kind = table->columns[i].kind;
            const char *text = tk_table_text(table, row, i);
            if (kind != TK_COLUMN_TEXT)
                for_point += read_number(text, '.', kind, &unused) - read_number(text, ',', kind, &unused);
        }
    return for_point > 0 ? '.' : for_point < 0 ? ',' : 0;
}

tk_status tk_table_parse(const char *text, size_t size_bytes, const tk_column *columns, int n_columns, tk_table *out,
                         tk_error *err)
{
    *out = (tk_table){.columns = columns, .n_columns = n_columns};
    tk_buffer_append(&out->texts, "", 1);
    record row = {0};
    header found;
    tk_status status = find_header((cursor){text, text + size_bytes, 1, 0}, out, &row, &found, err);
    memcpy(out->positions, found.positions, sizeof out->positions);
    out->separator = found.after.separator;
    for (cursor c = found.after; status == TK_OK && c.at < c.end;) status = read_row(&c, found.n_cells, &row, out, err);
    if (row.cells.failed || out->texts.failed) status = tk_fail_memory(err, "reading a table");
    tk_buffer_free(&row.cells);
    if (status == TK_OK) out->decimal_mark = infer_decimal_mark(out);
    return status;
}

void tk_table_free(tk_table *table)
{
    tk_buffer_free(&table->texts);
    tk_free(table->rows);
    *table = (tk_table){0};
}

const char *tk_table_text(const tk_table *table, size_t row, int column)
{
    return table->texts.data + table->rows[row].cells[column];
}

tk_status tk_table_refuse(const tk_table *table, size_t row, int column, const char *complaint, tk_error *err)
{
    return tk_fail(err, TK_INVALID, "line %zu, column %d (%s): \"%.40s\" %s", table->rows[row].line,
                   table->positions[column], table->columns[column].name, tk_table_text(table, row, column), complaint);
}

tk_status tk_table_number(const tk_table *table, size_t row, int column, double *out, tk_error *err)
{
    const char *text = tk_table_text(table, row, column);
    const tk_column_kind kind = table->columns[column].kind;
    double by_point = 0, by_comma = 0;
    const bool point = read_number(text, '.', kind, &by_point), comma = read_number(text, ',', kind, &by_comma);
    if (!point && !comma)
        return tk_table_refuse(table, row, column,
                               kind == TK_COLUMN_WHOLE ? "is not a whole number" : "is not a number", err);

    char mark = table->decimal_mark;
    if (!mark && ((table->separator == ',' && !strchr(text, ',')) || (point && comma && by_point == by_comma)))
        mark = '.';
    if (!mark)
        return tk_table_refuse(table, row, column,
                               "may have a decimal or a thousands mark, and the other numbers do not show which; save "
                               "the file with commas between cells and plain numbers such as 1234.5",
                               err);
    if (mark == '.' ? !point : !comma)
        return tk_table_refuse(table, row, column,
                               mark == '.' ? "does not fit the other numbers, which have a decimal point"
                                           : "does not fit the other numbers, which have a decimal comma",
                               err);
    *out = mark == '.' ? by_point : by_comma;
    return TK_OK;
}
