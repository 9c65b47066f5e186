/* xdna_gpu_probe MODEL: runs a prompt on the GPU, with the NPU started too, and prints the logits' relative difference
 * from the CPU's. A command would first calibrate all three devices. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/random_model.h"

enum { TOKENS = 20 };

static void say(void *context, const char *line)
{
    (void)context;
    fprintf(stderr, "%s\n", line);
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    loaded_model cpu = load_model(argv[1], (tk_engine_options){.threads = 1, .devices = "cpu"});
    loaded_model all = load_model(
        argv[1], (tk_engine_options){.threads = 1, .devices = "cpu,gpu,npu", .policy = "only:gpu", .log = {say, NULL}});
    const int n_vocab = tk_engine_model(cpu.engine)->n_vocab;
    int32_t *tokens = random_tokens(TOKENS, n_vocab, 1);
    float *wanted = all_logits(cpu.engine, tokens, TOKENS), *found = all_logits(all.engine, tokens, TOKENS);
    double differences = 0, squares = 0;
    for (int i = 0; i < TOKENS * n_vocab; i++) {
        differences += pow((double)found[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    printf("%g\n", sqrt(differences / squares));
    free(found);
    free(wanted);
    free(tokens);
    unload_model(&all);
    unload_model(&cpu);
    return 0;
}
