/* The program: picks the command, reads its options, and turns its status into one line and an exit status. */
#include <signal.h>
#include <string.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/terminal/output.h"

enum { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

const tk_command *const tk_commands[] = {
    &tk_run_command,       &tk_embed_command,      &tk_tokenize_command,   &tk_serve_command,
    &tk_bench_command,     &tk_perplexity_command, &tk_tune_command,       &tk_pull_command,
    &tk_list_command,      &tk_show_command,       &tk_rm_command,         &tk_ps_command,
    &tk_calibrate_command, &tk_explain_command,    &tk_roofline_command,   &tk_route_calibrate_command,
    &tk_route_fit_command, &tk_route_eval_command, &tk_xdna_fetch_command, &tk_doctor_command,
    &tk_report_command,    &tk_manual_command,     &tk_completion_command, NULL,
};

static const char model_help[] =
    "MODEL is a GGUF file, a Hugging Face folder, a hub name (owner/repo[:quant]) or an Ollama name (model:tag).\n";

const tk_option tk_common_options[] = {
    {"-m, --model, -hf, --hf-repo", "MODEL", tk_option_text, offsetof(tk_common_settings, model),
     .help = "the model, as an option"},
    TK_JSON_OPTION,
    {0},
};

static int finish(tk_status status, const tk_error *err)
{
    tk_output_wait(NULL);
    /* A reader that leaves early, as `head` does, has had all that it wanted. */
    if (status == TK_OK || tk_output_reader_left()) {
        tk_output_release_notes();
        return EXIT_OK;
    }
    tk_output_failure(err);
    return EXIT_FAILED;
}

/* `command` may be NULL. */
static int wrong_usage(const tk_command *command, tk_error *err)
{
    tk_fail(err, TK_INVALID, "%s; see 'troika %s%s--help'", err->message, command ? command->name : "",
            command ? " " : "");
    tk_output_failure(err);
    return EXIT_USAGE;
}

/* What follows `word` in the command's name: "", its second word, or NULL if the name starts otherwise. */
static const char *name_after(const tk_command *command, const char *word)
{
    const size_t size = strcspn(command->name, " ");
    if (strlen(word) != size || memcmp(word, command->name, size) != 0) return NULL;
    return command->name + size + (command->name[size] == ' ');
}

/* Lists the commands that start with `group`, such as "route", or all of them if none does. */
static tk_status print_overview(const char *group, tk_error *err)
{
    bool is_group = false;
    for (size_t i = 0; tk_commands[i]; i++) is_group |= name_after(tk_commands[i], group) != NULL;
    tk_buffer help = {0};
    if (is_group)
        tk_buffer_printf(&help, "Usage: troika %s COMMAND [options]\n\n", group);
    else
        tk_buffer_append_text(
            &help,
            "Usage: troika COMMAND MODEL [options]\n\nRuns language models on the CPU, GPU and NPU together.\n\n");
    tk_buffer_append_text(&help, "Commands:\n");
    for (size_t i = 0; tk_commands[i]; i++)
        if (!is_group || name_after(tk_commands[i], group))
            tk_buffer_printf(&help, "  %-17s%s\n", tk_commands[i]->name, tk_commands[i]->summary);
    if (is_group)
        tk_buffer_printf(&help, "\n'troika %s COMMAND --help' lists a command's options.\n", group);
    else
        tk_buffer_printf(
            &help, "\n%s'troika COMMAND --help' lists a command's options; 'troika --version' prints the version.\n",
            model_help);
    return tk_output_buffer(&help, err);
}

static tk_status print_help(const tk_command *command, tk_error *err)
{
    tk_buffer help = {0};
    tk_buffer_printf(&help, "Usage: troika %s%s%s [options]\n\n%s%s", command->name, *command->operands ? " " : "",
                     command->operands, command->details, command->takes_files ? "" : model_help);
    tk_options_describe(command->groups, command->defaults, &help);
    return tk_output_buffer(&help, err);
}

static tk_status take_operands(const tk_command *command, const tk_operands *operands, tk_common_settings *common,
                               tk_error *err)
{
    int used = 0;
    if (*command->operands && !common->model && used < operands->count) common->model = operands->values[used++];
    if (!command->takes_files && (common->model ? !*common->model : !command->model_is_optional))
        return tk_fail(err, TK_INVALID, "%s needs a MODEL", command->name);
    if (command->takes_texts) {
        common->texts = operands->values + used;
        common->n_texts = operands->count - used;
        return TK_OK;
    }
    if (command->takes_text && used < operands->count) common->text = operands->values[used++];
    if (used < operands->count)
        return tk_fail(err, TK_INVALID, "unexpected argument \"%.80s\"%s", operands->values[used],
                       command->takes_text && !command->takes_files ? " (quote a text of several words)" : "");
    return TK_OK;
}

static int parse_and_execute(const tk_command *command, int argc, char **argv, void *settings)
{
    tk_error err;
    tk_operands operands;
    memcpy(settings, command->defaults, command->settings_bytes);
    tk_status status =
        tk_options_parse(command->groups, command->ignores_llama_tuning, argc, argv, settings, &operands, &err);
    if (status == TK_OK && operands.help) return finish(print_help(command, &err), &err);
    if (status == TK_OK) status = take_operands(command, &operands, settings, &err);
    if (status == TK_OK && command->prepare) status = command->prepare(settings, &err);
    if (status == TK_INVALID) return wrong_usage(command, &err);
    if (status == TK_OK) status = command->execute(settings, &err);
    return finish(status, &err);
}

/* `words` ends with NULL, and has at least one before it. */
static const tk_command *find_command(char **words)
{
    for (size_t i = 0; tk_commands[i]; i++) {
        const char *rest = name_after(tk_commands[i], words[0]);
        if (rest && (!*rest || (words[1] && !strcmp(rest, words[1])))) return tk_commands[i];
    }
    return NULL;
}

static int unknown_command(const char *word, tk_error *err)
{
    tk_buffer endings = {0};
    for (size_t i = 0; tk_commands[i]; i++) {
        const char *rest = name_after(tk_commands[i], word);
        if (rest) tk_buffer_printf(&endings, "%s%s", endings.size ? ", " : "", rest);
    }
    if (endings.size)
        tk_fail(err, TK_INVALID, "%s needs one of: %s", word, endings.data);
    else
        tk_fail(err, TK_INVALID, "unknown command \"%.80s\"", word);
    tk_buffer_free(&endings);
    return wrong_usage(NULL, err);
}

static bool asks_for_help(const char *word)
{
    return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

int main(int argc, char **argv)
{
    /* The write that caused either fails instead, and is dealt with where it was made. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    tk_error err;
    if (argc < 2) {
        tk_fail(&err, TK_INVALID, "no command given");
        return wrong_usage(NULL, &err);
    }
    const char *word = argv[1];
    if (!strcmp(word, "--version")) return finish(tk_output_text("troika " TK_VERSION "\n", &err), &err);
    if (asks_for_help(word)) {
        const tk_command *topic = argc > 2 ? find_command(argv + 2) : NULL;
        return finish(topic ? print_help(topic, &err) : print_overview(argc > 2 ? argv[2] : "", &err), &err);
    }
    const tk_command *command = find_command(argv + 1);
    if (!command && argc > 2 && asks_for_help(argv[2])) return finish(print_overview(word, &err), &err);
    if (!command) return unknown_command(word, &err);
    const int used = strchr(command->name, ' ') ? 3 : 2;

    void *settings = tk_malloc(command->settings_bytes);
    if (!settings) return finish(tk_fail_memory(&err, "starting"), &err);
    const int exit_status = parse_and_execute(command, argc - used, argv + used, settings);
    tk_free(settings);
    return exit_status;
}
