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
  file(GLOB left_out ${vulkan_folder}/*.c)
  list(REMOVE_ITEM left_out ${vulkan_folder}/vulkan.c)
  set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
  set_source_files_properties(${vulkan_folder}/vulkan.c PROPERTIES COMPILE_DEFINITIONS
                                                                   "TK_VK_MISSING=\"${vulkan_missing}\"")
  return()
endif()

# Writes an array of words for each shader. Optimising is left to the driver, which alone knows the specialisation
# constants.
function(troika_compile_shaders path)
  set(optional gemm_integer gemm_matrix) # an old compiler lacks their extensions
  foreach(name gemv gemv_subgroups gemm_float quantize norm norm_subgroups combine move rope kv_write attention merge
               ${optional})
    string(REGEX REPLACE "_subgroups$" "" stem ${name})
    set(command ${TROIKA_GLSLC} --target-env=vulkan1.2 -mfmt=c -o - ${vulkan_folder}/shaders/${stem}.comp)
    if(NOT stem STREQUAL name)
      list(APPEND command -DSUBGROUPS)
    endif()
    execute_process(COMMAND ${command} RESULT_VARIABLE status OUTPUT_VARIABLE words ERROR_VARIABLE errors)
    if(status EQUAL 0)
      string(TOUPPER ${name} upper)
      string(APPEND text "#define TK_VK_HAS_${upper}\nstatic const uint32_t ${name}[] = ${words};\n")
    elseif(name IN_LIST optional AND errors MATCHES "extension not supported")
      message(STATUS "Building without the shader ${name}, which needs a newer glslc")
    else()
      message(FATAL_ERROR "${TROIKA_GLSLC} failed on ${name}: ${status}\n${errors}")
    endif()
  endforeach()
  file(WRITE ${path} "${text}")
endfunction()

# Made while configuring, like the other embedded files, so that linters find it; but only when something has changed.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GLOB shader_sources CONFIGURE_DEPENDS ${vulkan_folder}/shaders/*)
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
