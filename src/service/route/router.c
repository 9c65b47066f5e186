#include "service/route/router.h"

#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "service/route/lengths.h"

#define FIRST_REST_NS 1000000000
enum {
    MOST_REST_DOUBLINGS = 6,
    /* A client may leave for reasons of its own, so it takes two requests that were overdue to show that a back end has
     * stalled, or four that only waited long. */
    STALLED_DOUBT = 4,
    LEAST_OVERDUE_MS = 200,
    LONG_WAIT_MS = 2000,
};

typedef struct {
    const tk_backend_spec *spec;
    tk_queue *queue; /* these two point into the first back end that shares them */
    tk_residency *cache;
    bool exact; /* only:cpu, which reuses no other policy's part of the cache */
    tk_learner learner;
    tk_health health;
    int failures_in_a_row;
    int doubt; /* from requests that it has left unanswered since its last output */
    int64_t heard_ns, rests_until_ns;
    uint64_t served, failed;
    tk_queue own_queue;
    tk_residency own_cache;
} member;

struct tk_router {
    tk_router_options options;
    tk_pcar pcar[TK_MAX_BACKENDS]; /* these two are numbered as the back ends are */
    tk_psr psr;
    pthread_mutex_t lock;
    tk_lengths lengths;
    int count;
    member backends[];
};

static int find_word(const char *word, const char *const *words, int count)
{
    for (int i = 0; i < count; i++)
        if (!strcasecmp(word, words[i])) return i;
    return -1;
}

static tk_status parse_strategy(const char *word, tk_router_options *options, tk_error *err)
{
    static const char *const names[] = {"adaptive", "pcar", "psr", "psr-eff"};
    const int named = find_word(word, names, TK_COUNT(names));
    options->strategy = named >= 0 ? (tk_route_strategy)named : TK_ROUTE_ONLY;
    if (named >= 0) return TK_OK;
    if (tk_backend_short_name(word) == word)
        return tk_fail(err, TK_INVALID, "--route \"%.80s\": want adaptive, pcar, psr, psr-eff or only:BACKEND", word);
    options->only = tk_backend_specs_find(options->backends, tk_backend_short_name(word));
    return options->only >= 0 ? TK_OK : tk_fail(err, TK_INVALID, "--route %.80s: there is no such back end", word);
}

tk_status tk_router_parse(const char *strategy, const char *objective, tk_router_options *options, tk_error *err)
{
    static const char *const names[] = {"latency", "first-token", "energy"};
    TK_TRY(parse_strategy(strategy ? strategy : "adaptive", options, err));
    const int named = objective ? find_word(objective, names, TK_COUNT(names)) : TK_LEAST_LATENCY;
    if (named < 0)
        return tk_fail(err, TK_INVALID, "--objective \"%.80s\": want latency, first-token or energy", objective);
    options->objective = (tk_route_objective)named;
    if (named != TK_LEAST_LATENCY && options->strategy != TK_ROUTE_ADAPTIVE)
        return tk_fail(err, TK_INVALID, "--objective %s needs --route adaptive", objective);
    for (int b = 0; b < options->backends->count && named == TK_LEAST_ENERGY; b++)
        if (options->backends->items[b].watts == 0)
            return tk_fail(err, TK_INVALID, "--objective energy needs watts=N for every back end, and %s has none",
                           options->backends->items[b].name);
    return TK_OK;
}

static void add_backend(tk_router *router, const tk_backend_spec *spec)
{
    const tk_rules *rules = router->options.rules;
    const int index = router->count++, fitted = rules ? tk_backend_find(&rules->backends, spec->name) : -1;
    member *self = &router->backends[index];
    self->spec = spec;
    self->exact = !strcasecmp(spec->policy, "only:cpu");
    self->queue = &self->own_queue;
    self->cache = &self->own_cache;
    for (const member *other = router->backends; other < self; other++) {
        if (!strcmp(other->spec->queue, spec->queue)) self->queue = other->queue;
        if (!strcmp(other->spec->cache, spec->cache)) self->cache = other->cache;
    }
    self->queue->slots = TK_MAX(self->queue->slots, TK_MAX(spec->slots, 1));
    tk_residency_init(&self->own_cache, spec->conversations, spec->kind->whole_only);
    tk_learner_init(&self->learner, fitted >= 0 && rules->with_curve >> fitted & 1 ? &rules->curves[fitted] : NULL);
    if (fitted >= 0) router->pcar[index] = rules->pcar[fitted];
}

static tk_status adopt_rules(tk_router *router, tk_error *err)
{
    const tk_rules *rules = router->options.rules;
    const tk_route_strategy strategy = router->options.strategy;
    if (strategy == TK_ROUTE_ADAPTIVE || strategy == TK_ROUTE_ONLY) return TK_OK;
    for (int b = 0; b < router->count && strategy == TK_ROUTE_PCAR; b++) {
        const int fitted = tk_backend_find(&rules->backends, router->backends[b].spec->name);
        if (fitted < 0 || !(rules->with_pcar >> fitted & 1))
            return tk_fail(err, TK_INVALID,
                           "the router file has no PCAR for %s; give --local and --upstream as when it was calibrated",
                           router->backends[b].spec->name);
    }
    tk_psr psr = rules->psr;
    psr.below = tk_backend_specs_find(router->options.backends, rules->backends.names[psr.below]);
    psr.above = tk_backend_specs_find(router->options.backends, rules->backends.names[psr.above]);
    if (psr.below >= 0 && psr.above >= 0) router->psr = psr;
    if (router->psr.n_rules || strategy == TK_ROUTE_PCAR) return TK_OK;
    return tk_fail(err, TK_INVALID, "the router file has no PSR thresholds between two of these back ends");
}

tk_status tk_router_create(const tk_router_options *options, tk_router **out, tk_error *err)
{
    *out = NULL;
    const int count = options->backends->count;
    tk_router *router = tk_calloc(1, sizeof *router + (size_t)count * sizeof(member));
    if (!router) return tk_fail_memory(err, "starting the router");
    router->options = *options;
    pthread_mutex_init(&router->lock, NULL);
    for (int b = 0; b < count; b++) add_backend(router, &options->backends->items[b]);
    const tk_status status = adopt_rules(router, err);
    if (status == TK_OK)
        *out = router;
    else
        tk_router_destroy(router);
    return status;
}

void tk_router_destroy(tk_router *router)
{
    if (!router) return;
    pthread_mutex_destroy(&router->lock);
    tk_free(router);
}

/* A request as one back end would run it. */
typedef struct {
    tk_lookup lookup;
    tk_shape shape;
    tk_latency work;
    double wait_ms;
} prospect;

static prospect look_ahead(member *self, const tk_query *query, const tk_digest *digest, int output, int64_t now_ns)
{
    prospect p = {.lookup = {.held.position = -1, .remembered.position = -1}};
    if (!query->no_cache) p.lookup = tk_residency_look_up(self->cache, digest, self->exact);
    p.shape = (tk_shape){query->prompt.n_tokens, output, p.lookup.held.tokens};
    p.work = tk_learner_predict(&self->learner, p.shape);
    tk_queue_advance(self->queue, now_ns);
    p.wait_ms = tk_queue_wait_ms(self->queue, p.work.total_ms);
    return p;
}

static double cost_of(const member *self, const prospect *p, tk_route_objective objective)
{
    /* An unknown back end is tried as soon as it is idle. */
    if (self->learner.untried && self->queue->length == 0) return -self->learner.untried;
    if (objective == TK_LEAST_ENERGY) return self->spec->watts * p->work.total_ms + 1e-9 * p->wait_ms;
    if (objective == TK_LEAST_LATENCY) return p->wait_ms + p->work.total_ms;
    return tk_queue_wait_ms(self->queue, p->work.first_token_ms) + p->work.first_token_ms;
}

static int choose_adaptively(const tk_router *router, tk_backend_set usable, const prospect *prospects)
{
    int best = -1;
    double least = 0;
    for (int b = 0; b < router->count; b++) {
        if (!(usable >> b & 1)) continue;
        const double cost = cost_of(&router->backends[b], &prospects[b], router->options.objective);
        if (best < 0 || cost < least) best = b, least = cost;
    }
    return best;
}

/* As in the paper, the output is as long as its cap, every back end has the longest prefix that any has, and none has
 * a queue. */
static int choose_by_rule(const tk_router *router, const tk_query *query, int output, tk_backend_set usable,
                          const prospect *prospects)
{
    const tk_route_strategy strategy = router->options.strategy;
    if (strategy == TK_ROUTE_ADAPTIVE) return -1;
    if (strategy == TK_ROUTE_ONLY) return router->options.only;
    tk_shape shape = {query->prompt.n_tokens, query->max_output < 0 ? output : query->max_output, 0};
    bool cache_known = true;
    for (int b = 0; b < router->count; b++) {
        if (!(usable >> b & 1)) continue;
        shape.cached = TK_MAX(shape.cached, prospects[b].shape.cached);
        cache_known &= router->backends[b].spec->kind->reports_cache;
    }
    if (strategy == TK_ROUTE_PCAR && (cache_known || !router->psr.n_rules))
        return tk_pcar_choose(router->pcar, usable, shape);
    return tk_psr_choose(&router->psr, shape.prompt - (strategy == TK_ROUTE_PSR_EFFECTIVE ? shape.cached : 0),
                         shape.output);
}

static tk_backend_set with_health(const tk_router *router, tk_health health)
{
    tk_backend_set set = 0;
    for (int b = 0; b < router->count; b++) set |= (tk_backend_set)(router->backends[b].health == health) << b;
    return set;
}

static void assign(tk_router *router, const tk_query *query, const tk_digest *digest, tk_backend_set usable,
                   int64_t now_ns, tk_ticket *ticket)
{
    const bool exact = query->exact_output && query->max_output >= 0;
    const int output =
        exact ? TK_MIN(query->max_output, TK_MAX_SHAPE_TOKENS) : tk_lengths_expect(&router->lengths, query->max_output);
    prospect prospects[TK_MAX_BACKENDS];
    for (int b = 0; b < router->count; b++)
        if (usable >> b & 1) prospects[b] = look_ahead(&router->backends[b], query, digest, output, now_ns);
    int chosen = choose_by_rule(router, query, output, usable, prospects);
    if (chosen < 0 || !(usable >> chosen & 1)) chosen = choose_adaptively(router, usable, prospects);
    for (int b = 0; b < router->count; b++)
        if (b != chosen && router->backends[b].queue->length == 0) tk_learner_pass_over(&router->backends[b].learner);

    const member *self = &router->backends[chosen];
    const prospect *p = &prospects[chosen];
    *ticket = (tk_ticket){chosen, p->shape, .lookup = p->lookup, .exact_output = query->exact_output};
    ticket->assigned_ns = now_ns;
    ticket->predicted_ms = self->learner.untried ? 0 : p->wait_ms + p->work.total_ms;
    if (!query->no_cache) ticket->resident = tk_residency_add(self->cache, digest, self->exact, &p->lookup);
    tk_queue_join(self->queue, &ticket->place, p->work.total_ms);
}

bool tk_router_assign(tk_router *router, const tk_query *query, int64_t now_ns, tk_ticket *ticket)
{
    tk_digest digest;
    tk_digest_make(&query->prompt, &digest);
    pthread_mutex_lock(&router->lock);
    tk_backend_set usable = query->allowed & with_health(router, TK_HEALTH_UP);
    if (!usable) usable = query->allowed & with_health(router, TK_HEALTH_DOWN);
    if (usable) assign(router, query, &digest, usable, now_ns, ticket);
    pthread_mutex_unlock(&router->lock);
    return usable != 0;
}

void tk_router_saw_output(tk_router *router, tk_ticket *ticket, int64_t now_ns)
{
    member *self = &router->backends[ticket->backend];
    pthread_mutex_lock(&router->lock);
    self->heard_ns = now_ns;
    if (ticket->saw_output) {
        self->doubt = 0; /* a server may open its stream before its model has done anything */
    } else {
        tk_queue_advance(self->queue, now_ns);
        tk_queue_saw_output(self->queue, &ticket->place);
        ticket->first_token_ms = ticket->place.served_ms;
    }
    ticket->saw_output = true;
    pthread_mutex_unlock(&router->lock);
}

static void learn(tk_router *router, member *self, const tk_ticket *ticket, const tk_report *report)
{
    tk_shape shape = ticket->expected;
    if (report->prompt_tokens > 0) { /* the router's own count may be an estimate */
        shape.cached = (int)((int64_t)shape.cached * report->prompt_tokens / TK_MAX(shape.prompt, 1));
        shape.prompt = report->prompt_tokens;
    }
    if (report->cached_tokens >= 0) {
        shape.cached = TK_MIN(report->cached_tokens, shape.prompt);
        tk_residency_correct(self->cache, &ticket->lookup, shape.cached);
    }
    if (report->output_tokens >= 0) {
        shape.output = report->output_tokens;
        if (!ticket->exact_output) tk_lengths_add(&router->lengths, shape.output, report->cut);
    }
    tk_residency_set_reply(self->cache, ticket->resident, shape.output);
    if (report->cache_lost) tk_residency_remove(self->cache, ticket->resident);
    if (ticket->place.overtaken) return;

    tk_latency seen = {ticket->first_token_ms, ticket->place.served_ms};
    if (seen.first_token_ms == 0 && !ticket->place.shared && report->prefill_ms > 0 && report->decode_ms > 0)
        seen.first_token_ms = seen.total_ms * report->prefill_ms / (report->prefill_ms + report->decode_ms);
    tk_learner_learn(&self->learner, shape, seen);
}

/* A server that comes back has probably been restarted. */
static void take_down(member *self)
{
    if (self->health == TK_HEALTH_UP) self->health = TK_HEALTH_DOWN;
    tk_residency_clear(self->cache);
}

static void rest(member *self, int64_t now_ns)
{
    self->failed++;
    if (self->health == TK_HEALTH_UP) {
        self->rests_until_ns = now_ns + ((int64_t)FIRST_REST_NS << self->failures_in_a_row);
        self->failures_in_a_row = TK_MIN(self->failures_in_a_row + 1, MOST_REST_DOUBLINGS);
    }
    take_down(self);
}

/* The local engine is never doubted: it keeps what an abandoned request computed, so the client's tries add up. */
static void doubt(member *self, const tk_ticket *ticket, int64_t now_ns)
{
    if (tk_backend_is_local(self->spec)) return;
    const double silent_ms = (double)(now_ns - TK_MAX(ticket->assigned_ns, self->heard_ns)) / 1e6;
    const bool is_overdue = silent_ms > TK_MAX(2 * ticket->predicted_ms, LEAST_OVERDUE_MS);
    const int added = is_overdue ? 2 : silent_ms > LONG_WAIT_MS;
    self->doubt = TK_MIN(self->doubt + added, STALLED_DOUBT);
    if (added && self->doubt == STALLED_DOUBT) rest(self, now_ns);
}

void tk_router_finish(tk_router *router, tk_ticket *ticket, tk_outcome outcome, const tk_report *report, int64_t now_ns)
{
    member *self = &router->backends[ticket->backend];
    pthread_mutex_lock(&router->lock);
    tk_queue_advance(self->queue, now_ns);
    if (outcome == TK_SERVED) {
        tk_queue_saw_output(self->queue, &ticket->place);
        learn(router, self, ticket, report);
        self->served++;
        self->failures_in_a_row = self->doubt = 0;
        self->heard_ns = now_ns;
        if (self->health == TK_HEALTH_DOWN) self->health = TK_HEALTH_UP;
    } else if (outcome == TK_FAILED || outcome == TK_TIMED_OUT) {
        if (outcome == TK_TIMED_OUT) self->doubt = STALLED_DOUBT;
        rest(self, now_ns);
    } else if (!ticket->saw_output || self->spec->kind->forgets_unfinished) {
        tk_residency_remove(self->cache, ticket->resident);
    }
    if (outcome == TK_ABANDONED) doubt(self, ticket, now_ns);
    tk_queue_leave(self->queue, &ticket->place);
    pthread_mutex_unlock(&router->lock);
}

tk_health tk_router_set_health(tk_router *router, int backend, tk_health found, int64_t now_ns)
{
    member *self = &router->backends[backend];
    pthread_mutex_lock(&router->lock);
    if (found == TK_HEALTH_DOWN) take_down(self);
    if (found != TK_HEALTH_UP || (now_ns >= self->rests_until_ns && self->doubt < STALLED_DOUBT)) self->health = found;
    const tk_health health = self->health;
    pthread_mutex_unlock(&router->lock);
    return health;
}

void tk_router_saw_answer(tk_router *router, int backend)
{
    pthread_mutex_lock(&router->lock);
    router->backends[backend].doubt = 0;
    pthread_mutex_unlock(&router->lock);
}

void tk_router_set_slots(tk_router *router, int backend, int slots)
{
    const member *self = &router->backends[backend];
    pthread_mutex_lock(&router->lock);
    if (self->spec->slots == 0 && slots > 0) self->queue->slots = slots;
    pthread_mutex_unlock(&router->lock);
}

tk_backend_state tk_router_describe(tk_router *router, int backend)
{
    const member *self = &router->backends[backend];
    pthread_mutex_lock(&router->lock);
    tk_backend_state state = {
        .health = self->health,
        .is_stalled = self->doubt == STALLED_DOUBT,
        .in_queue = self->queue->length,
        .slots = self->queue->slots,
        .conversations_held = TK_MIN(self->cache->depth, self->cache->count),
        .served = self->served,
        .failed = self->failed,
    };
    if (!self->learner.untried) state.typical = tk_learner_predict(&self->learner, TK_TYPICAL_SHAPE);
    pthread_mutex_unlock(&router->lock);
    return state;
}
