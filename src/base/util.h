/* Arithmetic helpers. The macros evaluate their arguments twice. */
#ifndef TK_UTIL_H
#define TK_UTIL_H

#define TK_COUNT(array) (sizeof(array) / sizeof(array)[0])
#define TK_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TK_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TK_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define TK_ROUND_UP(a, b) (TK_CEIL_DIV(a, b) * (b))

#define TK_MIB ((size_t)1 << 20)

#endif
