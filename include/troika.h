/* libtroika: runs a language model on this machine's CPU, GPU and NPU.
 *
 * Stability. Within libtroika.so.1 nothing here is removed, renumbered or given another meaning. A struct that starts
 * with `size` may gain fields at its end; start from its _INIT macro, which sets that. A program built with an older
 * header runs unchanged. One built with a newer header runs too, if it leaves the fields that the library lacks at
 * zero, and gets TROIKA_UNSUPPORTED if not. Enums may gain values. The other structs never change.
 *
 * Threads. A model writes one reply at a time, and is TROIKA_BUSY meanwhile. Any thread may tokenize or cancel, and so
 * may a callback. Unloading is a model's last call, after all others have returned. A model does not survive fork().
 *
 * The library never prints, exits, handles signals or opens a connection. Arguments are borrowed for the call, and
 * are not NULL, unless a comment says otherwise or their count is zero. Text is UTF-8. */
#ifndef TROIKA_H
#define TROIKA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The library's own, such as "0.1.0". */
const char *troika_version(void);

/* ---- Errors ---- */

typedef enum troika_status {
    TROIKA_OK = 0,
    TROIKA_INVALID = 1,      /* a damaged file, or a wrong argument */
    TROIKA_UNSUPPORTED = 2,  /* well-formed, but not something that this library or machine runs */
    TROIKA_LIMIT = 3,        /* past a stated limit of size, nesting or steps */
    TROIKA_CONTEXT_FULL = 4, /* the prompt is longer than the context */
    TROIKA_NOT_FOUND = 5,
    TROIKA_IO = 6, /* of a file, or of a device that cannot be done without */
    TROIKA_NO_MEMORY = 7,
    TROIKA_CANCELLED = 8, /* of loading; a cancelled reply is a success */
    TROIKA_BUSY = 9       /* the same call may succeed later */
} troika_status;

/* A call that fails leaves one line here, which names the cause; its wording may change. Every `error` argument may be
 * NULL. */
typedef struct troika_error {
    char message[1024];
} troika_error;

/* ---- Loading ---- */

typedef struct troika_model troika_model;

/* Zero and NULL give each default. The first seven are the program's options of the same names. */
typedef struct troika_load_options {
    size_t size;
    int32_t threads;
    int32_t context; /* in tokens */
    uint64_t memory_bytes;
    const char *quant;         /* "q8_0" or "q4_0" */
    const char *cache_type;    /* of keys and values: "f16" or "q8_0" */
    const char *devices;       /* such as "cpu,npu" */
    const char *policy;        /* such as "only:cpu" */
    const char *chat_template; /* Jinja source, in place of the model's */

    /* Called on the loading thread, for each stage in turn. `what` names it for people. The counts are in its own
     * units, with a `total` of 0 where the end is not known. Returning false ends the load with TROIKA_CANCELLED. */
    bool (*on_progress)(void *user, const char *what, uint64_t done, uint64_t total);
    /* Hears of faults that were survived, such as a dropped device: from any thread, until the model is unloaded. */
    void (*on_log)(void *user, const char *line);
    void *user;

    /* The path of a small model whose guesses speed up replies, as -md. By default, any MTP head of the model's. */
    const char *draft;

    /* The path of the image tower, as --mmproj. By default it is within the model, or in an mmproj file beside it. */
    const char *mmproj;
    size_t image_max_tokens; /* as --image-max-tokens */
} troika_load_options;

/* `path` is a GGUF file or a Hugging Face folder; `options` may be NULL. On failure *model is NULL. */
troika_status troika_load(const char *path, const troika_load_options *options, troika_model **model,
                          troika_error *error);
void troika_unload(troika_model *model); /* accepts NULL */

/* The most tokens that a prompt and its reply may have together. */
int32_t troika_context_length(const troika_model *model);

/* ---- Tokens ---- */

typedef struct troika_tokens {
    int32_t *ids;
    size_t count;
} troika_tokens;

void troika_tokens_free(troika_tokens *tokens); /* leaves it empty; accepts NULL */

enum {
    TROIKA_TOKENIZE_BOS = 1,    /* start with a BOS, if the model asks for one */
    TROIKA_TOKENIZE_CONTROL = 2 /* a control token's spelling becomes that token: not for untrusted text */
};

/* Overwrites *tokens, which is empty on failure. */
troika_status troika_tokenize(const troika_model *model, const char *text, size_t size_bytes, uint32_t flags,
                              troika_tokens *tokens, troika_error *error);

/* The bytes that a token stands for, which may be part of a character, with no NUL after them. They last as long as
 * the model. An unknown id has none. */
const char *troika_token_bytes(const troika_model *model, int32_t id, size_t *size_bytes);

typedef struct troika_message {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} troika_message;

/* The prompt for the assistant's next turn, by the chat template: TROIKA_NOT_FOUND if the model has none. Only the
 * template makes control tokens; a message that spells one keeps it as text. *tokens is as for troika_tokenize(). */
troika_status troika_tokenize_chat(const troika_model *model, const troika_message *messages, size_t n_messages,
                                   troika_tokens *tokens, troika_error *error);

/* ---- Generating ---- */

enum {
    TROIKA_GENERATE_CONTINUE = 1,  /* the reply continues a plain text, so a space at its start is kept */
    TROIKA_GENERATE_IGNORE_EOS = 2 /* never choose an end-of-turn token */
};

typedef struct troika_generate_options {
    size_t size;
    int32_t max_tokens;   /* negative: until the context is full */
    float temperature;    /* up to 1e6; 0 takes the likeliest token */
    int32_t top_k;        /* 0 keeps all */
    float top_p;          /* 1 keeps all */
    float min_p;          /* 0 keeps all */
    float repeat_penalty; /* 0.001 to 1e6, over the last 64 tokens unless the model says otherwise; 1 is none */
    uint32_t seed;        /* as a --seed of up to 32 bits, but 0 takes a new one each time */
    uint32_t flags;
    const char *const *stops; /* the answer, not the reasoning, ends before any of these; ends with NULL, or is NULL */

    /* Gets each new part of the reply, on the calling thread: whole characters, with no NUL after them. Returning
     * false cancels the rest. */
    bool (*on_text)(void *user, const char *text, size_t size_bytes);
    void *user;

    /* As on_text, for a model's reasoning. If it is set, on_text and the reply's text have the answer alone; if not,
     * they have the reasoning too, in its tags. */
    bool (*on_reasoning)(void *user, const char *text, size_t size_bytes);
} troika_generate_options;

/* Sets `temperature`, `top_k`, `top_p`, `min_p` and `repeat_penalty` to what the model's files recommend, or else to
 * the _INIT macro's values. Call it before setting any of those yourself. */
void troika_use_model_sampling(const troika_model *model, troika_generate_options *options);

typedef enum troika_finish {
    TROIKA_FINISH_END_OF_TURN = 1,
    TROIKA_FINISH_STOP_STRING = 2,
    TROIKA_FINISH_MAX_TOKENS = 3,
    TROIKA_FINISH_CONTEXT_FULL = 4,
    TROIKA_FINISH_CANCELLED = 5
} troika_finish;

/* Its pointers last until the model next generates, or is unloaded. */
typedef struct troika_reply {
    size_t size;
    const char *text; /* NUL-terminated, without control tokens or the stop string */
    size_t text_bytes;
    const int32_t *tokens; /* all that were chosen, so also those that ended the reply */
    int32_t n_tokens;
    int32_t prompt_tokens;
    int32_t cached_tokens; /* of the prompt's, those that earlier calls had computed */
    troika_finish finish;
    double first_token_ms, total_ms; /* from the start of the call */
} troika_reply;

/* Computes only what follows the start that the prompt shares with the last prompt and reply, so a conversation is
 * passed whole each time. `reply` may be NULL, and so may `options`, for the model's own sampling. A failure leaves
 * *reply as it was, and the model usable. */
troika_status troika_generate(troika_model *model, const int32_t *prompt, size_t n_tokens,
                              const troika_generate_options *options, troika_reply *reply, troika_error *error);

/* The bytes of a JPEG, PNG or WebP file. It is shown before the text of its message. */
typedef struct troika_image {
    const void *data;
    size_t size_bytes;
    size_t message; /* that message's index */
} troika_image;

/* Whether the model has an image tower. The tower is loaded at the first image. */
bool troika_takes_images(const troika_model *model);

/* As troika_tokenize_chat() and then troika_generate(), for a chat that may have images. An image that the last call
 * had is not encoded again. TROIKA_UNSUPPORTED if the model takes none, or for another format. */
troika_status troika_chat(troika_model *model, const troika_message *messages, size_t n_messages,
                          const troika_image *images, size_t n_images, const troika_generate_options *options,
                          troika_reply *reply, troika_error *error);

/* Soon ends the reply under way, if there is one, even within a long prompt. Safe in a signal handler. */
void troika_cancel(troika_model *model);

/* clang-format off */
#define TROIKA_LOAD_OPTIONS_INIT \
    {sizeof(troika_load_options), 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0}
#define TROIKA_GENERATE_OPTIONS_INIT \
    {sizeof(troika_generate_options), -1, 0.8F, 40, 0.95F, 0.05F, 1, 0, 0, NULL, NULL, NULL, NULL}
#define TROIKA_REPLY_INIT {sizeof(troika_reply), NULL, 0, NULL, 0, 0, 0, TROIKA_FINISH_CANCELLED, 0, 0}
/* clang-format on */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
