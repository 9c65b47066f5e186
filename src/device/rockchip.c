#include "device/rockchip.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system/system_file.h"

/* The device tree itself is hidden in containers, but a device's uevent repeats its "compatible" string. */
static void read_chip(const char *root, tk_buffer *buffer, tk_rockchip_npu *npu)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/sys/bus/platform/devices/*npu", root);
    glob_t devices = {0};
    glob(pattern, 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc && !npu->chip[0]; i++) {
        const char *line = strstr(tk_system_read(devices.gl_pathv[i], "uevent", buffer), "OF_COMPATIBLE_0=");
        if (line) (void)sscanf(line, "OF_COMPATIBLE_0=rockchip,%15[a-z0-9]", npu->chip);
    }
    globfree(&devices);
}

tk_rockchip_npu tk_rockchip_npu_find(void)
{
    const char *root = getenv("TROIKA_SYSTEM_ROOT");
    if (!root) root = "";
    tk_rockchip_npu npu = {0};
    tk_buffer buffer = {0};
    (void)sscanf(tk_system_read(root, "sys/module/rknpu/version", &buffer), "%15[0-9.]", npu.driver_version);
    read_chip(root, &buffer, &npu);
    tk_buffer_free(&buffer);
    return npu;
}

bool tk_rockchip_driver_is_before(const tk_rockchip_npu *npu, const char *version)
{
    return npu->driver_version[0] && strverscmp(npu->driver_version, version) < 0;
}
