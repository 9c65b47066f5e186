#include "hub/pull/quants.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/util.h"

/* Four bits first, then more, then fewer, then none. Other labels follow these. */
static const char *const preferred[] = {
    "Q4_K_M",  "Q4_K",   "Q4_K_S", "Q4_K_L", "Q4_K_XL", "Q4_0",  "IQ4_NL", "IQ4_XS", "Q4_1",  "Q5_K_M",
    "Q5_K",    "Q5_K_S", "Q5_0",   "Q5_1",   "Q6_K",    "Q8_0",  "Q3_K_L", "Q3_K_M", "Q3_K",  "Q3_K_S",
    "F16",     "FP16",   "BF16",   "F32",    "FP32",    "Q2_K",  "MXFP4",  "IQ3_M",  "IQ3_S", "IQ3_XS",
    "IQ3_XXS", "IQ2_M",  "IQ2_S",  "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S",
};

static size_t word_bytes(const char *text)
{
    size_t size = 0;
    while (isalnum((unsigned char)text[size])) size++;
    return size;
}

/* The size of a label such as F16, Q4_0 or IQ2_XXS at the start of `text`, or 0. */
static size_t label_bytes(const char *text)
{
    static const char *const families[] = {"Q", "IQ", "TQ", "F", "FP", "BF", "MXFP"};
    size_t size = word_bytes(text);
    for (size_t i = 0; i < TK_COUNT(families); i++) {
        const size_t letters = strlen(families[i]);
        if (size <= letters || strncasecmp(text, families[i], letters) != 0) continue;
        if (letters + strspn(text + letters, "0123456789") != size) continue;
        for (size_t more; text[size] == '_' && (more = word_bytes(text + size + 1)) >= 1 && more <= 3;)
            size += 1 + more;
        return size;
    }
    return 0;
}

/* The last label counts: that of the file rather than of its folder, and "Q6_K" in "model.f16.q6_k". */
static void read_label(tk_hub_quant *quant)
{
    const char *path = quant->file->path;
    for (size_t at = 0; at < quant->parts.stem_bytes; at++) {
        const size_t size = label_bytes(path + at);
        if (size && size < sizeof quant->label) {
            for (size_t i = 0; i < size; i++) quant->label[i] = (char)toupper((unsigned char)path[at + i]);
            quant->label[size] = '\0';
        }
        at += size ? size : word_bytes(path + at);
    }
    while (quant->rank < (int)TK_COUNT(preferred) && strcmp(quant->label, preferred[quant->rank]) != 0) quant->rank++;
}

/* False for a file that is not the start of a language model. */
static bool describe(tk_hub_file *file, tk_hub_quant *quant)
{
    if (!tk_name_ends_with(file->path, ".gguf") || tk_name_is_side_gguf(file->path)) return false;
    *quant = (tk_hub_quant){.file = file};
    if (!tk_name_is_part(file->path, ".gguf", &quant->parts))
        quant->parts = (tk_part_name){.stem_bytes = strlen(file->path) - strlen(".gguf"), .number = 1, .count = 1};
    if (quant->parts.number != 1) return false;
    read_label(quant);
    return quant->label[0] || !strcasestr(file->path, "imatrix");
}

/* Of two with one label, the shorter name is the plain model and the longer a variant. */
static int compare_quants(const void *first, const void *second)
{
    const tk_hub_quant *a = first, *b = second;
    if (a->rank != b->rank) return a->rank - b->rank;
    if (a->parts.stem_bytes != b->parts.stem_bytes) return a->parts.stem_bytes < b->parts.stem_bytes ? -1 : 1;
    if (a->parts.count != b->parts.count) return a->parts.count - b->parts.count;
    return strcmp(a->file->path, b->file->path);
}

tk_status tk_hub_quants_list(const tk_hub_listing *listing, tk_hub_quants *quants, tk_error *err)
{
    *quants = (tk_hub_quants){.items = tk_calloc(listing->count, sizeof *quants->items)};
    if (!quants->items) return tk_fail_memory(err, "listing quants");
    for (size_t i = 0; i < listing->count; i++)
        if (describe(&listing->files[i], &quants->items[quants->count])) quants->count++;
    qsort(quants->items, quants->count, sizeof *quants->items, compare_quants);
    return TK_OK;
}

static bool ends_with_words(const char *text, size_t text_bytes, const char *words)
{
    const size_t size = strlen(words);
    if (size > text_bytes || strncasecmp(text + text_bytes - size, words, size) != 0) return false;
    return size == text_bytes || strchr("/-.", text[text_bytes - size - 1]);
}

const tk_hub_quant *tk_hub_quants_find(const tk_hub_quants *quants, const char *wanted)
{
    const tk_hub_quant *by_ending = NULL;
    for (size_t i = 0; i < quants->count; i++) {
        const tk_hub_quant *quant = &quants->items[i];
        const char *path = quant->file->path;
        if (strcasecmp(quant->label, wanted) == 0 || strcasecmp(path, wanted) == 0) return quant;
        if (!by_ending &&
            (ends_with_words(path, quant->parts.stem_bytes, wanted) || ends_with_words(path, strlen(path), wanted)))
            by_ending = quant;
    }
    return by_ending;
}

const char *tk_hub_quant_name(const tk_hub_quants *quants, const tk_hub_quant *quant)
{
    return quant->label[0] && tk_hub_quants_find(quants, quant->label) == quant ? quant->label : quant->file->path;
}

tk_status tk_hub_quant_part(const tk_hub_listing *listing, const tk_hub_quant *quant, int index, tk_hub_file **part,
                            tk_error *err)
{
    *part = quant->file;
    if (index == 0) return TK_OK;
    char *path = tk_name_of_part(quant->file->path, &quant->parts, index + 1);
    if (!path) return tk_fail_memory(err, "listing quants");
    *part = tk_hub_listing_find(listing, path);
    const tk_status status = *part ? TK_OK : tk_fail(err, TK_NOT_FOUND, "the repository lacks the part %s", path);
    tk_free(path);
    return status;
}
