/* What every unit test includes: cmocka, status assertions, paths and scratch folders. */
#ifndef TK_TEST_H
#define TK_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"

#define FIXTURE(name) TK_SOURCE_DIR "/tests/fixtures/" name
#define SHARED(name) TK_SOURCE_DIR "/../shared/" name

/* Both expect a tk_error named `err` in scope. */
#define assert_ok(call)                                              \
    do {                                                             \
        if ((call) != TK_OK) fail_msg("%s: %s", #call, err.message); \
    } while (0)
#define assert_fails(call, status, words)                                                         \
    do {                                                                                          \
        assert_int_equal((call), (status));                                                       \
        if (!strstr(err.message, (words))) fail_msg("\"%s\" lacks \"%s\"", err.message, (words)); \
    } while (0)

/* Lists a test of a limit. It ends the program if it takes 1 GiB more memory or 20 s of processor time. */
#define capped_test(test) cmocka_unit_test_setup_teardown(test, cap_resources, uncap_resources)
int cap_resources(void **state);
int uncap_resources(void **state);

/* Skips the running test, saying why, unless `path` exists. */
void skip_without(const char *path);

/* `name` inside a folder that is removed when the program ends. The result lasts for 16 further calls. */
const char *scratch_path(const char *name);

/* Writes scratch_path(name), making its folders, and returns that path. */
const char *scratch_write(const char *name, const void *data, size_t size_bytes);

#endif
