/* Guesses in a step: adds them to a pass in which every job decodes, and afterwards counts what they gained. */
#include "base/memory.h"
#include "engine/batch/scheduler_internal.h"
#include "engine/draft/draft_model.h"
#include "engine/draft/head.h"

static double seconds_since(const tk_scheduler *scheduler, int64_t start_ns)
{
    return (double)(tk_engine_now_ns(scheduler->engine) - start_ns) * 1e-9;
}

/* A job that gets none for lack of memory does without. */
static tk_drafter *drafter_of(tk_scheduler *scheduler, tk_job *job)
{
    if (job->drafter) return job->drafter;
    int capacity;
    int32_t *tokens = tk_generation_tokens(job->generation, &capacity);
    job->drafter = tk_drafter_create(tokens, tk_job_known_tokens(job), capacity);
    tk_drafting *drafting = &scheduler->drafting;
    if (!job->drafter || !drafting->engine) return job->drafter;
    tk_sampler *sampler = tk_generation_sampler(job->generation);
    const tk_prefix_id *salt = job->uses_cache ? &job->sequence->salt : NULL;
    if (tk_head_prompt_rows(drafting)) {
        job->head = tk_head_source(drafting, sampler, job->sequence);
        tk_drafter_add_source(job->drafter, job->head);
    } else {
        tk_drafter_add_source(job->drafter, tk_draft_model_source(drafting, sampler, salt));
    }
    return job->drafter;
}

void tk_job_stop_guessing(tk_job *job)
{
    tk_drafter_destroy(job->drafter);
    job->drafter = NULL;
    job->head = NULL;
    job->n_to_replay = 0;
}

static bool has_pages_for_guesses(const tk_scheduler *scheduler, const tk_batch *work)
{
    size_t n_pages = (size_t)work->count * (size_t)scheduler->state_pages; /* for snapshots */
    for (int i = 0; i < work->count; i++)
        n_pages += tk_sequence_pages_needed(work->jobs[i]->sequence, work->inputs[i].n_tokens + TK_MAX_DRAFT);
    return tk_kv_pool_reserve(scheduler->pool, n_pages);
}

/* The token that ends a reply is never an input. */
static int room_for_guesses(const tk_job *job)
{
    int capacity;
    tk_generation_tokens(job->generation, &capacity);
    return capacity - tk_job_known_tokens(job) - 1;
}

static void add_guesses(tk_scheduler *scheduler, tk_batch *work, int index, bool has_pages)
{
    tk_job *job = work->jobs[index];
    tk_input *input = &work->inputs[index];
    const int n_known = tk_job_known_tokens(job);
    int most = room_for_guesses(job);
    if (!has_pages) most = TK_MIN(most, TK_ROUND_UP(n_known, TK_PAGE_TOKENS) - n_known);
    if (!drafter_of(scheduler, job)) return;

    /* The CPU can keep a recurrent state from just before the guesses. Otherwise the last one is from before the pass.
     */
    const bool keeps_state = scheduler->state_pages && has_pages && tk_checker_stays_on_cpu(&scheduler->checker);
    const tk_guess_budget budget =
        tk_checker_budget(&scheduler->checker, work->n_rows + work->n_guesses, keeps_state ? 0 : input->n_tokens, most);
    const int n_guesses = tk_drafter_guess(job->drafter, n_known, &budget);
    if (n_guesses && scheduler->state_pages) tk_sequence_snapshot(job->sequence);
    if (n_guesses && keeps_state) tk_sequence_snapshot_ahead(job->sequence, input->n_tokens);
    input->n_tokens += n_guesses;
    input->n_outputs += n_guesses;
    work->n_outputs += n_guesses;
    work->n_guesses += n_guesses;
}

const tk_plan *tk_scheduler_guess(tk_scheduler *scheduler, tk_batch *work)
{
    work->may_guess =
        !work->n_prefill_rows && tk_checker_begin(&scheduler->checker, work->jobs[0]->sequence, work->count);
    if (!work->may_guess) return NULL;
    work->guessing_ns = tk_engine_now_ns(scheduler->engine);
    const bool has_pages = has_pages_for_guesses(scheduler, work);
    for (int i = 0; i < work->count; i++) add_guesses(scheduler, work, i, has_pages);
    const int n_rows = work->n_rows + work->n_guesses;
    work->guest = tk_ahead_guest(&scheduler->ahead, work->count == 1 ? work->jobs[0]->drafter : NULL, n_rows);
    const tk_plan *plan = n_rows > work->count ? tk_checker_plan(&scheduler->checker, n_rows) : NULL;
    work->checking_ns = tk_engine_now_ns(scheduler->engine);
    return plan;
}

float *tk_scheduler_want_hidden(tk_scheduler *scheduler, tk_batch *work)
{
    const int n_wanted = tk_head_prompt_rows(&scheduler->drafting);
    if (!n_wanted) return NULL;
    size_t n_rows = 0;
    for (int i = 0; i < work->count; i++) {
        tk_input *input = &work->inputs[i];
        const int n_after = tk_job_missing_tokens(work->jobs[i]) - input->n_tokens;
        if (!tk_job_is_decoding(work->jobs[i]) && room_for_guesses(work->jobs[i]) > 1)
            input->n_hidden = TK_MIN(n_wanted - n_after, input->n_tokens);
        n_rows += (size_t)tk_input_hidden_rows(input);
    }
    const size_t n_floats = n_rows * (size_t)tk_engine_model(scheduler->engine)->width;
    if (tk_reserve(&scheduler->hidden, &scheduler->hidden_capacity, n_floats + 1, sizeof(float)))
        return scheduler->hidden;
    for (int i = 0; i < work->count; i++) work->inputs[i].n_hidden = 0;
    return NULL;
}

void tk_scheduler_pass_on_hidden(tk_scheduler *scheduler, const tk_batch *work)
{
    const float *rows = scheduler->hidden;
    for (int i = 0; i < work->count; i++) {
        tk_job *job = work->jobs[i];
        const int n_rows = tk_input_hidden_rows(&work->inputs[i]);
        if (n_rows && drafter_of(scheduler, job) && job->head)
            tk_head_hear(job->head, job->sequence->length - n_rows, rows, n_rows);
        rows += (size_t)n_rows * (size_t)tk_engine_model(scheduler->engine)->width;
    }
}

void tk_scheduler_time_guesses(tk_scheduler *scheduler, tk_batch *work)
{
    const double pass_s = seconds_since(scheduler, work->checking_ns) - tk_ahead_delay_s(&scheduler->ahead);
    work->step_s = seconds_since(scheduler, work->guessing_ns);
    work->plain_s = tk_checker_observe(&scheduler->checker, work->n_rows + work->n_guesses, pass_s, work->step_s);
}

void tk_scheduler_settle_guesses(tk_scheduler *scheduler, const tk_batch *work, int index, int n_tokens)
{
    tk_job *job = work->jobs[index];
    tk_checker_count_tokens(&scheduler->checker, n_tokens);
    /* A pass without guesses has lost nothing, however long it took. */
    const bool is_plain = work->n_rows + work->n_guesses == work->count;
    const double guessing_s = (double)(work->checking_ns - work->guessing_ns) * 1e-9;
    const double saved_s = is_plain ? -guessing_s : n_tokens * work->plain_s - work->step_s;
    tk_generation_count_guesses(job->generation, work->inputs[index].n_outputs - 1, saved_s * 1e3);
    if (scheduler->state_pages) tk_sequence_forget_snapshot(job->sequence);
}
