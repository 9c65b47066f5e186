/* How something that grows, such as the KV cache, asks its owner for memory. A NULL quota allows everything. */
#ifndef TK_QUOTA_H
#define TK_QUOTA_H

#include <stdbool.h>
#include <stddef.h>

typedef struct tk_quota tk_quota;

struct tk_quota {
    /* A caller that could evict something instead is refused sooner than one for which the memory `is_needed`. */
    bool (*take)(tk_quota *quota, size_t size_bytes, bool is_needed);
    void (*give_back)(tk_quota *quota, size_t size_bytes);
};

#endif
