#include "service/downloads.h"

#include "model/tower/tower.h"
#include "service/facts.h"
#include "text/tokenizer.h"

static tk_status check_model_and_tokenizer(const tk_model_file *preview, tk_error *err)
{
    tk_model_facts facts;
    TK_TRY(tk_model_facts_read(preview, &facts, err));
    tk_tokenizer *tokenizer;
    TK_TRY(tk_tokenizer_create(preview, &tokenizer, err));
    tk_tokenizer_destroy(tokenizer);
    return TK_OK;
}

tk_hub_options tk_runnable_hub_options(tk_progress progress)
{
    return (tk_hub_options){.progress = progress,
                            .runs_tower = tk_tower_is_supported,
                            .check_architecture = tk_model_check_architecture,
                            .check_model = check_model_and_tokenizer};
}
