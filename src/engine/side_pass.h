/* Work on a model that adds to no sequence. A device that fails is named in *failed, which is otherwise -1. */
#ifndef TK_SIDE_PASS_H
#define TK_SIDE_PASS_H

#include "engine/pass.h"

/* Runs a model that writes no state on one span of one token. Of `pass`, the inputs and the plan are not used. */
tk_status tk_engine_query(tk_engine *engine, const tk_span *span, const tk_pass *pass, int *failed, tk_error *err);

/* Turns hidden rows into logits, with the bits that a whole pass gives. `pass->hidden` has each input's hidden rows,
 * and `pass->logits` gets the logits of the last `n_outputs` of those. The inputs need no sequences or tokens. */
tk_status tk_engine_score(tk_engine *engine, const tk_pass *pass, int *failed, tk_error *err);

#endif
