/* The list of a user's kernels. Each is an instruction stream for one M, K and N, and an array configuration (a PDI
 * file) that kernels of one K may share. */
#ifndef TK_XDNA_MANIFEST_H
#define TK_XDNA_MANIFEST_H

#include "device/xdna/tiles.h"

/* Kernels of TK_XDNA_M_STEP << i rows are used. They read the weights again for every TK_XDNA_M_STEP rows, so taller
 * ones would save only a launch. */
enum { TK_XDNA_HEIGHTS = 3 };

typedef struct {
    int m;
    tk_xdna_shape shape;
    char *array, *instructions; /* inside the folder */
} tk_xdna_kernel;

/* Start from {0}, and free it after a failure too. */
typedef struct {
    char *folder;
    tk_xdna_kernel *kernels;
    size_t count, capacity;
} tk_xdna_manifest;

void tk_xdna_manifest_free(tk_xdna_manifest *manifest);

/* $TROIKA_XDNA_MANIFEST, or xdna/manifest.json in troika's home. The caller frees it. */
tk_status tk_xdna_manifest_path(char **path, tk_error *err);
tk_status tk_xdna_manifest_read(tk_xdna_manifest *out, tk_error *err);
tk_status tk_xdna_manifest_write(const tk_xdna_manifest *manifest, const char *path, tk_error *err);

/* Whether troika could use a kernel of this size. */
bool tk_xdna_is_usable(int m, tk_xdna_shape shape);

/* Copies the kernel's names. */
tk_status tk_xdna_manifest_add(tk_xdna_manifest *manifest, int m, tk_xdna_shape shape, const char *array,
                               const char *instructions, tk_error *err);

/* NULL if there is none. */
const tk_xdna_kernel *tk_xdna_manifest_find(const tk_xdna_manifest *manifest, int m, tk_xdna_shape shape);

/* The shortest kernel of the smallest shape that holds a matrix without much padding; or NULL. It has the K and the
 * array of `like`, unless that is NULL. */
const tk_xdna_kernel *tk_xdna_manifest_fit(const tk_xdna_manifest *manifest, int k, int n, const tk_xdna_kernel *like);

#endif
