/* Options that people bring from llama.cpp, and what troika does instead. A command's own options go first. */
#ifndef TK_LLAMA_OPTIONS_H
#define TK_LLAMA_OPTIONS_H

typedef struct {
    const char *names; /* as a tk_option's, and a '*' stands for any ending; NULL ends the table */
    const char *instead;
} tk_llama_option;

extern const tk_llama_option tk_llama_options[];

#endif
