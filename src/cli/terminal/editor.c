#include "cli/terminal/editor.h"

#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include <histedit.h>

#include "base/memory.h"
#include "cli/terminal/input.h"

#define HISTORY_ENTRIES 1000
#define FENCE "\"\"\""

/* Once asked to, a terminal brackets what is pasted, so that its line ends can be told from the Enter key. */
#define BRACKETS_ON "\033[?2004h"
#define BRACKETS_OFF "\033[?2004l"
#define PASTE_START L"\033[200~"
#define PASTE_END L"\033[201~"

struct tk_editor {
    atomic_bool *interrupted;
    EditLine *line; /* NULL unless a person is typing */
    History *history;
    bool brackets;
    bool continuing; /* the message has had its first line */
};

static tk_editor *editor_of(EditLine *line)
{
    void *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static char *prompt(EditLine *line)
{
    return editor_of(line)->continuing ? ". " : "> ";
}

static unsigned char drop_line(EditLine *line, wint_t key)
{
    (void)key;
    atomic_store(editor_of(line)->interrupted, true);
    return CC_EOF;
}

static unsigned char insert_paste(EditLine *line, wint_t key)
{
    (void)key;
    size_t matched = 0; /* of PASTE_END; another escape sequence is dropped as far as it matches */
    for (wchar_t next; PASTE_END[matched] && el_wgetc(line, &next) == 1;) {
        matched = next == PASTE_END[matched] ? matched + 1 : next == PASTE_END[0];
        if (matched == 0) el_winsertstr(line, (wchar_t[]){next == L'\r' ? L'\n' : next, 0});
    }
    return CC_REFRESH;
}

static bool start_editing(tk_editor *editor)
{
    /* libedit decodes by the locale, which is often plain C over ssh and in containers. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0) setlocale(LC_CTYPE, "C.UTF-8");
    editor->line = el_init("troika", stdin, stderr, stderr);
    editor->history = history_init();
    if (!editor->line || !editor->history) return false;

    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(editor->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_source(editor->line, NULL);
    el_wset(editor->line, EL_ADDFN, L"troika-paste", L"Insert pasted text", insert_paste);
    el_wset(editor->line, EL_BIND, PASTE_START, L"troika-paste", NULL);
    el_wset(editor->line, EL_ADDFN, L"troika-drop", L"Drop the message", drop_line);
    el_wset(editor->line, EL_BIND, L"^C", L"troika-drop", NULL);

    const char *terminal = getenv("TERM");
    editor->brackets = terminal && strcmp(terminal, "dumb") != 0 && isatty(STDERR_FILENO);
    return true;
}

tk_status tk_editor_create(atomic_bool *interrupted, tk_editor **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (*out) (*out)->interrupted = interrupted;
    if (*out && (!isatty(STDIN_FILENO) || start_editing(*out))) return TK_OK;
    tk_editor_destroy(*out);
    *out = NULL;
    return tk_fail_memory(err, "starting the line editor");
}

void tk_editor_destroy(tk_editor *editor)
{
    if (!editor) return;
    if (editor->line) el_end(editor->line);
    if (editor->history) history_end(editor->history);
    tk_free(editor);
}

/* A Ctrl-D typed during a reply waits as an empty line, which the change of mode would turn into a NUL. */
static bool end_was_typed_ahead(void)
{
    int waiting_bytes;
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) == 1 &&
           ioctl(STDIN_FILENO, FIONREAD, &waiting_bytes) == 0 && waiting_bytes == 0 &&
           read(STDIN_FILENO, &(char){0}, 1) <= 0;
}

/* Before the prompt shows, so that no key is taken in the old mode. Ctrl-C becomes a key, since libedit misses a
 * signal that comes between two reads. It restores the terminal itself. */
static void enter_editing_mode(EditLine *line)
{
    el_set(line, EL_PREP_TERM, 1);
    struct termios mode;
    if (tcgetattr(STDIN_FILENO, &mode) != 0 || mode.c_lflag & ICANON) return; /* editing is off */
    mode.c_cc[VINTR] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

static bool append_typed_line(tk_editor *editor, tk_buffer *message)
{
    if (end_was_typed_ahead()) return false;
    enter_editing_mode(editor->line);
    int size;
    if (editor->brackets) fputs(BRACKETS_ON, stderr);
    const char *text = el_gets(editor->line, &size);
    if (editor->brackets) fputs(BRACKETS_OFF, stderr);
    if (text)
        tk_buffer_append_text(message, text);
    else
        fputs("\n", stderr); /* leaves the prompt's line */
    return text != NULL;
}

static bool has_room(const tk_buffer *message)
{
    return !message->failed && message->size <= TK_MAX_INPUT_BYTES;
}

static bool append_piped_line(tk_buffer *message)
{
    const size_t start = message->size;
    clearerr(stdin);
    for (int byte = 0; byte != '\n' && byte != EOF && has_room(message);) {
        char chunk[4096];
        size_t size = 0;
        while (size < sizeof chunk && byte != '\n' && (byte = getchar_unlocked()) != EOF) chunk[size++] = (char)byte;
        tk_buffer_append(message, chunk, size);
    }
    return message->size > start;
}

static bool drop_suffix(tk_buffer *text, size_t start, const char *suffix)
{
    const size_t size = strlen(suffix);
    if (text->size < start + size || memcmp(text->data + text->size - size, suffix, size) != 0) return false;
    tk_buffer_truncate(text, text->size - size);
    return true;
}

tk_edit_result tk_editor_read(tk_editor *editor, tk_buffer *message)
{
    tk_buffer_truncate(message, 0);
    bool fenced = false;
    for (editor->continuing = false; has_room(message); editor->continuing = true) {
        const size_t start = message->size;
        if (!(editor->line ? append_typed_line(editor, message) : append_piped_line(message))) {
            if (atomic_load(editor->interrupted)) return TK_EDIT_INTERRUPTED;
            if (!editor->continuing) return TK_EDIT_END;
            tk_input_drop_last_line_end(message);
            break;
        }
        drop_suffix(message, start, "\n");
        drop_suffix(message, start, "\r");
        tk_input_drop_prefix(message, TK_UTF8_MARK);
        if (!editor->continuing && tk_input_drop_prefix(message, FENCE)) {
            fenced = true;
            if (message->size == 0) continue;
        }
        if (fenced ? drop_suffix(message, start, FENCE) : !drop_suffix(message, start, "\\")) {
            if (fenced) tk_input_drop_last_line_end(message);
            break;
        }
        tk_buffer_append_text(message, "\n");
    }
    if (editor->line && message->size > 0) history(editor->history, &(HistEvent){0}, H_ENTER, message->data);
    return TK_EDIT_MESSAGE;
}
