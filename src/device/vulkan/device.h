/* The GPU as a device: a runner behind a thread, used only once it has agreed with the CPU. */
#ifndef TK_VK_DEVICE_H
#define TK_VK_DEVICE_H

#include "device/driver.h"

/* As tk_driver's. */
tk_status tk_vk_find(bool is_named, tk_driver_found *out, tk_error *err);
tk_status tk_vk_create(const tk_driver_start *start, tk_device **out, tk_error *err);
tk_status tk_vk_foresee(const tk_driver_start *start, const tk_setup *setup, bool *taken, tk_error *err);
tk_status tk_vk_self_test(const tk_driver_start *start, tk_error *err);
extern const tk_check tk_vk_checks[];

#endif
