pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_source_files_properties(support/rknn.c PROPERTIES COMPILE_DEFINITIONS
                            TK_TESTS_BUILD_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(test_support PUBLIC troika_core PkgConfig::CMOCKA)

# Each file in unit/ is one cmocka program.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Each file in probes/ lets the Python tests reach a part of the library that no command exposes.
file(GLOB probe_sources CONFIGURE_DEPENDS probes/*.c)
foreach(source ${probe_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE troika_core)
endforeach()

add_subdirectory(faults)
add_subdirectory(fuzz)

# Each folder in stand_ins/ plays a vendor's library or driver.
file(GLOB stand_ins CONFIGURE_DEPENDS stand_ins/*/CMakeLists.txt)
add_custom_target(stand_ins)
foreach(list_file ${stand_ins})
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  if(targets)
    add_dependencies(stand_ins ${targets})
  endif()
endforeach()
