/* troika completion: a shell's completion script, written from the commands' own tables. */
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "cli/command.h"
#include "cli/terminal/output.h"

/* What may follow an option, by the name of its value. Other values are left to the user. */
typedef struct {
    const char *value_name, *words;
    bool takes_file;
} value_kind;

static const value_kind value_kinds[] = {
    {"MODEL", "", true},
    {"FILE", "", true},
    {"FOLDER", "", true},
    {"OBS.csv", "", true},
    {"ROUTER.json", "", true},
    {"CHIP",
     "rk3588 rk3576 ryzen-ai-350 ryzen-ai-370 ryzen-ai-395 rk3588-paper ryzen-ai-350-paper ryzen-ai-370-paper "
     "ryzen-ai-395-paper",
     true},
    {"POLICY", "auto only:cpu only:gpu only:npu gate:32 npu-first split overlap", false},
    {"TYPE", "q8_0 q4_0", false},
    {"KV_TYPE", "f16 q8_0", false},
};

static value_kind kind_of(const tk_option *option)
{
    for (size_t i = 0; i < TK_COUNT(value_kinds); i++)
        if (strcmp(option->value_name, value_kinds[i].value_name) == 0) return value_kinds[i];
    return (value_kind){option->value_name, "", false};
}

typedef void spelling_writer(tk_buffer *out, const tk_command *command, const tk_option *option, const char *name);

static void each_spelling(tk_buffer *out, const tk_command *command, spelling_writer *write)
{
    static const tk_option help = {"--help", .help = "list the options"};
    for (const tk_option_group *group = command->groups; group->options; group++)
        for (const tk_option *option = group->options; option->names; option++)
            for (const char *names = option->names; *names; names += strspn(names, ", ")) {
                char name[64];
                const int size = (int)strcspn(names, ",");
                snprintf(name, sizeof name, "%.*s", size, names);
                write(out, command, option, name);
                names += size;
            }
    write(out, command, &help, help.names);
}

/* Within single quotes, with a backslash before each of `special`. */
static void append_quoted(tk_buffer *out, const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text)) tk_buffer_append_text(out, "\\");
        tk_buffer_append(out, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    }
}

static int first_word_size(const tk_command *command)
{
    return (int)strcspn(command->name, " ");
}

/* A command's second word, or NULL. */
static const char *second_word(const tk_command *command)
{
    const char *space = strchr(command->name, ' ');
    return space ? space + 1 : NULL;
}

static void bash_name(tk_buffer *out, const tk_command *command, const tk_option *option, const char *name)
{
    (void)command;
    (void)option;
    tk_buffer_printf(out, " %s", name);
}

static void bash_value(tk_buffer *out, const tk_command *command, const tk_option *option, const char *name)
{
    (void)command;
    if (!option->value_name) return;
    const value_kind kind = kind_of(option);
    tk_buffer_printf(out, "        %s) words='%s' files=%s ;;\n", name, kind.words, kind.takes_file ? "yes" : "");
}

/* Bash cuts words at ':' and '=', and replaces only the last piece, so the line is cut again here, at spaces. */
static void write_bash(tk_buffer *out)
{
    tk_buffer_append_text(out, "_troika() {\n"
                               "    local line=${COMP_LINE:0:COMP_POINT} typed word before words='' files=yes\n"
                               "    word=${line##* }\n"
                               "    read -ra typed <<<\"${line%\"$word\"}\"\n"
                               "    before=${typed[-1]}\n"
                               "    if [[ $word == -*=* ]]; then before=${word%%=*} word=${word#*=}; fi\n"
                               "    case \"${typed[*]:1} \" in\n"
                               "    ' ') files='' words='--help --version");
    for (const tk_command *const *command = tk_commands; *command; command++)
        tk_buffer_printf(out, " %.*s", first_word_size(*command), (*command)->name);
    tk_buffer_append_text(out, "' ;;\n");
    for (const tk_command *const *command = tk_commands; *command; command++) {
        if (second_word(*command))
            tk_buffer_printf(out, "    '%.*s ') files='' words+=' %s' ;;&\n", first_word_size(*command),
                             (*command)->name, second_word(*command));
        tk_buffer_printf(out, "    '%s '*)\n        case $before in\n", (*command)->name);
        each_spelling(out, *command, bash_value);
        tk_buffer_append_text(out, "        *) [[ $word != -* ]] || files='' words='");
        each_spelling(out, *command, bash_name);
        tk_buffer_append_text(out, "' ;;\n        esac\n        ;;\n");
    }
    tk_buffer_append_text(out, "    esac\n"
                               "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
                               "    if [[ $word == *:* && $COMP_WORDBREAKS == *:* ]]; then\n"
                               "        COMPREPLY=(\"${COMPREPLY[@]#\"${word%:*}:\"}\")\n"
                               "    fi\n"
                               "    if [[ $files ]]; then compopt -o default 2>/dev/null || true; fi\n"
                               "}\n"
                               "complete -F _troika troika\n");
}

static void zsh_option(tk_buffer *out, const tk_command *command, const tk_option *option, const char *name)
{
    (void)command;
    tk_buffer_printf(out, " \\\n        '*%s%s[", name, option->value_name && name[1] == '-' ? "=" : "");
    append_quoted(out, option->help, "[]\\");
    tk_buffer_append_text(out, "]");
    if (option->value_name) {
        const value_kind kind = kind_of(option);
        tk_buffer_append_text(out, ":");
        append_quoted(out, kind.value_name, ":");
        tk_buffer_append_text(out, *kind.words ? ":{compadd " : kind.takes_file ? ":_files" : ": ");
        append_quoted(out, kind.words, ":");
        if (*kind.words) tk_buffer_append_text(out, kind.takes_file ? " || _files}" : "}");
    }
    tk_buffer_append_text(out, "'");
}

static void write_zsh(tk_buffer *out)
{
    tk_buffer_append_text(out, "#compdef troika\nlocal -a commands\ncase \"${words[2,CURRENT-1]} \" in\n");
    for (const tk_command *const *command = tk_commands; *command; command++) {
        const int size = first_word_size(*command), depth = second_word(*command) ? 2 : 1;
        if (depth == 2) tk_buffer_printf(out, "' ') commands+=(%.*s) ;|\n", size, (*command)->name);
        tk_buffer_printf(out, "'%.*s ') commands+=('%s:", depth == 2 ? size : 0, (*command)->name,
                         depth == 2 ? second_word(*command) : (*command)->name);
        append_quoted(out, (*command)->summary, "");
        tk_buffer_printf(out,
                         "') ;|\n'%s '*)\n    shift %d words\n    ((CURRENT -= %d))\n    _arguments -S '*:file:_files'",
                         (*command)->name, depth, depth);
        each_spelling(out, *command, zsh_option);
        tk_buffer_append_text(out, "\n    return\n    ;;\n");
    }
    tk_buffer_append_text(out, "esac\n_describe command commands\n");
}

static void fish_option(tk_buffer *out, const tk_command *command, const tk_option *option, const char *name)
{
    const char *style = name[1] == '-' ? "-l" : "-o";
    tk_buffer_printf(out, "complete -c troika -n '__troika_has \"%s *\"' %s %s", command->name, style,
                     name + strspn(name, "-"));
    if (option->value_name)
        tk_buffer_printf(out, " %s -a '%s'", kind_of(option).takes_file ? "-r" : "-x", kind_of(option).words);
    tk_buffer_append_text(out, " -d '");
    append_quoted(out, option->help, "\\");
    tk_buffer_append_text(out, "'\n");
}

static void write_fish(tk_buffer *out)
{
    tk_buffer_append_text(out, "function __troika_has\n"
                               "    set -l typed (commandline -opc)\n"
                               "    string match -q -- $argv[1] \"$typed[2..] \"\n"
                               "end\n");
    for (const tk_command *const *command = tk_commands; *command; command++) {
        const char *name = (*command)->name, *second = second_word(*command);
        const int size = first_word_size(*command);
        if (second) tk_buffer_printf(out, "complete -c troika -n '__troika_has \" \"' -f -a %.*s\n", size, name);
        tk_buffer_printf(out, "complete -c troika -n '__troika_has \"%.*s \"' -f -a %s -d '", second ? size : 0, name,
                         second ? second : name);
        append_quoted(out, (*command)->summary, "\\");
        tk_buffer_append_text(out, "'\n");
        each_spelling(out, *command, fish_option);
    }
}

typedef void script_writer(tk_buffer *out);

static script_writer *writer_for(const char *shell)
{
    if (!shell) return NULL;
    return !strcmp(shell, "bash")   ? write_bash
           : !strcmp(shell, "zsh")  ? write_zsh
           : !strcmp(shell, "fish") ? write_fish
                                    : NULL;
}

static tk_status prepare(void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    return writer_for(settings->model) ? TK_OK : tk_fail(err, TK_INVALID, "completion needs one of: bash, zsh, fish");
}

static tk_status execute(const void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    tk_buffer out = {0};
    writer_for(settings->model)(&out);
    return tk_output_buffer(&out, err);
}

const tk_command tk_completion_command = {
    .name = "completion",
    .operands = "SHELL",
    .summary = "print the completion script for bash, zsh or fish",
    .details = "Prints the script for bash, zsh or fish. An installed troika has all three in place already.\n",
    .takes_files = true,
    .groups = (const tk_option_group[]){{0}},
    .defaults = &(const tk_common_settings){0},
    .settings_bytes = sizeof(tk_common_settings),
    .prepare = prepare,
    .execute = execute,
};
