/* The device files of accelerators that this user may not open. A vendor's library then tends to find no device, and
 * not to say why. */
#ifndef TK_DEVICE_FILES_H
#define TK_DEVICE_FILES_H

/* `group` may open the file; it is NULL if no group may. Both are borrowed for the call. */
typedef void tk_closed_file_visitor(void *context, const char *path, const char *group);

/* `root` is "" but in tests. */
void tk_closed_device_files_visit(const char *root, tk_closed_file_visitor *visit, void *context);

#endif
