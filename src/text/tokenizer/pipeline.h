/* A list of steps that rewrite text and cut it into words. Every normalizer and pre-tokenizer is made of these. */
#ifndef TK_TOKENIZER_PIPELINE_H
#define TK_TOKENIZER_PIPELINE_H

#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/span.h"
#include "text/tokenizer/unicode.h"

#define TK_PIPELINE_MAX_STEPS 32

/* How GPT-2 cuts words, and so what the ByteLevel pre-tokenizer does unless told not to. */
#define TK_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define TK_DIGIT_PATTERN "\\p{N}"
#define TK_SPACES_PATTERN "\\s+"

/* What becomes of a match. */
typedef enum {
    TK_SPLIT_ISOLATED,
    TK_SPLIT_REMOVED,
    TK_SPLIT_WITH_PREVIOUS,
    TK_SPLIT_WITH_NEXT,
    TK_SPLIT_CONTIGUOUS,
} tk_split_behavior;

typedef enum {
    TK_PREFIX_ALWAYS,
    TK_PREFIX_IF_MISSING,
    TK_PREFIX_IF_MISSING_AT_START, /* of the prompt */
} tk_prefix_rule;

typedef struct {
    enum {
        TK_STEP_NORMALIZE,
        TK_STEP_REPLACE,
        TK_STEP_PREFIX,
        TK_STEP_SPLIT,
        TK_STEP_BERT,
        TK_STEP_CHARSMAP,
        TK_STEP_STRIP
    } kind;
    tk_normal_form form;        /* NORMALIZE */
    tk_prefix_rule rule;        /* PREFIX */
    const char *text;           /* PREFIX; REPLACE's replacement */
    const char *pattern;        /* REPLACE, SPLIT */
    bool literal;               /* the pattern is plain text */
    tk_split_behavior behavior; /* SPLIT */
    bool invert;                /* SPLIT: what lies between matches counts as the match */
    tk_bert_rules bert;         /* BERT */
    bool left, right;           /* STRIP: the ends that lose their whitespace */
} tk_text_step;

/* Start from {0}. */
typedef struct {
    struct tk_pipeline_stage {
        tk_text_step step; /* its strings are replaced by the two fields below */
        tk_buffer text;
        tk_pattern *pattern;
    } stages[TK_PIPELINE_MAX_STEPS];
    size_t count;
} tk_pipeline;

typedef tk_status (*tk_pipeline_sink)(void *context, tk_text_span word, tk_error *err);

/* One thread's use of a pipeline. Set the first four fields and zero the rest. */
typedef struct {
    const tk_pipeline *pipeline;
    tk_matcher *matcher;
    tk_pipeline_sink sink;
    void *context;
    tk_span_builder rewritten[TK_PIPELINE_MAX_STEPS];
    size_t most_bytes; /* that a step may make of the span being fed */
} tk_pipeline_run;

tk_status tk_pipeline_add(tk_pipeline *pipeline, tk_text_step step, tk_error *err);

/* Hugging Face's Metaspace, without its split: marks spaces, then puts a mark first as `scheme` ("always", "first" or
 * "never") says. */
tk_status tk_pipeline_add_metaspace(tk_pipeline *pipeline, const char *scheme, tk_error *err);

tk_status tk_pipeline_add_bert_normalizer(tk_pipeline *pipeline, tk_bert_rules rules, tk_error *err);
tk_status tk_pipeline_add_bert_split(tk_pipeline *pipeline, tk_error *err); /* at whitespace, and around punctuation */

/* Takes the map over, also when it fails. An empty one adds no step. */
tk_status tk_pipeline_add_charsmap(tk_pipeline *pipeline, tk_buffer map, tk_error *err);

bool tk_pipeline_adds_space(const tk_pipeline *pipeline);
void tk_pipeline_free(tk_pipeline *pipeline);

/* Gives the sink each word of the span, in order. No word is empty. */
tk_status tk_pipeline_feed(tk_pipeline_run *run, tk_text_span span, tk_error *err);
void tk_pipeline_run_free(tk_pipeline_run *run);

#endif
