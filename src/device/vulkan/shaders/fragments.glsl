// Cooperative matrices of halves, summed in floats. Their shape is the driver's: adapter.c chooses one with which 16
// rows by 64 columns give every subgroup a fragment, and 64 columns give none two.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define SUBGROUPS
#include "common.glsl"

layout(constant_id = TK_VK_FRAGMENT_M) const uint M = 16;
layout(constant_id = TK_VK_FRAGMENT_N) const uint N = 16;
layout(constant_id = TK_VK_FRAGMENT_K) const uint K = 16;

const uint N_SUBGROUPS = THREADS / SUBGROUP;

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

uvec2 to_halves(vec4 x) { return uvec2(packFloat2x16(f16vec2(x.xy)), packFloat2x16(f16vec2(x.zw))); }
