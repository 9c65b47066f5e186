/* What the name of a model's file says about it. */
#ifndef TK_FILE_NAME_H
#define TK_FILE_NAME_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t stem_bytes;
    int number, count; /* the number is from 1 to the count */
} tk_part_name;

bool tk_name_ends_with(const char *name, const char *suffix); /* in either case */

/* Whether a relative path cannot lead out of its folder, by the name alone. */
bool tk_name_stays_inside(const char *name);

/* Whether a GGUF of this name only goes with a model: an image encoder, or layers that draft tokens. */
bool tk_name_is_side_gguf(const char *path);

/* -1 unless a file of this name may be an MTP layer or an assistant. Otherwise, how far it starts as the model's does.
 */
int tk_name_head_likeness(const char *name, const char *model_name);

/* Whether `name` is STEM-00002-of-00003 followed by `extension`. */
bool tk_name_is_part(const char *name, const char *extension, tk_part_name *out);

/* The name of another part of the same model. Released with tk_free(); NULL if memory runs out. */
char *tk_name_of_part(const char *name, const tk_part_name *part, int number);

#endif
