/* Shortens a chat that has outgrown the context, by forgetting its oldest turns. A turn runs from a user's message to
 * the next one, so a call is never parted from its result. System messages and the last turn always stay. */
#ifndef TK_TRIM_H
#define TK_TRIM_H

#include <jansson.h>

typedef struct {
    int context;    /* in tokens */
    int max_tokens; /* of the reply; negative for no limit */

    /* Each new cut has the rest of the chat computed again. So tokens are dropped in multiples of this, which keeps the
     * cut in one place for several turns. A caller that keeps the shortened chat gives 0, which cuts it down to half
     * the context. */
    int step;

    /* The size of the prompt that these messages would get, or -1 after a failure, which the caller keeps. */
    int (*count_tokens)(void *counter, json_t *messages);
    void *counter;
} tk_trim_options;

/* A new array of those messages that leave the reply some room. It may still be too long, if the last turn is. NULL if
 * counting fails or memory runs out. */
json_t *tk_trim_chat(const json_t *messages, const tk_trim_options *options);

#endif
