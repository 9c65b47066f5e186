#include "engine/cache/snapshot_points.h"

#include "base/util.h"

enum {
    PERIOD = 4096,      /* bounds the loss when a prompt changes in an unforeseen place */
    LAST_LINES = 96,    /* a long message, such as a document, often comes again with another question at its end */
    LONG_MESSAGE = 128, /* besides those */
};

tk_message_ends tk_find_message_ends(const tk_tokenizer *tokenizer, const int32_t *tokens, int n_tokens)
{
    tk_message_ends ends = {0};
    /* A token that starts the prompt ends nothing: some models' BOS is an end-of-turn token too. */
    for (int i = 1; i < n_tokens; i++) {
        if (tokens[i] < 0) ends.image = i + 1;
        if (tk_tokenizer_ends_turn(tokenizer, tokens[i]))
            ends = (tk_message_ends){ends.first ? ends.first : i + 1, ends.last, i + 1, ends.image};
    }
    return ends;
}

enum { N_USUAL_PLACES = 6 };

/* 0 for those that this prompt lacks. */
static void list_usual_places(const tk_prompt_progress *prompt, int places[N_USUAL_PLACES])
{
    const tk_message_ends *ends = &prompt->ends;
    const int near_end = prompt->n_tokens - LAST_LINES;
    places[0] = ends->first;
    places[1] = ends->before_last;
    places[2] = ends->last;
    places[3] = prompt->parting;
    places[4] = near_end >= TK_MAX(TK_MAX(ends->before_last, ends->image), prompt->kept) + LONG_MESSAGE ? near_end : 0;
    places[5] = ends->image;
}

int tk_next_snapshot(const tk_prompt_progress *prompt)
{
    int places[N_USUAL_PLACES + 1] = {[N_USUAL_PLACES] = prompt->kept + PERIOD}, next = prompt->n_tokens;
    list_usual_places(prompt, places);
    for (size_t i = 0; i < TK_COUNT(places); i++)
        if (places[i] > prompt->done && places[i] >= prompt->kept + TK_SNAPSHOT_GAP) next = TK_MIN(next, places[i]);
    return next < prompt->n_tokens ? next : 0;
}

/* There is none every PERIOD tokens, or the windows' memory would still grow with the prompt. */
void tk_pin_snapshot_points(tk_sequence *sequence, const tk_prompt_progress *prompt)
{
    int places[N_USUAL_PLACES + 1] = {[N_USUAL_PLACES] = prompt->n_tokens};
    list_usual_places(prompt, places);
    tk_sequence_unpin(sequence);
    for (size_t i = 0; i < TK_COUNT(places); i++) tk_sequence_pin(sequence, places[i]);
}
