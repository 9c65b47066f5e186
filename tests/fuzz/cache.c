/* The prefix cache's folder. Each run alters the files that the real writer made, restores a sequence from them,
 * computes its next token, and has the prefix written again.
 *
 * An input that starts as a stored file does takes the place of the first page, as it is and then sealed. One that
 * starts with a brace is the record of the day's writes, in which TODAY stands for the day. Any other is a byte of
 * choices and a list of edits: a file, what to do with it, an offset of two bytes, a count, and that many bytes to put
 * there. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/file.h"
#include "engine/cache/prefix_disk.h"
#include "engine/cache/prefix_folder.h"
#include "engine/internal.h"
#include "support/fuzz.h"
#include "support/served.h"
#include "support/test.h"

#define RECORD "written.json"
#define SLOW_NS 1e12 /* for a token: any disk is faster */

enum { EARLY = 70, LENGTH = 150, MOST_FILES = 16, MOST_BYTES = 20000, LABEL_END = TK_STORE_HEADER_BYTES + 288 };
enum { MODEL_BITS = 3, EXACT_ONLY = 4, STORED_RATE = 8, SMALL_BUDGET = 16, SMALL_DAY = 32, SLICED = 64 };
enum { SEAL = 1, RENAME = 2, CUT = 4, IN_LABEL = 8, REMOVE = 16 };

typedef struct {
    char name[64];
    uint8_t bytes[MOST_BYTES];
    size_t size_bytes;
} stored_file;

typedef struct {
    stored_file files[MOST_FILES]; /* in the order of their names, so the record is last */
    size_t count;
    bool is_forged; /* a checksum may hold over other values than the model's */
} contents;

typedef struct {
    tk_engine *engine;
    tk_prefix_cache *memory;
    tk_sequence *whole;
    float *logits;
    contents sound;
} rig;

static int32_t prompt[LENGTH + 1];
static tk_error err;

static void forward(tk_sequence *sequence, int n_tokens, float *logits)
{
    const tk_input input = {sequence, prompt + sequence->length, n_tokens, logits != NULL};
    const tk_pass pass = {&input, 1, .logits = logits};
    FUZZ_REQUIRE(tk_engine_forward(sequence->engine, &pass, &err) == TK_OK);
}

static tk_prefix_disk *open_disk(const rig *r, tk_disk_options options)
{
    options.folder = fuzz_folder();
    const tk_prefix_disk_setup setup = {.options = options,
                                        .fingerprint = 1,
                                        .pool = r->engine->kv,
                                        .shape = r->engine->model->kv,
                                        .memory = r->memory,
                                        .recurrent = r->engine->recurrent};
    tk_prefix_disk *disk;
    FUZZ_REQUIRE(tk_prefix_disk_create(&setup, &disk, &err) == TK_OK);
    return disk;
}

static void keep(const rig *r, tk_prefix_disk *disk)
{
    if (r->engine->recurrent.n_pages)
        tk_prefix_disk_keep_snapshot(disk, r->whole, SLOW_NS);
    else
        tk_prefix_disk_keep(disk, r->whole, r->whole->length, SLOW_NS);
    tk_prefix_disk_flush(disk);
}

/* Empties the folder, into `out` unless that is NULL. */
static void take_files(contents *out)
{
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/*", fuzz_folder());
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; out && i < found.gl_pathc; i++) {
        tk_buffer bytes = {0};
        FUZZ_REQUIRE(i < MOST_FILES && tk_file_read(found.gl_pathv[i], MOST_BYTES, &bytes, &err) == TK_OK);
        stored_file *file = &out->files[out->count++];
        snprintf(file->name, sizeof file->name, "%s", strrchr(found.gl_pathv[i], '/') + 1);
        memcpy(file->bytes, bytes.data, file->size_bytes = bytes.size);
        tk_buffer_free(&bytes);
    }
    for (size_t i = 0; i < found.gl_pathc; i++) FUZZ_REQUIRE(unlink(found.gl_pathv[i]) == 0);
    globfree(&found);
}

static const rig *rig_for(int choices)
{
    static rig rigs[3];
    const int index = TK_MIN(choices & MODEL_BITS, 2);
    rig *r = &rigs[index];
    if (r->engine) return r;
    for (int i = 0; i <= LENGTH; i++) prompt[i] = i;
    const tk_engine_options options = {.threads = 1, .devices = "cpu", .cache_type = index == 1 ? "q8_0" : NULL};
    static loaded_model models[TK_COUNT(rigs)];
    models[index] = load_model(index == 2 ? FIXTURE("models/qwen35.gguf") : FIXTURE("models/llama.gguf"), options);
    r->engine = models[index].engine;
    r->logits = all_logits(r->engine, prompt, LENGTH + 1);
    FUZZ_REQUIRE(tk_prefix_cache_create(r->engine->kv, 0, &r->memory, &err) == TK_OK);
    FUZZ_REQUIRE(tk_sequence_create(r->engine, &r->whole, &err) == TK_OK);
    tk_prefix_disk *disk = open_disk(r, (tk_disk_options){0});
    forward(r->whole, EARLY, NULL);
    keep(r, disk);
    forward(r->whole, LENGTH - EARLY, NULL);
    keep(r, disk);
    tk_prefix_disk_destroy(disk);
    take_files(&r->sound);
    return r;
}

/* ---- Altering */

/* By the layout in file/store/file.h. */
static void seal(stored_file *file)
{
    if (file->size_bytes < TK_STORE_HEADER_BYTES) return;
    const uint64_t body_bytes = file->size_bytes - TK_STORE_HEADER_BYTES;
    const uint64_t body[] = {body_bytes, XXH3_64bits(file->bytes + TK_STORE_HEADER_BYTES, body_bytes)};
    memcpy(file->bytes + 40, body, sizeof body);
    const uint64_t header_hash = XXH3_64bits(file->bytes, 56);
    memcpy(file->bytes + 56, &header_hash, sizeof header_hash);
}

static void name_by_label(stored_file *file)
{
    tk_page_key key;
    memcpy(&key, file->bytes + TK_STORE_HEADER_BYTES, sizeof key);
    if (key.n_tokens < 0 || key.n_tokens > TK_PAGE_TOKENS) return;
    const tk_prefix_id id = tk_prefix_id_of(&key);
    snprintf(file->name, sizeof file->name, "%016x-%016llx%016llx.kv", 1, (unsigned long long)id.words[0],
             (unsigned long long)id.words[1]);
}

static void edit(contents *folder, const uint8_t *data, size_t size_bytes)
{
    for (size_t count; size_bytes >= 5; data += 5 + count, size_bytes -= 5 + count) {
        count = TK_MIN(data[4], size_bytes - 5);
        stored_file *file = &folder->files[data[0] % folder->count];
        const int how = data[1];
        const size_t at = (data[2] + 256U * data[3]) % (how & IN_LABEL ? LABEL_END : MOST_BYTES - UINT8_MAX);
        memcpy(file->bytes + at, data + 5, count);
        if (how & CUT) file->size_bytes = at + count;
        if (how & RENAME) name_by_label(file);
        if (how & SEAL) seal(file);
        if (how & REMOVE) file->name[0] = '\0';
        folder->is_forged |= how & SEAL;
    }
}

static void replace(stored_file *file, const uint8_t *data, size_t size_bytes)
{
    memcpy(file->bytes, data, file->size_bytes = TK_MIN(size_bytes, MOST_BYTES));
}

/* ---- Using */

static long long today(void)
{
    return time(NULL) / 86400;
}

static void restore(const rig *r, tk_prefix_disk *disk, int choices, bool is_forged)
{
    tk_sequence *sequence;
    FUZZ_REQUIRE(tk_sequence_create(r->engine, &sequence, &err) == TK_OK);
    sequence->exact_only = choices & EXACT_ONLY;
    const double compute_ns = choices & STORED_RATE ? 0 : SLOW_NS;
    const int64_t deadline_ns = choices & SLICED ? 0 : INT64_MAX;
    while (r->engine->recurrent.n_pages
               ? tk_prefix_disk_resume(disk, sequence, prompt, LENGTH, compute_ns, deadline_ns)
               : tk_prefix_disk_extend(disk, sequence, prompt, LENGTH, compute_ns, deadline_ns))
        continue;
    const int length = sequence->length;
    FUZZ_REQUIRE(length <= LENGTH && (!length || !memcmp(sequence->tokens, prompt, (size_t)length * sizeof *prompt)));
    FUZZ_REQUIRE(sequence->exact_length >= (sequence->exact_only ? length : 0) && sequence->exact_length <= length);

    float logits[TINY_VOCAB];
    forward(sequence, 1, logits);
    for (int i = 0; !is_forged && i < TINY_VOCAB; i++) FUZZ_REQUIRE(logits[i] == r->logits[length * TINY_VOCAB + i]);
    tk_sequence_destroy(sequence);
}

static void check_limits(tk_prefix_disk_usage usage, tk_disk_options limits, long long day)
{
    tk_prefix_folder folder;
    tk_page_files listing = {0};
    uint64_t spent_bytes;
    FUZZ_REQUIRE(tk_prefix_folder_open(&folder, fuzz_folder(), 1, 0, &err) == TK_OK);
    FUZZ_REQUIRE(tk_prefix_folder_list(&folder, &listing, &err) == TK_OK && listing.total_bytes <= limits.budget_bytes);
    tk_prefix_folder_read_spent(&folder, day, &spent_bytes, &err);
    if (usage.written_bytes && day == today())
        FUZZ_REQUIRE(usage.written_bytes <= spent_bytes && spent_bytes <= limits.daily_bytes);
    tk_free(listing.files);
    tk_prefix_folder_close(&folder);
}

static void use(const rig *r, const contents *folder, int choices)
{
    for (const stored_file *file = folder->files; file < folder->files + folder->count; file++)
        if (file->name[0]) fuzz_file(file->name, file->bytes, file->size_bytes);
    const long long day = today();
    const size_t used_pages = tk_kv_pool_usage(r->engine->kv).used_pages, file_bytes = r->sound.files[0].size_bytes;
    const tk_disk_options limits = {.budget_bytes = choices & SMALL_BUDGET ? (folder->count - 2) * file_bytes : TK_MIB,
                                    .daily_bytes = choices & SMALL_DAY ? (folder->count + 1) * file_bytes : TK_MIB};
    tk_prefix_disk *disk = open_disk(r, limits);
    restore(r, disk, choices, folder->is_forged);
    keep(r, disk);
    check_limits(tk_prefix_disk_measure(disk), limits, day);
    tk_prefix_disk_destroy(disk);
    FUZZ_REQUIRE(tk_kv_pool_usage(r->engine->kv).used_pages == used_pages);
    take_files(NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!size_bytes) return 0;
    const bool is_page = size_bytes >= 4 && !memcmp(data, "troi", 4), is_record = data[0] == '{';
    const int choices = is_page || is_record ? 0 : data[0];
    const rig *r = rig_for(choices);
    static contents folder;
    folder = r->sound;
    if (is_page) {
        stored_file *file = folder.files;
        while (((int32_t *)(file->bytes + TK_STORE_HEADER_BYTES))[5] != 0) file++; /* its first token */
        replace(file, data, size_bytes);
        folder.is_forged = true; /* or made by another CPU */
        use(r, &folder, choices);
        seal(file);
    } else if (is_record) {
        stored_file *file = &folder.files[folder.count - 1];
        FUZZ_REQUIRE(!strcmp(file->name, RECORD));
        replace(file, data, size_bytes);
        char digits[24], *place = memmem(file->bytes, file->size_bytes, "TODAY", 5);
        snprintf(digits, sizeof digits, "%5lld", today());
        if (place) memcpy(place, digits, 5);
        folder.files[0].name[0] = '\0'; /* so that there is something to write */
    } else {
        edit(&folder, data + 1, size_bytes - 1);
    }
    use(r, &folder, choices);
    return 0;
}
