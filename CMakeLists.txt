cmake_minimum_required(VERSION 3.21)
project(troika VERSION 0.1.0 LANGUAGES C)

option(TROIKA_WERROR "Treat warnings in the source as errors" OFF)
option(TROIKA_TESTS "Build the tests" ON)
option(TROIKA_FUZZ "Build the fuzz targets with libFuzzer and sanitizers, which takes clang" OFF)
set(TROIKA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(TROIKA_FUZZ)
  set(TROIKA_SANITIZE address,undefined)
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Only an explicit fused multiply-add may skip a rounding: equal bits from different loops depend on it.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 TK_VERSION="${PROJECT_VERSION}")
if(TROIKA_SANITIZE)
  # -Og compiles in half the time of -O1.
  add_compile_options(-Og -g1 -fsanitize=${TROIKA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TROIKA_SANITIZE})
endif()

set(TROIKA_WARNINGS -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
if(TROIKA_WERROR)
  list(APPEND TROIKA_WARNINGS -Werror)
endif()

enable_testing()
add_subdirectory(src/kernel)
# After the kernels, which parse nothing.
if(TROIKA_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson libpcre2-8 libutf8proc hwloc libxxhash libcurl nettle
                  libmicrohttpd md4c-html)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/(cli|kernel|library)/")
add_library(troika_core STATIC ${core_sources})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/base/hash_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mtune=haswell")
endif()
include(cmake/embed.cmake)
troika_embed_table(troika_core chat_formats NAME_WLE ${PROJECT_SOURCE_DIR}/src/chat/formats/*.jinja)
include(cmake/page.cmake)
troika_embed_table(troika_core built_in_profiles NAME_WLE ${PROJECT_SOURCE_DIR}/profiles/*.json)
include(cmake/vulkan.cmake OPTIONAL)
target_include_directories(troika_core PUBLIC src)
target_compile_options(troika_core PRIVATE ${TROIKA_WARNINGS})
target_link_libraries(troika_core PUBLIC troika_kernels PkgConfig::LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})

pkg_check_modules(IMAGES REQUIRED libjpeg libpng libwebpdemux libwebp libexif)
set_source_files_properties(src/image/jpeg.c src/image/png.c src/image/webp.c src/image/raster.c PROPERTIES
                            INCLUDE_DIRECTORIES "${IMAGES_INCLUDE_DIRS}")
target_link_libraries(troika_core PUBLIC ${IMAGES_LINK_LIBRARIES})

# libcsv has no pkg-config file, and Arch has no package of it. Only the `troika route` commands need it.
find_library(CSV_LIBRARY csv)
if(CSV_LIBRARY)
  target_link_libraries(troika_core PUBLIC ${CSV_LIBRARY})
else()
  message(NOTICE "Building without libcsv: `troika route` will not read observation files")
  set_source_files_properties(src/service/route/calibration/table.c PROPERTIES COMPILE_DEFINITIONS TK_WITHOUT_LIBCSV)
endif()

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(troika ${cli_sources})
target_compile_options(troika PRIVATE ${TROIKA_WARNINGS})
target_link_libraries(troika PRIVATE troika_core PkgConfig::LIBEDIT)

include(cmake/library.cmake)
include(cmake/install.cmake)

# Measures the machine that builds it, so it is made only on request.
add_executable(limits EXCLUDE_FROM_ALL bench/limits.c)
target_compile_options(limits PRIVATE -march=native)
target_link_libraries(limits PRIVATE Threads::Threads)

if(TROIKA_TESTS)
  add_subdirectory(tests)
  add_subdirectory(tests/checkasm)
endif()
