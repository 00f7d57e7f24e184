include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS troupe COMPONENT program)
install(TARGETS troupe_shared EXPORT troupe_targets
  LIBRARY COMPONENT program NAMELINK_COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT program)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright
  COMPONENT program)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
configure_file(troupe-config.cmake.in troupe-config.cmake @ONLY)
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE COMPONENT development
  PATTERN errors.hpp EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/base/errors.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/troupe
  COMPONENT development)
install(EXPORT troupe_targets NAMESPACE troupe:: FILE troupe-targets.cmake
  DESTINATION ${package_folder} COMPONENT development)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/troupe-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/troupe-config-version.cmake
  DESTINATION ${package_folder} COMPONENT development)

set(CPACK_COMPONENTS_ALL program service development)
if(TARGET troupe_cuda)
  # It keeps the toolkit's folder, since cuBLAS is seldom on the library path.
  set_target_properties(troupe_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe_cuda LIBRARY DESTINATION lib/troupe COMPONENT cuda)
  list(APPEND CPACK_COMPONENTS_ALL cuda)
endif()

# These are for the .deb alone, so that `cmake --install` writes nothing outside its prefix.
set(deb_only COMPONENT service EXCLUDE_FROM_ALL)
install(FILES troupe.service DESTINATION lib/systemd/system ${deb_only})
install(FILES config.json DESTINATION /etc/troupe ${deb_only})
install(FILES environment DESTINATION /etc/troupe PERMISSIONS OWNER_READ OWNER_WRITE ${deb_only})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Troupe maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Clustered model server with the OpenAI API")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(same_troupe "troupe (= ${PROJECT_VERSION})")

set(CPACK_COMPONENT_PROGRAM_GROUP main)
set(CPACK_COMPONENT_SERVICE_GROUP main)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME troupe)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The program, its library, and a systemd service.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS "adduser, ca-certificates, init-system-helpers")
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS troupe-cuda)
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME troupe-dev)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The library's headers and CMake package.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
  "${same_troupe}, libboost-json${Boost_VERSION_MAJOR}.${Boost_VERSION_MINOR}-dev")

# A toolkit may come from NVIDIA's installer, which dpkg knows nothing of.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME troupe-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA back end. It needs NVIDIA's driver and cuBLAS.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS ${same_troupe})

include(CPack)
