#include "cli/conversation.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/options/images.h"
#include "cli/terminal/editor.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "reply/trim.h"

#define SPACE " \t\n"

typedef struct {
    tk_responder *responder;
    json_t *messages; /* the system message if there is one, then whole exchanges */
    json_t *images;   /* parts, which go with the next message */
    bool has_system;
    bool leaving;
} conversation;

static atomic_bool *interrupted; /* the responder's flag, for the signal's handler */

static void on_interrupt(int signal_number)
{
    (void)signal_number;
    atomic_store(interrupted, true);
}

static tk_status set_system(conversation *chat, const char *text, tk_error *err)
{
    if (chat->has_system) json_array_remove(chat->messages, 0);
    chat->has_system = text != NULL;
    if (!text ||
        json_array_insert_new(chat->messages, 0, json_pack("{s:s, s:s}", "role", "system", "content", text)) == 0)
        return TK_OK;
    return tk_fail_memory(err, "setting the system message");
}

static void print_help(void)
{
    tk_output_note("/clear        forget the conversation");
    tk_output_note("/system TEXT  set the system message; with no TEXT, remove it");
    tk_output_note("/image FILE   show an image with the next message");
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
        for (size_t n = json_array_size(chat->messages); n > chat->has_system; n--)
            json_array_remove(chat->messages, n - 1);
        json_array_clear(chat->images);
        tk_output_note("The conversation is cleared.");
    } else if (is_command(line, "/system")) {
        TK_TRY(set_system(chat, *argument ? argument : NULL, err));
        tk_output_note("The system message is %s.", *argument ? "set" : "removed");
    } else if (is_command(line, "/image")) {
        if (tk_vision_check(chat->responder->vision, err) != TK_OK ||
            tk_image_parts_add(chat->images, argument, err) != TK_OK)
            return TK_INVALID; /* whatever the cause, the chat can go on */
        tk_output_note("The image goes with the next message.");
    } else if (is_command(line, "/help") || is_command(line, "/?")) {
        print_help();
    } else {
        tk_output_note("Unknown command %.*s: /help lists them. To send it, put a space before it.", (int)size, line);
    }
    return TK_OK;
}

/* A turn on its way to the model. The stream is that of the messages that were counted last. */
typedef struct {
    tk_responder *responder;
    tk_reply_stream *stream;
    size_t n_messages;
    tk_status status;
    tk_error *err;
} next_turn;

static int count_tokens(void *context, json_t *messages)
{
    next_turn *self = context;
    const tk_responder *responder = self->responder;
    const tk_reply_request request = tk_responder_request(self->responder, messages, NULL);
    const tk_tokens *prompt = NULL;
    tk_reply_stream_destroy(self->stream);
    self->n_messages = json_array_size(messages);
    self->status = tk_reply_stream_create(responder->dialect, responder->tokenizer, &request, &self->stream, self->err);
    if (self->status == TK_OK) self->status = tk_reply_stream_prompt(self->stream, &prompt, self->err);
    return self->status == TK_OK ? (int)prompt->count : -1;
}

/* Starts the reply to `messages`, less the oldest exchanges if it would have little room; `kept` is what is left. It
 * then drops down to half the context, because each drop costs a prefill of all the rest. */
static tk_status start_reply(next_turn *self, const json_t *messages, json_t **kept)
{
    const tk_responder *responder = self->responder;
    const int context = tk_engine_describe(responder->runner.engine)->context;
    const tk_trim_options options = {context, responder->generation.max_tokens, .count_tokens = count_tokens,
                                     .counter = self, .step = 0};
    *kept = tk_trim_chat(messages, &options);
    if (*kept && (!self->stream || json_array_size(*kept) != self->n_messages)) count_tokens(self, *kept);
    TK_TRY(self->status);
    if (!*kept) return tk_fail_memory(self->err, "shortening the conversation");
    return tk_reply_stream_start(self->stream, responder->scheduler, NULL, self->err);
}

/* Works on a copy of the messages, so that a turn that gives no reply leaves the conversation as it was. */
static tk_status take_turn(conversation *chat, const tk_buffer *message, tk_error *err)
{
    json_t *messages = json_copy(chat->messages), *kept = NULL;
    next_turn turn = {.responder = chat->responder, .err = err};
    tk_status status = tk_messages_add_user(messages, chat->images, message, err);
    json_array_clear(chat->images);
    tk_output_wait("tokenizing");
    if (status == TK_OK) status = start_reply(&turn, messages, &kept);
    tk_output_wait(NULL);
    const size_t n_kept = json_array_size(kept), n_dropped = json_array_size(messages) - n_kept;
    if (status == TK_OK && n_dropped)
        tk_output_note("note: the context is full, so the oldest %zu messages are forgotten", n_dropped);
    if (status == TK_OK) status = tk_responder_print(chat->responder, turn.stream, kept, err);
    if (json_array_size(kept) > n_kept) {
        json_decref(chat->messages);
        chat->messages = json_incref(kept);
    }
    tk_reply_stream_destroy(turn.stream);
    json_decref(kept);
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
        atomic_store(interrupted, false);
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

tk_status tk_conversation_run(tk_responder *responder, const char *system, json_t *history, json_t *images,
                              tk_error *err)
{
    interrupted = &responder->is_interrupted;
    struct sigaction before;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, &before);

    conversation chat = {.responder = responder, .messages = json_array(), .images = images};
    tk_editor *editor = NULL;
    tk_status status = chat.messages ? set_system(&chat, system, err) : tk_fail_memory(err, "starting the chat");
    if (status == TK_OK && json_is_array(history) && json_array_extend(chat.messages, history) != 0)
        status = tk_fail_memory(err, "starting the chat");
    if (status == TK_OK) status = tk_editor_create(interrupted, &editor, err);
    if (status == TK_OK) status = converse(&chat, editor, err);

    tk_editor_destroy(editor);
    json_decref(chat.messages);
    sigaction(SIGINT, &before, NULL);
    return status;
}
