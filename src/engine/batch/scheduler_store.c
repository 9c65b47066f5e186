/* Hands the latest prefixes to the disk tier as the scheduler ends, so that the model finds them when it is loaded
 * again. */
#include "engine/batch/scheduler_internal.h"
#include "engine/cache/snapshot_points.h"

/* Another model may be waiting for the memory, so this is enough for a few conversations and no more. */
enum { MAX_STORED_PREFIXES = 8 };

static void store(void *context, tk_prefix_id salt, const int32_t *tokens, int n_tokens)
{
    tk_scheduler *scheduler = context;
    tk_sequence *sequence;
    tk_error unused;
    if (tk_sequence_create(scheduler->engine, &sequence, &unused) != TK_OK) return;
    sequence->salt = salt;
    if (scheduler->state_pages) {
        tk_prefix_cache_resume(scheduler->cache, sequence, tokens, n_tokens);
        tk_prefix_disk_keep_snapshot(scheduler->disk, sequence, scheduler->prefill_ns);
    } else {
        if (tk_sequence_shape(sequence)->window) {
            const tk_message_ends ends = tk_find_message_ends(scheduler->tokenizer, tokens, n_tokens);
            tk_pin_snapshot_points(sequence, &(tk_prompt_progress){.n_tokens = n_tokens, .ends = ends});
            tk_prefix_cache_extend_windows(scheduler->cache, sequence, tokens, n_tokens);
            tk_sequence_pin(sequence, sequence->length);
        } else {
            tk_prefix_cache_extend(scheduler->cache, sequence, tokens, n_tokens, &unused);
        }
        tk_prefix_disk_keep(scheduler->disk, sequence, sequence->length, scheduler->prefill_ns);
    }
    tk_sequence_destroy(sequence);
}

void tk_scheduler_store_prefixes(tk_scheduler *scheduler)
{
    tk_prefix_cache_visit_latest(scheduler->cache, MAX_STORED_PREFIXES, store, scheduler);
}
