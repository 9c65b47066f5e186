/* troika perplexity: how well the model predicts a text, by llama-perplexity's method so that the figures compare.
 *
 * The text is cut into chunks as long as the context, and what is left over is not used. Each chunk starts from an
 * empty context, with BOS in place of its first token if the model asks for one. The tokens after its middle one are
 * scored, so each has at least half a context before it. */
#include <limits.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/planning.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "engine/internal.h"
#include "engine/sample/logits.h"
#include "text/tokenizer.h"

#define MIN_CHUNK_TOKENS 3 /* the fewest of which one is scored */
#define PIECE_TOKENS 64    /* scored in one pass: 64 MiB of logits on the largest vocabularies */

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    const char *file, *against;
    int max_chunks;
} perplexity_settings;

typedef struct {
    tk_runner runner; /* for both policies, since an NPU can be started only once */
    float *logits;    /* of one piece */
    float *reference; /* with --against, its logits for a whole chunk */
    int n_vocab;

    tk_tokens tokens;
    int chunk_tokens, n_chunks;

    int n_scored;
    double loss, loss_squares, divergence; /* sums over the scored tokens */
} scorer;

#define FIELD(name) offsetof(perplexity_settings, name)

static const tk_option options[] = {
    {"-f, --file", "FILE", tk_option_text, FIELD(file), .help = "the text to score; - is standard input"},
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), MIN_CHUNK_TOKENS, "tokens in a chunk"),
    {"--chunks", "N", tk_option_int, FIELD(max_chunks), "score only the first N chunks; -1 for all", -1, INT_MAX},
    {"--against", "POLICY", tk_option_text, FIELD(against), .help = "also give the KL divergence from this policy"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    const perplexity_settings *settings = data;
    if (!settings->file) return tk_fail(err, TK_INVALID, "perplexity needs -f FILE, the text to score");
    if (settings->max_chunks == 0) return tk_fail(err, TK_INVALID, "--chunks 0 leaves nothing to score");
    TK_TRY(tk_planning_check(&settings->planning, err));
    if (!settings->against) return TK_OK;
    tk_planning other = settings->planning;
    other.engine.policy = settings->against;
    const tk_status status = tk_planning_check(&other, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "--against");
}

static tk_status read_text(const char *file, tk_buffer *text, tk_error *err)
{
    TK_TRY(tk_input_read_text(file, text, err));
    if (strstr(tk_buffer_text(text), "\r\n"))
        tk_output_note("note: %s has CRLF line ends, which are scored as they are", tk_input_name(file));
    tk_input_drop_last_line_end(text);
    return TK_OK;
}

static tk_status cut_into_chunks(scorer *s, const perplexity_settings *settings, tk_error *err)
{
    const size_t count = s->tokens.count, context = (size_t)settings->planning.engine.context;
    const char *name = tk_input_name(settings->file);
    if (count < MIN_CHUNK_TOKENS)
        return tk_fail(err, TK_INVALID, "%s is too short: it has %zu of the %d tokens needed", name, count,
                       MIN_CHUNK_TOKENS);
    if (count < context)
        tk_output_note("note: %s has %zu tokens, fewer than a chunk of %zu, so it is scored as one shorter chunk", name,
                       count, context);
    s->chunk_tokens = (int)TK_MIN(count, context);
    s->n_chunks = (int)(count / (size_t)s->chunk_tokens);
    if (settings->max_chunks > 0) s->n_chunks = TK_MIN(s->n_chunks, settings->max_chunks);
    return TK_OK;
}

static tk_status tokenize(scorer *s, const perplexity_settings *settings, const tk_model_file *model_file,
                          const tk_buffer *text, tk_error *err)
{
    tk_tokenizer *tokenizer;
    tk_output_wait("tokenizing");
    TK_TRY(tk_tokenizer_create(model_file, &tokenizer, err));
    /* All of it is quoted, so a control token's spelling is scored as text. */
    const tk_prompt prompt = {.text = *text, .quoted = &(tk_byte_range){0, text->size}, .n_quoted = 1};
    tk_status status = tk_tokenizer_encode(tokenizer, &prompt, true, &s->tokens, err);
    if (status == TK_OK) status = cut_into_chunks(s, settings, err);
    if (status == TK_OK && tk_tokenizer_adds_bos(tokenizer))
        for (int i = 0; i < s->n_chunks; i++) s->tokens.ids[i * s->chunk_tokens] = tk_tokenizer_bos(tokenizer);
    tk_tokenizer_destroy(tokenizer);
    return status;
}

/* Position p's logits score token p + 1. */
static int scored_in_chunk(const scorer *s)
{
    return s->chunk_tokens - 1 - s->chunk_tokens / 2;
}

static tk_status open_runner(scorer *s, const perplexity_settings *settings, const tk_model_file *model_file,
                             tk_error *err)
{
    tk_planning planning = settings->planning;
    tk_policy policy;
    TK_TRY(tk_policy_parse(planning.engine.policy, &policy, err));
    /* No accelerator is started for only:cpu, and the other policy may need one. */
    if (settings->against && strncasecmp(policy.device, "cpu", 3) == 0) planning.engine.policy = settings->against;
    planning.engine.context = s->chunk_tokens;
    TK_TRY(tk_runner_open(&s->runner, model_file, &planning, err));

    s->n_vocab = tk_engine_model(s->runner.engine)->n_vocab;
    const size_t row_bytes = (size_t)s->n_vocab * sizeof(float);
    s->logits = tk_calloc(PIECE_TOKENS, row_bytes);
    if (settings->against) s->reference = tk_calloc((size_t)scored_in_chunk(s), row_bytes);
    if (!s->logits || (settings->against && !s->reference)) return tk_fail_memory(err, "making room for the logits");
    return TK_OK;
}

/* Fails if the policy's device has been dropped: a comparison without it would not be the one asked for. */
static tk_status follow(scorer *s, const char *policy, bool is_traced, tk_error *err)
{
    s->runner.engine->is_tracing = is_traced && s->runner.trace_path;
    const tk_status status = tk_engine_set_policy(s->runner.engine, policy, err);
    if (status != TK_OK) tk_output_release_notes(); /* they say why it was dropped */
    return status;
}

static tk_status score_token(scorer *s, const float *logits, const float *reference, int32_t token, tk_error *err)
{
    TK_TRY(tk_logits_check(logits, s->n_vocab, err));
    if (reference) TK_TRY(tk_logits_check(reference, s->n_vocab, err));
    if (token >= s->n_vocab)
        return tk_fail(err, TK_INVALID, "the tokenizer gave token %d, but the model's ids are 0 to %d", token,
                       s->n_vocab - 1);
    const double loss = tk_logits_log_total(logits, s->n_vocab) - logits[token];
    s->n_scored++;
    s->loss += loss;
    s->loss_squares += loss * loss;
    if (reference) s->divergence += tk_logits_divergence(reference, logits, s->n_vocab);
    return TK_OK;
}

/* Scores a chunk, or else keeps its logits as the reference. The first pass also brings the half that is not scored. */
static tk_status run_chunk(scorer *s, const int32_t *tokens, bool is_reference, tk_error *err)
{
    tk_sequence_truncate(s->runner.sequence, 0);
    const size_t n_vocab = (size_t)s->n_vocab;
    const int middle = s->chunk_tokens / 2, end = middle + scored_in_chunk(s);
    for (int done = 0, first = middle; first < end; first = done) {
        const int rows = TK_MIN(PIECE_TOKENS, end - first);
        float *reference = s->reference ? s->reference + (first - middle) * n_vocab : NULL;
        TK_TRY(tk_runner_forward(&s->runner, tokens + done, first + rows - done, is_reference ? reference : s->logits,
                                 rows, err));
        for (int row = 0; !is_reference && row < rows; row++)
            TK_TRY(score_token(s, s->logits + row * n_vocab, reference ? reference + row * n_vocab : NULL,
                               tokens[first + row + 1], err));
        done = first + rows;
    }
    return TK_OK;
}

static tk_status score_chunk(scorer *s, const perplexity_settings *settings, const int32_t *tokens, tk_error *err)
{
    if (!settings->against) return run_chunk(s, tokens, false, err);
    TK_TRY(follow(s, settings->against, false, err));
    TK_TRY(run_chunk(s, tokens, true, err));
    TK_TRY(follow(s, settings->planning.engine.policy, true, err));
    TK_TRY(run_chunk(s, tokens, false, err));
    /* A device may have been dropped during either run. */
    TK_TRY(follow(s, settings->against, false, err));
    return follow(s, settings->planning.engine.policy, true, err);
}

static tk_status print_result(const scorer *s, const perplexity_settings *settings, tk_error *err)
{
    const double mean = s->loss / s->n_scored, variance = TK_MAX(s->loss_squares / s->n_scored - mean * mean, 0);
    const double perplexity = exp(mean), error = perplexity * sqrt(variance / TK_MAX(s->n_scored - 1, 1));
    const double divergence = s->divergence / s->n_scored;
    if (!isfinite(error))
        return tk_fail(err, TK_INVALID, "the perplexity is too large to state: the model's weights may be damaged");

    if (settings->common.json) {
        json_t *result = json_pack("{s:f, s:i, s:f, s:i, s:i}", "perplexity", perplexity, "tokens", s->n_scored,
                                   "standard_error", error, "chunks", s->n_chunks, "context", s->chunk_tokens);
        if (settings->against) tk_json_put(&result, "kl", json_real(divergence));
        return tk_output_json(result, err);
    }
    tk_buffer lines = {0};
    tk_buffer_printf(&lines, "perplexity %.4f +/- %.4f (%d tokens scored in %d x %d)\n", perplexity, error, s->n_scored,
                     s->n_chunks, s->chunk_tokens);
    if (settings->against) tk_buffer_printf(&lines, "KL divergence from %s: %.6f\n", settings->against, divergence);
    return tk_output_buffer(&lines, err);
}

static tk_status score_text(scorer *s, const perplexity_settings *settings, tk_error *err)
{
    if (settings->against) TK_TRY(follow(s, settings->planning.engine.policy, true, err));
    tk_runner_announce(&s->runner, settings->common.model, &settings->planning);
    tk_output_wait("scoring");
    for (int i = 0; i < s->n_chunks; i++) {
        tk_output_progress("chunks", (uint64_t)i, (uint64_t)s->n_chunks);
        TK_TRY(score_chunk(s, settings, s->tokens.ids + i * s->chunk_tokens, err));
        if (i == 0) tk_output_release_notes();
    }
    return print_result(s, settings, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const perplexity_settings *settings = data;
    scorer s = {0};
    tk_buffer text = {0};
    tk_model_file *model_file = NULL;

    tk_status status = read_text(settings->file, &text, err);
    if (status == TK_OK) status = tk_locate_runnable(settings->common.model, &model_file, err);
    if (status == TK_OK) status = tokenize(&s, settings, model_file, &text, err);
    tk_buffer_free(&text);
    if (status == TK_OK) status = open_runner(&s, settings, model_file, err);
    if (status == TK_OK) status = score_text(&s, settings, err);

    status = tk_runner_close(&s.runner, status, err);
    tk_free(s.logits);
    tk_free(s.reference);
    tk_free(s.tokens.ids);
    tk_model_file_destroy(model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const perplexity_settings defaults = {
    .planning = {.engine.context = 512, .context_reason = "one chunk"},
    .max_chunks = -1,
};

const tk_command tk_perplexity_command = {
    .name = "perplexity",
    .operands = "MODEL -f FILE",
    .summary = "measure how well a model predicts a text",
    .details = "Cuts the text into chunks and scores the second half of each, as llama-perplexity does.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
