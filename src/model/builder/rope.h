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
} tk_rope_options;

/* Appends a rope to the model's. YaRN may lengthen the model's context. */
void tk_rope_add(tk_builder *builder, tk_rope_options options);

#endif
