#include "device/rknn/chip.h"

#include <strings.h>

#include "device/rknn/layout.h"

const tk_rknn_chip *tk_rknn_chip_named(const char *name)
{
    static const tk_rknn_chip chips[] = {
        {"RK3588", 3, TK_RKNN_LONGEST_SEGMENT}, {"RK3576", 2, 4096}, {"Rockchip NPU", 3, 4096}};
    const tk_rknn_chip *chip = chips;
    while (chip < chips + TK_COUNT(chips) - 1 && strcasecmp(chip->name, name) != 0) chip++;
    return chip;
}

void tk_rknn_declare(const tk_rknn_chip *chip, tk_device_profile *profile)
{
    profile->kind = TK_KIND_NPU;
    profile->matmul_only = profile->dense_only = profile->whole_k = true;
    profile->joins_matmuls = false;
    profile->m_step = TK_RKNN_ROW_STEP;
    profile->k_step = profile->n_step = TK_RKNN_B_TILE;
    profile->most_k = TK_RKNN_LARGEST_K;
    profile->job_rows = profile->tile_rows = TK_RKNN_MOST_ROWS;
    profile->segment_k = chip->segment_k;
    profile->weight_bits = 8;
}
