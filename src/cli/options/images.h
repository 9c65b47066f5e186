/* The options for images, and reading the files that they name. */
#ifndef TK_IMAGE_OPTIONS_H
#define TK_IMAGE_OPTIONS_H

#include "cli/options/options.h"
#include "engine/vision/pictures.h"

typedef struct {
    const char *paths[TK_MAX_PICTURES];
    int count;
} tk_image_paths;

tk_option_parser tk_option_image_path; /* tk_image_paths; a repeated option adds to it */

extern const tk_option tk_tower_options[]; /* of a tk_vision_options */

/* Appends the file to an array of content parts. A file of another format is refused by its path. */
tk_status tk_image_parts_add(json_t *parts, const char *path, tk_error *err);

#endif
