/* Prints each tensor of a model file as a line of JSON, with a checksum of its bytes.
 * Usage: model_file_dump PATH */
#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"
#include "file/model_file.h"

/* Adler-32, which Python's zlib also has. */
static tk_status checksum(const tk_tensor *tensor, uint32_t *out, tk_error *err)
{
    unsigned char chunk[1 << 16];
    uint64_t low = 1, high = 0;
    for (uint64_t at = 0; at < tensor->size_bytes; at += sizeof chunk) {
        const size_t size = TK_MIN(sizeof chunk, tensor->size_bytes - at);
        TK_TRY(tk_tensor_read(tensor, at, size, chunk, err));
        for (size_t i = 0; i < size; i++) {
            low += chunk[i];
            high += low;
        }
        low %= 65521;
        high %= 65521;
    }
    *out = (uint32_t)(high << 16 | low);
    return TK_OK;
}

static tk_status print_tensors(const tk_model_file *model_file, tk_error *err)
{
    for (size_t i = 0; i < tk_model_file_tensor_count(model_file); i++) {
        const tk_tensor *tensor = tk_model_file_tensor(model_file, i);
        uint32_t sum;
        TK_TRY(checksum(tensor, &sum, err));
        printf("{\"name\": \"%s\", \"type\": \"%s\", \"adler32\": %" PRIu32 ", \"dims\": [", tensor->name,
               tensor->type_name, sum);
        for (int d = 0; d < tensor->n_dims; d++) printf("%s%" PRId64, d ? ", " : "", tensor->dims[d]);
        puts("]}");
    }
    return TK_OK;
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    tk_error err;
    tk_model_file *model_file;
    tk_status status = tk_model_file_open(argv[1], &model_file, &err);
    if (status == TK_OK) status = print_tensors(model_file, &err);
    if (status != TK_OK) fprintf(stderr, "%s\n", err.message);
    tk_model_file_destroy(model_file);
    return status != TK_OK;
}
