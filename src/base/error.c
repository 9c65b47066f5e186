#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <utf8proc.h>

static void make_printable(char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)left, &code);
        if (size < 1) {
            *text = '?';
            size = 1;
        } else if (utf8proc_category(code) == UTF8PROC_CATEGORY_CC) {
            memset(text, ' ', (size_t)size);
        }
        text += size;
        left -= (size_t)size;
    }
}

tk_status tk_fail(tk_error *err, tk_status status, const char *format, ...)
{
    tk_error next;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(next.message, sizeof next.message, format, arguments);
    va_end(arguments);
    make_printable(next.message);
    *err = next;
    return status;
}

tk_status tk_fail_within(tk_error *err, tk_status status, const char *format, ...)
{
    char context[sizeof err->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return tk_fail(err, status, "%s: %s", context, err->message);
}

tk_status tk_fail_memory(tk_error *err, const char *doing_what)
{
    return tk_fail(err, TK_NO_MEMORY, "out of memory while %s", doing_what);
}
