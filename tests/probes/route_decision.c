/* Times the router for bench/routing.py. Usage: route_decision BACKENDS PROMPT_TOKENS
 * Every cache is full of conversations that share half their prompt, which is the most work for a look-up. Prints the
 * median and the 99th percentile, in microseconds, of a decision (hashing the prompt included) and of learning. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"
#include "service/route/router.h"

enum { WARM_UP = 2000, SAMPLES = 20000, MAX_PROMPT = 1 << 17 };

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_spread(const char *name, double *samples_us, const char *after)
{
    qsort(samples_us, SAMPLES, sizeof *samples_us, compare);
    printf("\"%s\": [%.2f, %.2f]%s", name, samples_us[SAMPLES / 2], samples_us[SAMPLES / 100 * 99], after);
}

int main(int argc, char **argv)
{
    static tk_backend_specs specs;
    static int32_t tokens[MAX_PROMPT];
    static double deciding_us[SAMPLES], learning_us[SAMPLES];
    const int n_backends = argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0;
    const int n_tokens = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (n_backends < 1 || n_tokens < 1 || n_tokens > MAX_PROMPT) return 2;

    tk_error err;
    for (int b = 0; b < n_backends; b++) {
        char text[64];
        snprintf(text, sizeof text, "b%d=http://localhost", b); /* never contacted */
        if (tk_backend_specs_add_upstream(&specs, text, &err) != TK_OK) return 2;
    }
    tk_router *router;
    if (tk_router_create(&(tk_router_options){.backends = &specs}, &router, &err) != TK_OK) return 1;

    tk_random random = {0};
    for (int i = -WARM_UP; i < SAMPLES; i++) {
        tokens[n_tokens / 2] = tk_random_int(&random, 0, 1 << 30);
        const tk_backend_set allowed = i < 0 ? 1U << (-i % n_backends) : (1U << n_backends) - 1;
        const tk_query query = {
            {tokens, (size_t)n_tokens * sizeof *tokens, .n_tokens = n_tokens}, .max_output = 256, .allowed = allowed};
        const tk_report report = {.cached_tokens = n_tokens / 2, .output_tokens = tk_random_int(&random, 1, 256)};
        tk_ticket ticket;
        const int64_t start_ns = tk_now_ns();
        tk_router_assign(router, &query, start_ns, &ticket);
        const int64_t decided_ns = tk_now_ns();
        tk_router_finish(router, &ticket, TK_SERVED, &report, decided_ns);
        if (i < 0) continue;
        learning_us[i] = (double)(tk_now_ns() - decided_ns) / 1e3;
        deciding_us[i] = (double)(decided_ns - start_ns) / 1e3;
    }
    printf("{");
    print_spread("decide_us", deciding_us, ", ");
    print_spread("learn_us", learning_us, "}\n");
    tk_router_destroy(router);
    return 0;
}
