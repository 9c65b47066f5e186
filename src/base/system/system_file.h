/* Numbers in the kernel's small text files under /proc and /sys. */
#ifndef TK_SYSTEM_FILE_H
#define TK_SYSTEM_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* The text of FOLDER/NAME, kept in `buffer` in place of what was there. Empty if it cannot be read. */
char *tk_system_read(const char *folder, const char *name, tk_buffer *buffer);

/* The number after `key` on the line that starts with it, or at the start if `key` is "". False, leaving *out alone,
 * if there is no such line or no number of 0 or more: that covers "max" and "-1", which mean no limit. */
bool tk_system_field(const char *text, const char *key, uint64_t *out);

/* The same for a file that holds one number. */
bool tk_system_number(const char *folder, const char *name, uint64_t *out);

#endif
