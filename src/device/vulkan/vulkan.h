/* GPUs, through Vulkan. docs/reference/gpu.md has the design. */
#ifndef TK_VULKAN_H
#define TK_VULKAN_H

#include "device/driver.h"

extern const tk_driver tk_vulkan_driver;

#endif
