# Builds files into a target. A change to one of them configures again.

# Sets `out` to a file's bytes, as the inside of a C initialiser.
function(troika_read_bytes path out)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  set(${out} "${bytes}" PARENT_SCOPE)
endfunction()

# The text files that match the patterns after `part`, as NAME.inc: rows of {name, text}. `part` is NAME for a file's
# whole name, or NAME_WLE to leave out its ending.
function(troika_embed_table target name part)
  file(GLOB paths CONFIGURE_DEPENDS ${ARGN})
  foreach(path ${paths})
    get_filename_component(stem ${path} ${part})
    troika_read_bytes(${path} bytes)
    string(APPEND rows "{\"${stem}\", (const char *)(const unsigned char[]){${bytes}0}},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "${rows}" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
