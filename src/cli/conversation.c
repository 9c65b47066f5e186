#include "cli/conversation.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/terminal/editor.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"

#define SPACE " \t\n"
#define MOST_ROOM_TOKENS 1024 /* kept free for a reply */

typedef struct {
    tk_responder *responder;
    char *system;     /* or NULL */
    json_t *messages; /* whole exchanges: user, assistant, user... */
    bool leaving;
} conversation;

static atomic_bool interrupted;

static void on_interrupt(int signal_number)
{
    (void)signal_number;
    atomic_store(&interrupted, true);
}

static tk_status set_system(conversation *chat, const char *text, tk_error *err)
{
    tk_free(chat->system);
    chat->system = text ? tk_strdup(text) : NULL;
    return text && !chat->system ? tk_fail_memory(err, "setting the system message") : TK_OK;
}

static void print_help(void)
{
    tk_output_note("/clear        forget the conversation");
    tk_output_note("/system TEXT  set the system message; with no TEXT, remove it");
    tk_output_note("/exit         leave, as Ctrl-D does");
    tk_output_note("Ctrl-C stops a reply. For several lines, end each with \\, or put them between \"\"\" and \"\"\".");
}

/* The length of the command that starts the line, or 0: "/etc/hosts is empty" is a message. */
static size_t command_size(const char *line)
{
    if (line[0] != '/') return 0;
    const size_t size = 1 + strspn(line + 1, "abcdefghijklmnopqrstuvwxyz?");
    return size == strcspn(line, SPACE) ? size : 0;
}

static bool is_command(const char *line, const char *name)
{
    return command_size(line) == strlen(name) && !strncmp(line, name, strlen(name));
}

static tk_status obey(conversation *chat, const char *line, tk_error *err)
{
    const size_t size = command_size(line);
    const char *argument = line + size + strspn(line + size, SPACE);
    if (is_command(line, "/exit") || is_command(line, "/quit") || is_command(line, "/bye")) {
        chat->leaving = true;
    } else if (is_command(line, "/clear")) {
        json_array_clear(chat->messages);
        tk_output_note("The conversation is cleared.");
    } else if (is_command(line, "/system")) {
        TK_TRY(set_system(chat, *argument ? argument : NULL, err));
        tk_output_note("The system message is %s.", *argument ? "set" : "removed");
    } else if (is_command(line, "/help") || is_command(line, "/?")) {
        print_help();
    } else {
        tk_output_note("Unknown command %.*s: /help lists them. To send it, put a space before it.", (int)size, line);
    }
    return TK_OK;
}

static void drop_oldest(json_t *messages, size_t n_exchanges)
{
    for (size_t i = 0; i < 2 * n_exchanges; i++) json_array_remove(messages, 0);
}

static tk_status encode_without_oldest(const conversation *chat, json_t *messages, size_t n_exchanges,
                                       tk_tokens *prompt, tk_error *err)
{
    json_t *rest = json_copy(messages);
    if (!rest) return tk_fail_memory(err, "shortening the conversation");
    drop_oldest(rest, n_exchanges);
    const tk_status status = tk_responder_encode(chat->responder, chat->system, rest, prompt, err);
    json_decref(rest);
    return status;
}

/* Encodes `messages`, first dropping the oldest exchanges if a reply would have little room. It then drops down to half
 * the context, because each drop costs a prefill of all that is left. */
static tk_status encode_to_fit(const conversation *chat, json_t *messages, tk_tokens *prompt, tk_error *err)
{
    const int context = tk_engine_describe(chat->responder->runner.engine)->context;
    const int max_tokens = chat->responder->sampling->max_tokens;
    int room = TK_MIN(context / 8, MOST_ROOM_TOKENS);
    if (max_tokens >= 0) room = TK_MIN(room, max_tokens);

    TK_TRY(tk_responder_encode(chat->responder, chat->system, messages, prompt, err));
    size_t too_few = 0, enough = json_array_size(messages) / 2;
    if (prompt->count <= (size_t)(context - room) || !enough) return TK_OK;
    while (enough - too_few > 1) {
        const size_t middle = (too_few + enough) / 2;
        TK_TRY(encode_without_oldest(chat, messages, middle, prompt, err));
        *(prompt->count <= (size_t)context / 2 ? &enough : &too_few) = middle;
    }
    drop_oldest(messages, enough);
    return tk_responder_encode(chat->responder, chat->system, messages, prompt, err);
}

/* Works on a copy of the messages, so that a turn that gives no reply leaves the conversation as it was. */
static tk_status take_turn(conversation *chat, const tk_buffer *message, tk_error *err)
{
    json_t *messages = json_copy(chat->messages);
    tk_tokens prompt = {0};
    tk_generation *generation = NULL;

    tk_status status = tk_messages_add(messages, "user", message->data, message->size, err);
    tk_output_wait("tokenizing");
    if (status == TK_OK) status = encode_to_fit(chat, messages, &prompt, err);
    tk_output_wait(NULL);
    if (status == TK_OK) status = tk_responder_start(chat->responder, &prompt, &generation, err);
    if (status == TK_OK) {
        const size_t dropped = json_array_size(chat->messages) + 1 - json_array_size(messages);
        if (dropped) tk_output_note("note: the context is full, so the oldest %zu messages are forgotten", dropped);
        status = tk_responder_reply(chat->responder, generation, &interrupted, err);
    }
    const tk_reply *reply = status == TK_OK ? tk_generation_reply(generation) : NULL;
    if (reply && reply->n_tokens > 0) {
        status = tk_messages_add(messages, "assistant", reply->text, reply->text_bytes, err);
        json_decref(chat->messages);
        chat->messages = json_incref(messages);
    }
    tk_generation_destroy(generation);
    tk_free(prompt.ids);
    json_decref(messages);
    return status;
}

static tk_status handle_message(conversation *chat, const tk_buffer *message, tk_error *err)
{
    if (message->failed) return tk_fail_memory(err, "reading a message");
    if (message->size > TK_MAX_INPUT_BYTES)
        return tk_fail(err, TK_LIMIT, "the message is over the limit of %zu bytes", TK_MAX_INPUT_BYTES);
    const char *text = tk_buffer_text(message);
    if (strspn(text, SPACE) == message->size) return TK_OK;

    tk_status status = tk_input_check("the message", text, message->size, err);
    if (status == TK_OK) status = command_size(text) ? obey(chat, text, err) : take_turn(chat, message, err);

    /* A person can try another message, or another system message. A script should not run on regardless. */
    const bool recoverable = status == TK_CONTEXT_FULL || status == TK_INVALID || status == TK_LIMIT;
    if (!recoverable || !isatty(STDIN_FILENO)) return status;
    tk_output_note("Not answered: %s", err->message);
    return TK_OK;
}

static tk_status converse(conversation *chat, tk_editor *editor, tk_error *err)
{
    const bool at_terminal = isatty(STDIN_FILENO);
    if (at_terminal) {
        tk_output_note("Type a message. Ctrl-C stops a reply, Ctrl-D leaves, /help says more.");
        tk_output_release_notes();
    }
    tk_buffer message = {0};
    tk_status status = TK_OK;
    while (status == TK_OK && !chat->leaving) {
        atomic_store(&interrupted, false);
        const tk_edit_result result = tk_editor_read(editor, &message);
        if (result == TK_EDIT_MESSAGE)
            status = handle_message(chat, &message, err);
        else if (result == TK_EDIT_INTERRUPTED && at_terminal)
            tk_output_note("Ctrl-D or /exit leaves.");
        else
            chat->leaving = true;
    }
    tk_buffer_free(&message);
    return status;
}

tk_status tk_conversation_run(tk_responder *responder, const char *system, tk_error *err)
{
    struct sigaction before;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, &before);

    conversation chat = {.responder = responder, .messages = json_array()};
    tk_editor *editor = NULL;
    tk_status status = chat.messages ? set_system(&chat, system, err) : tk_fail_memory(err, "starting the chat");
    if (status == TK_OK) status = tk_editor_create(&interrupted, &editor, err);
    if (status == TK_OK) status = converse(&chat, editor, err);

    tk_editor_destroy(editor);
    json_decref(chat.messages);
    tk_free(chat.system);
    sigaction(SIGINT, &before, NULL);
    return status;
}
