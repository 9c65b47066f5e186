if(NOT TROIKA_HAS_VULKAN)
  return()
endif()

add_executable(vulkan_check check.c)
target_link_libraries(vulkan_check PRIVATE troika_core)
