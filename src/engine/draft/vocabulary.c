#include "engine/draft/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { MOST_UNSHARED = 512 }; /* models of one family pad their vocabularies differently, and add a few tokens */

/* Control tokens and padding may differ, as between a base model and its chat version. That only costs guesses. */
static bool is_text(const tk_tokenizer *tokenizer, int32_t id, size_t size_bytes)
{
    return size_bytes > 0 && !tk_tokenizer_is_control(tokenizer, id);
}

static tk_status compare(const tk_tokenizer *model, const tk_tokenizer *draft, tk_error *err)
{
    const int32_t n_model = tk_tokenizer_size(model), n_draft = tk_tokenizer_size(draft);
    if (abs(n_model - n_draft) > MOST_UNSHARED)
        return tk_fail(err, TK_UNSUPPORTED, "its vocabulary has %d tokens, and the model's has %d", n_draft, n_model);
    for (int32_t id = 0; id < TK_MIN(n_model, n_draft); id++) {
        size_t model_bytes, draft_bytes;
        const char *in_model = tk_tokenizer_piece(model, id, &model_bytes);
        const char *in_draft = tk_tokenizer_piece(draft, id, &draft_bytes);
        const bool may_differ = !is_text(model, id, model_bytes) || !is_text(draft, id, draft_bytes) ||
                                id >= TK_MAX(n_model, n_draft) - TK_MIN(MOST_UNSHARED, n_model / 100);
        if (!may_differ && (model_bytes != draft_bytes || memcmp(in_model, in_draft, model_bytes) != 0))
            return tk_fail(err, TK_UNSUPPORTED, "its vocabulary differs from the model's at token %d", id);
    }
    return TK_OK;
}

tk_status tk_draft_check_vocabulary(const tk_tokenizer *tokenizer, const tk_model_file *draft_file, tk_error *err)
{
    tk_tokenizer *draft = NULL;
    tk_status status = tk_tokenizer_create(draft_file, &draft, err);
    if (status == TK_OK) status = compare(tokenizer, draft, err);
    tk_tokenizer_destroy(draft);
    if (status == TK_OK) return TK_OK;
    return tk_fail_within(err, status, "%s cannot be the draft", tk_model_file_path(draft_file));
}
