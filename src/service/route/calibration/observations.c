#include "service/route/calibration/observations.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/memory.h"
#include "service/route/calibration/table.h"

enum { BACKEND, PROMPT, OUTPUT, CACHED, LATENCY, COLUMNS };

static const tk_column columns[COLUMNS] = {
    {"backend", TK_COLUMN_TEXT},  {"p", TK_COLUMN_WHOLE},         {"g", TK_COLUMN_WHOLE},
    {"p_cache", TK_COLUMN_WHOLE}, {"latency_ms", TK_COLUMN_REAL},
};

/* In NFKC, so that a name is one back end however its letters were typed. False unless it is printable and fits. */
static bool normalize_name(const char *text, char name[TK_MAX_BACKEND_NAME])
{
    const utf8proc_option_t options = UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT;
    utf8proc_int32_t codes[2 * TK_MAX_BACKEND_NAME + 1];
    const utf8proc_ssize_t room = 2 * TK_MAX_BACKEND_NAME;
    const utf8proc_ssize_t count = utf8proc_decompose((const utf8proc_uint8_t *)text, 0, codes, room, options);
    if (count < 1 || count > room) return false;
    for (utf8proc_ssize_t i = 0; i < count; i++)
        if (utf8proc_category(codes[i]) == UTF8PROC_CATEGORY_CC) return false;
    const utf8proc_ssize_t size = utf8proc_reencode(codes, count, options);
    if (size < 1 || size >= TK_MAX_BACKEND_NAME) return false;
    memcpy(name, codes, (size_t)size + 1);
    return true;
}

static tk_status read_backend(const tk_table *table, size_t row, tk_backend_names *backends, int *out, tk_error *err)
{
    char name[TK_MAX_BACKEND_NAME];
    if (!normalize_name(tk_table_text(table, row, BACKEND), name))
        return tk_table_refuse(table, row, BACKEND, "is not a name: want 1 to 63 bytes of printable UTF-8", err);
    *out = tk_backend_find(backends, name);
    if (*out >= 0) return TK_OK;
    if (backends->count == TK_MAX_BACKENDS)
        return tk_table_refuse(table, row, BACKEND, "is past the limit of 16 back ends", err);
    memcpy(backends->names[backends->count], name, strlen(name) + 1);
    *out = backends->count++;
    return TK_OK;
}

static tk_status read_count(const tk_table *table, size_t row, int column, int min, int max, int *out, tk_error *err)
{
    double value;
    TK_TRY(tk_table_number(table, row, column, &value, err));
    if (value < min || value > max) {
        char complaint[64];
        snprintf(complaint, sizeof complaint, "is not from %d to %d%s", min, max, column == CACHED ? ", its p" : "");
        return tk_table_refuse(table, row, column, complaint, err);
    }
    *out = (int)value;
    return TK_OK;
}

static tk_status read_row(const tk_table *table, size_t row, tk_backend_names *backends, tk_observation *out,
                          tk_error *err)
{
    out->order = row;
    TK_TRY(read_backend(table, row, backends, &out->backend, err));
    TK_TRY(read_count(table, row, PROMPT, 1, TK_MAX_SHAPE_TOKENS, &out->shape.prompt, err));
    TK_TRY(read_count(table, row, OUTPUT, 0, TK_MAX_SHAPE_TOKENS, &out->shape.output, err));
    TK_TRY(read_count(table, row, CACHED, 0, out->shape.prompt, &out->shape.cached, err));
    TK_TRY(tk_table_number(table, row, LATENCY, &out->latency_ms, err));
    if (out->latency_ms >= 1e-6 && out->latency_ms <= 1e12) return TK_OK;
    return tk_table_refuse(table, row, LATENCY, "is not a time from 1e-6 to 1e12 ms", err);
}

static int compare_shapes(tk_shape a, tk_shape b)
{
    return a.output != b.output   ? a.output - b.output
           : a.prompt != b.prompt ? a.prompt - b.prompt
                                  : a.cached - b.cached;
}

static int compare_rows(const void *left, const void *right)
{
    const tk_observation *a = left, *b = right;
    const int by_shape = compare_shapes(a->shape, b->shape);
    return by_shape ? by_shape : a->backend != b->backend ? a->backend - b->backend : (int)a->order - (int)b->order;
}

static tk_status gather(tk_observations *self, tk_error *err)
{
    qsort(self->rows, self->n_rows, sizeof *self->rows, compare_rows);
    size_t capacity = 0;
    for (size_t i = 0; i < self->n_rows; i++) {
        const tk_observation *row = &self->rows[i];
        if (i == 0 || compare_shapes(row[-1].shape, row->shape)) {
            if (!tk_reserve(&self->workloads, &capacity, self->n_workloads + 1, sizeof *self->workloads))
                return tk_fail_memory(err, "reading observations");
            self->workloads[self->n_workloads++] = (tk_workload){.shape = row->shape};
        }
        tk_timings *timings = &self->workloads[self->n_workloads - 1].on[row->backend];
        if (timings->count++ == 0) timings->repetitions = row;
        timings->mean_ms += (row->latency_ms - timings->mean_ms) / timings->count;
    }
    return TK_OK;
}

tk_status tk_observations_parse(const char *text, size_t size_bytes, tk_observations *out, tk_error *err)
{
    tk_table table;
    tk_status status = tk_table_parse(text, size_bytes, columns, COLUMNS, &table, err);
    if (status == TK_OK) {
        out->rows = tk_calloc(table.n_rows, sizeof *out->rows);
        if (!out->rows) status = tk_fail_memory(err, "reading observations");
    }
    for (; status == TK_OK && out->n_rows < table.n_rows; out->n_rows++)
        status = read_row(&table, out->n_rows, &out->backends, &out->rows[out->n_rows], err);
    tk_table_free(&table);
    return status == TK_OK ? gather(out, err) : status;
}

void tk_observations_free(tk_observations *observations)
{
    tk_free(observations->rows);
    tk_free(observations->workloads);
    *observations = (tk_observations){0};
}

int tk_shape_reuse_pct(tk_shape shape)
{
    return (int)lround(100.0 * shape.cached / shape.prompt);
}
