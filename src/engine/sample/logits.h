/* What one row of logits says as a distribution. Sums are in double precision. */
#ifndef TK_LOGITS_H
#define TK_LOGITS_H

#include "base/error.h"

/* TK_IO if any logit is infinite or NaN, which is the fault of a file or a device and never of a request. The functions
 * below need finite ones. */
tk_status tk_logits_check(const float *logits, int n_vocab, tk_error *err);

/* The log of the softmax's denominator: a token's log-probability is its logit less this. */
double tk_logits_log_total(const float *logits, int n_vocab);

/* KL(reference || other), in nats. */
double tk_logits_divergence(const float *reference, const float *other, int n_vocab);

#endif
