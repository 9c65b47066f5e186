#include "service/route/residency.h"

#include <limits.h>
#include <string.h>

#define XXH_INLINE_ALL /* the pieces hashed are short, so a call would cost as much as the work */
#include <xxhash.h>

#include "base/util.h"

enum {
    FIRST_SPACING = 64,
    MARKS_PER_DOUBLING = 32,
    NO_MARK = 2, /* every mark is odd */
    /* A template may end its prompt with text that the next turn lacks, such as <think>. */
    UNSTABLE_BYTES = 32,
    /* Less than this proves nothing: caches keep whole pages, and another template counts a little differently. */
    LEAST_EVIDENCE_TOKENS = 96,
};

/* The bytes that the first `n_marks` marks cover. */
static int covered_by(int n_marks)
{
    if (n_marks <= 2 * MARKS_PER_DOUBLING) return n_marks * FIRST_SPACING;
    return (MARKS_PER_DOUBLING + n_marks % MARKS_PER_DOUBLING) * FIRST_SPACING << (n_marks / MARKS_PER_DOUBLING - 1);
}

/* Each mark is the hash of its stretch, seeded with the one before, so it stands for the whole prefix. */
void tk_digest_make(const tk_route_prompt *prompt, tk_digest *out)
{
    const char *bytes = prompt->bytes;
    uint64_t hash = prompt->owner;
    int n = 0;
    for (size_t at = 0, end; n < TK_MAX_MARKS && (end = (size_t)covered_by(n + 1)) <= prompt->size_bytes; at = end) {
        hash = XXH3_64bits_withSeed(bytes + at, end - at, hash);
        out->marks[n++] = (uint32_t)hash | 1;
    }
    out->prompt = *prompt;
    out->n_marks = n;
}

/* The marks that both have; `least` if they have no more than that. */
static int shared_marks(const tk_residency *cache, int index, const tk_digest *digest, int least)
{
    if (least == digest->n_marks || cache->marks[least][index] != digest->marks[least]) return least;
    int low = least + 1, high = TK_MIN(cache->residents[index].n_marks, digest->n_marks);
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (cache->marks[middle - 1][index] == digest->marks[middle - 1])
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* The next position that may do better than `most_marks`, by sharing one more, or by ending within them. Each mark
 * depends on all before it, so one comparison settles that. Most of a decision's time is spent here. */
static int next_candidate(const tk_residency *cache, const tk_digest *digest, int position, int most_marks)
{
    const uint32_t *row = cache->marks[TK_MIN(most_marks, TK_MAX_MARKS - 1)];
    const uint32_t wanted = most_marks < digest->n_marks ? digest->marks[most_marks] : NO_MARK;
    for (; position < cache->count; position++) {
        const int index = cache->order[position];
        if (row[index] == wanted || cache->residents[index].stem_marks <= most_marks) break;
    }
    return position;
}

static int stem_bytes(int size_bytes)
{
    return size_bytes > 2 * UNSTABLE_BYTES ? size_bytes - UNSTABLE_BYTES : size_bytes;
}

/* Of what `prompt` has between the resident's marks and the end of its stem. */
static uint64_t hash_stem(const tk_resident *resident, const tk_route_prompt *prompt)
{
    const int begin = covered_by(resident->stem_marks);
    return XXH3_64bits_withSeed((const char *)prompt->bytes + begin, (size_t)(stem_bytes(resident->size_bytes) - begin),
                                prompt->owner);
}

static uint32_t stem_end(const tk_resident *resident, const tk_route_prompt *prompt)
{
    const size_t end = (size_t)stem_bytes(resident->size_bytes);
    uint32_t last = 0;
    if (end >= sizeof last) memcpy(&last, (const char *)prompt->bytes + end - sizeof last, sizeof last);
    return last;
}

static bool is_continued(const tk_residency *cache, const tk_resident *resident, const tk_digest *digest)
{
    return digest->prompt.size_bytes >= (size_t)resident->size_bytes + cache->whole_only &&
           (resident->stem_marks == 0 || digest->marks[resident->stem_marks - 1] == resident->stem_mark) &&
           stem_end(resident, &digest->prompt) == resident->stem_end &&
           hash_stem(resident, &digest->prompt) == resident->stem;
}

void tk_residency_init(tk_residency *cache, int conversations, bool whole_only)
{
    cache->whole_only = whole_only;
    cache->depth = conversations;
    for (int i = 0; i < TK_MAX_CONVERSATIONS; i++) cache->order[i] = (uint8_t)i;
}

void tk_residency_clear(tk_residency *cache)
{
    cache->count = 0;
}

/* Each byte of a prompt is taken to make as many tokens as any other. */
static int tokens_in(const tk_route_prompt *prompt, int size_bytes)
{
    return (int)((int64_t)size_bytes * prompt->n_tokens / (int64_t)TK_MAX(prompt->size_bytes, 1));
}

tk_lookup tk_residency_look_up(const tk_residency *cache, const tk_digest *digest, bool exact)
{
    const tk_route_prompt *prompt = &digest->prompt;
    tk_lookup found = {.held.position = -1, .remembered.position = -1};
    if (digest->n_marks == 0) return found; /* too short for reuse to matter */
    int most_marks = 0;
    for (int position = 0; (position = next_candidate(cache, digest, position, most_marks)) < cache->count;
         position++) {
        const int index = cache->order[position];
        const tk_resident *resident = &cache->residents[index];
        const bool continues = is_continued(cache, resident, digest);
        const int marks = shared_marks(cache, index, digest, most_marks);
        if (!continues && marks == most_marks) continue;

        const int shared = continues           ? tokens_in(prompt, resident->size_bytes) + resident->reply_tokens
                           : cache->whole_only ? 0
                                               : tokens_in(prompt, covered_by(marks));
        const int usable = exact ? TK_MIN(shared, resident->exact_tokens) : shared;
        if (usable == shared && shared > 0) most_marks = marks;
        const int reused = TK_MIN(usable, prompt->n_tokens - 1); /* the last token gives the logits */
        if (reused <= found.remembered.tokens) continue;
        found.remembered = (tk_match){reused, TK_MIN(reused, resident->exact_tokens), position, continues};
        if (position < cache->depth) found.held = found.remembered;
    }
    return found;
}

static void move(tk_residency *cache, int from, int to)
{
    const uint8_t index = cache->order[from];
    if (from > to)
        memmove(cache->order + to + 1, cache->order + to, (size_t)(from - to));
    else
        memmove(cache->order + from, cache->order + from + 1, (size_t)(to - from));
    cache->order[to] = index;
}

uint64_t tk_residency_add(tk_residency *cache, const tk_digest *digest, bool exact, const tk_lookup *lookup)
{
    const bool replaces = lookup->remembered.continues;
    if (!replaces && cache->count < TK_MAX_CONVERSATIONS) cache->count++;
    move(cache, replaces ? lookup->remembered.position : cache->count - 1, 0);
    const int index = cache->order[0], n_marks = digest->n_marks, size_bytes = (int)digest->prompt.size_bytes;
    tk_resident *resident = &cache->residents[index];
    for (int i = 0; i < n_marks; i++) cache->marks[i][index] = digest->marks[i];
    for (int i = n_marks; i < resident->n_marks; i++) cache->marks[i][index] = 0;

    const int stem_marks = n_marks - (covered_by(n_marks) > stem_bytes(size_bytes));
    *resident = (tk_resident){
        .id = ++cache->last_id,
        .size_bytes = size_bytes,
        .n_marks = n_marks,
        .stem_marks = stem_marks,
        .stem_mark = stem_marks ? digest->marks[stem_marks - 1] : 0,
        .exact_tokens = exact ? INT_MAX : lookup->held.exact_tokens,
    };
    resident->stem = hash_stem(resident, &digest->prompt);
    resident->stem_end = stem_end(resident, &digest->prompt);
    return resident->id;
}

static int position_of(const tk_residency *cache, uint64_t id)
{
    for (int position = 0; position < cache->count; position++)
        if (cache->residents[cache->order[position]].id == id) return position;
    return -1;
}

void tk_residency_set_reply(tk_residency *cache, uint64_t id, int reply_tokens)
{
    const int position = position_of(cache, id);
    if (position >= 0) cache->residents[cache->order[position]].reply_tokens = reply_tokens;
}

void tk_residency_remove(tk_residency *cache, uint64_t id)
{
    const int position = position_of(cache, id);
    if (position < 0) return;
    move(cache, position, --cache->count);
    if (cache->depth == 1 && position == 0) cache->count = 0; /* it had pushed out the one before */
}

void tk_residency_correct(tk_residency *cache, const tk_lookup *lookup, int reused_tokens)
{
    const int held = lookup->held.tokens, remembered = lookup->remembered.tokens;
    if (remembered - held >= LEAST_EVIDENCE_TOKENS && reused_tokens > (held + remembered) / 2)
        cache->depth = TK_MAX(cache->depth, lookup->remembered.position + 1);
    else if (held - reused_tokens >= LEAST_EVIDENCE_TOKENS && reused_tokens < held / 2)
        cache->depth = TK_MIN(cache->depth, lookup->held.position);
}
