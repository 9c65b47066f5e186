/* Opening models on disk: GGUF files, their parts, and Hugging Face folders. */
#include "support/test.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/util.h"
#include "file/model_file.h"
#include "file/tensor/tensor_table.h"
#include "support/gguf_writer.h"

#define ENTRY(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
#define INDEX "model.safetensors.index.json"

static tk_buffer file;
static tk_model_file *model_file;
static tk_error err;

/* Each test works in a folder of its own. */
static char folder[32];

static int enter_new_folder(void **state)
{
    (void)state;
    static int count;
    snprintf(folder, sizeof folder, "case%d", count++);
    return mkdir(scratch_path(folder), 0700) || chdir(scratch_path(folder));
}

static void save_bytes(const char *name, const void *data, size_t size_bytes)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    unlink(name); /* rewriting a file in place makes some file systems flush it */
    scratch_write(path, data, size_bytes);
}

static void save(const char *name)
{
    save_bytes(name, file.data, file.size);
}

static void save_text(const char *name, const char *text)
{
    save_bytes(name, text, strlen(text));
}

static tk_status open_path(const char *path)
{
    tk_model_file_destroy(model_file);
    const tk_status status = tk_model_file_open(path, &model_file, &err);
    assert_int_equal(model_file != NULL, status == TK_OK);
    return status;
}

static void expect_bytes(const char *name, uint64_t offset, const char *expected)
{
    char bytes[16] = {0};
    const tk_tensor *tensor = tk_model_file_find(model_file, name);
    assert_non_null(tensor);
    assert_ok(tk_tensor_read(tensor, offset, strlen(expected), bytes, &err));
    assert_string_equal(bytes, expected);
}

/* Two tensors of 32 bytes: "a" full of 'a', and another full of 'b'. */
static void build_gguf(const char *second_name, uint64_t second_offset)
{
    gguf_begin(&file, 2, 1);
    gguf_put_u32_key(&file, "split.count", 0);
    gguf_put_matrix(&file, "a", 4, 2, 0, 0);
    gguf_put_matrix(&file, second_name, 4, 2, 0, second_offset);
    gguf_put_data(&file, 'a', 32);
    gguf_put_data(&file, 'b', 32);
}

/* Part n holds one tensor, named with the digit n and full of it. */
static void save_part(const char *name, uint32_t number, uint32_t count, uint32_t total_tensors)
{
    const char digit[] = {(char)('0' + number), '\0'};
    gguf_begin(&file, 1, 3);
    gguf_put_u32_key(&file, "split.no", number - 1);
    gguf_put_u32_key(&file, "split.count", count);
    gguf_put_u32_key(&file, "split.tensors.count", total_tensors);
    gguf_put_matrix(&file, digit, 1, 1, 0, 0);
    gguf_put_data(&file, digit[0], 4);
    save(name);
}

static void save_three_parts(uint32_t total_tensors)
{
    save_part("m-00001-of-00003.gguf", 1, 3, total_tensors);
    save_part("m-00002-of-00003.gguf", 2, 3, total_tensors);
    save_part("m-00003-of-00003.gguf", 3, 3, total_tensors);
}

static void save_safetensors(const char *name, const char *entries, const char *data)
{
    tk_buffer_truncate(&file, 0);
    gguf_put(&file, strlen(entries) + 4, 8);
    tk_buffer_printf(&file, "{%s}  %s", entries, data);
    save(name);
}

static void save_sample_safetensors(void)
{
    static const char entries[] = "\"__metadata__\":{\"format\":\"pt\"}," ENTRY("w", "BF16", "2,3", "4,16") //
        "," ENTRY("scalar", "I32", "", "0,4") "," ENTRY("empty", "F32", "0,9", "4,4")                       //
        "," ENTRY("fp8", "F8_E4M3", "2", "16,18") "," ENTRY("new", "F4", "2", "18,19");
    save_safetensors("model.safetensors", entries, "0123abcdefghijklxyz");
}

static void a_gguf_gives_its_bytes(void **state)
{
    (void)state;
    build_gguf("b", 32);
    save("blob");
    assert_ok(open_path("blob"));
    assert_int_equal(tk_model_file_tensor_count(model_file), 2);
    assert_non_null(tk_gguf_find(tk_model_file_gguf(model_file), "split.count"));
    assert_null(tk_model_file_find(model_file, "c"));
    expect_bytes("a", 29, "aaa");
    expect_bytes("b", 0, "bbb");
    assert_fails(tk_model_file_read_text(model_file, "config.json", &file, &err), TK_NOT_FOUND, "config.json");

    char bytes[32];
    const tk_tensor *b = tk_model_file_tensor(model_file, 1);
    assert_fails(tk_tensor_read(b, 1, 32, bytes, &err), TK_INVALID, "tensor b has 32 bytes");
    assert_fails(tk_tensor_read(b, UINT64_MAX, 2, bytes, &err), TK_INVALID, "tensor b has 32 bytes");
    assert_int_equal(truncate("blob", (off_t)file.size - 1), 0);
    assert_fails(tk_tensor_read(b, 0, 32, bytes, &err), TK_IO, "blob: tensor b: the file shrank");
}

static void gguf_tensors_must_be_distinct(void **state)
{
    (void)state;
    build_gguf("a", 32);
    save("m.gguf");
    assert_fails(open_path("m.gguf"), TK_INVALID, "m.gguf: tensor a occurs twice");
    build_gguf("b", 0);
    save("m.gguf");
    assert_fails(open_path("m.gguf"), TK_INVALID, "overlap");
}

static void expect_every_truncation_found(const char *name)
{
    char words[128];
    for (size_t size = file.size; size-- > 0;) {
        assert_int_equal(truncate(name, (off_t)size), 0);
        snprintf(words, sizeof words, "truncated: it has %zu bytes", size);
        assert_fails(open_path(name), TK_INVALID, size ? words : "the file is empty");
        assert_non_null(strstr(err.message, name));
        snprintf(words, sizeof words, "its tensors need %zu", file.size);
        if (size == file.size - 1) assert_non_null(strstr(err.message, words));
    }
}

static void expect_damage_contained(const char *name)
{
    enum { ROUNDS = 3000 };
    tk_random random = {1};
    int accepted = 0;
    const int fd = open(name, O_WRONLY);
    for (int round = 0; round < ROUNDS; round++) {
        assert_int_equal(pwrite(fd, file.data, file.size, 0), file.size);
        for (int hits = tk_random_int(&random, 1, 2); hits > 0; hits--) {
            const char byte = (char)(round % 2 ? tk_random_int(&random, '0', '9') : tk_random_int(&random, 0, 255));
            assert_int_equal(pwrite(fd, &byte, 1, (off_t)(tk_random_next(&random) % file.size)), 1);
        }
        if (open_path(name) != TK_OK) continue;
        accepted++;
        for (size_t i = 0; i < tk_model_file_tensor_count(model_file); i++) {
            const tk_tensor *tensor = tk_model_file_tensor(model_file, i);
            assert_ptr_equal(tk_model_file_find(model_file, tensor->name), tensor);
            assert_true(tensor->offset <= file.size && tensor->size_bytes <= file.size - tensor->offset);
        }
    }
    close(fd);
    assert_in_range(accepted, ROUNDS / 20, ROUNDS * 2 / 3);
}

static void a_gguf_survives_truncation_and_damage(void **state)
{
    (void)state;
    build_gguf("b", 32);
    save("m.gguf");
    expect_every_truncation_found("m.gguf");
    expect_damage_contained("m.gguf");
}

static void safetensors_survive_truncation_and_damage(void **state)
{
    (void)state;
    save_sample_safetensors();
    expect_every_truncation_found("model.safetensors");
    expect_damage_contained("model.safetensors");
}

static void any_part_opens_the_whole_model(void **state)
{
    (void)state;
    save_three_parts(3);
    static const char *const paths[] = {"./m-00001-of-00003.gguf", "./m-00003-of-00003.gguf", "."};
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        assert_ok(open_path(paths[i]));
        assert_string_equal(tk_model_file_path(model_file), paths[0]);
        int64_t index;
        assert_true(tk_gguf_int(tk_gguf_find(tk_model_file_gguf(model_file), "split.no"), 0, &index) && index == 0);
        expect_bytes("1", 0, "1111");
        expect_bytes("2", 0, "2222");
        expect_bytes("3", 0, "3333");
    }
}

static void a_wrong_part_is_named(void **state)
{
    (void)state;
    const char *first = "m-00001-of-00003.gguf", *second = "m-00002-of-00003.gguf";
    save_three_parts(4);
    assert_fails(open_path(first), TK_INVALID, "hold 3 tensors, but split.tensors.count is 4");
    save_part(second, 2, 3, 3);
    assert_fails(open_path(first), TK_INVALID, "m-00002-of-00003.gguf is a part of another model");
    save_part(second, 3, 3, 4);
    assert_fails(open_path(first), TK_INVALID, "m-00002-of-00003.gguf is named as part 2 of 3, but holds part 3 of 3");
    save_part(second, 2, 3, 4);
    save_bytes(second, file.data, file.size - 1);
    assert_fails(open_path(first), TK_INVALID, "m-00002-of-00003.gguf: the file is truncated");
    assert_int_equal(rename(second, "renamed"), 0);
    assert_fails(open_path(first), TK_NOT_FOUND, "part 2 of 3 is missing: m-00002-of-00003.gguf");
    assert_fails(open_path("renamed"), TK_INVALID, "its name must end in -00002-of-00003.gguf");
    assert_int_equal(unlink(first), 0);
    assert_fails(open_path("."), TK_NOT_FOUND, "part 1 of 3 is missing");
}

static void a_low_limit_on_open_files_is_named(void **state)
{
    (void)state;
    save_part("m-00001-of-00100.gguf", 1, 100, 100);
    struct rlimit old;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &old), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, old.rlim_max}), 0);
    const tk_status status = open_path("m-00001-of-00100.gguf");
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &old), 0);
    assert_fails(status, TK_LIMIT, "in 100 files and the limit on open files is 64");
}

static void a_folder_opens_by_any_of_its_paths(void **state)
{
    (void)state;
    save_sample_safetensors();
    save_text("config.json", "{}");
    save_text("pytorch_model.bin", "PK\3\4");
    save_text("other.gguf", "");
    static const char *const paths[] = {".", ".//", "config.json", "./model.safetensors"};
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        assert_ok(open_path(paths[i]));
        assert_string_equal(tk_model_file_path(model_file), ".");
        assert_int_equal(tk_model_file_tensor_count(model_file), 5);
    }
    assert_null(tk_model_file_gguf(model_file));
    const tk_tensor *w = tk_model_file_find(model_file, "w"), *fp8 = tk_model_file_find(model_file, "fp8");
    assert_int_equal(w->type, TK_BF16);
    assert_memory_equal(w->dims, ((int64_t[]){3, 2, 1, 1, 1}), sizeof w->dims);
    expect_bytes("w", 0, "abcdefghijkl");
    assert_int_equal(tk_model_file_find(model_file, "scalar")->type, TK_I32);
    assert_int_equal(fp8->type, TK_TYPE_OTHER);
    assert_string_equal(fp8->type_name, "F8_E4M3");
    assert_string_equal(tk_model_file_find(model_file, "new")->type_name, "F4");

    save_safetensors("tuned.safetensors", ENTRY("w", "F32", "1", "0,4"), "mine");
    assert_ok(open_path("tuned.safetensors"));
    expect_bytes("w", 0, "mine");
}

static void bad_safetensors_are_explained(void **state)
{
    (void)state;
    static const struct {
        const char *entries;
        tk_status status;
        const char *words;
    } cases[] = {
        {ENTRY("w", "F32", "2", "0,4"), TK_INVALID, "tensor w: 2 F32 values take 8 bytes, but it has 4"},
        {ENTRY("w", "F32", "-1", "0,4"), TK_INVALID, "shape holds"},
        {ENTRY("w", "F32", "1.0", "0,4"), TK_INVALID, "shape holds"},
        {ENTRY("w", "F32", "4294967296,4294967296", "0,0"), TK_LIMIT, "2^48 values"},
        {ENTRY("w", "F32", "1,1,1,1,1,1", "0,4"), TK_LIMIT, "6 dimensions"},
        {ENTRY("w", "F32", "1", "4,0"), TK_INVALID, "data_offsets"},
        {ENTRY("w", "F32", "1", "9223372036854775803,9223372036854775807"), TK_LIMIT, "offset"},
        {ENTRY("w\\u0000x", "F32", "1", "0,4"), TK_INVALID, "holds a NUL"},
        {ENTRY("w", "F32", "1", "0,4") "," ENTRY("w", "F32", "1", "4,8"), TK_INVALID, "key w occurs twice"},
        {ENTRY("w", "F32", "1", "0,4") "," ENTRY("v", "F32", "1", "2,6"), TK_INVALID, "tensors w and v overlap"},
        {"\"w\":7", TK_INVALID, "dtype"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        save_safetensors("model.safetensors", cases[i].entries, "12345678");
        assert_fails(open_path("."), cases[i].status, cases[i].words);
    }
    save_text("model.safetensors", LFS_POINTER);
    assert_fails(open_path("."), TK_INVALID, "./model.safetensors: this is a Git LFS pointer");
    save_text("model.safetensors", "\xff\xff\xff\xff\xff\xff\xff\xff{}");
    assert_fails(open_path("."), TK_LIMIT, "a header of 18446744073709551615 bytes");
}

static void shards_may_be_links_out_of_the_folder(void **state)
{
    (void)state;
    save_safetensors("blobs/1", ENTRY("a", "F32", "1", "0,4"), "aaaa");
    save_safetensors("m/model-00002-of-00002.safetensors", ENTRY("b", "F32", "1", "0,4"), "bbbb");
    assert_int_equal(symlink("../blobs/1", "m/model-00001-of-00002.safetensors"), 0);
    assert_fails(open_path("m"), TK_NOT_FOUND, "one of 2 shards, but no " INDEX);

    save_text("m/" INDEX, "{\"weight_map\": {\"a\": \"model-00001-of-00002.safetensors\","
                          " \"b\": \"model-00002-of-00002.safetensors\"}}");
    assert_ok(open_path("m/model-00002-of-00002.safetensors"));
    expect_bytes("a", 0, "aaaa");
    expect_bytes("b", 0, "bbbb");

    save_safetensors("blobs/1", ENTRY("b", "F32", "1", "0,4"), "bbbb");
    assert_fails(open_path("m"), TK_INVALID, "tensor b occurs twice: in m/model-0000");
    save_safetensors("blobs/1", ENTRY("c", "F32", "1", "0,4"), "cccc");
    assert_fails(open_path("m"), TK_INVALID, "m/model-00001-of-00002.safetensors lacks tensor a");
    assert_int_equal(unlink("blobs/1"), 0);
    assert_fails(open_path("m"), TK_IO, "model-00001-of-00002.safetensors is a link to a file that is gone");
    assert_int_equal(unlink("m/model-00001-of-00002.safetensors"), 0);
    assert_fails(open_path("m"), TK_NOT_FOUND, "a shard is missing: m/model-00001-of-00002.safetensors");
}

static tk_status open_with_shard(const char *name)
{
    tk_buffer_truncate(&file, 0);
    tk_buffer_printf(&file, "{\"weight_map\": {\"a\": \"%s\"}}", name);
    save("m/" INDEX);
    return open_path("m");
}

static void shard_names_stay_inside_the_folder(void **state)
{
    (void)state;
    save_safetensors("outside", ENTRY("a", "F32", "1", "0,4"), "aaaa");
    save("m/sub/..inside");
    assert_ok(open_with_shard("sub/..inside"));
    static const char *const names[] = {"../outside", "sub/../../outside", "/outside", "..", ""};
    for (size_t i = 0; i < TK_COUNT(names); i++)
        assert_fails(open_with_shard(names[i]), TK_INVALID, "is not a file inside the folder");
    assert_fails(open_with_shard("sub/..inside\\u0000"), TK_INVALID, "has no file name");
    save_text("m/" INDEX, "{}");
    assert_fails(open_path("m"), TK_INVALID, INDEX ": weight_map is missing");
}

static void a_folder_without_the_usual_weights_is_understood(void **state)
{
    (void)state;
    save_text("config.json", "{}");
    save_text("training_args.bin", "PK\3\4");
    assert_ok(open_path("."));
    assert_int_equal(tk_model_file_tensor_count(model_file), 0);
    assert_null(tk_model_file_find(model_file, "a"));
    save_text("pytorch_model.bin", "PK\3\4");
    assert_fails(open_path("."), TK_UNSUPPORTED, "(pytorch_model.bin); get the model as safetensors or GGUF");
    save_text("adapter_model.safetensors", "");
    assert_fails(open_path("."), TK_UNSUPPORTED, "LoRA adapter");
    save_safetensors("awq-4bit.safetensors", ENTRY("a", "F32", "1", "0,4"), "only");
    assert_ok(open_path("."));
    expect_bytes("a", 0, "only");

    build_gguf("b", 32);
    save("q8.gguf");
    save("mmproj-f16.gguf");
    save("._q8.gguf");
    assert_ok(open_path("."));
    assert_string_equal(tk_model_file_path(model_file), "./q8.gguf");
    save("q4.GGUF");
    assert_fails(open_path("."), TK_INVALID, "holds 2 models (q4.GGUF, q8.gguf)");
}

static void side_files_read_as_saved(void **state)
{
    (void)state;
    json_t *config;
    save_text("config.json", "\xef\xbb\xbf{\r\n\"limit\": 1000000000000000019884624838656\r\n}");
    save_text("chat_template.jinja", "\xef\xbb\xbf<html>");
    assert_ok(open_path("."));
    assert_ok(tk_model_file_read_json(model_file, "config.json", &config, &err));
    assert_true(json_number_value(json_object_get(config, "limit")) == 1e30);
    json_decref(config);
    tk_buffer_free(&file);
    assert_ok(tk_model_file_read_text(model_file, "chat_template.jinja", &file, &err));
    assert_string_equal(file.data, "<html>");

    assert_fails(tk_model_file_read_json(model_file, "x.json", &config, &err), TK_NOT_FOUND, ". has no x.json");
    static const char *const texts_and_words[][2] = {
        {"[]", "not an object"}, {"", "empty"}, {"{,", "./x.json: JSON line 1"}, {LFS_POINTER, "Git LFS"}};
    for (size_t i = 0; i < TK_COUNT(texts_and_words); i++) {
        save_text("x.json", texts_and_words[i][0]);
        assert_fails(tk_model_file_read_json(model_file, "x.json", &config, &err), TK_INVALID, texts_and_words[i][1]);
        assert_null(config);
    }
}

static tk_status open_with_name_of(int size_bytes)
{
    char entry[2048];
    snprintf(entry, sizeof entry, ENTRY("%0*d", "F32", "1,1,1,1,1", "0,4"), size_bytes, 0);
    save_safetensors("model.safetensors", entry, "1234");
    return open_path(".");
}

static tk_status open_with_header_of(uint64_t size_bytes)
{
    tk_buffer_truncate(&file, 0);
    gguf_put(&file, size_bytes, 8);
    tk_buffer_append_text(&file, "{}");
    save("model.safetensors");
    return open_path(".");
}

static void a_folders_sizes_are_limited(void **state)
{
    assert_int_equal(enter_new_folder(state), 0);
    assert_ok(open_with_name_of(1024));
    save_text("x.json", "{}");
    assert_int_equal(truncate("x.json", 256 * TK_MIB + 1), 0);
    assert_fails(tk_model_file_read_text(model_file, "x.json", &file, &err), TK_LIMIT, "limit of 256 MiB");
    assert_fails(open_with_name_of(1025), TK_LIMIT, "a name of 1025 bytes");
    assert_fails(open_with_header_of(100000000), TK_INVALID, "truncated");
    assert_fails(open_with_header_of(100000001), TK_LIMIT, "limit of 100000000");
}

static void parts_and_shards_are_limited(void **state)
{
    assert_int_equal(enter_new_folder(state), 0);
    save_part("m-00001-of-04096.gguf", 1, 4096, 4096);
    assert_int_not_equal(open_path("m-00001-of-04096.gguf"), TK_OK); /* for a missing part, or for ulimit -n */
    assert_null(strstr(err.message, "over the limit"));
    save_part("m-00001-of-04097.gguf", 1, 4097, 4097);
    assert_fails(open_path("m-00001-of-04097.gguf"), TK_LIMIT, "4097 files are over the limit of 4096");

    tk_buffer_truncate(&file, 0);
    tk_buffer_append_text(&file, "{\"weight_map\": {");
    for (int i = 1; i <= 4097; i++) tk_buffer_printf(&file, "\"%d\": \"%d\"%s", i, i, i < 4097 ? "," : "}}");
    save(INDEX);
    assert_fails(open_path("."), TK_LIMIT, "4097 files are over the limit of 4096");
}

/* No one safetensors file can hold so many, but shards and parts add to one table. */
static void tensors_are_limited_over_all_files(void **state)
{
    (void)state;
    tk_tensor_table table = {0};
    const tk_tensor tensor = {.name = "w", .type_name = "F32"};
    for (int i = 0; i < 1 << 20; i++) assert_ok(tk_tensor_table_add(&table, &tensor, &err));
    assert_fails(tk_tensor_table_add(&table, &tensor, &err), TK_LIMIT, "limit of 1048576 tensors");
    tk_tensor_table_free(&table);
}

static void pipes_do_not_hang(void **state)
{
    (void)state;
    assert_fails(open_path("absent.gguf"), TK_NOT_FOUND, "absent.gguf");
    assert_int_equal(mkfifo("config.json", 0600), 0);
    assert_ok(open_path("."));
    assert_fails(tk_model_file_read_text(model_file, "config.json", &file, &err), TK_INVALID, "is a pipe");
    assert_int_equal(mkfifo("m.gguf", 0600), 0);
    assert_fails(open_path("m.gguf"), TK_INVALID, "m.gguf is a pipe");
    assert_int_equal(mkfifo("model.safetensors", 0600), 0);
    assert_fails(open_path("."), TK_INVALID, "model.safetensors is a pipe");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_gguf_gives_its_bytes, enter_new_folder),
        cmocka_unit_test_setup(gguf_tensors_must_be_distinct, enter_new_folder),
        cmocka_unit_test_setup(a_gguf_survives_truncation_and_damage, enter_new_folder),
        cmocka_unit_test_setup(safetensors_survive_truncation_and_damage, enter_new_folder),
        cmocka_unit_test_setup(any_part_opens_the_whole_model, enter_new_folder),
        cmocka_unit_test_setup(a_wrong_part_is_named, enter_new_folder),
        cmocka_unit_test_setup(a_low_limit_on_open_files_is_named, enter_new_folder),
        cmocka_unit_test_setup(a_folder_opens_by_any_of_its_paths, enter_new_folder),
        cmocka_unit_test_setup(bad_safetensors_are_explained, enter_new_folder),
        cmocka_unit_test_setup(shards_may_be_links_out_of_the_folder, enter_new_folder),
        cmocka_unit_test_setup(shard_names_stay_inside_the_folder, enter_new_folder),
        cmocka_unit_test_setup(a_folder_without_the_usual_weights_is_understood, enter_new_folder),
        cmocka_unit_test_setup(side_files_read_as_saved, enter_new_folder),
        capped_test(a_folders_sizes_are_limited),
        capped_test(parts_and_shards_are_limited),
        capped_test(tensors_are_limited_over_all_files),
        cmocka_unit_test_setup(pipes_do_not_hang, enter_new_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
