/* What a draft model would gain on other chips: guess_gain MODEL DRAFT REPLIES CHIP[,POLICY]...
 *
 * REPLIES has a line for each greedy reply of the model: the prompt's length, the whole text's, and its tokens. The
 * draft really guesses at each token, once. Then the real drafter replays those guesses on each simulated chip.
 * Matrices of floats are taken as Q8_0. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/draft/ahead.h"
#include "engine/draft/draft_model.h"
#include "engine/draft/pair.h"
#include "engine/internal.h"

enum { MOST_TOKENS = 1024, MOST_REPLIES = 64 };

static tk_error err;

#define CHECK(call)                           \
    do {                                      \
        if ((call) == TK_OK) break;           \
        fprintf(stderr, "%s\n", err.message); \
        exit(1);                              \
    } while (0)

typedef struct {
    int n_prompt, length;
    int32_t tokens[MOST_TOKENS];
    tk_guess guesses[MOST_TOKENS];
} reply;

static reply replies[MOST_REPLIES];
static int n_replies;

static void read_replies(const char *path)
{
    static char line[MOST_TOKENS * 12];
    FILE *file = fopen(path, "r");
    while (file && n_replies < MOST_REPLIES && fgets(line, sizeof line, file)) {
        char *at = line;
        reply *r = &replies[n_replies++];
        r->n_prompt = (int)strtol(at, &at, 10);
        r->length = (int)strtol(at, &at, 10);
        if (r->n_prompt < 1 || r->length <= r->n_prompt || r->length > MOST_TOKENS)
            CHECK(tk_fail(&err, TK_INVALID, "line %d: want a reply, within %d tokens", n_replies, MOST_TOKENS));
        for (int i = 0; i < r->length; i++) r->tokens[i] = (int32_t)strtol(at, &at, 10);
    }
    if (file) fclose(file);
    if (!n_replies) CHECK(tk_fail(&err, TK_INVALID, "%s has no replies", path));
}

/* The model itself is not run, so the draft stands in as the target. */
static void record_guesses(const char *draft_path)
{
    tk_model_file *file;
    tk_engine *engine;
    tk_drafting drafting;
    tk_sampler *greedy;
    CHECK(tk_model_file_open(draft_path, &file, &err));
    CHECK(tk_engine_create_with_draft(
        file, draft_path, &(tk_engine_options){.threads = 1, .quant = "q8_0", .devices = "cpu"}, &engine, &err));
    CHECK(tk_drafting_init(&drafting, engine, NULL, &err));
    CHECK(tk_sampler_create(&(tk_sampler_options){.repeat_penalty = 1}, engine->model->n_vocab, &greedy, &err));
    int n_right[TK_GUESS_GRADES] = {0}, n_made[TK_GUESS_GRADES] = {0};
    for (reply *r = replies; r < replies + n_replies; r++) {
        tk_guess_source *source = tk_draft_model_source(&drafting, greedy, NULL);
        for (int at = r->n_prompt; source && at < r->length; at++) {
            const tk_guess_context context = {r->tokens, at, at, .n_to_come = 1};
            for (int tries = 0; tries < 4 && !source->methods->guess(source, &context, &r->guesses[at]);) tries++;
            n_made[r->guesses[at].grade]++;
            n_right[r->guesses[at].grade] += r->guesses[at].token == r->tokens[at];
        }
        if (source) source->methods->destroy(source);
    }
    for (int grade = 0; grade < TK_GUESS_GRADES; grade++)
        fprintf(stderr, "grade %d: %d of %d right\n", grade, n_right[grade], n_made[grade]);
    tk_sampler_destroy(greedy);
    tk_drafting_free(&drafting);
    tk_engine_destroy(engine);
    tk_model_file_destroy(file);
}

/* Returns its time. */
static double run_pass(tk_sequence *sequence, const int32_t *tokens, int end, int n_outputs, tk_pass pass)
{
    static float logits[(1 + TK_MAX_DRAFT) << 18];
    const tk_input input = {sequence, tokens + sequence->length, end - sequence->length, .n_outputs = n_outputs};
    if ((size_t)sequence->engine->model->n_vocab * (1 + TK_MAX_DRAFT) > TK_COUNT(logits))
        CHECK(tk_fail(&err, TK_LIMIT, "the vocabulary is too large"));
    pass.inputs = &input;
    pass.n_inputs = 1;
    pass.logits = logits;
    const int64_t start_ns = tk_engine_now_ns(sequence->engine);
    CHECK(tk_engine_forward(sequence->engine, &pass, &err));
    return (double)(tk_engine_now_ns(sequence->engine) - start_ns) * 1e-9;
}

/* Takes the simulated draft's time, and gives the recorded guess. */
typedef struct {
    tk_guess_source source;
    tk_drafting *drafting;
    tk_sequence *sequence;
    const reply *of;
} replay;

static int rows_missing(replay *self, const tk_guess_context *context)
{
    const int most = TK_MIN(self->sequence->length, context->n_tokens - 1);
    tk_sequence_truncate(self->sequence, tk_common_tokens(self->sequence->tokens, context->tokens, most));
    return context->n_tokens - self->sequence->length;
}

static double cost_s(tk_guess_source *source, const tk_guess_context *context)
{
    return tk_drafting_cost_s(((replay *)source)->drafting, context, rows_missing((replay *)source, context));
}

static bool guess(tk_guess_source *source, const tk_guess_context *context, tk_guess *out)
{
    replay *self = (replay *)source;
    const int n_rows = rows_missing(self, context);
    const int64_t start_ns = tk_engine_now_ns(self->drafting->engine);
    run_pass(self->sequence, context->tokens, context->n_tokens, 1,
             (tk_pass){.plan = n_rows == 1 ? self->drafting->guest_plan : NULL});
    tk_drafting_time(self->drafting, n_rows, start_ns);
    *out = self->of->guesses[context->n_tokens];
    return true;
}

static void destroy(tk_guess_source *source)
{
    tk_sequence_destroy(((replay *)source)->sequence);
}

typedef struct {
    double seconds, drafting_s, multiply_adds[TK_MAX_DEVICES];
    int n_tokens, n_passes, n_guesses, n_ahead;
} totals;

typedef enum { PLAIN, IN_TURNS, AHEAD, N_WAYS } way;

/* As the scheduler decodes. */
static void decode(const reply *r, tk_ahead *ahead, way how, totals *sum)
{
    tk_checker *checker = ahead->checker;
    tk_drafting *drafting = how == PLAIN ? NULL : ahead->drafting;
    static const tk_guess_methods methods = {{TK_DRAFTING_ODDS}, cost_s, guess, destroy};
    int32_t tokens[MOST_TOKENS];
    memcpy(tokens, r->tokens, sizeof tokens);
    tk_sequence *sequence;
    CHECK(tk_sequence_create(checker->engine, &sequence, &err));
    run_pass(sequence, tokens, r->n_prompt, 1, (tk_pass){0});
    tk_drafter *drafter = tk_drafter_create(tokens, r->n_prompt + 1, r->length);
    if (!drafter) CHECK(tk_fail_memory(&err, "guessing"));
    replay source = {{&methods}, drafting, .of = r};
    if (drafting) CHECK(tk_sequence_create(drafting->engine, &source.sequence, &err));
    if (drafting) tk_drafter_add_source(drafter, &source.source);
    for (int known = r->n_prompt + 1; known < r->length;) {
        const int64_t start_ns = tk_engine_now_ns(checker->engine);
        tk_checker_begin(checker, sequence, 1);
        const tk_guess_budget budget = tk_checker_budget(checker, 1, 1, drafting ? r->length - known - 1 : 0);
        const int n = tk_drafter_guess(drafter, known, &budget);
        const double drafting_s = (double)(tk_engine_now_ns(checker->engine) - start_ns) * 1e-9;
        const tk_guest guest = tk_ahead_guest(ahead, how == AHEAD ? drafter : NULL, 1 + n);
        const tk_pass pass = {
            .multiply_adds = sum->multiply_adds, .plan = n ? tk_checker_plan(checker, 1 + n) : NULL, .guest = guest};
        const double pass_s = run_pass(sequence, tokens, known + n, 1 + n, pass);
        const int n_right = tk_common_tokens(tokens + known, r->tokens + known, n);
        tk_checker_observe(checker, 1 + n, pass_s - tk_ahead_delay_s(ahead), drafting_s + pass_s);
        tk_checker_count_tokens(checker, n_right + 1);
        tk_sequence_truncate(sequence, known + n_right);
        known += n_right + 1;
        tokens[known - 1] = r->tokens[known - 1];
        sum->seconds += drafting_s + pass_s;
        sum->drafting_s += drafting_s;
        sum->n_tokens += n_right + 1;
        sum->n_guesses += n;
        sum->n_ahead += ahead->n_guesses;
        sum->n_passes++;
    }
    tk_drafter_destroy(drafter);
    tk_sequence_destroy(sequence);
}

static void simulate(const tk_model_file *file, const char *draft_path, char *chip)
{
    char *policy = strchr(chip, ',');
    if (policy) *policy++ = '\0';
    tk_machine machine;
    CHECK(tk_engine_describe_machine(&(tk_engine_options){.simulate = chip, .policy = policy}, &machine, &err));
    totals sums[N_WAYS] = {0};
    for (way how = 0; how < N_WAYS; how++) {
        tk_checker checker = {0};
        tk_drafting drafting;
        const tk_engine_options options = {
            .context = MOST_TOKENS, .quant = "q8_0", .policy = policy, .machine = &machine};
        CHECK(tk_engine_create_with_draft(file, draft_path, &options, &checker.engine, &err));
        CHECK(tk_drafting_init(&drafting, checker.engine, NULL, &err));
        checker.engine->speculates = true;
        tk_ahead ahead = {&checker, .drafting = &drafting};
        for (int i = 0; i < n_replies; i++) decode(&replies[i], &ahead, how, &sums[how]);
        tk_ahead_free(&ahead);
        tk_drafting_free(&drafting);
        tk_checker_free(&checker);
        tk_engine_destroy(checker.engine);
    }
    const totals *with = &sums[AHEAD];
    printf("| %s | %s | %.1f | %.1f | %.3f | %.3f | %.1f | %.1f | %.0f%% |", chip, policy ? policy : "auto",
           sums[PLAIN].n_tokens / sums[PLAIN].seconds, with->n_tokens / with->seconds,
           sums[PLAIN].seconds / with->seconds, sums[PLAIN].seconds / sums[IN_TURNS].seconds,
           (double)with->n_guesses / with->n_passes, (double)with->n_ahead / with->n_passes,
           100 * with->drafting_s / with->seconds);
    double all = 0;
    for (int d = 0; d < TK_MAX_DEVICES; d++) all += with->multiply_adds[d];
    for (int d = 0; d < machine.profile.n_devices; d++)
        if (with->multiply_adds[d] > 0)
            printf(" %s %.0f%%", machine.profile.devices[d].name, 100 * with->multiply_adds[d] / all);
    printf(" |\n");
}

int main(int argc, char **argv)
{
    if (argc < 5) CHECK(tk_fail(&err, TK_INVALID, "usage: guess_gain MODEL DRAFT REPLIES CHIP[,POLICY]..."));
    tk_model_file *file;
    CHECK(tk_model_file_open(argv[1], &file, &err));
    read_replies(argv[3]);
    record_guesses(argv[2]);
    printf("| Chip | Policy | Plain, tokens/s | Drafted | Gain (simulated) | Taking turns | Guesses a pass | "
           "Made during it | Time in the draft | Checked on |\n"
           "|---|---|---|---|---|---|---|---|---|---|\n");
    for (int i = 4; i < argc; i++) simulate(file, argv[2], argv[i]);
    tk_model_file_destroy(file);
    return 0;
}
