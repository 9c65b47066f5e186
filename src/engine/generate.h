/* One reply's tokens and text, as a state that is fed logits. It runs no pass itself: the scheduler (batch/) takes its
 * input, runs that alone or with others, and has it accept the logits. */
#ifndef TK_GENERATE_H
#define TK_GENERATE_H

#include "chat/parser.h"
#include "engine/engine.h"
#include "engine/sample/sampler.h"
#include "text/tokenizer.h"

typedef struct tk_generation tk_generation;

typedef struct {
    int32_t token;
    float bias;
} tk_logit_bias;

typedef struct {
    tk_sampler_options sampling;
    const tk_logit_bias *biases;
    int n_biases;
    const char *const *stops;
    int n_stops;
    int max_tokens;   /* negative: until the context is full */
    bool ignore_eos;  /* bans every end-of-turn token */
    bool starts_text; /* the reply does not continue the prompt, so SentencePiece's first space is dropped */
    bool logprobs;
    bool prompt_logprobs; /* of the prompt's tokens too, which are then all computed, whatever is cached */

    /* Set for a chat's reply, by reply/stream.c. */
    const tk_parser *parser; /* tells the reasoning, in which no stop string counts, from the answer */
    const int32_t *markers;  /* control tokens whose spelling goes into the text, such as [TOOL_CALLS] */
    int n_markers;
    tk_image_tiles tiles; /* of the prompt's images; set by the scheduler, and borrowed */
} tk_generation_options;

typedef enum {
    TK_FINISH_NONE,
    TK_FINISH_END_OF_TURN,
    TK_FINISH_STOP_STRING,
    TK_FINISH_MAX_TOKENS,
    TK_FINISH_CONTEXT_FULL, /* the prompt and the reply together fill it */
    TK_FINISH_CANCELLED,
} tk_finish;

/* "stop", "length" or "cancelled"; NULL for TK_FINISH_NONE. */
const char *tk_finish_name(tk_finish finish);

typedef struct {
    int32_t token;
    double logprob;
} tk_token_logprob;

typedef enum { TK_PHASE_PREFILL, TK_PHASE_DECODE, TK_PHASE_COUNT } tk_phase;

typedef struct {
    /* What may be shown so far: valid UTF-8 that only grows, with no control token and no part of a stop string. It
     * may hold NUL, and may move at each step. A stop string that ended the reply follows it, before a last NUL. */
    const char *text;
    size_t text_bytes;
    const int32_t *tokens;  /* every token chosen, so also those that ended the reply; the prompt's lie before */
    const double *logprobs; /* of each, under the raw logits; NULL unless asked for */
    int n_tokens;
    int prompt_tokens, cached_tokens; /* the cached ones came from the prefix cache */
    int encoded_tiles;                /* of its images: those that went through the tower */
    int guessed_tokens, right_guesses;
    double guessing_saved_ms; /* an estimate, net of what guessing took; negative for a loss */
    tk_finish finish;
    double first_token_ms, total_ms; /* since tk_generation_create() */
    double queued_ms;                /* the part of first_token_ms before its work began */
    double multiply_adds[TK_PHASE_COUNT][TK_MAX_DEVICES];
} tk_reply;

/* The fraction of a phase's multiply-adds that one device did; 0 if the phase had none. */
double tk_reply_share(const tk_reply *reply, tk_phase phase, int device);

/* What tk_generation_create() asks of a prompt's length, for a caller that has no engine yet. */
tk_status tk_generation_check_length(size_t n_tokens, int context, const char *context_reason, tk_error *err);

/* `sequence` is empty. TK_CONTEXT_FULL if the prompt is longer than the context. Copies the prompt and the options but
 * for their markers, and borrows the rest. */
tk_status tk_generation_create(tk_engine *engine, const tk_tokenizer *tokenizer, tk_sequence *sequence,
                               const tk_tokens *prompt, const tk_generation_options *options, tk_generation **out,
                               tk_error *err);
void tk_generation_destroy(tk_generation *generation);

void tk_generation_set_mask(tk_generation *generation, tk_mask mask); /* before the first token */

tk_sampler *tk_generation_sampler(tk_generation *generation); /* for tk_sampler_foresee() */

const tk_reply *tk_generation_reply(const tk_generation *generation);

/* The tokens that the sequence lacks. A caller may run only the first few, without logits, and ask again. */
tk_input tk_generation_input(const tk_generation *generation);

/* The prompt and the reply, with room for `*capacity` tokens in all. Guesses at the next ones may be written after them
 * and added to the input, with a row of logits for each. They change no token of the reply. */
int32_t *tk_generation_tokens(tk_generation *generation, int *capacity);
void tk_generation_count_guesses(tk_generation *generation, int n_guesses, double saved_ms);

/* Where the next pass's work is counted: for tk_pass.multiply_adds. */
double *tk_generation_work(tk_generation *generation);

/* Chooses the next token from the first row of logits that it has not had. The token that ends a reply is never an
 * input. */
tk_status tk_generation_accept(tk_generation *generation, const float *logits, tk_error *err);

/* Whether the token just chosen was guessed, so that the next row of logits is for tk_generation_accept() too. */
bool tk_generation_guessed_right(const tk_generation *generation);
void tk_generation_drop_guesses(tk_generation *generation); /* in place of accepting that row */

/* Ends an unfinished reply where it is. */
tk_status tk_generation_cancel(tk_generation *generation, tk_error *err);

#endif
