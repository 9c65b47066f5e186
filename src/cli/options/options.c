#include "cli/options/options.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/options/llama_options.h"
#include "cli/terminal/output.h"

#define HELP_COLUMN 34

tk_status tk_option_flag(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    if (text) return tk_fail(err, TK_INVALID, "takes no value");
    *(bool *)field = true;
    return TK_OK;
}

tk_status tk_option_text(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    (void)err;
    *(const char **)field = text;
    return TK_OK;
}

/* strtod() alone would also take leading space, hexadecimal, "nan" and "inf". */
static bool read_number(const char *text, size_t size, const char *alphabet, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return size > 0 && strspn(text, alphabet) >= size && end == text + size;
}

static tk_status read_int(const tk_option *option, const char *text, size_t size, int *out, tk_error *err)
{
    double value;
    if (!read_number(text, size, "+-0123456789", &value) || value < option->min || value > option->max)
        return tk_fail(err, TK_INVALID, "\"%.*s\" is not a whole number from %.0f to %.0f", (int)size, text,
                       option->min, option->max);
    *out = (int)value;
    return TK_OK;
}

tk_status tk_option_int(const tk_option *option, const char *text, void *field, tk_error *err)
{
    return read_int(option, text, strlen(text), field, err);
}

tk_status tk_option_float(const tk_option *option, const char *text, void *field, tk_error *err)
{
    double value;
    if (!read_number(text, strlen(text), "+-0123456789.eE", &value) || value < option->min || value > option->max)
        return tk_fail(err, TK_INVALID, "\"%s\" is not a number from %g to %g", text, option->min, option->max);
    *(float *)field = (float)value;
    return TK_OK;
}

/* The bytes in a unit such as "G", "GB" or "GiB", all powers of 1024 as memory is counted; 0 if it is not one. */
static double unit_bytes(const char *unit)
{
    static const char prefixes[] = "KMGT";
    if (!*unit || !strcasecmp(unit, "B")) return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    if (!prefix || (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0)) return 0;
    return (double)((uint64_t)1 << 10 * (prefix - prefixes + 1));
}

tk_status tk_option_size(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    static const char alphabet[] = "0123456789.";
    const size_t digits = strspn(text, alphabet);
    double count;
    const bool valid = read_number(text, digits, alphabet, &count);
    const double bytes = count * unit_bytes(text + digits + (text[digits] == ' '));
    if (!valid || bytes < 1 || bytes >= (double)SIZE_MAX)
        return tk_fail(err, TK_INVALID, "\"%s\" is not a size such as 4G or 512MiB", text);
    *(size_t *)field = (size_t)bytes;
    return TK_OK;
}

tk_status tk_option_int_list(const tk_option *option, const char *text, void *field, tk_error *err)
{
    tk_int_list *list = field;
    for (;;) {
        const size_t size = strcspn(text, ",");
        if (list->count == TK_MAX_LIST) return tk_fail(err, TK_INVALID, "takes at most %d numbers", TK_MAX_LIST);
        TK_TRY(read_int(option, text, size, &list->values[list->count++], err));
        if (!text[size]) return TK_OK;
        text += size + 1;
    }
}

/* As in llama.cpp, --top_k is --top-k. */
static bool spells(const char *name, const char *word, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (name[i] != (word[i] == '_' ? '-' : word[i])) return false;
    return true;
}

/* One of `names` that ends in '*' stands for all that start so. */
static bool is_among(const char *names, const char *name, size_t name_size)
{
    for (; names && *names; names += strspn(names, ", ")) {
        const size_t size = strcspn(names, ","), stem = strcspn(names, ",*");
        if ((stem < size ? name_size >= stem : name_size == size) && spells(names, name, stem)) return true;
        names += size;
    }
    return false;
}

static const tk_option *find_option(const tk_option_group *groups, const char *name, size_t name_size, size_t *offset)
{
    for (const tk_option_group *group = groups; group->options; group++)
        for (const tk_option *option = group->options; option->names; option++)
            if (is_among(option->names, name, name_size)) {
                *offset = group->offset + option->offset;
                return option;
            }
    return NULL;
}

static tk_status refuse_unknown(const char *name, int name_size, tk_error *err)
{
    for (const tk_llama_option *known = tk_llama_options; known->instead; known++)
        if (is_among(known->names, name, (size_t)name_size) || is_among(known->tuning_flags, name, (size_t)name_size) ||
            is_among(known->tuning_options, name, (size_t)name_size))
            return tk_fail(err, TK_INVALID, "leave out llama.cpp's %.*s: %s", name_size, name, known->instead);
    return tk_fail(err, TK_INVALID, "unknown option %.*s", name_size, name);
}

/* "-5 degrees" and "- first item" are text. */
static bool looks_like_option(const char *word)
{
    const size_t dashes = strspn(word, "-");
    return dashes >= 1 && dashes <= 2 && isalpha((unsigned char)word[dashes]) &&
           strcspn(word, "=") <= strcspn(word, " \n");
}

/* -fa was a flag before it came to take one of these words, and command lines of both ages are about. */
static bool takes_next_word(const char *name, size_t name_size, const char *next)
{
    return !is_among("-fa, --flash-attn", name, name_size) ||
           is_among("on, off, auto, enabled, disabled, true, false, 1, 0, -1", next, strlen(next));
}

static bool switches_sampler_off(const char *name, size_t name_size, const char *text)
{
    double value;
    if (!read_number(text, strlen(text), "+-0123456789.eE", &value)) return false;
    for (const tk_llama_sampler *known = tk_llama_samplers; known->names; known++)
        if (is_among(known->names, name, name_size)) return value >= known->min && value <= known->max;
    return false;
}

/* If the option at argv[*at] only tunes llama-server, notes that and moves past its value. */
static bool skip_llama_tuning(const tk_option_group *groups, int argc, char **argv, int *at)
{
    const char *word = argv[*at];
    const size_t size = strcspn(word, "=");
    if (find_option(groups, word, size, &(size_t){0})) return false;
    const bool is_off = switches_sampler_off(word, size,
                                             word[size]       ? word + size + 1
                                             : *at + 1 < argc ? argv[*at + 1]
                                                              : "");
    for (const tk_llama_option *known = tk_llama_options; known->instead; known++) {
        const bool changes_answers = is_among(known->names, word, size);
        if (changes_answers && !is_off) return false;
        const bool is_flag = is_among(known->tuning_flags, word, size);
        if (!changes_answers && !is_flag && !is_among(known->tuning_options, word, size)) continue;
        tk_output_note("note: llama-server's %.*s is ignored: %s", (int)size, word, known->instead);
        *at += !is_flag && !word[size] && *at + 1 < argc && !looks_like_option(argv[*at + 1]) &&
               takes_next_word(word, size, argv[*at + 1]);
        return true;
    }
    return false;
}

/* Parses the option at argv[*at], moving past its value if that is the next word. */
static tk_status parse_option(const tk_option_group *groups, int argc, char **argv, int *at, void *settings,
                              tk_error *err)
{
    const char *word = argv[*at];
    const int name_size = (int)strcspn(word, "=");
    size_t offset;
    const tk_option *option = find_option(groups, word, (size_t)name_size, &offset);
    if (!option) return refuse_unknown(word, name_size, err);

    const char *value = word[name_size] ? word + name_size + 1 : NULL;
    if (option->value_name && !value) {
        if (*at + 1 == argc) return tk_fail(err, TK_INVALID, "%s needs a value, %s", word, option->value_name);
        value = argv[++*at];
    }
    const tk_status status = option->parse(option, value, (char *)settings + offset, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%.*s", name_size, word);
}

tk_status tk_options_parse(const tk_option_group *groups, bool ignores_llama_tuning, int argc, char **argv,
                           void *settings, tk_operands *operands, tk_error *err)
{
    *operands = (tk_operands){.values = argv};
    bool only_operands = false;
    for (int at = 0; at < argc && !operands->help; at++) {
        const char *word = argv[at];
        if (!only_operands && !strcmp(word, "--")) {
            only_operands = true;
        } else if (only_operands || !looks_like_option(word)) {
            argv[operands->count++] = argv[at];
        } else if (!strcmp(word, "-h") || !strcmp(word, "--help")) {
            operands->help = true;
        } else if (!ignores_llama_tuning || !skip_llama_tuning(groups, argc, argv, &at)) {
            TK_TRY(parse_option(groups, argc, argv, &at, settings, err));
        }
    }
    return TK_OK;
}

void tk_option_append_default(const tk_option *option, const void *group_defaults, tk_buffer *out)
{
    const void *field = (const char *)group_defaults + option->offset;
    double preset = 0;
    if (option->parse == tk_option_int) preset = *(const int *)field;
    if (option->parse == tk_option_float) preset = *(const float *)field;
    if (preset != 0 && preset >= option->min) tk_buffer_printf(out, " (default: %g)", preset);
}

static void describe_option(const tk_option *option, const void *group_defaults, tk_buffer *out)
{
    const size_t line_start = out->size;
    tk_buffer_printf(out, "  %s", option->names);
    if (option->value_name) tk_buffer_printf(out, " %s", option->value_name);
    int padding = HELP_COLUMN - (int)(out->size - line_start);
    if (padding < 2) {
        tk_buffer_append_text(out, "\n");
        padding = HELP_COLUMN;
    }
    tk_buffer_printf(out, "%*s%s", padding, "", option->help);
    tk_option_append_default(option, group_defaults, out);
    tk_buffer_append_text(out, "\n");
}

void tk_options_describe(const tk_option_group *groups, const void *defaults, tk_buffer *out)
{
    for (const tk_option_group *group = groups; group->options; group++) {
        if (group->title) tk_buffer_printf(out, "\n%s:\n", group->title);
        for (const tk_option *option = group->options; option->names; option++)
            describe_option(option, (const char *)defaults + group->offset, out);
    }
}
