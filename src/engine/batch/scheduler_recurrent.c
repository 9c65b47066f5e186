/* The prefix cache for a model with recurrent layers: a job starts from a snapshot, and leaves some for others. */
#include "engine/batch/scheduler_internal.h"

void tk_scheduler_keep_snapshot(tk_scheduler *scheduler, tk_job *job, bool is_pausing)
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

void tk_scheduler_resume(tk_scheduler *scheduler, tk_job *job, const int32_t *tokens, int n_tokens,
                         int64_t load_until_ns)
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
        const bool stores = tk_scheduler_count_reuse(scheduler, job, before, in_memory) >= job->n_kept;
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
