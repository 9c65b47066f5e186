# libtroika's objects, linked so that their calls of each function that faults.c wraps go there.
file(STRINGS faults.c wrappers REGEX "^WRAP\\(")
list(TRANSFORM wrappers REPLACE "^WRAP\\([^,]+, ([A-Za-z0-9_]+),.*" "LINKER:--wrap=\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS faults.c)

add_executable(test_faults test_faults.c faults.c $<TARGET_OBJECTS:troika_library>)
target_include_directories(test_faults PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_faults PRIVATE test_support)
target_link_options(test_faults PRIVATE ${wrappers})
add_test(NAME test_faults COMMAND test_faults)
