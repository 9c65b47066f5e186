/* Compares the GPU with the CPU, on small made-up models. A check runs every shader that its subject can use with the
 * GPU's present abilities, and so also compiles them. The CPU uses the options' kernels.
 *
 * TK_INVALID means that the results differ. `error` gets the largest difference, over the results' root mean square. */
#ifndef TK_VK_CHECK_H
#define TK_VK_CHECK_H

#include "device/vulkan/runner.h"

typedef struct {
    tk_type type;
    int most_rows, longest_k;
} tk_vk_matmuls;

tk_status tk_vk_check_matmul(const tk_vk_runner_options *options, tk_vk_matmuls matmuls, double *error, tk_error *err);

/* With every scale subnormal, since beside ordinary ones a few that are read as zero would not show. */
tk_status tk_vk_check_subnormals(const tk_vk_runner_options *options, tk_type type, tk_error *err);

/* Routing, the experts' matmuls and their mixing. Of `experts`, only the way of weighing counts. */
tk_status tk_vk_check_experts(const tk_vk_runner_options *options, tk_type type, tk_experts experts, double *error,
                              tk_error *err);

typedef struct {
    int group, head_dim; /* query heads for each KV head */
    bool is_q8_0;
} tk_vk_heads;

/* Attention, and the operations along rows. */
tk_status tk_vk_check_layer(const tk_vk_runner_options *options, tk_vk_heads heads, double *error, tk_error *err);

/* The delta rule, or without keys the convolution. The numbers of layers and heads do not count. */
tk_status tk_vk_check_recurrence(const tk_vk_runner_options *options, tk_recurrent_shape shape, double *error,
                                 tk_error *err);

/* All of those that a model needs, but for subnormals. */
tk_status tk_vk_check_model(const tk_vk_runner_options *options, const tk_setup *setup, tk_error *err);
tk_status tk_vk_check_models_subnormals(const tk_vk_runner_options *options, const tk_setup *setup, tk_error *err);

#endif
