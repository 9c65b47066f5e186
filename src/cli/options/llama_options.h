/* Options that people bring from llama.cpp, and what troika does instead. A command's own options go first. */
#ifndef TK_LLAMA_OPTIONS_H
#define TK_LLAMA_OPTIONS_H

/* The names are as a tk_option's, and a '*' stands for any ending. Each list may be NULL. */
typedef struct {
    const char *names;   /* these would change the answers or who may ask, so every command refuses them */
    const char *instead; /* NULL ends the table */

    /* These only tune llama-server, so `serve` accepts them with a note. The second kind has a value. */
    const char *tuning_flags, *tuning_options;
} tk_llama_option;

extern const tk_llama_option tk_llama_options[];

/* Options of samplers that troika lacks, and the values that switch them off, which `serve` accepts too. */
typedef struct {
    const char *names; /* NULL ends the table */
    double min, max;
} tk_llama_sampler;

extern const tk_llama_sampler tk_llama_samplers[];

#endif
