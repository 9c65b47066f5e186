# Compiles the GPU's shaders into troika_core. Without glslc or Vulkan's headers, troika is built without the GPU.
# -DTROIKA_GLSLC=PATH chooses the compiler.

find_program(TROIKA_GLSLC glslc)
find_path(TROIKA_VULKAN_INCLUDE vulkan/vulkan_core.h)
set(vulkan_folder ${PROJECT_SOURCE_DIR}/src/device/vulkan)

if(NOT TROIKA_GLSLC)
  set(vulkan_missing "glslc")
elseif(NOT TROIKA_VULKAN_INCLUDE)
  set(vulkan_missing "Vulkan's headers (libvulkan-dev)")
endif()
if(vulkan_missing)
  message(NOTICE "Building without GPU support, for want of ${vulkan_missing}")
  file(GLOB_RECURSE left_out ${vulkan_folder}/*.c)
  list(REMOVE_ITEM left_out ${vulkan_folder}/vulkan.c)
  set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
  set_source_files_properties(${vulkan_folder}/vulkan.c PROPERTIES COMPILE_DEFINITIONS
                                                                   "TK_VK_MISSING=\"${vulkan_missing}\"")
  return()
endif()

# Debian 12's glslc predates cooperative matrices, so those shaders are stored compiled, with their sources' hashes.
function(troika_read_stored_shaders out)
  file(STRINGS ${vulkan_folder}/spirv/sources.sha256 lines)
  foreach(line ${lines})
    string(REGEX MATCH "^([0-9a-f]+) +(.+)$" line ${line})
    file(SHA256 ${vulkan_folder}/shaders/${CMAKE_MATCH_2} hash)
    if(NOT hash STREQUAL CMAKE_MATCH_1)
      message(FATAL_ERROR "${CMAKE_MATCH_2} has changed since the stored shaders were made: run scripts/store-shaders")
    endif()
  endforeach()
  foreach(name gemm_matrix attention_matrix)
    file(READ ${vulkan_folder}/spirv/${name}.spv bytes HEX)
    string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1," words "${bytes}")
    string(APPEND text "static const uint32_t ${name}_words[] = {${words}};\n")
  endforeach()
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

# Writes an array of words for each shader. A name after a colon is defined, and ends the shader's name. Optimising is
# left to the driver, which alone knows the specialisation constants.
function(troika_compile_shaders path)
  troika_read_stored_shaders(text)
  foreach(shader gemv gemv:SUBGROUPS gemv:INTEGER gemm_float gemm_integer quantize halve norm norm:SUBGROUPS combine
                 move rope kv_write kv_write_q8 attention merge route sort mix convolve delta_inputs delta
                 delta:SUBGROUPS)
    string(REPLACE ":" ";-D" options ${shader})
    list(POP_FRONT options stem)
    string(REPLACE ":" "_" name ${shader})
    string(TOLOWER ${name} name)
    execute_process(COMMAND ${TROIKA_GLSLC} --target-env=vulkan1.2 -mfmt=c -o - ${options}
                            ${vulkan_folder}/shaders/${stem}.comp
                    RESULT_VARIABLE status OUTPUT_VARIABLE words ERROR_VARIABLE errors)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "${TROIKA_GLSLC} failed on ${name}: ${status}\n${errors}")
    endif()
    string(APPEND text "static const uint32_t ${name}_words[] = ${words};\n")
  endforeach()
  file(WRITE ${path} "${text}")
endfunction()

# Made while configuring, like the other embedded files, so that linters find it; but only when something has changed.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB shader_sources CONFIGURE_DEPENDS ${vulkan_folder}/shaders/* ${vulkan_folder}/spirv/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shader_sources})
file(TIMESTAMP ${TROIKA_GLSLC} shader_inputs)
foreach(path ${shader_sources} ${CMAKE_CURRENT_LIST_FILE})
  file(SHA1 ${path} hash)
  string(SHA1 shader_inputs "${shader_inputs} ${hash} ${TROIKA_GLSLC}")
endforeach()
if(NOT shader_inputs STREQUAL TROIKA_SHADER_INPUTS OR NOT EXISTS ${generated}/vulkan_shaders.inc)
  troika_compile_shaders(${generated}/vulkan_shaders.inc)
  set(TROIKA_SHADER_INPUTS ${shader_inputs} CACHE INTERNAL "What the compiled shaders were made from")
endif()
target_include_directories(troika_core PRIVATE ${generated})
target_include_directories(troika_core SYSTEM PUBLIC ${TROIKA_VULKAN_INCLUDE})
set(TROIKA_HAS_VULKAN ON)
