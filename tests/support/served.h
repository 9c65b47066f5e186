/* A tiny model behind a scheduler, and replies read whole. */
#ifndef TK_SERVED_H
#define TK_SERVED_H

#include <semaphore.h>

#include "engine/batch/scheduler.h"
#include "support/random_model.h"

enum { TINY_VOCAB = 275, TINY_ORDINARY = 272, MAX_REPLY = 256 };

typedef struct {
    loaded_model model;
    tk_tokenizer *tokenizer;
    tk_scheduler *scheduler;
} served;

/* With `n_pages`, the budget holds exactly that many KV pages. */
loaded_model load_with_pages(const char *path, tk_engine_options options, size_t n_pages);

served serve(loaded_model model, tk_scheduler_options options);
void stop_serving(served *server); /* fails if a page is left taken */

typedef struct {
    int32_t tokens[MAX_REPLY];
    double logprobs[MAX_REPLY];
    char text[16 * MAX_REPLY];
    size_t text_bytes;
    int n_tokens, cached_tokens;
    tk_finish finish;
} answer;

/* Seeded sampling of exactly n_tokens, with their log-probabilities. */
tk_job_request request_for(const tk_tokens *prompt, int n_tokens);

tk_job *submit(const served *server, const tk_job_request *request);
answer collect(tk_job *job); /* checks that the events add up to the reply, and releases the job */
answer ask(const served *server, const int32_t *prompt, int n_prompt, int n_tokens);

/* What ask() must give, from an engine that no scheduler is using. */
answer answer_alone(const loaded_model *model, const int32_t *prompt, int n_prompt, int n_tokens);

void assert_same_bits(const answer *found, const answer *wanted);

/* Stops the scheduler's thread at each token of one job, until the test lets it go on. */
typedef struct {
    sem_t reached, go;
    tk_job *job;
    int n_left;
} brake;

void hold(brake *held, const served *server, int n_tokens);
void run_passes(brake *held, int count);
void let_go(brake *held);

#endif
