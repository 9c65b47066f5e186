#include "base/random.h"

#include <stdatomic.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"

uint64_t tk_random_seed(void)
{
    static atomic_uint_fast64_t drawn;
    tk_random random;
    if (getrandom(&random.state, sizeof random.state, GRND_NONBLOCK) == sizeof random.state) return random.state;

    /* A board that has only just booted may have no entropy yet. */
    random.state = (uint64_t)tk_now_ns() ^ (uint64_t)getpid() << 40;
    random.state = tk_random_next(&random) + atomic_fetch_add(&drawn, 1);
    return tk_random_next(&random);
}
