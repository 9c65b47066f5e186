if(NOT TROIKA_HAS_VULKAN)
  return()
endif()

add_library(vulkan_loader MODULE loader.c)
target_include_directories(vulkan_loader SYSTEM PRIVATE ${TROIKA_VULKAN_INCLUDE})
target_link_libraries(vulkan_loader PRIVATE ${CMAKE_DL_LIBS})

add_executable(vulkan_probe probe.c)
target_link_libraries(vulkan_probe PRIVATE test_support)
