/* A Hugging Face folder, from parsing to running. Form feeds divide the input into config.json and then either a
 * safetensors header, or an index and the headers of the shards "a" and "b". */
#include <string.h>

#include "base/buffer.h"
#include "base/util.h"
#include "support/model_file.h"

typedef struct {
    const uint8_t *data;
    size_t size_bytes;
} section;

/* JSON gets its length put before it. Anything else is the whole file, so that lengths are tried too. */
static void write_weights(const char *name, section header)
{
    if (!header.size_bytes || header.data[0] != '{') {
        fuzz_file(name, header.data, header.size_bytes);
        return;
    }
    tk_buffer file = {0};
    tk_buffer_append(&file, &(uint64_t){header.size_bytes}, sizeof(uint64_t));
    tk_buffer_append(&file, header.data, header.size_bytes);
    fuzz_file_with_tensors(name, file.data, file.size);
    tk_buffer_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json", "a", "b"};
    section sections[4];
    size_t count = 0;
    for (const uint8_t *end = data + size_bytes, *feed = data; feed && count < TK_COUNT(sections); count++) {
        feed = memchr(data, '\f', (size_t)(end - data));
        sections[count] = (section){data, (size_t)((feed ? feed : end) - data)};
        if (feed) data = feed + 1;
    }

    fuzz_file("config.json", sections[0].data, sections[0].size_bytes);
    if (count == 2) write_weights(names[0], sections[1]);
    if (count > 2) fuzz_file(names[1], sections[1].data, sections[1].size_bytes);
    for (size_t i = 2; i < count; i++) write_weights(names[i], sections[i]);
    fuzz_model_file(fuzz_folder());
    for (size_t i = 0; i < TK_COUNT(names); i++) fuzz_remove(names[i]);
    return 0;
}
