/* troika perplexity: how well the model predicts a text, by llama-perplexity's method so that the figures compare.
 *
 * The text is cut into chunks as long as the context, and what is left over is not used. Each chunk starts from an
 * empty context, with BOS in place of its first token if the model asks for one. The tokens after its middle one are
 * scored, so each has at least half a context before it. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "cli/command.h"
#include "cli/input.h"
#include "cli/locate.h"
#include "cli/output.h"
#include "cli/planning.h"
#include "engine/logits.h"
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
    tk_runner runners[2]; /* the second is for --against */
    float *logits[2];
    int n_runners, n_vocab;

    tk_tokens tokens;
    int chunk_tokens, n_chunks;

    int n_scored;
    double loss, loss_squares, divergence; /* sums over the scored tokens */
} scorer;

#define FIELD(name) offsetof(perplexity_settings, name)

static const tk_option options[] = {
    {"-f, --file", "TEXT", tk_option_text, FIELD(file), .help = "the file to score; - is standard input"},
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), MIN_CHUNK_TOKENS, "tokens in a chunk"),
    {"--chunks", "N", tk_option_int, FIELD(max_chunks), "score only the first N chunks; -1 for all", -1, INT_MAX},
    {"--against", "POLICY", tk_option_text, FIELD(against), .help = "also give the KL divergence from this policy"},
    {0},
};

/* The plan of the first or second runner. Two share the one budget. */
static tk_planning plan_runner(const perplexity_settings *settings, int index)
{
    tk_planning planning = settings->planning;
    if (settings->against) planning.engine.memory_bytes = TK_CEIL_DIV(planning.engine.memory_bytes, 2);
    if (index == 1) {
        planning.engine.policy = settings->against;
        planning.trace_path = NULL;
    }
    return planning;
}

static tk_status prepare(void *data, tk_error *err)
{
    const perplexity_settings *settings = data;
    if (!settings->file) return tk_fail(err, TK_INVALID, "perplexity needs -f TEXT, the file to score");
    if (settings->max_chunks == 0) return tk_fail(err, TK_INVALID, "--chunks 0 leaves nothing to score");
    TK_TRY(tk_planning_check(&settings->planning, err));
    if (!settings->against) return TK_OK;
    const tk_planning other = plan_runner(settings, 1);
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

static tk_status tokenize(scorer *s, const perplexity_settings *settings, const tk_checkpoint *checkpoint,
                          const tk_buffer *text, tk_error *err)
{
    tk_tokenizer *tokenizer;
    TK_TRY(tk_tokenizer_create(checkpoint, &tokenizer, err));
    /* All of it is quoted, so a control token's spelling is scored as text. */
    const tk_prompt prompt = {.text = *text, .quoted = &(tk_byte_range){0, text->size}, .n_quoted = 1};
    tk_status status = tk_tokenizer_encode(tokenizer, &prompt, true, &s->tokens, err);
    if (status == TK_OK) status = cut_into_chunks(s, settings, err);
    if (status == TK_OK && tk_tokenizer_adds_bos(tokenizer))
        for (int i = 0; i < s->n_chunks; i++) s->tokens.ids[i * s->chunk_tokens] = tk_tokenizer_bos(tokenizer);
    tk_tokenizer_destroy(tokenizer);
    return status;
}

static tk_status open_runners(scorer *s, const perplexity_settings *settings, const tk_checkpoint *checkpoint,
                              tk_error *err)
{
    for (int i = 0; i < s->n_runners; i++) {
        tk_planning planning = plan_runner(settings, i);
        planning.engine.context = s->chunk_tokens;
        TK_TRY(tk_runner_open(&s->runners[i], checkpoint, &planning, err));
        s->n_vocab = tk_engine_model(s->runners[i].engine)->n_vocab;
        s->logits[i] = tk_calloc((size_t)s->n_vocab, PIECE_TOKENS * sizeof(float));
        if (!s->logits[i]) return tk_fail_memory(err, "making room for the logits");
    }
    return TK_OK;
}

static tk_status score_token(scorer *s, int row, int32_t token, tk_error *err)
{
    const size_t start = (size_t)row * (size_t)s->n_vocab;
    for (int i = 0; i < s->n_runners; i++) TK_TRY(tk_logits_check(s->logits[i] + start, s->n_vocab, err));
    if (token >= s->n_vocab)
        return tk_fail(err, TK_INVALID, "the tokenizer gave token %d, but the model's ids are 0 to %d", token,
                       s->n_vocab - 1);
    const float *logits = s->logits[0] + start;
    const double loss = tk_logits_log_total(logits, s->n_vocab) - logits[token];
    s->n_scored++;
    s->loss += loss;
    s->loss_squares += loss * loss;
    if (s->n_runners == 2) s->divergence += tk_logits_divergence(s->logits[1] + start, logits, s->n_vocab);
    return TK_OK;
}

static tk_status score_chunk(scorer *s, const int32_t *tokens, tk_error *err)
{
    for (int i = 0; i < s->n_runners; i++) tk_sequence_truncate(s->runners[i].sequence, 0);
    /* Position p's logits score token p + 1. The first pass also brings the half that is not scored. */
    const int end = s->chunk_tokens - 1;
    for (int done = 0, first = s->chunk_tokens / 2; first < end; first = done) {
        const int rows = TK_MIN(PIECE_TOKENS, end - first);
        for (int i = 0; i < s->n_runners; i++)
            TK_TRY(tk_runner_forward(&s->runners[i], tokens + done, first + rows - done, s->logits[i], rows, err));
        for (int row = 0; row < rows; row++) TK_TRY(score_token(s, row, tokens[first + row + 1], err));
        done = first + rows;
    }
    return TK_OK;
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
        if (settings->against && json_object_set_new(result, "kl", json_real(divergence)) != 0) {
            json_decref(result);
            result = NULL;
        }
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
    tk_runner_announce(&s->runners[0], settings->common.model, &settings->planning);
    tk_output_wait("scoring");
    for (int i = 0; i < s->n_chunks; i++) {
        tk_output_progress("chunks", (uint64_t)i, (uint64_t)s->n_chunks);
        TK_TRY(score_chunk(s, s->tokens.ids + i * s->chunk_tokens, err));
        if (i == 0) tk_output_release_notes();
    }
    return print_result(s, settings, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const perplexity_settings *settings = data;
    scorer s = {.n_runners = settings->against ? 2 : 1};
    tk_buffer text = {0};
    tk_checkpoint *checkpoint = NULL;

    tk_status status = read_text(settings->file, &text, err);
    if (status == TK_OK) status = tk_locate_runnable(settings->common.model, &checkpoint, err);
    if (status == TK_OK) status = tokenize(&s, settings, checkpoint, &text, err);
    tk_buffer_free(&text);
    if (status == TK_OK) status = open_runners(&s, settings, checkpoint, err);
    if (status == TK_OK) status = score_text(&s, settings, err);

    for (int i = 0; i < s.n_runners; i++) {
        status = tk_runner_close(&s.runners[i], status, err);
        tk_free(s.logits[i]);
    }
    tk_free(s.tokens.ids);
    tk_checkpoint_destroy(checkpoint);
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
    .operands = "MODEL -f TEXT",
    .summary = "measure how well a model predicts a text",
    .details = "Cuts the text into chunks and scores the second half of each, as llama-perplexity does.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
