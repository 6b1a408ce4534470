# What a wheel holds under ptrain/_native: the program, with every library but the C library's and Open MPI,
# which must be the site's own.
include(${CMAKE_CURRENT_LIST_DIR}/shipped.cmake)

# From site-packages/ptrain/_native/bin. A conda environment may have Open MPI, DuckDB or CUDA there.
set(environment $ORIGIN/../../../../..)
set_target_properties(ptrain PROPERTIES INSTALL_RPATH "$ORIGIN/../lib;${environment}" INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(ptrain-parquet PROPERTIES INSTALL_RPATH ${environment})
target_link_options(ptrain PRIVATE LINKER:--disable-new-dtags) # so that the path holds for the libraries' own too
install(TARGETS ptrain ptrain-parquet DESTINATION bin)

install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:ptrain> RESOLVED_DEPENDENCIES_VAR libraries
    CONFLICTING_DEPENDENCIES_PREFIX conflicts PRE_EXCLUDE_REGEXES "^(ld-linux|lib(mpi|c|m|dl|rt|pthread|resolv|util)\\.so)")
  foreach(name IN LISTS conflicts_FILENAMES) # found in two places; the loader takes the first
    list(GET conflicts_${name} 0 library)
    list(APPEND libraries ${library})
  endforeach()
  foreach(library IN LISTS libraries) # under the name that is asked for, as a wheel holds no links
    get_filename_component(name ${library} NAME)
    file(REAL_PATH ${library} file)
    file(INSTALL ${file} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${name})
  endforeach()
]])
