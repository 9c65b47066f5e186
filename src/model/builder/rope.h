/* Rotary position embedding: from its settings to a table of frequencies. */
#ifndef TK_ROPE_H
#define TK_ROPE_H

#include "model/builder/builder.h"

typedef struct {
    double theta;          /* where the settings give none */
    const char *theta_key; /* where the base is, if not in the usual place */
    /* For a model with a rope for each kind of layer: its key in rope_parameters. */
    const char *layer_type;
    bool sliding; /* it is for the sliding layers, which have their own head size, and not the whole model's scaling */
    bool adjacent;
    bool partial;          /* config.json may rotate only a part of each head */
    double usual_part;     /* that part, where it does not say; by default all */
    bool yarn_is_longrope; /* early Phi-3 configurations call LongRoPE "yarn" */
    int original_context;  /* before any scaling, where the settings give none; by default the whole context */
    double linear_factor;  /* where a GGUF gives none; by default 1 */
    bool is_proportional;  /* by default a quarter of the pairs turn, at the frequencies that a whole head gives them */
    bool is_exact_yarn;    /* by default a GGUF has YaRN, whose ramp is not rounded to whole frequencies */
    bool has_mscale;       /* a GGUF's yarn_log_multiplier is mscale_all_dim */
    bool must_be_stated;   /* by config.json, since transformers' default is a scaled one */
} tk_rope_options;

/* Appends a rope to the model's. YaRN may lengthen the model's context. */
void tk_rope_add(tk_builder *builder, tk_rope_options options);

/* Gives queries a copy of the model's one rope, with a growing magnitude (tk_rope). */
void tk_rope_add_for_queries(tk_builder *builder, double growth, int step);

#endif
