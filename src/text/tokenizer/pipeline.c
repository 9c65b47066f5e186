#include "text/tokenizer/pipeline.h"

#include "base/util.h"
#include "text/tokenizer.h"
#include "text/tokenizer/vocab.h"

/* Marking spaces triples their size, so any text within the limit may need that much. */
#define MAX_REWRITTEN_BYTES (4 * TK_TOKENIZER_MAX_TEXT_BYTES)

/* Nor may a file's steps make much of little. NFKD makes up to 11 bytes of one, and a prefix is a few. */
enum { MAX_GROWTH = 16, PREFIX_ALLOWANCE_BYTES = 64 };

typedef struct tk_pipeline_stage stage;

tk_status tk_pipeline_add(tk_pipeline *pipeline, tk_text_step step, tk_error *err)
{
    if (pipeline->count == TK_PIPELINE_MAX_STEPS)
        return tk_fail(err, TK_LIMIT, "it has over %d steps", TK_PIPELINE_MAX_STEPS);
    stage *added = &pipeline->stages[pipeline->count++];
    added->step = step;
    added->step.text = added->step.pattern = NULL;
    tk_buffer_append_text(&added->text, step.text ? step.text : "");
    if (added->text.failed) return tk_fail_memory(err, "loading the tokenizer");
    if (!step.pattern) return TK_OK;
    return tk_pattern_create(step.pattern, strlen(step.pattern), step.literal, &added->pattern, err);
}

tk_status tk_pipeline_add_metaspace(tk_pipeline *pipeline, const char *scheme, tk_error *err)
{
    const tk_text_step mark = {TK_STEP_REPLACE, .pattern = " ", .literal = true, .text = TK_SPACE_MARK};
    TK_TRY(tk_pipeline_add(pipeline, mark, err));
    if (strcmp(scheme, "never") == 0) return TK_OK;
    const bool first = strcmp(scheme, "first") == 0;
    if (!first && strcmp(scheme, "always") != 0)
        return tk_fail(err, TK_UNSUPPORTED, "prepend scheme \"%.60s\" is not supported: want always, first or never",
                       scheme);
    const tk_prefix_rule rule = first ? TK_PREFIX_IF_MISSING_AT_START : TK_PREFIX_IF_MISSING;
    return tk_pipeline_add(pipeline, (tk_text_step){TK_STEP_PREFIX, .text = TK_SPACE_MARK, .rule = rule}, err);
}

tk_status tk_pipeline_add_bert_normalizer(tk_pipeline *pipeline, tk_bert_rules rules, tk_error *err)
{
    if (rules.strips_accents) TK_TRY(tk_pipeline_add(pipeline, (tk_text_step){TK_STEP_NORMALIZE, .form = TK_NFD}, err));
    return tk_pipeline_add(pipeline, (tk_text_step){TK_STEP_BERT, .bert = rules}, err);
}

#define BERT_PUNCTUATION "\\p{P}$+<=>^`|~" /* ASCII's symbols count too */

tk_status tk_pipeline_add_bert_split(tk_pipeline *pipeline, tk_error *err)
{
    const tk_text_step step = {TK_STEP_SPLIT, .pattern = "[^\\s" BERT_PUNCTUATION "]+|[" BERT_PUNCTUATION "]",
                               .behavior = TK_SPLIT_REMOVED, .invert = true};
    return tk_pipeline_add(pipeline, step, err);
}

tk_status tk_pipeline_add_charsmap(tk_pipeline *pipeline, tk_buffer map, tk_error *err)
{
    tk_status status = map.failed ? tk_fail_memory(err, "loading the tokenizer") : TK_OK;
    if (status == TK_OK && map.size) status = tk_charsmap_check(&map, err);
    if (status == TK_OK && map.size) status = tk_pipeline_add(pipeline, (tk_text_step){.kind = TK_STEP_CHARSMAP}, err);
    if (status != TK_OK || !map.size) {
        tk_buffer_free(&map);
        return status;
    }
    tk_buffer *text = &pipeline->stages[pipeline->count - 1].text;
    tk_buffer_free(text);
    *text = map;
    return TK_OK;
}

bool tk_pipeline_adds_space(const tk_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->count; i++) {
        const stage *current = &pipeline->stages[i];
        if (current->step.kind == TK_STEP_PREFIX &&
            (strcmp(current->text.data, " ") == 0 || strcmp(current->text.data, TK_SPACE_MARK) == 0))
            return true;
    }
    return false;
}

void tk_pipeline_free(tk_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->count; i++) {
        tk_buffer_free(&pipeline->stages[i].text);
        tk_pattern_destroy(pipeline->stages[i].pattern);
    }
}

void tk_pipeline_run_free(tk_pipeline_run *run)
{
    for (size_t i = 0; i < TK_PIPELINE_MAX_STEPS; i++) {
        tk_buffer_free(&run->rewritten[i].text);
        tk_buffer_free(&run->rewritten[i].quoted);
    }
}

static tk_status feed_stage(tk_pipeline_run *run, size_t index, tk_text_span span, tk_error *err);

static bool joins(tk_split_behavior behavior, bool previous_matched, bool matched)
{
    switch (behavior) {
    case TK_SPLIT_WITH_PREVIOUS: return matched && !previous_matched;
    case TK_SPLIT_WITH_NEXT: return previous_matched && !matched;
    case TK_SPLIT_CONTIGUOUS: return previous_matched == matched;
    default: return false;
    }
}

static tk_status split(tk_pipeline_run *run, size_t index, tk_text_span span, tk_error *err)
{
    const stage *current = &run->pipeline->stages[index];
    tk_pattern_walk walk = {.pattern = current->pattern, .matcher = run->matcher, .text = span.data, .size = span.size};
    size_t word_begin = 0;
    for (bool previous_matched = false, matched; walk.end < span.size; previous_matched = matched) {
        TK_TRY(tk_pattern_next(&walk, err));
        /* Broken bytes never count as a match, so no behavior removes them. */
        matched = walk.kind == (current->step.invert ? TK_STRETCH_GAP : TK_STRETCH_MATCH);
        if (joins(current->step.behavior, previous_matched, matched)) continue;
        TK_TRY(feed_stage(run, index + 1, tk_span_slice(span, word_begin, walk.begin), err));
        word_begin = matched && current->step.behavior == TK_SPLIT_REMOVED ? walk.end : walk.begin;
    }
    return feed_stage(run, index + 1, tk_span_slice(span, word_begin, span.size), err);
}

static tk_status replace(const tk_pipeline_run *run, const stage *current, tk_text_span span, tk_span_builder *out,
                         tk_error *err)
{
    tk_pattern_walk walk = {.pattern = current->pattern, .matcher = run->matcher, .text = span.data, .size = span.size};
    while (walk.end < span.size && out->text.size <= run->most_bytes) {
        TK_TRY(tk_pattern_next(&walk, err));
        const tk_text_span stretch = tk_span_slice(span, walk.begin, walk.end);
        if (walk.kind == TK_STRETCH_MATCH)
            tk_span_substitute(out, stretch, current->text.data, current->text.size);
        else
            tk_span_copy(out, stretch);
    }
    return TK_OK;
}

static void add_prefix(const stage *current, tk_text_span span, tk_span_builder *out)
{
    const tk_buffer *prefix = &current->text;
    const bool missing = span.size < prefix->size || memcmp(span.data, prefix->data, prefix->size) != 0;
    const tk_prefix_rule rule = current->step.rule;
    if (rule == TK_PREFIX_ALWAYS || (missing && (rule == TK_PREFIX_IF_MISSING || span.starts_prompt)))
        tk_span_substitute(out, tk_span_slice(span, 0, 0), prefix->data, prefix->size);
    tk_span_copy(out, span);
}

static tk_text_span strip(const tk_text_step *step, tk_text_span span)
{
    if (step->left) span = tk_span_slice(span, tk_unicode_leading_space(span.data, span.size), span.size);
    if (step->right) span.size -= tk_unicode_trailing_space(span.data, span.size);
    return span;
}

static tk_status feed_stage(tk_pipeline_run *run, size_t index, tk_text_span span, tk_error *err)
{
    if (span.size == 0) return TK_OK;
    if (index == run->pipeline->count) return run->sink(run->context, span, err);

    const stage *current = &run->pipeline->stages[index];
    tk_span_builder *out = &run->rewritten[index];
    tk_buffer_truncate(&out->text, 0);
    tk_buffer_truncate(&out->quoted, 0);
    switch (current->step.kind) {
    case TK_STEP_SPLIT: return split(run, index, span, err);
    case TK_STEP_NORMALIZE: tk_unicode_normalize(span, current->step.form, out); break;
    case TK_STEP_STRIP: return feed_stage(run, index + 1, strip(&current->step, span), err);
    case TK_STEP_BERT: tk_bert_normalize(span, current->step.bert, out); break;
    case TK_STEP_CHARSMAP: tk_charsmap_normalize(&current->text, span, run->most_bytes, out); break;
    case TK_STEP_REPLACE: TK_TRY(replace(run, current, span, out, err)); break;
    case TK_STEP_PREFIX: add_prefix(current, span, out); break;
    }
    if (out->text.failed || out->quoted.failed) return tk_fail_memory(err, "normalizing the text");
    if (out->text.size > run->most_bytes)
        return tk_fail(err, TK_LIMIT, "the text grows over %d times or past %zu MiB when normalized", MAX_GROWTH,
                       MAX_REWRITTEN_BYTES / TK_MIB);
    const tk_text_span rewritten = {out->text.data, span.quoted ? out->quoted.data : NULL, out->text.size,
                                    span.starts_prompt};
    return feed_stage(run, index + 1, rewritten, err);
}

tk_status tk_pipeline_feed(tk_pipeline_run *run, tk_text_span span, tk_error *err)
{
    run->most_bytes = TK_MIN(MAX_GROWTH * span.size + PREFIX_ALLOWANCE_BYTES, MAX_REWRITTEN_BYTES);
    return feed_stage(run, 0, span, err);
}
