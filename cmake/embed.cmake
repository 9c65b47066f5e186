# Builds files into a target. A change to one of them configures again.

# Sets `out` to a file's bytes, as the inside of a C initialiser.
function(troika_read_bytes path out)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  set(${out} "${bytes}" PARENT_SCOPE)
endfunction()

# One file, as the array NAME and its size NAME_bytes.
function(troika_embed target name path)
  troika_read_bytes(${path} bytes)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT "#include <stddef.h>
const unsigned char @name@[] = {@bytes@};
const size_t @name@_bytes = sizeof @name@;
")
  target_sources(${target} PRIVATE ${source})
endfunction()

# The text files that match `pattern`, as NAME.inc: rows of {name without its ending, text}.
function(troika_embed_table target name pattern)
  file(GLOB paths CONFIGURE_DEPENDS ${pattern})
  foreach(path ${paths})
    get_filename_component(stem ${path} NAME_WLE)
    troika_read_bytes(${path} bytes)
    string(APPEND rows "{\"${stem}\", (const char *)(const unsigned char[]){${bytes}0}},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "${rows}" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
