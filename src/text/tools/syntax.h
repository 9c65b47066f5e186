/* The markers by which models set off their reasoning and their tool calls. */
#ifndef TK_TOOLS_SYNTAX_H
#define TK_TOOLS_SYNTAX_H

typedef enum {
    TK_CALLS_HERMES,       /* <tool_call>{"name": "f", "arguments": {}}</tool_call>, for each call */
    TK_CALLS_LLAMA3,       /* {"name": "f", "parameters": {}}, as the whole reply or after <|python_tag|> */
    TK_CALLS_MISTRAL,      /* [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "..."}, ...] */
    TK_CALLS_MISTRAL_ARGS, /* [TOOL_CALLS]f[CALL_ID]...[ARGS]{}, for each call; the id may be left out */
    TK_CALL_FORMAT_COUNT,
} tk_call_format;

#define TK_HERMES_OPEN "<tool_call>"
#define TK_HERMES_CLOSE "</tool_call>"
#define TK_MISTRAL_ID "[CALL_ID]"
#define TK_MISTRAL_ARGUMENTS "[ARGS]"
#define TK_MISTRAL_ID_LENGTH 9
#define TK_MAX_TOOL_NAME_BYTES 128
#define TK_SPACES " \t\n\r"

/* The starts, whitespace aside, that make a Llama 3 reply a call. */
#define TK_LLAMA3_SHORT_START "{\"name\":"
#define TK_LLAMA3_LONG_START "{\"type\":\"function\",\"name\":"

/* No marker holds its first byte twice, so a search for one never has to step back. */
static inline const char *tk_call_marker(tk_call_format format)
{
    return format == TK_CALLS_HERMES ? TK_HERMES_OPEN : format == TK_CALLS_LLAMA3 ? "<|python_tag|>" : "[TOOL_CALLS]";
}

typedef struct {
    const char *open, *close;
} tk_think_tags;

#endif
