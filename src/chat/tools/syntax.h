/* The markers by which models set off their reasoning and their tool calls. */
#ifndef TK_TOOLS_SYNTAX_H
#define TK_TOOLS_SYNTAX_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    TK_CALLS_HERMES,       /* <tool_call>{"name": "f", "arguments": {}}</tool_call>, for each call */
    TK_CALLS_LLAMA3,       /* {"name": "f", "parameters": {}}, as the whole reply or after <|python_tag|> */
    TK_CALLS_MISTRAL,      /* [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "..."}, ...] */
    TK_CALLS_MISTRAL_ARGS, /* [TOOL_CALLS]f[CALL_ID]...[ARGS]{}, for each call; the id may be left out */
    TK_CALLS_XML,          /* <tool_call><function=f><parameter=a>1</parameter></function></tool_call>, for each */
    TK_CALL_FORMAT_COUNT,
} tk_call_format;

#define TK_HERMES_OPEN "<tool_call>"
#define TK_HERMES_CLOSE "</tool_call>"
#define TK_FUNCTION_OPEN "<function="
#define TK_FUNCTION_CLOSE "</function>"
#define TK_MISTRAL_ID "[CALL_ID]"
#define TK_MISTRAL_ARGUMENTS "[ARGS]"
#define TK_MISTRAL_ID_LENGTH 9
#define TK_MAX_TOOL_NAME_BYTES 128
#define TK_SPACES " \t\n\r"

/* The starts, whitespace aside, that make a Llama 3 reply a call. */
#define TK_LLAMA3_SHORT_START "{\"name\":"
#define TK_LLAMA3_LONG_START "{\"type\":\"function\",\"name\":"

static inline bool tk_calls_have_tags(tk_call_format format)
{
    return format == TK_CALLS_HERMES || format == TK_CALLS_XML;
}

/* No marker holds its first byte twice, so a search for one never has to step back. */
static inline const char *tk_call_marker(tk_call_format format)
{
    if (tk_calls_have_tags(format)) return TK_HERMES_OPEN;
    return format == TK_CALLS_LLAMA3 ? "<|python_tag|>" : "[TOOL_CALLS]";
}

/* What starts a call in free text if the marker is left out, as Qwen3-Coder often does; or NULL. Its first byte is the
 * marker's, and its second is not. */
static inline const char *tk_call_unmarked_start(tk_call_format format)
{
    return format == TK_CALLS_XML ? TK_FUNCTION_OPEN : NULL;
}

/* Whether a text that is still arriving has some form. */
typedef enum { TK_NO, TK_NOT_YET, TK_YES } tk_verdict;

typedef struct {
    const char *open, *close;
} tk_think_tags;

#endif
