/* A job and the prefix cache: what it takes from there, what it leaves for others, and whose prefill it waits for. */
#include "engine/batch/scheduler_internal.h"

enum { MIN_SHARED = 16 }; /* tokens worth waiting a pass for */

/* Whether the job's hit is a second use that earns its tokens a place on the disk. A use with `no_store` counts neither
 * as the first nor as the second. `before` is what the job had; `in_memory` is what it had before the disk was asked.
 * Returns how many tokens have earned it, or 0. */
static int count_reuse(tk_scheduler *scheduler, const tk_job *job, int before, int in_memory)
{
    const tk_sequence *sequence = job->sequence;
    if (!scheduler->disk || sequence->no_store || sequence->length == before) return 0;
    if (sequence->length > in_memory) return sequence->length;
    const int n_storable = tk_prefix_cache_storable(scheduler->cache, sequence);
    return n_storable > before ? n_storable : 0; /* up to there, the job itself may have added them */
}

/* ---- Snapshots, for a model with recurrent layers */

/* Keeps one if the job has come to its place, or if it has ended its prompt or is leaving. */
static void keep_snapshot(tk_scheduler *scheduler, tk_job *job, bool is_pausing)
{
    const int length = job->sequence->state.length;
    const bool is_due = length == job->snapshot_at || (is_pausing && length >= job->n_kept + TK_SNAPSHOT_GAP);
    if (!is_due || length <= job->n_kept) return;
    tk_prefix_cache_add_snapshot(scheduler->cache, job->sequence);
    job->n_kept = length;
}

/* A conversation goes on from its latest snapshot, but the one after its system prompt is worth more. So that counts
 * as used too, in memory and on disk. */
static void use_first_snapshot(tk_scheduler *scheduler, const tk_job *job, bool stores)
{
    tk_sequence *start;
    tk_error unused;
    if (tk_sequence_create(scheduler->engine, &start, &unused) != TK_OK) return;
    start->salt = job->sequence->salt;
    tk_prefix_cache_resume(scheduler->cache, start, job->sequence->tokens, job->ends.first);
    if (stores) tk_prefix_disk_keep_snapshot(scheduler->disk, start, scheduler->prefill_ns);
    tk_sequence_destroy(start);
}

/* Takes the last snapshot short of the job's tokens, and decides where its next will be. */
static void resume(tk_scheduler *scheduler, tk_job *job, const int32_t *tokens, int n_tokens, int64_t load_until_ns)
{
    tk_sequence *sequence = job->sequence;
    const int before = sequence->state.length, most = n_tokens - 1;
    tk_prefix_cache_resume(scheduler->cache, sequence, tokens, most);
    const int in_memory = sequence->state.length;
    if (scheduler->disk && !job->has_tried_disk) {
        job->waits =
            tk_prefix_disk_resume(scheduler->disk, sequence, tokens, most, scheduler->prefill_ns, load_until_ns);
        job->has_tried_disk = !job->waits;
    }

    if (job->n_searched != n_tokens) job->ends = tk_find_message_ends(scheduler->tokenizer, tokens, n_tokens);
    job->n_searched = n_tokens;
    if (sequence->state.length > before) {
        job->n_kept = sequence->state.length;
        const bool stores = count_reuse(scheduler, job, before, in_memory) >= job->n_kept;
        tk_prefix_cache_add_snapshot(scheduler->cache, sequence);
        if (job->ends.first < job->n_kept) use_first_snapshot(scheduler, job, stores);
        if (stores && !job->preempted) tk_prefix_disk_keep_snapshot(scheduler->disk, sequence, scheduler->prefill_ns);
    }
    job->snapshot_at = tk_next_snapshot(&(tk_prompt_progress){
        .n_tokens = n_tokens,
        .ends = job->ends,
        .parting = tk_prefix_cache_match(scheduler->cache, sequence, tokens, most),
        .done = sequence->state.length,
        .kept = job->n_kept,
    });
}

/* ---- Window layers, whose pages are kept at the places where a recurrent model has its snapshots */

static bool has_windows(const tk_job *job)
{
    return tk_sequence_shape(job->sequence)->window;
}

static void resume_windows(tk_scheduler *scheduler, tk_job *job, const int32_t *tokens, int n_tokens,
                           int64_t load_until_ns)
{
    tk_sequence *sequence = job->sequence;
    const int most = n_tokens - 1;
    if (job->n_searched != n_tokens)
        tk_pin_snapshot_points(sequence, &(tk_prompt_progress){
                                             .n_tokens = n_tokens,
                                             .ends = tk_find_message_ends(scheduler->tokenizer, tokens, n_tokens),
                                             .parting = tk_prefix_cache_match(scheduler->cache, sequence, tokens, most),
                                         });
    job->n_searched = n_tokens;

    if (!job->lacks_window) job->n_before_loading = sequence->length;
    tk_prefix_cache_extend_windows(scheduler->cache, sequence, tokens, most);
    const int in_memory = sequence->length;
    if (scheduler->disk && !job->has_tried_disk) {
        job->waits = job->lacks_window = tk_prefix_disk_extend_windows(scheduler->disk, sequence, tokens, most,
                                                                       scheduler->prefill_ns, load_until_ns);
        job->has_tried_disk = !job->waits;
    }
    if (job->lacks_window || job->preempted || sequence->length <= job->n_before_loading) return;
    const int n_reused = count_reuse(scheduler, job, job->n_before_loading, in_memory);
    if (n_reused) job->n_reused = n_reused;
    tk_sequence_pin(sequence, n_reused); /* until the disk tier has heard of it */
}

/* ---- Pages, and every model */

/* Pages that are still being loaded count for nothing until the recurrent state or the window after them has come too.
 */
static int done_tokens(const tk_scheduler *scheduler, const tk_job *job)
{
    if (job->lacks_window) return job->n_before_loading;
    return scheduler->state_pages ? job->sequence->state.length : job->sequence->length;
}

void tk_scheduler_publish(tk_scheduler *scheduler, tk_job *job, bool all)
{
    const int length = job->sequence->length, n_tokens = all ? length : length - length % TK_PAGE_TOKENS;
    if (job->uses_cache && scheduler->state_pages) keep_snapshot(scheduler, job, all);
    if (!job->uses_cache || (!all && n_tokens <= job->n_published)) return;
    if (all && has_windows(job)) tk_sequence_snapshot(job->sequence);
    tk_prefix_cache_add(scheduler->cache, job->sequence, n_tokens);
    job->n_published = n_tokens;
    if (!all || scheduler->state_pages) return;
    if (scheduler->disk) tk_prefix_disk_keep(scheduler->disk, job->sequence, job->n_reused, scheduler->prefill_ns);
    job->n_reused = job->n_searched = 0;
    tk_sequence_unpin(job->sequence); /* the caches hold those pages now, and may evict them */
}

/* A recurrent state or a window is of use only if it is kept just where two prompts part. False if `older` is past
 * that. */
static bool keeps_for(const tk_job *job, tk_job *older)
{
    const int most = TK_MIN(tk_job_known_tokens(job) - 1, tk_job_known_tokens(older));
    const int parting = tk_common_tokens(tk_job_tokens(job), tk_job_tokens(older), most);
    if ((has_windows(job) ? older->n_published : older->sequence->length) >= parting) return false;
    if (has_windows(job))
        tk_sequence_pin(older->sequence, parting);
    else if (!older->snapshot_at || parting < older->snapshot_at)
        older->snapshot_at = parting;
    return true;
}

/* An older job that is about to compute what this one needs next, or NULL. */
static tk_job *find_leader(const tk_scheduler *scheduler, int index)
{
    const tk_job *job = scheduler->running[index];
    const int wanted = job->sequence->length + MIN_SHARED;
    for (int i = 0; i < index && wanted < tk_job_known_tokens(job); i++) {
        tk_job *older = scheduler->running[i];
        if (tk_job_shares_cache(job, older) && !tk_job_is_decoding(older) && !older->lacks_mask &&
            wanted <= tk_job_known_tokens(older) &&
            tk_common_tokens(tk_job_tokens(job), tk_job_tokens(older), wanted) == wanted &&
            (scheduler->state_pages || has_windows(job) ? keeps_for(job, older) : older->n_published < wanted))
            return older;
    }
    return NULL;
}

static void extend(tk_scheduler *scheduler, tk_job *job, int64_t load_until_ns)
{
    const int32_t *tokens = tk_job_tokens(job);
    const int most = tk_job_known_tokens(job) - 1; /* the last token gives the logits */
    tk_error unused;                               /* the pass will meet the same lack of memory */
    const int before = job->sequence->length;
    tk_prefix_cache_extend(scheduler->cache, job->sequence, tokens, most, &unused);
    const int in_memory = job->sequence->length;
    if (scheduler->disk)
        job->waits =
            tk_prefix_disk_extend(scheduler->disk, job->sequence, tokens, most, scheduler->prefill_ns, load_until_ns);
    const int n_reused = job->preempted ? 0 : count_reuse(scheduler, job, before, in_memory);
    if (n_reused) job->n_reused = n_reused;
}

void tk_scheduler_reuse(tk_scheduler *scheduler, int index, int64_t load_until_ns)
{
    tk_job *job = scheduler->running[index];
    job->waits = job->lacks_mask;
    job->snapshot_at = 0;
    job->rank = tk_job_missing_tokens(job);
    if (!job->uses_cache || job->waits || tk_job_missing_tokens(job) == 1 + job->n_to_replay) return;

    const int before = done_tokens(scheduler, job);
    if (scheduler->state_pages)
        resume(scheduler, job, tk_job_tokens(job), tk_job_known_tokens(job), load_until_ns);
    else if (has_windows(job))
        resume_windows(scheduler, job, tk_job_tokens(job), tk_job_known_tokens(job), load_until_ns);
    else
        extend(scheduler, job, load_until_ns);
    job->rank = tk_job_missing_tokens(job);
    tk_job *leader = find_leader(scheduler, index);
    if (leader) {
        job->waits = true;
        leader->rank = TK_MIN(leader->rank, job->rank);
    }
    const int done = done_tokens(scheduler, job);
    if (done <= before) return;

    tk_scheduler_publish(scheduler, job, false);
    if (!job->preempted) {
        job->n_cached += done - before;
        scheduler->counts.cached_tokens += (uint64_t)(done - before);
    }
    tk_job_post_progress(job);
}
