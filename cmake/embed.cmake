# Adds a file's bytes to a target, as the array NAME and its size NAME_bytes. A change to the file configures again.
function(troika_embed target name path)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT "#include <stddef.h>
const unsigned char @name@[] = {@bytes@};
const size_t @name@_bytes = sizeof @name@;
")
  target_sources(${target} PRIVATE ${source})
endfunction()
