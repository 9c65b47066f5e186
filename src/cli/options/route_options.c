#include "cli/options/route_options.h"

#include <string.h>

#include "cli/terminal/output.h"

static tk_status parse_local(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    return tk_backend_specs_add_local(field, text, err);
}

static tk_status parse_upstream(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    TK_TRY(tk_backend_specs_add_upstream(field, text, err));
    /* Every user can read the command line, so a name and password in the URL are wiped from it. */
    char *start = strstr(text, "://"), *end = start ? memrchr(start, '@', 3 + strcspn(start + 3, "/,")) : NULL;
    if (end) memset(start + 3, '*', (size_t)(end - start - 3));
    return TK_OK;
}

const tk_option tk_backend_options[] = {
    {"--upstream", "NAME=URL[,KEY=VALUE]...", parse_upstream, offsetof(tk_backend_settings, specs),
     .help = "another server, or rkllm:FILE; keys: kind, model, for, key-env, tier, watts, slots, context, ..."},
    {"--local", "POLICY[,KEY=VALUE]...", parse_local, offsetof(tk_backend_settings, specs),
     .help = "a policy of this machine, such as only:npu; keys: tier, watts"},
    {"--no-local", NULL, tk_option_flag, offsetof(tk_backend_settings, no_local), .help = "use only the upstreams"},
    {"--upstream-timeout", "SECONDS", tk_option_float, offsetof(tk_backend_settings, timeout_s),
     "how long an upstream may be silent", 0.01, 1e6},
    {0},
};

const tk_option tk_routing_options[] = {
    {"--route", "STRATEGY", tk_option_text, offsetof(tk_routing_settings, strategy),
     .help = "adaptive (default), pcar, psr, psr-eff or only:BACKEND"},
    {"--router", "ROUTER.json", tk_option_text, offsetof(tk_routing_settings, router_path),
     .help = "from `route fit -o`; without it, adaptive learns from traffic alone"},
    {"--objective", "WHAT", tk_option_text, offsetof(tk_routing_settings, objective),
     .help = "what to minimise: latency (default), first-token or energy"},
    {"--health-interval", "SECONDS", tk_option_float, offsetof(tk_routing_settings, health_interval_s),
     "the time between health checks", 0.01, 1e6},
    {0},
};

tk_status tk_backends_complete(tk_backend_settings *settings, const tk_planning *planning, tk_error *err)
{
    tk_backend_specs *specs = &settings->specs;
    bool has_local = false;
    for (int b = 0; b < specs->count; b++) {
        if (!tk_backend_is_local(&specs->items[b])) continue;
        if (settings->no_local || planning->engine.policy)
            return tk_fail(err, TK_INVALID, "--local cannot go with %s",
                           settings->no_local ? "--no-local" : "--policy");
        tk_planning with_policy = *planning;
        with_policy.engine.policy = specs->items[b].policy;
        const tk_status status = tk_planning_check(&with_policy, err);
        if (status != TK_OK) return tk_fail_within(err, status, "--local");
        has_local = true;
    }
    if (settings->no_local && specs->count == 0) return tk_fail(err, TK_INVALID, "--no-local needs an --upstream");
    if (has_local || settings->no_local) return TK_OK;
    TK_TRY(tk_backend_specs_add_local(specs, planning->engine.policy ? planning->engine.policy : "auto", err));
    specs->items[specs->count - 1].engine_has_policy = true;
    return TK_OK;
}

tk_status tk_routing_complete(tk_routing_settings *settings, const tk_planning *planning, tk_error *err)
{
    TK_TRY(tk_backends_complete(&settings->backends, planning, err));
    tk_router_options options = {.backends = &settings->backends.specs};
    TK_TRY(tk_router_parse(settings->strategy, settings->objective, &options, err));
    if (options.strategy == TK_ROUTE_ADAPTIVE || options.strategy == TK_ROUTE_ONLY || settings->router_path)
        return TK_OK;
    return tk_fail(err, TK_INVALID, "--route %s needs --router FILE, from `troika route fit -o`", settings->strategy);
}

tk_status tk_routing_read(const tk_routing_settings *settings, tk_rules *rules, tk_fleet_options *out, tk_error *err)
{
    const tk_backend_specs *specs = &settings->backends.specs;
    *out = (tk_fleet_options){.routing = {specs, .rules = settings->router_path ? rules : NULL}};
    out->context.timeout_s = settings->backends.timeout_s;
    out->context.health_interval_s = settings->health_interval_s;
    TK_TRY(tk_router_parse(settings->strategy, settings->objective, &out->routing, err));
    if (settings->router_path) TK_TRY(tk_rules_read(settings->router_path, rules, err));
    for (int b = 0; settings->router_path && b < specs->count; b++)
        if (tk_backend_find(&rules->backends, specs->items[b].name) < 0)
            tk_output_note("note: %s has nothing for %s, whose speed will be learnt from traffic",
                           settings->router_path, specs->items[b].name);
    if (tk_backend_specs_find_rkllm(specs))
        tk_output_note("note: troika's use of RKLLM has not been run on hardware; please report how it goes");
    return TK_OK;
}
