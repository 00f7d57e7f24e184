add_library(troupe_shared SHARED
  call_state.cpp functions.cpp items.cpp node.cpp node_runner.cpp own_logger.cpp)
add_library(troupe::troupe ALIAS troupe_shared)
target_compile_features(troupe_shared INTERFACE cxx_std_20)
target_include_directories(troupe_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(troupe_shared PUBLIC Boost::json PRIVATE troupe_runtime)
target_precompile_headers(troupe_shared REUSE_FROM troupe_common_headers)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(troupe_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(troupe_shared PROPERTIES
  OUTPUT_NAME troupe
  EXPORT_NAME troupe
  VERSION ${PROJECT_VERSION}
  # Source stays compatible, but the public structs may grow with each minor version.
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}) # Beside the CUDA module.
if(TARGET troupe_cuda)
  add_dependencies(troupe_shared troupe_cuda)
endif()
