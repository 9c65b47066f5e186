/* Ollama's manifests and names. Whatever is accepted can only lead to a file inside the store. */
#include <string.h>

#include "base/memory.h"
#include "file/file_name.h"
#include "file/json.h"
#include "hub/catalog/preset.h"
#include "hub/ollama/manifest.h"
#include "hub/ollama/name.h"
#include "service/keep_alive.h"
#include "support/fuzz.h"

static void read_manifest(const char *text, size_t size_bytes)
{
    tk_ollama_manifest manifest;
    tk_error err = {0};
    if (!fuzz_accepted(tk_ollama_manifest_parse(text, size_bytes, &manifest, &err), &err)) return;
    FUZZ_REQUIRE(tk_ollama_manifest_find(&manifest, TK_OLLAMA_MODEL) && strlen(manifest.digest) == TK_SHA256_DIGITS);
    uint64_t total_bytes = 0;
    for (int i = 0; i < manifest.count; i++) {
        const char *digest = manifest.layers[i].digest;
        FUZZ_REQUIRE(strlen(digest) == TK_SHA256_DIGITS && !digest[strspn(digest, "0123456789abcdef")]);
        FUZZ_REQUIRE(!__builtin_add_overflow(total_bytes, manifest.layers[i].size_bytes, &total_bytes));
    }
    FUZZ_REQUIRE(total_bytes == manifest.size_bytes);
}

static void read_name(const char *text)
{
    tk_ollama_name name, again;
    if (!tk_ollama_name_parse(text, &name)) return;
    char path[TK_OLLAMA_NAME_BYTES], shown[TK_OLLAMA_NAME_BYTES], shown_again[TK_OLLAMA_NAME_BYTES];
    tk_ollama_name_to_path(&name, path);
    FUZZ_REQUIRE(tk_name_stays_inside(path) && !strstr(path, "/.") && tk_ollama_name_from_path(path, &again));
    tk_ollama_name_format(&name, shown);
    tk_ollama_name_format(&again, shown_again);
    FUZZ_REQUIRE(!strcmp(shown, shown_again) && tk_ollama_name_parse(shown, &again));
}

static void read_preset(const char *text, size_t size_bytes)
{
    json_t *fields;
    tk_preset preset;
    tk_error err = {0};
    if (tk_json_parse(text, size_bytes, &fields, &err) != TK_OK) return;
    if (fuzz_accepted(tk_preset_init(fields, &preset, &err), &err)) {
        for (int i = 0; i < preset.n_stops; i++) FUZZ_REQUIRE(*preset.stops[i]);
        json_t *chat = tk_preset_start_chat(&preset, NULL);
        FUZZ_REQUIRE(chat && (json_array_size(chat) > 0) == tk_preset_starts_chats(&preset));
        json_decref(chat);
    }
    tk_preset_free(&preset);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    char *text = tk_strndup((const char *)data, size_bytes);
    FUZZ_REQUIRE(text);
    read_manifest(text, size_bytes);
    read_preset(text, size_bytes);
    read_name(text);
    double seconds;
    FUZZ_REQUIRE(!tk_keep_alive_parse(text, &seconds) || seconds >= 0);
    tk_free(text);
    return 0;
}
