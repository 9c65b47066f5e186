#include "runtime/drivers.h"

#include <pthread.h>
#include <stdio.h>

#include "base/util.h"
#include "device/rknn/rknn.h"
#include "device/vulkan/vulkan.h"
#include "device/xdna/xdna.h"

const tk_driver *const tk_drivers[] = {&tk_vulkan_driver, &tk_rknn_driver, &tk_xdna_driver, NULL};

static bool is_ruled_out[TK_COUNT(tk_drivers)];

void tk_driver_rule_out(const tk_driver *driver)
{
    for (size_t i = 0; tk_drivers[i]; i++) is_ruled_out[i] |= tk_drivers[i] == driver;
}

static void search(tk_device_kind kind, bool is_named, tk_accelerator *out)
{
    for (const tk_driver *const *driver = tk_drivers; *driver; driver++) {
        if ((*driver)->kind != kind) continue;
        tk_error why;
        const tk_status status = is_ruled_out[driver - tk_drivers]
                                     ? tk_fail(&why, TK_IO, "%s crashed or hung in its test", (*driver)->name)
                                     : (*driver)->find(is_named, &out->found, &why);
        if (status == TK_OK) {
            out->driver = *driver;
            out->found.estimate.kind = kind;
            snprintf(out->found.estimate.name, sizeof out->found.estimate.name, "%s", tk_device_kind_name(kind));
            return;
        }
        if (out->is_present) continue;
        out->is_present = status != TK_NOT_FOUND;
        if (out->is_present || !out->why.message[0])
            out->why = why;
        else
            tk_fail(&out->why, status, "%s; %s", out->why.message, why.message);
    }
    if (!out->why.message[0]) tk_fail(&out->why, TK_NOT_FOUND, "this build of troika has no driver for one");
}

const tk_accelerator *tk_accelerator_find(tk_device_kind kind, bool is_named)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static tk_accelerator results[TK_KIND_COUNT][2];
    tk_accelerator *result = &results[kind][is_named];
    pthread_mutex_lock(&mutex);
    if (!result->driver && !result->why.message[0]) search(kind, is_named, result);
    pthread_mutex_unlock(&mutex);
    return result;
}
