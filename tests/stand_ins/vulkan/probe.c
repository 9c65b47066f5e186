/* Reaches the parts of the GPU's code that no command exposes.
 *
 *   check MOST_ROWS SUBJECT...    compares shaders with the reference kernels, and prints each subject's error. One is
 *                                 a weight type, `all` of them, experts:TYPE, GROUPxHEAD_DIM or GROUPxHEAD_DIM:q8_0 for
 *                                 a layer, or recurrent:KEY_DIMxVALUE_DIM
 *   compile MOST_ROWS SUBJECT...  the same with ever fewer abilities, on a driver that computes nothing; prints the
 *                                 shaders compiled
 *   parts MOST_ROWS SUBJECT...    the same as `check`, with so little in a submission that operations are cut
 *   deep ROWS DEPTH               submits one attention of Llama3-8B's shape
 *   alone MODEL CACHE_TYPE        runs a prompt and then a token under only:gpu, with the stand-in loader; prints the
 *                                 difference from the CPU, the CPU's tasks and the token's submissions
 *   head MODEL DRAFT BYTES        asks an MTP layer or assistant for rows under only:gpu and that --memory, as the text
 *                                 is rewritten; prints the difference from the CPU, and the CPU's tasks
 *   budget HEAPS_BYTES FOLDER     prints the budget, given a device's folder in sysfs
 *   plans MODEL ROUNDS            runs random plans on the CPU and the GPU, and prints the logits' largest relative
 *                                 difference from the CPU's
 *   profile [DEVICES]             stores a profile of `--devices cpu,gpu -t 1`, or those, all alike
 *   slow-memory                   stores one in which reading the weights takes most of a pass's time
 *   resize FILE BYTES             gives a stored file a body of that size, and a header that agrees
 *   knows OUTPUTS                 prints whether the GPU has shaders for a matmul that wide */
#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "device/vulkan/check/check.h"
#include "engine/draft/pair.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "engine/side_pass.h"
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

static tk_status check_type(const tk_vk_runner_options *options, int most_rows, const char *subject, tk_type type,
                            double *error, tk_error *err)
{
    if (!strchr(subject, ':'))
        return tk_vk_check_matmul(options, (tk_vk_matmuls){type, most_rows, INT_MAX}, error, err);
    tk_status status = TK_OK;
    for (int way = 0; status == TK_OK && way < 4; way++)
        status =
            tk_vk_check_experts(options, type, (tk_experts){.normalized = way % 2, .by_sigmoid = way / 2}, error, err);
    return status;
}

static tk_status check_shape(const tk_vk_runner_options *options, const char *subject, double *error, tk_error *err)
{
    const char *colon = strchr(subject, ':');
    const int second = number(strchr(subject, 'x') + 1);
    if (number(subject)) return tk_vk_check_layer(options, (tk_vk_heads){number(subject), second, colon}, error, err);
    tk_recurrent_shape shape = {.key_dim = number(colon + 1), .value_dim = second, .taps = 4};
    TK_TRY(tk_vk_check_recurrence(options, shape, error, err));
    shape.tiled = true;
    return tk_vk_check_recurrence(options, shape, error, err);
}

/* Without `is_computing`, wrong results are expected. */
static tk_status note_result(tk_status status, bool is_computing, const char *subject, double error)
{
    if (is_computing && status == TK_OK) printf("%s %g\n", subject, error);
    return !is_computing && status == TK_INVALID ? TK_OK : status;
}

static tk_status check_subject(const tk_vk_runner_options *options, bool is_computing, int most_rows,
                               const char *subject, tk_error *err)
{
    double error = 0;
    if (strchr(subject, 'x') && isdigit(strchr(subject, 'x')[1])) {
        const tk_status status = check_shape(options, subject, &error, err);
        return note_result(status, is_computing, subject, error);
    }
    const char *wanted = strchr(subject, ':') ? strchr(subject, ':') + 1 : subject;
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++) {
        const char *name = tk_type_describe(type).name;
        if (strcmp(wanted, "all") == 0 ? !tk_vk_decodes(type) : strcmp(wanted, name) != 0) continue;
        const tk_status status = check_type(options, most_rows, subject, type, &error, err);
        TK_TRY(note_result(status, is_computing, strcmp(wanted, "all") == 0 ? name : subject, error));
    }
    return TK_OK;
}

static void print_variants(const tk_vk_pipelines *pipelines)
{
    static const char *const names[] = {
#define X(NAME, name, has_subgroups) #name,
        TK_VK_EACH_SHADER(X)
#undef X
    };
    const tk_vk_variant *variant;
    for (size_t i = 0; (variant = tk_vk_pipelines_variant(pipelines, i)); i++)
        printf("%s %s %d %d\n", names[variant->shader], variant->rows ? tk_type_describe(variant->type).name : "-",
               variant->rows, variant->head_dim);
}

static tk_status open_gpu(tk_vk_runner_options *options, tk_error *err)
{
    *options = (tk_vk_runner_options){.kernels = &tk_kernels_ref, .allowance_bytes = SIZE_MAX};
    TK_TRY(tk_vk_sharing_create(true, &options->sharing, err));
    return tk_vk_pipelines_create(&options->sharing->gpu, (tk_log){0}, &options->pipelines, err);
}

static void close_gpu(const tk_vk_runner_options *options)
{
    tk_vk_pipelines_destroy(options->pipelines);
    tk_vk_sharing_release(options->sharing);
}

static tk_status check(const char *mode, int most_rows, char **subjects, tk_error *err)
{
    const bool is_computing = strcmp(mode, "compile") != 0;
    tk_vk_runner_options options;
    tk_status status = open_gpu(&options, err);
    if (strcmp(mode, "parts") == 0) options.part_multiply_adds = 5e4;
    for (int i = 0; !is_computing && tk_kernels_available(i); i++) options.kernels = tk_kernels_available(i);
    static const unsigned dropped[] = {0, TK_VK_MATRICES, TK_VK_INTEGER_DOT, TK_VK_SUBGROUPS};
    for (size_t i = 0; status == TK_OK && i < (is_computing ? 1 : TK_COUNT(dropped)); i++) {
        options.sharing->gpu.adapter.abilities &= ~dropped[i];
        for (char **subject = subjects; status == TK_OK && *subject; subject++)
            status = check_subject(&options, is_computing, most_rows, *subject, err);
    }
    if (status == TK_OK && !is_computing) print_variants(options.pipelines);
    close_gpu(&options);
    return status;
}

/* The sequence's pages are all one. */
static tk_status attend_deep(int n_rows, int depth, tk_error *err)
{
    tk_layer layer = {.n_heads = 32, .n_kv_heads = 8, .head_dim = 128};
    tk_op op;
    tk_model model = {.n_layers = 1, .layers = &layer, .ops = &op, .n_ops = 1};
    model.slot_widths[TK_SLOT_QUERY] = layer.n_heads * layer.head_dim;
    op = tk_op_make(model.slot_widths, TK_OP_ATTENTION, "attention", TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY);
    tk_model_set_cache_type(&model, false);
    tk_vk_runner_options options;
    tk_host *host;
    tk_vk_runner *runner;
    TK_TRY(open_gpu(&options, err));
    tk_mapper *mapper = &options.sharing->mapper;
    TK_TRY(tk_host_create(&(tk_setup){&model, NULL, n_rows, 1, .mapper = mapper}, &(tk_cores){.threads = 1}, NULL,
                          &host, err));
    TK_TRY(tk_vk_runner_create(&options, host, &runner, err));

    const int n_pages = TK_CEIL_DIV(depth + n_rows, TK_PAGE_TOKENS);
    uint8_t **pages = calloc((size_t)n_pages, sizeof *pages), *page = tk_mapper_map(mapper, model.kv.page_bytes, false);
    for (int i = 0; i < n_pages; i++) pages[i] = page;
    const tk_micro_batch batch = {&(tk_span){pages, .depth = depth, .length = n_rows}, 1, .n_rows = n_rows};
    const tk_work work = tk_whole_work(&model, &batch, 0);
    const tk_status status = tk_vk_runner_run(runner, &(tk_submission){&work, .n_work = 1}, err);
    tk_vk_runner_destroy(runner);
    tk_mapper_unmap(mapper, page, model.kv.page_bytes);
    free(pages);
    tk_host_destroy(host);
    close_gpu(&options);
    return status;
}

static double relative_difference(const float *found, const float *wanted, size_t count)
{
    double differences = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        differences += pow((double)found[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    return isfinite(differences) ? sqrt(differences / squares) : INFINITY;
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
        worst = fmax(worst, relative_difference(found, wanted, n_floats));
        free(wanted);
        free(found);
    }
    printf("%g\n", worst);
    for (int i = 0; i < 2 * N_SEQUENCES; i++) tk_sequence_destroy(sequences[i % 2][i / 2]);
    for (int i = 0; i < 2; i++) unload_model(&models[i]);
    return TK_OK;
}

/* Returns the hidden rows and then any logits, which the caller frees. */
static float *append(tk_engine *engine, tk_sequence *sequence, int count, size_t *n_floats)
{
    const tk_model *model = engine->model;
    const int n_outputs = model->attends_both_ways ? count : TK_MIN(count, 3);
    const size_t n_hidden = (size_t)n_outputs * model->width;
    *n_floats = n_hidden + (model->pooler ? 0 : (size_t)n_outputs * model->n_vocab);
    float *outputs = calloc(*n_floats, sizeof(float));
    int32_t *tokens = random_tokens(count, model->n_vocab, (uint64_t)count);
    if (model->attends_both_ways) tk_sequence_truncate(sequence, 0);
    const tk_input input = {sequence, tokens, count, n_outputs,
                            .mask = model->attends_both_ways ? TK_MASK_BOTH_WAYS : TK_MASK_CAUSAL};
    tk_error err;
    assert_ok(tk_engine_forward(
        engine, &(tk_pass){&input, 1, model->pooler ? NULL : outputs + n_hidden, .hidden = outputs}, &err));
    free(tokens);
    return outputs;
}

static int count_cpu_tasks(const tk_engine *engine)
{
    int count = 0;
    for (int task = 0; task < engine->graph.n_tasks; task++) count += engine->graph.tasks[task].device == 0;
    return count;
}

static tk_status run_alone(const char *path, const char *cache_type, tk_error *err)
{
    static const int counts[] = {30, 1};
    tk_engine_options options = {.threads = 1, .devices = "cpu", .cache_type = cache_type, .log = {say}};
    options.micro_batches = &(int){MICRO_BATCH};
    options.n_micro_batches = 1;
    loaded_model models[2] = {load_model(path, options)};
    options.devices = "cpu,gpu";
    options.policy = "only:gpu";
    models[1] = load_model(path, options);
    const long *n_submissions = dlsym(dlopen(getenv("TROIKA_VULKAN_LOADER"), RTLD_NOW), "stand_in_submissions");
    tk_sequence *sequences[2];
    for (int i = 0; i < 2; i++) TK_TRY(tk_sequence_create(models[i].engine, &sequences[i], err));

    double worst = 0;
    long n_before = 0;
    int n_on_cpu = 0;
    for (size_t i = 0; i < TK_COUNT(counts); i++) {
        size_t n_floats;
        n_before = *n_submissions;
        float *wanted = append(models[0].engine, sequences[0], counts[i], &n_floats);
        float *found = append(models[1].engine, sequences[1], counts[i], &n_floats);
        worst = fmax(worst, relative_difference(found, wanted, n_floats));
        n_on_cpu += count_cpu_tasks(models[1].engine);
        free(wanted);
        free(found);
    }
    printf("%g %d %ld\n", worst, n_on_cpu, *n_submissions - n_before);
    for (int i = 0; i < 2; i++) {
        tk_sequence_destroy(sequences[i]);
        unload_model(&models[i]);
    }
    return TK_OK;
}

/* Returns the head's hidden row, which the caller frees. */
static float *ask_head(tk_engine *head, const tk_sequence *text)
{
    const int width = head->model->width;
    float *inputs = calloc(2 * (size_t)width, sizeof(float)), *hidden = calloc((size_t)width, sizeof(float));
    for (int i = 0; i < 2 * width; i++) inputs[i] = sinf((float)(i + text->length));
    const int32_t token = 0, position = text->length;
    tk_error err;
    if (head->model->role == TK_ROLE_ASSISTANT) {
        const tk_span span = {text->kv.pages,        &token,         .depth = position - 1,
                              .length = 1,           .n_outputs = 1, .embeddings = inputs,
                              .positions = &position};
        assert_ok(tk_engine_query(head, &span, &(tk_pass){.hidden = hidden}, &(int){0}, &err));
    } else {
        tk_input input = {NULL, &token, 1, .n_outputs = 1, .embeddings = inputs};
        assert_ok(tk_sequence_create(head, &input.sequence, &err));
        assert_ok(tk_engine_forward(head, &(tk_pass){&input, 1, .hidden = hidden}, &err));
        tk_sequence_destroy(input.sequence);
    }
    free(inputs);
    return hidden;
}

/* The text grows, loses its end, and starts again in pages that it has used before. */
static tk_status run_head(const char *path, const char *draft_path, int memory_bytes, tk_error *err)
{
    static const struct {
        int kept, added;
    } steps[] = {{0, 70}, {70, 3}, {66, 5}, {0, 40}};
    tk_engine_options options = {.threads = 1, .context = CONTEXT, .devices = "cpu", .log = {say}};
    options.micro_batches = &(int){MICRO_BATCH};
    options.n_micro_batches = 1;
    tk_model_file *file;
    tk_engine *engines[2];
    tk_sequence *texts[2];
    TK_TRY(tk_model_file_open(path, &file, err));
    TK_TRY(tk_engine_create_with_draft(file, draft_path, &options, &engines[0], err));
    options.devices = "cpu,gpu";
    options.policy = "only:gpu";
    options.memory_bytes = (size_t)memory_bytes;
    TK_TRY(tk_engine_create_with_draft(file, draft_path, &options, &engines[1], err));
    for (int i = 0; i < 2; i++) TK_TRY(tk_sequence_create(engines[i], &texts[i], err));

    double worst = 0;
    int n_on_cpu = 0;
    for (size_t step = 0; step < TK_COUNT(steps); step++) {
        float *rows[2];
        for (int i = 0; i < 2; i++) {
            tk_sequence_truncate(texts[i], tk_model_can_rewind(engines[i]->model) ? steps[step].kept : 0);
            free(append(engines[i], texts[i], steps[step].added, &(size_t){0}));
            rows[i] = ask_head(engines[i]->draft, texts[i]);
        }
        worst = fmax(worst, relative_difference(rows[1], rows[0], (size_t)engines[0]->model->width));
        n_on_cpu += count_cpu_tasks(engines[1]->draft);
        for (int i = 0; i < 2; i++) free(rows[i]);
    }
    printf("%g %d\n", worst, n_on_cpu);
    for (int i = 0; i < 2; i++) {
        tk_sequence_destroy(texts[i]);
        tk_engine_destroy(engines[i]);
    }
    tk_model_file_destroy(file);
    return TK_OK;
}

static tk_status tell_budget(int heaps_bytes, const char *folder)
{
    printf("%zu\n", tk_vk_budget_find((size_t)heaps_bytes, folder).free_bytes);
    return TK_OK;
}

/* A software driver is too slow to calibrate in a test, and would then be given no work. */
static tk_status store_profile(const char *devices, double gb_per_s, tk_error *err)
{
    tk_machine machine = {0};
    TK_TRY(tk_engine_describe_machine(&(tk_engine_options){.threads = 1, .devices = devices}, &machine, err));
    tk_profile profile = machine.profile;
    for (tk_device_profile *device = profile.devices; device < profile.devices + profile.n_devices; device++) {
        for (int type = 0; type < TK_TYPE_COUNT; type++) device->rates[type] = (tk_matmul_rate){0.02, 0};
        device->gb_per_s = gb_per_s;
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
    if (argc > 3 && (!strcmp(argv[1], "check") || !strcmp(argv[1], "compile") || !strcmp(argv[1], "parts")))
        status = check(argv[1], number(argv[2]), argv + 3, &err);
    if (argc == 4 && strcmp(argv[1], "deep") == 0) status = attend_deep(number(argv[2]), number(argv[3]), &err);
    if (argc == 4 && strcmp(argv[1], "alone") == 0) status = run_alone(argv[2], argv[3], &err);
    if (argc == 5 && strcmp(argv[1], "head") == 0) status = run_head(argv[2], argv[3], number(argv[4]), &err);
    if (argc == 4 && strcmp(argv[1], "budget") == 0) status = tell_budget(number(argv[2]), argv[3]);
    if (argc == 4 && strcmp(argv[1], "plans") == 0) status = run_plans(argv[2], number(argv[3]), &err);
    if (argc == 2 && strcmp(argv[1], "profile") == 0) status = store_profile("cpu,gpu", 1, &err);
    if (argc == 2 && strcmp(argv[1], "slow-memory") == 0) status = store_profile("cpu,gpu", 0.002, &err);
    if (argc == 3 && strcmp(argv[1], "profile") == 0) status = store_profile(argv[2], 1, &err);
    if (argc == 4 && strcmp(argv[1], "resize") == 0) status = resize(argv[2], number(argv[3]));
    if (argc == 3 && strcmp(argv[1], "knows") == 0) status = tell_if_known(number(argv[2]));
    if (status != TK_OK) say(NULL, err.message);
    return status != TK_OK;
}
