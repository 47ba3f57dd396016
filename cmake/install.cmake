# What `cmake --install` gives: both libraries, the headers, the commands, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)

set_target_properties(pumice PROPERTIES EXPORT_NAME static)
set_target_properties(pumice_shared PROPERTIES EXPORT_NAME pumice)
install(TARGETS pumice pumice_shared EXPORT pumice INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/pumice TYPE INCLUDE PATTERN unstable EXCLUDE)
install(FILES LICENSE TYPE DOC)
foreach(command pumice_cli pumice_runner)
  if(TARGET ${command})
    install(TARGETS ${command})
  endif()
endforeach()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pumice)
install(EXPORT pumice FILE pumice-targets.cmake NAMESPACE pumice:: DESTINATION ${package_folder})
write_basic_package_version_file(pumice-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/pumice-config.cmake ${PROJECT_BINARY_DIR}/pumice-config-version.cmake DESTINATION ${package_folder})

# Its paths are relative to the file itself, so that the installed tree can move.
file(RELATIVE_PATH relative_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(runtimes ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM runtimes ${CMAKE_C_IMPLICIT_LINK_LIBRARIES} "")
list(APPEND runtimes ${CMAKE_DL_LIBS})
list(TRANSFORM runtimes PREPEND -l REGEX "^[^-/]")
list(JOIN runtimes " " runtimes)
configure_file(cmake/pumice.pc.in pumice.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pumice.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
