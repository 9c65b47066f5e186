/* Stored files and documents: whole or absent, and every way of being wrong told apart. */
#include "support/test.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/util.h"
#include "file/store/document.h"

static const tk_store_format format = {.kind = "sample", .version = 2, .fingerprint = 0xabc};
static tk_error err;

static void write_file(const char *path, const tk_store_format *as, const char *body)
{
    tk_store_writer *writer;
    assert_ok(tk_store_writer_create(path, as, &writer, &err));
    for (const char *at = body; *at; at++) assert_ok(tk_store_writer_append(writer, at, 1, &err));
    assert_ok(tk_store_writer_commit(writer, &err));
    tk_store_writer_destroy(writer);
}

static tk_stored read_file(const char *path, const tk_store_format *as, char body[64])
{
    memset(body, 0, 64);
    tk_store_reader *reader;
    tk_stored result = tk_store_reader_create(path, as, &reader, &err);
    if (result == TK_STORED_OK) result = tk_store_reader_read(reader, body, 2, &err);
    if (result == TK_STORED_OK)
        result = tk_store_reader_read(reader, body + 2, tk_store_reader_left_bytes(reader), &err);
    tk_store_reader_destroy(reader);
    if (result != TK_STORED_OK) assert_non_null(strstr(err.message, path));
    return result;
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(scratch_path(pattern), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void assert_mode(const char *path, mode_t mode)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    assert_int_equal(info.st_mode & 0777, mode);
}

static void a_file_is_read_back_by_those_it_is_for(void **state)
{
    (void)state;
    const char *path = scratch_path("new/folder/file");
    char body[64];
    assert_int_equal(read_file(path, &format, body), TK_STORED_ABSENT);
    write_file(path, &format, "some content");
    assert_mode(path, 0600);

    static const struct {
        tk_store_format reader;
        tk_stored result;
    } cases[] = {
        {{"sample", 2, 0xabc}, TK_STORED_OK},       {{"sample", 3, 0xabc}, TK_STORED_OK},
        {{"sample", 2, 0}, TK_STORED_OK},           {{"sample", 1, 0xabc}, TK_STORED_NEWER},
        {{"samples", 2, 0xabc}, TK_STORED_FOREIGN}, {{"sample", 2, 0xabd}, TK_STORED_OTHER_FINGERPRINT},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        assert_int_equal(read_file(path, &cases[i].reader, body), cases[i].result);
        if (cases[i].result == TK_STORED_OK) assert_string_equal(body, "some content");
    }
    assert_int_equal(read_file(scratch_path("new"), &format, body), TK_STORED_FOREIGN);
    assert_int_equal(mkfifo(scratch_path("pipe"), 0600), 0);
    assert_int_equal(read_file(scratch_path("pipe"), &format, body), TK_STORED_FOREIGN);
}

static void any_changed_byte_or_length_is_noticed(void **state)
{
    (void)state;
    write_file(scratch_path("whole"), &format, "some content");
    tk_buffer whole = {0};
    assert_ok(tk_file_read(scratch_path("whole"), 1000, &whole, &err));
    char body[64];
    for (size_t i = 0; i < whole.size; i++) {
        assert_int_equal(read_file(scratch_write("bad", whole.data, i), &format, body), TK_STORED_DAMAGED);
        whole.data[i] ^= 0x10;
        assert_int_equal(read_file(scratch_write("bad", whole.data, whole.size), &format, body),
                         i < 8 ? TK_STORED_FOREIGN : TK_STORED_DAMAGED);
        whole.data[i] ^= 0x10;
    }
    assert_int_equal(read_file(scratch_write("bad", whole.data, whole.size + 1), &format, body), TK_STORED_DAMAGED);
    tk_buffer_free(&whole);
}

static void a_killed_writer_leaves_the_old_file_and_only_its_temporary_is_cleaned(void **state)
{
    (void)state;
    const char *path = scratch_path("killed/file");
    write_file(path, &format, "old");
    tk_store_writer *writer;
    const pid_t child = fork();
    if (child == 0) {
        if (tk_store_writer_create(path, &format, &writer, &err) == TK_OK)
            tk_store_writer_append(writer, "new", 3, &err);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    char body[64];
    assert_int_equal(read_file(path, &format, body), TK_STORED_OK);
    assert_string_equal(body, "old");

    assert_ok(tk_store_writer_create(path, &format, &writer, &err));
    assert_int_equal(count_files("killed/*"), 3);
    tk_store_clean(scratch_path("killed"));
    assert_int_equal(count_files("killed/*"), 2);
    tk_store_writer_destroy(writer);
    assert_int_equal(count_files("killed/*"), 1);
}

static void a_document_is_plain_json_that_starts_with_its_format(void **state)
{
    (void)state;
    const char *path = scratch_path("documents/sample.json");
    json_t *document;
    assert_int_equal(tk_document_read(path, &format, &document, &err), TK_STORED_ABSENT);
    json_t *content = json_pack("{s:f, s:i}", "rate", 0.5, "version", 1);
    assert_ok(tk_document_write(path, &format, content, &err));
    json_decref(content);
    assert_mode(path, 0640); /* so that a service can read what its administrator made */

    tk_buffer text = {0};
    assert_ok(tk_file_read(path, 1000, &text, &err));
    assert_string_equal(text.data, "{\n  \"format\": \"troika-sample\",\n  \"version\": 2,\n"
                                   "  \"fingerprint\": \"0000000000000abc\",\n  \"rate\": 0.5\n}\n");
    tk_buffer_free(&text);
    assert_int_equal(tk_document_read(path, &format, &document, &err), TK_STORED_OK);
    assert_true(json_real_value(json_object_get(document, "rate")) == 0.5);
    json_decref(document);
}

static void a_wrong_document_says_how(void **state)
{
    (void)state;
#define START "{\"format\": \"troika-sample\", \"version\": "
    static const struct {
        const char *text;
        tk_stored result;
        const char *words;
    } cases[] = {
        {"\xEF\xBB\xBF" START "1,\r\n\"fingerprint\": \"0000000000000abc\"}", TK_STORED_OK, ""},
        {"", TK_STORED_DAMAGED, "damaged"},
        {START "\n", TK_STORED_DAMAGED, "line 2"},
        {START "\"2\"}", TK_STORED_DAMAGED, "version"},
        {START "3}", TK_STORED_NEWER, "up to 2"},
        {START "2}", TK_STORED_OTHER_FINGERPRINT, "another"},
        {"[1]", TK_STORED_FOREIGN, "not a sample"},
        {"{\"format\": \"troika-plan\", \"version\": 1}", TK_STORED_FOREIGN, "not a sample"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        json_t *document;
        assert_fails(tk_document_parse("name", cases[i].text, strlen(cases[i].text), &format, &document, &err),
                     cases[i].result, cases[i].words);
        assert_int_equal(document != NULL, cases[i].result == TK_STORED_OK);
        json_decref(document);
    }
}

static void links_and_pipes_are_written_through(void **state)
{
    (void)state;
    const char *target = scratch_write("target", "older", 5), *link = scratch_path("link"),
               *pipe = scratch_path("tube");
    assert_int_equal(symlink(target, link), 0);
    assert_ok(tk_store_write(link, "new", 3, &err));
    tk_buffer text = {0};
    assert_ok(tk_file_read(target, 1000, &text, &err));
    assert_string_equal(text.data, "new");
    tk_buffer_free(&text);

    assert_int_equal(mkfifo(pipe, 0600), 0);
    const int fd = open(pipe, O_RDONLY | O_NONBLOCK);
    assert_ok(tk_store_write(pipe, "new", 3, &err));
    assert_int_equal(read(fd, (char[8]){0}, 8), 3);
    close(fd);
}

static size_t allocations_left;

static void *allocate_but_once(size_t size_bytes)
{
    return allocations_left-- ? malloc(size_bytes) : NULL;
}

static void without_memory_a_document_is_neither_cut_nor_called_damaged(void **state)
{
    (void)state;
    const char *path = scratch_path("short-of-memory.json");
    json_t *content = json_pack("{s:i}", "size", 7), *document;
    for (size_t turn = 0, met_failure = true; met_failure; turn++) {
        allocations_left = turn;
        json_set_alloc_funcs(allocate_but_once, free);
        const bool written = tk_document_write(path, &format, content, &err) == TK_OK;
        const tk_stored found = written ? tk_document_read(path, &format, &document, &err) : TK_STORED_UNREADABLE;
        json_set_alloc_funcs(malloc, free);
        met_failure = allocations_left > turn;
        if (found == TK_STORED_OK) {
            assert_int_equal(json_object_size(document), 4);
            json_decref(document);
        } else {
            assert_true(met_failure);
            assert_fails(found, TK_STORED_UNREADABLE, "out of memory");
        }
    }
    json_decref(content);
}

static void documents_and_paths_are_limited(void **state)
{
    (void)state;
    json_t *document;
    const char *path = scratch_write("large.json", "{", 1);
    assert_int_equal(truncate(path, 64 * TK_MIB), 0);
    assert_fails(tk_document_read(path, &format, &document, &err), TK_STORED_DAMAGED, "expected a key");
    assert_int_equal(truncate(path, 64 * TK_MIB + 1), 0);
    assert_fails(tk_document_read(path, &format, &document, &err), TK_STORED_FOREIGN, "limit of 67108864 bytes");

    char longest[PATH_MAX];
    assert_ok(tk_store_path(longest, &err, "%04095d", 0));
    assert_fails(tk_store_path(longest, &err, "%04096d", 0), TK_LIMIT, "limit of 4095 bytes");
}

/* As a troika whose format has moved on would read them. */
static void the_first_releases_envelopes_still_open(void **state)
{
    (void)state;
    const tk_store_format later = {.kind = "sample", .version = 2, .fingerprint = 0x0123456789abcdef};
    char body[64];
    assert_int_equal(read_file(FIXTURE("stored/envelope.bin"), &later, body), TK_STORED_OK);
    assert_string_equal(body, "some content");
    tk_store_reader *reader;
    assert_int_equal(tk_store_reader_create(FIXTURE("stored/envelope.bin"), &later, &reader, &err), TK_STORED_OK);
    assert_int_equal(tk_store_reader_version(reader), 1);
    tk_store_reader_destroy(reader);

    json_t *document;
    assert_int_equal(tk_document_read(FIXTURE("stored/envelope.json"), &later, &document, &err), TK_STORED_OK);
    assert_int_equal(json_integer_value(json_object_get(document, "version")), 1);
    assert_true(json_real_value(json_object_get(document, "rate")) == 0.5);
    json_decref(document);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_read_back_by_those_it_is_for),
        cmocka_unit_test(any_changed_byte_or_length_is_noticed),
        cmocka_unit_test(a_killed_writer_leaves_the_old_file_and_only_its_temporary_is_cleaned),
        cmocka_unit_test(a_document_is_plain_json_that_starts_with_its_format),
        cmocka_unit_test(a_wrong_document_says_how),
        cmocka_unit_test(links_and_pipes_are_written_through),
        cmocka_unit_test(without_memory_a_document_is_neither_cut_nor_called_damaged),
        capped_test(documents_and_paths_are_limited),
        cmocka_unit_test(the_first_releases_envelopes_still_open),
    };
    umask(027);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
