# One librkllmrt.so for each release, in a folder of its own for LD_LIBRARY_PATH.
foreach(release 1.2.0 1.2.3 1.3.0)
  string(REPLACE "." "" number ${release})
  add_library(rkllm_${number} MODULE rkllm.c model.c)
  target_compile_definitions(rkllm_${number} PRIVATE RELEASE=${number})
  target_link_libraries(rkllm_${number} PRIVATE Threads::Threads)
  set_target_properties(rkllm_${number} PROPERTIES OUTPUT_NAME rkllmrt
                                                   LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${release})
endforeach()
