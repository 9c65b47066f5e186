#include "engine/sample/logits.h"

#include <math.h>

#include "base/util.h"

tk_status tk_logits_check(const float *logits, int n_vocab, tk_error *err)
{
    for (int i = 0; i < n_vocab; i++)
        if (!isfinite(logits[i]))
            return tk_fail(err, TK_IO, "the model gave %s as the logit of token %d: its weights may be damaged",
                           isnan(logits[i]) ? "NaN" : "infinity", i);
    return TK_OK;
}

double tk_logits_log_total(const float *logits, int n_vocab)
{
    float highest = logits[0];
    for (int i = 1; i < n_vocab; i++) highest = TK_MAX(highest, logits[i]);
    double total = 0;
    for (int i = 0; i < n_vocab; i++) total += exp((double)logits[i] - highest);
    return highest + log(total);
}

double tk_logits_divergence(const float *reference, const float *other, int n_vocab)
{
    const double reference_total = tk_logits_log_total(reference, n_vocab);
    const double other_total = tk_logits_log_total(other, n_vocab);
    double divergence = 0;
    for (int i = 0; i < n_vocab; i++) {
        const double log_p = reference[i] - reference_total, log_q = other[i] - other_total;
        divergence += exp(log_p) * (log_p - log_q);
    }
    return TK_MAX(divergence, 0); /* rounding can leave it just below */
}
