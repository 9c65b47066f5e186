#include "file/identify.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

#define OLD_GGML "a model in a GGML format from before GGUF; get a GGUF build of it"
#define PYTORCH "a PyTorch checkpoint or another zip archive; get the model as safetensors or GGUF"
#define COMPRESSED "a compressed archive; unpack it first"

static const struct {
    const char *magic, *what;
} signatures[] = {
    {"lmgg", OLD_GGML},
    {"fmgg", OLD_GGML},
    {"tjgg", OLD_GGML},
    {"algg", OLD_GGML},
    {"PK\3\4", PYTORCH},
    {"\x80\x02\x8a\x0a", "a pickled PyTorch checkpoint; get the model as safetensors or GGUF"},
    {"\x1f\x8b\x08", COMPRESSED},
    {"\x28\xb5\x2f\xfd", COMPRESSED},
    {"\xfd\x37zXZ", COMPRESSED},
    {"GGUF", "a GGUF file under another format's name; rename it to end in .gguf"},
};

static bool starts_with(const char *start, size_t size_bytes, const char *text)
{
    return size_bytes >= strlen(text) && memcmp(start, text, strlen(text)) == 0;
}

static bool is_markup(const char *start, size_t size_bytes)
{
    static const char *const openings[] = {"<!doctype", "<html", "<head", "<?xml"};
    size_t at = starts_with(start, size_bytes, "\xef\xbb\xbf") ? 3 : 0;
    while (at < size_bytes && isspace((unsigned char)start[at])) at++;
    for (size_t i = 0; i < TK_COUNT(openings); i++) {
        const size_t length = strlen(openings[i]);
        if (size_bytes - at >= length && strncasecmp(start + at, openings[i], length) == 0) return true;
    }
    return false;
}

static bool is_zeros(const char *start, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        if (start[i]) return false;
    return true;
}

tk_status tk_refuse_lfs_pointer(const void *start, size_t size_bytes, tk_error *err)
{
    if (!starts_with(start, size_bytes, "version https://git-lfs")) return TK_OK;
    return tk_fail(err, TK_INVALID, "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder");
}

tk_status tk_refuse_familiar(const void *start, size_t size_bytes, tk_error *err)
{
    size_bytes = TK_MIN(size_bytes, TK_IDENTIFY_BYTES);
    if (size_bytes == 0) return tk_fail(err, TK_INVALID, "the file is empty");
    TK_TRY(tk_refuse_lfs_pointer(start, size_bytes, err));
    if (is_markup(start, size_bytes))
        return tk_fail(err, TK_INVALID, "this is a web page (HTML), saved in place of the file; download it again");
    if (is_zeros(start, size_bytes))
        return tk_fail(err, TK_INVALID, "the file starts with zeros, as an unfinished download does");
    for (size_t i = 0; i < TK_COUNT(signatures); i++)
        if (starts_with(start, size_bytes, signatures[i].magic))
            return tk_fail(err, TK_UNSUPPORTED, "this is %s", signatures[i].what);
    return TK_OK;
}
