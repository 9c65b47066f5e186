# libtroika: include/troika.h over the same objects as the program, so that nothing is compiled twice.

file(GLOB library_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/library/*.c)
set(exports ${PROJECT_SOURCE_DIR}/src/library/exports.map)
add_library(troika_library SHARED ${library_sources})
target_include_directories(troika_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_options(troika_library PRIVATE ${TROIKA_WARNINGS})
target_link_libraries(troika_library PRIVATE troika_core)
# The linker takes only the objects that it needs, and so neither the HTTP client nor the server.
target_link_options(troika_library PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
# The version is that of the interface: the last node in exports.map.
set_target_properties(troika_library PROPERTIES OUTPUT_NAME troika EXPORT_NAME troika SOVERSION 1
                      VERSION 1.1.0 LINK_DEPENDS ${exports})

# Hidden symbols cannot be interposed, so position-independent code inlines and calls as the program's would.
set_target_properties(troika_kernels troika_core troika_library PROPERTIES POSITION_INDEPENDENT_CODE ON
                      C_VISIBILITY_PRESET hidden)

add_executable(answer EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/answer.c)
target_compile_options(answer PRIVATE ${TROIKA_WARNINGS})
target_link_libraries(answer PRIVATE troika_library)

if(TROIKA_TESTS)
  foreach(name test_library test_several_models)
    add_executable(${name} ${PROJECT_SOURCE_DIR}/tests/library/${name}.c)
    target_link_libraries(${name} PRIVATE troika_library test_support)
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
  add_executable(library_chat ${PROJECT_SOURCE_DIR}/tests/library/library_chat.c)
  target_link_libraries(library_chat PRIVATE troika_library)
  set_target_properties(library_chat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
