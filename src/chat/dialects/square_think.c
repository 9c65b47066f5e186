/* Reasoning as Magistral and Ministral 3 write it. */
#include "chat/dialects/table.h"

const tk_dialect_rules tk_square_think_dialect = {.name = "square-think", .think = {"[THINK]", "[/THINK]", "", ""}};
