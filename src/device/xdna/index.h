/* Finds the usable kernels in a copy of the HeteroMosaic repository, by their names, and checks each file. */
#ifndef TK_XDNA_INDEX_H
#define TK_XDNA_INDEX_H

#include "device/xdna/manifest.h"

typedef struct {
    int count;
    tk_error first; /* why the first was refused */
} tk_xdna_refused;

/* Lists them in order of K, N and M. TK_NOT_FOUND if there are none. */
tk_status tk_xdna_index(const char *folder, tk_xdna_manifest *out, tk_xdna_refused *refused, tk_error *err);

#endif
