/* Finds the mmproj files that may hold a GGUF model's image tower. Only their headers can tell for certain. */
#ifndef TK_MMPROJ_H
#define TK_MMPROJ_H

#include "base/error.h"

/* How well a file's name suits the model's: 0 if it is no mmproj or names another model, and more for a better one.
 * The more of the model's name it has, the better; and then 8 bits beat 16, and those beat 32. */
int tk_mmproj_rank(const char *path, const char *model_path);

enum { TK_MAX_MMPROJ_TRIED = 8 };

typedef struct {
    char *paths[TK_MAX_MMPROJ_TRIED]; /* the best first */
    int count;
} tk_mmproj_list;

/* Those in the model's folder, or for a model in several parts that has none there, in the folder above. The list is
 * freed after a failure too. */
tk_status tk_mmproj_list_beside(const char *model_path, tk_mmproj_list *out, tk_error *err);
void tk_mmproj_list_free(tk_mmproj_list *list);

#endif
