# Plays Linux's amdxdna driver and its NPU, beneath the C library's calls: the command tests preload it, and test_xdna
# links to it. A sanitizer's runtime would have to be loaded before it, and would only slow the arithmetic.
add_library(xdna_stand_in SHARED array.c driver.c system.c)
target_compile_options(xdna_stand_in PRIVATE ${TROIKA_WARNINGS} -O3 -ffp-contract=fast -fno-sanitize=all
                       -U_FILE_OFFSET_BITS -U_FORTIFY_SOURCE)
target_link_options(xdna_stand_in PRIVATE -fno-sanitize=all)
target_link_libraries(xdna_stand_in PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(test_xdna PRIVATE xdna_stand_in)

if(TROIKA_HAS_VULKAN)
  add_library(xdna_vulkan_loader MODULE vulkan_loader.c)
  target_include_directories(xdna_vulkan_loader SYSTEM PRIVATE ${TROIKA_VULKAN_INCLUDE})
  target_link_libraries(xdna_vulkan_loader PRIVATE ${CMAKE_DL_LIBS})
  add_executable(xdna_gpu_probe gpu_probe.c)
  target_link_libraries(xdna_gpu_probe PRIVATE test_support xdna_stand_in)
endif()
