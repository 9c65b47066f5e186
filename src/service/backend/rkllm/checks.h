/* What troika assumes of RKLLM and no board has confirmed, as checks for `doctor` and `report`. */
#ifndef TK_RKLLM_CHECKS_H
#define TK_RKLLM_CHECKS_H

#include "device/driver.h"
#include "service/backend/spec.h"
#include "text/tokenizer.h"

/* What a check finds in start->shared. One that lacks what it needs is skipped, and says how to run it. */
typedef struct {
    const tk_backend_spec *spec;     /* with the converted model; or NULL */
    const tk_model_file *model_file; /* the model that it was converted from; or NULL */
} tk_rkllm_subject;

/* RKLLM is no device, so this has only a name, a caveat, find() and the checks. They load the closed library, and leave
 * it and the NPU's lock for the end of their process to free. */
extern const tk_driver tk_rkllm_checked;

#endif
