# Plays Linux's amdxdna driver and its NPU, beneath the C library's calls: the command tests preload it, and the unit
# tests link to it. A sanitizer's runtime would have to be loaded before it, and would only slow the arithmetic.
add_library(xdna_stand_in SHARED array.c cores.c driver.c system.c)
target_compile_options(xdna_stand_in PRIVATE ${TROIKA_WARNINGS} -O3 -ffp-contract=fast -fno-sanitize=all
                       -U_FILE_OFFSET_BITS -U_FORTIFY_SOURCE)
target_link_options(xdna_stand_in PRIVATE -fno-sanitize=all)
target_link_libraries(xdna_stand_in PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(test_xdna PRIVATE xdna_stand_in)
target_link_libraries(test_xdna_kernel PRIVATE xdna_stand_in)
