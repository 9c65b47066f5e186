/* What the files that implement include/troika.h share. */
#ifndef TK_LIBRARY_INTERNAL_H
#define TK_LIBRARY_INTERNAL_H

#include <troika.h>

#include "engine/vision/vision.h"
#include "reply/stream.h"

struct troika_model {
    tk_model_file *model_file;
    tk_tokenizer *tokenizer;
    tk_vision *vision;
    tk_engine *engine;
    tk_dialect *dialect;
    tk_scheduler *scheduler;
    tk_sampler_options sampling; /* the model's own */

    /* A model without a usable template can still continue a text, so the failure is kept for whoever asks. */
    tk_chat_template *chat_template;
    tk_status template_status;
    tk_error template_error;

    /* Behind the last troika_reply. */
    tk_reply_stream *stream;
    tk_buffer text;
    atomic_bool is_generating, cancel;
};

/* The last step of loading, and the first of unloading. */
tk_status tk_library_open_replies(troika_model *model, tk_error *err);
void tk_library_close_replies(troika_model *model);

/* The messages as a request has them. The caller releases *out, after a failure too. */
tk_status tk_library_read_chat(const troika_model *model, const troika_message *messages, size_t n_messages,
                               json_t **out, tk_error *err);

/* Gives an internal outcome to the caller. */
troika_status tk_library_outcome(tk_status status, const tk_error *err, troika_error *error);

/* A struct that can grow: its size in this version, and in the first. */
typedef struct {
    const char *name;
    size_t size_bytes, first_bytes;
} tk_library_struct;

/* A new field goes after `last`, and the struct must end without padding, which an older caller leaves unset. */
#define TK_LIBRARY_STRUCT(type, last)                                         \
    (tk_library_struct)                                                       \
    {                                                                         \
#type, sizeof(type), offsetof(type, last) + sizeof(((type *)0)->last) \
    }

/* The size that the caller's struct states, if that is one that a header could have given it. */
tk_status tk_library_struct_size(tk_library_struct kind, const void *theirs, size_t *size_bytes, tk_error *err);

/* Copies the caller's options, if not NULL, over the defaults in `ours`. */
tk_status tk_library_take_options(tk_library_struct kind, const void *theirs, void *ours, tk_error *err);

tk_status tk_library_check_flags(uint32_t flags, uint32_t known, tk_error *err);

#endif
