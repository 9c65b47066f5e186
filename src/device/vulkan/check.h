/* Compares the GPU with the CPU, on small made-up models. A check runs every shader that its subject can use with the
 * GPU's present abilities, and so also compiles them. TK_INVALID means that the results differ. */
#ifndef TK_VK_CHECK_H
#define TK_VK_CHECK_H

#include "device/vulkan/runner.h"

typedef struct {
    int group, head_dim; /* query heads for each KV head */
} tk_vk_heads;

/* The CPU uses the options' kernels. `error` gets the largest difference, over the results' root mean square. */
tk_status tk_vk_check_matmul(const tk_vk_runner_options *options, tk_type type, int most_rows, double *error,
                             tk_error *err);

/* Everything but matmuls. */
tk_status tk_vk_check_layer(const tk_vk_runner_options *options, tk_vk_heads heads, double *error, tk_error *err);

#endif
