/* The GGUF models in a listing, by the quant in their names. */
#ifndef TK_HUB_QUANTS_H
#define TK_HUB_QUANTS_H

#include "file/file_name.h"
#include "hub/pull/listing.h"

typedef struct {
    tk_hub_file *file;  /* the first part */
    tk_part_name parts; /* one of one, if it is not split */
    char label[16];     /* such as "Q4_K_M"; empty if the path has none */
    int rank;           /* lower is a better default */
} tk_hub_quant;

typedef struct {
    tk_hub_quant *items; /* the best default first; released with tk_free() */
    size_t count;
} tk_hub_quants;

/* The result borrows from `listing`. */
tk_status tk_hub_quants_list(const tk_hub_listing *listing, tk_hub_quants *quants, tk_error *err);

/* By label, by path or by the end of the file's name, in any letter case. NULL if there is none. */
const tk_hub_quant *tk_hub_quants_find(const tk_hub_quants *quants, const char *wanted);

/* What to write after the colon to get this one. */
const char *tk_hub_quant_name(const tk_hub_quants *quants, const tk_hub_quant *quant);

/* Part `index`, from 0. TK_NOT_FOUND, naming it, if the listing lacks it. */
tk_status tk_hub_quant_part(const tk_hub_listing *listing, const tk_hub_quant *quant, int index, tk_hub_file **part,
                            tk_error *err);

#endif
