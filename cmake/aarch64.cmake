# Cross-compiles for 64-bit Arm Linux against Debian's libraries, which it unpacks into the build folder, and runs the
# tests under qemu-user as the RK3588's big core.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

# CMake reads this file again for each of its trial builds, which have folders of their own.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TROIKA_SYSROOT)
if(NOT TROIKA_SYSROOT)
  set(TROIKA_SYSROOT ${CMAKE_BINARY_DIR}/sysroot)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/../scripts/install-packages)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/../scripts/make-sysroot ${TROIKA_SYSROOT} COMMAND_ERROR_IS_FATAL ANY)

  # `qemu PROGRAM` runs a program of this build, and `troika-qemu` is what the command tests take as TROIKA.
  file(WRITE ${CMAKE_BINARY_DIR}/qemu
       "#!/bin/sh\nexec qemu-aarch64 -cpu \"\${QEMU_CPU:-cortex-a76}\" -L '${TROIKA_SYSROOT}' \"$@\"\n")
  file(WRITE ${CMAKE_BINARY_DIR}/troika-qemu
       "#!/bin/sh\nexec '${CMAKE_BINARY_DIR}/qemu' '${CMAKE_BINARY_DIR}/troika' \"$@\"\n")
  file(CHMOD ${CMAKE_BINARY_DIR}/qemu ${CMAKE_BINARY_DIR}/troika-qemu PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_BINARY_DIR}/qemu)
endif()
set(CMAKE_SYSROOT ${TROIKA_SYSROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
