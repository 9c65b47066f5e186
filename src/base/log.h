/* How library code, which never prints, reports a fault that it has survived. */
#ifndef TK_LOG_H
#define TK_LOG_H

typedef struct {
    void (*line)(void *context, const char *line); /* one line, without its newline; from any thread; may be NULL */
    void *context;
} tk_log;

static inline void tk_log_line(const tk_log *log, const char *line)
{
    if (log->line) log->line(log->context, line);
}

#endif
