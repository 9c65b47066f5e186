/* Finds a model's weights in a model file, and checks their shapes and types. Failures go to the settings' `first`.
 *
 * A module is a tensor's name without ".weight", ".bias" or AWQ's endings. An ending of NULL adds nothing. */
#ifndef TK_BIND_H
#define TK_BIND_H

#include "file/model_file.h"
#include "model/builder/settings.h"
#include "model/weights/matrix.h"

enum { TK_MAX_RESPELLINGS = 12 };

typedef struct {
    const tk_model_file *model_file;
    tk_first_error *first;
    bool has_weights;
    tk_type declared_type; /* of float matrices, for a model without weights */
    int awq_group;         /* 0 without AWQ; -1 for a whole row */
    bool has_mxfp4;        /* a folder stores its experts so */
    struct {
        int first, count;
    } spare_layers; /* a GGUF's, whose tensors are not wanted */

    char prefix[80]; /* as tk_bind_find_prefix() found it */
    struct {
        const char *usual, *stored;
    } respellings[TK_MAX_RESPELLINGS];
    int n_respellings;

    const tk_tensor **bound;
    size_t n_bound, bound_capacity;
} tk_binder;

/* `count` of a tensor's `total` outputs. */
typedef struct {
    int first, count, total;
} tk_tensor_rows;

static inline tk_tensor_rows tk_all_rows(int count)
{
    return (tk_tensor_rows){0, count, count};
}

/* `settings` is the top level of config.json, which says how a folder is quantised. */
void tk_bind_start(tk_binder *binder, const tk_model_file *model_file, const tk_settings *settings);
void tk_bind_release(tk_binder *binder);

/* From now on, this part of a name is looked up as `stored`, unless the file has it as `usual`. Both are static. */
void tk_bind_respell(tk_binder *binder, const char *usual, const char *stored);

const tk_tensor *tk_bind_peek(const tk_binder *binder, const char *module, const char *ending);

/* Sets binder->prefix to what comes before `ending` in the name of a tensor of the language model. False if none ends
 * so. */
bool tk_bind_find_prefix(tk_binder *binder, const char *ending);

/* `in_layer` is false for the embedding and the output head, which AWQ leaves as floats. */
tk_matrix tk_bind_matrix(tk_binder *binder, const char *module, int k, tk_tensor_rows rows, bool in_layer);

/* The first of `count` matrices that one tensor stacks. Each of the others lies rows.total rows further on. */
tk_matrix tk_bind_stack(tk_binder *binder, const char *name, int k, tk_tensor_rows rows, int count);

/* The same for floats with a column for each output. */
tk_matrix tk_bind_column_stack(tk_binder *binder, const char *name, int k, tk_tensor_rows rows, int count);

/* The same for gpt-oss's folders, which hold either those or MXFP4. */
tk_matrix tk_bind_gpt_oss_stack(tk_binder *binder, const char *name, int k, tk_tensor_rows rows, int count);

/* Finite floats that the caller frees. NULL after a failure and in a model without weights. */
float *tk_bind_vector(tk_binder *binder, const char *module, const char *ending, tk_tensor_rows rows);
/* Likewise `count` vectors that one tensor stacks. */
float *tk_bind_vectors(tk_binder *binder, const char *name, int length, int count);
/* Likewise a convolution's weights: each channel's taps in turn. */
float *tk_bind_filters(tk_binder *binder, const char *module, int taps, int n_channels);
/* Likewise some rows of a matrix of any type. */
float *tk_bind_floats(tk_binder *binder, const char *module, int k, tk_tensor_rows rows);

/* Lets the tensors whose names start so go unused. */
void tk_bind_ignore(tk_binder *binder, const char *prefix);

bool tk_bind_same_weights(tk_binder *binder, const tk_matrix *a, const tk_matrix *b);

/* Refuses a tensor that was never bound: running without it would give another model's answers. */
void tk_bind_check_all_used(tk_binder *binder, const char *architecture);

#endif
