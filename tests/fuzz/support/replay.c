/* Stands in for libFuzzer: gives a target each file of a folder once. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "fuzz.h"

static void replay(const char *path)
{
    fprintf(stderr, "%s\n", path);
    struct stat status;
    FILE *file = fopen(path, "rb");
    FUZZ_REQUIRE(file && fstat(fileno(file), &status) == 0);
    /* No spare byte, so that a sanitizer sees a read past the end. */
    const size_t size_bytes = (size_t)status.st_size;
    uint8_t *data = malloc(size_bytes);
    FUZZ_REQUIRE(data && fread(data, 1, size_bytes, file) == size_bytes);
    fclose(file);
    LLVMFuzzerTestOneInput(data, size_bytes);
    free(data);
}

int main(int argc, char **argv)
{
    FUZZ_REQUIRE(argc == 2);
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", argv[1]);
    glob_t inputs;
    FUZZ_REQUIRE(glob(pattern, 0, NULL, &inputs) == 0);
    for (size_t i = 0; i < inputs.gl_pathc; i++) replay(inputs.gl_pathv[i]);
    globfree(&inputs);
    return 0;
}
