/* Command-line options as tables: each row is parsed into a field of a command's settings, and is a line of --help. */
#ifndef TK_OPTIONS_H
#define TK_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"

#define TK_MAX_LIST 64

typedef struct {
    int values[TK_MAX_LIST];
    int count;
} tk_int_list;

typedef struct tk_option tk_option;

/* Reads `text` into `field`. The message need not name the option. */
typedef tk_status tk_option_parser(const tk_option *option, const char *text, void *field, tk_error *err);

struct tk_option {
    const char *names;      /* "-t, --threads"; NULL ends a table */
    const char *value_name; /* NULL for a flag */
    tk_option_parser *parse;
    size_t offset;    /* of the field, within its group */
    const char *help; /* a numeric default is added to it, unless that is zero or out of range */
    double min, max;  /* of a number */
};

tk_option_parser tk_option_flag;     /* bool */
tk_option_parser tk_option_text;     /* const char *, pointing into argv */
tk_option_parser tk_option_int;      /* int */
tk_option_parser tk_option_float;    /* float */
tk_option_parser tk_option_size;     /* size_t, from 4G or 512MiB */
tk_option_parser tk_option_int_list; /* tk_int_list, from 1,2,3; a repeated option adds to it */

typedef struct {
    const char *title;
    const tk_option *options; /* NULL ends a list of groups */
    size_t offset;            /* of the group's fields, within the settings */
} tk_option_group;

typedef struct {
    char *const *values; /* the start of argv, where they are moved */
    int count;
    bool help; /* -h or --help was met, and parsing ended there */
} tk_operands;

/* Options and operands may come in any order, until "--". Every failure is wrong usage. */
tk_status tk_options_parse(const tk_option_group *groups, bool ignores_llama_tuning, int argc, char **argv,
                           void *settings, tk_operands *operands, tk_error *err);

/* " (default: 40)", if the option is a number whose default is not zero. */
void tk_option_append_default(const tk_option *option, const void *group_defaults, tk_buffer *out);

void tk_options_describe(const tk_option_group *groups, const void *defaults, tk_buffer *out);

#endif
