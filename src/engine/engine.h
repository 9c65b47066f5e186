/* A loaded model on its devices, and the sequences that run through it. One thread uses an engine at a time. */
#ifndef TK_ENGINE_H
#define TK_ENGINE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "file/model_file.h"
#include "plan/plan.h"

typedef struct tk_engine tk_engine;
typedef struct tk_sequence tk_sequence;

#define TK_MAX_THREADS 256
#define TK_MAX_MICRO_BATCH 8192

/* Zero gives every default. */
typedef struct {
    int threads;
    int context;              /* tokens in one sequence; by default the most that the model and the budget allow */
    size_t memory_bytes;      /* the one budget: weights, working buffers, then KV pages */
    const char *quant;        /* "q8_0" or "q4_0", for matrices that are not quantised yet */
    const char *cache_type;   /* of keys and values: "f16" or "q8_0" */
    bool npu_requantizes;     /* matrices that a 4-bit NPU cannot take as they are */
    const char *devices;      /* as --devices */
    const char *policy;       /* as --policy */
    const int *micro_batches; /* sizes in order; the last one repeats */
    int n_micro_batches;
    const char *emulate, *simulate; /* a chip's name, or a profile file; a simulated pass gives logits of zero */
    float stretch;                  /* of emulated time */
    const tk_profile *profile;      /* to plan by, instead of the chip's own or an estimate; it has the same devices */
    bool predicts;                  /* simulate whatever devices these are by their profile, and load no weights */
    bool no_speculation;
    bool trace;
    tk_log log;           /* hears of a device that is dropped */
    tk_progress progress; /* of loading the weights */
} tk_engine_options;

typedef struct {
    int context;
    const char *context_reason; /* "the model's limit", "what fits in memory", "as asked" */
    size_t budget_bytes, weight_bytes, kv_bytes_per_token;
    int micro_batch;        /* the most rows that are in flight at once */
    int quantized_matrices; /* how many `quant` applied to */
    int n_devices;
    const char *device_names[TK_MAX_DEVICES];        /* "cpu"; those that --devices leaves out too */
    const char *device_descriptions[TK_MAX_DEVICES]; /* "2 threads (all cores), avx2" */
    unsigned devices_in_use;                         /* a bit for each */
    const char *evidence;                            /* how timings are obtained: "measured", "emulated", "simulated" */
} tk_engine_info;

/* Checks the options against this machine or the chip, without loading anything. TK_INVALID is wrong usage; other
 * failures mean that this machine cannot do what they ask. */
tk_status tk_engine_check_options(const tk_engine_options *options, tk_error *err);

/* The model file must outlive the engine. Sequences are destroyed before their engine. */
tk_status tk_engine_create(const tk_model_file *model_file, const tk_engine_options *options, tk_engine **out,
                           tk_error *err);
void tk_engine_destroy(tk_engine *engine);

const tk_engine_info *tk_engine_describe(const tk_engine *engine);
const tk_model *tk_engine_model(const tk_engine *engine);

/* Whether a device has failed that no pass can do without. Thread-safe. */
bool tk_engine_is_broken(const tk_engine *engine);

/* As the option, from the next pass on. */
tk_status tk_engine_set_policy(tk_engine *engine, const char *policy, tk_error *err);

/* The clock to time passes by: the real one, or an emulated or simulated chip's. Thread-safe unless simulated. */
int64_t tk_engine_now_ns(const tk_engine *engine);

/* How much longer emulated work has taken than its profile says, as a share: the host was not keeping up. */
double tk_engine_lateness(const tk_engine *engine);

/* TK_INVALID if a token is outside the model's vocabulary. Thread-safe. */
tk_status tk_engine_check_tokens(const tk_engine *engine, const int32_t *tokens, int n_tokens, tk_error *err);

tk_status tk_sequence_create(tk_engine *engine, tk_sequence **out, tk_error *err);
void tk_sequence_destroy(tk_sequence *sequence);
int tk_sequence_length(const tk_sequence *sequence);
const int32_t *tk_sequence_tokens(const tk_sequence *sequence); /* valid until the next forward pass */

/* Gives back the pages past `length`. Unless tk_model_can_rewind(), a sequence that is cut goes further back: to its
 * mark (sequence.h) if that is within `length`, or else to its start. */
void tk_sequence_truncate(tk_sequence *sequence, int length);

typedef struct {
    tk_sequence *sequence; /* at most once in a pass */
    const int32_t *tokens;
    int n_tokens;
    int n_logits; /* wanted for the last this many tokens */
} tk_input;

typedef struct {
    const tk_input *inputs;
    int n_inputs;
    float *logits;             /* out: n_vocab floats for each wanted token, in the inputs' order */
    double *multiply_adds;     /* if not NULL, each device's matmul work is added to its entry */
    const atomic_bool *cancel; /* if not NULL, setting it (from a signal handler too) soon ends the pass */
    const tk_plan *plan; /* if not NULL, used instead of the policy's: of exactly these tokens, within the workspace */
} tk_pass;

/* Appends each input's tokens to its sequence, in as many micro-batches as it takes. On failure, which includes
 * TK_CONTEXT_FULL and TK_CANCELLED, every sequence is as it was. */
tk_status tk_engine_forward(tk_engine *engine, const tk_pass *pass, tk_error *err);

/* For checking guesses at a sequence's next tokens: a plan of `n_tokens` that gives each the very bits that it would
 * get alone. False if there is none, or speculation is off. The plan borrows from the engine until its next pass. */
bool tk_engine_plan_guesses(tk_engine *engine, const tk_sequence *sequence, int n_tokens, tk_plan *out);

/* Writes the tasks run so far as Chrome trace JSON. Needs the `trace` option. */
tk_status tk_engine_write_trace(const tk_engine *engine, const char *path, tk_error *err);

#endif
