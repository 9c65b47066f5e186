/* Keeps a report's bounds above its speeds. A bound comes from the profile, and a run can beat the profile: calibration
 * may have met a busy machine, or the model may fit a cache. */
#include <math.h>
#include <string.h>

#include "cli/report/report.h"

/* A policy that may overlap operations is not held to the bound for one at a time. */
static double fastest(const json_t *report, const char *phase, bool one_at_a_time)
{
    const bool can_overlap = json_array_size(json_object_get(report, "devices")) > 1;
    double most = 0;
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(report, "policies"), i, entry) {
        const char *policy = tk_json_text_at(entry, "policy");
        if (one_at_a_time && can_overlap && (!strcmp(policy, "overlap") || !strcmp(policy, "auto"))) continue;
        most = fmax(most, tk_report_speed(report, entry, phase));
    }
    return most;
}

static void scale(json_t *object, const char *key, double factor)
{
    json_real_set(json_object_get(object, key), tk_json_number_at(object, key) * factor);
}

/* Returns the factor by which it rose, which may be 1. */
static double raise_bound(json_t *bound, double least)
{
    const double factor = least / tk_json_number_at(bound, "tokens_per_second");
    if (factor <= 1) return 1;
    json_real_set(json_object_get(bound, "tokens_per_second"), least);
    scale(bound, "bound_ms", 1 / factor);
    scale(bound, "baseline_ms", 1 / factor);
    return factor;
}

bool tk_report_raise_bounds(json_t *report)
{
    bool done = true;
    const char *phase;
    json_t *roofline;
    json_object_foreach (json_object_get(report, "roofline"), phase, roofline) {
        json_t *bounds[] = {json_object_get(roofline, "model"), json_object_get(roofline, "always_busy")};
        for (size_t i = 0; i < TK_COUNT(bounds); i++) {
            const double factor = raise_bound(bounds[i], fastest(report, phase, i == 0));
            if (factor > 1) done &= json_object_set_new(bounds[i], "raised_by", json_real(factor)) == 0;
        }
    }
    return done;
}
