#include "server/request/images.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include <curl/curl.h>

#include "base/clock.h"
#include "base/file.h"
#include "file/file_name.h"
#include "file/json_value.h"
#include "hub/pull/http.h"
#include "image/data_url.h"
#include "server/http/access.h"

#define FILE_SCHEME "file://"

enum { FETCH_MS = 30000 }; /* for all of a request's links */

typedef struct {
    const tk_request_rules *rules;
    int64_t deadline_ns;
    size_t bytes_left; /* of all that links and paths may bring */
} resolver;

/* One message for every cause, so that a client learns nothing of what lies outside the folder. */
static tk_status read_path(const resolver *self, const char *path, tk_buffer *out, tk_error *err)
{
    const char *folder = self->rules->media_path;
    if (!folder) return tk_fail(err, TK_UNSUPPORTED, "this server reads no files for a client (see --media-path)");
    char root[PATH_MAX], real[PATH_MAX], *joined = tk_format("%s/%s", folder, path);
    struct stat info;
    const bool is_inside = joined && tk_name_stays_inside(path) && realpath(folder, root) && realpath(joined, real) &&
                           !strncmp(real, root, strlen(root)) && (real[strlen(root)] == '/' || !root[1]) &&
                           stat(real, &info) == 0 && S_ISREG(info.st_mode);
    tk_free(joined);
    if (is_inside && tk_file_read(real, self->bytes_left, out, err) == TK_OK) return TK_OK;
    return tk_fail(err, TK_INVALID, "the server's --media-path has no such file, or it is too large");
}

/* The host is that which libcurl itself will connect to, and redirects are not followed. */
static tk_status fetch(const resolver *self, CURLU *parsed, tk_buffer *out, tk_error *err)
{
    char *host = NULL, *port = NULL, *url = NULL;
    curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_NO_DEFAULT_PORT);
    curl_url_get(parsed, CURLUPART_URL, &url, 0);
    char *authority = host && url ? tk_format("%s%s%s", host, port ? ":" : "", port ? port : "") : NULL;
    const int left_ms = (int)TK_MAX((self->deadline_ns - tk_now_ns()) / 1000000, 1);
    tk_status status = authority ? TK_OK : tk_fail_memory(err, "fetching an image");
    if (status == TK_OK && !tk_access_lists(self->rules->image_hosts, authority))
        status = tk_fail(err, TK_UNSUPPORTED, "%.100s is not among the server's --image-hosts", authority);
    if (status == TK_OK && tk_http_get_without_redirects(url, self->bytes_left, left_ms, out, err) != TK_OK)
        status = tk_fail_within(err, TK_INVALID, "the link cannot be fetched");
    tk_free(authority);
    curl_free(host);
    curl_free(port);
    curl_free(url);
    return status;
}

static tk_status read_link(const resolver *self, const char *link, tk_buffer *out, tk_error *err)
{
    if (!strncasecmp(link, FILE_SCHEME, strlen(FILE_SCHEME)))
        return read_path(self, link + strlen(FILE_SCHEME), out, err);
    if (strncasecmp(link, "http://", strlen("http://")) != 0 && strncasecmp(link, "https://", strlen("https://")) != 0)
        return tk_fail(err, TK_INVALID, "want a data URL, such as \"data:image/png;base64,...\"");
    if (!self->rules->image_hosts)
        return tk_fail(err, TK_UNSUPPORTED, "this server fetches no links (see --image-hosts): send a data URL");
    CURLU *parsed = curl_url();
    const tk_status status = parsed && curl_url_set(parsed, CURLUPART_URL, link, 0) == CURLUE_OK
                                 ? fetch(self, parsed, out, err)
                                 : tk_fail(err, TK_INVALID, "the link is not a valid URL");
    curl_url_cleanup(parsed);
    return status;
}

static tk_status resolve_part(resolver *self, json_t *parts, size_t index, bool checks_format, tk_error *err)
{
    const json_t *url = tk_image_part_url(json_array_get(parts, index));
    const bool is_link = url && !tk_is_data_url(json_string_value(url));
    if (!url || !(is_link || checks_format)) return TK_OK; /* the rest is checked with the prompt */
    tk_buffer file = {0};
    tk_status status = is_link ? read_link(self, json_string_value(url), &file, err)
                               : tk_data_url_read(json_string_value(url), json_string_length(url), &file, err);
    if (is_link) self->bytes_left -= TK_MIN(file.size, self->bytes_left);
    if (status == TK_OK) status = tk_image_check_format(file.data, file.size, err);
    if (status == TK_OK && is_link &&
        json_array_set_new(parts, index, tk_image_part_of_bytes(file.data, file.size)) != 0)
        status = tk_fail_memory(err, "reading an image");
    tk_buffer_free(&file);
    return status;
}

void tk_resolve_images(const tk_served_model *served, tk_api_request *request, tk_fault *fault)
{
    const json_t *messages = request->chat.messages;
    if (!tk_vision_sees(served->vision) || tk_count_image_parts(messages) > TK_MAX_PICTURES) return; /* refused later */
    resolver self = {&served->rules, tk_now_ns() + FETCH_MS * INT64_C(1000000), TK_IMAGE_MAX_BYTES};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const bool is_result = tk_value_says(json_object_get(message, "role"), "tool");
        json_t *parts = json_object_get(message, "content");
        for (size_t j = 0; j < json_array_size(parts) && !tk_faulted(fault); j++) {
            tk_error err;
            const tk_status status = resolve_part(&self, parts, j, is_result, &err);
            if (status == TK_OK) continue;
            if (!is_result || status == TK_NO_MEMORY)
                tk_fault_check(fault, tk_fail_within(&err, status, "an image"), &err, NULL);
            else if (json_array_set_new(parts, j,
                                        json_pack("{s:s, s:s++}", "type", "text", "text",
                                                  "[An image is left out: ", err.message, ".]")) != 0)
                tk_fault_memory(fault);
        }
    }
}
