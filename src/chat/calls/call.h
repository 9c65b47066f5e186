/* One tool call, while a dialect reads it from a reply that is still arriving. */
#ifndef TK_CHAT_CALL_H
#define TK_CHAT_CALL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "chat/calls/marker.h"

#define TK_MAX_TOOL_NAME_BYTES 128
#define TK_SHORT_ID_LENGTH 9 /* Mistral's templates take no other */

/* Start from {tools, at}. Every read is given the call's text from its first byte, marker included, up to a NUL. A read
 * gives TK_YES once the call is whole, and TK_NO once it cannot be a call of one of the tools. Where the text was cut
 * between reads may change neither the verdict nor the final `at`. */
typedef struct {
    const json_t *tools; /* an object from name to function */
    size_t at;           /* the text before this offset has been read */
    const char *name;    /* a key of the tools; NULL until it is known */
    tk_buffer arguments; /* as JSON. It only grows, and is a whole object only once the call is whole */
    bool out_of_memory;

    /* The reader's own. */
    void *state;
    void (*free_state)(void *state); /* releases what the state points to; may be NULL */
} tk_call_scan;

/* The reader's state, zeroed on first use. NULL if memory ran out. */
void *tk_call_scan_state(tk_call_scan *call, size_t size_bytes);
void tk_call_scan_free(tk_call_scan *call); /* leaves it as {0} */

/* Appends text to the arguments as part of a JSON string. */
void tk_call_scan_append_escaped(tk_call_scan *call, const char *text, size_t size_bytes);

/* Parses JSON on the call's behalf. NULL if it is none, or if memory ran out. */
json_t *tk_call_scan_parse(tk_call_scan *call, const char *text, size_t size_bytes);

/* Whether the arguments of a whole call fit its tool's schema. */
bool tk_call_scan_fits_schema(tk_call_scan *call);

/* Writes `length` letters and digits that depend on the seed, and a NUL. */
void tk_call_id_spell(uint64_t seed, char *id, size_t length);

#endif
