/* Decoding and resampling against Pillow's results (generate/images.py), and what is refused. */
#include "support/test.h"

#include <stdio.h>

#include "base/file.h"
#include "base/util.h"
#include "image/data_url.h"
#include "image/layout.h"

static tk_buffer read_sample(const char *name)
{
    char path[1024];
    snprintf(path, sizeof path, TK_SOURCE_DIR "/tests/fuzz/inputs/image/%s", name);
    tk_error err;
    tk_buffer file = {0};
    assert_ok(tk_file_read(path, TK_MIB, &file, &err));
    return file;
}

static tk_image decode_sample(const char *name)
{
    tk_error err;
    tk_image image;
    tk_buffer file = read_sample(name);
    assert_ok(tk_image_decode(file.data, file.size, &image, &err));
    tk_buffer_free(&file);
    return image;
}

static int number(const json_t *object, const char *key)
{
    return (int)json_integer_value(json_object_get(object, key));
}

/* Frees the image. */
static void assert_image(tk_image *image, const json_t *golden, const char *name)
{
    uint32_t low = 1, high = 0;
    for (size_t i = 0; i < 3 * tk_size_area(image->size); i++) {
        low = (low + image->pixels[i]) % 65521;
        high = (high + low) % 65521;
    }
    if (image->size.width != number(golden, "width") || image->size.height != number(golden, "height") ||
        (high << 16 | low) != (uint32_t)number(golden, "adler32"))
        fail_msg("%s differs from Pillow's, at %d x %d", name, image->size.width, image->size.height);
    tk_image_free(image);
}

static void decodes_and_resizes_to_pillows_bytes(void **state)
{
    (void)state;
    tk_error err;
    json_t *golden = json_load_file(FIXTURE("images.json"), 0, NULL), *wanted;
    assert_int_equal(json_object_size(json_object_get(golden, "decoded")), 22);
    const char *name;
    json_object_foreach (json_object_get(golden, "decoded"), name, wanted) {
        tk_image image = decode_sample(name);
        assert_image(&image, wanted, name);
    }
    tk_image plain = decode_sample("plain.png"), resized;
    size_t index;
    json_array_foreach (json_object_get(golden, "resized"), index, wanted) {
        const tk_size size = {number(wanted, "width"), number(wanted, "height")};
        assert_ok(tk_image_resize(&plain, size, number(wanted, "filter"), &resized, &err));
        assert_image(&resized, wanted, "a resized image");
    }
    tk_image_free(&plain);
    json_decref(golden);
}

static void names_other_formats(void **state)
{
    (void)state;
    tk_error err;
    tk_image image;
    assert_fails(tk_image_decode("GIF89a", 6, &image, &err), TK_UNSUPPORTED, "is GIF");
    assert_fails(tk_image_decode("\0\0\0\30ftypheic", 12, &image, &err), TK_UNSUPPORTED, "is HEIC");
    assert_fails(tk_image_decode("\0\0\0\30ftypavif", 12, &image, &err), TK_UNSUPPORTED, "is AVIF");
    assert_fails(tk_image_decode("hello", 5, &image, &err), TK_UNSUPPORTED, "no known format");
    assert_fails(tk_image_decode("", 0, &image, &err), TK_INVALID, "empty");
}

static void refuses_files_that_are_cut_short(void **state)
{
    (void)state;
    static const char *const names[] = {"plain.jpg", "progressive.jpg", "plain.png", "lossy.webp"};
    for (size_t i = 0; i < TK_COUNT(names); i++) {
        tk_error err;
        tk_image image;
        tk_buffer file = read_sample(names[i]);
        assert_fails(tk_image_decode(file.data, file.size - 40, &image, &err), TK_INVALID, "cannot be read");
        assert_null(image.pixels);
        tk_buffer_free(&file);
    }
}

/* Some webcams leave it out. */
static void takes_a_jpeg_without_its_end_marker(void **state)
{
    (void)state;
    tk_error err;
    tk_image whole = decode_sample("plain.jpg"), image;
    tk_buffer file = read_sample("plain.jpg");
    assert_ok(tk_image_decode(file.data, file.size - 2, &image, &err));
    assert_memory_equal(image.pixels, whole.pixels, 3 * tk_size_area(whole.size));
    tk_image_free(&image);
    tk_image_free(&whole);
    tk_buffer_free(&file);
}

static void refuses_too_many_pixels_from_the_header(void **state)
{
    (void)state;
    tk_error err;
    tk_image image;
    tk_buffer file = read_sample("plain.jpg");
    char *size = (char *)memmem(file.data, file.size, "\xff\xc0", 2) + 5;
    memset(size, 0x7f, 4);
    assert_fails(tk_image_decode(file.data, file.size, &image, &err), TK_LIMIT, "32639 x 32639");
    tk_buffer_free(&file);

    static const char png[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\1\0\0\0\1\0\0\x08\2\0\0\0\xe3\xe6\xa7\xb4\0\0\0\0IDAT";
    assert_fails(tk_image_decode(png, sizeof png, &image, &err), TK_LIMIT, "65536 x 65536");

    file = read_sample("animated.webp");
    memset(file.data + 24, 0, 6); /* the canvas, less one */
    file.data[25] = file.data[28] = 0x7f;
    assert_fails(tk_image_decode(file.data, file.size, &image, &err), TK_LIMIT, "32513 x 32513");
    tk_buffer_free(&file);
}

static void assert_tokens(tk_layout_rules rules, tk_size size, int columns, int rows)
{
    const tk_layout layout = tk_layout_choose(&rules, size);
    assert_int_equal(layout.grid.width * layout.tokens.width, columns);
    assert_int_equal(layout.grid.height * layout.tokens.height, rows);
}

/* The published models' rules; tests/oracle/test_images.py compares many more sizes with transformers. */
static void chooses_the_sizes_that_the_models_expect(void **state)
{
    (void)state;
    tk_layout_rules smol = {TK_FIT_GRID, .patch = 16, .block = 4, .side = 512, .longest_edge = 2048};
    assert_tokens(smol, (tk_size){640, 480}, 32, 24);
    assert_tokens(smol, (tk_size){1, 30000}, 8, 32);
    tk_layout_limit(&smol, 320);
    assert_int_equal(tk_layout_choose(&smol, (tk_size){640, 640}).n_tiles, 5);
    tk_layout_limit(&smol, 1);
    assert_int_equal(tk_layout_choose(&smol, (tk_size){640, 640}).n_tiles, 1);

    const tk_layout_rules qwen = {TK_FIT_ROUNDED, .patch = 16, .block = 2, .min_tokens = 64, .max_tokens = 1024};
    assert_tokens(qwen, (tk_size){720, 400}, 22, 12); /* ties go to the even number */
    assert_tokens(qwen, (tk_size){4000, 3000}, 36, 27);
    assert_tokens(qwen, (tk_size){10, 10}, 8, 8);
    assert_tokens(qwen, (tk_size){32768, 1}, 1024, 1);

    const tk_layout_rules gemma = {TK_FIT_BUDGET, .patch = 16, .block = 3, .max_tokens = 280};
    assert_tokens(gemma, (tk_size){640, 480}, 19, 14);
    assert_tokens(gemma, (tk_size){2, 30000}, 1, 280);
}

static void reads_data_urls(void **state)
{
    (void)state;
    static const char *const good[] = {"data:image/png;base64,aGVsbG8=", "DATA:;BASE64,aGVs\nbG8"};
    tk_error err;
    tk_buffer bytes = {0};
    for (size_t i = 0; i < TK_COUNT(good); i++) {
        assert_ok(tk_data_url_read(good[i], strlen(good[i]), &bytes, &err));
        assert_string_equal(bytes.data, "hello");
        tk_buffer_free(&bytes);
    }
    assert_fails(tk_data_url_read("data:,a", 7, &bytes, &err), TK_INVALID, "must start like");
    assert_fails(tk_data_url_read("data:;base64,a!", 15, &bytes, &err), TK_INVALID, "not valid base64");
    tk_buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_and_resizes_to_pillows_bytes),
        cmocka_unit_test(names_other_formats),
        cmocka_unit_test(refuses_files_that_are_cut_short),
        cmocka_unit_test(takes_a_jpeg_without_its_end_marker),
        capped_test(refuses_too_many_pixels_from_the_header),
        cmocka_unit_test(chooses_the_sizes_that_the_models_expect),
        cmocka_unit_test(reads_data_urls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
