/* What a language model sees images with: its tower's file and description. Opening it reads no matrices. After that it
 * does not change, and any thread may read it. The tower itself is loaded at the first image (encode.h). */
#ifndef TK_VISION_H
#define TK_VISION_H

#include "engine/engine.h"
#include "model/tower/tower.h"

/* Zero gives every default. */
typedef struct {
    const char *path;        /* of the tower; by default it is within the model, or in an mmproj file beside it */
    const char *stored_path; /* or else this: the file that Ollama's manifest names. It need not be usable. */
    int max_tokens;          /* of one image; by default as the model's files say */
    bool quantizes;          /* matrices of floats run as Q8_0 */
    bool is_forbidden;       /* the user wants no images */
} tk_vision_options;

enum { TK_DIGEST_BYTES = 32 };

typedef struct tk_vision {
    tk_status status; /* why it takes no images, if not TK_OK. The rest is then unset. */
    tk_error refusal;

    const tk_model_file *file;
    tk_model_file *own_file; /* the same, unless that is the language model's */
    tk_model *description;
    const tk_tower *tower;
    tk_layout_rules rules; /* the tower's, within the options */
    bool quantizes, has_image_positions;
    uint8_t identity[TK_DIGEST_BYTES]; /* differs whenever the same pixels could give other rows */
    size_t budget_bytes;               /* see tk_vision_share_budget() */
} tk_vision;

/* A model without a usable tower is no failure: tk_vision_check() then says why. The model file outlives the result,
 * and that outlives the model's engine. */
tk_status tk_vision_open(const tk_model_file *model_file, const tk_vision_options *options, tk_vision **out,
                         tk_error *err);
void tk_vision_destroy(tk_vision *vision);

/* TK_OK if it takes images. Accepts NULL, which does not. */
tk_status tk_vision_check(const tk_vision *vision, tk_error *err);

static inline bool tk_vision_sees(const tk_vision *vision)
{
    return vision && vision->status == TK_OK;
}

/* The options for the tower's engine, from those of the language model's. `tile_rows` backs them. */
tk_engine_options tk_vision_engine_options(const tk_vision *vision, const tk_engine_options *model_options,
                                           int *tile_rows);

/* Call it before the language model is loaded with these options. If they have a budget of memory, this takes the
 * tower's part out of it, provided that the model still fits. Otherwise the first image will be refused. */
void tk_vision_share_budget(tk_vision *vision, const tk_model_file *model_file, tk_engine_options *options);

#endif
