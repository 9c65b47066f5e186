/* Runs a compiled template. */
#ifndef TK_JINJA_EVAL_H
#define TK_JINJA_EVAL_H

#include "text/jinja/tree.h"

/* Writes the output to the draft. */
void tkj_run(tkj_context *ctx, const tkj_tree *tree, const tkj_dict *variables);

/* `loop.index` and the rest; TKJ_MISSING for another name. */
tkj_value tkj_loop_attribute(tkj_loop *loop, const tkj_text *name);

/* `loop.cycle(...)` and `loop.changed(...)`. */
tkj_value tkj_loop_cycle(tkj_context *ctx, const tkj_call *call);
tkj_value tkj_loop_changed(tkj_context *ctx, const tkj_call *call);

#endif
