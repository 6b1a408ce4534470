# These lie as they do in the checkout, since configs name their data and pages their links by relative paths.
set(shipped share/ptrain) # where launch/config/install_paths.c looks
set(root ${PROJECT_SOURCE_DIR})
install(FILES ${root}/README.md ${root}/CHANGELOG.md DESTINATION ${shipped})
install(FILES ${root}/include/ptrain.h DESTINATION ${shipped}/include)
install(FILES ${root}/tests/simulator/README.md DESTINATION ${shipped}/tests/simulator)
install(DIRECTORY ${root}/configs ${root}/docs ${root}/examples DESTINATION ${shipped}
  REGEX "/(samples|make_samples\\.c|CMakeLists\\.txt)$" EXCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/samples DESTINATION ${shipped}/configs)
