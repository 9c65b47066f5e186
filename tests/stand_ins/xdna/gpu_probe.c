/* xdna_gpu_probe MODEL STEP...: runs a prompt on the CPU, the GPU and the NPU, once for each step that is a policy. The
 * first is also the one that it loads with. A command would first calibrate all three devices.
 *
 *   lose-gpu     makes the GPU's submissions fail from then on
 *   change-file  inverts a byte in the middle of the last matrix's weights in the file
 *
 * It prints by how many bytes the resident memory fell after the GPU's note. Then, for each run, the logits' relative
 * difference from the CPU's and each device's multiply-adds; or the error. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/random_model.h"
#include "support/test.h"

enum { TOKENS = 20, BYTES_INTO_LAST_MATRIX = 50000 };

static long resident_bytes(void)
{
    char line[128];
    long kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    assert_non_null(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "Anonymous:", 10) == 0) kib = strtol(line + 10, NULL, 10);
    fclose(file);
    return kib * 1024;
}

static void say(void *bytes_at_note, const char *line)
{
    if (strstr(line, "the gpu reads")) *(long *)bytes_at_note = resident_bytes();
    fprintf(stderr, "%s\n", line);
}

static void change_file(const char *folder)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    fseek(file, -BYTES_INTO_LAST_MATRIX, SEEK_END);
    const int byte = fgetc(file);
    fseek(file, -BYTES_INTO_LAST_MATRIX, SEEK_END);
    fputc(~byte, file);
    fclose(file);
}

static double difference(const float *found, const float *wanted, int count)
{
    double differences = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        differences += pow((double)found[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    return sqrt(differences / squares);
}

static void run(tk_engine *engine, const char *policy, const int32_t *tokens, const float *wanted)
{
    const int count = TOKENS * tk_engine_model(engine)->n_vocab;
    tk_error err;
    double work[TK_MAX_DEVICES] = {0};
    tk_input input = {.tokens = tokens, .n_tokens = TOKENS, .n_logits = TOKENS};
    const tk_pass pass = {
        .inputs = &input, .n_inputs = 1, .logits = calloc((size_t)count, sizeof(float)), .multiply_adds = work};
    assert_ok(tk_engine_set_policy(engine, policy, &err));
    assert_ok(tk_sequence_create(engine, &input.sequence, &err));
    if (tk_engine_forward(engine, &pass, &err) == TK_OK)
        printf("%g %g %g %g\n", difference(pass.logits, wanted, count), work[0], work[1], work[2]);
    else
        printf("%s\n", err.message);
    tk_sequence_destroy(input.sequence);
    free(pass.logits);
}

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    long bytes_at_note = 0;
    loaded_model cpu = load_model(argv[1], (tk_engine_options){.threads = 1, .devices = "cpu"});
    loaded_model all = load_model(
        argv[1],
        (tk_engine_options){.threads = 1, .devices = "cpu,gpu,npu", .policy = argv[2], .log = {say, &bytes_at_note}});
    printf("%ld\n", bytes_at_note ? bytes_at_note - resident_bytes() : 0);
    int32_t *tokens = random_tokens(TOKENS, tk_engine_model(cpu.engine)->n_vocab, 1);
    float *wanted = all_logits(cpu.engine, tokens, TOKENS);
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "lose-gpu") == 0)
            setenv("XDNA_LOAN", "lost", 1);
        else if (strcmp(argv[i], "change-file") == 0)
            change_file(argv[1]);
        else
            run(all.engine, argv[i], tokens, wanted);
    }
    free(wanted);
    free(tokens);
    unload_model(&all);
    unload_model(&cpu);
    return 0;
}
