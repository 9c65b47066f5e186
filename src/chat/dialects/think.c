/* Reasoning as most models write it. It is also what is looked for in a model that shows no sign of any. */
#include "chat/dialects/table.h"

const tk_dialect_rules tk_think_dialect = {.name = "think", .think = {"<think>", "</think>", "\n", "\n\n"}};
