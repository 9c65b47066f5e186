/* Profiles as files: those that earlier versions wrote, and the range of each field. */
#include "support/test.h"

#include <math.h>

#include "base/util.h"
#include "plan/cost/profile_file.h"

#define EVERY_FIELD FIXTURE("stored/profile-1-every-field.json")

enum { GPU = 2, NPU = 3 };

static void a_calibration_of_version_1_opens(void **state)
{
    (void)state;
    tk_error err;
    tk_profile chip;
    assert_ok(tk_profile_find(FIXTURE("stored/profile-1.json"), &chip, &err));
    const tk_device_profile *cpu = chip.devices;
    assert_string_equal(chip.name, "this machine, calibrated");
    assert_true(chip.n_devices == 1 && cpu->kind == TK_KIND_CPU && cpu->gb_per_s == 18.004607240902935);
    assert_true(cpu->rates[TK_Q4_K].gmac_per_s == 172.48259814089181);
    assert_true(cpu->rates[TK_AWQ128].half_rate_rows == 4.0856628871352862);
}

static void every_field_of_version_1_keeps_its_meaning(void **state)
{
    (void)state;
    tk_error err;
    tk_profile chip;
    assert_ok(tk_profile_find(EVERY_FIELD, &chip, &err));
    const tk_device_profile *cpu = chip.devices, *gpu = &chip.devices[GPU], *npu = &chip.devices[NPU];
    assert_true(chip.n_devices == 4 && chip.shared_gb_per_s == 60 && chip.sharing_slowdown == 1.125);
    assert_true(chip.idle_watts == 3 && chip.cap_watts == 15 && chip.turbo_joules == 0.5);
    assert_string_equal(cpu->name, "cpu:0-3");
    assert_true(cpu->rates[TK_Q6_K].gmac_per_s == 400 && cpu->rates[TK_F16].half_rate_rows == 4);
    assert_true(gpu->kind == TK_KIND_GPU && gpu->whole_k && gpu->op_us == 5 && gpu->copy_ns == 0.75);
    assert_true(gpu->attention_gmac_per_s == 500 && gpu->row_gvalues_per_s == 9 && gpu->gb_per_s == 50);
    assert_true(npu->kind == TK_KIND_NPU && npu->matmul_only && npu->fixed_shapes && !npu->whole_k);
    assert_true(npu->m_step == 16 && npu->k_step == 32 && npu->n_step == 8 && npu->weight_bits == 4.25);
    assert_true(npu->rates[TK_Q4_0].gmac_per_s == 2000 && npu->rates[TK_Q8_0].gmac_per_s == 0);
    assert_true(npu->submit_us == 100 && npu->reconfigure_us == 2400 && npu->watts == 2);
    assert_true(npu->input_ns == 0.125 && npu->output_ns == 0.25);
    assert_true(npu->convert_in_ns == 0.375 && npu->convert_out_ns == 0.5);
    assert_true(npu->peak_gmac_per_s == 25000 && npu->peak_gb_per_s == 128);
}

static void every_field_of_version_2_keeps_its_meaning_and_is_written_back(void **state)
{
    (void)state;
    tk_error err;
    tk_profile read, chip;
    assert_ok(tk_profile_find(FIXTURE("stored/profile-2-every-field.json"), &read, &err));
    json_t *written = tk_profile_to_json(&read);
    assert_ok(tk_profile_from_json(written, &chip, &err));
    json_decref(written);
    const tk_device_profile *npu = &chip.devices[1], *little = &chip.devices[2];
    assert_true(npu->is_estimate && npu->dense_only && npu->joins_matmuls && !npu->converts_only);
    assert_true(npu->k_padding == 64 && npu->n_padding == 256 && npu->most_weight_gb == 1.5);
    assert_true(npu->most_k == 16384 && npu->least_n == 32 && npu->most_n == 8192);
    assert_true(npu->job_rows == 1024 && npu->segment_k == 4096 && npu->tile_rows == 512 && npu->tile_outputs == 128);
    assert_true(tk_profile_converter(&chip) == 2 && little->convert_slowdown == 2.5 && little->submit_us == 20);
}

typedef enum { OF_CHIP, OF_CPU, OF_NPU, OF_RATE } holder;

/* Reads the sample with one field replaced by `value`, which it takes over. */
static tk_status read_with(holder of, const char *key, json_t *value, tk_error *err)
{
    json_t *chip = json_load_file(EVERY_FIELD, 0, NULL), *devices = json_object_get(chip, "devices");
    json_object_set_new(chip, "idle_watts", json_integer(0));
    json_object_set_new(chip, "cap_watts", json_integer(0));
    json_t *npu = json_array_get(devices, NPU);
    json_t *holders[] = {chip, json_array_get(devices, 1), npu, json_object_get(json_object_get(npu, "rates"), "Q4_0")};
    assert_int_equal(json_object_set_new(holders[of], key, value), 0);
    const tk_status status = tk_profile_from_json(chip, &(tk_profile){0}, err);
    json_decref(chip);
    return status;
}

static void each_number_has_its_stated_range(void **state)
{
    (void)state;
    static const struct {
        holder of;
        const char *keys[8];
        double least, most;
    } ranges[] = {
        {OF_CHIP, {"shared_gb_per_s"}, 1e-3, 1e6},
        {OF_CHIP, {"sharing_slowdown"}, 1, 100},
        {OF_CHIP, {"idle_watts", "cap_watts"}, 0, 1e4},
        {OF_CHIP, {"turbo_joules"}, 0, 1e9},
        {OF_NPU, {"attention_gmac_per_s", "peak_gmac_per_s"}, 1e-3, 1e8},
        {OF_NPU, {"gb_per_s", "peak_gb_per_s", "row_gvalues_per_s"}, 1e-3, 1e6},
        {OF_NPU, {"submit_us", "op_us", "reconfigure_us"}, 0, 1e6},
        {OF_NPU, {"input_ns", "output_ns", "convert_in_ns", "convert_out_ns", "copy_ns", "watts"}, 0, 1e4},
        {OF_NPU, {"m_step", "k_step", "n_step"}, 1, 4096},
        {OF_NPU, {"weight_bits"}, 1, 32},
        {OF_RATE, {"gmac_per_s"}, 1e-3, 1e8},
        {OF_RATE, {"half_rate_rows"}, 0, 1e4},
    };
    tk_error err;
    for (size_t i = 0; i < TK_COUNT(ranges); i++)
        for (const char *const *key = ranges[i].keys; *key; key++) {
            const holder of = ranges[i].of;
            assert_ok(read_with(of, *key, json_real(ranges[i].least), &err));
            assert_ok(read_with(of, *key, json_real(ranges[i].most), &err));
            assert_fails(read_with(of, *key, json_real(nextafter(ranges[i].least, -1)), &err), TK_INVALID, *key);
            assert_fails(read_with(of, *key, json_real(nextafter(ranges[i].most, 1e10)), &err), TK_INVALID, *key);
        }
}

static void names_and_devices_have_their_stated_limits(void **state)
{
    (void)state;
    tk_error err;
    assert_ok(read_with(OF_CHIP, "name", json_sprintf("%063d", 0), &err));
    assert_fails(read_with(OF_CHIP, "name", json_sprintf("%064d", 0), &err), TK_INVALID, "1 to 63");
    assert_ok(read_with(OF_NPU, "name", json_sprintf("npu:%027d", 0), &err));
    assert_fails(read_with(OF_NPU, "name", json_sprintf("npu:%028d", 0), &err), TK_INVALID, "1 to 31");
    assert_fails(read_with(OF_CHIP, "devices", json_array(), &err), TK_INVALID, "1 to 4 devices");
    assert_fails(read_with(OF_CHIP, "devices", json_pack("[{}{}{}{}{}]"), &err), TK_INVALID, "1 to 4 devices");
}

static void what_could_not_be_planned_is_refused(void **state)
{
    (void)state;
    tk_error err;
    assert_fails(read_with(OF_CPU, "matmul_only", json_true(), &err), TK_INVALID, "device 2: a cpu must take every");
    assert_fails(read_with(OF_CPU, "k_step", json_integer(64), &err), TK_INVALID, "a cpu must take every");
    assert_fails(read_with(OF_CPU, "rates", json_object(), &err), TK_INVALID, "a cpu must take every");
    assert_fails(read_with(OF_CPU, "most_n", json_integer(64), &err), TK_INVALID, "a cpu must take every");
    assert_fails(read_with(OF_NPU, "converts_only", json_true(), &err), TK_INVALID, "needs a cpu with");
    assert_fails(read_with(OF_NPU, "job_rows", json_real(1.5), &err), TK_INVALID, "must be a whole number");
    assert_fails(read_with(OF_NPU, "rates", json_integer(290), &err), TK_INVALID, "must be an object");
    assert_fails(read_with(OF_CPU, "name", json_string("cpu:0-3"), &err), TK_INVALID, "two devices are named");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_calibration_of_version_1_opens),
        cmocka_unit_test(every_field_of_version_1_keeps_its_meaning),
        cmocka_unit_test(every_field_of_version_2_keeps_its_meaning_and_is_written_back),
        capped_test(each_number_has_its_stated_range),
        capped_test(names_and_devices_have_their_stated_limits),
        cmocka_unit_test(what_could_not_be_planned_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
