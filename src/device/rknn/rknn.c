/* The driver: finding the NPU, and starting its device. */
#include "device/rknn/rknn.h"

#include <stdio.h>

#include "device/rknn/internal.h"
#include "plan/cost/profile_file.h"

/* Until it is calibrated, a chip without a profile is guessed to be as fast as the RK3588. */
static tk_status estimate(const tk_rknn_chip *chip, tk_device_profile *out, tk_error *err)
{
    tk_profile built_in;
    TK_TRY(tk_profile_find(chip == tk_rknn_chip_named("rk3576") ? "rk3576" : "rk3588", &built_in, err));
    *out = built_in.devices[1];
    tk_rknn_declare(chip, out);
    return TK_OK;
}

static tk_status find(bool is_named, tk_driver_found *out, tk_error *err)
{
    (void)is_named;
    tk_rknn_runtime runtime;
    TK_TRY(tk_rknn_runtime_load(&runtime, err));
    snprintf(out->description, sizeof out->description, "%s through RKNN, driver %s", runtime.chip->name,
             runtime.found.driver_version[0] ? runtime.found.driver_version : "unknown");
    return estimate(runtime.chip, &out->estimate, err);
}

static tk_status open_shared(void **out, tk_error *err)
{
    tk_rknn_shared *shared;
    TK_TRY(tk_rknn_shared_open(&shared, err));
    *out = shared;
    return TK_OK;
}

static void close_shared(void *shared)
{
    tk_rknn_shared_release(shared);
}

static tk_status create(const tk_driver_start *start, tk_device **out, tk_error *err)
{
    tk_rknn_settings settings;
    tk_device_profile profile;
    const tk_rockchip_npu found = tk_rockchip_npu_find();
    TK_TRY(tk_rknn_settings_read(&settings, err));
    TK_TRY(estimate(tk_rknn_chip_named(found.chip), &profile, err));
    return tk_rknn_device_create(start, &settings, &profile, out, err);
}

static tk_status foresee(const tk_driver_start *start, const tk_setup *setup, bool *taken, tk_error *err)
{
    (void)start, (void)err;
    for (int op = 0; op < setup->model->n_ops; op++) taken[op] = tk_rknn_is_able(setup->model, &setup->model->ops[op]);
    return TK_OK;
}

const tk_driver tk_rknn_driver = {.name = "rknn",
                                  .kind = TK_KIND_NPU,
                                  .caveat = "not run on hardware",
                                  .find = find,
                                  .open = open_shared,
                                  .close = close_shared,
                                  .create = create,
                                  .foresee = foresee,
                                  .self_test = tk_rknn_self_test,
                                  .checks = tk_rknn_checks};
