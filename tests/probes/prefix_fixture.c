/* prefix_fixture MODEL FOLDER [CACHE_TYPE]: stores the state of tokens 0 to 63 under fingerprint 1. Run on
 * models/llama.gguf and qwen35.gguf, it made tests/fixtures/stored/prefixes. Each new format version adds folders
 * there; the old ones stay as they are. */
#include <stdio.h>

#include "engine/cache/prefix_disk.h"
#include "engine/internal.h"

static tk_status store(tk_engine *engine, tk_sequence *sequence, const char *folder, tk_error *err)
{
    int32_t tokens[TK_PAGE_TOKENS];
    for (int i = 0; i < TK_PAGE_TOKENS; i++) tokens[i] = i;
    const tk_input input = {sequence, tokens, TK_PAGE_TOKENS, 0};
    TK_TRY(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, err));
    const tk_prefix_disk_setup setup = {.options.folder = folder,
                                        .fingerprint = 1,
                                        .pool = engine->kv,
                                        .shape = engine->model->kv,
                                        .recurrent = engine->recurrent};
    tk_prefix_disk *disk;
    TK_TRY(tk_prefix_disk_create(&setup, &disk, err));
    if (engine->recurrent.n_pages)
        tk_prefix_disk_keep_snapshot(disk, sequence, 0);
    else
        tk_prefix_disk_keep(disk, sequence, TK_PAGE_TOKENS, 0);
    tk_prefix_disk_destroy(disk);
    return TK_OK;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4) return 2;
    tk_error err;
    tk_model_file *model_file = NULL;
    tk_engine *engine = NULL;
    tk_sequence *sequence = NULL;
    tk_status status = tk_model_file_open(argv[1], &model_file, &err);
    if (status == TK_OK)
        status = tk_engine_create(model_file, &(tk_engine_options){.cache_type = argv[3]}, &engine, &err);
    if (status == TK_OK) status = tk_sequence_create(engine, &sequence, &err);
    if (status == TK_OK) status = store(engine, sequence, argv[2], &err);
    if (status != TK_OK) fprintf(stderr, "%s\n", err.message);
    tk_sequence_destroy(sequence);
    tk_engine_destroy(engine);
    tk_model_file_destroy(model_file);
    return status != TK_OK;
}
