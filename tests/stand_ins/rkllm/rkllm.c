/* Plays Rockchip's librkllmrt.so, as release RELEASE (120, 123 or 130), and is strict wherever the real one's behaviour
 * is not documented. It reads structures by their byte offsets, and shares no declaration with troika.
 *
 * RKLLM_STAND_IN_LOG names a file that gets a line for each call, each token made, and each "REFUSED" misuse.
 * RKLLM_STAND_IN_FAULT is "N error", "N crash" or "N hang": what happens at the Nth line, counted across processes.
 * RKLLM_STAND_IN_HABITS lists behaviours that the real one may have:
 *
 *     quiet-abort   no finished callback after an abort     late-abort   one more token after it
 *     split-text    parts of a character as normal text     no-text      NULL text for most whole tokens
 *     says-end      a callback for the end-of-text token    counts-all   reused tokens count as prefilled
 *     template      wraps token input in a template         history      keeps earlier turns
 *     odd-defaults  defaults that give no release away      deaf         an abort does nothing
 *     overruns      a reply passes its limit                forgets      no prefix is reused
 *     old-driver    as on a kernel driver before 0.9.7: the load succeeds, and every run fails */
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))

enum { NORMAL, WAITING, FINISHED, ERROR };
enum {
    NEW = RELEASE >= 130,
    PARAMETER_BYTES = NEW ? 184 : 208,
    EXTENSION = NEW ? 60 : 88,
    INPUT_BYTES = NEW ? 160 : 64
};
enum { TEMPLATE_TOKENS = 5, NEEDED_FILES = 2048 };

typedef struct {
    _Alignas(8) char bytes[PARAMETER_BYTES];
} parameters;

typedef int callback(void *result, void *context, int state);

static struct {
    bool loaded, ignore_end;
    bool spoilt; /* the cache, by an abort */
    model model;
    callback *listener;
    void *context;
    int max_context, max_new_tokens, top_k, n_held;
    float temperature;
    int32_t held[MAX_CONTEXT];
    atomic_bool running, aborted;
    pthread_t runner;
} runtime;

static const char *setting(const char *name)
{
    const char *value = getenv(name); /* NOLINT(concurrency-mt-unsafe): nothing sets one */
    return value ? value : "";
}

static bool has_habit(const char *name)
{
    return strstr(setting("RKLLM_STAND_IN_HABITS"), name) != NULL;
}

/* Logs a line. True if this step is to fail. */
__attribute__((format(printf, 1, 2))) static bool step(const char *format, ...)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    FILE *log = fopen(setting("RKLLM_STAND_IN_LOG"), "a+");
    if (!log) return false;
    char line[256], *fault;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    const long faulty = strtol(setting("RKLLM_STAND_IN_FAULT"), &fault, 10);
    long number = 1;
    pthread_mutex_lock(&mutex);
    for (int letter; faulty && (letter = fgetc(log)) != EOF;) number += letter == '\n';
    fseek(log, 0, SEEK_END);
    fprintf(log, "%d %s\n", (int)getpid(), line);
    fclose(log);
    pthread_mutex_unlock(&mutex);
    if (number != faulty) return false;
    if (strstr(fault, "crash")) raise(SIGKILL); /* a real fault would leave a core file, or a sanitizer's report */
    while (strstr(fault, "hang")) pause();
    return true;
}

static int refuse(const char *what)
{
    step("REFUSED %s", what);
    return -1;
}

static bool is_zero(const void *base, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        if (AT(char, base, i)) return false;
    return true;
}

static bool is_live(const void *handle)
{
    return handle == &runtime && runtime.loaded;
}

parameters rkllm_createDefaultParam(void)
{
    step("defaults");
    parameters p = {0};
    AT(int32_t, &p, 8) = 512;
    AT(int32_t, &p, 12) = -1;
    AT(int32_t, &p, 16) = 40;
    AT(float, &p, 24) = 0.9F;
    AT(float, &p, 28) = 0.8F;
    AT(float, &p, 32) = 1.1F;
    for (size_t offset = 64; !NEW && offset < 88; offset += 8) AT(const char *, &p, offset) = "";
    AT(int8_t, &p, EXTENSION + 5) = has_habit("odd-defaults") ? 2 : 4;
    AT(uint32_t, &p, EXTENSION + 8) = has_habit("odd-defaults") ? 0xc0 : 0xf0;
    AT(uint8_t, &p, EXTENSION + 12) = 1;
    return p;
}

/* Whether the address is in a mapping that may be run. */
static bool is_code(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    bool found = false;
    for (char line[1024], *rest; maps && fgets(line, sizeof line, maps);) {
        const uintptr_t begin = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        found |= begin <= (uintptr_t)address && (uintptr_t)address < end && rest[3] == 'x';
    }
    if (maps) fclose(maps);
    return found;
}

static bool is_sane_sampling(int top_k, float top_p, float temperature, float repeat_penalty, int mirostat)
{
    return top_k >= 1 && top_p >= 0 && top_p <= 1 && temperature > 0 && repeat_penalty > 0 && mirostat == 0;
}

int rkllm_init(void **handle, void *p, void *listener)
{
    struct rlimit files;
    if (step("init") || getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur < NEEDED_FILES) return -1;
    if (RELEASE < 121) return refuse("a release with another layout");
    if (runtime.loaded) return refuse("a second handle");
    if (is_code(listener) == NEW) return refuse("the other release's form of callback");
    if (NEW && (!is_code(AT(void *, listener, 0)) || !is_zero(listener, 16, 48))) return refuse("odd callbacks");
    if (__builtin_popcount(AT(uint32_t, p, EXTENSION + 8)) != AT(int8_t, p, EXTENSION + 5))
        return refuse("a CPU count that differs from the mask");
    if (AT(uint8_t, p, EXTENSION + 12) != 1 || !is_zero(p, EXTENSION + 13, EXTENSION + 118) ||
        AT(bool, p, NEW ? 58 : 57))
        return refuse("batches, cross attention, reserved bytes or asynchronous runs");
    if (!is_sane_sampling(AT(int32_t, p, 16), AT(float, p, 24), AT(float, p, 28), AT(float, p, 32), AT(int32_t, p, 44)))
        return refuse("odd sampling");
    printf("I rkllm: rkllm-runtime version: %d.%d.%d (stand-in)\n", RELEASE / 100, RELEASE / 10 % 10, RELEASE % 10);
    fflush(stdout);
    runtime.max_context = AT(int32_t, p, 8);
    if (!model_read(&runtime.model, AT(const char *, p, 0)) || runtime.max_context > runtime.model.max_context)
        return -1;
    runtime.max_new_tokens = AT(int32_t, p, 12);
    runtime.top_k = AT(int32_t, p, 16);
    runtime.temperature = AT(float, p, 28);
    runtime.ignore_end = NEW && AT(bool, p, 57);
    memcpy(&runtime.listener, NEW ? listener : (void *)&listener, sizeof runtime.listener);
    runtime.context = NEW ? AT(void *, listener, 8) : NULL;
    runtime.loaded = true;
    *handle = &runtime;
    step("loaded");
    return 0;
}

/* A full context loses its start, without a word. */
static void hold(int32_t token)
{
    if (runtime.n_held == runtime.max_context) {
        memmove(runtime.held, runtime.held + 1, (size_t)--runtime.n_held * sizeof *runtime.held);
        refuse("a full context");
    }
    runtime.held[runtime.n_held++] = token;
}

static void pace(int tokens)
{
    const long long ns = 1000LL * runtime.model.token_us * tokens;
    if (ns > 0) nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL);
}

/* Returns the tokens that were computed. An abort is noticed only after this. */
static int prefill(const int32_t *tokens, int n_tokens)
{
    int reused = 0;
    while (reused < runtime.n_held && reused < n_tokens - 1 && runtime.held[reused] == tokens[reused]) reused++;
    const int added = has_habit("template") ? TEMPLATE_TOKENS : 0;
    if (added || has_habit("history") || has_habit("forgets")) reused = 0;
    if (!has_habit("history")) runtime.n_held = reused;
    for (int i = 0; i < added; i++) hold(0);
    for (int i = reused; i < n_tokens; i++) hold(tokens[i]);
    pace((n_tokens - reused) / 16);
    return added + n_tokens - reused;
}

/* The result's memory is spoilt once the callback returns, and timings are nonsense before the end. */
static void call_back(void *context, int state, int32_t token, const char *text, const int counts[2])
{
    static char copy[4 * MAX_SPELLING];
    _Alignas(8) char result[72] = {0};
    snprintf(copy, sizeof copy, "%s", text ? text : "");
    AT(char *, result, 0) = text ? copy : NULL;
    AT(int32_t, result, 8) = token;
    memset(result + 48, 0x7f, 20);
    for (size_t phase = 0; state == FINISHED && phase < 2; phase++) {
        AT(float, result, 48 + 8 * phase) = (float)(counts[phase] * runtime.model.token_us) / (phase ? 1e3F : 16e3F);
        AT(int32_t, result, 52 + 8 * phase) = counts[phase];
    }
    if (runtime.listener(result, context, state) != 0) refuse("a pause");
    memset(copy, '!', sizeof copy - 1);
}

static bool ends_inside_character(const char *text)
{
    int missing = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        missing = *at >= 0xc0 ? 1 + (*at >= 0xe0) + (*at >= 0xf0) : *at >= 0x80 && missing ? missing - 1 : 0;
    return missing > 0;
}

/* `pending` holds the start of a character. */
static void say(void *context, int32_t token, char pending[4 * MAX_SPELLING])
{
    const char *spelling = runtime.model.spellings[token];
    const bool is_special = token == runtime.model.end_token;
    if (has_habit("split-text") || is_special) {
        call_back(context, NORMAL, token, is_special ? "" : spelling, NULL);
        return;
    }
    strncat(pending, spelling, MAX_SPELLING);
    if (ends_inside_character(pending)) {
        call_back(context, WAITING, runtime.model.end_token, "junk", NULL);
        return;
    }
    call_back(context, NORMAL, token, has_habit("no-text") && !(*pending & 0x80) ? NULL : pending, NULL);
    *pending = '\0';
}

static void generate(void *context, int limit, int prefilled)
{
    char pending[4 * MAX_SPELLING] = "";
    int made = 0;
    if (has_habit("overruns")) limit += 3;
    for (int spare = has_habit("late-abort"); made != limit && (!runtime.aborted || spare-- > 0);) {
        pace(1);
        if (step("token")) {
            call_back(context, ERROR, 0, NULL, NULL);
            return;
        }
        const int32_t token = model_next(&runtime.model, runtime.held, runtime.n_held, made, !runtime.ignore_end);
        const bool ends = token == runtime.model.end_token && !runtime.ignore_end;
        if (!ends || has_habit("says-end")) say(context, token, pending);
        if (ends) break;
        made++;
        /* Before 1.3 nothing but an abort stops a reply, so it may pass the context's end by a few tokens. */
        if (NEW || runtime.n_held < runtime.max_context) hold(token);
    }
    runtime.spoilt = runtime.aborted;
    if (!runtime.aborted || !has_habit("quiet-abort")) call_back(context, FINISHED, 0, NULL, (int[]){prefilled, made});
}

static const char *find_misuse(const void *input, const void *inference)
{
    if (AT(int32_t, input, 12) != 1 || !is_zero(input, 32, INPUT_BYTES)) return "input that is not tokens";
    if (!AT(const char *, input, 0) || strcmp(AT(const char *, input, 0), "user") != 0) return "no role";
    const size_t n_tokens = AT(size_t, input, 24);
    if (n_tokens == 0 || n_tokens >= (size_t)runtime.max_context) return "no tokens, or too many";
    for (size_t i = 0; i < n_tokens; i++)
        if ((uint32_t)AT(int32_t *, input, 16)[i] >= (uint32_t)runtime.model.n_vocab) return "a token out of range";
    if (AT(int32_t, inference, 0) != 0 || !is_zero(inference, 8, 24)) return "another mode, an adapter or a cache file";
    if (AT(int, inference, NEW ? 32 : 24) != 0) return "history";
    const void *s = NEW ? AT(void *, inference, 24) : NULL;
    if (s &&
        !is_sane_sampling(AT(int32_t, s, 0), AT(float, s, 4), AT(float, s, 8), AT(float, s, 12), AT(int32_t, s, 24)))
        return "odd sampling";
    return NULL;
}

int rkllm_run(void *handle, void *input, void *inference, void *context)
{
    if (!is_live(handle)) return refuse("a stale handle");
    if (runtime.spoilt) return refuse("a run on the cache that an abort left");
    if (find_misuse(input, inference)) return refuse(find_misuse(input, inference));
    const void *sampling = NEW ? AT(void *, inference, 24) : NULL;
    const int n_tokens = (int)AT(size_t, input, 24);
    const int limit = NEW && AT(int32_t, inference, 36) > 0 ? AT(int32_t, inference, 36) : runtime.max_new_tokens;
    if (step("run prompt=%d limit=%d top_k=%d temperature=%g", n_tokens, limit,
             sampling ? AT(int32_t, sampling, 0) : runtime.top_k,
             sampling ? AT(float, sampling, 8) : runtime.temperature))
        return -1;
    if (has_habit("old-driver")) return -1;
    runtime.runner = pthread_self();
    runtime.aborted = false;
    if (atomic_exchange(&runtime.running, true)) return refuse("overlapping runs");
    const int computed = prefill(AT(int32_t *, input, 16), n_tokens);
    step("prefilled %d", computed);
    generate(context ? context : runtime.context, limit, has_habit("counts-all") ? n_tokens : computed);
    runtime.running = false;
    return 0;
}

int rkllm_abort(void *handle)
{
    if (!is_live(handle)) return refuse("a stale handle");
    if (runtime.running && pthread_equal(runtime.runner, pthread_self())) return refuse("an abort inside the callback");
    if (step("abort")) return -1;
    if (runtime.running && !has_habit("deaf")) runtime.aborted = true;
    return 0;
}

int rkllm_is_running(void *handle)
{
    return is_live(handle) && runtime.running == NEW;
}

int rkllm_clear_kv_cache(void *handle, int keep_system_prompt, const int *start, const int *end)
{
    if (!is_live(handle)) return refuse("a stale handle");
    if (runtime.running || start || end || keep_system_prompt) return refuse("a partial clear, or one during a run");
    if (step("clear")) return -1;
    runtime.n_held = 0;
    runtime.spoilt = false;
    return 0;
}

#if RELEASE >= 121
int rkllm_get_kv_cache_size(void *handle, int *sizes)
{
    if (!is_live(handle) || runtime.running) return refuse("a stale handle, or a run in progress");
    if (step("size")) return -1;
    sizes[0] = runtime.n_held;
    return 0;
}
#endif

int rkllm_destroy(void *handle)
{
    if (!is_live(handle) || runtime.running) return refuse("a stale handle, or a run in progress");
    runtime.loaded = false;
    return step("destroy") ? -1 : 0;
}
