/* The self-test: every kernel of a program against the CPU, on random weights. */
#ifndef TK_XDNA_CHECK_H
#define TK_XDNA_CHECK_H

#include "device/xdna/programs.h"

/* Asks the driver for the weights' room, and for inputs and outputs of the tallest kernel, and gives them back. */
tk_status tk_xdna_check(tk_xdna_npu *npu, const tk_xdna_program *program, tk_error *err);

#endif
