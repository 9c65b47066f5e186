# What `cmake --install` installs.
include(GNUInstallDirs)
install(TARGETS troika)
