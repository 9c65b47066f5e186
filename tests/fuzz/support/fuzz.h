/* What fuzz targets share. A target's seeds and past findings are in inputs/NAME, and its words in NAME.dict. */
#ifndef TK_FUZZ_H
#define TK_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Each target defines this. It returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

/* A property that every input must keep. */
#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_broken(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_broken(const char *condition, const char *file, int line);

/* Whether `status` is success. A refusal must come with a message. */
bool fuzz_accepted(tk_status status, const tk_error *err);

/* A folder of this process's own, removed at exit. */
const char *fuzz_folder(void);

/* Replaces the file `name` in that folder. The path holds until the next call. */
const char *fuzz_file(const char *name, const void *data, size_t size_bytes);

#endif
