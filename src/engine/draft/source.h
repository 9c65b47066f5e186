/* A source of guesses at a reply's next token: the text so far (lookup.h), a smaller model (draft_model.h) or a
 * head (head.h).
 *
 * A source serves one reply. It only guesses, and grades how sure it is. The drafter (draft.h) learns how often each
 * grade is right, and decides which source to ask and when to stop. A source that fails just has no guess. */
#ifndef TK_SOURCE_H
#define TK_SOURCE_H

#include <stdbool.h>
#include <stdint.h>

enum { TK_GUESS_GRADES = 8 };

typedef struct {
    const int32_t *tokens;
    int n_known;    /* the leading tokens that are settled; it never decreases */
    int n_tokens;   /* those, and the guesses so far from any source */
    int n_to_come;  /* how many more the reply is likely to have; at least 1 */
    double plain_s; /* what a pass without guesses takes */
} tk_guess_context;

typedef struct {
    int32_t token;
    int grade; /* below TK_GUESS_GRADES */
} tk_guess;

typedef struct tk_guess_source tk_guess_source;

typedef struct {
    double odds[TK_GUESS_GRADES]; /* that a guess of each grade is right, before any has been seen */

    /* What the next guess would take, or INFINITY if there is none. NULL for a source that takes no time. */
    double (*cost_s)(tk_guess_source *source, const tk_guess_context *context);
    bool (*guess)(tk_guess_source *source, const tk_guess_context *context, tk_guess *out);
    void (*destroy)(tk_guess_source *source);
} tk_guess_methods;

/* Each source's own struct starts with this one. */
struct tk_guess_source {
    const tk_guess_methods *methods;
};

#endif
