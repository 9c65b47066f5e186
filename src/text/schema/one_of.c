/* Proves two schemas apart by their types, their listed values or their required properties. */
#include "text/schema/one_of.h"

#include <string.h>

enum { MAX_DEPTH = 4 }; /* how far down a property that tells them apart is sought */

static bool lists_property(const tk_facets *facets, const char *name, size_t *work)
{
    const size_t steps_to_compare = 1 + strlen(name) / TK_SCHEMA_BYTES_PER_STEP;
    for (size_t i = 0; i < facets->count; i++) {
        const json_t *required = tk_facet_get(facets, i, "required");
        if (json_object_get(tk_facet_get(facets, i, "properties"), name)) return true;
        for (size_t j = 0; j < json_array_size(required); j++) {
            const char *listed = json_string_value(json_array_get(required, j));
            *work += steps_to_compare;
            if (listed && strcmp(listed, name) == 0) return true;
        }
    }
    return false;
}

static tk_status prove_apart(const tk_schema_reader *reader, tk_facets *ours, const tk_facets *other, int depth,
                             bool *apart);

/* Tries each property that `demanding`, which is one of the two, requires. */
static tk_status prove_by_property(const tk_schema_reader *reader, const tk_facets *ours, const tk_facets *other,
                                   const tk_facets *demanding, int depth, bool *apart)
{
    for (size_t i = 0; i < demanding->count; i++) {
        const json_t *required = tk_facet_get(demanding, i, "required");
        for (size_t j = 0; j < json_array_size(required) && !*apart; j++) {
            const char *name = json_string_value(json_array_get(required, j));
            TK_TRY(tk_schema_spend(reader,
                                   1 + json_string_length(json_array_get(required, j)) / TK_SCHEMA_BYTES_PER_STEP));
            if (!name) continue;
            *apart = !tk_facets_write_unlisted(reader, ours) && !lists_property(ours, name, reader->work);
            tk_facets our_property = {0}, other_property = {0};
            TK_TRY(tk_facets_add_property(reader, &our_property, ours, name));
            TK_TRY(tk_facets_add_property(reader, &other_property, other, name));
            if (!*apart) TK_TRY(prove_apart(reader, &our_property, &other_property, depth + 1, apart));
        }
    }
    return TK_OK;
}

static tk_status prove_apart(const tk_schema_reader *reader, tk_facets *ours, const tk_facets *other, int depth,
                             bool *apart)
{
    const size_t n_values = tk_facets_count_values(ours);
    if (n_values != SIZE_MAX) {
        *apart = true;
        for (size_t i = 0; i < n_values && *apart; i++) {
            *apart = !tk_facets_allow_value(reader, other, ours, i);
            TK_TRY(tk_schema_spend(reader, 1));
        }
        return TK_OK;
    }
    /* A branch still to be taken may bring a type or a property that the facets so far would not write. */
    uint32_t *taken;
    const bool settled = !tk_facets_open_choice(ours, &taken);
    const unsigned common = (settled ? tk_facets_written_types(ours) : tk_facets_types(ours)) & tk_facets_types(other);
    *apart = common == 0;
    if (common != TK_JSON_OBJECT || !settled || depth == MAX_DEPTH) return TK_OK;
    TK_TRY(prove_by_property(reader, ours, other, other, depth, apart));
    return prove_by_property(reader, ours, other, ours, depth, apart);
}

tk_status tk_one_of_check(const tk_schema_reader *reader, const tk_facets *facets)
{
    tk_facets ours = *facets;
    for (size_t i = 0; i < facets->count; i++) {
        const json_t *branches = tk_facet_get(facets, i, "oneOf");
        const size_t taken = facets->items[i].one_of;
        for (size_t branch = 1; branch <= json_array_size(branches); branch++) {
            if (branch == taken) continue;
            tk_facets other = {0};
            bool apart = false;
            TK_TRY(tk_facets_add(reader, &other, json_array_get(branches, branch - 1)));
            TK_TRY(prove_apart(reader, &ours, &other, 0, &apart));
            if (!apart)
                return tk_fail(reader->err, TK_UNSUPPORTED,
                               "\"oneOf\" cannot be enforced, as branches %zu and %zu may both match: tell them apart "
                               "by type, const or a required property, or use \"anyOf\"",
                               taken, branch);
        }
    }
    return TK_OK;
}
