#include "reply/images.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "base/util.h"
#include "chat/prompt/messages.h"
#include "image/data_url.h"

enum { NUMBER_DIGITS = 3 }; /* that end a mark */

static tk_status no_memory(tk_error *err)
{
    return tk_fail_memory(err, "preparing the prompt");
}

/* ---- From parts to marks */

static tk_status read_image(tk_chat_images *images, const json_t *part, tk_error *err)
{
    const json_t *url = tk_image_part_url(part);
    if (!url) return tk_fail(err, TK_INVALID, "\"image_url\" must be an object with a \"url\"");
    if (!tk_is_data_url(json_string_value(url)))
        return tk_fail(err, TK_UNSUPPORTED, "an image must be a data URL here, not a link or a path");
    tk_buffer file = {0};
    const tk_status status = tk_data_url_read(json_string_value(url), json_string_length(url), &file, err);
    if (status == TK_OK) return tk_pictures_add(&images->pictures, &file, err);
    tk_buffer_free(&file);
    return status;
}

/* Texts are joined by a newline, as in a message without images. Nothing comes between a text and an image. */
static tk_status join_parts(tk_chat_images *images, const json_t *parts, tk_buffer *text, tk_error *err)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *type = json_object_get(part, "type");
        if (tk_is_image_part(part)) {
            const size_t number = images->pictures.count;
            const tk_status status = read_image(images, part, err);
            if (status != TK_OK) return tk_fail_within(err, status, "image %zu", number + 1);
            tk_buffer_printf(text, "%s%0*zu", images->mark, NUMBER_DIGITS, number);
            continue;
        }
        if ((type && !tk_value_says(type, "text")) || !json_is_string(json_object_get(part, "text")))
            return tk_fail(err, TK_UNSUPPORTED, "content[%zu] is neither a text nor an image", i);
        if (i > 0 && !tk_is_image_part(json_array_get(parts, i - 1))) tk_buffer_append_text(text, "\n");
        tk_append_string(text, json_object_get(part, "text"));
    }
    return TK_OK;
}

static bool has_images(const json_t *message)
{
    const json_t *parts = tk_message_text(message);
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (tk_is_image_part(json_array_get(parts, i))) return true;
    return false;
}

static tk_status mark_message(tk_chat_images *images, json_t *messages, size_t index, tk_error *err)
{
    const json_t *message = json_array_get(messages, index);
    if (tk_message_is(message, "assistant")) return tk_fail(err, TK_INVALID, "the assistant cannot have sent an image");
    tk_buffer text = {0};
    const tk_status status = join_parts(images, tk_message_text(message), &text, err);
    json_t *copy = tk_value_copy(message);
    const bool is_set = tk_set_text(copy, "content", &text);
    return json_array_set_new(messages, index, copy) == 0 && is_set ? status : no_memory(err);
}

tk_status tk_chat_images_take(tk_chat_images *images, const tk_vision *vision, const json_t *messages, json_t **out,
                              tk_error *err)
{
    *out = NULL;
    TK_TRY(tk_vision_check(vision, err));
    if (tk_count_image_parts(messages) > TK_MAX_PICTURES)
        return tk_fail(err, TK_LIMIT, "the chat has %zu images: the limit is %d", tk_count_image_parts(messages),
                       TK_MAX_PICTURES);
    images->pictures.vision = vision;
    snprintf(images->mark, sizeof images->mark, "image%016" PRIx64 "%016" PRIx64, tk_random_seed(), tk_random_seed());
    if (!(*out = tk_value_copy(messages))) return no_memory(err);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const tk_status status = has_images(json_array_get(messages, i)) ? mark_message(images, *out, i, err) : TK_OK;
        if (status != TK_OK) return tk_fail_within(err, status, "messages[%zu]", i);
    }
    return TK_OK;
}

/* ---- From marks to the model's spelling */

static bool is_quoted(const tk_prompt *prompt, size_t offset)
{
    for (size_t i = 0; i < prompt->n_quoted && prompt->quoted[i].begin <= offset; i++)
        if (offset < prompt->quoted[i].end) return true;
    return false;
}

/* Appends some of a prompt to another. False if memory ran out. */
static bool append_part(tk_prompt *out, const tk_prompt *prompt, size_t begin, size_t end)
{
    const size_t start = out->text.size;
    tk_buffer_append(&out->text, tk_buffer_text(&prompt->text) + begin, end - begin);
    for (size_t i = 0; i < prompt->n_quoted && prompt->quoted[i].begin < end; i++) {
        const tk_byte_range shared = {TK_MAX(prompt->quoted[i].begin, begin), TK_MIN(prompt->quoted[i].end, end)};
        if (shared.begin >= shared.end) continue;
        if (!tk_reserve(&out->quoted, &out->quoted_capacity, out->n_quoted + 1, sizeof shared)) return false;
        out->quoted[out->n_quoted++] = (tk_byte_range){shared.begin - begin + start, shared.end - begin + start};
    }
    return !out->text.failed;
}

static bool is_users_space(const tk_prompt *prompt, size_t offset)
{
    return offset < prompt->text.size && isspace((unsigned char)prompt->text.data[offset]) && is_quoted(prompt, offset);
}

/* Widens a mark over the spaces that the template would have left out, had it seen an image there. */
static tk_byte_range with_spaces(const tk_prompt *prompt, const tk_image_spelling *spelling, tk_byte_range mark,
                                 size_t done)
{
    while (spelling->trims_text && mark.begin > done && is_users_space(prompt, mark.begin - 1)) mark.begin--;
    while (spelling->trims_text && is_users_space(prompt, mark.end)) mark.end++;
    if (spelling->drops_space && mark.begin > done && prompt->text.data[mark.begin - 1] == ' ')
        mark.begin -= !is_quoted(prompt, mark.begin - 1);
    return mark;
}

/* In a grid, each tile is named by its place and each row is a line. The overview is spelt like any single image. */
static bool spell_image(tk_chat_images *images, int picture, tk_buffer *text)
{
    const tk_image_spelling *spelling = &images->pictures.vision->tower->spelling;
    const tk_layout *layout = &images->pictures.items[picture].layout;
    if (!tk_reserve(&images->gaps, &images->gap_capacity, images->n_gaps + layout->n_tiles, sizeof *images->gaps))
        return false;
    for (int i = 0; i < layout->n_tiles; i++) {
        const int row = i / layout->grid.width, column = i % layout->grid.width;
        if (row && !column) tk_buffer_append_text(text, "\n");
        if (i < layout->n_tiles - 1)
            tk_buffer_printf(text, "%s<row_%d_col_%d>", spelling->after, row + 1, column + 1);
        else
            tk_buffer_printf(text, "%s%s", i ? "\n" : "", spelling->before);
        images->gaps[images->n_gaps++] = (tk_tile_gap){text->size, {picture, i}};
    }
    tk_buffer_append_text(text, spelling->after);
    return !text->failed;
}

static tk_status replace_marks(tk_chat_images *images, const tk_prompt *prompt, tk_prompt *out, tk_error *err)
{
    const char *text = tk_buffer_text(&prompt->text);
    const size_t size = prompt->text.size, mark_bytes = strlen(images->mark);
    size_t done = 0, n_marks = 0;
    for (const char *found; (found = memmem(text + done, size - done, images->mark, mark_bytes));) {
        tk_byte_range mark = {(size_t)(found - text), (size_t)(found - text) + mark_bytes};
        size_t number = 0;
        for (int i = 0; i < NUMBER_DIGITS && isdigit((unsigned char)text[mark.end]); i++)
            number = 10 * number + (size_t)(text[mark.end++] - '0');
        if (number >= images->pictures.count || ++n_marks > TK_MAX_PICTURES) break;
        mark = with_spaces(prompt, &images->pictures.vision->tower->spelling, mark, done);
        if (!append_part(out, prompt, done, mark.begin) || !spell_image(images, (int)number, &out->text))
            return no_memory(err);
        done = mark.end;
    }
    if (n_marks != images->pictures.count)
        return tk_fail(err, TK_UNSUPPORTED, "the chat template shows %zu of the chat's %zu images", n_marks,
                       images->pictures.count);
    return append_part(out, prompt, done, size) ? TK_OK : no_memory(err);
}

/* A text model of the same shape, which has an mmproj beside it by chance, lacks them. */
static tk_status check_vocabulary(const tk_image_spelling *spelling, const tk_tokenizer *tokenizer, tk_error *err)
{
    char token[64];
    snprintf(token, sizeof token, "%.*s", (int)strcspn(spelling->after, "\n"), spelling->after);
    if (tk_tokenizer_find(tokenizer, token) >= 0) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "the image tower is not this model's, which has no token %s", token);
}

tk_status tk_chat_images_spell(tk_chat_images *images, const tk_tokenizer *tokenizer, tk_prompt *prompt, tk_error *err)
{
    TK_TRY(check_vocabulary(&images->pictures.vision->tower->spelling, tokenizer, err));
    tk_prompt marked = *prompt;
    *prompt = (tk_prompt){0};
    const tk_status status = replace_marks(images, &marked, prompt, err);
    tk_prompt_free(&marked);
    return status;
}

/* Control tokens stand on both sides of a gap, so the pieces give the same tokens as the whole would. */
tk_status tk_chat_images_encode(tk_chat_images *images, const tk_tokenizer *tokenizer, const tk_prompt *prompt,
                                tk_tokens *out, tk_error *err)
{
    images->pictures.n_tiles = 0;
    for (size_t i = 0; i <= images->n_gaps; i++) {
        const size_t begin = i ? images->gaps[i - 1].offset : 0;
        const size_t end = i < images->n_gaps ? images->gaps[i].offset : prompt->text.size;
        tk_prompt piece = {0};
        const tk_status status = append_part(&piece, prompt, begin, end)
                                     ? tk_tokenizer_encode(tokenizer, &piece, i == 0, out, err)
                                     : no_memory(err);
        tk_prompt_free(&piece);
        TK_TRY(status);
        if (i < images->n_gaps) TK_TRY(tk_pictures_place(&images->pictures, images->gaps[i].source, out, err));
    }
    return TK_OK;
}

void tk_chat_images_free(tk_chat_images *images)
{
    tk_pictures_free(&images->pictures);
    tk_free(images->gaps);
    *images = (tk_chat_images){0};
}
