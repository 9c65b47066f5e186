/* Reaches the parts of the GPU's code that no command exposes.
 *
 *   vulkan_probe check MOST_ROWS SUBJECT...  compares shaders with the reference kernels, and prints each subject's
 *                                            error. One is a weight type, `all` of them, or GROUPxHEAD_DIM for a layer
 *   vulkan_probe plans MODEL ROUNDS          runs random plans on the CPU and the GPU, and prints the logits' largest
 *                                            relative difference from the CPU's
 *   vulkan_probe profile [DEVICES]           stores a profile of `--devices cpu,gpu -t 1`, or those, all alike
 *   vulkan_probe resize FILE BYTES           gives a stored file a body of that size, and a header that agrees
 *   vulkan_probe knows OUTPUTS               prints whether the GPU has shaders for a matmul that wide */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "device/vulkan/check.h"
#include "engine/internal.h"
#include "file/store/file.h"
#include "runtime/calibration/store.h"
#include "support/random_model.h"
#include "support/random_plan.h"
#include "support/test.h"

enum { N_SEQUENCES = 3, CONTEXT = 192, MOST_APPENDED = 70, MOST_LOGITS = 12, MICRO_BATCH = 48 };

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static tk_status check_subject(const tk_vk_runner_options *options, int most_rows, const char *subject, tk_error *err)
{
    double error;
    if (number(subject)) {
        TK_TRY(
            tk_vk_check_layer(options, (tk_vk_heads){number(subject), number(strchr(subject, 'x') + 1)}, &error, err));
        printf("%s %g\n", subject, error);
    }
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++) {
        if (strcmp(subject, "all") != 0 && strcmp(subject, tk_type_describe(type).name) != 0) continue;
        TK_TRY(tk_vk_check_matmul(options, type, most_rows, &error, err));
        printf("%s %g\n", tk_type_describe(type).name, error);
    }
    return TK_OK;
}

static tk_status check(int most_rows, char **subjects, tk_error *err)
{
    tk_vk_runner_options options = {.kernels = &tk_kernels_ref, .allowance_bytes = SIZE_MAX};
    tk_status status = tk_vk_sharing_create(true, &options.sharing, err);
    if (status == TK_OK) status = tk_vk_pipelines_create(&options.sharing->gpu, (tk_log){0}, &options.pipelines, err);
    while (status == TK_OK && *subjects) status = check_subject(&options, most_rows, *subjects++, err);
    tk_vk_pipelines_destroy(options.pipelines);
    tk_vk_sharing_release(options.sharing);
    return status;
}

static void say(void *context, const char *line)
{
    (void)context;
    fprintf(stderr, "%s\n", line);
}

/* Sequences are cut back and written anew, so that the GPU's copies of their pages go out of date. The same seed gives
 * the same tokens. Returns the logits, which the caller frees. */
static float *run_round(tk_engine *engine, tk_sequence **sequences, uint64_t seed, bool is_planned, size_t *n_floats)
{
    tk_error err;
    tk_random random = {seed};
    tk_input inputs[N_SEQUENCES];
    int n_tokens = 0;
    *n_floats = 0;
    for (int i = 0; i < N_SEQUENCES; i++) {
        const int count = tk_random_int(&random, 0, 1) ? 1 : tk_random_int(&random, 2, MOST_APPENDED);
        const int kept =
            tk_sequence_length(sequences[i]) - tk_random_int(&random, 0, 1) * tk_random_int(&random, 1, 40);
        const int length = TK_MIN(kept, CONTEXT - count);
        tk_sequence_truncate(sequences[i],
                             tk_model_can_rewind(engine->model) || length == tk_sequence_length(sequences[i]) ? length
                                                                                                              : 0);
        inputs[i] = (tk_input){sequences[i], random_tokens(count, engine->model->n_vocab, tk_random_next(&random)),
                               count, tk_random_int(&random, i == 0, TK_MIN(count, MOST_LOGITS))};
        /* The GPU declines this attention, and must later read the keys of those tokens like any others. */
        if (i == 1 && seed % 2 && count <= MICRO_BATCH && tk_model_can_rewind(engine->model))
            inputs[i].mask = TK_MASK_BOTH_WAYS;
        n_tokens += count;
        *n_floats += (size_t)inputs[i].n_outputs * engine->model->n_vocab;
    }
    tk_plan plan = {0};
    if (is_planned) random_plan(&random, &engine->placer.planner.costs, n_tokens, TK_DIM_K, &plan);
    tk_pass pass = {inputs, N_SEQUENCES, calloc(*n_floats, sizeof(float)), .plan = is_planned ? &plan : NULL};
    assert_ok(tk_engine_forward(engine, &pass, &err));
    tk_plan_free(&plan);
    for (int i = 0; i < N_SEQUENCES; i++) free((int32_t *)inputs[i].tokens);
    return pass.logits;
}

static tk_status run_plans(const char *path, int n_rounds, tk_error *err)
{
    static const char *const policies[] = {NULL, "only:gpu", NULL, "only:cpu"}; /* NULL for a random plan */
    tk_engine_options options = {.threads = 1, .context = CONTEXT, .devices = "cpu", .log = {say}};
    loaded_model models[2] = {load_model(path, options)};
    options.devices = "cpu,gpu";
    options.policy = "only:gpu"; /* so that loading fails without it */
    options.micro_batches = &(int){MICRO_BATCH};
    options.n_micro_batches = 1;
    models[1] = load_model(path, options);
    tk_sequence *sequences[2][N_SEQUENCES];
    for (int i = 0; i < 2 * N_SEQUENCES; i++)
        TK_TRY(tk_sequence_create(models[i % 2].engine, &sequences[i % 2][i / 2], err));

    double worst = 0;
    for (int round = 0; round < n_rounds; round++) {
        const char *policy = policies[round % TK_COUNT(policies)];
        TK_TRY(tk_engine_set_policy(models[1].engine, policy ? policy : "auto", err));
        size_t n_floats;
        float *wanted = run_round(models[0].engine, sequences[0], (uint64_t)round, false, &n_floats);
        float *found = run_round(models[1].engine, sequences[1], (uint64_t)round, !policy, &n_floats);
        double differences = 0, squares = 0;
        for (size_t i = 0; i < n_floats; i++) {
            differences += pow((double)found[i] - wanted[i], 2);
            squares += pow(wanted[i], 2);
        }
        worst = isfinite(differences) ? fmax(worst, sqrt(differences / squares)) : INFINITY;
        free(wanted);
        free(found);
    }
    printf("%g\n", worst);
    for (int i = 0; i < 2 * N_SEQUENCES; i++) tk_sequence_destroy(sequences[i % 2][i / 2]);
    for (int i = 0; i < 2; i++) unload_model(&models[i]);
    return TK_OK;
}

/* A software driver is too slow to calibrate in a test, and would then be given no work. */
static tk_status store_profile(const char *devices, tk_error *err)
{
    tk_machine machine = {0};
    TK_TRY(tk_engine_describe_machine(&(tk_engine_options){.threads = 1, .devices = devices}, &machine, err));
    tk_profile profile = machine.profile;
    for (tk_device_profile *device = profile.devices; device < profile.devices + profile.n_devices; device++) {
        for (int type = 0; type < TK_TYPE_COUNT; type++) device->rates[type] = (tk_matmul_rate){0.02, 0};
        device->gb_per_s = 1;
        device->attention_gmac_per_s = device->row_gvalues_per_s = 0.02;
        device->submit_us = device->op_us = 1;
    }
    char *path = NULL;
    tk_status status = tk_calibration_path(&machine, &path, err);
    if (status == TK_OK) status = tk_calibration_save(&machine, &profile, path, err);
    tk_free(path);
    return status;
}

static tk_status resize(const char *path, int size_bytes)
{
    uint64_t header[TK_STORE_HEADER_BYTES / sizeof(uint64_t)];
    FILE *file = fopen(path, "r+b");
    assert_true(file && fread(header, sizeof header, 1, file) == 1);
    header[5] = (uint64_t)size_bytes;
    header[7] = XXH3_64bits(header, 7 * sizeof *header);
    assert_true(fseek(file, 0, SEEK_SET) == 0 && fwrite(header, sizeof header, 1, file) == 1 && fclose(file) == 0);
    assert_int_equal(truncate(path, TK_STORE_HEADER_BYTES + size_bytes), 0);
    return TK_OK;
}

static tk_status tell_if_known(int n_outputs)
{
    const tk_model model = {.matrices = &(tk_matrix){TK_Q4_0, 32, n_outputs}};
    printf("%d\n", tk_vk_knows(&(tk_setup){&model, &(tk_type){TK_Q4_0}}, &(tk_op){.kind = TK_OP_MATMUL}));
    return TK_OK;
}

int main(int argc, char **argv)
{
    tk_error err;
    tk_status status = tk_fail(&err, TK_INVALID, "usage: see the top of %s", __FILE__);
    if (argc > 3 && strcmp(argv[1], "check") == 0) status = check(number(argv[2]), argv + 3, &err);
    if (argc == 4 && strcmp(argv[1], "plans") == 0) status = run_plans(argv[2], number(argv[3]), &err);
    if (argc == 2 && strcmp(argv[1], "profile") == 0) status = store_profile("cpu,gpu", &err);
    if (argc == 3 && strcmp(argv[1], "profile") == 0) status = store_profile(argv[2], &err);
    if (argc == 4 && strcmp(argv[1], "resize") == 0) status = resize(argv[2], number(argv[3]));
    if (argc == 3 && strcmp(argv[1], "knows") == 0) status = tell_if_known(number(argv[2]));
    if (status != TK_OK) say(NULL, err.message);
    return status != TK_OK;
}
