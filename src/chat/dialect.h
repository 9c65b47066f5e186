/* How one model calls tools and reasons: the rules of its dialect (dialects/rules.h), the habits of its template, and
 * the tokens that its markers are. Threads may share it. */
#ifndef TK_CHAT_DIALECT_H
#define TK_CHAT_DIALECT_H

#include "chat/template.h"

typedef struct tk_dialect tk_dialect;

/* Borrows both arguments, which must outlive it. Without a template (NULL), it can prepare no turn. */
tk_status tk_dialect_create(const tk_chat_template *chat_template, const tk_tokenizer *tokenizer, tk_dialect **out,
                            tk_error *err);
void tk_dialect_destroy(tk_dialect *dialect);

/* The name of its rules, or "described" if the template has no dialect of calls that we know. */
const char *tk_dialect_call_format(const tk_dialect *dialect);
bool tk_dialect_reasons(const tk_dialect *dialect);

/* Whether its reasoning is set off by control tokens, so that without them nothing would show where the answer starts.
 */
bool tk_dialect_hides_think_tags(const tk_dialect *dialect);

/* Whether this control token is a marker that the reply parser must be fed as text, such as [TOOL_CALLS]. No other
 * control token may be fed to it. */
bool tk_dialect_shows_token(const tk_dialect *dialect, int32_t token);
const int32_t *tk_dialect_markers(const tk_dialect *dialect, int *count); /* all of those */

#endif
