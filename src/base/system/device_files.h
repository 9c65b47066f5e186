/* The device files of accelerators. `root` is "" but in tests. */
#ifndef TK_DEVICE_FILES_H
#define TK_DEVICE_FILES_H

#include <stdbool.h>

bool tk_has_gpu_device_file(const char *root);

/* `group` may open the file; it is NULL if no group may. Both are borrowed for the call. */
typedef void tk_closed_file_visitor(void *context, const char *path, const char *group);

/* Visits those that this user may not open. A vendor's library then tends to find no device, and not to say why. */
void tk_closed_device_files_visit(const char *root, tk_closed_file_visitor *visit, void *context);

#endif
