/* Every dialect, in the order in which they are tried. X(name) stands for `tk_name_dialect` in name.c. */
#ifndef TK_CHAT_DIALECT_TABLE_H
#define TK_CHAT_DIALECT_TABLE_H

#include "chat/dialects/rules.h"

#define TK_DIALECTS(X) \
    X(hermes)          \
    X(llama3)          \
    X(mistral)         \
    X(mistral_args)    \
    X(xml)             \
    X(gemma4)          \
    X(harmony)         \
    X(lfm)             \
    X(granite)         \
    X(firefunction)    \
    X(square_think)    \
    X(think)

#define TK_DECLARE_DIALECT(name) extern const tk_dialect_rules tk_##name##_dialect;
TK_DIALECTS(TK_DECLARE_DIALECT)

#define TK_POINT_TO_DIALECT(name) &tk_##name##_dialect,
static const tk_dialect_rules *const TK_ALL_DIALECTS[] = {TK_DIALECTS(TK_POINT_TO_DIALECT)};

#endif
