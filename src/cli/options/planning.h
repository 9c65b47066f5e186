/* What every command that runs a model shares: its options, loading by them, and saying what they led to. */
#ifndef TK_PLANNING_H
#define TK_PLANNING_H

#include "cli/options/options.h"
#include "engine/vision/vision.h"
#include "runtime/machine.h"

typedef struct {
    tk_engine_options engine;
    tk_int_list micro_batches;
    const char *trace_path;
    const char *draft_model;
    bool guesses;               /* set by a command that writes replies, and so has a use for a draft */
    tk_vision *vision;          /* set by a command that may get images */
    const char *context_reason; /* set by a command that works the context out itself */
    bool times_only;            /* set by a command that needs no results, and so can be simulated */
} tk_planning;

/* Without -c, whose meaning differs between commands: each has a row from TK_CONTEXT_OPTION. */
extern const tk_option tk_planning_options[];

#define TK_SPECULATION_OPTION(offset)                                                              \
    {                                                                                              \
        "--no-speculation", NULL, tk_option_flag, offset, .help = "never guess at the next tokens" \
    }

#define TK_DRAFT_OPTION(offset)                                                             \
    {                                                                                       \
        "-md, --model-draft", "MODEL", tk_option_text, offset,                              \
            .help = "speed up replies by a small model's guesses (default: any MTP head's)" \
    }

#define TK_CONTEXT_OPTION(offset, min, help)                                    \
    {                                                                           \
        "-c, --ctx-size", "N", tk_option_int, offset, help, min, TK_MAX_CONTEXT \
    }

#define TK_NOTABLE_LATENESS 0.05 /* of an emulation; past it, the user is told */

/* For a command's `prepare`. */
tk_status tk_planning_check(const tk_planning *planning, tk_error *err);

tk_engine_options tk_planning_engine_options(const tk_planning *planning);

/* As tk_engine_describe_machine(), with the stored profile if the devices are real. */
tk_status tk_planning_describe(const tk_planning *planning, tk_machine *machine, tk_error *err);

/* The caller frees *path, which is NULL unless a draft is named and is to be used. */
tk_status tk_planning_locate_draft(const tk_planning *planning, char **path, tk_error *err);

/* An engine with one sequence. Start from {0}. */
typedef struct {
    tk_engine *engine;
    tk_sequence *sequence;
    const char *trace_path;
    bool has_draft;
} tk_runner;

/* The runner is closed after a failure too. */
tk_status tk_runner_open(tk_runner *runner, const tk_model_file *model_file, const tk_planning *planning,
                         tk_error *err);

/* Writes the trace that was asked for, and notes an emulation that ran late. */
tk_status tk_runner_finish(const tk_runner *runner, tk_error *err);

/* Does that first if `status`, the work's own, is TK_OK. Returns the first failure. */
tk_status tk_runner_close(tk_runner *runner, tk_status status, tk_error *err);

/* Notes the model, the devices and the context. Call it once the command's input has been accepted. */
void tk_runner_announce(const tk_runner *runner, const char *model, const tk_planning *planning);

/* Appends tokens to the sequence, and fills `logits` for the last `n_logits`. */
tk_status tk_runner_forward(const tk_runner *runner, const int32_t *tokens, int n_tokens, float *logits, int n_logits,
                            tk_error *err);

#endif
