/* troika manual: the man page, written from the commands' own tables. */
#include "cli/command.h"
#include "cli/terminal/output.h"

static const char opening[] =
    ".TH TROIKA 1 \"\" \"troika " TK_VERSION "\" \"User Commands\"\n"
    ".SH NAME\ntroika \\- run a language model on the CPU, GPU and NPU together\n"
    ".SH SYNOPSIS\n.B troika\n.I COMMAND\n.RI [ MODEL ]\n.RI [ options ]\n"
    ".SH DESCRIPTION\n.I MODEL\nis a GGUF file, a Hugging Face folder, a hub name (owner/repo[:quant])\n"
    "or an Ollama name (model:tag).\n"
    "Options go before or after the operands, and\n.B \\-\\-\nends them.\n"
    "Results go to standard output; notes and progress go to standard error.\n"
    ".SH COMMANDS\n";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B TROIKA_HOME\nWhere everything is stored. By default, troika in the XDG cache folder.\n"
    ".TP\n.B TROIKA_API_KEY\nThe server's key, unless \\-\\-api\\-key gives one.\n"
    ".TP\n.BR HF_TOKEN \", \" HF_ENDPOINT \", \" HF_HUB_OFFLINE\nAs for Hugging Face's own tools.\n"
    ".SH FILES\n.TP\n.I /etc/default/troika\nThe model and options of troika.service.\n"
    ".SH EXIT STATUS\n0 for success, 1 for a failure, 2 for wrong usage.\n"
    ".SH SEE ALSO\nThe full manual is in share/doc/troika, under the prefix that troika is installed in.\n";

static void append_roff(tk_buffer *out, const char *text)
{
    for (; *text; text++) {
        if ((*text == '.' || *text == '\'') && out->size && out->data[out->size - 1] == '\n')
            tk_buffer_append_text(out, "\\&");
        if (*text == '-' || *text == '\\')
            tk_buffer_append_text(out, *text == '-' ? "\\-" : "\\e");
        else
            tk_buffer_append(out, text, 1);
    }
}

static void append_option(tk_buffer *out, const tk_option *option, const void *group_defaults)
{
    tk_buffer_append_text(out, ".TP\n\\fB");
    append_roff(out, option->names);
    if (option->value_name) tk_buffer_printf(out, " \\fI%s", option->value_name);
    tk_buffer_append_text(out, "\\fR\n");
    append_roff(out, option->help);
    tk_option_append_default(option, group_defaults, out);
    tk_buffer_append_text(out, "\n");
}

/* The first command with this titled table of options, which the later ones then refer to. */
static const tk_command *first_with(const tk_option_group *group)
{
    for (const tk_command *const *command = tk_commands;; command++)
        for (const tk_option_group *other = (*command)->groups; other->options; other++)
            if (other->options == group->options) return *command;
}

static void append_command(tk_buffer *out, const tk_command *command)
{
    tk_buffer_printf(out, ".SS troika %s ", command->name);
    append_roff(out, command->operands);
    tk_buffer_append_text(out, "\n");
    append_roff(out, command->details);
    for (const tk_option_group *group = command->groups; group->options; group++) {
        const tk_command *first = first_with(group);
        if (first != command && group != command->groups && group->title) {
            tk_buffer_printf(out, ".PP\n%s: as for\n.BR \"troika %s\" .\n", group->title, first->name);
            continue;
        }
        for (const tk_option *option = group->options; option->names; option++)
            append_option(out, option, (const char *)command->defaults + group->offset);
    }
}

static tk_status execute(const void *data, tk_error *err)
{
    (void)data;
    tk_buffer out = {0};
    tk_buffer_append_text(&out, opening);
    for (const tk_command *const *command = tk_commands; *command; command++) append_command(&out, *command);
    tk_buffer_append_text(&out, closing);
    return tk_output_buffer(&out, err);
}

const tk_command tk_manual_command = {
    .name = "manual",
    .operands = "",
    .summary = "print the man page",
    .details = "Prints the man page's source. To read it: troika manual | man -l -\n",
    .takes_files = true,
    .groups = (const tk_option_group[]){{0}},
    .defaults = &(const tk_common_settings){0},
    .settings_bytes = sizeof(tk_common_settings),
    .execute = execute,
};
