# The kernels need only the C library, with its threads.
add_library(troika_kernels STATIC attention.c block.c codebook/codebook.c kernels.c q8_page.c ref/ref.c)
target_include_directories(troika_kernels PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(troika_kernels PRIVATE ${TROIKA_WARNINGS})
target_link_libraries(troika_kernels PUBLIC m)
if(TROIKA_SANITIZE)
  target_compile_definitions(troika_kernels PRIVATE TK_ROLLED)
  target_compile_options(troika_kernels PRIVATE -O1)
endif()

# Only these files may use more than the architecture's baseline; kernels.c picks among them at run time.
function(add_variant source)
  target_sources(troika_kernels PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  # Generic tuning splits unaligned 256-bit loads in two.
  add_variant(avx2/avx2.c ${avx2} -mtune=haswell)
  add_variant(avx2/avx_vnni.c ${avx2} -mavxvnni -mtune=alderlake)
  add_variant(avx512/avx512.c ${avx512} -mtune=skylake-avx512)
  add_variant(avx512/avx512_vnni.c ${avx512} -mavx512vnni -mtune=icelake-server)
  add_variant(avx512/zen.c ${avx512} -mavx512vnni -mtune=icelake-server)
  add_variant(avx512/expand_vbmi.c ${avx512} -mavx512vbmi -mgfni -mprefer-vector-width=512 -mtune=icelake-server)
  find_package(Threads REQUIRED)
  target_link_libraries(troika_kernels PRIVATE Threads::Threads)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # These two passes of GCC reorder a tile until it spills or copies registers. The cores reorder by themselves.
  set(neon -mtune=cortex-a76)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND neon -fno-schedule-insns -fno-tree-ter -Wno-ignored-optimization-argument) # the last is for clang-tidy
  endif()
  add_variant(neon/neon.c ${neon})
  add_variant(neon/half_attention.c -march=armv8.2-a+fp16 ${neon})
  add_variant(neon/neon_dotprod.c -march=armv8.2-a+dotprod ${neon})
  add_variant(neon/neon_i8mm.c -march=armv8.2-a+dotprod+i8mm ${neon})

  # For bench/a76.py. Static, so that every instruction in a trace is at its address in the file.
  add_executable(one_kernel EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/one_kernel.c
                                             ${PROJECT_SOURCE_DIR}/src/device/rknn/convert.c)
  set_target_properties(one_kernel PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_compile_options(one_kernel PRIVATE ${TROIKA_WARNINGS})
  target_link_libraries(one_kernel PRIVATE troika_kernels -static)
endif()
