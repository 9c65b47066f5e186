#include "text/schema/categories.h"

#include <pthread.h>
#include <string.h>

#include <utf8proc.h>

#include "text/schema/automaton.h"

enum { MAX_RUNS = 8192 }; /* about twice what Unicode has */

static tk_category_run runs[MAX_RUNS];
static size_t n_runs;

static void find_runs(void)
{
    for (int32_t character = 0; character <= TK_LAST_CHARACTER && n_runs < MAX_RUNS; character++) {
        const uint32_t category = 1U << utf8proc_category(character);
        if (!n_runs || runs[n_runs - 1].category != category)
            runs[n_runs++] = (tk_category_run){.low = character, .category = category};
        runs[n_runs - 1].high = character;
    }
}

const tk_category_run *tk_category_runs(size_t *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_runs);
    *count = n_runs;
    return runs;
}

uint32_t tk_categories_named(const char *name, size_t size_bytes, bool ignores_case)
{
    const uint32_t cased = 1U << UTF8PROC_CATEGORY_LU | 1U << UTF8PROC_CATEGORY_LL | 1U << UTF8PROC_CATEGORY_LT;
    uint32_t seen = 0, named = 0;
    size_t count;
    const tk_category_run *all = tk_category_runs(&count);
    for (size_t i = 0; size_bytes >= 1 && size_bytes <= 2 && i < count; i++) {
        if (seen & all[i].category) continue;
        seen |= all[i].category;
        if (!memcmp(utf8proc_category_string(all[i].low), name, size_bytes)) named |= all[i].category;
    }
    return ignores_case && named & cased ? named | cased : named;
}
