#include "cli/terminal/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"

#define BAR_CELLS 20
#define BAR_INTERVAL_NS 200000000
#define WAIT_SHOWN_AFTER_NS 1000000000

static pthread_mutex_t screen = PTHREAD_MUTEX_INITIALIZER; /* guards stderr, and all below but the last two */
static tk_buffer held_notes;
static bool notes_released;
static const char *awaited; /* or NULL */
static int64_t awaited_since_ns;
static bool has_ticker;
static tk_error bar;       /* the progress on the screen, as one printable line; or empty */
static int bar_columns;    /* of the bar on the screen; 0 if there is none */
static int64_t bar_due_ns; /* when it may next be drawn; 0 before the first report */
static bool reader_left;

static bool write_all(int fd, const char *bytes, size_t size_bytes)
{
    while (size_bytes > 0) {
        const ssize_t written = write(fd, bytes, size_bytes);
        if (written >= 0) {
            bytes += written;
            size_bytes -= (size_t)written;
        } else if (errno == EAGAIN) { /* the parent left the pipe non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static void erase_bar(void)
{
    if (bar_columns) fprintf(stderr, "\r%*s\r", bar_columns, "");
    bar_columns = 0;
    bar.message[0] = '\0';
}

tk_status tk_output_write(const char *bytes, size_t size_bytes, tk_error *err)
{
    tk_output_wait(NULL);
    tk_output_release_notes();
    if (write_all(STDOUT_FILENO, bytes, size_bytes)) return TK_OK;
    reader_left = errno == EPIPE;
    return tk_fail(err, TK_IO, "cannot write to standard output: %s", strerror(errno));
}

tk_status tk_output_text(const char *text, tk_error *err)
{
    return tk_output_write(text, strlen(text), err);
}

tk_status tk_output_buffer(tk_buffer *buffer, tk_error *err)
{
    const tk_status status =
        buffer->failed ? tk_fail_memory(err, "printing the result") : tk_output_write(buffer->data, buffer->size, err);
    tk_buffer_free(buffer);
    return status;
}

static int append_json(const char *bytes, size_t size_bytes, void *buffer)
{
    tk_buffer_append(buffer, bytes, size_bytes);
    return 0;
}

tk_status tk_output_json(json_t *value, tk_error *err)
{
    tk_buffer line = {0};
    if (!value || json_dump_callback(value, append_json, &line, 0) != 0) line.failed = true;
    json_decref(value);
    tk_buffer_append_text(&line, "\n");
    return tk_output_buffer(&line, err);
}

bool tk_output_reader_left(void)
{
    return reader_left;
}

tk_status tk_output_check_path(const char *path, tk_error *err)
{
    if (!path) return TK_OK;
    struct stat facts;
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0) {
        close(fd);
        unlink(path);
        return TK_OK;
    }
    if (errno == EEXIST && stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) errno = EISDIR;
    if (errno == EEXIST && access(path, W_OK) == 0) return TK_OK;
    return tk_fail(err, TK_IO, "cannot write %s: %s", path, strerror(errno));
}

static void write_notes(void)
{
    erase_bar();
    write_all(STDERR_FILENO, held_notes.data, held_notes.size);
    tk_buffer_free(&held_notes);
}

void tk_output_note(const char *format, ...)
{
    tk_error note;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note.message, sizeof note.message, format, arguments);
    va_end(arguments);
    tk_fail(&note, TK_OK, "%s", note.message); /* makes it one printable line */
    pthread_mutex_lock(&screen);
    tk_buffer_printf(&held_notes, "%s\n", note.message);
    if (notes_released) write_notes();
    pthread_mutex_unlock(&screen);
}

void tk_output_log(void *unused, const char *line)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* so that the room that was seen is still there */
    (void)unused;
    pthread_mutex_lock(&mutex);
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0) tk_output_note("%s", line);
    pthread_mutex_unlock(&mutex);
}

void tk_output_release_notes(void)
{
    pthread_mutex_lock(&screen);
    write_notes();
    notes_released = true;
    pthread_mutex_unlock(&screen);
}

void tk_output_failure(const tk_error *err)
{
    pthread_mutex_lock(&screen);
    awaited = NULL;
    erase_bar();
    tk_buffer_free(&held_notes);
    fprintf(stderr, "troika: %s\n", err->message);
    pthread_mutex_unlock(&screen);
}

static void draw_line(void)
{
    const int64_t waited_ns = awaited ? tk_now_ns() - awaited_since_ns : 0;
    char line[256];
    if (waited_ns >= WAIT_SHOWN_AFTER_NS)
        snprintf(line, sizeof line, "%.200s: %d s", *bar.message ? bar.message : awaited,
                 (int)(waited_ns / 1000000000));
    else if (*bar.message)
        snprintf(line, sizeof line, "%.200s", bar.message);
    else
        return;

    /* A line that wrapped could not be drawn over. */
    struct winsize window;
    const int width = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1 ? window.ws_col - 1 : 79;
    bar_columns = TK_MIN(TK_MAX(bar_columns, (int)strlen(line)), width);
    fprintf(stderr, "\r%-*.*s", bar_columns, bar_columns, line);
}

static void *tick(void *unused)
{
    for (;;) {
        poll(NULL, 0, BAR_INTERVAL_NS / 1000000);
        pthread_mutex_lock(&screen);
        const bool goes_on = has_ticker = awaited != NULL;
        if (goes_on) draw_line();
        pthread_mutex_unlock(&screen);
        if (!goes_on) return unused;
    }
}

void tk_output_wait(const char *what)
{
    pthread_t ticker;
    pthread_mutex_lock(&screen);
    erase_bar();
    awaited = what;
    awaited_since_ns = tk_now_ns();
    if (what && !has_ticker && isatty(STDERR_FILENO) && tk_thread_start(&ticker, tick, NULL, &(tk_error){0}) == TK_OK) {
        pthread_detach(ticker);
        has_ticker = true;
    }
    pthread_mutex_unlock(&screen);
}

static bool bar_is_due(void)
{
    const int64_t now_ns = tk_now_ns();
    if (now_ns < bar_due_ns) return false;
    const bool first_report = bar_due_ns == 0;
    bar_due_ns = now_ns + BAR_INTERVAL_NS;
    return !first_report && isatty(STDERR_FILENO);
}

static void draw_bar(const char *what, uint64_t done, uint64_t total, const char *amount)
{
    const double fraction = total ? TK_MIN((double)done / (double)total, 1) : 0;
    char cells[BAR_CELLS + 1] = {0};
    memset(cells, '#', (size_t)(fraction * BAR_CELLS));
    pthread_mutex_lock(&screen);
    tk_fail(&bar, TK_OK, "[%-*s] %3d%%  %s %s", BAR_CELLS, cells, (int)(fraction * 100), amount, what);
    draw_line();
    pthread_mutex_unlock(&screen);
}

void tk_output_progress(const char *what, uint64_t done, uint64_t total)
{
    if (!bar_is_due()) return;
    char amount[48];
    snprintf(amount, sizeof amount, "%ju of %ju", (uintmax_t)done, (uintmax_t)total);
    draw_bar(what, done, total, amount);
}

static bool report_bytes(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)context;
    if (!bar_is_due()) return true;
    char amount[48] = "waiting for";
    if (total_bytes)
        snprintf(amount, sizeof amount, "%.1f of %.1f MiB:", (double)done_bytes / TK_MIB, (double)total_bytes / TK_MIB);
    draw_bar(what, done_bytes, total_bytes, amount);
    return true;
}

tk_progress tk_output_byte_progress(void)
{
    return (tk_progress){.report = report_bytes};
}

static bool report_count(void *context, const char *what, uint64_t done, uint64_t total)
{
    (void)context;
    tk_output_progress(what, done, total);
    return true;
}

tk_progress tk_output_count_progress(void)
{
    return (tk_progress){.report = report_count};
}
