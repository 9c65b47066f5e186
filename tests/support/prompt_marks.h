/* Shows which parts of a prompt are quoted. */
#ifndef TK_PROMPT_MARKS_H
#define TK_PROMPT_MARKS_H

#include "support/test.h"
#include "text/prompt.h"

/* `expected` has « and » around each quoted range. Releases the prompt. */
static inline void assert_marked(tk_prompt *prompt, const char *expected)
{
    const char *text = tk_buffer_text(&prompt->text);
    tk_buffer marked = {0};
    size_t done = 0;
    for (size_t i = 0; i < prompt->n_quoted; i++) {
        const tk_byte_range range = prompt->quoted[i];
        tk_buffer_printf(&marked, "%.*s«%.*s»", (int)(range.begin - done), text + done, (int)(range.end - range.begin),
                         text + range.begin);
        done = range.end;
    }
    tk_buffer_append_text(&marked, text + done);
    assert_string_equal(tk_buffer_text(&marked), expected);
    tk_buffer_free(&marked);
    tk_prompt_free(prompt);
}

#endif
