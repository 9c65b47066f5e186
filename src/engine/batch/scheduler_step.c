/* One step of the generation loop: end what was cancelled, start what fits, wait for masks, take what is cached, share
 * out one forward pass, find its pages, run it, and hand each job its logits. */
#include "base/clock.h"
#include "base/memory.h"
#include "engine/batch/scheduler_internal.h"

enum {
    SHARED_PASS_NS = 200000000,    /* how long prefill may hold up the other streams in one pass, */
    MIN_CHUNK = 32,                /* unless that is fewer tokens than this, which would waste the weights' reading */
    LOAD_SLICE_NS = 100000000,     /* and how long the disk may */
    MASK_WAIT_NS = 5000000,        /* and a job's mask, after which passes go on without that job */
    LONE_MASK_WAIT_NS = 100000000, /* for the mask of a right guess, where no other job is kept waiting */
    SCORED_BYTES = 32 << 20,       /* of logits in one pass, for the prompts that are scored */

    /* Several devices overlap best in a long pass, but a new request waits for its end. In simulation, the Ryzen AI
     * 350 gains up to 2,048 tokens, which take it a second, and the slower RK3588 gains little beyond 128. */
    OVERLAPPED_PASS_NS = 2000000000,
    MIN_OVERLAPPED_ROWS = 128,
    FIRST_OVERLAPPED_ROWS = 512, /* before any measure; also the least for experts, each of which sees only a few */
    MAX_OVERLAPPED_ROWS = 2048,
    OVERLAPPED_BATCHES = 4,
};

/* ---- A job's rows */

static bool is_scoring(const tk_job *job)
{
    return job->n_scored < job->n_to_score;
}

static int most_rows(const tk_job *job)
{
    if (is_scoring(job)) {
        const int share = SCORED_BYTES / (int)sizeof(float) / job->n_vocab / job->scheduler->n_running;
        return TK_MIN(tk_job_missing_tokens(job), TK_MAX(share, 1));
    }
    return job->snapshot_at ? job->snapshot_at - job->sequence->length : tk_job_missing_tokens(job);
}

/* ---- Starting and ending */

static void stop_running(tk_scheduler *scheduler, const tk_job *job)
{
    int n_kept = 0;
    for (int i = 0; i < scheduler->n_running; i++)
        if (scheduler->running[i] != job) scheduler->running[n_kept++] = scheduler->running[i];
    scheduler->n_running = n_kept;
}

/* The counts and the job's place come first, so that whoever sees its end finds them up to date. */
static void end(tk_scheduler *scheduler, tk_job *job, tk_status status, const tk_error *err)
{
    const bool cancelled = tk_generation_reply(job->generation)->finish == TK_FINISH_CANCELLED;
    tk_scheduler_metrics *counts = &scheduler->counts;
    ++*(status != TK_OK ? &counts->failed : cancelled ? &counts->cancelled : &counts->completed);
    if (status == TK_OK) tk_scheduler_publish(scheduler, job, true);
    tk_job_stop_guessing(job);
    tk_sequence_destroy(job->sequence);
    job->sequence = NULL;
    stop_running(scheduler, job);
    scheduler->crowded = false;
    tk_scheduler_show_counts(scheduler, 1);
    tk_job_post_end(job, status, err);
    tk_job_drop(job);
}

static void end_cancelled_job(tk_scheduler *scheduler, tk_job *job)
{
    tk_error err;
    end(scheduler, job, tk_generation_cancel(job->generation, &err), &err);
}

void tk_scheduler_end_cancelled(tk_scheduler *scheduler)
{
    for (int i = scheduler->n_running - 1; i >= 0; i--)
        if (tk_job_is_cancelled(scheduler->running[i])) end_cancelled_job(scheduler, scheduler->running[i]);

    tk_jobs unchecked = STAILQ_HEAD_INITIALIZER(unchecked);
    STAILQ_CONCAT(&unchecked, &scheduler->queue);
    for (tk_job *job; (job = STAILQ_FIRST(&unchecked));) {
        STAILQ_REMOVE_HEAD(&unchecked, link);
        if (tk_job_is_cancelled(job))
            end_cancelled_job(scheduler, job);
        else
            STAILQ_INSERT_TAIL(&scheduler->queue, job, link);
    }
}

/* The pages for what the job knows, one to grow into and two recurrent states, less those it shares with the first
 * n_others running. */
static size_t pages_wanted(const tk_scheduler *scheduler, const tk_job *job, int n_others)
{
    int shared = 0;
    for (int i = 0; i < n_others; i++) {
        const tk_job *other = scheduler->running[i];
        if (!tk_job_shares_cache(job, other)) continue;
        const int most = TK_MIN(tk_job_known_tokens(job) - 1, tk_job_known_tokens(other));
        const int common = tk_common_tokens(tk_job_tokens(job), tk_job_tokens(other), most);
        shared = TK_MAX(shared, common);
    }
    const tk_kv_shape *shape = tk_sequence_shape(job->sequence);
    const int step = tk_engine_describe(scheduler->engine)->micro_batch;
    return tk_kv_pages_for(shape, tk_job_known_tokens(job) + TK_PAGE_TOKENS, step) +
           2 * (size_t)scheduler->state_pages - (size_t)(shape->has_full ? shared / TK_PAGE_TOKENS : 0);
}

/* Replies are not reserved for: most are far shorter than their limit, and pre-emption covers the rest. */
static bool fits(const tk_scheduler *scheduler, const tk_job *job)
{
    if (scheduler->n_running == 0) return true;
    if (scheduler->n_running == scheduler->max_streams || scheduler->crowded) return false;
    if (job->policy != scheduler->running[0]->policy) return false;
    size_t n_pages = pages_wanted(scheduler, job, scheduler->n_running);
    for (int i = 0; i < scheduler->n_running; i++) n_pages += pages_wanted(scheduler, scheduler->running[i], i);
    return n_pages <= tk_kv_pool_usage(scheduler->pool).max_pages;
}

/* A pass has one policy, which the job that starts on an idle engine sets. False if that fails, which ends the job. */
static bool take_policy(tk_scheduler *scheduler, tk_job *job)
{
    if (scheduler->n_running > 0 || !job->policy) return true;
    tk_error err;
    const tk_status status = tk_engine_set_policy(scheduler->engine, job->policy, &err);
    if (status != TK_OK) end(scheduler, job, status, &err);
    return status == TK_OK;
}

static void admit(tk_scheduler *scheduler)
{
    for (tk_job *job; (job = STAILQ_FIRST(&scheduler->queue)) && fits(scheduler, job);) {
        STAILQ_REMOVE_HEAD(&scheduler->queue, link);
        if (!take_policy(scheduler, job)) continue;
        scheduler->running[scheduler->n_running++] = job;
        if (!job->started_ns) job->started_ns = tk_now_ns();
    }
}

/* Its pages stay in the cache for as long as the others leave them there. */
static void preempt_youngest(tk_scheduler *scheduler)
{
    tk_job *job = scheduler->running[--scheduler->n_running];
    tk_scheduler_publish(scheduler, job, true);
    tk_job_stop_guessing(job);
    tk_sequence_truncate(job->sequence, 0);
    job->n_published = job->n_kept = 0;
    job->has_tried_disk = job->lacks_window = false;
    job->preempted = true;
    STAILQ_INSERT_HEAD(&scheduler->queue, job, link);
    scheduler->crowded = true;
    scheduler->counts.preempted++;
}

/* ---- Sharing out a pass */

/* A mask is waited for once, briefly. After that it is waited for only while there is nothing else to run. */
static void wait_for_masks(const tk_scheduler *scheduler)
{
    bool is_idle = true;
    for (int i = 0; i < scheduler->n_running; i++) is_idle &= scheduler->running[i]->lacks_mask;
    const int64_t deadline_ns = tk_now_ns() + MASK_WAIT_NS;
    for (int i = 0; i < scheduler->n_running; i++) {
        tk_job *job = scheduler->running[i];
        job->lacks_mask = !tk_job_wait_for_mask(job, job->lacks_mask && !is_idle ? 0 : deadline_ns);
        is_idle &= job->lacks_mask;
    }
}

/* The size is only ever halved, so that few plans have to be made. */
static int overlapped_rows(const tk_scheduler *scheduler, int micro_batch)
{
    const bool is_measured = scheduler->prefill_ns > 0, has_experts = tk_engine_model(scheduler->engine)->experts.count;
    const int least = is_measured && !has_experts ? MIN_OVERLAPPED_ROWS : FIRST_OVERLAPPED_ROWS;
    int rows = TK_MAX(micro_batch, TK_MIN(micro_batch * OVERLAPPED_BATCHES, MAX_OVERLAPPED_ROWS));
    while (rows / 2 >= least && (!is_measured || rows * scheduler->prefill_ns > OVERLAPPED_PASS_NS)) rows /= 2;
    return rows;
}

static int prefill_rows(const tk_scheduler *scheduler, int n_decoding, int n_prefilling, int shortest)
{
    const tk_engine_info *info = tk_engine_describe(scheduler->engine);
    if (scheduler->is_solo) return info->context;
    const bool overlaps = info->devices_in_use & (info->devices_in_use - 1);
    int most = overlaps ? overlapped_rows(scheduler, info->micro_batch) : info->micro_batch;
    if (scheduler->row_limit) most = TK_MIN(most, scheduler->row_limit);
    if (n_decoding + n_prefilling == 1) return most;
    const int room = TK_MIN(most, TK_MAX(info->micro_batch - n_decoding, TK_CEIL_DIV(info->micro_batch, 2)));
    const double in_time = scheduler->prefill_ns > 0 ? SHARED_PASS_NS / scheduler->prefill_ns : 0;
    const int chunk = (int)TK_MIN(TK_MAX(in_time, MIN_CHUNK), room);
    return n_decoding || shortest <= chunk ? chunk : room;
}

static tk_job *shortest_unserved(const tk_scheduler *scheduler)
{
    tk_job *shortest = NULL;
    for (int i = 0; i < scheduler->n_running; i++) {
        tk_job *job = scheduler->running[i];
        if (!job->waits && job->n_rows < most_rows(job) && (!shortest || job->rank < shortest->rank)) shortest = job;
    }
    return shortest;
}

/* Every decode gets its row. Prefills are served shortest first, so that a question does not wait behind a book; the
 * oldest has a quarter whatever comes. */
static void share_out(const tk_scheduler *scheduler)
{
    int n_decoding = 0, n_prefilling = 0;
    tk_job *oldest = NULL;
    for (int i = 0; i < scheduler->n_running; i++) {
        tk_job *job = scheduler->running[i];
        job->n_rows = tk_job_is_decoding(job) && !job->waits ? 1 + job->n_to_replay : 0;
        n_decoding += job->n_rows;
        if (job->n_rows || job->waits) continue;
        if (!n_prefilling++) oldest = job;
    }
    if (!oldest) return;
    int left = prefill_rows(scheduler, n_decoding, n_prefilling, shortest_unserved(scheduler)->rank);
    oldest->n_rows = TK_MIN(TK_CEIL_DIV(left, 4), most_rows(oldest));
    left -= oldest->n_rows;
    for (tk_job *job; left && (job = shortest_unserved(scheduler));) {
        const int more = TK_MIN(left, most_rows(job) - job->n_rows);
        job->n_rows += more;
        left -= more;
    }
}

static void encode_images(tk_scheduler *scheduler)
{
    scheduler->overlap.n_rows = 0;
    for (int i = scheduler->n_running - 1; i >= 0; i--) {
        tk_job *job = scheduler->running[i];
        tk_error err;
        const tk_status status = job->n_rows ? tk_scheduler_encode(scheduler, job, &err) : TK_OK;
        if (status != TK_OK) job->n_rows = 0;
        if (status != TK_OK && !tk_job_is_cancelled(job)) end(scheduler, job, status, &err);
    }
}

static bool lacks_pages(const tk_scheduler *scheduler)
{
    size_t n_pages = 0;
    for (int i = 0; i < scheduler->n_running; i++)
        n_pages += tk_sequence_pages_needed(scheduler->running[i]->sequence, scheduler->running[i]->n_rows);
    return !tk_kv_pool_reserve(scheduler->pool, n_pages);
}

static bool evict_enough(tk_scheduler *scheduler)
{
    while (lacks_pages(scheduler))
        if (!tk_prefix_cache_evict(scheduler->cache)) return false;
    return true;
}

/* Gives up the cheapest things first. The pool holds a whole context, so a job that is alone in it always fits. */
static void find_pages(tk_scheduler *scheduler)
{
    while (!evict_enough(scheduler)) {
        if (scheduler->disk) tk_prefix_disk_release(scheduler->disk, true);
        if (evict_enough(scheduler)) return;
        if (scheduler->n_running == 1) {
            tk_prefix_cache_clear(scheduler->cache);
            return;
        }
        preempt_youngest(scheduler);
    }
}

/* ---- Running it */

static void gather(const tk_scheduler *scheduler, tk_batch *out)
{
    for (int i = 0; i < scheduler->n_running; i++) {
        tk_job *job = scheduler->running[i];
        if (!job->n_rows) continue;
        tk_input input = tk_generation_input(job->generation);
        if (job->n_rows < input.n_tokens) input.n_outputs = 0;
        if (is_scoring(job)) input.n_outputs = job->n_rows;
        input.n_tokens = job->n_rows;
        out->n_outputs += input.n_outputs;
        out->jobs[out->count] = job;
        out->inputs[out->count++] = input;
        out->n_rows += job->n_rows;
        if (!tk_job_is_decoding(job)) out->n_prefill_rows += job->n_rows;
    }
}

static void count_pass(tk_scheduler *scheduler, const tk_batch *done, int64_t took_ns)
{
    tk_scheduler_metrics *counts = &scheduler->counts;
    const double row_ns = (double)took_ns / done->n_rows;
    counts->passes++;
    counts->pass_inputs += (uint64_t)done->count;
    counts->prompt_tokens += (uint64_t)done->n_prefill_rows;
    counts->prompt_seconds += row_ns * done->n_prefill_rows / 1e9;
    counts->generation_seconds += row_ns * (done->n_rows - done->n_prefill_rows) / 1e9;
    /* Fewer rows mostly time the reading of the weights, and a pass beside the tower times that too. */
    if (done->n_prefill_rows >= MIN_CHUNK && !scheduler->overlap.n_rows)
        scheduler->prefill_ns = scheduler->prefill_ns > 0 ? (scheduler->prefill_ns + row_ns) / 2 : row_ns;
}

/* A pass that is abandoned leaves nothing. Shorter ones let the tries of an impatient client add up. */
static void limit_rows(tk_scheduler *scheduler, const tk_batch *tried, tk_status status)
{
    if (status == TK_CANCELLED && tried->n_prefill_rows > MIN_CHUNK)
        scheduler->row_limit = TK_MAX(tried->n_prefill_rows / 2, MIN_CHUNK);
    else if (status == TK_OK && tried->n_prefill_rows)
        scheduler->row_limit = scheduler->row_limit < TK_MAX_MICRO_BATCH ? 2 * scheduler->row_limit : 0;
}

/* Scores the prompt's tokens that the rows predict, except those that were scored before a pre-emption. */
static tk_status score(tk_job *job, const float *logits, int n_rows, tk_error *err)
{
    const int first = job->sequence->length - n_rows + 1;
    for (int position = TK_MAX(first, job->n_scored + 1); position < first + n_rows && is_scoring(job); position++)
        TK_TRY(tk_job_score(job, position, logits + (size_t)(position - first) * job->n_vocab, err));
    return TK_OK;
}

/* Chooses a token from the first row, and from each later one for as long as the guesses were right. */
static tk_status choose(tk_job *job, const float *logits, tk_error *err)
{
    const int64_t wait_ns = job->scheduler->n_running == 1 ? LONE_MASK_WAIT_NS : MASK_WAIT_NS;
    for (;; logits += job->n_vocab) {
        TK_TRY(tk_job_accept(job, logits, err));
        if (!tk_generation_guessed_right(job->generation)) return TK_OK;
        if (!tk_job_wait_for_mask(job, tk_now_ns() + wait_ns)) break;
    }
    tk_generation_drop_guesses(job->generation);
    return TK_OK;
}

static void advance(tk_scheduler *scheduler, const tk_batch *work, int index, const float *logits)
{
    tk_job *job = work->jobs[index];
    const int n_logits = work->inputs[index].n_outputs;
    const tk_reply *reply = tk_generation_reply(job->generation);
    const int n_before = reply->n_tokens;
    const bool has_all_tokens = tk_job_missing_tokens(job) <= 0; /* guesses take it below zero */
    tk_error err;
    tk_status status = TK_OK;
    if (n_before == 0) tk_job_post_progress(job);
    if (is_scoring(job)) {
        status = score(job, logits, n_logits, &err);
        logits += (size_t)(n_logits - 1) * job->n_vocab;
    }
    if (status == TK_OK && has_all_tokens) status = choose(job, logits, &err);
    scheduler->counts.generated_tokens += (uint64_t)(reply->n_tokens - n_before);
    if (work->may_guess) tk_scheduler_settle_guesses(scheduler, work, index, reply->n_tokens - n_before);
    if (status != TK_OK || reply->finish != TK_FINISH_NONE) {
        end(scheduler, job, status, &err);
        return;
    }
    if (has_all_tokens) job->n_to_replay = tk_job_missing_tokens(job) - 1;
    tk_scheduler_publish(scheduler, job, has_all_tokens && n_before == 0);
}

static tk_status reserve_logits(tk_scheduler *scheduler, int n_rows, tk_error *err)
{
    if (n_rows <= scheduler->n_logit_rows) return TK_OK;
    float *logits = tk_calloc((size_t)n_rows, (size_t)tk_engine_model(scheduler->engine)->n_vocab * sizeof *logits);
    if (!logits) return tk_fail_memory(err, "making room for logits");
    tk_free(scheduler->logits);
    scheduler->logits = logits;
    scheduler->n_logit_rows = n_rows;
    return TK_OK;
}

static void run_pass(tk_scheduler *scheduler)
{
    tk_batch work = {0};
    gather(scheduler, &work);
    if (!work.count) return;
    tk_scheduler_set_pass(scheduler, work.jobs, work.count);
    const int64_t start_ns = tk_now_ns();
    const tk_plan *plan = tk_scheduler_guess(scheduler, &work);
    float *hidden = tk_scheduler_want_hidden(scheduler, &work);
    tk_error err;
    tk_status status = reserve_logits(scheduler, work.n_outputs, &err);
    const tk_pass pass = {
        .inputs = work.inputs,
        .n_inputs = work.count,
        .logits = scheduler->logits,
        .multiply_adds = work.multiply_adds,
        .cancel = scheduler->cancel,
        .plan = plan,
        .hidden = hidden,
        .guest = work.guest,
    };
    if (status == TK_OK)
        status = scheduler->overlap.n_rows ? tk_scheduler_forward_beside_tiles(scheduler, work.jobs[0], &pass, &err)
                                           : tk_engine_forward(scheduler->engine, &pass, &err);
    if (status == TK_OK && work.may_guess) tk_scheduler_time_guesses(scheduler, &work);
    if (status == TK_OK && hidden) tk_scheduler_pass_on_hidden(scheduler, &work);
    if (status == TK_OK) count_pass(scheduler, &work, tk_now_ns() - start_ns);
    limit_rows(scheduler, &work, status);
    tk_scheduler_set_pass(scheduler, NULL, 0);

    const float *logits = scheduler->logits;
    for (int i = 0; i < work.count; i++) {
        tk_job *job = work.jobs[i];
        if (status != TK_OK) {
            if (!tk_job_is_cancelled(job)) end(scheduler, job, status, &err);
            continue;
        }
        double *share = tk_generation_work(job->generation);
        for (int device = 0; device < TK_MAX_DEVICES; device++)
            share[device] += work.multiply_adds[device] * job->n_rows / work.n_rows;
        const float *own = logits;
        logits += (size_t)work.inputs[i].n_outputs * job->n_vocab;
        advance(scheduler, &work, i, own);
    }
}

void tk_scheduler_step(tk_scheduler *scheduler)
{
    if (scheduler->disk) tk_prefix_disk_release(scheduler->disk, false);
    tk_scheduler_end_cancelled(scheduler);
    tk_scheduler_limit_memory(scheduler);
    admit(scheduler);
    wait_for_masks(scheduler);
    const int64_t load_until_ns = tk_now_ns() + LOAD_SLICE_NS;
    for (int i = 0; i < scheduler->n_running; i++) tk_scheduler_reuse(scheduler, i, load_until_ns);
    /* A solo caller has no use for what its latest prompt does not start with. */
    const bool is_starting = scheduler->is_solo && scheduler->n_running && !scheduler->running[0]->n_rows;
    while (is_starting && tk_prefix_cache_evict(scheduler->cache)) continue;
    share_out(scheduler);
    encode_images(scheduler);
    find_pages(scheduler);
    tk_scheduler_show_counts(scheduler, 0);
    run_pass(scheduler);
}
