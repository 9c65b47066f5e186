#include "cli/options/template.h"

#include "cli/terminal/input.h"

tk_status tk_template_read(const char *path, tk_buffer *source, tk_template_file *out, tk_error *err)
{
    *out = (tk_template_file){0};
    if (!path) return TK_OK;
    TK_TRY(tk_input_read_text(path, source, err));
    tk_input_unify_line_ends(source);
    *out = (tk_template_file){tk_buffer_text(source), path};
    return TK_OK;
}
