add_executable(checkasm main.c check_quantize.c check_matmul.c check_rowwise.c check_attention.c check_recurrent.c)
target_link_libraries(checkasm PRIVATE troika_kernels)
add_test(NAME checkasm COMMAND checkasm)

# An x86 variant that this machine cannot run is compiled again in a form that it can.
function(add_stand_in name source how)
  add_library(stand_in_${name} OBJECT ${PROJECT_SOURCE_DIR}/src/kernel/${source})
  target_include_directories(stand_in_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(stand_in_${name} PRIVATE TK_ROLLED tk_kernels_${name}=${how}_${name})
  if(name STREQUAL avx512_zen)
    target_compile_definitions(stand_in_${name} PRIVATE tk_zen_kernels=emulated_zen_kernels
                                                        tk_kernels_avx512_vnni=emulated_avx512_vnni)
  endif()
  target_compile_options(stand_in_${name} PRIVATE -O1 -fno-sanitize=all ${ARGN})
  set_target_properties(stand_in_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(checkasm PRIVATE stand_in_${name})
endfunction()

option(TROIKA_EMULATE_ALL "Check every x86 variant through SIMDe, also those that this machine runs" OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_CROSSCOMPILING)
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
  foreach(variant "avx2;avx2/avx2.c;avx2" "avx_vnni;avx2/avx_vnni.c;avx_vnni" "avx512;avx512/avx512.c;avx512bw"
                  "avx512_vnni;avx512/avx512_vnni.c;avx512_vnni" "avx512_zen;avx512/zen.c;avx512_vnni")
    list(POP_FRONT variant name source flag)
    if(NOT TROIKA_EMULATE_ALL AND cpu_flags MATCHES " ${flag}( |$)")
      continue()
    elseif(NOT TROIKA_EMULATE_ALL AND name STREQUAL avx_vnni AND cpu_flags MATCHES " avx512_vnni( |$)")
      # AVX-512 has the same 256-bit instructions in another encoding.
      add_stand_in(${name} ${source} recoded -mfma -mf16c -mavx512vl -mavx512vnni)
    else()
      # SIMDe spells the instructions in plain C.
      add_stand_in(${name} ${source} emulated -Wno-psabi -isystem ${CMAKE_CURRENT_SOURCE_DIR}/emulated)
    endif()
  endforeach()
endif()
