/* What a chip's devices can do and how fast: measured by calibration, or derived from published figures. */
#ifndef TK_PROFILE_H
#define TK_PROFILE_H

#include <stddef.h>
#include <string.h>

#include "file/tensor/tensor_type.h"

#define TK_MAX_DEVICES 4

typedef enum { TK_KIND_CPU, TK_KIND_GPU, TK_KIND_NPU, TK_KIND_COUNT } tk_device_kind;

static inline const char *tk_device_kind_name(tk_device_kind kind)
{
    static const char *const names[TK_KIND_COUNT] = {"cpu", "gpu", "npu"};
    return names[kind];
}

/* M tokens take (M + half_rate_rows) * K * N multiply-adds at this rate. A rate of 0 means the type is not taken. */
typedef struct {
    double gmac_per_s, half_rate_rows;
} tk_matmul_rate;

typedef struct {
    char name[32]; /* "npu", "cpu:0-3" */
    tk_device_kind kind;
    bool is_estimate; /* it failed in the calibration that measured the others */

    /* What it takes, and in which shapes. A device declares the fields from here to submit_us, and calibration leaves
     * them alone. */
    bool matmul_only;   /* it takes one matmul at a time, and no other operation */
    bool converts_only; /* slow cores, which take no operation but may convert for an accelerator */
    bool dense_only;    /* it takes no output head, router or expert */
    bool fixed_shapes;  /* its kernels are built for whole matrices, so it shares a matmul only along M */
    bool whole_k;       /* its copy of a matrix cannot be cut along K */
    bool joins_matmuls; /* it runs the matmuls of one weight from several micro-batches as one job */

    /* Powers of two. M is padded to its step; K and N must be multiples of theirs. */
    int m_step, k_step, n_step;

    /* Each of these is 0 if it does not apply. */
    int k_padding, n_padding;    /* K and N are padded to multiples of these */
    int most_k, least_n, most_n; /* of the matrices that it takes */
    int job_rows;                /* more rows take several jobs, each with its floor */
    int segment_k;               /* a longer K takes several jobs, whose results the host adds as it converts them */
    int tile_rows;               /* it reads the weights again for each so many rows */
    int tile_outputs;            /* and the inputs again for each so many outputs */
    double most_weight_gb;       /* its copies of weights; the first layers' have the room */

    double submit_us;      /* the floor under each submission */
    double op_us;          /* and under each operation in it */
    double reconfigure_us; /* when a matmul's K differs from the last one's */

    tk_matmul_rate rates[TK_TYPE_COUNT];
    double input_ns, output_ns; /* for each of a matmul's M * K inputs and M * N outputs */
    double weight_bits;         /* of its own copy of the weights; 0 if it reads the CPU's */
    double gb_per_s;            /* from memory, when alone */
    double attention_gmac_per_s;
    double row_gvalues_per_s; /* norms, RoPE and the like */

    double convert_in_ns, convert_out_ns; /* the host's time for each input and output */
    double convert_slowdown;              /* with converts_only: how many times as long as the host it takes */
    double copy_ns; /* for each activation that a submission brings into the device's own memory, or takes out */

    double watts;                          /* above idle, when busy; 0 if unknown */
    double peak_gmac_per_s, peak_gb_per_s; /* the datasheet's, for the roofline; 0 if unknown */
} tk_device_profile;

/* Copies the fields that a device declares. */
static inline void tk_device_take_declared(tk_device_profile *to, const tk_device_profile *from)
{
    const size_t begin = offsetof(tk_device_profile, matmul_only), end = offsetof(tk_device_profile, submit_us);
    memcpy((char *)to + begin, (const char *)from + begin, end - begin);
}

typedef struct {
    char name[64];
    int n_devices;
    tk_device_profile devices[TK_MAX_DEVICES]; /* the first is a CPU; a CPU takes everything, or only converts */

    double shared_gb_per_s;  /* what all devices together can draw; 0 for no limit */
    double sharing_slowdown; /* at least 1: how much longer work takes while another device is busy too */

    /* Power above the cap drains the turbo budget, and once that is empty the CPU and GPU slow down to fit. */
    double idle_watts, cap_watts, turbo_joules; /* a cap of 0 is none */
} tk_profile;

/* The device that only converts, which is the last; or 0. */
static inline int tk_profile_converter(const tk_profile *profile)
{
    return profile->devices[profile->n_devices - 1].converts_only ? profile->n_devices - 1 : 0;
}

static inline int tk_profile_count_computing(const tk_profile *profile)
{
    return profile->n_devices - (tk_profile_converter(profile) > 0);
}

#endif
