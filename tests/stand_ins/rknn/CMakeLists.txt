# librknnrt.so, found through LD_LIBRARY_PATH as the real one is. The one in 2.0/ lacks a symbol, as that release does.
function(add_rknn_stand_in name folder)
  add_library(${name} SHARED library.c faults.c product.c)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME rknnrt C_VISIBILITY_PRESET hidden
                                           LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  target_compile_options(${name} PRIVATE ${TROIKA_WARNINGS} -Wno-missing-prototypes)
  target_link_libraries(${name} PRIVATE Threads::Threads)
endfunction()

add_rknn_stand_in(rknn_stand_in 2.3)
add_rknn_stand_in(rknn_stand_in_old 2.0)
target_compile_definitions(rknn_stand_in_old PRIVATE rknn_matmul_create_dynamic_shape=rknn_matmul_create_dyn_shape)
set_source_files_properties(product.c PROPERTIES COMPILE_OPTIONS -O3)
add_dependencies(test_support rknn_stand_in)
