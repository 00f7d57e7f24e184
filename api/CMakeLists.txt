troupe_folder(USES text LINK PkgConfig::prometheus)

file(GLOB page_files CONFIGURE_DEPENDS dashboard/page/*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/dashboard/embed.cmake
  DEPENDS dashboard/embed.cmake ${page_files} VERBATIM)
target_sources(troupe_api PRIVATE ${embedded})
