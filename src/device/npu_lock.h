/* The machine-wide lock on a Rockchip NPU, whose kernel driver can panic when two runtimes use it at once.
 *
 * It is an flock on /run/lock/troika-npu.lock (in /tmp where /run/lock is not open to all users), or on the file that
 * TROIKA_NPU_LOCK names. So it ends with its holder however that ends, and it also keeps apart two holders in one
 * process. */
#ifndef TK_NPU_LOCK_H
#define TK_NPU_LOCK_H

#include "base/error.h"

/* Never waits. `runtime` is "RKNN" or "RKLLM". TK_BUSY names the holder's process and runtime; on any failure *fd is -1
 * and the NPU must be left alone.
 *
 * The lock lasts until *fd and all its copies are closed. It is close-on-exec: a child that uses the NPU should be
 * handed a copy, so that the lock outlives a parent that is killed. */
tk_status tk_npu_lock_take(const char *runtime, int *fd, tk_error *err);

/* Accepts -1. */
void tk_npu_lock_release(int fd);

#endif
