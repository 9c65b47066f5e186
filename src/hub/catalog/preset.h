/* What a model's name stands for beside its weights, as in an Ollama Modelfile: parameters, a system text, and
 * messages that every chat starts with. Most models have an empty one. */
#ifndef TK_PRESET_H
#define TK_PRESET_H

#include "file/store/file.h"
#include "hub/catalog/catalog.h"

enum { TK_MAX_PRESET_BYTES = 4 << 20, TK_MAX_PRESET_STOPS = 64 };

/* {0} is empty. */
typedef struct {
    /* May have "parameters" (an object), "messages" (an array), and the texts "system", "template" and "license". */
    json_t *fields;
    const char *stops[TK_MAX_PRESET_STOPS];
    int n_stops;
    char *tower_path; /* the stored model's projector_path */
} tk_preset;

extern const tk_store_format tk_preset_format; /* of a copy's */

/* Fails for a model that would give other answers here than in Ollama. Free the result after a failure too. */
tk_status tk_preset_read(const tk_stored_model *model, tk_preset *out, tk_error *err);

/* Takes over `fields`, and checks them. */
tk_status tk_preset_init(json_t *fields, tk_preset *out, tk_error *err);
void tk_preset_free(tk_preset *preset);

/* The parameter if it is a number from `least` to `most`, and otherwise `fallback`. */
double tk_preset_number(const tk_preset *preset, const char *name, double least, double most, double fallback);
const char *tk_preset_text(const tk_preset *preset, const char *field); /* empty if there is none */

bool tk_preset_starts_chats(const tk_preset *preset); /* it has a system text or messages */

/* A new array: the chat's own system message or else the preset's, then the preset's messages, then the rest of the
 * chat. NULL if memory runs out. */
json_t *tk_preset_start_chat(const tk_preset *preset, const json_t *messages);

#endif
