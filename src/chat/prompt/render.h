/* Makes the prompt for an OpenAI-shaped chat, whatever the habits of the template. */
#ifndef TK_CHAT_RENDER_H
#define TK_CHAT_RENDER_H

#include "chat/prompt/habits.h"
#include "chat/template.h"

typedef struct {
    const json_t *messages;       /* as the client sent them */
    const json_t *tools;          /* checked already; or NULL */
    const json_t *variables;      /* an object, whose values win over ours; or NULL */
    const char *reasoning_effort; /* or NULL */
    bool thinking_off;
    bool as_given; /* a chat that the template refuses is not repaired */
} tk_prompt_request;

/* Fills the empty `out`, which ends where the assistant's reply starts. */
tk_status tk_prompt_render(const tk_chat_template *chat_template, const tk_habits *habits,
                           const tk_prompt_request *request, tk_prompt *out, tk_error *err);

#endif
