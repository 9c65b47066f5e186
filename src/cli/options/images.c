#include "cli/options/images.h"

#include "base/file.h"
#include "image/data_url.h"

#define FIELD(name) offsetof(tk_vision_options, name)

const tk_option tk_tower_options[] = {
    {"-mm, --mmproj", "FILE", tk_option_text, FIELD(path),
     .help = "the image tower (default: within the model, or the mmproj file beside it)"},
    {"--no-mmproj", NULL, tk_option_flag, FIELD(is_forbidden), .help = "refuse images"},
    {"--image-max-tokens", "N", tk_option_int, FIELD(max_tokens),
     "the most tokens for one image; fewer are faster (default: as the model says, up to about a thousand)", 1,
     TK_MAX_MICRO_BATCH},
    {0},
};

tk_status tk_option_image_path(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    tk_image_paths *images = field;
    if (images->count == TK_MAX_PICTURES) return tk_fail(err, TK_INVALID, "want at most %d images", TK_MAX_PICTURES);
    images->paths[images->count++] = text;
    return TK_OK;
}

static tk_status add_part(json_t *parts, const char *path, tk_buffer *file, tk_error *err)
{
    TK_TRY(tk_file_read(path, TK_IMAGE_MAX_BYTES, file, err));
    const tk_status status = tk_image_check_format(file->data, file->size, err);
    if (status != TK_OK) return tk_fail_within(err, status, "%s", path);
    if (json_array_append_new(parts, tk_image_part_of_bytes(file->data, file->size)) == 0) return TK_OK;
    return tk_fail_memory(err, "reading an image");
}

tk_status tk_image_parts_add(json_t *parts, const char *path, tk_error *err)
{
    tk_buffer file = {0};
    const tk_status status = add_part(parts, path, &file, err);
    tk_buffer_free(&file);
    return status;
}
