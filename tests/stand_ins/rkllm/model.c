#include "model.h"

#include <stdio.h>
#include <stdlib.h>

/* -2 if there is none. */
static int read_number(FILE *file)
{
    char word[16];
    return fscanf(file, "%15s", word) == 1 ? (int)strtol(word, NULL, 10) : -2;
}

static bool read_token(FILE *file, model *out, int id)
{
    char hex[2 * MAX_SPELLING] = "";
    if (fscanf(file, "%254s", hex) != 1) return false;
    for (size_t i = 0; hex[2 * i]; i++)
        out->spellings[id][i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    out->successors[id] = read_number(file);
    if (read_number(file) == 1) out->drawn[out->n_drawn++] = id;
    return out->successors[id] >= -1;
}

bool model_read(model *out, const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file) return false;
    int *const header[] = {&out->n_vocab, &out->end_token, &out->max_context, &out->reply_tokens, &out->token_us};
    for (size_t i = 0; i < sizeof header / sizeof *header; i++) *header[i] = read_number(file);
    bool valid = out->n_vocab <= MAX_VOCABULARY && out->max_context <= MAX_CONTEXT;
    for (int id = 0; valid && id < out->n_vocab; id++) valid = read_token(file, out, id);
    fclose(file);
    return valid && out->n_drawn > 0;
}

int32_t model_next(const model *self, const int32_t *held, int n_held, int n_made, bool may_end)
{
    if (self->successors[held[n_held - 1]] >= 0) return self->successors[held[n_held - 1]];
    if (may_end && n_made >= self->reply_tokens) return self->end_token;
    uint32_t hash = 2166136261U;
    for (int i = 0; i < n_held; i++) hash = (hash ^ (uint32_t)held[i]) * 16777619U;
    return self->drawn[(hash >> 8) % (uint32_t)self->n_drawn];
}
