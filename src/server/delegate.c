#include "server/delegate.h"

void tk_delegate_start(tk_delegate *delegate, tk_assignment *assignment, tk_exchange *exchange)
{
    assignment->completion->prompt_tokens = assignment->ticket.expected.prompt;
    delegate->translation = (tk_translation){.completion = assignment->completion};
    tk_relay_start_translated(&delegate->relay, assignment, &delegate->translation, exchange);
}

void tk_delegate_advance(tk_delegate *delegate, int timeout_ms, tk_exchange *exchange)
{
    tk_relay_advance(&delegate->relay, timeout_ms, exchange);
}

void tk_delegate_end(tk_delegate *delegate)
{
    tk_relay_end(&delegate->relay);
    tk_translation_free(&delegate->translation);
    *delegate = (tk_delegate){0};
}
