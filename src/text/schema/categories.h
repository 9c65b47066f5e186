/* Unicode's general categories, as a pattern's \p names them. */
#ifndef TK_SCHEMA_CATEGORIES_H
#define TK_SCHEMA_CATEGORIES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Neighbouring characters of one category. */
typedef struct {
    int32_t low, high;
    uint32_t category; /* one bit */
} tk_category_run;

/* Every character, in order. */
const tk_category_run *tk_category_runs(size_t *count);

/* The bits of the categories that a name such as "L" or "Nd" stands for; 0 if it is unknown. */
uint32_t tk_categories_named(const char *name, size_t size_bytes, bool ignores_case);

#endif
