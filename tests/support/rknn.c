#include "support/rknn.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "support/test.h"

rknn_stand_in_restart_function *load_rknn_stand_in(void)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* hundreds of tiny engines would each clear several huge pages */
    setenv("TROIKA_HOME", scratch_path("home"), 1);
    setenv("TROIKA_NPU_LOCK", scratch_path("lock"), 1);
    setenv("TROIKA_RKNN_CACHE_MIB", "0", 1);
    void *library = dlopen(TK_TESTS_BUILD_DIR "/stand_ins/rknn/2.3/librknnrt.so", RTLD_NOW);
    void *function = library ? dlsym(library, "rknn_stand_in_restart") : NULL;
    rknn_stand_in_restart_function *restart;
    memcpy(&restart, &function, sizeof function);
    return restart;
}
