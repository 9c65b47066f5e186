/* What a command tells main.c about itself. */
#ifndef TK_COMMAND_H
#define TK_COMMAND_H

#include "cli/options/options.h"

/* The first member of every command's settings. */
typedef struct {
    const char *model;
    const char *text;   /* the operand after MODEL, or NULL */
    char *const *texts; /* all of those, for a command that takes several */
    int n_texts;
    bool json;
} tk_common_settings;

extern const tk_option tk_common_options[];

#define TK_JSON_OPTION                                                                                         \
    {                                                                                                          \
        "--json", NULL, tk_option_flag, offsetof(tk_common_settings, json), .help = "print the result as JSON" \
    }

typedef struct {
    const char *name;     /* one word, or two */
    const char *operands; /* for the usage line; "" if it takes none */
    const char *summary;  /* one line */
    const char *details;  /* whole lines, for --help */
    bool takes_text;      /* an operand may follow MODEL */
    bool takes_texts;     /* any number may */
    bool takes_files;     /* its operands are files, in `model` and `text`, which `prepare` checks */
    bool model_is_optional;
    bool ignores_llama_tuning; /* llama-server's options that change no answer get a note, and are not refused */
    const tk_option_group *groups;
    const void *defaults; /* the settings before any option is read */
    size_t settings_bytes;

    /* Checks and completes the settings, opening nothing. TK_INVALID is wrong usage. May be NULL. */
    tk_status (*prepare)(void *settings, tk_error *err);
    tk_status (*execute)(const void *settings, tk_error *err);
} tk_command;

extern const tk_command tk_run_command, tk_embed_command, tk_tokenize_command, tk_serve_command, tk_bench_command,
    tk_perplexity_command, tk_tune_command, tk_pull_command, tk_list_command, tk_show_command, tk_rm_command,
    tk_ps_command, tk_calibrate_command, tk_explain_command, tk_roofline_command, tk_route_calibrate_command,
    tk_route_fit_command, tk_route_eval_command, tk_xdna_fetch_command, tk_doctor_command, tk_report_command,
    tk_manual_command, tk_completion_command;

extern const tk_command *const tk_commands[]; /* all of them, then NULL */

#endif
