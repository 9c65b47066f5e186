/* One model as the APIs see it. It is opened first, which reads no weights, and loaded later. After that nothing in it
 * changes, and every connection's thread may read it. */
#ifndef TK_SERVED_MODEL_H
#define TK_SERVED_MODEL_H

#include "chat/turn.h"
#include "engine/embed/embedder.h"
#include "engine/vision/pictures.h"
#include "hub/catalog/preset.h"
#include "service/facts.h"
#include "service/route/fleet.h"
#include "service/template.h"

/* The server's settings that every request needs. */
typedef struct {
    int max_streams;
    bool fixed_seed;         /* otherwise a request without a seed draws one */
    int reasoning_budget;    /* the most that any request gets, or TK_REASONING_UNLIMITED */
    bool continues_chats;    /* OpenAI's chat continues a last message of the assistant's */
    float ping_interval_s;   /* how long a stream may be silent; 0 or less for ever */
    const char *media_path;  /* the folder that file:// images may be in; or NULL */
    const char *image_hosts; /* those that images may be fetched from, between commas; or NULL */
    const json_t *variables; /* the template's, where a request does not say; or NULL */
} tk_request_rules;

typedef struct {
    tk_stored_model stored;
    tk_preset preset;
    tk_model_facts facts;
    tk_model_file *file;
    tk_tokenizer *tokenizer;
    tk_chat_template *chat_template; /* NULL if there is none */
    tk_dialect *dialect;
    tk_vision *vision;
    tk_generation_options defaults;

    /* These are set once it is loaded. */
    tk_request_rules rules;
    tk_engine *engine;
    tk_scheduler *scheduler; /* if it generates text */
    tk_embedder *embedder;   /* if it does not */
    tk_fleet *fleet;
} tk_served_model;

/* `model` is {0} but for `stored`, and must not move afterwards. `template_file` may be NULL. Close it after a failure
 * too. */
tk_status tk_served_model_open(tk_served_model *model, const tk_template_file *template_file, tk_vision_options vision,
                               tk_error *err);
void tk_served_model_close(tk_served_model *model); /* one that is not loaded */

#endif
