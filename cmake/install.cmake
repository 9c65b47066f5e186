# What `cmake --install` installs. No file holds the prefix, so the installed tree may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(made ${PROJECT_BINARY_DIR}/installed)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/troika)

# The tarball carries libraries that need each other. An RPATH is searched for those too, and a RUNPATH is not.
if(CMAKE_INSTALL_RPATH)
  target_link_options(troika PRIVATE LINKER:--disable-new-dtags)
  target_link_options(troika_library PRIVATE LINKER:--disable-new-dtags)
endif()

install(TARGETS troika)
install(TARGETS troika_library EXPORT troika INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/troika.h TYPE INCLUDE)

install(EXPORT troika NAMESPACE troika:: FILE troika-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${made}/troika-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${made}/troika-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/troika.pc.in ${made}/troika.pc @ONLY)
install(FILES ${made}/troika.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Installs what the program prints, given the arguments after `folder`. A cross build runs it under the emulator.
function(troika_install_printed name folder)
  add_custom_command(OUTPUT ${made}/${name} COMMAND troika ${ARGN} > ${made}/${name} DEPENDS troika VERBATIM)
  add_custom_target(printed_${name} ALL DEPENDS ${made}/${name})
  install(FILES ${made}/${name} DESTINATION ${folder})
endfunction()

troika_install_printed(troika.1 ${CMAKE_INSTALL_MANDIR}/man1 manual)
troika_install_printed(troika.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions completion bash)
troika_install_printed(_troika ${CMAKE_INSTALL_DATADIR}/zsh/site-functions completion zsh)
troika_install_printed(troika.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d completion fish)

install(FILES deploy/troika.service DESTINATION lib/systemd/system)
install(FILES deploy/troika.sysusers DESTINATION lib/sysusers.d RENAME troika.conf)
# The settings are only a sample here, so that installing again never replaces the user's.
install(FILES deploy/troika.default deploy/haproxy.cfg examples/answer.c DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
