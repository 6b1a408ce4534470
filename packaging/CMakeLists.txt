# What cmake --install copies and cpack packs. No file names the prefix, so it may be chosen late, or moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_executable(fill_in fill_in.c ../launch/cli/command_line.c)
target_link_libraries(fill_in PRIVATE libptrain)
foreach(file ptrain.1 ptrain.bash)
  set(template ${CMAKE_CURRENT_SOURCE_DIR}/${file}.in)
  add_custom_command(OUTPUT ${file} COMMAND fill_in ${template} ${file} DEPENDS fill_in ${template} VERBATIM)
endforeach()
add_custom_target(installable ALL DEPENDS ptrain.1 ptrain.bash)
add_dependencies(installable ptrain ptrain_shared make_samples)

# Libraries from outside the system's folders, such as a cluster's Open MPI, are found where the build found them.
set_target_properties(ptrain ptrain_shared libptrain PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ptrain ptrain-parquet)
if(BUILD_SHARED_LIBS)
  file(RELATIVE_PATH libraries_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET ptrain APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_program})
  install(TARGETS libptrain)
endif()
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ptrain.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ptrain.bash RENAME ptrain
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

include(shipped.cmake)

install(TARGETS ptrain_shared EXPORT ptrain INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ../include/ptrain.h TYPE INCLUDE)

# The library's own dependencies are private, so the exported target is all that find_package needs.
set(cmake_package ${CMAKE_INSTALL_LIBDIR}/cmake/ptrain)
install(EXPORT ptrain NAMESPACE ptrain:: FILE ptrainConfig.cmake DESTINATION ${cmake_package})
write_basic_package_version_file(ptrainConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ptrainConfigVersion.cmake DESTINATION ${cmake_package})

file(RELATIVE_PATH libraries_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH headers_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "[^/]+" ".." prefix_from_pc ${libraries_from_prefix}/pkgconfig)
configure_file(ptrain.pc.in ptrain.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ptrain.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ptrain maintainers" CACHE STRING "The package's maintainer: Name <address>")
set(CPACK_PACKAGE_DESCRIPTION "A training runtime for NVIDIA GPUs and CPUs, with data and pipeline parallelism.
This package has the program, the C library and its header, and the docs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS # whatever the umask
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# dpkg-shlibdeps finds what is linked. NVIDIA's libraries are loaded on demand, and ptrain runs without them.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, dataset-fashion-mnist")
include(CPack)
