#include "engine/sequence.h"

#include <string.h>

#include "base/memory.h"
#include "engine/internal.h"

tk_status tk_sequence_create(tk_engine *engine, tk_sequence **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (!*out) return tk_fail_memory(err, "starting a sequence");
    (*out)->engine = engine;
    return TK_OK;
}

void tk_sequence_destroy(tk_sequence *sequence)
{
    if (!sequence) return;
    tk_sequence_truncate(sequence, 0);
    tk_free(sequence->tokens);
    tk_free(sequence);
}

int tk_sequence_length(const tk_sequence *sequence)
{
    return sequence->length;
}

const int32_t *tk_sequence_tokens(const tk_sequence *sequence)
{
    return sequence->tokens;
}

void tk_sequence_truncate(tk_sequence *sequence, int length)
{
    sequence->length = TK_MAX(TK_MIN(length, sequence->length), 0);
    sequence->exact_length = TK_MIN(sequence->exact_length, sequence->length);
    tk_kv_shrink(sequence->engine->kv, &sequence->kv, sequence->length);
}

tk_status tk_sequence_reserve(tk_sequence *sequence, int n_more, tk_error *err)
{
    const int length = sequence->length + n_more;
    if (!tk_reserve(&sequence->tokens, &sequence->token_capacity, (size_t)length, sizeof *sequence->tokens))
        return tk_fail_memory(err, "extending a sequence");
    return tk_kv_grow(sequence->engine->kv, &sequence->kv, length, err);
}

void tk_sequence_commit(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact)
{
    if (n_tokens) memcpy(sequence->tokens + sequence->length, tokens, (size_t)n_tokens * sizeof *tokens);
    if (exact && sequence->exact_length == sequence->length) sequence->exact_length += n_tokens;
    sequence->length += n_tokens;
}
