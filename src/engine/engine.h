/* A loaded model on its devices, and the sequences that run through it. One thread uses an engine at a time. */
#ifndef TK_ENGINE_H
#define TK_ENGINE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "engine/pass.h"
#include "file/model_file.h"
#include "plan/plan.h"

typedef struct tk_account tk_account;
typedef struct tk_machine tk_machine;
typedef struct tk_runtime tk_runtime;

#define TK_MAX_THREADS 256
#define TK_MAX_MICRO_BATCH 8192

/* Zero gives every default. */
typedef struct {
    int threads;
    int context;              /* tokens in one sequence; by default the most that the model and the budget allow */
    size_t memory_bytes;      /* this model's own budget; by default it shares the runtime's */
    size_t reclaimable_bytes; /* held by other models that would make way, so it counts towards the default context */
    const char *quant;        /* "q8_0" or "q4_0", for matrices that are not quantised yet */
    const char *cache_type;   /* of keys and values: "f16" or "q8_0" */
    const char *devices;      /* as --devices */
    const char *policy;       /* as --policy */
    const int *micro_batches; /* sizes in order; the last one repeats */
    int n_micro_batches;
    const char *emulate, *simulate; /* a chip's name, or a profile file; a simulated pass gives logits of zero */
    float stretch;                  /* of emulated time */
    const tk_machine *machine;      /* the devices, if these options have been described already */
    tk_runtime *runtime;            /* another engine's emulated or simulated chip, to share; the real one always is */
    const tk_profile *profile;      /* to plan by, instead of the chip's own or an estimate; it has the same devices */
    bool predicts;                  /* simulate whatever devices these are by their profile, and load no weights */
    bool no_speculation;
    tk_model_role role; /* what to load of the file */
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

/* The devices that the options ask for. */
tk_status tk_engine_describe_machine(const tk_engine_options *options, tk_machine *out, tk_error *err);

/* What the model would reserve in the ledger, without accelerators' scratch memory or their optional copies of weights.
 * The CPU's scratch memory counts if the options have the machine. It reads no weights. */
tk_status tk_engine_measure(const tk_model_file *model_file, const tk_engine_options *options, size_t *size_bytes,
                            tk_error *err);

/* The model file must outlive the engine. Sequences are destroyed before their engine. */
tk_status tk_engine_create(const tk_model_file *model_file, const tk_engine_options *options, tk_engine **out,
                           tk_error *err);
void tk_engine_destroy(tk_engine *engine);

const tk_engine_info *tk_engine_describe(const tk_engine *engine);
const tk_model *tk_engine_model(const tk_engine *engine);
tk_runtime *tk_engine_runtime(const tk_engine *engine);
const tk_account *tk_engine_account(const tk_engine *engine); /* in the runtime's ledger */

/* How much more the ledger would have available without this engine. Thread-safe. */
size_t tk_engine_committed_bytes(const tk_engine *engine);

/* Whether a device has failed that no pass can do without. Thread-safe. */
bool tk_engine_is_broken(const tk_engine *engine);

/* As the option, from the next pass on. */
tk_status tk_engine_set_policy(tk_engine *engine, const char *policy, tk_error *err);

/* The clock to time passes by: the real one, or an emulated or simulated chip's. Thread-safe unless simulated. */
int64_t tk_engine_now_ns(const tk_engine *engine);

/* How much longer emulated work has taken than its profile says, as a share: the host was not keeping up. */
double tk_engine_lateness(const tk_engine *engine);

/* Writes the tasks run so far as Chrome trace JSON. Needs the `trace` option. */
tk_status tk_engine_write_trace(const tk_engine *engine, const char *path, tk_error *err);

#endif
