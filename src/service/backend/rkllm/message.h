/* What troika and the process that holds RKLLM say to each other, over a socket that keeps messages whole. */
#ifndef TK_RKLLM_MESSAGE_H
#define TK_RKLLM_MESSAGE_H

#include <sys/types.h>

#include "service/backend/rkllm/library.h"

#define TK_RKLLM_PROMPT_PART 256

typedef enum {
    TK_RKLLM_SAYS_NOTHING, /* within the time given */
    TK_RKLLM_SAYS_CLOSED,  /* the other end is gone */

    /* To the child. */
    TK_RKLLM_SAYS_START, /* a new worker, once the last has ended */
    TK_RKLLM_SAYS_PROMPT,
    TK_RKLLM_SAYS_RUN, /* the parts of a prompt since the last run */
    TK_RKLLM_SAYS_ABORT,
    TK_RKLLM_SAYS_QUIT,

    /* From it. */
    TK_RKLLM_SAYS_STARTED,
    TK_RKLLM_SAYS_LOADED,
    TK_RKLLM_SAYS_TOKEN,
    TK_RKLLM_SAYS_DONE,
    TK_RKLLM_SAYS_FAILED, /* and the worker ends */
    TK_RKLLM_SAYS_ENDED,
} tk_rkllm_message_kind;

typedef struct {
    int32_t id;
    bool waiting; /* for the rest of a character, whose text comes with a later token */
    char text[1016];
} tk_rkllm_token;

typedef struct {
    tk_rkllm_timings timings; /* zero if the runtime gave none */
    int held_tokens;          /* in its cache */
} tk_rkllm_summary;

typedef struct {
    tk_rkllm_message_kind kind;
    union {
        tk_rkllm_settings start;
        struct {
            int count;
            int32_t ids[TK_RKLLM_PROMPT_PART];
        } prompt;
        struct {
            tk_rkllm_settings settings;
            bool clears_before, clears_after; /* the runtime's cache */
        } run;
        pid_t started;
        tk_rkllm_release loaded;
        tk_rkllm_token token;
        tk_rkllm_summary done;
        struct {
            tk_status status;
            tk_error error;
        } failed;
        int ended_by_signal; /* or 0 */
    };
} tk_rkllm_message;

/* Thread-safe. A failure shows at the next receipt, or as silence. */
void tk_rkllm_send(int socket, const tk_rkllm_message *message);

/* A negative time is no limit. Texts end with a NUL, whatever was sent. */
void tk_rkllm_receive(int socket, int wait_ms, tk_rkllm_message *out);

#endif
